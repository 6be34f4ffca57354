// `h5stream serve` on loopback, for as long as this lasts.
#pragma once

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <stdexcept>
#include <string>

namespace volstream::testing {

class Relay {
 public:
  Relay(const std::string& folder, const std::string& scheme) {
    const std::string token = std::to_string(std::hash<std::string>()(folder)).append(32, '-');
    ::setenv("VOL_STREAM_TOKEN", token.c_str(), 1);  // NOLINT(*-mt-unsafe)
    const std::string listen = scheme + "://127.0.0.1:0";
    std::array<int, 2> ends{};
    pid_ = ::pipe(ends.data()) == 0 ? ::fork() : -1;
    if (pid_ < 0) throw std::runtime_error("cannot start a relay");
    if (pid_ == 0) {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      ::dup2(ends[1], STDOUT_FILENO);
      ::execl(H5STREAM, "h5stream", "serve", folder.c_str(), "--listen", listen.c_str(), nullptr);
      ::_exit(1);
    }
    ::close(ends[1]);
    for (char letter = 0; ::read(ends[0], &letter, 1) == 1 && letter != '\n';)
      address_ = letter == ' ' ? "" : address_ + letter;
    ::close(ends[0]);
  }
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() {
    ::kill(pid_, SIGTERM);
    ::waitpid(pid_, nullptr, 0);
  }

  // It ends with a slash.
  [[nodiscard]] const std::string& address() const { return address_; }

 private:
  pid_t pid_ = 0;
  std::string address_;
};

}  // namespace volstream::testing
