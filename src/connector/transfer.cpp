#include "connector/transfer.hpp"

#include <numeric>

#include "hdf5/scratch.hpp"
#include "subscriber/strided.hpp"
#include "subscriber/values.hpp"

namespace volstream::connector {
namespace {

constexpr std::size_t kConversionBytes = 256 << 10;
constexpr std::size_t kLongRunElements = 128;
constexpr const char* kInspectingWrite = "cannot inspect the arguments of a write";

// Whether writing `from` sets every member of `to`.
bool sets_every_member(hid_t from, hid_t to) {
  const H5T_class_t type_class = H5Tget_class(to);
  if (type_class != H5Tget_class(from)) return true;
  if (type_class == H5T_ARRAY) {
    return sets_every_member(h5::Id(H5Tget_super(from), kInspectingWrite),
                             h5::Id(H5Tget_super(to), kInspectingWrite));
  }
  const h5::Quiet quiet;
  for (int member = type_class == H5T_COMPOUND ? H5Tget_nmembers(to) : 0; member-- > 0;) {
    const int source = H5Tget_member_index(from, h5::member_name(to, unsigned(member)).c_str());
    if (source < 0 ||
        !sets_every_member(h5::Id(H5Tget_member_type(from, unsigned(source)), kInspectingWrite),
                           h5::Id(H5Tget_member_type(to, unsigned(member)), kInspectingWrite))) {
      return false;
    }
  }
  return true;
}

// A regular hyperslab as a strided array. Each of its axes is two: the blocks, and the elements of a block.
struct Strided {
  subscriber::Placement place;
  std::vector<h5::Index> count;
};

std::optional<Strided> as_strided(hid_t space) {
  const std::optional<h5::Hyperslab> slab = h5::Hyperslab::of(space);
  if (!slab) return std::nullopt;
  const std::vector<h5::Index> dims = h5::Extent::of(space).dims;
  if (2 * dims.size() > manifest::kMaxRank) return std::nullopt;
  manifest::Coordinates first{};
  manifest::Coordinates last{};
  // The bounds, unlike a hyperslab's own start, include what H5Soffset_simple set.
  h5::check(H5Sget_select_bounds(space, first.data(), last.data()), kInspectingWrite);
  Strided strided{.place = {}, .count = std::vector<h5::Index>(2 * dims.size())};
  h5::Index pitch = 1;
  for (std::size_t axis = dims.size(); axis-- > 0; pitch *= dims[axis]) {
    strided.place.offset += first[axis] * pitch;
    strided.place.pitch[2 * axis] = slab->stride[axis] * pitch;
    strided.place.pitch[2 * axis + 1] = pitch;
    strided.count[2 * axis] = slab->count[axis];
    strided.count[2 * axis + 1] = slab->block[axis];
  }
  return strided;
}

// As Written::gather. H5Dgather would make a call for each run, which may be one element.
void gather_strided(const Strided& from, const std::byte* buffer, std::size_t size, std::byte* scratch,
                    std::size_t batch, const std::function<void(std::size_t)>& use) {
  // A batch is some rows of `axis`, and each row is all of the later axes.
  std::size_t axis = from.count.size() - 1;
  h5::Index row = 1;
  subscriber::Placement dense;
  for (dense.pitch[axis] = row; axis > 0 && from.count[axis] <= batch / row; dense.pitch[--axis] = row)
    row *= from.count[axis];
  std::vector<h5::Index> count = from.count;
  std::fill_n(count.begin(), axis, 1);
  subscriber::Placement place = from.place;
  manifest::Coordinates position{};
  do {
    for (position[axis] = 0; position[axis] < from.count[axis]; position[axis] += count[axis]) {
      count[axis] = std::min<h5::Index>(batch / row, from.count[axis] - position[axis]);
      place.offset =
          std::inner_product(position.begin(), position.end(), place.pitch.begin(), from.place.offset);
      subscriber::copy_strided(scratch, dense, buffer, place, count, size);
      use(count[axis] * row);
    }
  } while (manifest::next_position({position.data(), axis}, from.count));
}

}  // namespace

Written::Written(const Variable& variable, const Transfer& transfer, h5::RegionBuffer& regions, bool validate)
    : variable_(variable), transfer_(transfer) {
  find_region(regions, validate);
  if (validate) check_memory();
  // Without `validate`, HDF5 has made the write already.
  if (!validate && transfer.list != H5P_DATASET_XFER_DEFAULT)
    h5::check(H5Pget_modify_write_buf(transfer.list, &may_be_converted_), kInspectingWrite);
}

void Written::find_region(h5::RegionBuffer& regions, bool validate) {
  const h5::Extent& extent = variable_.extent;
  if (transfer_.file_space == H5S_PLIST) {
    found_space_ = h5::selection_in_transfer_list(transfer_.list, extent);
    transfer_.file_space = found_space_;
  }
  if (transfer_.file_space != H5S_ALL) {
    region_ = regions.selection_of(transfer_.file_space);
    if (!region_) return;
    // Outside chunked storage, HDF5 takes a selection's place from its own dataspace's shape.
    misplaced_ =
        region_->rank != extent.dims.size() ||
        (variable_.storage.layout != H5D_CHUNKED && h5::Extent::of(transfer_.file_space).dims != extent.dims);
    if (validate && (misplaced_ || !region_->is_within(extent.dims))) {
      fail(Fault::kArgument, "the selection is not within the dataset's extent ", h5::describe(extent.dims));
    }
    if (!misplaced_) {
      elements_ = region_->elements();
      return;
    }
  }
  elements_ = extent.elements();
  region_ = elements_ == 0 ? std::nullopt : std::optional(regions.whole(extent.dims));
}

void Written::check_memory() const {
  if (transfer_.memory_space != H5S_ALL && transfer_.memory_space != H5S_BLOCK) {
    const auto selected =
        std::size_t(h5::check(H5Sget_select_npoints(transfer_.memory_space), kInspectingWrite));
    if (selected != elements_) {
      fail(Fault::kArgument, "the write selects ", selected, " elements in memory and ", elements_,
           " in the dataset");
    }
    if (!is_dense() && H5Sselect_valid(transfer_.memory_space) <= 0) {
      fail(Fault::kArgument, "the memory selection is not within its extent");
    }
  }
  if (elements_ > 0 && transfer_.buffer == nullptr) fail(Fault::kArgument, "the write has no buffer");
  if (!has_same_type()) {
    const h5::Quiet quiet;
    h5::check(H5Tcompiler_conv(transfer_.memory_type, variable_.type->id()), "cannot convert to ",
              variable_.type->describe());
  }
}

bool Written::has_same_type() const {
  if (transfer_.memory_type == variable_.native_type) return true;
  if (!is_equal_type_) is_equal_type_ = H5Tequal(transfer_.memory_type, variable_.type->id()) > 0;
  return *is_equal_type_;
}

bool Written::is_dense() const {
  const hid_t space = transfer_.buffer_space();
  return space == H5S_BLOCK || space == H5S_ALL || H5Sget_select_type(space) == H5S_SEL_ALL;
}

bool Written::has_short_runs() const {
  const auto strided = is_dense() ? std::nullopt : as_strided(transfer_.buffer_space());
  if (!strided) return false;
  h5::Index run = 1;
  for (std::size_t axis = strided->count.size(); axis-- > 0; run *= strided->count[axis]) {
    if (strided->count[axis] > 1 && strided->place.pitch[axis] != run) return run < kLongRunElements;
  }
  return false;
}

bool Written::is_transformed() const {
  if (transfer_.list == H5P_DATASET_XFER_DEFAULT) return false;
  const h5::Quiet quiet;
  return H5Pget_data_transform(transfer_.list, nullptr, 0) > 0;
}

const std::byte* Written::as_is() const {
  const bool unchanged =
      variable_.is_simple && !misplaced_ && has_same_type() && is_dense() && !is_transformed();
  return unchanged ? static_cast<const std::byte*>(transfer_.buffer) : nullptr;
}

bool Written::only_file_knows() const {
  return misplaced_ || may_be_converted_ || variable_.type->has_opaque_references() ||
         (!has_same_type() && !sets_every_member(transfer_.memory_type, variable_.type->id()));
}

void Written::gather(std::byte* scratch, std::size_t batch,
                     const std::function<void(std::size_t)>& use) const {
  const std::size_t size = H5Tget_size(transfer_.memory_type);
  if (is_dense()) {
    for (std::size_t done = 0; done < elements_; done += batch) {
      const std::size_t count = std::min(batch, elements_ - done);
      std::memcpy(scratch, static_cast<const std::byte*>(transfer_.buffer) + done * size, count * size);
      use(count);
    }
    return;
  }
  const hid_t space = transfer_.buffer_space();
  if (const auto strided = as_strided(space))
    return gather_strided(*strided, static_cast<const std::byte*>(transfer_.buffer), size, scratch, batch,
                          use);
  std::function<void(std::size_t)> use_bytes = [&](std::size_t bytes) { use(bytes / size); };
  const auto callback = [](const void*, std::size_t bytes, void* data) {
    return h5::guarded("gather", [&] { return (*static_cast<decltype(use_bytes)*>(data))(bytes), 0; });
  };
  h5::check(
      H5Dgather(space, transfer_.buffer, transfer_.memory_type, batch * size, scratch, callback, &use_bytes),
      "cannot gather the selected elements");
}

void Written::copy_to(std::byte* out) const {
  if (has_same_type()) return gather(out, elements_, [](std::size_t) {});
  if (variable_.native_type == H5T_NATIVE_FLOAT && H5Tequal(transfer_.memory_type, H5T_NATIVE_DOUBLE) > 0 &&
      is_dense() &&
      subscriber::round_to_floats(static_cast<const std::byte*>(transfer_.buffer), elements_, out))
    return;
  const std::size_t larger = std::max(H5Tget_size(transfer_.memory_type), variable_.element_size);
  const std::size_t batch = std::clamp<std::size_t>(kConversionBytes / larger, 1, elements_);
  Bytes scratch(batch * larger);
  Bytes background(variable_.type->number() ? 0 : batch * variable_.element_size);
  gather(scratch.data(), batch, [&](std::size_t count) {
    h5::check(H5Tconvert(transfer_.memory_type, variable_.type->id(), count, scratch.data(),
                         background.data(), transfer_.list),
              "cannot convert to ", variable_.type->describe());
    out = std::copy_n(scratch.data(), count * variable_.element_size, out);
  });
}

Bytes Written::flattened() const {
  Bytes dense(elements_ * H5Tget_size(transfer_.memory_type));
  gather(dense.data(), elements_, [](std::size_t) {});
  if (has_same_type() && !is_transformed()) return variable_.type->flatten(dense.data(), elements_);
  return h5::values_as_stored(*variable_.type, transfer_.memory_type, transfer_.list, dense.data(),
                              elements_);
}

}  // namespace volstream::connector
