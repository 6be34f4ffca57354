// The mode in which the file follows every write, so that other processes can read it as it changes.
//
// Commits are journaled as ever. The difference is who brings the file up to date: the writer does so at each
// write, after saving the old bytes as a checkpoint would have. So the file is ahead of the journal rather
// than behind it, undo goes on past the head, and readers start at a segment. Only the header stays as it was
// when the mode began, with the mark.
#pragma once

#include "store/overlay.hpp"
#include "store/undo.hpp"

namespace volstream::store {

// The writer's half. For one thread at a time. After a call has thrown, only read() may be used. `state` is
// always that of the last commit.
class WriteThrough {
 public:
  // The file must be at the head's checkpoint, which is `state`.
  WriteThrough(Folder& folder, File& file, const Head& head, const State& state);

  void read(std::uint64_t address, MutableSpan out) const;

  // A write names the parts that it has journaled, in ascending order, and then has them put in the file.
  // That takes one write, as it would with no journal. `filled` gains the parts that no commit had written.
  void note(Range journaled) { noted_ = {noted_.empty() ? journaled.begin : noted_.begin, journaled.end}; }
  void write(const State& state, std::uint64_t address, ByteSpan bytes, RangeSet& filled);
  // For bytes that a commit has written.
  void zero(const State& state, Range used);

  void before_commit(const State& state);

 private:
  void save(const State& state, Range changed, Range within);
  void append_undo(const State& state);

  Folder& folder_;
  File& file_;
  std::uint64_t id_;
  Header header_;  // as it would be in the file
  UndoWriter undo_;
  Range noted_;
  Bytes old_bytes_;
};

// Moves a cursor from the head's checkpoint over the commits that a crash left whole, in either mode.
void skip_whole_commits(LogCursor& cursor, const Head& head, Folder& folder, File& file);

// Takes a file that was written through back to `state`, but for what is in its holes and past its end, and
// syncs it. It may be repeated.
void restore_file(const Head& head, const State& state, Folder& folder, File& file);

// What the commits from the head's `applied` up to `state`, which are in one segment, have replaced. Notes in
// `checkpoint` where their undo ends.
Overlay replaced_bytes(const Head& head, const State& state, Folder& folder, File& file,
                       Checkpoint& checkpoint);

}  // namespace volstream::store
