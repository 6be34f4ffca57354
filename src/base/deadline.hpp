// Timeouts, and the short spin that precedes a sleep.
#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <thread>

namespace volstream {

using Clock = std::chrono::steady_clock;

// Lets a client break off this thread's sleeps. While it is set, they are short, and each that ends with
// nothing to show calls it. It may throw.
inline thread_local void (*interruption_check)() = nullptr;

inline void check_interruption() {
  if (interruption_check != nullptr) interruption_check();
}

class Deadline {
 public:
  static Deadline never() { return Deadline(Clock::time_point::max()); }
  static Deadline now() { return Deadline(Clock::time_point::min()); }

  static Deadline at(Clock::time_point time) { return Deadline(time); }

  static Deadline after_ms(std::uint64_t timeout_ms) {
    constexpr std::uint64_t kCentury = 100ULL * 365 * 24 * 3600 * 1000;
    if (timeout_ms == 0) return now();
    if (timeout_ms > kCentury) return never();
    return Deadline(Clock::now() + std::chrono::milliseconds(timeout_ms));
  }

  auto operator<=>(const Deadline&) const = default;

  [[nodiscard]] bool passed() const { return at_ == Clock::time_point::min() || Clock::now() >= at_; }

  // What is left, but no more than `limit`.
  [[nodiscard]] Clock::duration remaining(Clock::duration limit = std::chrono::hours(1)) const {
    if (interruption_check != nullptr)
      limit = std::min<Clock::duration>(limit, std::chrono::milliseconds(50));
    const auto current = Clock::now();
    return at_ <= current ? Clock::duration::zero() : std::min(at_ - current, limit);
  }

 private:
  explicit Deadline(Clock::time_point at) : at_(at) {}

  Clock::time_point at_;
};

// Tries `ready` for a few tens of microseconds, which is about what a sleep and a wake-up cost. It yields
// between tries, so a peer that shares this core is not kept from making it true.
template <class Ready>
bool spin_until(Ready ready, Clock::time_point stop = Clock::now() + std::chrono::microseconds(50)) {
  do {
    std::this_thread::yield();
    if (ready()) return true;
  } while (Clock::now() < stop);
  return false;
}

// Polls for something that gives no notice, ever less often.
template <class Ready>
bool poll_until(const Deadline& deadline, Ready ready) {
  constexpr Clock::duration kLongest = std::chrono::milliseconds(10);
  for (Clock::duration pause = std::chrono::microseconds(100);; pause = std::min(2 * pause, kLongest)) {
    if (ready()) return true;
    if (deadline.passed()) return false;
    std::this_thread::sleep_for(deadline.remaining(pause));
    check_interruption();
  }
}

inline std::uint64_t wall_time_now_ns() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(since_epoch).count());
}

}  // namespace volstream
