// A connected TCP socket as a link.
#pragma once

#include "base/process.hpp"
#include "net/link.hpp"

namespace volstream::net {

class SocketLink final : public Link {
 public:
  // Keeps a twin of `fd` that no child process gets.
  explicit SocketLink(const Fd& fd);

  std::size_t write(ByteSpan first, ByteSpan second) override;
  std::size_t read(MutableSpan out) override;
  void watch(Watch& watch, bool to_write) override {
    watch.add(fd_.get(), short(POLLIN | (to_write ? POLLOUT : 0)));
  }

  // For a connection that crosses no network.
  void stop_pacing() const;

  // As numbers.
  struct End {
    std::string host;
    std::string port;
  };
  [[nodiscard]] End own_end() const;
  [[nodiscard]] End peer_end() const;

 private:
  Fd fd_;
};

}  // namespace volstream::net
