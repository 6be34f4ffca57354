// Packets, and descriptors with them, over a Unix socket in the abstract namespace. No call blocks.
#pragma once

#include <string>
#include <vector>

#include "arena/layout.hpp"
#include "base/deadline.hpp"
#include "base/process.hpp"

namespace volstream::arena {

inline constexpr std::size_t kMaxPacketBytes = 64 << 10;

struct Packet {
  Verb verb = Verb::kWake;
  Bytes body;
  std::vector<Fd> descriptors;
};

class Socket {
 public:
  enum class Result : std::uint8_t { kDone, kWouldBlock, kClosed };

  Socket() = default;
  static Socket listen(const std::string& name);
  // Connected to each other. A forked child inherits only the second.
  static std::pair<Socket, Socket> pair();
  // These return a false socket, and leave the reason in errno, if there is no peer.
  static Socket connect(const std::string& name);
  [[nodiscard]] Socket accept() const;

  explicit operator bool() const { return static_cast<bool>(fd_); }
  [[nodiscard]] int fd() const { return fd_.get(); }
  [[nodiscard]] unsigned peer_user() const;

  Result send(Verb verb, ByteSpan body = {}, std::span<const int> descriptors = {}) const;
  Result receive(Packet& packet) const;

  // Sleeps until there is something to receive, or room to send; or until the deadline or a signal.
  void wait(bool to_send, const Deadline& deadline) const;

 private:
  explicit Socket(Fd fd) : fd_(std::move(fd)) {}

  Fd fd_;
};

}  // namespace volstream::arena
