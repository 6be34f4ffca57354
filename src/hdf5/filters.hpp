// A filter pipeline outside a file: as plain numbers, and run on one chunk at a time.
#pragma once

#include "hdf5/deflate.hpp"
#include "hdf5/space.hpp"
#include "hdf5/type.hpp"

namespace volstream::h5 {

struct Filter {
  H5Z_filter_t id = 0;
  unsigned flags = 0;
  std::vector<unsigned> parameters;
  // The process that listed it lacks it, so a dataset made there stores these parameters as they are.
  bool was_missing = false;
};

// As varints: (id flags count parameter*)*. In flags, 1 is H5Z_FLAG_OPTIONAL and 2 is `was_missing`.
Bytes encode_filters(std::span<const Filter> filters);
Bytes encode_filters(hid_t creation);
// A creation list with those filters. Throws Fault::kDamaged for malformed bytes, and Fault::kUnsupported if
// a filter is not installed here.
Id decode_filters(ByteSpan filters);
// Throws the same, and also if a filter can only decompress.
void check_filters(ByteSpan filters);
// Empty for any other pipeline.
std::optional<Deflate> as_deflate(ByteSpan filters, std::size_t element_size);

// One chunk as it is stored. Empty if it has never been written, or cannot be found.
Bytes read_chunk(hid_t dataset, Indices origin, std::uint32_t& filter_mask);

// No public call runs a pipeline, so this has a dataset of one chunk in memory.
class ChunkCodec {
 public:
  // Creating a dataset lets each filter rewrite its parameters. `are_set_up` says that these have been
  // through that already, as a stored dataset's have.
  ChunkCodec(TypePointer type, ByteSpan filters, bool are_set_up, Indices chunk_dims);

  void decode(std::uint32_t filter_mask, ByteSpan chunk, std::byte* out);
  Bytes encode(const std::byte* values, std::uint32_t& filter_mask);

 private:
  void create(ByteSpan filters, Indices chunk_dims);
  void create();

  TypePointer type_;
  std::size_t chunk_bytes_;
  std::optional<Deflate> deflate_;
  Id creation_;
  Id access_;
  Id space_;
  Id file_;
  Id dataset_;
  std::optional<std::uint32_t> filter_mask_;  // of the chunk in the dataset
};

// Keeps the codecs that were used lately.
class ChunkCodecs {
 public:
  ChunkCodec& find(const TypePointer& type, ByteSpan filters, bool are_set_up, Indices chunk_dims);

 private:
  std::map<std::tuple<const Type*, Bytes, bool, std::vector<Index>>, ChunkCodec> codecs_;
};

}  // namespace volstream::h5
