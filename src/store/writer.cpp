// Opening, recovering, committing and closing. The way of a single write is in writer_io.cpp.
#include "store/writer.hpp"

#include "base/process.hpp"
#include "store/identity.hpp"
#include "store/presence.hpp"

namespace volstream::store {
namespace {

// The overlay is in memory, so its size is what paces checkpoints on a stream of small scattered writes.
constexpr std::size_t kHurryAtExtents = 50'000;
constexpr std::size_t kWaitAtExtents = 1'000'000;
// Each segment saves up to one commit's worth of old bytes, which must stay a small share of it.
constexpr std::uint64_t kMinCommitsOfData = 32;
constexpr std::uint64_t kSegmentsPerBound = 8;
constexpr std::uint64_t kYoungDoublings = 4;
constexpr std::uint64_t kSegmentsPerDoubling = 4;

std::unique_ptr<File> open_locked(const std::string& path, Writer::Mode mode, const Options& options) {
  const Access access = mode == Writer::Mode::kOpen       ? Access::kWrite
                        : mode == Writer::Mode::kTruncate ? Access::kCreate
                                                          : Access::kCreateNew;
  auto file = options.files->open(path, access, nullptr);
  if (!file) fail_system(ENOENT, "unable to open file: name = '", path, "'");
  if (options.hdf5_lock) file->lock_as_hdf5(true);
  return file;
}

bool is_log(const std::string& name) { return name.ends_with(".log"); }

// Keeps the holes most likely to be written: the largest, and the last in the file.
RangeSet likeliest_holes(const RangeSet& holes, std::size_t count) {
  std::vector<Range> all;
  holes.for_each([&](Range hole) { all.push_back(hole); });
  const auto last = all.end() - std::ptrdiff_t(count / 2);
  const auto largest = all.begin() + std::ptrdiff_t(count / 2);
  std::nth_element(all.begin(), largest, last, [](Range a, Range b) { return a.size() > b.size(); });
  all.erase(largest, last);
  RangeSet kept;
  for (const Range hole : all) kept.insert(hole);
  return kept;
}

}  // namespace

Writer::Writer(const std::string& path, Mode mode, const Options& options)
    : options_(options),
      folder_(path, options),
      file_(open_locked(path, mode, options)),
      checkpointer_(path, options, *file_),
      overlay_(folder_, *file_),
      changes_(folder_, Part::kLogData, *file_) {
  folder_.set_permissions(file_->permissions());
  const bool found = checkpointer_.open();
  if (mode != Mode::kOpen) {
    checkpointer_.revoke();
    folder_.remove_all();
    // Truncating an empty file would make ext4 flush it at close.
    if (file_->status().size != 0) file_->resize(0);
  } else if (found || std::ranges::any_of(options.files->list(folder_.path()), is_log)) {
    adopt_journal();
  }
  if (!background_) {
    refuse_if_marked(*file_, path, *options.mark);
    state_.size = state_.high_water = file_->status().size;
  }
  drop_changes();
}

void Writer::adopt_journal() {
  wait_out_remote_writer();
  const std::optional<Head>& head = checkpointer_.head();
  const Match match = head ? match_thoroughly(*file_, *head, *options_.mark) : Match::kForeign;
  if (head && log_reaches_checkpoint(folder_, *head) &&
      (match == Match::kMarked || match == Match::kClosed)) {
    marked_ = recovered_ = match == Match::kMarked;
    recover();
    return;
  }
  refuse_if_marked(*file_, folder_.file_path(), *options_.mark);
  if (match == Match::kUnborn && !LogCursor(folder_, head->id, head->applied).peek()) {
    checkpointer_.revoke();
    folder_.remove_all();
    return;
  }
  const bool is_foreign = head && (match == Match::kForeign || match == Match::kUnborn);
  const std::string aside = set_journal_aside(folder_.file_path(), options_);
  checkpointer_.release();
  warn("the history of '", folder_.file_path(), "' ",
       is_foreign ? "no longer applies, since other software changed the file" : "is damaged",
       "; it was moved to '", aside, "', and a new one begins");
}

void Writer::recover() {
  const Head& head = checkpointer_.head().value();
  const bool may_have_lost_writes = is_on_other_host(head, options_) && !head.syncs_undo;
  id_ = head.id;
  folder_.create();  // the file may have been made more private since
  overlay_.set_header(head.checkpoint.header);
  LogCursor end(folder_, id_, head.applied);
  // The mark is on disk before any commit, so an unmarked file has none after its checkpoint.
  if (marked_) skip_whole_commits(end, head, folder_, *file_);
  end.peek();  // enters a segment that was started but is still empty, as readers may have done
  state_ = end.state();
  if (head.writes_through()) restore_file(head, state_, folder_, *file_);
  for (LogCursor cursor(folder_, id_, head.applied);
       !head.writes_through() && cursor.state().commits < state_.commits;) {
    const Commit* commit = cursor.next();
    if (commit == nullptr) folder_.damaged("the log changed during recovery");
    overlay_.redo(*commit, cursor.state().commits);
  }

  // What follows the last whole commit must be gone from the disk before anything is put in its place.
  log_ = folder_.open(state_.segment, Part::kLog, Access::kCreate);
  if (marked_ || log_->status().size != state_.position.offset ||
      folder_.open(state_.segment + 1, Part::kLog, Access::kRead)) {
    folder_.remove_segments_outside({head.first_segment, state_.segment + 1});
    folder_.sync_entries();
    log_->resize(state_.position.offset);
    folder_.sync(*log_);
    if (const auto data = folder_.open(state_.segment, Part::kLogData, Access::kWrite)) {
      data->resize(state_.data_end);
    }
  }
  if (marked_) {
    folder_.sync(*file_);  // the writer may have died before its mark reached the disk
    state_.holes.for_each([&](Range hole) { file_->zero(hole); });
    if (file_->status().size > state_.high_water) file_->resize(state_.high_water);
    folder_.sync(*file_);
  }
  if (head.writes_through()) {
    finish_write_through();
    if (may_have_lost_writes) checkpointer_.check_contents();
  } else if (is_elsewhere(head, *file_, options_)) {
    checkpointer_.announce();
  }
  background_ = std::make_unique<Background>(checkpointer_, options_, state_);
}

void Writer::start_journal() {
  checkpointer_.release();
  folder_.remove_all();
  checkpointer_.create();
  const Head& head = checkpointer_.head().value();
  id_ = head.id;
  state_.position = head.applied.position;
  overlay_.set_header(head.checkpoint.header);
  log_ = folder_.open(state_.segment, Part::kLog, Access::kCreate);
  background_ = std::make_unique<Background>(checkpointer_, options_, state_);
}

void Writer::begin_changes() {
  rethrow_if(sync_failure_);
  if (marked_) return;
  if (!background_) start_journal();
  if (state_.size == 0) return;  // there is no header to mark before the first commit
  write_mark(*file_, overlay_.header(), mark_token(id_, state_.commits), *options_.mark);
  folder_.sync(*file_);
  marked_ = true;
}

void Writer::mark_new_file() {
  const auto read_back = [&](std::uint64_t offset, MutableSpan out) { read(offset, out); };
  const auto header = read_header(read_back, size_, *options_.mark);
  if (!header) fail(Fault::kState, "cannot commit '", folder_.file_path(), "', which has no header yet");
  // The file gets only the marked form, so the true one must be in the journal.
  changes_.put(header->offset, header->bytes);
  touched_.insert(header->range());
  write_mark(*file_, *header, mark_token(id_, 0), *options_.mark);
  folder_.sync(*file_);
}

void Writer::commit_step(ByteSpan manifest) { append_commit(true, manifest); }

void Writer::commit() {
  if (!changes_.empty() || size_ != state_.size || !background_) append_commit(false, {});
}

void Writer::append_commit(bool is_step, ByteSpan manifest) {
  begin_changes();
  background_->check_syncs();
  if (!marked_) mark_new_file();
  if (through_) through_->before_commit(state_);
  Commit::encode(record_.begin(state_.position), is_step, size_, changes_, manifest);
  prepare_payloads();
  if (options_.sync == Sync::kFull) sync_commit();
  const RecordPosition after = record_.write_to(*log_);

  // Readers can see the commit from here on, so nothing may take it back.
  marked_ = true;
  commit_.decode(record_.body(), state_.segment, true);
  largest_commit_bytes_ =
      std::max(largest_commit_bytes_, changes_.data_offset() - state_.data_end + new_lane_bytes_);
  lane_bytes_ += std::exchange(new_lane_bytes_, 0);
  state_.apply(commit_, after);
  if (!through_) overlay_.redo(commit_, state_.commits);
  is_ahead_ = false;
  touched_.clear();
  recent_.trim();
  changes_.reset(state_.segment, state_.data_end);
  try {
    if (options_.sync == Sync::kFull) folder_.sync(*log_);
    if (segment_is_full()) start_next_segment();
    background_->committed(state_);
    if (overlay_.redone_extents() > kHurryAtExtents) background_->hurry();
    if (overlay_.redone_extents() > kWaitAtExtents) background_->catch_up();
  } catch (const SyncError&) {
    sync_failure_ = std::current_exception();
    throw;
  } catch (const Error&) {
    // The commit stands. The next one tries the rest again, or meets the same cause and reports it.
    background_->committed(state_);
  }
  follow_checkpoints();
}

// The data goes first, so that a commit which cannot be made durable is never seen.
void Writer::sync_commit() {
  const bool used_data_file = changes_.data_offset() != state_.data_end;
  if (!touched_.empty()) folder_.sync(*file_);
  if (used_data_file) folder_.sync(*changes_.data_file());
  if (!entries_synced_ || (used_data_file && state_.data_end == 0)) folder_.sync_entries();
  entries_synced_ = true;
}

// Retention deletes whole segments. So the first ones are small, and a bound holds several.
std::uint64_t Writer::segment_share(std::uint64_t bytes, std::uint64_t at_least) const {
  const std::uint64_t youth =
      kYoungDoublings - std::min(state_.segment / kSegmentsPerDoubling, kYoungDoublings);
  const std::uint64_t bound = options_.retention.max_bytes;
  return std::min(std::max(bytes >> youth, at_least), bound == 0 ? kMaxFileBytes : bound / kSegmentsPerBound);
}

std::uint64_t Writer::segment_data_limit() const {
  const std::uint64_t largest = std::max(largest_commit_bytes_, changes_.data_offset() - state_.data_end);
  return segment_share(options_.segment_data_bytes, kMinCommitsOfData * largest);
}

bool Writer::segment_is_full() const {
  const Retention& retention = options_.retention;
  const std::uint64_t data_bytes = state_.data_end + lane_bytes_;
  const bool holds_all_steps = retention.max_steps != 0 &&
                               state_.steps - segment_first_step_ >= retention.max_steps &&
                               data_bytes >= options_.segment_data_bytes >> kYoungDoublings;
  return state_.position.offset >= segment_share(options_.segment_log_bytes) ||
         data_bytes >= segment_data_limit() || holds_all_steps || state_.holes.size() > options_.max_holes;
}

void Writer::start_next_segment() {
  State next = state_;
  ++next.segment;
  if (next.holes.size() > options_.max_holes) {
    // Recovery will no longer zero these, so an aborted step's bytes must be gone from the disk.
    if (has_taken_back_) folder_.sync(*file_);
    has_taken_back_ = false;
    next.holes = likeliest_holes(next.holes, options_.max_holes / 2);
  }
  try {
    log_ = start_segment(folder_, id_, next);
  } catch (const Error&) {
    folder_.remove_segment(next.segment);
    throw;
  }
  state_ = std::move(next);
  largest_commit_bytes_ = lane_bytes_ = 0;
  segment_first_step_ = state_.steps;
  entries_synced_ = false;
  changes_.reset(state_.segment, 0);
  payload_runway_.start_over();
  payload_end_ = 0;
}

void Writer::follow_checkpoints() {
  if (const auto progress = background_->take_applied()) {
    overlay_.forget_through(progress->commits);
    overlay_.set_header(progress->header);
    folder_.close_data_files();
  }
}

void Writer::drop_changes() {
  size_ = state_.size;
  new_lane_bytes_ = 0;
  changes_.reset(state_.segment, state_.data_end);
  recent_.clear();
  payload_end_ = state_.data_end;
}

void Writer::abort() {
  if (through_) {
    fail(Fault::kState, "the changes to '", folder_.file_path(),
         "' cannot be taken back, since it is written through and others may have read them");
  }
  has_taken_back_ = true;  // perhaps only by the other ranks of a job
  drop_uncommitted();
}

void Writer::drop_uncommitted() {
  // Giving the space back comes first, since a full disk is the usual reason to be here.
  if (File* data = changes_.data_file()) data->resize(state_.data_end);
  if (log_ && log_->status().size > state_.position.offset) log_->resize(state_.position.offset);
  const bool is_too_long = marked_ && file_->status().size > state_.high_water;
  has_taken_back_ |= is_too_long || !touched_.empty();
  if (is_too_long) file_->resize(state_.high_water);
  touched_.for_each([&](Range range) { file_->zero(range); });
  touched_.clear();
  drop_changes();
}

void Writer::checkpoint(const Progress& progress) {
  if (!background_) return;
  background_->catch_up(progress);
  follow_checkpoints();
}

void Writer::set_retention(Retention retention) {
  options_.retention = retention;
  if (background_) background_->set_retention(retention);
}

void Writer::close() {
  if (file_->status().is_deleted) {
    background_.reset();
    return folder_.remove_all();
  }
  rethrow_if(sync_failure_);
  if (through_) end_write_through();
  drop_uncommitted();
  if (!background_) return;
  checkpoint();
  background_.reset();
  if (state_.size == 0) {
    // The file never got as far as a commit.
    file_->resize(0);
    checkpointer_.release();
    folder_.remove_all();
    return;
  }
  if (marked_ && has_taken_back_) folder_.sync(*file_);  // an unmarked file must be exact
  if (marked_) checkpointer_.seal();
  checkpointer_.retain(options_.retention, state_.steps, state_.segment, state_.segment);
}

void Writer::close_and_forget() {
  close();
  if (checkpointer_.shut_out_readers()) folder_.remove_all();
}

std::string set_journal_aside(const std::string& path, const Options& options) {
  std::string aside = path_beside(journal_path(path), concat(".stale-", std::hex, random_id() >> 32U));
  options.files->rename(journal_path(path), aside);
  return aside;
}

void remove_journal(const std::string& path, const Options& options) { Folder(path, options).remove_all(); }

}  // namespace volstream::store
