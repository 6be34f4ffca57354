#include "store/preparer.hpp"

#include "base/advice.hpp"
#include "base/process.hpp"

namespace volstream::store {

Preparer::~Preparer() {
  if (!thread_.joinable()) return;
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  thread_.join();
}

void Preparer::request(Range range) {
  range = aligned_within(range, kHugePageBytes);
  if (range.empty()) return;
  {
    const std::scoped_lock lock(mutex_);
    const bool goes_on = left_.begin > range.begin && left_.begin <= range.end;
    left_ = {goes_on ? left_.begin : range.begin, range.end};
    asked_end_ = range.end;
    if (!thread_.joinable()) thread_ = start_quiet_thread([this] { run(); });
  }
  changed_.notify_all();
}

void Preparer::cancel() {
  std::unique_lock lock(mutex_);
  left_ = {};
  changed_.wait(lock, [&] { return !is_busy_; });
}

void Preparer::run() {
  std::unique_lock lock(mutex_);
  for (;;) {
    changed_.wait(lock, [&] { return stopping_ || !left_.empty(); });
    if (stopping_) return;
    const std::uint64_t page = std::exchange(left_.begin, left_.begin + kHugePageBytes);
    is_busy_ = true;
    lock.unlock();
    file_.populate(page);
    lock.lock();
    is_busy_ = false;
    changed_.notify_all();
  }
}

}  // namespace volstream::store
