// The way of a single read or write.
#include "store/scan.hpp"
#include "store/writer.hpp"

namespace volstream::store {
namespace {

// A smaller write rides in the commit record, which is cheaper than a system call of its own.
constexpr std::size_t kMinDirectBytes = 256;
// A large write is compared piece by piece, and only where a sample at one end has not changed.
constexpr std::size_t kComparedPieceBytes = 256 << 10;
constexpr std::size_t kSampleBytes = 64;

}  // namespace

void Writer::read(std::uint64_t address, MutableSpan out) {
  if (through_) return through_->read(address, out);
  changes_.read(address, out,
                [&](Range part) { overlay_.read(state_, part.begin, slice(out, address, part)); });
}

void Writer::write(std::uint64_t address, ByteSpan bytes) {
  check_reach(folder_.file_path(), address, bytes.size());
  if (bytes.empty()) return;
  const Range range = Range::at(address, bytes.size());
  is_ahead_ = true;
  // HDF5's sieve writes a window of zeros after each small row, and so a few more each time.
  const auto fresh = [&](Range part) {
    const ByteSpan piece = slice(bytes, address, part);
    const bool adds_zeros =
        bytes.size() >= kMinZeroRunBytes && piece.size() < kMinZeroRunBytes && is_zero(piece);
    adds_zeros ? unwrite_fresh(part) : write_fresh(part.begin, piece);
  };
  state_.walk(range, fresh, [&](Range part) { write_used(part.begin, slice(bytes, address, part)); });
  if (through_) {
    through_->write(state_, address, bytes, touched_);
    // Zeros at the end were left out, and the file must be whole even if its journal is lost.
    if (range.end > size_ && bytes.back() == std::byte{0}) file_->extend(range.end);
  }
  size_ = std::max(size_, range.end);
}

void Writer::journal(std::uint64_t address, ByteSpan bytes) {
  if (bytes.empty()) return;
  changes_.put(address, bytes);
  prepare_payloads();
  if (through_) through_->note(Range::at(address, bytes.size()));
}

void Writer::write_fresh(std::uint64_t address, ByteSpan bytes) {
  const auto data = [&](Range part) {
    if (part.size() < kMinDirectBytes) {
      journal(address + part.begin, slice(bytes, 0, part));
      return;
    }
    begin_changes();
    const Range range{address + part.begin, address + part.end};
    touched_.insert(range);
    for_each_aligned(range, kDirectPieceBytes, [&](Range piece) {
      changes_.write_direct(piece.begin, slice(bytes, address, piece));
      prepare_after(piece);
    });
  };
  split_at_zeros(bytes, data, [&](Range part) { unwrite_fresh({address + part.begin, address + part.end}); });
}

void Writer::prepare_after(Range written) {
  auto [ahead, space, padding] = file_runway_.after(written);
  if (!space.empty()) file_->reserve(space);
  // Only above everything that has been written, where nothing else writes, not even a checkpoint.
  if (!padding.empty() && padding.begin >= std::max(size_, state_.high_water)) file_->pad(padding);
  // Committed bytes would be read from the disk, and written to it again, for nothing.
  state_.walk(ahead, [](Range) {}, [&](Range used) { ahead.end = std::min(ahead.end, used.begin); });
  if (!ahead.empty()) file_->prepare(ahead, std::max(file_runway_.room(ahead), state_.high_water));
}

// A checkpoint cuts off what the segment turns out not to need.
void Writer::prepare_payloads() {
  const std::uint64_t end = changes_.data_offset();
  if (end == payload_end_) return;
  const auto [ahead, space, padding] = payload_runway_.after({std::exchange(payload_end_, end), end});
  if (ahead.empty() && space.empty() && padding.empty()) return;
  File& data = *changes_.data_file();
  const Range segment{0, segment_data_limit()};
  if (const Range needed = space & segment; !needed.empty()) data.reserve(needed);
  if (!padding.empty()) data.pad(padding);
  if (const Range needed = ahead & segment; !needed.empty())
    data.prepare(needed, std::min(payload_runway_.room(ahead), segment.end));
}

// Makes a range that no commit has written read as zeros again.
void Writer::unwrite_fresh(Range range) {
  has_taken_back_ |= touched_.overlaps(range);
  touched_.for_each(range, [&](Range part) { file_->zero(part); });
  touched_.erase(range);
  changes_.erase(range);
}

void Writer::write_used(std::uint64_t address, ByteSpan bytes) {
  // Payloads need the journal's folder, but a few small ones wait in memory for the commit.
  if (!background_ && (bytes.size() > kMinDirectBytes || !changes_.empty())) begin_changes();
  if (bytes.size() >= RecentBlocks::kMinBytes && bytes.size() <= RecentBlocks::kMaxBytes) {
    recent_.compare(
        address, bytes, [&](MutableSpan before) { read(address, before); },
        [&](Range part) { journal(address + part.begin, slice(bytes, 0, part)); });
    return;
  }
  recent_.forget(Range::at(address, bytes.size()));
  bytes.size() < RecentBlocks::kMinBytes ? journal(address, bytes) : write_large(address, bytes);
}

void Writer::write_large(std::uint64_t address, ByteSpan bytes) {
  const Range range = Range::at(address, bytes.size());
  scratch_.resize(kComparedPieceBytes);
  const auto read_before = [&](Range part) {
    const auto before = std::span(scratch_).first(part.size());
    read(part.begin, before);
    return before;
  };
  const auto unchanged = [&](Range part) {
    return std::ranges::equal(read_before(part), slice(bytes, address, part));
  };
  Range changed{address, address};
  for (std::uint64_t at = address; at < range.end; at += kComparedPieceBytes) {
    const Range piece = range & Range::at(at, kComparedPieceBytes);
    if (unchanged(piece & Range::at(at, kSampleBytes)) ||
        unchanged(piece & Range::from(piece.end - kSampleBytes))) {
      journal(changed.begin, slice(bytes, address, changed));
      const ByteSpan after = slice(bytes, address, piece);
      for_each_difference(read_before(piece), after,
                          [&](Range part) { journal(at + part.begin, slice(after, 0, part)); });
      changed.begin = piece.end;
    }
    changed.end = piece.end;
    if (changed.size() < kMaxBlobBytes) continue;
    journal(changed.begin, slice(bytes, address, changed));
    changed.begin = changed.end;
  }
  journal(changed.begin, slice(bytes, address, changed));
}

void Writer::resize(std::uint64_t size) {
  if (size > kMaxFileBytes) fail_system(EFBIG, "cannot grow '", folder_.file_path(), "' to ", size, " bytes");
  // Committed bytes stay in the file until a checkpoint has saved them, so cutting them is writing zeros.
  const Range cut{size, size_};
  recent_.forget(cut);
  is_ahead_ = true;
  state_.walk(
      cut, [&](Range part) { unwrite_fresh(part); },
      [&](Range part) {
        changes_.put_zeros(part);
        if (through_) through_->zero(state_, part);
      });
  if (through_ && size > size_) file_->extend(size);
  size_ = size;
}

}  // namespace volstream::store
