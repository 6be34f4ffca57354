// The limit of a transport over sockets: one send for each step, on loopback.
#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <stdexcept>
#include <vector>

#include "posix.hpp"
#include "rendezvous.hpp"
#include "transport.hpp"

namespace bench {
namespace {

sockaddr_in loopback(std::uint16_t port) {
  sockaddr_in address{};
  address.sin_family = AF_INET;
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  address.sin_port = htons(port);
  return address;
}

Descriptor accept_reader(const Run& run) {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0), "socket");
  sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  check_errno(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), size), "bind");
  check_errno(listen(listener.get(), 1), "listen");
  check_errno(getsockname(listener.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  announce(run.folder / "port", std::to_string(ntohs(address.sin_port)));
  return {accept(listener.get(), nullptr, nullptr), "accept"};
}

class TcpWriter final : public Writer {
 public:
  explicit TcpWriter(const Run& run) : socket_(accept_reader(run)) {
    const int on = 1;
    check_errno(setsockopt(socket_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on), "setsockopt");
  }

  void write(std::span<const float> step) override {
    for (auto rest = std::as_bytes(step); !rest.empty();) {
      const ssize_t sent = check_errno(send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL), "send");
      rest = rest.subspan(static_cast<std::size_t>(sent));
    }
  }

 private:
  Descriptor socket_;
};

class TcpReader final : public Reader {
 public:
  explicit TcpReader(const Run& run)
      : socket_(socket(AF_INET, SOCK_STREAM, 0), "socket"), buffer_(run.workload.step_elements()) {
    point_at(blocks_, run.workload, buffer_.data());
    const sockaddr_in address = loopback(static_cast<std::uint16_t>(std::stoul(await(run.folder / "port"))));
    check_errno(connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address),
                "connect");
  }

  const Blocks& acquire() override {
    for (auto rest = std::as_writable_bytes(std::span(buffer_)); !rest.empty();) {
      const ssize_t got = check_errno(recv(socket_.get(), rest.data(), rest.size(), MSG_WAITALL), "recv");
      if (got == 0) throw std::runtime_error("the writer closed its socket before the last step");
      rest = rest.subspan(static_cast<std::size_t>(got));
    }
    return blocks_;
  }

 private:
  Descriptor socket_;
  std::vector<float> buffer_;
  Blocks blocks_;
};

}  // namespace

std::unique_ptr<Writer> open_tcp_writer(const Run& run) { return std::make_unique<TcpWriter>(run); }
std::unique_ptr<Reader> open_tcp_reader(const Run& run) { return std::make_unique<TcpReader>(run); }

}  // namespace bench
