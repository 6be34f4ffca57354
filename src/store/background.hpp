// Decides when checkpoints happen, and runs them off the application's thread.
#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <thread>

#include "base/deadline.hpp"
#include "store/checkpointer.hpp"

namespace volstream::store {

// The calls are for the application's thread. From construction to destruction only this class may use the
// checkpointer.
class Background {
 public:
  // What the file holds.
  struct Applied {
    std::uint64_t commits = 0;
    Header header;
  };

  Background(Checkpointer& checkpointer, const Options& options, const State& state);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();

  void committed(const State& state);
  void set_retention(Retention retention);
  // Asks for a checkpoint without the usual delay.
  void hurry();
  // Returns once the file holds every commit, or throws what prevented that.
  void catch_up(const Progress& progress = {});

  // What has been applied since the last call, if anything. The caller promises to stop reading those commits
  // from the journal, which lets retention delete them.
  std::optional<Applied> take_applied();

  // Throws if a sync has failed. The kernel may then have dropped data, and a second sync would not say so.
  void check_syncs() const;

 private:
  struct Goal {
    std::uint64_t commits = 0;
    std::uint64_t steps = 0;
    std::uint64_t segment = 0;
  };

  void run();
  // One checkpoint, and retention. Unlocks meanwhile.
  void work(std::unique_lock<std::mutex>& lock);

  Checkpointer& checkpointer_;
  std::optional<std::chrono::milliseconds> interval_;
  std::chrono::nanoseconds announce_after_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Goal goal_;
  Retention retention_;
  Applied applied_;
  std::uint64_t applied_segment_ = 0;
  std::uint64_t needed_segment_ = 0;
  std::uint64_t urgent_commits_ = 0;  // checkpoints go on without a pause until the file has these
  std::uint64_t rounds_ = 0;
  bool retention_due_ = false;
  bool announcement_due_ = false;
  bool stopping_ = false;
  std::exception_ptr failure_;  // of the last round
  std::atomic<bool> progressed_{false};
  std::atomic<bool> sync_failed_{false};
  std::thread thread_;
};

}  // namespace volstream::store
