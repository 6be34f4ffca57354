// The head says how far checkpoints have brought the file, and which file that is.
//
// It is one record, written in turn to "head.0" and "head.1", so that a torn write leaves the one before. The
// valid one with the higher sequence number holds. The body starts with sequence:u64 id:u64, and goes on with
// the fields below in their order.
#pragma once

#include <array>

#include "store/log.hpp"

namespace volstream::store {

// The file's header as it reads without the mark.
struct Header {
  std::uint64_t offset = 0;
  Bytes bytes;

  [[nodiscard]] Range range() const { return Range::at(offset, bytes.size()); }
  // Puts the header over bytes that were read from the file at `address`.
  void restore(std::uint64_t address, MutableSpan out) const;
};

// The place after an undo record.
struct UndoPosition {
  std::uint64_t segment = 0;
  RecordPosition record;

  bool operator==(const UndoPosition&) const = default;
};

// The newest checkpoint. Everything that it needs is on disk, but the file may not have all of it yet.
struct Checkpoint {
  std::uint64_t commits = 0;
  std::uint64_t steps = 0;
  std::uint32_t fingerprint = 0;
  std::uint64_t min_file_size = 0;
  Header header;
  UndoPosition undo;
  std::uint64_t undo_data_end = 0;
};

// Who wrote the head, and when.
struct Presence {
  std::uint64_t host = 0;
  std::uint64_t process = 0;
  std::uint64_t device = 0;  // of the file, as that host sees it
  std::uint64_t inode = 0;
  std::uint64_t seen_ns = 0;
  bool is_open = false;
};

struct Head {
  std::uint64_t sequence = 0;
  std::uint64_t id = 0;
  std::uint64_t first_segment = 0;  // older ones are deleted
  std::uint64_t first_step = 0;     // older ones are not offered
  bool retention_was_chosen = false;
  State applied;  // the file has all of this
  Checkpoint checkpoint;
  Range unhashed;     // the middle of a large file that predates its journal, which fingerprints leave out
  FileStatus closed;  // as the last clean close left the file
  Presence writer;
  std::uint64_t mode_changes = 0;  // how often writing through has begun or ended
  bool syncs_undo = false;         // before each write through

  [[nodiscard]] bool writes_through() const { return mode_changes % 2 == 1; }
};

// What the mark carries while the file of journal `id` is at `commits`.
std::uint64_t mark_token(std::uint64_t id, std::uint64_t commits);

// Whether the log is there to be appended to.
bool log_reaches_checkpoint(const Folder& folder, const Head& head);

class HeadFiles {
 public:
  // Null if there is no journal.
  static std::unique_ptr<HeadFiles> open(const Folder& folder, Access access);

  HeadFiles(const Folder& folder, std::array<std::unique_ptr<File>, 2> files);

  // Nothing if neither file is valid.
  std::optional<Head> read();
  // False means that no checkpoint has touched the file since `head` was read.
  bool may_have_changed(const Head& head);
  // Makes sure that `head` is on disk, which it may not be if its writer was killed.
  void settle(const Head& head);
  // Numbers `head`, writes it and syncs it.
  void write(Head& head);
  // Tells readers that have these files open that their journal is gone.
  void revoke(const Head& head);

  // The writer holds a lock on this one.
  [[nodiscard]] File& lock_file() const { return *files_[0]; }
  // Readers share a lock on this one, which only keeps a writer from forgetting the journal as it closes.
  [[nodiscard]] File& readers_file() const { return *files_[1]; }

 private:
  const Folder& folder_;
  std::array<std::shared_ptr<File>, 2> files_;
  bool settled_ = false;
};

}  // namespace volstream::store
