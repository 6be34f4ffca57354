// Timeouts, and the short spin that precedes a sleep.
#pragma once

#include <poll.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <thread>
#include <type_traits>

namespace volstream {

using Clock = std::chrono::steady_clock;

// Lets a client break off this thread's sleeps. While it is set, they are short, and each that ends with
// nothing to show calls it. It may throw.
inline thread_local void (*interruption_check)() = nullptr;

inline void check_interruption() {
  if (interruption_check != nullptr) interruption_check();
}

// Descriptors, any of which ends a wait by becoming ready.
struct Watch {
  std::array<pollfd, 6> descriptors{};
  std::size_t size = 0;
  bool fired = false;

  void add(int fd, short events) { descriptors.at(size++) = {.fd = fd, .events = events, .revents = 0}; }
};

class Deadline {
 public:
  static constexpr Deadline never() { return Deadline(Clock::time_point::max()); }
  static Deadline now() { return Deadline(Clock::time_point::min()); }

  static Deadline at(Clock::time_point time) { return Deadline(time); }

  static Deadline after_ms(std::uint64_t timeout_ms) {
    constexpr std::uint64_t kCentury = 100ULL * 365 * 24 * 3600 * 1000;
    if (timeout_ms == 0) return now();
    if (timeout_ms > kCentury) return never();
    return Deadline(Clock::now() + std::chrono::milliseconds(timeout_ms));
  }

  // The same, but no later than `other`.
  [[nodiscard]] Deadline or_at(const Deadline& other) const {
    return Deadline(std::min(at_, other.at_), watch_);
  }
  // The same, but it also passes once a sleep has seen `watch` fire.
  [[nodiscard]] Deadline or_when(Watch& watch) const { return Deadline(at_, &watch); }

  [[nodiscard]] bool passed() const {
    return at_ == Clock::time_point::min() || (watch_ != nullptr && watch_->fired) || Clock::now() >= at_;
  }

  // Sleeps until this passes or `awaited` is ready, but for no longer than `limit`. It may end early.
  void sleep(Clock::duration limit, pollfd awaited = {.fd = -1, .events = 0, .revents = 0}) const;

  // What is left, but no more than `limit`.
  [[nodiscard]] Clock::duration remaining(Clock::duration limit = std::chrono::hours(1)) const {
    if (interruption_check != nullptr)
      limit = std::min<Clock::duration>(limit, std::chrono::milliseconds(50));
    const auto current = Clock::now();
    return at_ <= current ? Clock::duration::zero() : std::min(at_ - current, limit);
  }

 private:
  constexpr explicit Deadline(Clock::time_point at, Watch* watch = nullptr) : at_(at), watch_(watch) {}

  Clock::time_point at_;
  Watch* watch_;
};

// A yield that hands the core to a busy process loses a whole time slice, where a sleeper would be woken at
// once. So a thread that has lately lost most of its time that way stops spinning for a while.
class Crowding {
 public:
  static Crowding& of_thread();

  [[nodiscard]] bool is_crowded(Clock::time_point now) const { return now < crowded_until_; }
  void lose(Clock::duration lost, Clock::time_point now);

 private:
  Clock::time_point crowded_until_;
  Clock::time_point made_up_at_;  // when the time that it kept will have made up for its losses
};

inline constexpr std::chrono::microseconds kSpinTime(50);

// Tries `ready` for a few tens of microseconds, which is about what a sleep and a wake-up cost. It yields
// between tries, so a peer that shares this core is not kept from making it true. A slow yield is no loss if
// `peer_went_on` meanwhile.
template <class Ready, class WentOn = std::false_type>
bool spin_until(Ready ready, Clock::time_point stop = Clock::now() + kSpinTime, WentOn peer_went_on = {}) {
  constexpr std::chrono::microseconds kSlowYield(500);
  Clock::time_point now = Clock::now();
  if (Crowding::of_thread().is_crowded(now)) return ready();
  do {
    std::this_thread::yield();
    const Clock::duration taken = Clock::now() - now;
    now += taken;
    if (taken > kSlowYield && !peer_went_on()) Crowding::of_thread().lose(taken, now);
    if (ready()) return true;
  } while (now < stop);
  return false;
}

// Polls for something that gives no notice, ever less often.
template <class Ready>
bool poll_until(const Deadline& deadline, Ready ready) {
  constexpr Clock::duration kLongest = std::chrono::milliseconds(10);
  for (Clock::duration pause = std::chrono::microseconds(100);; pause = std::min(2 * pause, kLongest)) {
    if (ready()) return true;
    if (deadline.passed()) return false;
    deadline.sleep(pause);
  }
}

inline std::uint64_t wall_time_now_ns() {
  const auto since_epoch = std::chrono::system_clock::now().time_since_epoch();
  return static_cast<std::uint64_t>(std::chrono::nanoseconds(since_epoch).count());
}

}  // namespace volstream
