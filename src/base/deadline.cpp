#include "base/deadline.hpp"

namespace volstream {

void Deadline::sleep(Clock::duration limit, pollfd awaited) const {
  Watch all = watch_ != nullptr ? *watch_ : Watch{};
  const std::size_t watched = all.size;
  all.add(awaited.fd, awaited.events);
  const std::int64_t nanoseconds = all.fired ? 0 : std::chrono::nanoseconds(remaining(limit)).count();
  const timespec timeout{nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000};
  if (::ppoll(all.descriptors.data(), all.size, &timeout, nullptr) <= 0) return check_interruption();
  for (std::size_t index = 0; index < watched; ++index)
    watch_->fired |= all.descriptors.at(index).revents != 0;
}

Crowding& Crowding::of_thread() {
  thread_local Crowding crowding;
  return crowding;
}

void Crowding::lose(Clock::duration lost, Clock::time_point now) {
  using namespace std::chrono_literals;
  lost = std::min<Clock::duration>(lost, 5ms);  // one long loss, as to a stop, is no crowd
  made_up_at_ = std::max(made_up_at_, now - lost) + 2 * lost;
  if (made_up_at_ > now + 20ms) crowded_until_ = now + 1s;
}

}  // namespace volstream
