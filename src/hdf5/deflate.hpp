// The commonest filter pipeline, deflate after an optional shuffle. This runs it on zlib-ng, which is over
// twice as fast as the zlib that HDF5 is usually built with. Either reads what the other wrote.
#pragma once

#include "base/codec.hpp"

namespace volstream::h5 {

struct Deflate {
  unsigned level = 0;
  std::size_t shuffled_bytes = 1;  // the size of an element, or 1 with no shuffle

  // False unless `chunk` is whole and fills `out` exactly.
  [[nodiscard]] bool decode(ByteSpan chunk, MutableSpan out) const;
  [[nodiscard]] Bytes encode(ByteSpan values) const;
};

}  // namespace volstream::h5
