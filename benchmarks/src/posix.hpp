// Checked system calls and owned descriptors.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace bench {

template <typename Result>
Result check_errno(Result result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

class Descriptor {
 public:
  // Takes the result of `call`, and throws if that failed.
  Descriptor(int fd, const char* call) : fd_(check_errno(fd, call)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(fd_); }

  int get() const { return fd_; }

 private:
  int fd_;
};

}  // namespace bench
