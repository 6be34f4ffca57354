// What a library inside someone else's process must get right: descriptors, forks, threads and signals.
#pragma once

#include <cstdint>
#include <functional>
#include <new>
#include <string>
#include <thread>
#include <utility>

#include "base/codec.hpp"

namespace volstream {

class Fd {
 public:
  Fd() = default;
  // It never keeps the number of a standard stream that the program has closed, and may still print to.
  explicit Fd(int fd);
  Fd(Fd&& other) noexcept : fd_(std::exchange(other.fd_, -1)), parent_only_(other.parent_only_) {}
  Fd& operator=(Fd other) noexcept {
    std::swap(fd_, other.fd_);
    std::swap(parent_only_, other.parent_only_);
    return *this;
  }
  ~Fd();

  // For locks and sockets, whose closing tells others that this process has died: a forked child does not
  // inherit the descriptor that `open` returns. errno is left as `open` set it.
  static Fd parent_only(const std::function<int()>& open);

  [[nodiscard]] int get() const { return fd_; }
  explicit operator bool() const { return fd_ >= 0; }

  // `name` is for error messages. read_at returns less than asked only at the end of the file.
  [[nodiscard]] std::size_t read_at(std::uint64_t offset, MutableSpan out, const std::string& name) const;
  void write_at(std::uint64_t offset, ByteSpan bytes, const std::string& name) const;

 private:
  int fd_ = -1;
  bool parent_only_ = false;
};

// Remembers which process made an object, without a system call.
class Origin {
 public:
  Origin();
  [[nodiscard]] bool forked() const;

 private:
  unsigned forks_;
};

// For what a forked child has inherited, and must not destroy.
template <class Owner>
void leak(Owner owner) noexcept {
  (void)new (std::nothrow) Owner(std::move(owner));
}

// A thread that never takes the application's signals.
std::thread start_quiet_thread(std::function<void()> body);

std::uint64_t random_id();

// Empty if it is not set.
std::string environment_variable(const char* name);

}  // namespace volstream
