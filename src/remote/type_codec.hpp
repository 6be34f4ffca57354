// Datatypes on the wire. HDF5's own decoder trusts its input, so a type travels as plain numbers, and is made
// again through the calls that check them.
#pragma once

#include "hdf5/schema.hpp"

namespace volstream::remote {

// Remembers the types that it has seen lately.
class TypeCodec {
 public:
  explicit TypeCodec(h5::TypeCache& types) : types_(types) {}

  // Throws Fault::kUnsupported for a type past the protocol's limits.
  void encode(Encoder& out, const h5::TypePointer& type);
  h5::TypePointer decode(Decoder& in);

 private:
  h5::TypeCache& types_;
  std::map<h5::TypePointer, Encoder> encoded_;
  std::map<std::string, h5::TypePointer, std::less<>> decoded_;
};

}  // namespace volstream::remote
