#include "manifest/region.hpp"

namespace volstream::manifest {
namespace {

// No index is larger, so sums of two cannot overflow.
constexpr Index kMaxIndex = (Index{1} << 63U) - 1;

}  // namespace

Index Region::elements() const {
  if (is_regular()) return product(count());
  Index total = 0;
  for (std::size_t at = rank; at < numbers.size(); at += rank + 1) {
    if (__builtin_add_overflow(total, numbers[at], &total)) Decoder::malformed();
  }
  return total;
}

Range Region::bounds(std::size_t axis) const {
  if (is_regular()) return Range::at(start()[axis], (count()[axis] - 1) * stride(axis) + 1);
  Range range{kMaxIndex, 0};
  for_each_run([&](Indices coordinates, Index length) {
    range.begin = std::min(range.begin, coordinates[axis]);
    range.end = std::max(range.end, coordinates[axis] + (axis + 1 == rank ? length : 1));
  });
  return range;
}

bool Region::is_within(Indices dims) const {
  for (std::size_t axis = 0; axis < rank; ++axis) {
    if (bounds(axis).end > dims[axis]) return false;
  }
  return true;
}

Region Region::decode(Decoder& in, std::size_t rank, std::pmr::memory_resource& memory) {
  const auto kind =
      static_cast<Kind>(in.at_most(static_cast<std::uint64_t>(rank == 0 ? Kind::kBox : Kind::kRuns)));
  const std::size_t size =
      kind == Kind::kRuns ? in.count() * (rank + 1) : (kind == Kind::kBox ? 2 : 3) * rank;
  if (size > in.rest().size()) Decoder::malformed();
  const auto numbers = allocate<Index>(memory, size);
  for (Index& number : numbers) number = in.at_most(kMaxIndex);
  const Region region{.kind = kind, .rank = rank, .numbers = numbers};
  for (std::size_t axis = 0; kind == Kind::kGrid && axis < rank; ++axis) {
    if (region.stride(axis) == 0 || times(region.count()[axis], region.stride(axis)) > kMaxIndex)
      Decoder::malformed();
  }
  if (region.elements() == 0) Decoder::malformed();
  return region;
}

void RunList::add(Indices coordinates, Index first, Index length) {
  const Indices row = coordinates.first(rank_ - 1);
  if (!numbers_.empty()) {
    const auto last = std::span(numbers_).last(rank_ + 1);
    if (last[rank_ - 1] + last[rank_] == first && std::ranges::equal(row, last.first(rank_ - 1))) {
      last[rank_] += length;
      return;
    }
  }
  numbers_.insert(numbers_.end(), row.begin(), row.end());
  numbers_.push_back(first);
  numbers_.push_back(length);
}

}  // namespace volstream::manifest
