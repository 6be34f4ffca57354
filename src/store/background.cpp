#include "store/background.hpp"

#include <pthread.h>

#include "base/process.hpp"

namespace volstream::store {
namespace {

// A checkpoint takes descriptors and memory, so only a few of a process's files have one at a time.
class Turn {
 public:
  Turn() {
    std::unique_lock lock(turns_->mutex);
    turns_->freed.wait(lock, [&] { return turns_->taken < kMaxAtOnce; });
    ++turns_->taken;
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() {
    const std::scoped_lock lock(turns_->mutex);
    --turns_->taken;
    turns_->freed.notify_one();
  }

 private:
  static constexpr int kMaxAtOnce = 8;

  struct Turns {
    std::mutex mutex;
    std::condition_variable freed;
    int taken = 0;
  };

  // A forked child starts afresh, since it has none of the threads that had a turn.
  static Turns* of_process() {
    static Turns* const turns = [] {
      pthread_atfork(nullptr, nullptr, [] { std::construct_at(of_process()); });
      return new Turns;
    }();
    return turns;
  }

  Turns* turns_ = of_process();
};

}  // namespace

Background::Background(Checkpointer& checkpointer, const Options& options, const State& state)
    : checkpointer_(checkpointer),
      interval_(options.checkpoint_interval),
      announce_after_(options.longest_silence / 4),
      goal_{state.commits, state.steps, state.segment},
      retention_(options.retention) {
  const Head& head = checkpointer.head().value();
  applied_.commits = head.applied.commits;
  needed_segment_ = applied_segment_ = head.applied.segment;
  if (interval_) thread_ = start_quiet_thread([this] { run(); });
}

Background::~Background() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  if (thread_.joinable()) thread_.join();
}

void Background::committed(const State& state) {
  const std::scoped_lock lock(mutex_);
  const bool was_idle = goal_.commits == applied_.commits;
  const bool segment_ended = state.segment != goal_.segment;
  goal_ = {state.commits, state.steps, state.segment};
  if (segment_ended) urgent_commits_ = state.commits;
  if (was_idle || segment_ended) changed_.notify_all();
}

void Background::set_retention(Retention retention) {
  const std::scoped_lock lock(mutex_);
  retention_ = retention;
  retention_due_ = true;
  changed_.notify_all();
}

void Background::hurry() {
  const std::scoped_lock lock(mutex_);
  if (urgent_commits_ > applied_.commits) return;
  urgent_commits_ = goal_.commits;
  changed_.notify_all();
}

void Background::catch_up(const Progress& progress) {
  std::unique_lock lock(mutex_);
  urgent_commits_ = goal_.commits;
  // A round that is already running may fail for a cause that has since gone.
  const std::uint64_t fresh_round = rounds_ + (interval_ ? 2 : 1);
  for (const std::uint64_t first = applied_.commits; applied_.commits < goal_.commits;) {
    if (progress) progress(double(applied_.commits - first) / double(goal_.commits - first));
    if (failure_ && (sync_failed_ || rounds_ >= fresh_round)) std::rethrow_exception(failure_);
    if (interval_) {
      urgent_commits_ = goal_.commits;
      changed_.notify_all();
      changed_.wait(lock);
    } else {
      work(lock);
    }
  }
}

std::optional<Background::Applied> Background::take_applied() {
  if (!progressed_.load(std::memory_order_relaxed)) return std::nullopt;
  const std::scoped_lock lock(mutex_);
  progressed_ = false;
  retention_due_ |= needed_segment_ != applied_segment_;
  needed_segment_ = applied_segment_;
  if (retention_due_) changed_.notify_all();
  return applied_;
}

void Background::check_syncs() const {
  if (!sync_failed_.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(mutex_);
  std::rethrow_exception(failure_);
}

void Background::run() {
  std::unique_lock lock(mutex_);
  const auto urgent = [&] { return stopping_ || retention_due_ || urgent_commits_ > applied_.commits; };
  while (!sync_failed_) {
    announcement_due_ = !changed_.wait_for(lock, announce_after_,
                                           [&] { return urgent() || goal_.commits > applied_.commits; });
    if (!announcement_due_) changed_.wait_for(lock, interval_.value(), urgent);
    if (stopping_) return;
    work(lock);
  }
}

void Background::work(std::unique_lock<std::mutex>& lock) {
  const bool behind = goal_.commits > applied_.commits;
  const bool only_retention = std::exchange(retention_due_, false) && urgent_commits_ <= applied_.commits;
  const bool announces = std::exchange(announcement_due_, false);
  const Goal goal = goal_;
  const Retention retention = retention_;
  const std::uint64_t needed_segment = needed_segment_;
  std::exception_ptr failure;
  bool sync_failed = false;
  lock.unlock();
  try {
    const Turn turn;
    if (announces) checkpointer_.announce();
    if (behind && !only_retention) checkpointer_.advance(goal.commits);
    checkpointer_.retain(retention, goal.steps, needed_segment, goal.segment);
  } catch (const SyncError&) {
    failure = std::current_exception();
    sync_failed = true;
  } catch (...) {
    failure = std::current_exception();
  }
  lock.lock();
  const Head& head = checkpointer_.head().value();
  if (head.applied.commits != applied_.commits) {
    applied_ = {.commits = head.applied.commits, .header = head.checkpoint.header};
    applied_segment_ = head.applied.segment;
    progressed_ = true;
  }
  // A failure, such as a full disk, is tried again after the usual delay.
  if (failure) urgent_commits_ = 0;
  failure_ = failure;
  sync_failed_ = sync_failed;
  ++rounds_;
  changed_.notify_all();
}

}  // namespace volstream::store
