#include "hdf5_datasets.hpp"

#include <algorithm>
#include <functional>
#include <numeric>

namespace bench {
namespace {

// Small rows share a chunk, so that most steps leave the chunk index alone. A flush writes the whole chunk,
// so it is no larger than a page.
constexpr std::size_t kChunkBytes = 4096;

Extent row_of(const Workload& workload) {
  if (workload.dims.empty()) return {workload.variable_bytes / workload.element_bytes()};
  return {workload.dims.begin(), workload.dims.end()};
}

// The extent of an appended variable that has so many rows.
Extent with_rows(const Workload& workload, hsize_t rows) {
  Extent extent = row_of(workload);
  extent.insert(workload.form == Form::kColumns ? extent.end() : extent.begin(), rows);
  return extent;
}

Extent chunk_of(const Workload& workload) {
  if (!workload.chunk.empty()) return {workload.chunk.begin(), workload.chunk.end()};
  return with_rows(workload, std::max<hsize_t>(1, kChunkBytes / workload.variable_bytes));
}

Handle space_of(const Extent& extent, const hsize_t* largest = nullptr) {
  return {H5Screate_simple(int(extent.size()), extent.data(), largest), "H5Screate_simple"};
}

Handle create_rewritten(hid_t parent, const Workload& workload, hid_t type, const std::string& name) {
  const Handle space =
      workload.scalar() ? Handle(H5Screate(H5S_SCALAR), "H5Screate") : space_of(row_of(workload));
  return {H5Dcreate2(parent, name.c_str(), type, space.get(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
          "H5Dcreate2"};
}

// Programs give numbers one of HDF5's own types.
hid_t memory_type_of(const Workload& workload, hid_t stored) {
  if (workload.form == Form::kStrings || workload.element == Element::kRecord) return stored;
  if (workload.form == Form::kConverted) return H5T_NATIVE_DOUBLE;
  return workload.element == Element::kPixel ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT;
}

// Every other element of a buffer twice as large.
Handle strided_space(const Workload& workload) {
  const Extent count = with_rows(workload, 1);
  Extent extent = count;
  Extent stride(count.size(), 1);
  extent.back() *= stride.back() = 2;
  Handle space = space_of(extent);
  check(H5Sselect_hyperslab(space.get(), H5S_SELECT_SET, Extent(count.size()).data(), stride.data(),
                            count.data(), nullptr),
        "H5Sselect_hyperslab");
  return space;
}

}  // namespace

Handle stored_type(const Workload& workload) {
  if (workload.form == Form::kStrings) {
    Handle type(H5Tcopy(H5T_C_S1), "H5Tcopy");
    check(H5Tset_size(type.get(), H5T_VARIABLE), "H5Tset_size");
    return type;
  }
  if (workload.element != Element::kRecord)
    return {H5Tcopy(workload.element == Element::kPixel ? H5T_NATIVE_UINT16 : H5T_NATIVE_FLOAT), "H5Tcopy"};
  const Handle name(H5Tcopy(H5T_C_S1), "H5Tcopy");
  Handle type(H5Tcreate(H5T_COMPOUND, workload.element_bytes()), "H5Tcreate");
  check(H5Tset_size(name.get(), 16) | H5Tinsert(type.get(), "energy", 0, H5T_NATIVE_FLOAT) |
            H5Tinsert(type.get(), "channel", 4, H5T_NATIVE_INT32) |
            H5Tinsert(type.get(), "time", 8, H5T_NATIVE_DOUBLE) |
            H5Tinsert(type.get(), "name", 16, name.get()),
        "H5Tinsert");
  return type;
}

// Both spaces have the same rank, which lets HDF5 copy a row without iterating over a selection.
Row::Row(const Workload& workload)
    : count_(with_rows(workload, 1)),
      start_(count_.size()),
      extent_(count_),
      axis_(workload.form == Form::kColumns ? count_.size() - 1 : 0),
      memory_space_(space_of(count_)),
      file_space_(space_of(count_)) {}

void Row::select(hsize_t row, hsize_t rows) {
  start_[axis_] = row;
  extent_[axis_] = rows;
  check(H5Sset_extent_simple(file_space(), int(extent_.size()), extent_.data(), nullptr),
        "H5Sset_extent_simple");
  check(H5Sselect_hyperslab(file_space(), H5S_SELECT_SET, start_.data(), nullptr, count_.data(), nullptr),
        "H5Sselect_hyperslab");
}

hsize_t Row::rows_of(hid_t dataset) const {
  const Handle space(H5Dget_space(dataset), "H5Dget_space");
  std::array<hsize_t, H5S_MAX_RANK> extent{};
  check(H5Sget_simple_extent_dims(space.get(), extent.data(), nullptr), "H5Sget_simple_extent_dims");
  return extent.at(axis_);
}

// A row that fills its chunks gains only a copy from the cache, and a small row in a large chunk is best
// written by itself. The others need just their current chunk.
Handle appended_access_list(const Workload& workload) {
  const Extent chunk = chunk_of(workload);
  const std::size_t bytes =
      std::accumulate(chunk.begin(), chunk.end(), workload.element_bytes(), std::multiplies());
  const bool is_scattered = workload.form == Form::kColumns || workload.form == Form::kStrided;
  const bool caches = is_scattered || (bytes > workload.variable_bytes &&
                                       (bytes <= kChunkBytes || workload.form == Form::kDeflate));
  Handle dapl(H5Pcreate(H5P_DATASET_ACCESS), "H5Pcreate");
  check(H5Pset_chunk_cache(dapl.get(), caches ? 1 : 0, caches ? bytes : 0, H5D_CHUNK_CACHE_W0_DEFAULT),
        "H5Pset_chunk_cache");
  return dapl;
}

Handle create_appended(hid_t file, const Workload& workload, const std::string& name) {
  const Handle space = space_of(with_rows(workload, 0), with_rows(workload, H5S_UNLIMITED).data());
  const Handle dcpl(H5Pcreate(H5P_DATASET_CREATE), "H5Pcreate");
  const Extent chunk = chunk_of(workload);
  check(H5Pset_chunk(dcpl.get(), int(chunk.size()), chunk.data()), "H5Pset_chunk");
  if (workload.form == Form::kFill) {
    const float fill = -1;
    check(H5Pset_fill_value(dcpl.get(), H5T_NATIVE_FLOAT, &fill), "H5Pset_fill_value");
  } else if (workload.form == Form::kDeflate || workload.form == Form::kPrecompressed) {
    check(H5Pset_deflate(dcpl.get(), 1), "H5Pset_deflate");
  } else if (workload.form != Form::kStrings) {
    check(H5Pset_fill_time(dcpl.get(), H5D_FILL_TIME_NEVER), "H5Pset_fill_time");
  }
  return {H5Dcreate2(file, name.c_str(), stored_type(workload).get(), space.get(), H5P_DEFAULT, dcpl.get(),
                     appended_access_list(workload).get()),
          "H5Dcreate2"};
}

Datasets::Datasets(hid_t file, const Workload& workload)
    : file_(file),
      workload_(workload),
      held_(workload),
      type_(stored_type(workload)),
      memory_type_(memory_type_of(workload, type_.get())),
      strided_(strided_space(workload)),
      row_(workload) {
  for (std::size_t v = 0; v < workload.variables && !makes_groups(); ++v) {
    datasets_.push_back(workload.appended ? create_appended(file, workload, variable_name(v))
                                          : create_rewritten(file, workload, type_.get(), variable_name(v)));
  }
}

void Datasets::write(std::span<const float> step) {
  const ByteSpan held = held_.next(step);
  hid_t memory_space = H5S_ALL;
  hid_t file_space = H5S_ALL;
  if (workload_.appended) {
    row_.select(rows_, rows_ + 1);
    memory_space = workload_.form == Form::kStrided ? strided_.get() : row_.memory_space();
    file_space = row_.file_space();
  } else if (makes_groups()) {
    const Handle group(H5Gcreate2(file_, group_name(rows_).c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT),
                       "H5Gcreate2");
    for (std::size_t v = 0; v < workload_.variables; ++v)
      datasets_.push_back(create_rewritten(group.get(), workload_, type_.get(), variable_name(v).substr(1)));
  }
  ++rows_;
  const std::byte* data = held.data();
  for (const Handle& dataset : datasets_) {
    if (workload_.appended) check(H5Dset_extent(dataset.get(), row_.extent()), "H5Dset_extent");
    check(workload_.form == Form::kPrecompressed
              ? H5Dwrite_chunk(dataset.get(), H5P_DEFAULT, 0, row_.start(), held.size(), data)
              : H5Dwrite(dataset.get(), memory_type_, memory_space, file_space, H5P_DEFAULT, data),
          "H5Dwrite");
    if (!workload_.is_made_ahead()) data += workload_.variable_bytes;
  }
  if (makes_groups()) close();
}

void Datasets::close() {
  for (Handle& dataset : datasets_) check(H5Dclose(dataset.release()), "H5Dclose");
  datasets_.clear();
}

}  // namespace bench
