#include "array_file.hpp"

#include "hdf5/schema.hpp"
#include "hdf5/storage.hpp"
#include "mpi/team.hpp"

namespace volstream::python {
namespace {

using h5::Index;
using h5::Indices;

// Small rows share a chunk of about this size. A compressed chunk is stored again each time that it gains a
// row, so it is kept smaller.
constexpr Index kChunkBytes = 64 << 10;
constexpr Index kCompressedChunkBytes = 8 << 10;
constexpr Index kOwnChunkBytes = 16 << 10;
constexpr Index kMaxChunkBytes = 64 << 20;
constexpr Index kMaxCompressedChunkBytes = 4 << 20;
// Each open dataset holds memory, and a stream may have new ones in every step. So there is room for more
// than a few only as datasets turn out to be written again.
constexpr std::size_t kFewOpenDatasets = 256;
constexpr std::size_t kMaxOpenDatasets = 32'768;

std::vector<Index> choose_chunk(Indices shape, Index element_size, bool grows, bool filtered) {
  std::vector<Index> chunk(shape.begin(), shape.end());
  for (Index& length : chunk) length = std::max<Index>(length, 1);
  if (grows) chunk[0] = 1;
  const auto bytes = [&] { return manifest::product(chunk) * element_size; };
  if (grows && bytes() < kOwnChunkBytes)
    chunk[0] = std::max<Index>((filtered ? kCompressedChunkBytes : kChunkBytes) / bytes(), 1);
  for (Index& length : chunk) {
    while (length > 1 && bytes() > (filtered ? kMaxCompressedChunkBytes : kMaxChunkBytes))
      length = (length + 1) / 2;
  }
  return chunk;
}

// With the chunk cache, every commit would copy each partly filled chunk whole.
h5::Id access_list(bool filtered) {
  h5::Id access(H5Pcreate(H5P_DATASET_ACCESS), "cannot create an access list");
  if (!filtered) h5::check(H5Pset_chunk_cache(access, 0, 0, 1), "cannot turn off the chunk cache");
  return access;
}

H5O_info2_t info_of(hid_t location, const char* name) {
  H5O_info2_t info{.type = H5O_TYPE_UNKNOWN};
  if (H5Oget_info_by_name3(location, name, &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS, H5P_DEFAULT) < 0)
    info.type = H5O_TYPE_UNKNOWN;
  return info;
}

bool can_resize(const h5::Extent& extent, hid_t dataset, Indices shape) {
  return extent.dims.size() == shape.size() &&
         std::ranges::equal(shape, extent.max_dims, std::less_equal()) &&
         H5Pget_layout(h5::Id(H5Dget_create_plist(dataset), "cannot inspect a dataset")) == H5D_CHUNKED;
}

}  // namespace

ArrayFile::ArrayFile(hid_t file, std::optional<std::size_t> rank)
    : file_(file), rank_(rank), collective_(rank ? mpi::collective_transfer() : h5::Id()) {}

ArrayFile::Dataset& ArrayFile::remember(const std::string& path, h5::Id id) {
  forget(path);
  if (datasets_.size() >= std::min(kFewOpenDatasets + reopened_, kMaxOpenDatasets))
    forget(datasets_.begin()->first);
  h5::Id type(H5Dget_type(id), "cannot inspect '", path, "'");
  h5::Id space(H5Dget_space(id), "cannot inspect '", path, "'");
  h5::Extent extent = h5::Extent::of(space);
  const std::uint64_t address = h5::address_of(info_of(id, ".").token);
  const bool is_filtered =
      rank_ && h5::Storage::of(h5::Id(H5Dget_create_plist(id), "cannot inspect '", path, "'")).filtered;
  addresses_.insert(address);
  return datasets_[path] = {.id = std::move(id),
                            .address = address,
                            .is_filtered = is_filtered,
                            .type = std::move(type),
                            .extent = std::move(extent),
                            .file_space = std::move(space)};
}

void ArrayFile::forget(const std::string& path) {
  if (const auto found = datasets_.find(path); found != datasets_.end()) {
    addresses_.erase(found->second.address);
    datasets_.erase(found);
  }
}

ArrayFile::Dataset* ArrayFile::find(const std::string& path) {
  const auto found = datasets_.find(path);
  if (found != datasets_.end() && !shared_) return &found->second;
  const H5O_info2_t info = info_of(file_, path.c_str());
  if (found != datasets_.end()) {
    Dataset& known = found->second;
    if (info.type == H5O_TYPE_DATASET && h5::address_of(info.token) == known.address) {
      known.file_space = h5::Id(H5Dget_space(known.id), "cannot inspect '", path, "'");
      if (h5::Extent extent = h5::Extent::of(known.file_space); extent != known.extent) {
        known.extent = std::move(extent);
        known.memory_space = {};
      }
      return &known;
    }
    forget(path);
  }
  if (info.type == H5O_TYPE_UNKNOWN) return nullptr;
  if (info.type != H5O_TYPE_DATASET) fail(Fault::kArgument, "'", path, "' exists, and is not a dataset");
  // With two names for one dataset, what is known under either can be changed through the other.
  shared_ = shared_ || addresses_.contains(h5::address_of(info.token));
  ++reopened_;
  const bool filtered =
      h5::Storage::of(h5::Id(H5Dget_create_plist(h5::Id(H5Dopen2(file_, path.c_str(), H5P_DEFAULT),
                                                        "cannot open '", path, "'")),
                             "cannot inspect '", path, "'"))
          .filtered;
  return &remember(path,
                   h5::Id(H5Dopen2(file_, path.c_str(), access_list(filtered)), "cannot open '", path, "'"));
}

ArrayFile::Dataset& ArrayFile::create(const std::string& path, hid_t type, Indices shape, bool grows,
                                      const Layout& layout) {
  const std::string creating = concat("cannot create '", path, "'");
  h5::Extent extent{.dims = {shape.begin(), shape.end()}, .max_dims = {shape.begin(), shape.end()}};
  const h5::Id creation(H5Pcreate(H5P_DATASET_CREATE), creating);
  const bool filtered = !layout.filters.empty() && !shape.empty();
  if (grows || filtered || !layout.chunk.empty()) {
    const std::vector<Index> chunk =
        layout.chunk.empty() ? choose_chunk(shape, H5Tget_size(type), grows, filtered) : layout.chunk;
    if (chunk.size() != shape.size()) {
      fail(Fault::kArgument, "the chunks of '", path, "' are ", h5::describe(chunk), ", but it has ",
           shape.size(), " dimensions");
    }
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if ((grows && axis == 0) || chunk[axis] > shape[axis]) extent.max_dims[axis] = H5S_UNLIMITED;
    }
    h5::check(H5Pset_chunk(creation, int(chunk.size()), chunk.data()), creating);
    // A chunk that is always written whole need not be filled first.
    if (grows && !filtered && chunk[0] == 1 && H5Tdetect_class(type, H5T_VLEN) == 0 &&
        H5Tdetect_class(type, H5T_STRING) == 0) {
      h5::check(H5Pset_fill_time(creation, H5D_FILL_TIME_NEVER), creating);
    }
  }
  for (const h5::Filter& filter : std::span(layout.filters).first(filtered ? layout.filters.size() : 0)) {
    if (H5Zfilter_avail(filter.id) <= 0)
      fail(Fault::kArgument, "HDF5 has no filter ", filter.id, " for '", path, "'; check HDF5_PLUGIN_PATH");
    h5::check(
        H5Pset_filter(creation, filter.id, filter.flags, filter.parameters.size(), filter.parameters.data()),
        creating);
  }
  h5::check(H5Pset_obj_track_times(creation, false), creating);
  const h5::Id links(H5Pcreate(H5P_LINK_CREATE), creating);
  h5::check(H5Pset_create_intermediate_group(links, 1) | H5Pset_char_encoding(links, H5T_CSET_UTF8),
            creating);
  return remember(path, h5::Id(H5Dcreate2(file_, path.c_str(), type, extent.space(), links, creation,
                                          access_list(filtered)),
                               creating));
}

void ArrayFile::write(const std::string& path, Dataset* dataset, const Values& values, const Layout& layout,
                      bool same_type) {
  if (dataset != nullptr &&
      (!same_type || dataset->extent.is_null || !std::ranges::equal(dataset->extent.dims, values.shape))) {
    if (same_type && can_resize(dataset->extent, dataset->id, values.shape)) {
      h5::check(H5Dset_extent(dataset->id, values.shape.data()), "cannot resize '", path, "'");
      dataset = &remember(path, h5::Id::share(dataset->id));
    } else {
      if (const H5O_info2_t info = info_of(dataset->id, "."); info.num_attrs > 0 || info.rc > 1) {
        fail(Fault::kArgument, "'", path, "' is ", h5::Type(dataset->type).describe(), " of shape ",
             h5::describe(dataset->extent.dims), " and the value is ", h5::Type(values.type).describe(),
             " of shape ", h5::describe(values.shape), "; replacing it would lose its attributes or links");
      }
      // The old one goes only once the new one is there.
      std::string spare = path + '~';
      while (H5Lexists(file_, spare.c_str(), H5P_DEFAULT) > 0) spare += '~';
      h5::Id fresh = std::move(create(spare, values.type, values.shape, false, layout).id);
      forget(spare);
      forget(path);
      h5::check(H5Ldelete(file_, path.c_str(), H5P_DEFAULT), "cannot replace '", path, "'");
      h5::check(H5Lmove(file_, spare.c_str(), file_, path.c_str(), H5P_DEFAULT, H5P_DEFAULT),
                "cannot replace '", path, "'");
      dataset = &remember(path, std::move(fresh));
    }
  }
  if (dataset == nullptr) dataset = &create(path, values.type, values.shape, false, layout);
  if (rank_) return write_block(path, *dataset, values, 0);
  h5::check(H5Dwrite(dataset->id, values.type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data), "cannot write '",
            path, "'");
}

void ArrayFile::add_rows(const std::string& path, Dataset& dataset, const Values& values, Index rows,
                         Indices row_shape) const {
  std::vector<Index>& dims = dataset.extent.dims;
  if (dims.empty() || !std::ranges::equal(std::span(dims).subspan(1), row_shape)) {
    fail(Fault::kArgument, "'", path, "' has the shape ", h5::describe(dims),
         ", and cannot take a row of shape ", h5::describe(row_shape));
  }
  if (rows == 0) return;
  if (dims[0] + rows > dataset.extent.max_dims[0]) {
    fail(Fault::kArgument, "'", path, "' has ", dims[0], " rows and cannot grow by ", rows,
         ": its shape can be at most ", h5::describe(dataset.extent.max_dims));
  }
  manifest::Coordinates start{dims[0]};
  manifest::Coordinates count{};
  std::ranges::copy(dims, count.begin());
  count[0] += rows;
  h5::check(H5Dset_extent(dataset.id, count.data()), "cannot extend '", path, "'");
  dims[0] += rows;
  if (rank_) return write_block(path, dataset, values, start[0]);
  count[0] = rows;
  if (!dataset.memory_space.is_open() || dataset.memory_rows != rows) {
    dataset.memory_space =
        h5::Id(H5Screate_simple(int(dims.size()), count.data(), nullptr), "cannot create a dataspace");
    dataset.memory_rows = rows;
  }
  h5::check(H5Sset_extent_simple(dataset.file_space, int(dims.size()), dims.data(), nullptr) |
                H5Sselect_hyperslab(dataset.file_space, H5S_SELECT_SET, start.data(), nullptr, count.data(),
                                    nullptr),
            "cannot select rows of '", path, "'");
  h5::check(
      H5Dwrite(dataset.id, values.type, dataset.memory_space, dataset.file_space, H5P_DEFAULT, values.data),
      "cannot write '", path, "'");
}

void ArrayFile::write_block(const std::string& path, const Dataset& dataset, const Values& values,
                            Index first_row) const {
  const std::vector<Index>& dims = dataset.extent.dims;
  // A row lacks the dataset's first axis.
  const std::size_t lacking = dims.size() - values.shape.size();
  std::vector<Index> start(dims.size(), 0);
  std::vector<Index> count(dims.size(), 1);
  std::ranges::copy(values.block ? values.block->count : values.shape,
                    count.begin() + std::ptrdiff_t(lacking));
  if (values.block) std::ranges::copy(values.block->start, start.begin() + std::ptrdiff_t(lacking));
  const std::string writing = concat("cannot write '", path, "'");
  const h5::Id file_space = dataset.extent.space();
  const h5::Id memory_space = h5::Extent{.dims = count, .max_dims = count}.space();
  if (manifest::product(count) == 0 || (!values.block && *rank_ > 0)) {
    h5::check(H5Sselect_none(file_space) | H5Sselect_none(memory_space), writing);
  } else if (!dims.empty()) {
    start[0] += first_row;
    h5::check(H5Sselect_hyperslab(file_space, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
              writing);
  }
  h5::check(H5Dwrite(dataset.id, values.type, memory_space, file_space,
                     dataset.is_filtered ? hid_t(collective_) : H5P_DEFAULT, values.data),
            writing);
}

h5::Id ArrayFile::put(Mode mode, const std::string& path, const Values& values, const Layout& layout,
                      bool replace) {
  if (values.shape.size() >= manifest::kMaxRank)
    fail(Fault::kArgument, "'", path, "' would have more than 31 dimensions");
  if (mode == Mode::kExtend && values.shape.empty())
    fail(Fault::kArgument, "extend takes an array of rows for '", path, "', not a scalar");
  Dataset* dataset = find(path);
  if (dataset != nullptr && dataset->checked_type != values.type && H5Tequal(dataset->type, values.type) > 0)
    dataset->checked_type = values.type;
  const bool same_type = dataset == nullptr || dataset->checked_type == values.type;
  if (!same_type && !replace) return h5::Id::share(dataset->type);
  if (mode == Mode::kWrite) {
    write(path, dataset, values, layout, same_type);
    return {};
  }
  const Indices row_shape = values.shape.subspan(mode == Mode::kExtend ? 1 : 0);
  if (dataset == nullptr) {
    std::vector<Index> shape{0};
    shape.insert(shape.end(), row_shape.begin(), row_shape.end());
    dataset = &create(path, values.type, shape, true, layout);
  }
  add_rows(path, *dataset, values, mode == Mode::kExtend ? values.shape[0] : 1, row_shape);
  return {};
}

}  // namespace volstream::python
