#include "arena/reader.hpp"

#include <fcntl.h>

#include "arena/spill.hpp"

namespace volstream::arena {
namespace {

constexpr std::uint64_t kAnswerTimeoutMs = 10'000;
// A reader that already pins this share of the arena gets copies, which leaves the rest to the writer.
constexpr std::uint64_t kPinnedShare = 4;
// A writer that gets this far ahead was not waiting for its reader.
constexpr std::uint64_t kBatchSteps = 8;
constexpr std::uint64_t kPrefaultFromBytes = 256 << 10;

}  // namespace

// The writer honours a reader's pins until this socket closes, so every pinned message holds it open.
struct Connection {
  Socket socket;
  Mapping arena;
  Mapping seat_memory;
  Origin origin;
  std::atomic<std::uint64_t> pinned_bytes{0};

  [[nodiscard]] const Header& header() const { return arena.at<Header>(0); }
  [[nodiscard]] Seat& seat() const { return seat_memory.at<Seat>(0); }

  [[nodiscard]] const Slot& slot(std::uint64_t step) const {
    return arena.at<Slot>(sizeof(Header) + (step & (slot_count(arena.bytes().size()) - 1)) * sizeof(Slot));
  }

  [[nodiscard]] ByteSpan bytes(std::uint64_t offset, std::uint64_t size) const {
    if (offset > arena.bytes().size() || size > arena.bytes().size() - offset) Decoder::malformed();
    return arena.bytes().subspan(offset, size);
  }
};

void Message::reset() {
  unpin();
  release_copy();
}

void Message::release_copy() {
  if (copy_) std::exchange(copy_, nullptr)->is_held.store(false, std::memory_order_release);
}

void Message::unpin() {
  // A forked child shares the seat with its parent, whose pin this still is.
  if (connection_ && !connection_->origin.forked()) {
    connection_->pinned_bytes.fetch_sub(size_, std::memory_order_relaxed);
    connection_->seat().pins.at(pin_).store(0, std::memory_order_release);
  }
  connection_.reset();
}

ByteSpan Message::at(std::uint64_t offset, std::uint64_t size) const {
  if (offset > size_ || size > size_ - offset) Decoder::malformed();
  if (!connection_) return copy_ ? std::span(copy_->bytes).subspan(offset, size) : ByteSpan();
  const auto after = std::ranges::upper_bound(parts_, offset, {}, &Part::start);
  if (after == parts_.begin() || (after != parts_.end() && offset + size > after->start))
    Decoder::malformed();
  return connection_->bytes(std::prev(after)->offset + (offset - std::prev(after)->start), size);
}

std::unique_ptr<Reader> Reader::connect(const std::string& file_path, const Address& address) {
  Socket socket = Socket::connect(address.socket);
  // Once a writer has died anyone may take its socket's name, and must not be shown the file.
  if (!socket || socket.peer_user() != address.user) return nullptr;
  const std::string proof_path = address.stored ? file_path : rendezvous_path(file_path);
  const Fd proof(Paths().open(proof_path, O_RDONLY));
  if (!proof && errno == ENOENT) return nullptr;
  if (!proof) fail_system(errno, "unable to open file: name = '", proof_path, "'");
  auto reader = std::make_unique<Reader>(file_path, std::move(socket));
  return reader->handshake(proof) ? std::move(reader) : nullptr;
}

Reader::Reader(std::string file_path, Socket socket)
    : file_path_(std::move(file_path)), connection_(std::make_shared<Connection>()) {
  connection_->socket = std::move(socket);
}

Reader::~Reader() {
  if (connection_->seat_memory.bytes().empty() || connection_->origin.forked()) return;
  connection_->seat().cursor.store(kNever);
  connection_->socket.send(Verb::kLeave);
}

bool Reader::handshake(const Fd& proof) {
  Encoder hello;
  hello.varint(kProtocolVersion);
  auto welcome =
      send(Verb::kHello, hello.bytes(), std::array{proof.get()}) ? reply(Verb::kWelcome) : std::nullopt;
  if (!welcome) return false;
  const std::uint64_t arena_bytes = Decoder(welcome->body).varint();
  if (welcome->descriptors.size() < 2) fail_system(EMFILE, "cannot receive the arena of '", file_path_, "'");
  if (arena_bytes < kMinArenaBytes) Decoder::malformed();
  connection_->arena = Mapping(welcome->descriptors[0], arena_bytes, false);
  connection_->seat_memory = Mapping(welcome->descriptors[1], sizeof(Seat), true);
  if (welcome->descriptors.size() > 2) spill_ = std::move(welcome->descriptors[2]);
  return true;
}

void Reader::no_answer() const {
  fail_system(ETIMEDOUT, "the writer of '", file_path_, "' is alive but does not answer; it may be stopped");
}

bool Reader::send(Verb verb, ByteSpan body, std::span<const int> descriptors) {
  const Deadline deadline = Deadline::after_ms(kAnswerTimeoutMs);
  for (;;) {
    const Socket::Result result = connection_->socket.send(verb, body, descriptors);
    if (result != Socket::Result::kWouldBlock) return result == Socket::Result::kDone;
    if (deadline.passed()) no_answer();
    connection_->socket.wait(true, deadline);
  }
}

std::optional<Packet> Reader::reply(Verb verb) {
  const Deadline deadline = Deadline::after_ms(kAnswerTimeoutMs);
  for (Packet packet;;) {
    const Socket::Result result = receive(packet);
    if (result == Socket::Result::kClosed) return std::nullopt;
    if (result == Socket::Result::kWouldBlock) {
      if (deadline.passed()) no_answer();
      connection_->socket.wait(false, deadline);
    } else if (packet.verb == verb) {
      return packet;
    } else if (packet.verb == Verb::kRefused) {
      fail(Fault::kState, "the writer of '", file_path_, "' refused this reader: ", text_of(packet.body));
    }
  }
}

std::optional<Reader::Joined> Reader::join(std::span<const std::string> patterns, bool as_subscriber,
                                           std::uint64_t from_step) {
  constexpr std::size_t kHalfPacket = kMaxPacketBytes / 2 - 16;
  Encoder out;
  for (const std::string& pattern : patterns) {
    if (pattern.size() > kHalfPacket) {
      send(Verb::kWant);  // everything
    } else {
      out.text(pattern);
    }
    if (out.size() > kHalfPacket || (&pattern == &patterns.back() && out.size() > 0)) {
      send(Verb::kWant, out.bytes());
      out.clear();
    }
  }
  out.flag(as_subscriber);
  out.varint(from_step);
  const auto answer = send(Verb::kJoin, out.bytes()) ? reply(Verb::kJoined) : std::nullopt;
  if (!answer) return std::nullopt;
  Decoder in(answer->body);
  const Joined joined{
      .next_step = in.varint(), .captured_step = in.varint(), .last_wall_time_ns = in.varint()};
  captured_step_ = std::min(captured_step_, joined.captured_step);
  return joined;
}

std::optional<Bytes> Reader::schema() {
  send(Verb::kAskSchema);
  reply(Verb::kSchema);
  return schema_;
}

Socket::Result Reader::receive(Packet& packet) {
  const Socket::Result result = gone_ ? Socket::Result::kClosed : connection_->socket.receive(packet);
  gone_ = result == Socket::Result::kClosed;
  if (result == Socket::Result::kDone && packet.verb == Verb::kSchema) {
    if (packet.descriptors.empty()) fail_system(EMFILE, "cannot receive the schema of '", file_path_, "'");
    Bytes schema(Decoder(packet.body).varint());
    schema.resize(packet.descriptors[0].read_at(0, schema, "shared memory"));
    schema_ = std::move(schema);
  }
  return result;
}

bool Reader::writer_is_gone() {
  Packet packet;
  while (receive(packet) == Socket::Result::kDone) {
  }
  return gone_;
}

Reader::Result Reader::wait_for(std::uint64_t step, const Deadline& deadline) {
  // From the step at which this reader joined, the writer fills every slot. Watching only the slot spares the
  // writer a cache miss.
  const auto in_ring = [&] {
    return connection_->slot(step).tag.load(std::memory_order_acquire) >= tag_of(step);
  };
  const auto committed = [&] { return in_ring() || next_step() > step; };
  if (step >= captured_step_ ? in_ring() : committed()) return Result::kAbsent;
  const auto writer_went_on = [&] { return next_step() > step + kBatchSteps; };
  if (!gone_ && !deadline.passed() && spin_until(in_ring, Clock::now() + kSpinTime, writer_went_on))
    return Result::kAbsent;
  for (;;) {
    // The socket is drained before the ticket is taken, so the wake-up that answers the ticket is not lost.
    const bool gone = writer_is_gone();
    const bool last_look = gone || deadline.passed();
    if (!last_look) connection_->seat().sleep_ticket.fetch_add(1);
    if (committed()) return Result::kAbsent;
    if (last_look) return gone ? Result::kEnded : Result::kTimeout;
    const auto due = rhythm_.window_of(step);
    const bool expects = due && Clock::now() < due->closes;
    connection_->socket.wait(false, expects ? deadline.or_at(Deadline::at(due->opens)) : deadline);
    if (in_ring() || (expects && Clock::now() >= due->opens && spin_until(in_ring, due->closes))) {
      rhythm_.arrived(step, Clock::now());
      return Result::kAbsent;
    }
  }
}

Reader::Result Reader::take(std::uint64_t step, const Deadline& deadline, Message& message) {
  message.reset();
  advance(step);
  if (const Result result = wait_for(step, deadline); result != Result::kAbsent) return result;
  if (!try_pin(step, message)) {
    const auto room = [&](std::size_t size) { return room_for_copy(message, size); };
    const auto frame =
        spill_ ? read_spilled(spill_, connection_->header(), step, spill_offset_, room) : std::nullopt;
    if (!frame) return Result::kAbsent;
    message.size_ = frame->size;
    message.descriptor_size_ = frame->descriptor_size;
  }
  advance(step + 1);
  return Result::kTaken;
}

bool Reader::try_pin(std::uint64_t step, Message& message) {
  Connection& connection = *connection_;
  auto& pins = connection.seat().pins;
  // The last pin is never kept, so there is always one to copy under.
  const auto pin = std::ranges::find_if(pins, [](const Word& tag) { return tag.load() == 0; });
  const std::uint64_t spill_end = connection.header().spill_end.load();
  const Slot& slot = connection.slot(step);
  pin->store(tag_of(step));
  const std::uint64_t table_offset = slot.table.load();
  if (slot.tag.load() != tag_of(step)) {
    pin->store(0);
    return false;
  }
  spill_offset_ = spill_end;  // later steps are spilled after this one
  message.connection_ = connection_;
  message.pin_ = std::size_t(pin - pins.begin());
  message.size_ = 0;

  const auto table = load<Table>(connection.bytes(table_offset, sizeof(Table)).data());
  if (table.parts > connection.arena.bytes().size() || table.descriptor_size > table.size)
    Decoder::malformed();
  const ByteSpan parts = connection.bytes(table_offset + sizeof(Table), table.parts * sizeof(Part));
  message.parts_ = {reinterpret_cast<const Part*>(parts.data()), table.parts};
  message.size_ = table.size;
  message.descriptor_size_ = table.descriptor_size;
  const std::uint64_t pinned_before =
      connection.pinned_bytes.fetch_add(table.size, std::memory_order_relaxed);
  const bool keep = pin + 1 != pins.end() && pinned_before <= connection.arena.bytes().size() / kPinnedShare;
  if (keep) copies_ = {};
  if (keep && table.size < kPrefaultFromBytes) return true;

  const MutableSpan copy = keep ? MutableSpan() : room_for_copy(message, table.size);
  for (std::size_t index = 0; index < table.parts && message.parts_[index].start < table.size; ++index) {
    const Part part = message.parts_[index];
    const std::uint64_t end =
        index + 1 < table.parts ? std::min(message.parts_[index + 1].start, table.size) : table.size;
    const ByteSpan bytes = message.at(part.start, end - part.start);
    if (part.offset + bytes.size() > prefaulted_) {
      connection.arena.prefault(part.offset, bytes.size());
      prefaulted_ = part.offset + bytes.size();
    }
    if (!keep) copy_bytes(&copy[part.start], bytes);
  }
  if (!keep) message.unpin();
  return true;
}

MutableSpan Reader::room_for_copy(Message& message, std::size_t size) {
  message.release_copy();
  const auto fits = [&](const std::shared_ptr<Message::Copy>& copy) {
    return copy && !copy->is_held.load(std::memory_order_acquire) && size <= copy->bytes.capacity() &&
           size >= copy->bytes.capacity() / 2;
  };
  if (!fits(copies_[0])) std::swap(copies_[0], copies_[1]);
  if (!fits(copies_[0])) {
    copies_[0] = std::make_shared<Message::Copy>();
    copies_[0]->bytes.reserve(size + size / 16);
  }
  message.copy_ = copies_[0];
  message.copy_->is_held.store(true, std::memory_order_relaxed);
  message.copy_->bytes.resize(size);
  return message.copy_->bytes;
}

void Reader::advance(std::uint64_t step) {
  if (step == cursor_) return;
  if (step < cursor_) spill_offset_ = 0;
  cursor_ = step;
  keep_from(kept_);
}

void Reader::keep_from(std::uint64_t step) {
  kept_ = step;
  const std::uint64_t needed = std::min(cursor_, kept_);
  if (std::exchange(needed_, needed) == needed) return;
  connection_->seat().cursor.store(needed);
  nudge_writer();
}

void Reader::set_standing(Standing standing) {
  connection_->seat().standing.store(std::uint64_t(standing));
  nudge_writer();
}

void Reader::acknowledge(std::uint64_t step) {
  Word& acknowledged = connection_->seat().acknowledged;
  acknowledged.store(std::max(acknowledged.load(), std::min(step, kNever - 1) + 1));
  nudge_writer();
}

void Reader::nudge_writer() {
  const std::uint64_t ticket = connection_->header().wake_ticket.load();
  if (std::exchange(answered_ticket_, ticket) != ticket) connection_->socket.send(Verb::kWake);
}

std::uint64_t Reader::next_step() const { return connection_->header().next_step.load(); }

std::uint64_t Reader::discard_beyond() const {
  return connection_->header().discard_beyond.load(std::memory_order_relaxed);
}

bool Reader::writer_closed() const { return connection_->header().closed.load() != 0; }

}  // namespace volstream::arena
