// What can be known of a writer that is on another host. Its lock may not be visible from here, and its
// writes may become visible late and in any order.
#pragma once

#include "store/head.hpp"

namespace volstream::store {

// Whether the last writer of the journal used another kernel, or reached the file as another inode. Its
// writes then do not come through this page cache.
bool is_elsewhere(const Head& head, File& file, const Options& options);
bool is_on_other_host(const Head& head, const Options& options);

// Whether `time_ns` is less than the longest silence ago.
bool is_recent(std::uint64_t time_ns, const Options& options);

// Whether a writer elsewhere wrote the head so lately that its writes may still be on their way.
bool was_seen_lately(const Head& head, const Options& options);

// Whether it has given a sign of life lately, and has not closed the file.
bool may_be_writing(const Head& head, File& file, const Options& options);

// While one exists, this thread does not wait for writes that are late: the call that needs them throws. It
// may be made again.
class NoWaiting {
 public:
  NoWaiting();
  NoWaiting(const NoWaiting&) = delete;
  NoWaiting& operator=(const NoWaiting&) = delete;
  ~NoWaiting();

  // Whether a call would have waited.
  [[nodiscard]] bool was_late() const { return was_late_; }

 private:
  friend class Patience;

  NoWaiting* outer_;
  bool was_late_ = false;
};

// One wait for something that is late.
class Patience {
 public:
  explicit Patience(const Options& options) : options_(options) {}

  // Sleeps for a moment. False, at once, if it has been the longest silence, or this thread may not wait.
  bool pause();

 private:
  const Options& options_;
  std::optional<std::uint64_t> since_ns_;
  std::chrono::microseconds pause_{500};
};

}  // namespace volstream::store
