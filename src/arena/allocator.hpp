// Hands out the blocks of the arena. Only the writer sees this state.
#pragma once

#include <optional>
#include <vector>

#include "base/ranges.hpp"

namespace volstream::arena {

// First fit from the low end, so the same few blocks are used again and again and stay warm. Blocks are
// mostly freed in the order in which they were taken, which keeps the free list very short.
class Allocator {
 public:
  explicit Allocator(Range space) : free_{space} {}

  std::optional<Range> take(std::uint64_t size) {
    const auto fit = std::ranges::find_if(free_, [&](Range range) { return range.size() >= size; });
    if (fit == free_.end()) return std::nullopt;
    const Range block = Range::at(fit->begin, size);
    fit->begin = block.end;
    if (fit->empty()) free_.erase(fit);
    used_ += size;
    return block;
  }

  void give_back(Range block) {
    if (block.empty()) return;
    used_ -= block.size();
    const auto after = std::ranges::lower_bound(free_, block.end, {}, &Range::begin);
    const bool joins_after = after != free_.end() && after->begin == block.end;
    if (after != free_.begin() && std::prev(after)->end == block.begin) {
      std::prev(after)->end = joins_after ? after->end : block.end;
      if (joins_after) free_.erase(after);
    } else if (joins_after) {
      after->begin = block.begin;
    } else {
      free_.insert(after, block);
    }
  }

  [[nodiscard]] std::uint64_t used() const { return used_; }

 private:
  std::vector<Range> free_;  // ascending, and never adjacent
  std::uint64_t used_ = 0;
};

}  // namespace volstream::arena
