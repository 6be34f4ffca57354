#include "arena/socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

namespace volstream::arena {
namespace {

constexpr std::size_t kMaxDescriptors = 3;
constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;

struct Control {
  alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(kMaxDescriptors * sizeof(int))> bytes{};
};

Fd new_socket() {
  Fd fd = Fd::parent_only([] { return ::socket(AF_UNIX, SOCK_SEQPACKET | kFlags, 0); });
  if (!fd) fail_system(errno, "cannot create a socket");
  return fd;
}

template <class Call>
int with_address(const Fd& fd, const std::string& name, Call call) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  const std::size_t length = name.copy(&address.sun_path[1], sizeof address.sun_path - 1);
  return call(fd.get(), reinterpret_cast<const sockaddr*>(&address),
              socklen_t(offsetof(sockaddr_un, sun_path) + 1 + length));
}

Socket::Result failure() {
  return errno == EAGAIN || errno == EINTR ? Socket::Result::kWouldBlock : Socket::Result::kClosed;
}

}  // namespace

Socket Socket::listen(const std::string& name) {
  Fd fd = new_socket();
  if (with_address(fd, name, ::bind) != 0 || ::listen(fd.get(), SOMAXCONN) != 0) {
    fail_system(errno, "cannot listen for subscribers");
  }
  return Socket(std::move(fd));
}

Socket Socket::connect(const std::string& name) {
  Fd fd = new_socket();
  return with_address(fd, name, ::connect) == 0 ? Socket(std::move(fd)) : Socket();
}

std::pair<Socket, Socket> Socket::pair() {
  std::array<int, 2> ends{};
  Fd first = Fd::parent_only(
      [&] { return ::socketpair(AF_UNIX, SOCK_SEQPACKET | kFlags, 0, ends.data()) == 0 ? ends[0] : -1; });
  if (!first) fail_system(errno, "cannot create a socket");
  return {Socket(std::move(first)), Socket(Fd(ends[1]))};
}

Socket Socket::accept() const {
  return Socket(Fd::parent_only([&] { return ::accept4(fd(), nullptr, nullptr, kFlags); }));
}

unsigned Socket::peer_user() const {
  ucred peer{};
  socklen_t size = sizeof peer;
  checked_call([&] { return ::getsockopt(fd(), SOL_SOCKET, SO_PEERCRED, &peer, &size); },
               "cannot identify the writer");
  return peer.uid;
}

Socket::Result Socket::send(Verb verb, ByteSpan body, std::span<const int> descriptors) const {
  std::array<iovec, 2> pieces{{{&verb, 1}, {const_cast<std::byte*>(body.data()), body.size()}}};
  msghdr message{};
  message.msg_iov = pieces.data();
  message.msg_iovlen = pieces.size();
  Control control;
  if (!descriptors.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(header), descriptors.data(), descriptors.size_bytes());
  }
  return ::sendmsg(fd(), &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ? Result::kDone : failure();
}

Socket::Result Socket::receive(Packet& packet) const {
  std::array<std::byte, kMaxPacketBytes> buffer;  // NOLINT(*-member-init): the kernel fills it
  iovec piece{buffer.data(), buffer.size()};
  Control control;
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  ssize_t size = ::recvmsg(fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  // A peer that closed with packets unread is reported once, ahead of the packets that it had sent.
  if (size < 0 && errno == ECONNRESET) size = ::recvmsg(fd(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0) return failure();

  packet.descriptors.clear();
  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr; header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    for (std::size_t at = 0; CMSG_LEN(at) < header->cmsg_len; at += sizeof(int)) {
      packet.descriptors.emplace_back(load<int>(reinterpret_cast<const std::byte*>(CMSG_DATA(header)) + at));
    }
  }
  if (size == 0 || (message.msg_flags & MSG_TRUNC) != 0) return Result::kClosed;
  packet.verb = static_cast<Verb>(buffer[0]);
  packet.body.assign(buffer.begin() + 1, buffer.begin() + size);
  return Result::kDone;
}

void Socket::wait(bool to_send, const Deadline& deadline) const {
  deadline.sleep(std::chrono::hours(1),
                 {.fd = fd(), .events = short(to_send ? POLLOUT : POLLIN), .revents = 0});
}

}  // namespace volstream::arena
