// Steps usually touch the same objects in the same order, and after a pause none of them is in the cache.
// This remembers the order, and fetches each object shortly before its turn.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace volstream {

// Addresses are never dereferenced, so they may be stale.
template <std::size_t kAddresses>
class Lookahead {
 public:
  using Addresses = std::array<const void*, kAddresses>;

  // Turns count up from 0 in each step.
  void visit(std::size_t turn, const Addresses& addresses) {
    if (turn + kDistance < order_.size()) {
      for (const void* address : order_[turn + kDistance]) __builtin_prefetch(address);
    }
    if (turn < order_.size()) {
      order_[turn] = addresses;
    } else if (turn == order_.size() && turn < kMaxTurns) {
      order_.push_back(addresses);
    }
  }

 private:
  static constexpr std::size_t kDistance = 4;
  static constexpr std::size_t kMaxTurns = 16384;

  std::vector<Addresses> order_;
};

}  // namespace volstream
