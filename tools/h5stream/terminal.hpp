// Text for people.
#pragma once

#include <string>

#include "base/deadline.hpp"

namespace volstream::cli {

// With control characters spelled out, so that a name cannot drive the terminal.
std::string printable(std::string_view text);

// Such as "1.5 MiB", and "1 step" or "2 steps".
std::string describe_bytes(std::uint64_t bytes);
std::string count_of(std::uint64_t count, const char* noun);

// Shows on standard error, if that is a terminal and the work takes long.
class ProgressBar {
 public:
  explicit ProgressBar(std::string label);
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar();

  void show(double fraction);

 private:
  std::string label_;
  bool enabled_;
  bool drawn_ = false;
  Deadline next_ = Deadline::after_ms(300);
};

}  // namespace volstream::cli
