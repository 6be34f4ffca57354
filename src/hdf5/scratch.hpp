// Work that HDF5 does only on the way into or out of a dataset, done on one in memory.
#pragma once

#include "hdf5/space.hpp"
#include "hdf5/type.hpp"

namespace volstream::h5 {

Id scratch_file();

// What a dataset of `type` would hold after `count` dense elements were written with `transfer`, flattened.
Bytes values_as_stored(const Type& type, hid_t memory_type, hid_t transfer, const void* elements,
                       Index count);

// The selection that H5Pset_dataset_io_hyperslab_selection put in a transfer list, which has no getter.
Id selection_in_transfer_list(hid_t transfer, const Extent& extent);

}  // namespace volstream::h5
