// The lists of pieces in which HDF5 reads and writes a parallel file.
#pragma once

#include "driver/medium.hpp"

namespace volstream::driver {

// As the driver's callbacks take it.
template <class Byte>
struct Pieces {
  std::uint32_t count;
  const H5FD_mem_t* types;
  const haddr_t* addresses;
  const std::size_t* sizes;
  Byte* const* buffers;
};

void read_pieces(Medium& medium, const Pieces<void>& pieces);
// Small pieces that follow each other in the file go in one write.
void write_pieces(Medium& medium, const Pieces<const void>& pieces);

}  // namespace volstream::driver
