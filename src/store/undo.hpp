// The bytes that were replaced in the file, which let a reader see it as it was when a segment began.
//
//   first record = id:u64 segment previous_chain:u64        as in the log, but chained across undo files
//   others       = extents [commits]
//
// A checkpoint writes one record, if it has anything to save. A writer that writes through writes one before
// a write, and adds the number of commits that there were then. Within a segment a byte is saved once, the
// first time, and not at all if no commit had put anything there. A later
// writer may save it again, and the first copy holds.
#pragma once

#include "store/head.hpp"

namespace volstream::store {

// Reads undo records across segments. A position with no record is the start of its segment.
class UndoCursor {
 public:
  using Visit = std::function<void(const Extents&)>;

  UndoCursor(const Folder& folder, std::uint64_t id, UndoPosition position);

  // Visits the records up to `end`, unless it is past that, and throws if they are not all there.
  void read_to(const UndoPosition& end, const Visit& visit);
  // Visits all that there are so far. It may be called again.
  void read_on(const Visit& visit);
  // Visits those of its segment that were written while there were fewer than `commits` commits. It may not
  // be used afterwards.
  void read_before(std::uint64_t commits, const Visit& visit);

  void restart_at(UndoPosition position) { *this = UndoCursor(*folder_, id_, position); }
  [[nodiscard]] const UndoPosition& position() const { return position_; }

 private:
  // Each is false if there is nothing more yet.
  bool enter(std::uint64_t segment, std::optional<std::uint64_t> previous_chain);
  bool next_in_segment(const Visit& visit, std::optional<std::uint64_t> commits = std::nullopt);
  bool next(const Visit& visit);

  const Folder* folder_;
  std::uint64_t id_;
  UndoPosition position_;
  std::optional<RecordReader> records_;
  Extents extents_;
};

// Appends undo.
class UndoWriter {
 public:
  UndoWriter(Folder& folder, File& file);

  // Drops whatever a writer that failed or was killed left after the head's checkpoint.
  void begin(const Head& head, std::uint64_t segment);
  // Goes on in the next segment. Everything must have been appended.
  void start_segment(std::uint64_t id, std::uint64_t segment);

  [[nodiscard]] std::uint64_t segment() const { return position_.segment; }
  // What this segment has saved.
  [[nodiscard]] const RangeSet& saved() const { return saved_; }
  // Saves those of the bytes that this segment has not saved yet.
  void save(std::uint64_t address, ByteSpan old_bytes);

  // Writes and syncs a checkpoint's record, and notes in `checkpoint` where it ends.
  void finish(Checkpoint& checkpoint);
  // Writes the record of a write that follows `commits` commits, if anything was saved. If `durably`, a power
  // cut cannot lose it.
  void append(std::uint64_t commits, bool durably);

 private:
  Folder& folder_;
  ExtentWriter extents_;
  std::unique_ptr<File> records_;
  RecordBuilder record_;
  UndoPosition position_;
  RangeSet saved_;
  bool finished_ = false;
  bool started_file_ = false;
  bool entry_synced_ = false;
  bool data_entry_synced_ = false;
};

}  // namespace volstream::store
