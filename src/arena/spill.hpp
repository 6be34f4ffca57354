// The scratch file in which a stream with no file keeps the steps that have left the arena unread.
//
// It is a queue of frames, each a Frame and then a message, between the arena's spill_begin and spill_end.
// Those offsets only grow. The file is sparse: offsets wrap at a fixed size, and what was read is punched
// out.
#pragma once

#include <deque>
#include <functional>
#include <optional>

#include "arena/layout.hpp"
#include "base/process.hpp"

namespace volstream::arena {

struct Frame {
  std::uint64_t tag;
  std::uint64_t size;
  std::uint64_t descriptor_size;
};

class SpillWriter {
 public:
  SpillWriter(const std::string& folder, Header& header);

  [[nodiscard]] const Fd& read_only() const { return read_only_; }

  // Writes part of the next frame's message.
  void write(std::uint64_t offset, ByteSpan bytes) const;
  // Completes that frame and lets subscribers see it.
  void finish(std::uint64_t step, std::uint64_t size, std::uint64_t descriptor_size);
  // Frees the frames of steps before `step`.
  void trim(std::uint64_t step);

  // The step up to which frames must be freed for the rest to fit in `bytes`.
  [[nodiscard]] std::uint64_t step_that_fits(std::uint64_t bytes) const;

 private:
  // Consecutive frames, freed together.
  struct Stretch {
    std::uint64_t begin;
    std::uint64_t end;
    std::uint64_t next_step;
  };

  std::string name_;
  Fd fd_;
  Fd read_only_;
  Header& header_;
  std::uint64_t end_ = 0;
  std::deque<Stretch> stretches_;
};

// Finds `step` in the frames from `offset` on, reads its message into `room(size)` and moves `offset` past
// it. Nothing if it is not there.
std::optional<Frame> read_spilled(const Fd& spill, const Header& header, std::uint64_t step,
                                  std::uint64_t& offset, const std::function<MutableSpan(std::size_t)>& room);

}  // namespace volstream::arena
