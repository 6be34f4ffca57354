// Finds what a write changes in a small block, without reading the block back each time.
#pragma once

#include <array>
#include <memory>

#include "store/scan.hpp"

namespace volstream::store {

// It must be told of every change to the file that it has not seen. Its memory is bounded.
class RecentBlocks {
 public:
  // A smaller write is not worth comparing with what it replaces.
  static constexpr std::size_t kMinBytes = 16;
  static constexpr std::size_t kMaxBytes = 64 << 10;

  // Calls `changed(range)` for parts of `bytes` that cover all that differs from what `read(out)` gives.
  template <class Read, class Changed>
  void compare(std::uint64_t address, ByteSpan bytes, Read read, Changed changed) {
    const Range range = Range::at(address, bytes.size());
    const auto [known_range, known] = blocks_.find(address);
    Block unseen{.size = bytes.size(), .copy = nullptr};
    Block& block = known_range == range && known->size == bytes.size() ? *known : unseen;
    const Samples samples = samples_of(bytes);
    used_bytes_ += bytes.size() + kOverheadBytes;
    if (&block != &unseen && !block.copy && all_differ(std::exchange(block.samples, samples), samples))
      return changed(Range{0, bytes.size()});

    if (!block.copy) {
      scratch_.resize(kMaxBytes);
      read(std::span(scratch_).first(bytes.size()));
    }
    const ByteSpan before = std::span(block.copy ? *block.copy : scratch_).first(bytes.size());
    bool is_volatile = false;
    for_each_difference(before, bytes, [&](Range part) {
      is_volatile = part.size() == bytes.size() && part.size() >= kMinWholeBlockBytes &&
                    all_differ(samples_of(before), samples);
      changed(part);
    });
    block.samples = samples;
    if (is_volatile) {
      block.copy.reset();
    } else if (block.copy) {
      copy_bytes(block.copy->data(), bytes);
    } else {
      block.copy = std::make_shared<Bytes>(bytes.begin(), bytes.end());
    }
    if (&block != &unseen) return;
    if (held_bytes_ > kMaxHeldBytes) clear();
    held_bytes_ += bytes.size() + kOverheadBytes;
    blocks_.assign(range, std::move(unseen));
  }

  // Follows a commit. Steps tend to write the same blocks, so there is always room for about two steps'
  // worth.
  void trim() {
    if (held_bytes_ > kSpareBytes + 2 * std::exchange(used_bytes_, 0)) clear();
  }

  void forget(Range range) { blocks_.erase(range); }
  void clear() {
    blocks_.clear();
    held_bytes_ = 0;
  }

 private:
  static constexpr std::size_t kSpareBytes = 8 << 20;
  static constexpr std::size_t kMaxHeldBytes = 64 << 20;
  static constexpr std::size_t kOverheadBytes = 192;

  using Samples = std::array<std::uint64_t, 3>;

  struct Block {
    std::size_t size = 0;  // which a block that has been cut no longer has
    Samples samples{};
    // None if its last write changed it throughout. Nor is it compared while its samples all go on changing.
    std::shared_ptr<Bytes> copy;
  };

  static Samples samples_of(ByteSpan bytes) {
    const auto at = [&](std::size_t offset) { return load<std::uint64_t>(&bytes[offset]); };
    return {at(0), at(bytes.size() / 2), at(bytes.size() - kWord)};
  }

  static bool all_differ(const Samples& before, const Samples& after) {
    return std::ranges::equal(before, after, std::not_equal_to{});
  }

  RangeMap<Block> blocks_;
  std::size_t held_bytes_ = 0;  // at most
  std::size_t used_bytes_ = 0;  // since the last commit
  Bytes scratch_;
};

}  // namespace volstream::store
