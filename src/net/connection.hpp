// Frames over a link, and a heartbeat in each direction.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>

#include "net/link.hpp"
#include "net/protocol.hpp"

namespace volstream::net {

struct Frame {
  Verb verb = Verb::kBeat;
  MutableSpan body;  // aligned for any type
  std::shared_ptr<void> owner;
};

// The body of a kFailure, and back.
void encode_failure(Encoder& out, const std::exception& failure);
[[noreturn]] void throw_failure(const Frame& frame, const std::string& source);

// For one thread at a time. Every call may throw Lost, which it also does once the peer has been silent for
// too long. A forked child must neither use nor destroy it.
class Connection {
 public:
  // Gives a frame its body and owner.
  using Allocate = std::function<void(Frame&, std::size_t)>;

  Connection(std::unique_ptr<Link> link, std::uint64_t max_frame_bytes);
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  // Only until beats start.
  std::unique_ptr<Link>& link() { return link_; }
  void set_allocate(Allocate allocate) { allocate_ = std::move(allocate); }
  // From now on a thread tells the peer that this process is alive, whatever it is busy with. With
  // `after_peer`, it starts only once the peer has sent something.
  void start_beats(bool after_peer);

  // Adds a frame to what flush() will send. It never waits.
  void queue(Verb verb, ByteSpan body = {});
  // The same for a body in parts, except that large ones are sent now, from where they are.
  void send(Verb verb, std::span<const ByteSpan> parts);
  // Sends what the link takes without waiting. The rest goes with the next flush or beat.
  void push();
  // Returns once the link has everything. What arrives meanwhile is kept.
  void flush();
  // Sends a last frame, and waits a moment for the peer to close. Any thread may call it, and later calls
  // throw Lost.
  void say_last(Verb verb, ByteSpan body = {}) noexcept;

  // Nothing on a timeout. Throws Fault::kDamaged for a frame over the limit.
  std::optional<Frame> receive(const Deadline& deadline);
  // Adds what fires once receive() may give more.
  void watch(Watch& watch);
  [[nodiscard]] Clock::time_point last_heard() const { return last_heard_; }

 private:
  using Lock = std::unique_lock<std::mutex>;

  void add_header(Verb verb, std::uint64_t size);
  // Hands the link what it takes of the queue, and then of `more`. False if it took nothing.
  bool write_some(ByteSpan& more);
  void push_queued();
  void write_all(Lock& lock, ByteSpan more);
  [[nodiscard]] Link& open_link() const;
  std::size_t read_some(MutableSpan out);
  std::optional<Frame> read_frame();
  void beat();

  std::mutex mutex_;  // between the user and the heartbeat
  std::unique_ptr<Link> link_;
  std::uint64_t max_frame_bytes_;
  Allocate allocate_;

  Encoder out_;
  std::size_t out_done_ = 0;
  bool is_inside_frame_ = false;

  std::unique_ptr<std::array<std::byte, 256 << 10>> in_;
  ByteSpan unread_;
  std::optional<Frame> partial_;
  std::size_t partial_size_ = 0;
  std::deque<Frame> kept_;
  std::uint64_t kept_bytes_ = 0;
  Clock::time_point last_heard_ = Clock::now();

  bool may_beat_ = false;
  bool is_stopping_ = false;
  std::condition_variable stopping_;
  std::thread heartbeat_;
};

}  // namespace volstream::net
