// A stream with no file has only what each step wrote. This makes a file in memory of that.
#pragma once

#include <deque>

#include "moment.hpp"
#include "subscriber/step.hpp"

namespace volstream::view {

class Mirror {
 public:
  // What a subscriber needs for its steps to be added.
  static std::vector<subscriber::Subscription> subscriptions();

  void add(std::shared_ptr<subscriber::Step> step);
  // Only the last few that were added, or opened, are there. It is valid until the next call.
  const Moment& open(std::uint64_t step);

 private:
  struct Copy {
    std::uint64_t step;
    h5::Id file;
    Moment moment;
  };

  std::deque<std::shared_ptr<subscriber::Step>> steps_;
  std::deque<Copy> copies_;
};

}  // namespace volstream::view
