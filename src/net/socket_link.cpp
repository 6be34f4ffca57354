#include "net/socket_link.hpp"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

namespace volstream::net {
namespace {

std::size_t transferred(ssize_t result) {
  if (result < 0 && errno != EAGAIN && errno != EINTR) throw Lost(errno, "the connection broke");
  return std::size_t(std::max<ssize_t>(result, 0));
}

template <class Ask>
SocketLink::End end_of(const Fd& fd, Ask ask) {
  sockaddr_storage address{};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (ask(fd.get(), generic, &size) != 0 ||
      ::getnameinfo(generic, size, host.data(), host.size(), port.data(), port.size(),
                    NI_NUMERICHOST | NI_NUMERICSERV) != 0)
    throw Lost(ENOTCONN, "the connection broke");
  // That is how an IPv4 peer looks to a socket that listens on IPv6.
  constexpr std::string_view kMapped = "::ffff:";
  std::string_view text = host.data();
  if (text.starts_with(kMapped) && text.find('.') != std::string_view::npos)
    text.remove_prefix(kMapped.size());
  return {.host = std::string(text), .port = port.data()};
}

}  // namespace

SocketLink::SocketLink(const Fd& fd)
    : fd_(Fd::parent_only([&] { return ::fcntl(fd.get(), F_DUPFD_CLOEXEC, 0); })) {
  if (!fd_) fail_system(errno, "cannot keep a connection");
  const int on = 1;
  ::setsockopt(fd_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
}

// Every kernel has Reno and lets anyone choose it. BBR's timers cost loopback 40% of its speed.
void SocketLink::stop_pacing() const {
  constexpr std::string_view kReno = "reno";
  ::setsockopt(fd_.get(), IPPROTO_TCP, TCP_CONGESTION, kReno.data(), kReno.size());
}

std::size_t SocketLink::write(ByteSpan first, ByteSpan second) {
  std::array<iovec, 2> parts{{{const_cast<std::byte*>(first.data()), first.size()},
                              {const_cast<std::byte*>(second.data()), second.size()}}};
  const msghdr message{.msg_iov = parts.data(), .msg_iovlen = parts.size()};
  return transferred(::sendmsg(fd_.get(), &message, MSG_DONTWAIT | MSG_NOSIGNAL));
}

std::size_t SocketLink::read(MutableSpan out) {
  const ssize_t size = ::recv(fd_.get(), out.data(), out.size(), MSG_DONTWAIT);
  if (size == 0) throw Lost(ECONNRESET, "the other end closed the connection");
  return transferred(size);
}

SocketLink::End SocketLink::own_end() const { return end_of(fd_, ::getsockname); }
SocketLink::End SocketLink::peer_end() const { return end_of(fd_, ::getpeername); }

}  // namespace volstream::net
