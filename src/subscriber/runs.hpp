// Steps as notices and as runs, for readers that ask for the two separately.
#pragma once

#include <deque>

#include "subscriber/subscriber.hpp"

namespace volstream::subscriber {

// Elements that are contiguous in the dataset's flat order.
struct Run {
  std::shared_ptr<Step> step;
  const ChannelPointer* channel = nullptr;  // the step's
  Index start = 0;
  Index count = 0;
  const std::byte* data = nullptr;
};

// Either call may be used alone: what waits for the other is bounded, and the oldest of it is dropped.
class RunQueue {
 public:
  explicit RunQueue(Subscriber& subscriber) : subscriber_(subscriber) {}

  std::optional<Subscriber::Notice> next_notice(const Deadline& deadline);
  // With `at_once`, the call after the last run of a step that was announced returns nothing.
  std::optional<Run> next_run(const Deadline& deadline, bool at_once);

  void clear();
  [[nodiscard]] bool has_runs() const { return next_run_ < runs_.size() || !steps_.empty(); }

 private:
  struct Listed {
    const ChannelPointer* channel;
    Index start;
    Index count;
    const std::byte* data;
  };

  bool fetch(const Deadline& deadline);
  void list_runs();
  // The step of the next run, if one is waiting.
  std::optional<std::uint64_t> waiting_step();

  Subscriber& subscriber_;
  std::deque<Subscriber::Notice> notices_;
  std::deque<std::pair<std::shared_ptr<Step>, std::size_t>> steps_;  // with their bytes
  std::size_t queued_bytes_ = 0;
  std::shared_ptr<Step> current_;
  std::vector<Listed> runs_;
  std::size_t next_run_ = 0;
  std::optional<std::uint64_t> announced_;  // until its end has been reported
};

}  // namespace volstream::subscriber
