// Socket settings that ADIOS2's SST needs and has no parameter for, applied by standing in for libc's
// bind and connect. vol_stream_bench links this library, and launch.py preloads it into Python.
//
// - Without TCP_NODELAY, SST stalls for about 40 ms on small steps.
// - Where BBR is the default, its pacing slows loopback. A relay turns that off for itself.
// - NetworkInterface=lo chooses only the address that SST advertises: it still listens on every interface.
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <string_view>

namespace {

// An accepted socket inherits these from its listener. They fail harmlessly on a socket that is not TCP.
void send_at_once(int fd) {
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  constexpr std::string_view kReno = "reno";
  setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" int bind(int fd, const sockaddr* address, socklen_t size) noexcept {
  sockaddr_in local{};
  if (address->sa_family == AF_INET && size == sizeof local) {
    send_at_once(fd);
    std::memcpy(&local, address, sizeof local);
    if (local.sin_addr.s_addr == htonl(INADDR_ANY)) local.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    address = reinterpret_cast<const sockaddr*>(&local);
  }
  return static_cast<int>(syscall(SYS_bind, fd, address, size));
}

extern "C" int connect(int fd, const sockaddr* address, socklen_t size) {
  if (address->sa_family == AF_INET) send_at_once(fd);
  return static_cast<int>(syscall(SYS_connect, fd, address, size));
}

#pragma GCC visibility pop
