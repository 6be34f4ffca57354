#include "driver/medium.hpp"

#include "driver/superblock.hpp"
#include "store/scan.hpp"

namespace volstream::driver {
namespace {

[[noreturn]] void fail_retired() {
  fail(Fault::kState, "the file has moved on from the step that this object belongs to");
}

}  // namespace

void Patches::write(std::uint64_t address, ByteSpan bytes) {
  const Range range = Range::at(address, bytes.size());
  if (store::is_zero(bytes)) return patches_.assign(range, {nullptr, 0});
  patches_.assign(range, {std::make_shared<Bytes>(bytes.begin(), bytes.end()), address});
}

void Patches::read(std::uint64_t address, MutableSpan out, const std::function<void(Range)>& under) const {
  const auto patched = [&](Range part, const Patch& patch) {
    if (!patch.bytes) return zero_bytes(slice(out, address, part));
    copy_bytes(&out[part.begin - address], slice(ByteSpan(*patch.bytes), patch.origin, part));
  };
  patches_.walk(Range::at(address, out.size()), patched, under);
}

void Patches::merge_into(Patches& lower) {
  patches_.for_each(Range::from(0),
                    [&](Range range, const Patch& patch) { lower.patches_.assign(range, patch); });
  patches_.clear();
}

WriterMedium::WriterMedium(store::Sink& writer) : writer_(&writer), size_(writer.size()), diverted_(false) {
  identity = writer.file().status();
}

WriterMedium::WriterMedium(std::shared_ptr<Image> committed)
    : image_(std::move(committed)), size_(image_->size), diverted_(true) {}

void WriterMedium::commit_image() {
  patches_.merge_into(image_->bytes);
  image_->size = size_;
}

void WriterMedium::retire() {
  diverted_ = retired_ = true;
  writer_ = nullptr;
  identity = {};
  on_last_close = nullptr;
}

void WriterMedium::read(std::uint64_t address, MutableSpan out, bool /*raw*/) {
  patches_.read(address, out, [&](Range part) {
    if (retired_) fail_retired();
    if (image_) {
      return image_->bytes.read(part.begin, slice(out, address, part),
                                [&](Range gap) { zero_bytes(slice(out, address, gap)); });
    }
    writer_->read(part.begin, slice(out, address, part));
  });
}

template <class Change>
bool WriterMedium::reaches_writer(Change change) {
  if (diverted_ || origin_.forked()) return false;
  try {
    change();
    return true;
  } catch (const std::exception&) {
    failure_ = std::current_exception();
    diverted_ = true;
    return false;
  }
}

void WriterMedium::bring_into_file(Range range) {
  if (!diverted_ && !origin_.forked()) writer_->checkpoint_for(range);
}

void WriterMedium::write(std::uint64_t address, ByteSpan bytes) {
  if (!reaches_writer([&] { writer_->write(address, bytes); })) patches_.write(address, bytes);
  size_ = std::max(size_, address + bytes.size());
}

void WriterMedium::show_writes(bool raw) {
  reaches_writer([&] { writer_->show_writes(raw); });
}

void WriterMedium::resize(std::uint64_t size) {
  reaches_writer([&] { writer_->resize(size); });
  size_ = size;
}

SnapshotMedium::SnapshotMedium(std::shared_ptr<store::View> snapshot)
    : snapshot_(std::move(snapshot)), size_(snapshot_->state().size) {
  if (store::File* file = snapshot_->local_file()) identity = file->status();
  open_linked = snapshot_->linked_files();
  path = snapshot_->path();
  // A commit is made while the file is open, so its superblock says that a writer has it.
  const auto read_snapshot = [&](std::uint64_t address, MutableSpan out) { snapshot_->read(address, out); };
  superblock_ = closed_superblock(read_snapshot, size_).value_or(store::Header{});
}

void SnapshotMedium::read(std::uint64_t address, MutableSpan out, bool raw) {
  if (!snapshot_) fail_retired();
  if (!raw || raw_source_ == nullptr) {
    snapshot_->read(address, out);
    superblock_.restore(address, out);
    return;
  }
  constexpr std::size_t kSieveBytes = 64 << 10;
  constexpr std::size_t kCloseBytes = 2 << 10;
  const Range range = Range::at(address, out.size());
  const bool follows_closely = address - std::exchange(last_raw_end_, range.end) < kCloseBytes;
  if ((range & sieved_) != range) {
    if (!follows_closely || out.size() >= kCloseBytes) return raw_source_->read(address, out);
    sieved_ = {};
    sieve_.resize(kSieveBytes);
    raw_source_->read(address, sieve_);
    sieved_ = Range::at(address, kSieveBytes);
  }
  copy_bytes(out.data(), slice(ByteSpan(sieve_), sieved_.begin, range));
}

void SnapshotMedium::read_raw_from(store::Snapshot* source) {
  raw_source_ = source;
  sieved_ = {};
  last_raw_end_ = 0;
}

void SnapshotMedium::write(std::uint64_t /*address*/, ByteSpan /*bytes*/) { resize(0); }

void SnapshotMedium::resize(std::uint64_t /*size*/) {
  fail(Fault::kState, "a committed step cannot be changed");
}

}  // namespace volstream::driver
