#include "store/rank_writer.hpp"

#include "store/scan.hpp"

namespace volstream::store {
namespace {

// Metadata goes to the Writer, which keeps only what changed in it. Elements stay in the lane, unless saying
// where they are would take about as much.
constexpr std::size_t kMaxReportedMetadataBytes = 64 << 10;
constexpr std::size_t kMaxReportedRawBytes = 32;

Options coherent(Options options) {
  options.is_coherent = true;
  return options;
}

// Past a file's preamble, where the chain could not be chosen.
RecordPosition start_of_shown(std::uint64_t salt) { return {.offset = kFirstBodyOffset, .chain = salt}; }

std::unique_ptr<File> open_shared(const std::string& path, const Options& options) {
  auto file = options.files->open(path, Access::kWrite, nullptr);
  if (!file)
    fail_system(ENOENT, "unable to open file: name = '", path, "': every rank must see the same file");
  // So that the file cannot be recovered under a rank that has outlived rank 0.
  if (options.hdf5_lock) file->lock_as_hdf5(false);
  return file;
}

}  // namespace

RankWriter::RankWriter(const std::string& path, const Options& options, std::uint64_t rank, Stamps& stamps,
                       ByteSpan news)
    : folder_(path, coherent(options)),
      file_(open_shared(path, options)),
      lane_(rank + 1),
      stamps_(stamps),
      direct_(folder_, Part::kLogData, *file_),
      unshown_(folder_, Part::kLogData, *file_) {
  if (lane_ > kMaxLane) fail(Fault::kUnsupported, "at most ", kMaxLane, " ranks can write '", path, "'");
  folder_.set_permissions(file_->permissions());
  hear(news);
  const auto heads = HeadFiles::open(folder_, Access::kRead);
  const auto head = heads ? heads->read() : std::nullopt;
  if (!head || head->id != id_)
    fail(Fault::kArgument, "'", path, "' is not the file that rank 0 has; every rank must see the same file");
  // A checkpoint's syncs reach only the pages of rank 0's host.
  syncs_ = options.sync == Sync::kFull || head->writer.host != options.host;
}

void RankWriter::hear(ByteSpan news) {
  Decoder in(news);
  id_ = in.fixed<std::uint64_t>();
  salt_ = in.fixed<std::uint64_t>();
  const std::uint64_t segment = in.varint();
  lane_end_ = unshown_.data_offset();
  if (segment != state_.segment) leave();
  state_.segment = segment;
  if (in.flag()) {
    state_.decode_shape(in);
  } else {
    Commit commit{.size = in.varint()};
    decode_ranges(in, kMaxFileBytes).for_each([&](Range filled) {
      commit.extents.direct.push_back({.range = filled, .checksum = 0});
    });
    state_.apply(commit, {});
  }
  snapshot_is_current_ = false;
  size_ = state_.size;
  direct_.reset(segment, 0);
  touched_.clear();
  unshown_.reset(segment, lane_end_);
  position_ = start_of_shown(salt_);
  shown_.clear();
  shown_count_ = 0;
  changes_.clear();
  read_to_.clear();
  folder_.close_data_files();
}

void RankWriter::leave() {
  if (std::exchange(open_file_, nullptr)) folder_.remove_shown(state_.segment, lane_);
}

void RankWriter::open_lane() {
  folder_.create_lanes(state_.segment);
  const std::uint64_t start = lane_ << kLaneShift;
  lane_end_ =
      start + folder_.open_data(state_.segment, Part::kLogData, start, Access::kCreate)->status().size;
  unshown_.reset(state_.segment, lane_end_);
  open_file_ = folder_.open_shown(state_.segment, lane_, Access::kCreate);
  lane_is_named_on_disk_ = false;
}

void RankWriter::write(std::uint64_t address, ByteSpan bytes) {
  check_reach(folder_.file_path(), address, bytes.size());
  state_.walk(
      Range::at(address, bytes.size()),
      [&](Range part) { write_fresh(part.begin, slice(bytes, address, part)); },
      [&](Range part) {
        if (!open_file_) open_lane();
        unshown_.put(part.begin, slice(bytes, address, part));
      });
  size_ = std::max(size_, address + bytes.size());
}

void RankWriter::write_fresh(std::uint64_t address, ByteSpan bytes) {
  const auto data = [&](Range part) {
    touched_.insert({address + part.begin, address + part.end});
    direct_.write_direct(address + part.begin, slice(bytes, 0, part));
  };
  // Any rank may have written here since the last commit.
  split_at_zeros(bytes, data, [&](Range part) {
    if (!reads_as_zeros({address + part.begin, address + part.end})) data(part);
  });
}

bool RankWriter::reads_as_zeros(Range range) {
  bool is_all_zeros = true;
  for_each_blob_sized(range, [&](Range piece) {
    scratch_.resize(std::max(scratch_.size(), piece.size()));
    const auto room = std::span(scratch_).first(piece.size());
    is_all_zeros = is_all_zeros && is_zero(room.first(file_->read(piece.begin, room)));
  });
  return is_all_zeros;
}

void RankWriter::show_writes(bool raw) {
  if (unshown_.empty()) return;
  Encoder& out = record_.begin(position_);
  const std::uint64_t stamp = stamps_.next();
  out.fixed(stamp);
  unshown_.encode(out, raw ? kMaxReportedRawBytes : kMaxReportedMetadataBytes);
  position_ = record_.write_to(*open_file_);
  unshown_.reset(state_.segment, unshown_.data_offset());
  shown_.varint(stamp);
  shown_.counted(record_.body().subspan(sizeof stamp));
  ++shown_count_;
}

void RankWriter::report(Encoder& out) {
  out.varint(shown_count_);
  out.raw(shown_.bytes());
  direct_.encode(out);
  if (!syncs_) return;
  if (!touched_.empty()) folder_.sync(*file_);
  if (unshown_.data_offset() == lane_end_) return;
  folder_.sync(*unshown_.data_file());
  if (!std::exchange(lane_is_named_on_disk_, true)) folder_.sync_lane_entries(state_.segment);
}

void RankWriter::drop() {
  if (File* lane = open_file_ ? unshown_.data_file() : nullptr) lane->resize(offset_in_lane(lane_end_));
  unshown_.reset(state_.segment, lane_end_);
  touched_.for_each([&](Range range) { file_->zero(range); });
  if (syncs_ && !touched_.empty()) folder_.sync(*file_);
  touched_.clear();
}

// The file is opened anew each time, since there may be more ranks than descriptors.
void RankWriter::read_shown(std::uint64_t lane) {
  auto file = folder_.open_shown(state_.segment, lane, Access::kRead);
  if (!file) return;
  RecordPosition& position = read_to_.try_emplace(lane, start_of_shown(salt_)).first->second;
  RecordReader records(std::move(file), position);
  Extents extents;
  std::vector<Range> newest;
  while (const auto body = records.next()) {
    Decoder in(*body);
    const auto stamp = in.fixed<std::uint64_t>();
    extents.decode(in, state_.segment, Part::kLogData, true);
    for (const auto& extent : extents.journaled) {
      newest.clear();
      const auto take = [&](Range part) { newest.push_back(part); };
      changes_.walk(
          extent.range,
          [&](Range part, const Shown& shown) { return shown.stamp < stamp ? take(part) : void(); }, take);
      for (const Range part : newest) changes_.assign(part, {extent.source, stamp});
    }
  }
  position = records.position();
}

Snapshot& RankWriter::last_commit() {
  if (!snapshot_)
    snapshot_ = Snapshot::open(folder_.file_path(), folder_.options(), Snapshot::Identity::kQuick);
  if (!snapshot_) fail(Fault::kForeign, "'", folder_.file_path(), "' or its journal was moved or deleted");
  if (!snapshot_is_current_) snapshot_->seek_newest();
  snapshot_is_current_ = true;
  return *snapshot_;
}

void RankWriter::read(std::uint64_t address, MutableSpan out) {
  bool has_looked = false;
  const auto part_of = [&](Range part) { return slice(out, address, part); };
  state_.walk(
      Range::at(address, out.size()), [&](Range fresh) { file_->read_padded(fresh.begin, part_of(fresh)); },
      [&](Range used) {
        if (!std::exchange(has_looked, true)) {
          for (const std::uint64_t lane : folder_.lanes(state_.segment)) read_shown(lane);
        }
        changes_.walk(
            used,
            [&](Range part, const Shown& shown) { shown.source.read(folder_, part.begin, part_of(part)); },
            [&](Range part) { last_commit().read(part.begin, part_of(part)); });
      });
}

}  // namespace volstream::store
