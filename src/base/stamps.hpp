// Orders the writes that the ranks of an MPI job make between two commits, with no message.
#pragma once

#include "base/deadline.hpp"

namespace volstream {

// A stamp is an epoch and then a time. Every rank begins an epoch at the same collective calls, so those
// order writes exactly. Within an epoch the hosts' clocks do.
class Stamps {
 public:
  // Each is above the last.
  std::uint64_t next() {
    const std::uint64_t now_ns = std::max(wall_time_now_ns(), origin_ns_);
    const std::uint64_t ticks = std::min((now_ns - origin_ns_) / kTickNs, kTicks - 1);
    return last_ = std::max(last_ + 1, epoch_ * kTicks + ticks);
  }

  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }
  void begin_epoch_after(std::uint64_t epoch) { epoch_ = std::min(epoch + 1, kLastEpoch); }

  // Every rank gives the same time, which is about now.
  void restart(std::uint64_t time_ns) {
    origin_ns_ = time_ns - std::min(time_ns, kSkewNs);
    epoch_ = last_ = 0;
  }

 private:
  static constexpr std::uint64_t kTickNs = 64;
  static constexpr std::uint64_t kTicks = std::uint64_t{1} << 40U;  // 19 hours
  static constexpr std::uint64_t kLastEpoch = std::uint64_t{1} << 23U;
  static constexpr std::uint64_t kSkewNs = 60'000'000'000;

  std::uint64_t origin_ns_ = 0;
  std::uint64_t epoch_ = 0;
  std::uint64_t last_ = 0;
};

}  // namespace volstream
