// Between HDF5's dataspaces and regions.
#pragma once

#include <optional>

#include "hdf5/handle.hpp"
#include "manifest/region.hpp"

namespace volstream::h5 {

using manifest::Index;
using manifest::Indices;
using manifest::Region;

static_assert(std::is_same_v<hsize_t, Index> && H5S_MAX_RANK == manifest::kMaxRank);

struct Extent {
  bool is_null = false;
  std::vector<Index> dims;
  std::vector<Index> max_dims;

  static Extent of(hid_t space);
  [[nodiscard]] Id space() const;
  [[nodiscard]] Index elements() const { return is_null ? 0 : manifest::product(dims); }
  bool operator==(const Extent&) const = default;
};

// Such as "(3, 4)".
std::string describe(Indices dims);

Id vector_space(Index count);

// A selection that is one strided grid of blocks.
struct Hyperslab {
  manifest::Coordinates stride{};
  manifest::Coordinates count{};
  manifest::Coordinates block{};

  // Nothing for any other selection.
  static std::optional<Hyperslab> of(hid_t space);
};

// Holds the numbers of one region at a time.
class RegionBuffer {
 public:
  Region box(Indices start, Indices count);
  Region whole(Indices dims);
  // The selection, in the order in which HDF5 transfers it. Nothing if it is empty.
  std::optional<Region> selection_of(hid_t space);

 private:
  Region runs_of(hid_t space);

  std::array<Index, 3 * manifest::kMaxRank> numbers_{};
  std::optional<manifest::RunList> runs_;
};

// Reads regions of one dataset, whose extent stays as it is. It keeps its dataspaces from one to the next.
class RegionReader {
 public:
  // In the region's order, as `type`.
  void read(hid_t dataset, hid_t type, std::size_t element_size, const Region& region, std::byte* out);

 private:
  hid_t memory_space(Indices count);

  Id file_space_;
  Id memory_space_;
  std::vector<Index> memory_dims_;
};

}  // namespace volstream::h5
