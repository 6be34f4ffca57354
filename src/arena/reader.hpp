// A subscriber's side of the arena.
#pragma once

#include <memory>

#include "arena/rendezvous.hpp"
#include "arena/rhythm.hpp"
#include "arena/shared_memory.hpp"
#include "arena/socket.hpp"

namespace volstream::arena {

struct Connection;

// One step's bytes: pinned in the arena, or a private copy. It outlives its Reader and the writer, and any
// thread may destroy it.
class Message {
 public:
  Message() = default;
  Message(const Message&) = delete;
  Message& operator=(const Message&) = delete;
  ~Message() { reset(); }

  void reset();

  // Throws Fault::kDamaged unless the writer wrote these bytes in one piece.
  [[nodiscard]] ByteSpan at(std::uint64_t offset, std::uint64_t size) const;
  [[nodiscard]] ByteSpan descriptor() const { return at(size_ - descriptor_size_, descriptor_size_); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] bool is_shared() const { return connection_ != nullptr; }  // for tests

 private:
  friend class Reader;

  // The reader uses it again once no message has it, since fresh memory costs more than the copying.
  struct Copy {
    Bytes bytes;
    std::atomic<bool> is_held{false};
  };

  void unpin();
  void release_copy();

  std::shared_ptr<Connection> connection_;
  std::size_t pin_ = 0;
  std::span<const Part> parts_;
  std::uint64_t size_ = 0;
  std::uint64_t descriptor_size_ = 0;
  std::shared_ptr<Copy> copy_;
};

// For one thread at a time.
class Reader {
 public:
  struct Joined {
    std::uint64_t next_step = 0;      // the first that is not yet committed
    std::uint64_t captured_step = 0;  // the first that carries all the data asked for
    std::uint64_t last_wall_time_ns = 0;
  };

  enum class Result : std::uint8_t {
    kTaken,
    kAbsent,  // the step is committed, but is not in the arena or the spill
    kTimeout,
    kEnded,  // the writer has gone without publishing it
  };

  // Null if that writer has gone, or cannot be reached from here. Throws if it refuses or does not answer.
  static std::unique_ptr<Reader> connect(const std::string& file_path, const Address& address);

  Reader(std::string file_path, Socket socket);
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader();

  // Asks for the data of `patterns` too. Steps from `from_step` on that are still there are kept for this
  // reader too. Nothing if the writer has gone.
  std::optional<Joined> join(std::span<const std::string> patterns, bool as_subscriber,
                             std::uint64_t from_step = kNever);
  // Once the writer has gone, the last that it sent, if any.
  std::optional<Bytes> schema();

  // Waits for `step`. Steps before it will not be asked for.
  Result take(std::uint64_t step, const Deadline& deadline, Message& message);
  // The same, without taking the step or giving up earlier ones. Never returns kTaken.
  Result wait_for(std::uint64_t step, const Deadline& deadline);
  // Says that steps before `step` will not be asked for.
  void advance(std::uint64_t step);
  // Makes an exception to that: steps from `step` on may be asked for again. kNever ends it.
  void keep_from(std::uint64_t step);
  void set_standing(Standing standing);
  // Says that steps before `step` are done with. A blocking writer waits for this reader from then on.
  void acknowledge(std::uint64_t step);

  [[nodiscard]] std::uint64_t next_step() const;
  // How far a subscriber may lag before it must skip, or kNever.
  [[nodiscard]] std::uint64_t discard_beyond() const;
  bool writer_is_gone();
  [[nodiscard]] bool writer_closed() const;

 private:
  bool handshake(const Fd& proof);
  bool send(Verb verb, ByteSpan body = {}, std::span<const int> descriptors = {});
  Socket::Result receive(Packet& packet);
  std::optional<Packet> reply(Verb verb);
  [[noreturn]] void no_answer() const;
  bool try_pin(std::uint64_t step, Message& message);
  MutableSpan room_for_copy(Message& message, std::size_t size);
  void nudge_writer();

  std::string file_path_;
  std::shared_ptr<Connection> connection_;
  Fd spill_;
  std::uint64_t spill_offset_ = 0;
  std::uint64_t cursor_ = 0;
  std::uint64_t kept_ = kNever;
  std::uint64_t needed_ = 0;  // as the seat has it
  std::uint64_t captured_step_ = kNever;
  std::uint64_t prefaulted_ = 0;
  std::uint64_t answered_ticket_ = 0;
  std::array<std::shared_ptr<Message::Copy>, 2> copies_;  // a loop often holds one step as it takes the next
  std::optional<Bytes> schema_;
  Rhythm rhythm_;
  bool gone_ = false;
};

}  // namespace volstream::arena
