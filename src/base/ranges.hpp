// Sets and maps of half-open byte ranges.
#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <limits>
#include <map>
#include <span>
#include <utility>
#include <variant>

namespace volstream {

struct Range {
  std::uint64_t begin = 0;
  std::uint64_t end = 0;

  static Range at(std::uint64_t begin, std::uint64_t size) { return {begin, begin + size}; }
  static Range from(std::uint64_t begin) { return {begin, std::numeric_limits<std::uint64_t>::max()}; }

  [[nodiscard]] bool empty() const { return end <= begin; }
  [[nodiscard]] std::uint64_t size() const { return empty() ? 0 : end - begin; }
  Range operator&(Range other) const { return {std::max(begin, other.begin), std::min(end, other.end)}; }
  bool operator==(const Range&) const = default;
};

// The `part` of a buffer that holds the bytes from `origin` on.
template <class Byte>
std::span<Byte> slice(std::span<Byte> buffer, std::uint64_t origin, Range part) {
  return buffer.subspan(part.begin - origin, part.size());
}

constexpr std::uint64_t round_up(std::uint64_t value, std::uint64_t unit) {
  return (value + unit - 1) / unit * unit;
}

// The whole units that `range` holds.
inline Range aligned_within(Range range, std::uint64_t unit) {
  return {round_up(range.begin, unit), range.end / unit * unit};
}

// Cuts `range` at every multiple of `unit`.
template <class Visit>
void for_each_aligned(Range range, std::uint64_t unit, Visit visit) {
  while (!range.empty()) {
    const Range piece = range & Range::at(range.begin / unit * unit, unit);
    visit(piece);
    range.begin = piece.end;
  }
}

// Disjoint ranges, each with a value. Cutting a range copies its value to both pieces.
template <class Value>
class RangeMap {
 public:
  struct Entry {
    std::uint64_t end;
    [[no_unique_address]] Value value;
  };

  void assign(Range range, Value value) {
    if (range.empty()) return;
    auto at = first_ending_after(entries_, range.begin);
    if (at != entries_.end() && at->first == range.begin && can_grow(at, range.end)) {
      at->second = {range.end, std::move(value)};
      return;
    }
    entries_.emplace_hint(cut(at, range), range.begin, Entry{range.end, std::move(value)});
  }

  void erase(Range range) {
    if (!range.empty()) cut(first_ending_after(entries_, range.begin), range);
  }

  template <class Predicate>
  void erase_if(Predicate predicate) {
    std::erase_if(entries_, [&](const auto& entry) { return predicate(entry.second.value); });
  }

  // Walks `range` in order: `inside(part, value)` where it is mapped and `outside(part)` where it is not.
  template <class Inside, class Outside>
  void walk(Range range, Inside inside, const Outside& outside) const {
    if (range.empty()) return;
    std::uint64_t done = range.begin;
    for (auto at = first_ending_after(entries_, done); at != entries_.end() && at->first < range.end; ++at) {
      const Range part = Range{at->first, at->second.end} & range;
      if (done < part.begin) outside(Range{done, part.begin});
      inside(part, at->second.value);
      done = part.end;
    }
    if (done < range.end) outside(Range{done, range.end});
  }

  template <class Inside>
  void for_each(Range range, Inside inside) const {
    walk(range, inside, [](Range) {});
  }

  template <class Outside>
  void for_each_gap(Range range, Outside outside) const {
    walk(range, [](Range, const Value&) {}, outside);
  }

  [[nodiscard]] bool overlaps(Range range) const {
    if (range.empty()) return false;
    const auto at = first_ending_after(entries_, range.begin);
    return at != entries_.end() && at->first < range.end;
  }

  // The whole entry that holds `address`, or an empty range and null.
  std::pair<Range, Value*> find(std::uint64_t address) {
    const auto at = first_ending_after(entries_, address);
    if (at == entries_.end() || at->first > address) return {};
    return {{at->first, at->second.end}, &at->second.value};
  }

  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  void clear() { entries_.clear(); }

 protected:
  using Entries = std::map<std::uint64_t, Entry>;

  template <class Map>
  static auto first_ending_after(Map& entries, std::uint64_t address) {
    auto at = entries.upper_bound(address);
    if (at != entries.begin() && std::prev(at)->second.end > address) --at;
    return at;
  }

  [[nodiscard]] bool can_grow(typename Entries::const_iterator at, std::uint64_t end) const {
    if (end <= at->second.end) return end == at->second.end;
    const auto next = std::next(at);
    return next == entries_.end() || next->first >= end;
  }

  // Returns the first entry after `range`.
  typename Entries::iterator cut(typename Entries::iterator at, Range range) {
    while (at != entries_.end() && at->first < range.end) {
      if (at->first < range.begin) {
        if (at->second.end > range.end) entries_.emplace_hint(std::next(at), range.end, at->second);
        at++->second.end = range.begin;
      } else if (at->second.end > range.end) {
        auto node = entries_.extract(at++);
        node.key() = range.end;
        return entries_.insert(at, std::move(node));
      } else {
        at = entries_.erase(at);
      }
    }
    return at;
  }

  Entries entries_;
};

// Ranges that touch are joined.
class RangeSet : private RangeMap<std::monostate> {
 public:
  using RangeMap::clear;
  using RangeMap::empty;
  using RangeMap::erase;
  using RangeMap::for_each_gap;
  using RangeMap::overlaps;
  using RangeMap::size;

  void insert(Range range) {
    if (range.empty()) return;
    if (range.begin > 0) {
      if (const auto [before, found] = find(range.begin - 1); found != nullptr) range.begin = before.begin;
    }
    if (const auto [after, found] = find(range.end); found != nullptr) range.end = after.end;
    assign(range, {});
  }

  template <class Inside, class Outside>
  void walk(Range range, Inside inside, Outside outside) const {
    RangeMap::walk(range, [&](Range part, std::monostate) { inside(part); }, outside);
  }

  template <class Inside>
  void for_each(Range range, Inside inside) const {
    walk(range, inside, [](Range) {});
  }

  template <class Inside>
  void for_each(Inside inside) const {
    for_each(Range::from(0), inside);
  }
};

}  // namespace volstream
