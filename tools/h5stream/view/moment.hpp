// A stream at one step, as an HDF5 file.
#pragma once

#include <map>
#include <optional>

#include "hdf5/space.hpp"

namespace volstream::view {

using h5::Index;

struct Moment {
  hid_t file = H5I_INVALID_HID;  // not owned
  std::optional<std::uint64_t> wall_time_ns;
  std::vector<std::uint64_t> logical_ids;
  // For each dataset that the step wrote, the far corner of its last write.
  std::map<std::string, std::vector<Index>> written;
};

}  // namespace volstream::view
