#include "subscriber/strided.hpp"

namespace volstream::subscriber {
namespace {

// A fixed size turns each copy into one move.
template <std::size_t kSize>
void copy_row(std::byte* to, std::size_t to_step, const std::byte* from, std::size_t from_step, Index count) {
  for (Index index = 0; index < count; ++index)
    std::memcpy(to + index * to_step, from + index * from_step, kSize);
}

void copy_row(std::byte* to, std::size_t to_step, const std::byte* from, std::size_t from_step, Index count,
              std::size_t size) {
  switch (from == nullptr ? 0 : size) {
    case 1:
      return copy_row<1>(to, to_step, from, from_step, count);
    case 2:
      return copy_row<2>(to, to_step, from, from_step, count);
    case 4:
      return copy_row<4>(to, to_step, from, from_step, count);
    case 8:
      return copy_row<8>(to, to_step, from, from_step, count);
    case 0:
      for (Index index = 0; index < count; ++index) std::memset(to + index * to_step, 0, size);
      return;
    default:
      for (Index index = 0; index < count; ++index)
        std::memcpy(to + index * to_step, from + index * from_step, size);
  }
}

}  // namespace

Placement Placement::of(const Region& inner, const Region& outer) {
  Placement place;
  Index pitch = 1;
  for (std::size_t axis = outer.rank; axis-- > 0; pitch *= outer.count()[axis]) {
    place.offset += (inner.start()[axis] - outer.start()[axis]) / outer.stride(axis) * pitch;
    place.pitch[axis] = inner.stride(axis) / outer.stride(axis) * pitch;
  }
  return place;
}

bool Placement::is_contiguous(Indices count) const {
  Index dense = 1;
  for (std::size_t axis = count.size(); axis-- > 0; dense *= count[axis]) {
    if (count[axis] != 1 && pitch[axis] != dense) return false;
  }
  return true;
}

void copy_strided(std::byte* to, const Placement& to_place, const std::byte* from,
                  const Placement& from_place, Indices count, std::size_t size) {
  // The last axes, as far as they are contiguous on both sides, are one large element.
  Index run = 1;
  std::size_t rank = count.size();
  while (rank > 0 &&
         (count[rank - 1] == 1 || (to_place.pitch[rank - 1] == run && from_place.pitch[rank - 1] == run))) {
    run *= count[--rank];
  }
  const std::size_t outer = rank == 0 ? 0 : rank - 1;
  Coordinates position{};
  do {
    Index to_index = to_place.offset;
    Index from_index = from_place.offset;
    for (std::size_t axis = 0; axis < outer; ++axis) {
      to_index += position[axis] * to_place.pitch[axis];
      from_index += position[axis] * from_place.pitch[axis];
    }
    copy_row(to + to_index * size, to_place.pitch[outer] * size,
             from == nullptr ? nullptr : from + from_index * size, from_place.pitch[outer] * size,
             rank == 0 ? 1 : count[outer], run * size);
  } while (manifest::next_position({position.data(), outer}, count));
}

}  // namespace volstream::subscriber
