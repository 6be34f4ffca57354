// A consumer group's ledger: which steps have been given out, and which of those are not finished.
//
// It is a file in /dev/shm, private to one user, so it outlasts its members and the writer but not the host.
// Integers are native.
//
//   ledger = Heading Claim*
//
// Every lock on it is the kernel's, so a death frees it. Byte 0 guards the contents. Members share byte 1.
// Whoever has the step of claim i holds byte 2 + i, so a claim with no lock is a step that a member has left.
#pragma once

#include <functional>
#include <optional>

#include "arena/layout.hpp"
#include "base/process.hpp"

namespace volstream::subscriber {

// Differs between the threads of all processes and hosts.
std::uint64_t this_thread_id();

// One member's view. For one thread at a time.
class Group {
 public:
  struct Offer {
    std::uint64_t step = 0;                // for this member to ask for; it may not be committed yet
    bool was_left = false;                 // by another member
    std::uint64_t oldest = arena::kNever;  // that any member may still need
    std::uint64_t fresh = 0;               // the first that has never been given out
    std::uint64_t untold = 0;              // steps given up since the last that was given out
    bool may_change = false;               // a member on another thread has a step, and may yet leave it
  };

  // The end of the ledger's heading.
  struct Front {
    std::uint64_t fresh = 0;
    std::uint64_t untold = 0;
  };

  // Is given the oldest step that the group needs, or nothing if it is new, and returns where it starts then.
  // No other member moves meanwhile.
  using Start = std::function<std::uint64_t(std::optional<std::uint64_t>)>;

  Group(const std::string& path, std::uint64_t stream, const std::string& name, const Start& start);

  [[nodiscard]] std::uint64_t stream() const { return stream_; }
  Offer look(std::uint64_t thread);
  // Takes `step`, which is the offered one or, skipping, a later one. Returns how many steps the group missed
  // just before it, or nothing if another member was quicker.
  std::optional<std::uint64_t> claim(const Offer& offer, std::uint64_t step, std::uint64_t thread);
  // Gives up this member's step, and those before `step` that have not been given out.
  void skip_to(std::uint64_t step);
  // These two end this member's claim, if it has one. After leave(), another member is given the step.
  void finish();
  void leave();

 private:
  struct Claim {
    std::uint64_t tag = 0;  // the step plus one; 0 in an unused claim
    std::uint64_t thread = 0;
    std::uint64_t missed = 0;  // the count stays with the step, so no member's death loses it
  };

  class Turn;

  [[nodiscard]] bool is_left(std::size_t index) const;
  void write_front(Front front) const;
  void write_claim(std::size_t index, Claim claim) const;

  std::uint64_t stream_;
  std::string file_;
  Fd fd_;
  std::optional<std::size_t> own_;
  // As read at the start of the last turn.
  Front front_;
  std::vector<Claim> claims_;
};

}  // namespace volstream::subscriber
