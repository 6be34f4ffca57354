// The file as it was at one commit. A snapshot takes no lock and writes nothing.
#pragma once

#include "store/overlay.hpp"

namespace volstream::store {

enum class WriterState : std::uint8_t { kLive, kClosed, kCrashed };

// For one thread at a time. Calls throw Fault::kNotFound for a step that does not exist or is no longer kept,
// and Fault::kForeign once the file has been recreated.
class Snapshot {
 public:
  enum class Identity : std::uint8_t {
    kQuick,     // a closed file that was copied or touched counts as having no history
    kThorough,  // such a file is read whole, and one that other software changed throws Fault::kForeign
  };

  // It must be moved before it is read. Null if the file has no history.
  static std::unique_ptr<Snapshot> open(const std::string& path, const Options& options, Identity identity);

  Snapshot(std::unique_ptr<Folder> folder, std::unique_ptr<File> file, std::unique_ptr<HeadFiles> heads,
           Head head);

  // Another snapshot of the same history, without checking its identity again.
  [[nodiscard]] std::unique_ptr<Snapshot> sibling() const;

  void seek_newest();
  // To the start of the oldest segment, and to the commit of the newest checkpoint.
  void seek_start();
  void seek_checkpoint();
  // Moves to the commit of `step`, and returns its manifest, which is valid until the snapshot is next used.
  ByteSpan seek_step(std::uint64_t step);
  // Moves to a place from which next() reaches `step`.
  void seek_before_step(std::uint64_t step);
  // Moves on by one commit, which is valid until the snapshot is next used. Null if there is none yet.
  const Commit* next();

  // What next() would return.
  const Commit* peek();

  // Reads zeros past the end.
  void read(std::uint64_t address, MutableSpan out);

  [[nodiscard]] const State& state() const { return cursor_.state(); }
  [[nodiscard]] Folder& folder() const { return *folder_; }
  [[nodiscard]] std::uint64_t id() const { return head_.id; }
  [[nodiscard]] const Head& head() const { return head_; }
  [[nodiscard]] File& file() const { return *file_; }
  [[nodiscard]] const Overlay& overlay() const { return overlay_; }
  // The oldest step that is still kept.
  std::uint64_t first_step();
  WriterState writer_state();

 private:
  // True if the head has changed.
  bool reload_head();
  // Makes the overlay right for the head.
  void follow_head();
  void start_at_checkpoint();
  void start_at_segment(State start);
  // Starts again, as late as possible, and comes back to the same commit.
  void rebuild();
  const Commit* redo_next();
  void bound_crashed_log();
  template <class Action>
  auto retrying(Action action);

  std::unique_ptr<Folder> folder_;
  std::unique_ptr<File> file_;
  std::unique_ptr<HeadFiles> heads_;
  Head head_;
  LogCursor cursor_;
  Overlay overlay_;
  std::uint64_t base_segment_ = 0;
  std::optional<UndoPosition> undo_;  // set if the overlay starts at a segment rather than at a checkpoint
  bool undo_is_current_ = false;
  std::size_t extents_at_rebuild_ = 0;
  std::optional<std::uint64_t> crashed_commits_;  // where the log of a crashed writer validly ends
};

}  // namespace volstream::store
