// Cutting a picture or a curve down to the pixels that will show it.
//
// An answer is eight float64 numbers and then the values, in this machine's byte order:
//
//   rows columns row_bin column_bin is_sampled min max positive_min
//
// A value stands for row_bin x column_bin elements, or fewer at the far edges. The last three are over the
// finite values, and NaN if there is none.
#pragma once

#include "slab.hpp"

namespace volstream::view {

inline constexpr h5::Index kMaxPixels = 8192;  // along one axis

// A slab with more elements than this is not read whole: one element stands for each bin.
inline constexpr h5::Index kMaxBinnedElements = h5::Index{1} << 25U;

enum class Binning : std::uint8_t { kMean, kMax };

bool can_plot(hid_t type);

// For a slab with two axes: at most rows x columns of float32. NaN is left out of a bin.
std::string reduce_image(const Object& dataset, Slab slab, h5::Index rows, h5::Index columns,
                         Binning binning);

// For a slab with one axis: at most that many pairs of float64, an index and its value, as one row. Each bin
// gives its least and its greatest, so no spike is lost.
std::string reduce_line(const Object& dataset, Slab slab, h5::Index points);

}  // namespace volstream::view
