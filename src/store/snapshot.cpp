#include "store/snapshot.hpp"

#include "store/identity.hpp"
#include "store/presence.hpp"
#include "store/write_through.hpp"

namespace volstream::store {
namespace {

// A snapshot that keeps moving on starts afresh when its overlay has grown by this many extents.
constexpr std::size_t kRebuildAfterExtents = 100'000;

constexpr int kTornHeadTries = 100;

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
  Patience patience(options);
  int torn_heads = 0;
  for (std::optional<std::pair<std::uint64_t, std::uint64_t>> earlier;;) {
    const bool was_live = heads->lock_file().is_claimed();
    auto head = heads->read();
    // Both heads may be on their way from another host.
    if (!head && !was_live && heads->lock_file().status().size > 0 && torn_heads++ < kTornHeadTries) {
      options.sleep(std::chrono::milliseconds(10));
      continue;
    }
    if (!head || head->id == 0) {
      if (identity == Identity::kQuick || head || was_live || heads->lock_file().status().size == 0)
        return nullptr;
      folder->damaged("it has no valid head");
    }
    // The mark that is visible may be of any checkpoint, so the ledger is left to check the file.
    if (is_on_other_host(*head, options) && may_be_writing(*head, *file, options)) {
      if (head->checkpoint.commits == 0 && !LogCursor(*folder, head->id, head->applied).peek()) {
        if (patience.pause()) continue;
        fail(Fault::kNotFound, "'", path,
             "' is being created on another host, and none of it is visible yet");
      }
      return std::make_unique<Snapshot>(std::move(folder), std::move(file), std::move(heads), *head);
    }
    const bool may_be_arriving = is_on_other_host(*head, options) && is_recent(head->writer.seen_ns, options);
    const bool is_thorough = (identity == Identity::kThorough && !was_live) || may_be_arriving;
    const Match match = (is_thorough ? match_thoroughly : match_quickly)(*file, *head, *options.mark);
    if (match == Match::kMarked || match == Match::kClosed || (match == Match::kUnchecked && was_live)) {
      auto snapshot = std::make_unique<Snapshot>(std::move(folder), std::move(file), std::move(heads), *head);
      if (match == Match::kMarked && !was_live && !snapshot->may_be_late()) snapshot->bound_crashed_log();
      return snapshot;
    }
    if (may_be_arriving) {
      if (patience.pause()) continue;
      if (is_recent(head->writer.seen_ns, options))
        fail(Fault::kNotFound, "'", path,
             "' was just closed on another host, and not all of it is visible yet");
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
  const Options& options = folder_->options();
  if (!is_elsewhere(head_, *file_, options)) return;
  closed_at_ns_ = file_->status().modified_ns;
  is_wary_ = head_.writer.is_open || is_marked(*file_, *options.mark) ||
             (is_on_other_host(head_, options) && is_recent(head_.writer.seen_ns, options));
}

std::unique_ptr<Snapshot> Snapshot::sibling() const {
  auto folder = std::make_unique<Folder>(folder_->file_path(), folder_->options());
  auto heads = open_heads(*folder);
  auto file = folder->options().files->open(folder->file_path(), Access::kRead, nullptr);
  auto head = heads && file ? heads->read() : std::nullopt;
  // Both heads may be on their way from another host.
  if (!head && heads && file && is_on_other_host(head_, folder->options())) head = head_;
  if (!head || head->id != head_.id) {
    fail(Fault::kForeign, "'", folder->file_path(),
         "' was recreated, moved or deleted while it was being read");
  }
  auto snapshot = std::make_unique<Snapshot>(std::move(folder), std::move(file), std::move(heads), *head);
  if (head->sequence == head_.sequence) snapshot->crashed_commits_ = crashed_commits_;
  snapshot->is_wary_ |= is_wary_;
  if (closed_at_ns_) snapshot->closed_at_ns_ = closed_at_ns_;
  return snapshot;
}

void Snapshot::bound_crashed_log() {
  LogCursor cursor(*folder_, head_.id, head_.applied);
  skip_whole_commits(cursor, head_, *folder_, *file_);
  if (cursor.peek() != nullptr) crashed_commits_ = cursor.state().commits;
}

bool Snapshot::reload_head() {
  if (!heads_->may_have_changed(head_)) return false;
  auto head = heads_->read();
  if (!head || head->sequence <= head_.sequence) return false;
  if (head->id != head_.id) {
    fail(Fault::kForeign, "'", folder_->file_path(), "' was recreated while it was being read");
  }
  // The undo that went on past the head may have been cut off.
  if (head->mode_changes != head_.mode_changes && undo_) undo_is_void_ = true;
  head_ = std::move(*head);
  is_wary_ = is_wary_ || is_elsewhere(head_, *file_, folder_->options());
  crashed_commits_.reset();  // a new writer has recovered the log
  undo_is_current_ = false;
  folder_->close_data_files();
  return true;
}

// A client of NFS checks its cache against the server whenever a file is opened.
void Snapshot::look_again() {
  folder_->close_data_files();
  for (const unsigned slot : {0U, 1U}) std::ignore = folder_->open_head(slot, Access::kRead);
  std::ignore = folder_->open(state().segment, Part::kLog, Access::kRead);
  std::ignore = folder_->options().files->open(folder_->file_path(), Access::kRead, nullptr);
}

bool Snapshot::may_be_late() const {
  const Options& options = folder_->options();
  return is_wary_ && (was_seen_lately(head_, options) || is_recent(progress_seen_ns_, options) ||
                      may_be_writing(head_, *file_, options));
}

// Retention may delete a file between our reading of the head and our opening of that file. It then looks
// like damage, but the head has changed.
template <class Action>
auto Snapshot::retrying(Action action) {
  for (Patience patience(folder_->options());;) {
    try {
      return action();
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged && error.fault() != Fault::kNotFound) throw;
      if (is_wary_) look_again();
      if (reload_head()) continue;
      const bool is_missing =
          error.fault() == Fault::kDamaged || dynamic_cast<const MissingFile*>(&error) != nullptr;
      if (!is_missing || !may_be_late()) throw;
      if (patience.pause()) continue;
      fail(Fault::kDamaged, error.what(),
           "; or else what was written on another host is still not visible here");
    }
  }
}

void Snapshot::start_at_checkpoint() {
  cursor_ = LogCursor(*folder_, head_.id, head_.applied);
  overlay_ = Overlay(*folder_, *file_);
  base_segment_ = head_.applied.segment;
  undo_.reset();
  ledger_.reset();
  undo_is_void_ = false;
  undo_is_current_ = false;
  extents_at_rebuild_ = 0;
}

void Snapshot::start_at_segment(State start) {
  base_segment_ = start.segment;
  cursor_ = LogCursor(*folder_, head_.id, std::move(start));
  overlay_ = Overlay(*folder_, *file_);
  undo_.emplace(*folder_, head_.id, UndoPosition{.segment = base_segment_, .record = {}});
  ledger_.reset();
  undo_is_void_ = false;
  undo_is_current_ = false;
  extents_at_rebuild_ = 0;
}

const Commit* Snapshot::redo_next(bool may_lag) {
  if (crashed_commits_ == state().commits && !reload_head()) return nullptr;
  const Commit* commit = cursor_.next();
  if (commit != nullptr) {
    overlay_.redo(*commit, state().commits);
    if (ledger_) ledger_->add(*commit);
  } else if (state().commits < head_.checkpoint.commits) {
    if (state().segment < head_.first_segment) {
      fail(Fault::kNotFound, "step ", state().steps, " of '", folder_->file_path(), "' is no longer kept");
    }
    if (may_lag) return nullptr;
    folder_->damaged(
        concat("the log of segment ", state().segment, " breaks off before step ", state().steps));
  }
  return commit;
}

void Snapshot::rebuild() {
  const State goal = state();
  const std::size_t undone = overlay_.undone_extents();
  if (goal.commits >= head_.checkpoint.commits && !head_.writes_through() && !is_wary_) {
    start_at_checkpoint();
  } else {
    std::uint64_t segment = goal.segment;
    if (head_.writes_through() || is_wary_) segment = std::min(segment, head_.applied.segment);
    if (is_wary_) segment -= std::min(segment, folder_->options().replayed_segments - 1);
    // The end of a deleted segment is also the start of the next.
    const State start = segment_start(*folder_, head_.id, std::max(segment, head_.first_segment));
    if (start.commits > goal.commits) {
      fail(Fault::kNotFound, "the step of '", folder_->file_path(), "' that is being read is no longer kept");
    }
    start_at_segment(start);
    if (is_wary_) ledger_ = std::make_unique<Ledger>(*folder_, *file_, head_, start);
  }
  try {
    while (state().commits < goal.commits) {
      if (redo_next() == nullptr)
        folder_->damaged(concat("commit ", state().commits, " has gone from the log"));
    }
  } catch (const Error&) {
    // It stays at its commit, to try again.
    cursor_ = LogCursor(*folder_, head_.id, goal);
    ledger_.reset();
    undo_is_void_ = true;
    throw;
  }
  extents_at_rebuild_ = 2 * overlay_.redone_extents() + undone;
}

void Snapshot::follow_head() {
  const bool overtaken = !undo_ && (state().commits < head_.checkpoint.commits || head_.writes_through());
  const bool has_base = is_wary_ ? ledger_ != nullptr : !overtaken && !undo_is_void_;
  if (!has_base || base_segment_ < head_.first_segment) rebuild();
  if (undo_is_current_ || is_wary_) return;
  overlay_.set_header(head_.checkpoint.header);
  if (undo_) undo_->read_to(head_.checkpoint.undo, [&](const Extents& extents) { overlay_.undo(extents); });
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

bool Snapshot::has_recent_base() const {
  if (is_wary_ && ledger_) {
    return base_segment_ >= head_.first_segment &&
           base_segment_ + 2 * folder_->options().replayed_segments > head_.applied.segment;
  }
  if (undo_ && head_.writes_through()) return base_segment_ >= head_.applied.segment;
  return !undo_ && state().commits >= head_.applied.commits;
}

void Snapshot::seek_newest() {
  if (is_wary_ || closed_at_ns_) look_again();
  reload_head();
  retrying([&] {
    if (!has_recent_base()) start_at_checkpoint();
    const bool may_lag = head_.writer.is_open && may_be_late();
    // A writer can be faster than this loop, which is then done once it has passed a newer checkpoint.
    const std::uint64_t sequence = head_.sequence;
    while (redo_next(may_lag) != nullptr) {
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
      if (!usable || (state().commits < head_.applied.commits && !has_recent_base())) start_at_checkpoint();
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
    const bool is_near = ledger_ && state().segment + 1 >= best.segment;
    if (!usable || (state().commits < best.commits && !is_near)) start_at_segment(std::move(best));
  });
}

bool Snapshot::try_read(std::uint64_t address, MutableSpan out) {
  follow_head();
  if (ledger_) {
    bool is_vouched_for = true;
    const auto under = [&](std::uint64_t at, MutableSpan part) {
      is_vouched_for &= ledger_->read(head_, at, part);
    };
    overlay_.read_over(under, state(), address, out);
    return is_vouched_for || !reload_head();
  }
  if (!overlay_.read(state(), address, out)) return true;
  // Whoever changes the file writes the head or the undo first. If they are the same after the read as they
  // were before, the overlay covered every byte that changed.
  bool was_changed = false;
  if (undo_ && head_.writes_through()) {
    undo_->read_on([&](const Extents& extents) {
      overlay_.undo(extents);
      for (const auto& extent : extents.journaled)
        was_changed |= !(extent.range & Range::at(address, out.size())).empty();
    });
  }
  if (closed_at_ns_ && file_->status().modified_ns != *closed_at_ns_) is_wary_ = true;
  return !reload_head() && !was_changed && !is_wary_;
}

void Snapshot::read(std::uint64_t address, MutableSpan out) {
  for (bool is_right = false; !is_right;) {
    retrying([&] {
      try {
        is_right = try_read(address, out);
      } catch (const Error& error) {
        if (error.fault() != Fault::kDamaged || state().steps > head_.first_step || head_.first_step == 0)
          throw;
        fail(Fault::kNotFound, "the step of '", folder_->file_path(),
             "' that is being read is no longer kept");
      }
    });
  }
}

std::uint64_t Snapshot::first_step() {
  reload_head();
  return head_.first_step;
}

WriterState Snapshot::writer_state() {
  if (heads_->lock_file().is_claimed()) return WriterState::kLive;
  const Options& options = folder_->options();
  if (is_wary_ || closed_at_ns_) look_again();
  reload_head();
  if (is_elsewhere(head_, *file_, options)) {
    const std::pair progress{head_.sequence,
                             folder_->segment_bytes(std::max(state().segment, head_.applied.segment))};
    if (std::exchange(progress_, progress).value_or(progress) != progress)
      progress_seen_ns_ = options.now_ns();
    if (may_be_writing(head_, *file_, options)) return WriterState::kLive;
    if (head_.writer.is_open && is_recent(progress_seen_ns_, options)) return WriterState::kLive;
  }
  const Match match = match_quickly(*file_, head_, *options.mark);
  if (heads_->lock_file().is_claimed()) return WriterState::kLive;
  return match == Match::kMarked ? WriterState::kCrashed : WriterState::kClosed;
}

}  // namespace volstream::store
