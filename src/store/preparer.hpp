// Makes a file's pages on another thread before they are written. Allocating and clearing them, and tying
// them to disk blocks, is three quarters of the cost of appending.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/held_file.hpp"

namespace volstream::store {

// Every call may be made from any thread. There is no thread before the first request.
class Preparer {
 public:
  explicit Preparer(HeldFile& file) : file_(file) {}
  Preparer(const Preparer&) = delete;
  Preparer& operator=(const Preparer&) = delete;
  ~Preparer();

  // Whether the writer, which is about to reach `range`, has lately caught up with the thread. It is then
  // quicker without it.
  bool is_outrun(Range range);
  [[nodiscard]] bool is_ahead() const { return is_ahead_.load(std::memory_order_relaxed); }
  // Replaces the last request. Only the huge pages that lie within `range` and the file are touched.
  void request(Range range);
  // Returns once the file is being left alone. Preparing a page counts as modifying it.
  void cancel();

 private:
  void run();

  HeldFile& file_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Range left_;  // of the request; what lies just before it has been prepared
  std::uint64_t resting_until_ = 0;
  std::atomic<bool> is_ahead_ = false;
  bool is_busy_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace volstream::store
