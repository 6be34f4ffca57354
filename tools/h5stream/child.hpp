// A program that runs under this one, and that everyone else can treat as if this process were it.
#pragma once

#include <sys/types.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/process.hpp"

namespace volstream::cli {

// A process that only sits in our process group. Nothing else tells a signal that was sent to the whole
// group, as the terminal's are, from one that was sent to this process alone.
class Bystander {
 public:
  // All signals must be blocked.
  Bystander();
  Bystander(const Bystander&) = delete;
  Bystander& operator=(const Bystander&) = delete;
  ~Bystander();

  [[nodiscard]] bool also_got(const siginfo_t& signal) const;

 private:
  pid_t pid_;
  Fd socket_;
};

// Blocks all signals for good. This process must have one thread.
class Child {
 public:
  // It is killed if this process is. A program that cannot be started is reported, and ends as in a shell.
  explicit Child(const std::vector<std::string>& command);

  [[nodiscard]] pid_t pid() const { return pid_; }
  [[nodiscard]] bool was_started() const { return was_started_; }

  // Passes signals on, for `limit` at most. Returns the wait status once the program has ended.
  std::optional<int> supervise(std::chrono::milliseconds limit);

 private:
  void pass_on(const siginfo_t& signal);
  void follow_into_stop();

  std::optional<Bystander> bystander_;
  pid_t pid_ = 0;
  bool was_started_ = true;
  bool is_stopped_ = false;
  int stop_signal_ = 0;  // one that has come, and has not stopped this process yet
};

// Dies of the signal that killed the program, if one did, and else returns its exit status.
int end_like(int wait_status);

}  // namespace volstream::cli
