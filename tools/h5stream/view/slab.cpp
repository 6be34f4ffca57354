#include "slab.hpp"

#include "http.hpp"

namespace volstream::view {
namespace {

using h5::Index;

// For a strided hyperslab HDF5 would visit every chunk between its corners.
std::vector<Index> points_of(const Slab& slab) {
  const std::size_t rank = slab.count.size();
  std::vector<Index> points(slab.elements() * rank);
  for (Index point = 0; point < points.size() / rank; ++point) {
    for (Index axis = rank, rest = point; axis-- > 0; rest /= slab.count[axis])
      points[point * rank + axis] = slab.start[axis] + rest % slab.count[axis] * slab.stride[axis];
  }
  return points;
}

}  // namespace

Slab Slab::parse(std::string_view text, const Object& dataset) {
  const h5::Extent extent = dataset.extent();
  const std::size_t rank = extent.dims.size();
  const auto refuse = [&] {
    fail(Fault::kArgument, "the selection '", text, "' does not fit '", dataset.path, "', whose shape is ",
         h5::describe(extent.dims));
  };
  if (!text.empty() && std::size_t(std::ranges::count(text, ',')) + 1 != rank) refuse();
  Slab slab{.is_null = extent.is_null, .stride = std::vector<Index>(rank, 1)};
  std::string_view rest = text;
  for (const Index dim : extent.dims) {
    const std::string_view entry = text.empty() ? ":" : rest.substr(0, rest.find(','));
    rest.remove_prefix(std::min(entry.size() + 1, rest.size()));
    const std::size_t colon = entry.find(':');
    const bool is_range = colon != std::string_view::npos;
    const Index begin = colon == 0 ? 0 : parse_number(entry.substr(0, colon), "index of a selection");
    Index end = is_range ? dim : begin + 1;
    if (is_range && !entry.ends_with(':')) end = parse_number(entry.substr(colon + 1), "end of a selection");
    if (begin > end || end > dim) refuse();
    if (is_range) slab.axes.push_back(slab.start.size());
    slab.start.push_back(begin);
    slab.count.push_back(end - begin);
  }
  return slab;
}

std::vector<Index> Slab::shape() const {
  std::vector<Index> counts;
  counts.reserve(axes.size());
  for (const std::size_t axis : axes) counts.push_back(count[axis]);
  return counts;
}

void Slab::check_size(const Object& dataset, Index limit) const {
  if (elements() <= limit) return;
  fail(Fault::kUnsupported, "that is ", elements(), " elements of '", dataset.path, "', and at most ", limit,
       " are sent at once; choose a smaller slice");
}

void Slab::read(const Object& dataset, hid_t type, void* out) const {
  if (elements() == 0) return;
  const std::string doing = concat("cannot read '", dataset.path, "'");
  const h5::Id stored(H5Dget_space(dataset.id), doing);
  if (std::ranges::any_of(stride, [](Index each) { return each > 1; })) {
    h5::check(H5Sselect_elements(stored, H5S_SELECT_SET, elements(), points_of(*this).data()), doing);
  } else if (!count.empty()) {
    h5::check(H5Sselect_hyperslab(stored, H5S_SELECT_SET, start.data(), nullptr, count.data(), nullptr),
              doing);
  }
  // With a memory space of another shape, HDF5 would match up the elements of each chunk one by one.
  const h5::Id memory(H5Screate_simple(int(count.size()), count.data(), nullptr), doing);
  h5::check(H5Dread(dataset.id, type, memory, stored, H5P_DEFAULT, out), doing);
}

}  // namespace volstream::view
