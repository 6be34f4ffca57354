#include "arena/server.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/paths.hpp"

namespace volstream::arena {
namespace {

// These bound what readers can make the writer hold.
constexpr std::size_t kMaxAdmitted = 512;
constexpr std::size_t kMaxStrangers = 128;
constexpr std::size_t kMaxPatternBytes = 8 << 20;
constexpr std::size_t kPatternOverheadBytes = 96;
constexpr int kPacketsPerTurn = 64;

bool proves_read_access(const Fd& proof, const std::optional<struct stat>& real) {
  struct stat shown{};
  const int flags = ::fcntl(proof.get(), F_GETFL);
  const bool readable = flags >= 0 && (flags & O_PATH) == 0 &&
                        ((flags & O_ACCMODE) == O_RDONLY || (flags & O_ACCMODE) == O_RDWR);
  return readable && ::fstat(proof.get(), &shown) == 0 && real && shown.st_dev == real->st_dev &&
         shown.st_ino == real->st_ino;
}

bool refuse(const Socket& socket, const std::string& reason) {
  socket.send(Verb::kRefused, bytes_of(reason));
  return false;
}

}  // namespace

Server::Server(Offer offer, Header& header)
    : offer_(std::move(offer)), header_(header), unbegun_step_(header.next_step.load()) {
  if (offer_.proof_path.empty()) return;
  proof_ = Paths().stat(offer_.proof_path);
  name_ = concat("vol-stream-", std::hex, random_id());
  listener_ = Socket::listen(name_);
  stop_ = Fd(checked_call([] { return ::eventfd(0, EFD_CLOEXEC); }, "cannot create an event"));
  thread_ = start_quiet_thread([this] { run(); });
}

Server::~Server() {
  if (!thread_.joinable()) return;
  ::eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Server::copy_peers(std::uint64_t& version, Peers& peers) const {
  if (version == version_.load()) return;
  version = version_.load();
  peers = peers_;
}

void Server::refresh(std::uint64_t& version, Peers& peers) {
  if (version == version_.load()) return;
  const std::scoped_lock lock(mutex_);
  copy_peers(version, peers);
}

void Server::begin_step(std::uint64_t step, std::uint64_t& version, Peers& peers) {
  const std::scoped_lock lock(mutex_);
  unbegun_step_ = step + 1;
  copy_peers(version, peers);
}

void Server::restart_step(std::uint64_t step) {
  const std::scoped_lock lock(mutex_);
  unbegun_step_ = step;
}

void Server::end_waits() {
  const std::scoped_lock lock(mutex_);
  waits_ended_ = true;
  ++events_;
  changed_.notify_all();
}

bool Server::wait_until(const Deadline& deadline, const std::function<bool(const Peers&)>& done) {
  std::unique_lock lock(mutex_);
  for (;;) {
    header_.wake_ticket.fetch_add(1);
    if (done(peers_)) return true;
    if (waits_ended_ || deadline.passed()) return false;
    changed_.wait_for(lock, deadline.remaining(), [&, seen = events_] { return events_ != seen; });
  }
}

void Server::run() {
  std::vector<pollfd> watched;
  for (;;) {
    watched.assign({{stop_.get(), POLLIN, 0}, {listener_.fd(), POLLIN, 0}});
    for (const Client& client : clients_) watched.push_back({client.peer.link->socket.fd(), POLLIN, 0});
    if (::poll(watched.data(), watched.size(), -1) <= 0) continue;
    if (watched[0].revents != 0) return say_goodbye();

    bool lost_peer = false;
    for (std::size_t index = clients_.size(); index-- > 0;) {
      if (watched[index + 2].revents == 0 || serve(clients_[index])) continue;
      lost_peer |= clients_[index].joined;
      clients_.erase(clients_.begin() + std::ptrdiff_t(index));
    }
    if (watched[1].revents != 0) admit_newcomers();
    {
      const std::scoped_lock lock(mutex_);
      if (lost_peer) list_peers();
      ++events_;
    }
    changed_.notify_all();
  }
}

// With no file, this is the last chance for readers to learn the schema.
void Server::say_goodbye() const try {
  if (offer_.schema) send_schema(clients_);
} catch (const std::exception& error) {
  warn(error.what());
}

void Server::admit_newcomers() {
  Socket socket = listener_.accept();
  if (!socket) {
    // Out of descriptors, the listener stays readable.
    if (errno != EAGAIN) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return;
  }
  if (std::size_t(std::ranges::count(clients_, false, &Client::admitted)) >= kMaxStrangers) {
    clients_.erase(std::ranges::find(clients_, false, &Client::admitted));
  }
  clients_.emplace_back().peer.link =
      std::make_shared<Link>(Link{.socket = std::move(socket), .seat_memory = {}});
}

bool Server::serve(Client& client) try {
  Packet packet;
  for (int turn = 0; turn < kPacketsPerTurn; ++turn) {
    const Socket::Result result = client.peer.link->socket.receive(packet);
    if (result != Socket::Result::kDone) return result == Socket::Result::kWouldBlock;
    Decoder in(packet.body);
    if (!client.admitted) {
      if (!greet(client, packet)) return false;
    } else if (packet.verb == Verb::kWant) {
      add_patterns(client, in);
    } else if (packet.verb == Verb::kJoin) {
      join(client, in);
    } else if (packet.verb == Verb::kLeave) {
      const std::scoped_lock lock(mutex_);
      list_peers();
    } else if (packet.verb == Verb::kAskSchema) {
      send_schema({&client, 1});
    }
  }
  return true;
} catch (const std::exception& error) {
  // A client that may hold pins is dropped only once it has gone.
  refuse(client.peer.link->socket, error.what());
  return client.joined;
}

bool Server::greet(Client& client, const Packet& packet) {
  Link& link = *client.peer.link;
  if (packet.verb != Verb::kHello || Decoder(packet.body).varint() != kProtocolVersion) {
    return refuse(link.socket, concat("it speaks version ", kProtocolVersion, " of the local protocol"));
  }
  if (packet.descriptors.size() != 1 || !proves_read_access(packet.descriptors[0], proof_)) {
    return refuse(link.socket, "only those who may read its file may subscribe");
  }
  if (std::size_t(std::ranges::count(clients_, true, &Client::admitted)) >= kMaxAdmitted) {
    return refuse(link.socket, concat("it already has ", kMaxAdmitted, " readers, which is the limit"));
  }
  const Fd seat = create_shared_memory("vol-stream-seat", sizeof(Seat));
  link.seat_memory = Mapping(seat, sizeof(Seat), false);
  client.admitted = true;
  Encoder out;
  out.varint(offer_.arena_bytes);
  const std::array descriptors{offer_.arena, seat.get(), offer_.spill};
  return link.socket.send(Verb::kWelcome, out.bytes(),
                          std::span(descriptors).first(offer_.spill < 0 ? 2 : 3)) == Socket::Result::kDone;
}

void Server::add_patterns(Client& client, Decoder& in) {
  std::size_t total = 0;
  for (const Client& other : clients_) total += other.pattern_bytes;
  client.wants_everything |= total > kMaxPatternBytes || in.rest().empty();
  while (!client.wants_everything && !in.rest().empty()) {
    const auto [pattern, added] = client.patterns.emplace(in.text());
    if (added) client.pattern_bytes += pattern->size() + kPatternOverheadBytes;
  }
}

void Server::join(Client& client, Decoder& in) {
  client.peer.subscribed |= in.flag();
  const std::uint64_t from_step = in.varint();
  client.peer.patterns =
      client.wants_everything ? nullptr : std::make_shared<std::set<std::string>>(client.patterns);
  Encoder out;
  {
    const std::scoped_lock lock(mutex_);
    const std::uint64_t next_step = header_.next_step.load();
    if (!std::exchange(client.joined, true)) client.peer.first_step = next_step;
    client.peer.first_step = std::min(client.peer.first_step, from_step);
    list_peers();
    out.varint(next_step);
    out.varint(unbegun_step_);
    out.varint(wall_time_ns_.load(std::memory_order_relaxed));
    // Before the writer can learn of this subscriber, so that it gets its answer even if the writer then
    // ends.
    client.peer.link->socket.send(Verb::kJoined, out.bytes());
  }
}

void Server::send_schema(std::span<const Client> clients) const {
  if (clients.empty()) return;
  const Bytes schema = offer_.schema ? offer_.schema() : Bytes{};
  const Fd memory = create_shared_memory("vol-stream-schema", schema.size());
  memory.write_at(0, schema, "shared memory");
  Encoder out;
  out.varint(schema.size());
  const Fd twin = read_only_twin(memory);
  for (const Client& client : clients) {
    if (client.admitted) client.peer.link->socket.send(Verb::kSchema, out.bytes(), std::array{twin.get()});
  }
}

void Server::list_peers() {
  peers_.clear();
  for (const Client& client : clients_) {
    if (client.joined) peers_.push_back(client.peer);
  }
  ++version_;
}

}  // namespace volstream::arena
