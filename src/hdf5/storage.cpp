#include "hdf5/storage.hpp"

namespace volstream::h5 {
namespace {

// After HDF5's own: bzip2, LZF, Blosc, LZ4, bitshuffle and Zstandard, by their registered ids.
constexpr std::array<H5Z_filter_t, 10> kLossless{H5Z_FILTER_DEFLATE,
                                                 H5Z_FILTER_SHUFFLE,
                                                 H5Z_FILTER_FLETCHER32,
                                                 H5Z_FILTER_SZIP,
                                                 307,
                                                 32000,
                                                 32001,
                                                 32004,
                                                 32008,
                                                 32015};

}  // namespace

Storage Storage::of(hid_t creation) {
  constexpr const char* kInspecting = "cannot inspect a dataset's creation list";
  Storage storage;
  storage.layout = check(H5Pget_layout(creation), kInspecting);
  storage.elsewhere = storage.layout == H5D_VIRTUAL || H5Pget_external_count(creation) > 0;
  if (storage.layout != H5D_CHUNKED) return storage;
  storage.chunk.resize(manifest::kMaxRank);
  storage.chunk.resize(
      std::size_t(check(H5Pget_chunk(creation, manifest::kMaxRank, storage.chunk.data()), kInspecting)));
  unsigned options = 0;
  check(H5Pget_chunk_opts(creation, &options), kInspecting);
  storage.plain_edges = (options & H5D_CHUNK_DONT_FILTER_PARTIAL_CHUNKS) != 0;
  for (int index = check(H5Pget_nfilters(creation), kInspecting); index-- > 0;) {
    const H5Z_filter_t filter =
        H5Pget_filter2(creation, unsigned(index), nullptr, nullptr, nullptr, 0, nullptr, nullptr);
    storage.filtered = true;
    storage.lossy |= std::ranges::count(kLossless, filter) == 0;
  }
  return storage;
}

}  // namespace volstream::h5
