// When the next step is due, for a stream whose steps come at a steady rate. Waking a sleeping core takes
// longer than delivering a small step, so a reader wakes just before then, and spins.
#pragma once

#include <optional>

#include "base/deadline.hpp"

namespace volstream::arena {

class Rhythm {
 public:
  struct Window {
    Clock::time_point opens;
    Clock::time_point closes;
  };

  // For a step that the reader had to wait for.
  void arrived(std::uint64_t step, Clock::time_point now) {
    const Clock::duration period = now - last_;
    is_steady_ = step == next_step_ && std::chrono::abs(period - period_) < margin();
    period_ = period;
    last_ = now;
    next_step_ = step + 1;
  }

  [[nodiscard]] std::optional<Window> window_of(std::uint64_t step) const {
    if (!is_steady_ || step != next_step_) return std::nullopt;
    return Window{last_ + period_ - margin(), last_ + period_ + margin()};
  }

 private:
  // A timer fires up to 50 microseconds late. The bound keeps the spin a small share of the time.
  [[nodiscard]] Clock::duration margin() const {
    return std::min<Clock::duration>(period_ / 8, std::chrono::microseconds(200));
  }

  Clock::time_point last_;
  Clock::duration period_{};
  std::uint64_t next_step_ = 0;
  bool is_steady_ = false;
};

}  // namespace volstream::arena
