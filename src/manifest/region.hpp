// A set of a dataset's elements, in an order. Data that goes with a region is dense in that order.
#pragma once

#include <array>
#include <memory_resource>

#include "base/codec.hpp"
#include "base/ranges.hpp"

namespace volstream::manifest {

using Index = std::uint64_t;
using Indices = std::span<const Index>;

inline constexpr std::size_t kMaxRank = 32;
using Coordinates = std::array<Index, kMaxRank>;

template <class T>
std::span<T> allocate(std::pmr::memory_resource& memory, std::size_t count) {
  return {static_cast<T*>(memory.allocate(count * sizeof(T) + 1, alignof(T))), count};
}

template <class T>
std::span<const T> copy_of(std::span<const T> values, std::pmr::memory_resource& memory) {
  const auto copy = allocate<T>(memory, values.size());
  std::ranges::copy(values, copy.begin());
  return copy;
}

// Throws Fault::kDamaged rather than overflow.
inline Index times(Index a, Index b) {
  Index result = 0;
  if (__builtin_mul_overflow(a, b, &result)) Decoder::malformed();
  return result;
}

inline Index product(Indices counts) {
  Index result = 1;
  for (const Index count : counts) result = times(result, count);
  return result;
}

// A view of numbers that something else owns.
struct Region {
  enum class Kind : std::uint8_t {
    kBox,   // start[rank] count[rank], in row-major order
    kGrid,  // the same, then stride[rank]
    kRuns,  // any number of (coordinates[rank] length): each runs along the last dimension
  };

  Kind kind = Kind::kBox;
  std::size_t rank = 0;
  Indices numbers;

  [[nodiscard]] bool is_regular() const { return kind != Kind::kRuns; }
  // These three are for regular regions.
  [[nodiscard]] Indices start() const { return numbers.first(rank); }
  [[nodiscard]] Indices count() const { return numbers.subspan(rank, rank); }
  [[nodiscard]] Index stride(std::size_t axis) const {
    return kind == Kind::kGrid ? numbers[2 * rank + axis] : 1;
  }

  [[nodiscard]] Index elements() const;
  // From the first index that the region has on `axis` to the last. It must not be empty.
  [[nodiscard]] Range bounds(std::size_t axis) const;
  [[nodiscard]] bool is_within(Indices dims) const;

  // Calls `visit(coordinates, length)` for each run along the last dimension, in order.
  template <class Visit>
  void for_each_run(Visit visit) const;

  void encode(Encoder& out) const {
    out.varint(static_cast<std::uint64_t>(kind));
    if (kind == Kind::kRuns) out.varint(numbers.size() / (rank + 1));
    for (const Index number : numbers) out.varint(number);
  }
  static Region decode(Decoder& in, std::size_t rank, std::pmr::memory_resource& memory);
};

// Steps `position` through the indices below `count` in row-major order. False after the last.
inline bool next_position(std::span<Index> position, Indices count) {
  for (std::size_t axis = position.size(); axis-- > 0;) {
    if (++position[axis] < count[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

// Calls `visit(range)` for each run of zeros in bytes that are 0 or 1.
template <class Visit>
void for_each_unmarked(ByteSpan bytes, Visit visit) {
  const std::string_view marks = text_of(bytes);
  for (std::size_t first = marks.find('\0'); first != std::string_view::npos;) {
    const std::size_t end = std::min(marks.find('\1', first), marks.size());
    visit(Range{first, end});
    first = marks.find('\0', end);
  }
}

inline Index flat_index(Indices coordinates, Indices dims) {
  Index index = 0;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) index = index * dims[axis] + coordinates[axis];
  return index;
}

template <class Visit>
void Region::for_each_run(Visit visit) const {
  if (kind == Kind::kRuns) {
    for (std::size_t at = 0; at < numbers.size(); at += rank + 1)
      visit(numbers.subspan(at, rank), numbers[at + rank]);
    return;
  }
  if (elements() == 0) return;
  const bool whole_rows = rank > 0 && stride(rank - 1) == 1;
  Coordinates position{};
  Coordinates coordinates{};
  do {
    for (std::size_t axis = 0; axis < rank; ++axis)
      coordinates[axis] = start()[axis] + position[axis] * stride(axis);
    visit(Indices(coordinates.data(), rank), whole_rows ? count()[rank - 1] : 1);
  } while (next_position({position.data(), rank - (whole_rows ? 1 : 0)}, count()));
}

// Builds the numbers of a region of runs, and joins a run to the one before where they touch.
class RunList {
 public:
  explicit RunList(std::size_t rank) : rank_(rank) {}

  // The run starts at `coordinates`, except that its last is `first`.
  void add(Indices coordinates, Index first, Index length);
  [[nodiscard]] Region region() const {
    return {.kind = Region::Kind::kRuns, .rank = rank_, .numbers = numbers_};
  }

 private:
  std::size_t rank_;
  std::vector<Index> numbers_;
};

}  // namespace volstream::manifest
