#include "hdf5/space.hpp"

namespace volstream::h5 {
namespace {

using manifest::Coordinates;

constexpr const char* kInspectingSpace = "cannot inspect a dataspace";
constexpr const char* kSelecting = "cannot select from a dataset";
// Shorter runs are read as points, many to a call.
constexpr Index kLongRun = 64;
constexpr std::size_t kPointsPerRead = 1 << 16;

}  // namespace

Extent Extent::of(hid_t space) {
  const auto rank = std::size_t(check(H5Sget_simple_extent_ndims(space), kInspectingSpace));
  Extent extent{.is_null = H5Sget_simple_extent_type(space) == H5S_NULL,
                .dims = std::vector<Index>(rank),
                .max_dims = std::vector<Index>(rank)};
  check(H5Sget_simple_extent_dims(space, extent.dims.data(), extent.max_dims.data()), kInspectingSpace);
  return extent;
}

Id Extent::space() const {
  return Id(dims.empty() ? H5Screate(is_null ? H5S_NULL : H5S_SCALAR)
                         : H5Screate_simple(int(dims.size()), dims.data(),
                                            max_dims.empty() ? nullptr : max_dims.data()),
            "cannot create a dataspace");
}

std::string describe(Indices dims) {
  std::string text = "(";
  for (const Index& dim : dims) {
    text += (&dim == dims.data() ? "" : ", ") + (dim == H5S_UNLIMITED ? "None" : std::to_string(dim));
  }
  return text + (dims.size() == 1 ? ",)" : ")");
}

Id vector_space(Index count) { return Id(H5Screate_simple(1, &count, nullptr), "cannot create a dataspace"); }

Region RegionBuffer::box(Indices start, Indices count) {
  std::ranges::copy(count, std::ranges::copy(start, numbers_.begin()).out);
  return {.kind = Region::Kind::kBox, .rank = count.size(), .numbers = {numbers_.data(), 2 * count.size()}};
}

Region RegionBuffer::whole(Indices dims) {
  static constexpr Coordinates kOrigin{};
  return box({kOrigin.data(), dims.size()}, dims);
}

std::optional<Hyperslab> Hyperslab::of(hid_t space) {
  if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS ||
      check(H5Sis_regular_hyperslab(space), kInspectingSpace) == 0)
    return std::nullopt;
  Hyperslab slab;
  check(H5Sget_regular_hyperslab(space, nullptr, slab.stride.data(), slab.count.data(), slab.block.data()),
        kInspectingSpace);
  const auto rank = std::size_t(check(H5Sget_simple_extent_ndims(space), kInspectingSpace));
  const Index described =
      manifest::product({slab.count.data(), rank}) * manifest::product({slab.block.data(), rank});
  // H5S_SELECT_OR miscounts a grid that covers what was selected before, and HDF5 crashes on the result.
  if (const auto selected = Index(H5Sget_select_npoints(space)); described != selected) {
    fail(Fault::kArgument, "HDF5 counts ", selected, " elements in the selection but describes ", described,
         "; select the larger of two overlapping hyperslabs first");
  }
  return slab;
}

std::optional<Region> RegionBuffer::selection_of(hid_t space) {
  const auto elements = Index(check(H5Sget_select_npoints(space), kInspectingSpace));
  if (elements == 0) return std::nullopt;
  const auto rank = std::size_t(check(H5Sget_simple_extent_ndims(space), kInspectingSpace));
  if (rank == 0) return Region{};

  // The bounds, unlike a hyperslab's own start, include what H5Soffset_simple set.
  const auto start = std::span(numbers_).first(rank);
  const auto count = std::span(numbers_).subspan(rank, rank);
  check(H5Sget_select_bounds(space, start.data(), count.data()), "the selection is not valid");
  bool is_box = true;
  Index volume = 1;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    count[axis] = count[axis] - start[axis] + 1;
    is_box = !__builtin_mul_overflow(volume, count[axis], &volume) && is_box;
  }
  if (elements > 1 && H5Sget_select_type(space) == H5S_SEL_POINTS) return runs_of(space);
  if (is_box && volume == elements) {
    return Region{.kind = Region::Kind::kBox, .rank = rank, .numbers = {numbers_.data(), 2 * rank}};
  }

  const std::optional<Hyperslab> slab = Hyperslab::of(space);
  if (!slab) return runs_of(space);
  const auto stride = std::span(numbers_).subspan(2 * rank, rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool is_one_run = slab->count[axis] == 1 || slab->stride[axis] == slab->block[axis];
    if (!is_one_run && slab->block[axis] != 1) return runs_of(space);
    count[axis] = slab->count[axis] * slab->block[axis];
    stride[axis] = is_one_run ? 1 : slab->stride[axis];
  }
  return Region{.kind = Region::Kind::kGrid, .rank = rank, .numbers = {numbers_.data(), 3 * rank}};
}

Region RegionBuffer::runs_of(hid_t space) {
  const std::vector<Index> dims = Extent::of(space).dims;
  if (check(H5Sselect_valid(space), kInspectingSpace) == 0) {
    fail(Fault::kArgument, "the selection is not within its dataspace's extent ", describe(dims));
  }
  const Id iterator(H5Ssel_iter_create(space, 1, 0), kInspectingSpace);
  manifest::RunList& runs = runs_.emplace(dims.size());
  constexpr std::size_t kBatch = 1024;
  std::vector<hsize_t> offsets(kBatch);
  std::vector<std::size_t> lengths(kBatch);
  Coordinates coordinates{};
  for (auto left = std::size_t(H5Sget_select_npoints(space)); left > 0;) {
    std::size_t sequences = 0;
    std::size_t elements = 0;
    check(H5Ssel_iter_get_seq_list(iterator, kBatch, left, &sequences, &elements, offsets.data(),
                                   lengths.data()),
          kInspectingSpace);
    left -= elements;
    for (std::size_t sequence = 0; sequence < sequences; ++sequence) {
      // A sequence may go on across the end of a row.
      for (Range rest = Range::at(offsets[sequence], lengths[sequence]); !rest.empty();) {
        Index index = rest.begin;
        for (std::size_t axis = dims.size(); axis-- > 0; index /= dims[axis])
          coordinates[axis] = index % dims[axis];
        const Index first = coordinates[dims.size() - 1];
        const Index length = std::min(rest.size(), dims.back() - first);
        runs.add(coordinates, first, length);
        rest.begin += length;
      }
    }
  }
  return runs.region();
}

hid_t RegionReader::memory_space(Indices count) {
  if (!std::ranges::equal(count, memory_dims_)) {
    memory_space_ = Id(H5Screate_simple(int(count.size()), count.data(), nullptr), kSelecting);
    memory_dims_.assign(count.begin(), count.end());
  }
  return memory_space_;
}

void RegionReader::read(hid_t dataset, hid_t type, std::size_t element_size, const Region& region,
                        std::byte* out) {
  if (!file_space_.is_open()) file_space_ = Id(H5Dget_space(dataset), kInspectingSpace);
  const hid_t space = file_space_;
  const auto read = [&](hid_t memory, Index elements) {
    check(H5Dread(dataset, type, memory, space, H5P_DEFAULT, out), "cannot read a dataset");
    out += elements * element_size;
  };
  // HDF5 is much faster when the two selections have one shape.
  const auto read_regular = [&](Indices start, const Index* stride, Indices count) {
    check(H5Sselect_hyperslab(space, H5S_SELECT_SET, start.data(), stride, count.data(), nullptr),
          kSelecting);
    read(memory_space(count), manifest::product(count));
  };
  if (region.rank == 0) return read(H5S_ALL, 1);
  if (region.is_regular()) {
    const bool strided = region.kind == Region::Kind::kGrid;
    return read_regular(region.start(), strided ? &region.numbers[2 * region.rank] : nullptr, region.count());
  }

  std::vector<Index> points;
  const auto read_points = [&] {
    const std::size_t count = points.size() / region.rank;
    if (count == 0) return;
    check(H5Sselect_elements(space, H5S_SELECT_SET, count, points.data()), kSelecting);
    read(vector_space(count), count);
    points.clear();
  };
  std::vector<Index> row(region.rank, 1);
  region.for_each_run([&](Indices coordinates, Index length) {
    if (length >= kLongRun || points.size() >= kPointsPerRead) read_points();
    if (length >= kLongRun) {
      row.back() = length;
      return read_regular(coordinates, nullptr, row);
    }
    for (Index index = 0; index < length; ++index) {
      points.insert(points.end(), coordinates.begin(), coordinates.end());
      points.back() += index;
    }
  });
  read_points();
}

}  // namespace volstream::h5
