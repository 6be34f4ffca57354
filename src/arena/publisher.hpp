// The writer's side of the arena: builds each step's message, and decides when its blocks are used again.
#pragma once

#include <deque>

#include "arena/allocator.hpp"
#include "arena/server.hpp"
#include "arena/spill.hpp"

namespace volstream::arena {

// For one thread at a time, except where noted. No call but the two waits depends on a subscriber.
class Publisher {
 public:
  struct Settings {
    std::string proof_path;
    std::uint64_t arena_bytes = 0;
    std::uint64_t next_step = 0;
    // Set for a stream with no file, whose unread steps go to a scratch file there.
    std::optional<std::string> spill_folder;
    std::uint64_t spill_bytes = 0;
    std::function<Bytes()> schema;
  };

  // Where in the step's message some bytes are.
  struct Room {
    std::uint64_t offset;
    std::byte* data;
  };

  // How far subscribers must get before the writer may go on.
  struct Goal {
    std::uint64_t acknowledged = 0;
    std::uint64_t read = 0;
    bool blocks = false;  // the policy is Block
  };

  explicit Publisher(Settings settings);

  [[nodiscard]] const std::string& socket_name() const { return server_->name(); }
  void set_policy(Policy policy, std::uint64_t reserve_steps);

  // Fixes who the step is for. Must precede its first bytes and publish(), and may be repeated.
  void begin_step() {
    if (!begun_) start_step();
  }
  // These change only in begin_step(), and then the version does too.
  [[nodiscard]] const Peers& audience() const { return audience_; }
  [[nodiscard]] std::uint64_t audience_version() const { return audience_version_; }

  // Room at the end of the message, to be filled before the next call. Nothing if the arena has none and the
  // stream has a file, from which subscribers then read.
  std::optional<Room> extend(std::size_t size) {
    const std::uint64_t offset = round_up(size_, size < 4 * kLine ? alignof(std::max_align_t) : kLine);
    if (offset + size > limit_) return extend_elsewhere(size);
    size_ = offset + size;
    return Room{.offset = offset, .data = memory_.bytes().data() + (offset + shift_)};
  }
  // The same with a copy, which returns the offset.
  std::optional<std::uint64_t> append(ByteSpan bytes);

  // Ends the message with its descriptor. This is all of publishing that can fail.
  void seal(ByteSpan descriptor);
  // Tells subscribers that the step is committed, whether or not it was sealed.
  void publish(std::uint64_t wall_time_ns) noexcept;
  // Forgets the message, so that the step can be written again.
  void abandon();
  // Tells subscribers that the stream has ended, rather than broken off, and ends other threads' waits.
  void close();

  bool has_readers();

  // What the policy and the spill's bound ask the writer to wait for now, if anything.
  std::optional<Goal> unmet_goal();
  // These two may be called from any thread.
  bool wait_for(Goal goal, const Deadline& deadline);
  bool wait_for_subscribers(std::uint64_t count, const Deadline& deadline);

 private:
  struct Held {
    std::uint64_t step;
    std::uint64_t table;
    Range block;              // the last
    std::vector<Range> more;  // the others, which a small step does not have
  };

  [[nodiscard]] Header& header() const { return memory_.at<Header>(0); }
  [[nodiscard]] Slot& slot(std::uint64_t step) const {
    return memory_.at<Slot>(sizeof(Header) + (step & (slots_ - 1)) * sizeof(Slot));
  }

  void start_step();
  std::optional<Room> extend_elsewhere(std::size_t size);
  bool open_block(std::uint64_t size);
  void close_block();
  std::optional<Range> take(std::uint64_t size);
  void reclaim(std::size_t evict);
  void spill_parts(std::span<const Part> parts, std::uint64_t size) const;
  void spill_open_message();
  void flush_bounce();
  void give_back(const Held& held);
  void reset_message();

  std::uint64_t slots_;
  std::uint64_t spill_bytes_;
  Fd read_only_;
  Mapping memory_;
  Allocator allocator_;
  std::uint64_t prefaulted_ = 0;
  std::optional<SpillWriter> spill_;
  Policy policy_ = Policy::kSpill;
  std::uint64_t reserve_steps_ = 0;

  Peers peers_;
  std::uint64_t peers_version_ = 0;
  Peers audience_;
  std::uint64_t audience_version_ = 0;

  std::deque<Held> queue_;     // published, oldest first
  std::vector<Held> retired_;  // out of the ring, but pinned
  std::vector<std::uint64_t> pins_;
  std::uint64_t taken_since_reclaim_ = 0;
  std::uint64_t expected_size_ = 0;

  // The open step.
  std::uint64_t step_;
  bool begun_ = false;
  std::uint64_t size_ = 0;   // of its message
  std::uint64_t limit_ = 0;  // where in the message the last block ends
  std::uint64_t shift_ = 0;  // from offsets in the message to offsets in that block
  std::vector<Part> parts_;
  std::vector<Range> blocks_;
  std::optional<std::uint64_t> table_;
  bool spilling_ = false;  // the message is going straight to the spill
  Bytes bounce_;           // its last bytes, on their way there

  std::unique_ptr<Server> server_;  // last, so that its thread stops first
};

}  // namespace volstream::arena
