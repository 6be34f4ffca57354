// The file as it was at one commit. A snapshot writes nothing, and takes no lock that a writer needs.
//
// If the writer is elsewhere, the snapshot is wary: it reads the file through a ledger, and waits for what is
// not visible yet.
#pragma once

#include "store/ledger.hpp"
#include "store/view.hpp"

namespace volstream::store {

class Snapshot final : public View {
 public:
  enum class Identity : std::uint8_t {
    kQuick,     // a closed file that was copied or touched counts as having no history
    kThorough,  // such a file is read whole, and one that other software changed throws Fault::kForeign
  };

  // Null if the file has no history.
  static std::unique_ptr<Snapshot> open(const std::string& path, const Options& options, Identity identity);

  Snapshot(std::unique_ptr<Folder> folder, std::unique_ptr<File> file, std::unique_ptr<HeadFiles> heads,
           Head head);

  // Another snapshot of the same history, without checking its identity again.
  [[nodiscard]] std::unique_ptr<Snapshot> sibling() const;
  [[nodiscard]] std::unique_ptr<View> twin() const override { return sibling(); }

  void seek_newest() override;
  // To the start of the oldest segment, and to the commit of the newest checkpoint.
  void seek_start();
  void seek_checkpoint();
  void seek_before_step(std::uint64_t step) override;
  const Commit* next() override;
  // What next() would return.
  const Commit* peek();

  void read(std::uint64_t address, MutableSpan out) override;

  [[nodiscard]] const State& state() const override { return cursor_.state(); }
  [[nodiscard]] Folder& folder() const { return *folder_; }
  [[nodiscard]] std::uint64_t id() const override { return head_.id; }
  [[nodiscard]] const std::string& path() const override { return folder_->file_path(); }
  [[nodiscard]] File* local_file() const override { return file_.get(); }
  [[nodiscard]] const Head& head() const { return head_; }
  [[nodiscard]] File& file() const { return *file_; }
  [[nodiscard]] const Overlay& overlay() const { return overlay_; }
  std::uint64_t first_step() override;
  WriterState writer_state() override;

 private:
  // True if the head has changed.
  bool reload_head();
  // Has a network filesystem forget what it has cached.
  void look_again();
  [[nodiscard]] bool may_be_late() const;
  // Whether moving on to the newest commit costs no more than starting again.
  [[nodiscard]] bool has_recent_base() const;
  // False if the bytes may not be right, and must be read again.
  bool try_read(std::uint64_t address, MutableSpan out);
  // Makes the overlay right for the head.
  void follow_head();
  void start_at_checkpoint();
  void start_at_segment(State start);
  // Starts again, as late as possible, and comes back to the same commit.
  void rebuild();
  // If `may_lag`, the log may end before the head's checkpoint.
  const Commit* redo_next(bool may_lag = false);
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
  std::optional<UndoCursor> undo_;  // set if the overlay starts at a segment rather than at a checkpoint
  bool undo_is_current_ = false;
  std::size_t extents_at_rebuild_ = 0;
  std::optional<std::uint64_t> crashed_commits_;  // where the log of a crashed writer validly ends
  bool undo_is_void_ = false;

  bool is_wary_ = false;
  std::unique_ptr<Ledger> ledger_;  // set if it is wary and the overlay starts far enough back
  // Set if the file was closed elsewhere, and so may be reopened unseen.
  std::optional<std::uint64_t> closed_at_ns_;
  // For a writer whose clock is not ours, or whose checkpoint is slow.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> progress_;

  std::uint64_t progress_seen_ns_ = 0;
};

}  // namespace volstream::store
