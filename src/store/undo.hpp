// The bytes that checkpoints replaced, which let a reader see the file as it was when a segment began.
//
//   first record = id:u64 segment previous_chain:u64        as in the log, but chained across undo files
//   others       = extents                                  one for each checkpoint that had any to save
//
// Within a segment a byte is saved once, the first time, and not at all if no commit had put anything there.
#pragma once

#include "store/head.hpp"

namespace volstream::store {

// Calls `visit` for each undo record from `position` up to the head's checkpoint, and moves `position` there.
// A position with no record is the start of its segment.
void read_undo(const Folder& folder, const Head& head, UndoPosition& position,
               const std::function<void(const Extents&)>& visit);

// Appends the undo of one checkpoint.
class UndoWriter {
 public:
  UndoWriter(Folder& folder, File& file);

  // Drops whatever a checkpoint that failed or was killed left after the head's.
  void begin(const Head& head, std::uint64_t segment);
  // Saves those of the bytes that this segment has not saved yet.
  void save(std::uint64_t address, ByteSpan old_bytes);
  // Writes and syncs the record, and notes in `checkpoint` where it ends.
  void finish(Checkpoint& checkpoint);

 private:
  Folder& folder_;
  ExtentWriter extents_;
  std::unique_ptr<File> records_;
  UndoPosition position_;
  RangeSet saved_;
  bool finished_ = false;
  bool started_file_ = false;
};

}  // namespace volstream::store
