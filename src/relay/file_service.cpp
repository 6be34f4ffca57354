#include "relay/file_service.hpp"

#include "driver/superblock.hpp"
#include "store/checksum.hpp"
#include "store/identity.hpp"

namespace volstream::relay {
namespace {

using remote::FileKind;
using remote::Version;
using store::Snapshot;

constexpr std::size_t kMaxListingBytes = 1 << 20;

Version version_of(const Snapshot& snapshot) {
  return {
      .commits = snapshot.state().commits, .steps = snapshot.state().steps, .size = snapshot.state().size};
}

void move_to_commit(Snapshot& snapshot, std::uint64_t steps, std::uint64_t commits) {
  if (snapshot.state().commits == commits) return;
  snapshot.seek_before_step(steps);
  // Commits that are no steps leave the count as it was, so that may be too far.
  if (snapshot.state().commits > commits)
    steps > 0 ? snapshot.seek_before_step(steps - 1) : snapshot.seek_start();
  while (snapshot.state().commits < commits && snapshot.next() != nullptr) {
  }
  if (snapshot.state().commits != commits)
    fail(Fault::kNotFound, "the commit that is being read is no longer kept");
}

}  // namespace

FileService::FileService(const std::optional<std::string>& path) : path_(path.value_or("")) {
  if (!path) return;
  if (const auto writer = arena::find_started_writer(path_); writer && !writer->stored) {
    kind_ = FileKind::kStreamOnly;
    return;
  }
  try {
    newest_ = Snapshot::open(path_, driver::store_options(), Snapshot::Identity::kThorough);
  } catch (const Error& error) {
    // Other software has changed the file, which still opens as it is.
    if (error.fault() != Fault::kForeign) throw;
  }
  if (newest_) {
    kind_ = FileKind::kJournaled;
    id_ = newest_->id();
    for (auto* other : {&listed_, &read_}) (*other = newest_->sibling())->seek_checkpoint();
    return;
  }
  plain_ = driver::open_unmarked(path_);
  if (!plain_) return;
  if (!store::read_header(*plain_, driver::superblock_mark()))
    fail(Fault::kArgument, "it is not an HDF5 file");
  // A writer that has it already is respected, but this must not keep one out.
  plain_->lock_as_hdf5(false);
  plain_->unlock_as_hdf5();
  kind_ = FileKind::kPlain;
  id_ = plain_->status().modified_ns;
}

void FileService::describe(Encoder& answer) const {
  answer.varint(std::uint64_t(kind_));
  answer.fixed(id_);
}

void FileService::answer(net::Verb verb, Decoder& in, Encoder& answer) {
  if (!plain_ && !newest_) fail(Fault::kNotFound, "it has no file");
  if (verb == net::Verb::kSurvey) return survey(answer);
  if (verb == net::Verb::kCommits) return list(in, answer);
  read(in, answer);
}

void FileService::survey(Encoder& answer) {
  // The writer's end is looked at first, so that no step can be committed after the last look for one.
  const auto state = newest_ ? newest_->writer_state() : store::WriterState::kClosed;
  if (newest_) newest_->seek_newest();
  (newest_ ? version_of(*newest_) : Version{.size = plain_->status().size}).encode(answer);
  answer.varint(newest_ ? newest_->first_step() : 0);
  answer.varint(std::uint64_t(state));
}

void FileService::list(Decoder& in, Encoder& answer) {
  if (!listed_) fail(Fault::kNotFound, "it has no steps");
  const std::uint64_t steps = remote::decode_step_number(in);
  if (const auto commits = remote::decode_optional(in)) {
    move_to_commit(*listed_, steps, *commits);
  } else {
    listed_->seek_before_step(steps);
    while (listed_->state().steps < steps && listed_->next() != nullptr) {
    }
  }
  const store::Commit place;
  const store::Commit* commit = &place;
  for (std::uint64_t left = in.at_most(remote::kMaxListedCommits); commit != nullptr; --left) {
    version_of(*listed_).encode(answer);
    answer.flag(commit->is_step);
    answer.counted(commit->manifest);
    commit = left > 0 && answer.size() < kMaxListingBytes ? listed_->next() : nullptr;
  }
}

void FileService::read(Decoder& in, Encoder& answer) {
  const std::uint64_t steps = remote::decode_step_number(in);
  const std::uint64_t commits = remote::decode_step_number(in);
  const std::uint64_t address = remote::decode_step_number(in);
  buffer_.resize(in.at_most(remote::kMaxReadBytes));
  if (plain_) {
    plain_->read_padded(address, buffer_);
    if (plain_->status().modified_ns != id_)
      fail(Fault::kForeign, "the file was changed while it was being read, and has no history");
  } else {
    move_to_commit(*read_, steps, commits);
    read_->read(address, buffer_);
  }
  answer.raw(buffer_);
  answer.fixed(store::data_checksum(buffer_));
}

}  // namespace volstream::relay
