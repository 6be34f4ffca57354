#include "store/snapshot.hpp"

#include "store/identity.hpp"
#include "store/undo.hpp"

namespace volstream::store {
namespace {

// A snapshot that keeps moving on starts afresh when its overlay has grown by this many extents.
constexpr std::size_t kRebuildAfterExtents = 100'000;

// Null if there is no journal, or its writer is forgetting it.
std::unique_ptr<HeadFiles> open_heads(const Folder& folder) {
  auto heads = HeadFiles::open(folder, Access::kRead);
  return heads && heads->readers_file().share() && !heads->readers_file().status().is_deleted
             ? std::move(heads)
             : nullptr;
}

}  // namespace

std::unique_ptr<Snapshot> Snapshot::open(const std::string& path, const Options& options, Identity identity) {
  auto folder = std::make_unique<Folder>(path, options);
  auto heads = open_heads(*folder);
  auto file = heads ? options.files->open(path, Access::kRead, nullptr) : nullptr;
  if (!file) return nullptr;

  // A writer that is at work changes the head and the mark at different instants, so only an answer that two
  // readings agree on is a mismatch.
  for (std::optional<std::pair<std::uint64_t, std::uint64_t>> earlier;;) {
    const bool was_live = heads->lock_file().is_claimed();
    auto head = heads->read();
    if (!head || head->id == 0) {
      if (identity == Identity::kQuick || head || was_live || heads->lock_file().status().size == 0)
        return nullptr;
      folder->damaged("it has no valid head");
    }
    const Match match = (identity == Identity::kThorough && !was_live ? match_thoroughly : match_quickly)(
        *file, *head, *options.mark);
    if (match == Match::kMarked || match == Match::kClosed || (match == Match::kUnchecked && was_live)) {
      auto snapshot = std::make_unique<Snapshot>(std::move(folder), std::move(file), std::move(heads), *head);
      if (match == Match::kMarked && !was_live) snapshot->bound_crashed_log();
      return snapshot;
    }
    const std::pair reading{head->sequence, file->status().modified_ns};
    if (std::exchange(earlier, reading) != reading) continue;
    refuse_if_marked(*file, path, *options.mark);
    if (identity == Identity::kQuick) return nullptr;
    // The mark precedes the first commit, so a file that has commits and no mark has been replaced.
    if (match == Match::kUnborn && (was_live || !LogCursor(*folder, head->id, head->applied).peek()))
      return nullptr;
    fail(Fault::kForeign, "'", path, "' was changed or replaced by other software after its history in '",
         folder->path(), "' was written, so that history no longer applies to it");
  }
}

Snapshot::Snapshot(std::unique_ptr<Folder> folder, std::unique_ptr<File> file,
                   std::unique_ptr<HeadFiles> heads, Head head)
    : folder_(std::move(folder)),
      file_(std::move(file)),
      heads_(std::move(heads)),
      head_(std::move(head)),
      cursor_(*folder_, head_.id, head_.applied),
      overlay_(*folder_, *file_),
      base_segment_(head_.applied.segment) {
  overlay_.set_header(head_.checkpoint.header);
}

std::unique_ptr<Snapshot> Snapshot::sibling() const {
  auto folder = std::make_unique<Folder>(folder_->file_path(), folder_->options());
  auto heads = open_heads(*folder);
  auto file = folder->options().files->open(folder->file_path(), Access::kRead, nullptr);
  const auto head = heads && file ? heads->read() : std::nullopt;
  if (!head || head->id != head_.id) {
    fail(Fault::kForeign, "'", folder->file_path(),
         "' was recreated, moved or deleted while it was being read");
  }
  auto snapshot = std::make_unique<Snapshot>(std::move(folder), std::move(file), std::move(heads), *head);
  if (head->sequence == head_.sequence) snapshot->crashed_commits_ = crashed_commits_;
  return snapshot;
}

void Snapshot::bound_crashed_log() {
  LogCursor cursor(*folder_, head_.id, head_.applied);
  skip_whole_commits(cursor, head_.checkpoint.commits, *folder_, *file_);
  if (cursor.peek() != nullptr) crashed_commits_ = cursor.state().commits;
}

bool Snapshot::reload_head() {
  if (!heads_->may_have_changed(head_)) return false;
  auto head = heads_->read();
  if (!head || head->sequence <= head_.sequence) return false;
  if (head->id != head_.id) {
    fail(Fault::kForeign, "'", folder_->file_path(), "' was recreated while it was being read");
  }
  head_ = std::move(*head);
  crashed_commits_.reset();  // a new writer has recovered the log
  undo_is_current_ = false;
  folder_->close_data_files();
  return true;
}

// Retention may delete a file between our reading of the head and our opening of that file. It then looks
// like damage, but the head has changed.
template <class Action>
auto Snapshot::retrying(Action action) {
  for (;;) {
    try {
      return action();
    } catch (const Error& error) {
      if ((error.fault() != Fault::kDamaged && error.fault() != Fault::kNotFound) || !reload_head()) throw;
    }
  }
}

void Snapshot::start_at_checkpoint() {
  cursor_ = LogCursor(*folder_, head_.id, head_.applied);
  overlay_ = Overlay(*folder_, *file_);
  base_segment_ = head_.applied.segment;
  undo_.reset();
  undo_is_current_ = false;
  extents_at_rebuild_ = 0;
}

void Snapshot::start_at_segment(State start) {
  base_segment_ = start.segment;
  cursor_ = LogCursor(*folder_, head_.id, std::move(start));
  overlay_ = Overlay(*folder_, *file_);
  undo_ = UndoPosition{.segment = base_segment_, .record = {}};
  undo_is_current_ = false;
  extents_at_rebuild_ = 0;
}

const Commit* Snapshot::redo_next() {
  if (crashed_commits_ == state().commits && !reload_head()) return nullptr;
  const Commit* commit = cursor_.next();
  if (commit != nullptr) {
    overlay_.redo(*commit, state().commits);
  } else if (state().commits < head_.checkpoint.commits) {
    if (state().segment < head_.first_segment) {
      fail(Fault::kNotFound, "step ", state().steps, " of '", folder_->file_path(), "' is no longer kept");
    }
    folder_->damaged(
        concat("the log of segment ", state().segment, " breaks off before step ", state().steps));
  }
  return commit;
}

void Snapshot::rebuild() {
  const std::uint64_t commits = state().commits;
  const std::size_t undone = overlay_.undone_extents();
  if (commits >= head_.checkpoint.commits) {
    start_at_checkpoint();
  } else {
    // The end of a deleted segment is also the start of the next.
    State start = segment_start(*folder_, head_.id, std::max(state().segment, head_.first_segment));
    if (start.commits > commits) {
      fail(Fault::kNotFound, "the step of '", folder_->file_path(), "' that is being read is no longer kept");
    }
    start_at_segment(std::move(start));
  }
  while (state().commits < commits) {
    if (redo_next() == nullptr)
      folder_->damaged(concat("commit ", state().commits, " has gone from the log"));
  }
  extents_at_rebuild_ = 2 * overlay_.redone_extents() + undone;
}

void Snapshot::follow_head() {
  const bool overtaken = !undo_ && state().commits < head_.checkpoint.commits;
  if (overtaken || base_segment_ < head_.first_segment) rebuild();
  if (undo_is_current_) return;
  overlay_.set_header(head_.checkpoint.header);
  if (undo_) read_undo(*folder_, head_, *undo_, [&](const Extents& extents) { overlay_.undo(extents); });
  undo_is_current_ = true;
}

const Commit* Snapshot::next() {
  return retrying([&] {
    if (overlay_.redone_extents() > extents_at_rebuild_ + kRebuildAfterExtents) {
      reload_head();
      rebuild();
    }
    return redo_next();
  });
}

const Commit* Snapshot::peek() { return crashed_commits_ == state().commits ? nullptr : cursor_.peek(); }

void Snapshot::seek_newest() {
  reload_head();
  retrying([&] {
    if (state().commits < head_.applied.commits || undo_) start_at_checkpoint();
    // A writer can be faster than this loop, which is then done once it has passed a newer checkpoint.
    const std::uint64_t sequence = head_.sequence;
    while (redo_next() != nullptr) {
      if (state().commits % 4096 == 0 && reload_head() && head_.sequence > sequence + 4) break;
    }
  });
}

void Snapshot::seek_start() {
  reload_head();
  retrying([&] { start_at_segment(segment_start(*folder_, head_.id, head_.first_segment)); });
}

void Snapshot::seek_checkpoint() {
  reload_head();
  retrying([&] {
    start_at_checkpoint();
    while (state().commits < head_.checkpoint.commits) redo_next();
  });
}

void Snapshot::seek_before_step(std::uint64_t step) {
  reload_head();
  retrying([&] {
    if (step < head_.first_step) {
      fail(Fault::kNotFound, "step ", step, " of '", folder_->file_path(),
           "' is no longer kept; the oldest is ", head_.first_step);
    }
    const bool usable = state().steps <= step && state().segment >= head_.first_segment;
    if (usable && state().steps == step) return;
    if (step >= head_.checkpoint.steps) {
      if (!usable || state().commits < head_.applied.commits) start_at_checkpoint();
      return;
    }
    // The last segment that starts at or before the step.
    State best = segment_start(*folder_, head_.id, head_.first_segment);
    for (std::uint64_t beyond = head_.checkpoint.undo.segment + 1; beyond > best.segment + 1;) {
      State middle = segment_start(*folder_, head_.id, best.segment + (beyond - best.segment) / 2);
      if (middle.steps <= step) {
        best = std::move(middle);
      } else {
        beyond = middle.segment;
      }
    }
    if (!usable || state().commits < best.commits) start_at_segment(std::move(best));
  });
}

ByteSpan Snapshot::seek_step(std::uint64_t step) {
  seek_before_step(step);
  while (const Commit* commit = next()) {
    if (state().steps > step) return commit->manifest;
  }
  fail(Fault::kNotFound, "'", folder_->file_path(), "' has no step ", step, "; it has ", state().steps,
       " steps");
}

void Snapshot::read(std::uint64_t address, MutableSpan out) {
  // A checkpoint writes the head before it touches the file. If the head is the same after the read as it was
  // before, the overlay covered every byte that changed.
  bool used_file = true;
  do {
    retrying([&] {
      try {
        follow_head();
        used_file = overlay_.read(state(), address, out);
      } catch (const Error& error) {
        if (error.fault() != Fault::kDamaged || state().steps > head_.first_step || head_.first_step == 0)
          throw;
        fail(Fault::kNotFound, "the step of '", folder_->file_path(),
             "' that is being read is no longer kept");
      }
    });
  } while (used_file && reload_head());
}

std::uint64_t Snapshot::first_step() {
  reload_head();
  return head_.first_step;
}

WriterState Snapshot::writer_state() {
  if (heads_->lock_file().is_claimed()) return WriterState::kLive;
  reload_head();
  const Match match = match_quickly(*file_, head_, *folder_->options().mark);
  if (heads_->lock_file().is_claimed()) return WriterState::kLive;
  return match == Match::kMarked ? WriterState::kCrashed : WriterState::kClosed;
}

}  // namespace volstream::store
