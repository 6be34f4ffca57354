// The way of a single read or write.
#include "store/scan.hpp"
#include "store/writer.hpp"

namespace volstream::store {
namespace {

// A smaller write rides in the commit record, which is cheaper than a system call of its own.
constexpr std::size_t kMinDirectBytes = 256;
// Space is prepared only for a run of writes that is long and dense enough to be likely to use it.
constexpr std::uint64_t kMinRunPieces = 4;
constexpr std::uint64_t kMaxGapShare = 16;
// A smaller write is not worth comparing with what it replaces.
constexpr std::size_t kMinComparedBytes = 16;
constexpr std::size_t kMaxRecentBlockBytes = 64 << 10;
constexpr std::size_t kMaxRecentBytes = 8 << 20;
constexpr std::size_t kRecentOverheadBytes = 160;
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
  state_.walk(
      range, [&](Range part) { write_fresh(part.begin, slice(bytes, address, part)); },
      [&](Range part) { write_used(part.begin, slice(bytes, address, part)); });
  if (through_) {
    through_->write(state_, address, bytes, touched_);
    // Zeros at the end were left out, and the file must be whole even if its journal is lost.
    if (range.end > size_ && bytes.back() == std::byte{0}) file_->extend(range.end);
  }
  size_ = std::max(size_, range.end);
}

void Writer::journal(std::uint64_t address, ByteSpan bytes) {
  changes_.put(address, bytes);
  if (through_ && !bytes.empty()) through_->note(Range::at(address, bytes.size()));
}

void Writer::write_fresh(std::uint64_t address, ByteSpan bytes) {
  const auto data = [&](Range part) {
    if (part.size() < kMinDirectBytes) {
      journal(address + part.begin, slice(bytes, 0, part));
      return;
    }
    begin_changes();
    prepare_for({address + part.begin, address + part.end});
    touched_.insert({address + part.begin, address + part.end});
    changes_.write_direct(address + part.begin, slice(bytes, 0, part));
  };
  split_at_zeros(bytes, data, [&](Range part) { unwrite_fresh({address + part.begin, address + part.end}); });
}

// Only above everything that has been written, where nothing else writes, not even a checkpoint.
void Writer::prepare_for(Range range) {
  if (range.begin < std::max(size_, state_.high_water)) return;
  const std::uint64_t piece = options_.prepared_bytes;
  if (range.begin - appended_.end > piece / kMaxGapShare) appended_.begin = range.begin;
  appended_.end = range.end;
  if (range.end <= prepared_end_ || range.size() > piece / 2 || appended_.size() < kMinRunPieces * piece)
    return;
  const std::uint64_t begin = std::max(range.begin, prepared_end_);
  prepared_end_ = (range.end + piece - 1) / piece * piece;
  file_->prepare({begin, prepared_end_});
}

// Makes a range that no commit has written read as zeros again.
void Writer::unwrite_fresh(Range range) {
  touched_.for_each(range, [&](Range part) { file_->zero(part); });
  touched_.erase(range);
  changes_.erase(range);
}

void Writer::write_used(std::uint64_t address, ByteSpan bytes) {
  // Payloads need the journal's folder, but a few small ones wait in memory for the commit.
  if (!background_ && (bytes.size() > kMinDirectBytes || !changes_.empty())) begin_changes();
  const Range range = Range::at(address, bytes.size());
  if (bytes.size() >= kMinComparedBytes && bytes.size() <= kMaxRecentBlockBytes) {
    auto [block, copy] = recent_.find(address);
    if (block != range || (*copy)->size() != bytes.size()) {
      auto before = std::make_shared<Bytes>(bytes.size());
      read(address, *before);
      recent_bytes_ += bytes.size() + kRecentOverheadBytes;
      if (recent_bytes_ > kMaxRecentBytes) {
        recent_.clear();
        recent_bytes_ = 0;
      }
      recent_.assign(range, std::move(before));
      copy = recent_.find(address).second;
    }
    journal_difference(address, **copy, bytes);
    copy_bytes((*copy)->data(), bytes);
    return;
  }

  recent_.erase(range);
  if (bytes.size() < kMinComparedBytes) {
    journal(address, bytes);
    return;
  }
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
      journal_difference(at, read_before(piece), slice(bytes, address, piece));
      changed.begin = piece.end;
    }
    changed.end = piece.end;
  }
  journal(changed.begin, slice(bytes, address, changed));
}

void Writer::journal_difference(std::uint64_t address, ByteSpan before, ByteSpan after) {
  for_each_difference(before, after,
                      [&](Range part) { journal(address + part.begin, slice(after, 0, part)); });
}

void Writer::resize(std::uint64_t size) {
  if (size > kMaxFileBytes) fail_system(EFBIG, "cannot grow '", folder_.file_path(), "' to ", size, " bytes");
  // Committed bytes stay in the file until a checkpoint has saved them, so cutting them is writing zeros.
  const Range cut{size, size_};
  recent_.erase(cut);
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
