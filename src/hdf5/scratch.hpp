// Work that HDF5 does only on the way into or out of a dataset, done on one in memory.
#pragma once

#include "hdf5/space.hpp"
#include "hdf5/type.hpp"

namespace volstream::h5 {

// What a dataset of `type` would hold after `count` dense elements were written with `transfer`, flattened.
Bytes values_as_stored(const Type& type, hid_t memory_type, hid_t transfer, const void* elements,
                       Index count);

// The selection that H5Pset_dataset_io_hyperslab_selection put in a transfer list, which has no getter.
Id selection_in_transfer_list(hid_t transfer, const Extent& extent);

// Runs chunks back through their filters.
class ChunkDecoder {
 public:
  // `codec` is H5Pencode's form of the creation list as the application made it. HDF5's own copy will not do,
  // since some filters rewrite their parameters each time a dataset is created.
  ChunkDecoder(TypePointer type, ByteSpan codec);

  void decode(std::uint32_t filter_mask, ByteSpan chunk, Indices chunk_dims, std::byte* out);

 private:
  TypePointer type_;
  Id creation_;
  Id file_;
  Id dataset_;
  std::uint32_t filter_mask_ = 0;
};

}  // namespace volstream::h5
