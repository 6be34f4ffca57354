// Copying between two arrays of any layout.
#pragma once

#include "manifest/region.hpp"

namespace volstream::subscriber {

using manifest::Coordinates;
using manifest::Index;
using manifest::Indices;
using manifest::Region;

// Where a regular region lies inside the dense array of a larger one, in elements.
struct Placement {
  Index offset = 0;
  Coordinates pitch{};

  // Every element of `inner` must be in `outer`.
  static Placement of(const Region& inner, const Region& outer);
  static Placement dense(const Region& region) { return of(region, region); }

  [[nodiscard]] bool is_contiguous(Indices count) const;
};

// Copies `count` elements of `size` bytes. With no `from`, it writes zeros.
void copy_strided(std::byte* to, const Placement& to_place, const std::byte* from,
                  const Placement& from_place, Indices count, std::size_t size);

}  // namespace volstream::subscriber
