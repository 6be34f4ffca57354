// Makes a file's pages on another thread before they are written. Allocating and clearing them, and tying
// them to disk blocks, is three quarters of the cost of appending.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "base/held_file.hpp"
#include "base/ranges.hpp"

namespace volstream::store {

// Every call may be made from any thread. There is no thread before the first request.
class Preparer {
 public:
  explicit Preparer(HeldFile& file) : file_(file) {}
  Preparer(const Preparer&) = delete;
  Preparer& operator=(const Preparer&) = delete;
  ~Preparer();

  // Replaces the last request. Only the huge pages that lie within `range` and the file are touched.
  void request(Range range);
  [[nodiscard]] bool was_asked_past(std::uint64_t offset) const {
    return offset < asked_end_.load(std::memory_order_relaxed);
  }
  // Returns once the file is being left alone. Preparing a page counts as modifying it.
  void cancel();

 private:
  void run();

  HeldFile& file_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Range left_;  // of the request; what lies just before it has been prepared
  std::atomic<std::uint64_t> asked_end_ = 0;
  bool is_busy_ = false;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace volstream::store
