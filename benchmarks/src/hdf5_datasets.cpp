#include "hdf5_datasets.hpp"

#include <algorithm>
#include <array>

namespace bench {
namespace {

using Extent = std::array<hsize_t, 2>;

// Small rows share a chunk, so that most steps leave the chunk index alone. A flush writes the whole chunk,
// so it is no larger than a page.
constexpr std::size_t kChunkBytes = 4096;

hsize_t rows_per_chunk(const Workload& workload) {
  return std::max<hsize_t>(1, kChunkBytes / workload.variable_bytes);
}

Handle create_rewritten(hid_t file, const Workload& workload, const std::string& name) {
  const hsize_t elements = workload.variable_elements();
  const Handle space(workload.scalar() ? H5Screate(H5S_SCALAR) : H5Screate_simple(1, &elements, nullptr),
                     "H5Screate");
  return {
      H5Dcreate2(file, name.c_str(), H5T_NATIVE_FLOAT, space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
      "H5Dcreate2"};
}

}  // namespace

// Both spaces have the same rank, which lets HDF5 copy a row without iterating over a selection.
Row::Row(const Workload& workload)
    : elements_(workload.variable_elements()),
      memory_space_(H5Screate_simple(2, Extent{1, elements_}.data(), nullptr), "H5Screate_simple"),
      file_space_(H5Scopy(memory_space_.get()), "H5Scopy") {}

void Row::select(hsize_t row, hsize_t rows) {
  check(H5Sset_extent_simple(file_space(), 2, Extent{rows, elements_}.data(), nullptr),
        "H5Sset_extent_simple");
  check(H5Sselect_hyperslab(file_space(), H5S_SELECT_SET, Extent{row, 0}.data(), nullptr,
                            Extent{1, elements_}.data(), nullptr),
        "H5Sselect_hyperslab");
}

Handle appended_access_list(const Workload& workload) {
  Handle dapl(H5Pcreate(H5P_DATASET_ACCESS), "H5Pcreate");
  // A row that fills a chunk gains only a copy from the cache. Smaller rows need just their current chunk.
  const std::size_t slots = rows_per_chunk(workload) > 1 ? 1 : 0;
  check(H5Pset_chunk_cache(dapl.get(), slots, slots * kChunkBytes, H5D_CHUNK_CACHE_W0_DEFAULT),
        "H5Pset_chunk_cache");
  return dapl;
}

Handle create_appended(hid_t file, const Workload& workload, const std::string& name) {
  const hsize_t elements = workload.variable_elements();
  const Handle space(H5Screate_simple(2, Extent{0, elements}.data(), Extent{H5S_UNLIMITED, elements}.data()),
                     "H5Screate_simple");
  const Handle dcpl(H5Pcreate(H5P_DATASET_CREATE), "H5Pcreate");
  check(H5Pset_chunk(dcpl.get(), 2, Extent{rows_per_chunk(workload), elements}.data()), "H5Pset_chunk");
  check(H5Pset_fill_time(dcpl.get(), H5D_FILL_TIME_NEVER), "H5Pset_fill_time");
  return {H5Dcreate2(file, name.c_str(), H5T_NATIVE_FLOAT, space.get(), H5P_DEFAULT, dcpl.get(),
                     appended_access_list(workload).get()),
          "H5Dcreate2"};
}

Datasets::Datasets(hid_t file, const Workload& workload) : workload_(workload), row_(workload) {
  const auto create = workload.appended ? create_appended : create_rewritten;
  for (std::size_t v = 0; v < workload.variables; ++v) {
    datasets_.push_back(create(file, workload, variable_name(v)));
  }
}

void Datasets::write(std::span<const float> step) {
  const hsize_t elements = workload_.variable_elements();
  hid_t memory_space = H5S_ALL;
  hid_t file_space = H5S_ALL;
  if (workload_.appended) {
    ++rows_;
    row_.select(rows_ - 1, rows_);
    memory_space = row_.memory_space();
    file_space = row_.file_space();
  }
  const float* data = step.data();
  for (const Handle& dataset : datasets_) {
    if (workload_.appended)
      check(H5Dset_extent(dataset.get(), Extent{rows_, elements}.data()), "H5Dset_extent");
    check(H5Dwrite(dataset.get(), H5T_NATIVE_FLOAT, memory_space, file_space, H5P_DEFAULT, data), "H5Dwrite");
    data += elements;
  }
}

void Datasets::close() {
  for (Handle& dataset : datasets_) check(H5Dclose(dataset.release()), "H5Dclose");
}

}  // namespace bench
