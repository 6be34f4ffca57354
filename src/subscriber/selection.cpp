#include "subscriber/selection.hpp"

#include <numeric>
#include <ranges>

#include "hdf5/space.hpp"

namespace volstream::subscriber {
namespace {

using manifest::allocate;
using Kind = Region::Kind;

// The indices start, start + stride, ... of one axis.
struct Progression {
  Index start = 0;
  Index count = 0;
  Index stride = 1;

  static Progression of(const Region& region, std::size_t axis) {
    return {region.start()[axis], region.count()[axis], region.stride(axis)};
  }

  [[nodiscard]] Index end() const { return count == 0 ? start : start + (count - 1) * stride + 1; }
  [[nodiscard]] bool contains(Index index) const {
    return index >= start && index < end() && (index - start) % stride == 0;
  }
};

Progression operator&(Progression a, Progression b) {
  if (a.stride < b.stride) std::swap(a, b);
  const Index end = std::min(a.end(), b.end());
  Index first =
      a.start >= b.start ? a.start : a.start + (b.start - a.start + a.stride - 1) / a.stride * a.stride;
  const Index period = b.stride / std::gcd(a.stride, b.stride);
  for (Index tries = 1; first < end && !b.contains(first); ++tries, first += a.stride) {
    if (tries == period) return {};
  }
  if (first >= end) return {};
  const Index count = (end - 1 - first) / a.stride / period + 1;
  return {first, count, count == 1 ? 1 : a.stride * period};
}

template <class AxisOf>
Region regular_region(std::size_t rank, std::pmr::memory_resource& memory, AxisOf axis_of) {
  const auto numbers = allocate<Index>(memory, 3 * rank);
  bool strided = false;
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Progression indices = axis_of(axis);
    numbers[axis] = indices.start;
    numbers[rank + axis] = indices.count;
    numbers[2 * rank + axis] = indices.stride;
    strided |= indices.stride != 1;
  }
  return {.kind = strided ? Kind::kGrid : Kind::kBox,
          .rank = rank,
          .numbers = numbers.first((strided ? 3 : 2) * rank)};
}

// Calls `keep(first, length)` for each part of a run that is selected.
template <class Keep>
void clip_run(const Region& selected, Indices coordinates, Index length, Keep keep) {
  const std::size_t last = selected.rank - 1;
  const Range run = Range::at(coordinates[last], length);
  if (selected.is_regular()) {
    for (std::size_t axis = 0; axis < last; ++axis) {
      if (!Progression::of(selected, axis).contains(coordinates[axis])) return;
    }
    const Progression kept = Progression::of(selected, last) & Progression{run.begin, length, 1};
    if (kept.stride == 1 && kept.count > 0) return keep(kept.start, kept.count);
    for (Index index = 0; index < kept.count; ++index) keep(kept.start + index * kept.stride, 1);
    return;
  }
  const auto run_at = [&](std::size_t index) {
    return selected.numbers.subspan(index * (last + 2), last + 2);
  };
  const auto same_row = [&](Indices other) {
    return std::ranges::equal(other.first(last), coordinates.first(last));
  };
  const auto is_before = [&](std::size_t index) {
    const Indices other = run_at(index);
    return same_row(other) ? other[last] + other[last + 1] <= run.begin
                           : std::ranges::lexicographical_compare(other.first(last), coordinates.first(last));
  };
  const auto indices = std::views::iota(std::size_t{0}, selected.numbers.size() / (last + 2));
  for (auto at = std::ranges::partition_point(indices, is_before);
       at != indices.end() && same_row(run_at(*at)); ++at) {
    const Range part = run & Range::at(run_at(*at)[last], run_at(*at)[last + 1]);
    if (part.empty()) break;
    keep(part.begin, part.size());
  }
}

std::optional<Cut> intersect_runs(const Cut& whole, const Region& selected, std::size_t size,
                                  StepMemory& memory) {
  manifest::RunList runs(selected.rank);
  std::vector<Range> sources;  // in elements of the whole
  Index done = 0;
  whole.region.for_each_run([&](Indices coordinates, Index length) {
    clip_run(selected, coordinates, length, [&](Index first, Index kept) {
      runs.add(coordinates, first, kept);
      const Range source = Range::at(done + first - coordinates.back(), kept);
      if (sources.empty() || sources.back().end != source.begin) sources.push_back(source);
      sources.back().end = source.end;
    });
    done += length;
  });
  if (sources.empty()) return std::nullopt;
  Cut cut{.region = runs.region(), .data = nullptr};
  cut.region.numbers = manifest::copy_of(cut.region.numbers, memory.small());
  if (whole.data == nullptr) return cut;
  if (sources.size() == 1) return Cut{cut.region, whole.data + sources[0].begin * size};
  std::byte* out = memory.bytes(cut.region.elements() * size).data();
  cut.data = out;
  for (const Range source : sources)
    out = std::copy_n(whole.data + source.begin * size, source.size() * size, out);
  return cut;
}

// Sorts runs and joins those that overlap.
std::vector<Index> ascending_runs(const Region& region) {
  std::vector<std::vector<Index>> runs;
  region.for_each_run([&](Indices coordinates, Index length) {
    runs.emplace_back(coordinates.begin(), coordinates.end()).push_back(length);
  });
  std::ranges::sort(runs);
  manifest::RunList joined(region.rank);
  const std::size_t last = region.rank - 1;
  Index covered = 0;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    const std::vector<Index>& run = runs[index];
    if (index > 0 && !std::equal(run.begin(), run.begin() + std::ptrdiff_t(last), runs[index - 1].begin()))
      covered = 0;
    const Range fresh = Range::at(run[last], run[last + 1]) & Range::from(covered);
    if (!fresh.empty()) joined.add(run, fresh.begin, fresh.size());
    covered = std::max(covered, fresh.end);
  }
  return {joined.region().numbers.begin(), joined.region().numbers.end()};
}

// A hyperslab with an unlimited count or block, as virtual datasets use.
std::optional<std::vector<Slice>> unlimited_slices(hid_t space, std::size_t rank) {
  if (H5Sget_select_type(space) != H5S_SEL_HYPERSLABS || H5Sis_regular_hyperslab(space) <= 0)
    return std::nullopt;
  std::array<Coordinates, 4> slab{};
  auto& [start, stride, count, block] = slab;
  h5::check(H5Sget_regular_hyperslab(space, start.data(), stride.data(), count.data(), block.data()),
            "cannot inspect a selection");
  if (std::ranges::count(count, H5S_UNLIMITED) + std::ranges::count(block, H5S_UNLIMITED) == 0)
    return std::nullopt;
  std::vector<Slice> slices(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const bool solid = count[axis] == 1 || stride[axis] == block[axis];
    if (!solid && block[axis] != 1) {
      fail(Fault::kUnsupported, "an unlimited selection cannot have blocks of ", block[axis],
           " at a stride of ", stride[axis]);
    }
    slices[axis].start = std::int64_t(start[axis]);
    slices[axis].step = solid ? 1 : std::int64_t(stride[axis]);
    if (count[axis] != H5S_UNLIMITED && block[axis] != H5S_UNLIMITED) {
      slices[axis].stop = std::int64_t(start[axis] + (count[axis] - 1) * stride[axis] + block[axis]);
    }
  }
  return slices;
}

}  // namespace

Selection::Selection(std::vector<Slice> slices, std::optional<std::size_t> ellipsis)
    : slices_(std::move(slices)), ellipsis_(ellipsis) {
  for (const Slice& slice : slices_) {
    if (slice.step < 1) fail(Fault::kArgument, "the step of a slice must be at least 1, not ", slice.step);
  }
}

Selection Selection::of_space(hid_t space) {
  if (space == H5S_ALL || h5::check(H5Sget_select_type(space), "not a dataspace") == H5S_SEL_ALL) return {};
  const auto rank = std::size_t(h5::check(H5Sget_simple_extent_ndims(space), "not a dataspace"));
  if (auto slices = unlimited_slices(space, rank)) return {std::move(*slices), std::nullopt};
  h5::RegionBuffer buffer;
  const auto region = buffer.selection_of(space);
  Selection selection(std::vector<Slice>(rank), std::nullopt);
  if (!region || !region->is_regular()) {
    selection.runs_ = region ? ascending_runs(*region) : std::vector<Index>{};
    return selection;
  }
  for (std::size_t axis = 0; axis < rank; ++axis) {
    const Range bounds = region->bounds(axis);
    selection.slices_[axis] = {std::int64_t(bounds.begin), std::int64_t(bounds.end),
                               std::int64_t(region->stride(axis))};
  }
  return selection;
}

void Selection::encode(Encoder& out) const {
  out.varint(slices_.size());
  for (const Slice& slice : slices_) {
    out.varint((slice.is_index ? 1U : 0U) | (slice.stop ? 2U : 0U));
    for (const std::int64_t number : {slice.start, slice.stop.value_or(0), slice.step})
      out.varint(Index(number));
  }
  out.varint(ellipsis_ ? *ellipsis_ + 1 : 0);
  out.varint(runs_ ? runs_->size() / (slices_.size() + 1) + 1 : 0);
  for (const Index number : runs_ ? Indices(*runs_) : Indices()) out.varint(number);
}

Selection Selection::decode(Decoder& in) {
  std::vector<Slice> slices(in.at_most(2 * manifest::kMaxRank));
  for (Slice& slice : slices) {
    const std::uint64_t flags = in.at_most(3);
    slice = {std::int64_t(in.varint()), std::int64_t(in.varint()), std::int64_t(in.varint()),
             (flags & 1U) != 0};
    if ((flags & 2U) == 0) slice.stop.reset();
  }
  const std::size_t rank = slices.size();
  const std::size_t ellipsis = in.at_most(rank + 1);
  Selection selection(std::move(slices), ellipsis > 0 ? std::optional(ellipsis - 1) : std::nullopt);
  const std::size_t runs = in.at_most(in.rest().size() / (rank + 1) + 1);
  if (runs == 0) return selection;
  if (ellipsis > 0 || (rank == 0 && runs > 1)) Decoder::malformed();
  std::vector<Index>& numbers = selection.runs_.emplace((runs - 1) * (rank + 1));
  for (Index& number : numbers) number = in.at_most(std::numeric_limits<std::int64_t>::max());
  return selection;
}

Slice Selection::slice_of(std::size_t axis, std::size_t rank) const {
  const std::size_t before = ellipsis_.value_or(slices_.size());
  if (axis < before) return slices_[axis];
  return rank - axis <= slices_.size() - before ? slices_[slices_.size() - (rank - axis)] : Slice{};
}

void Selection::check(const std::string& path, Indices dims, Indices max_dims) const {
  if (ellipsis_ ? slices_.size() > dims.size() : slices_.size() != dims.size()) {
    fail(Fault::kArgument, "the selection of '", path, "' has ", slices_.size(),
         " dimensions, but its shape is ", h5::describe(dims));
  }
  for (std::size_t axis = 0; axis < max_dims.size(); ++axis) {
    const Slice slice = slice_of(axis, dims.size());
    if (slice.start > 0 && Index(slice.start) >= max_dims[axis]) {
      fail(Fault::kArgument, "the selection of '", path, "' starts at ", slice.start, " on axis ", axis,
           ", but its shape can be at most ", h5::describe(max_dims));
    }
  }
}

Region Selection::resolve(Indices dims, std::pmr::memory_resource& memory) const {
  if (runs_) return {.kind = Kind::kRuns, .rank = dims.size(), .numbers = *runs_};
  return regular_region(dims.size(), memory, [&](std::size_t axis) {
    const Slice slice = slice_of(axis, dims.size());
    const auto dim = std::int64_t(std::min<Index>(dims[axis], std::numeric_limits<std::int64_t>::max()));
    const auto place = [&](std::int64_t bound) {
      return Index(std::clamp<std::int64_t>(bound < 0 ? bound + dim : bound, 0, dim));
    };
    const Index start = place(slice.start);
    const Index stop = slice.is_index ? place(slice.start < -dim ? 0 : std::int64_t(start) + 1)
                                      : place(slice.stop.value_or(dim));
    const Index count = stop > start ? (stop - start - 1) / Index(slice.step) + 1 : 0;
    return Progression{start, count, count > 1 ? Index(slice.step) : 1};
  });
}

std::optional<Cut> intersect(const Cut& whole, const Region& selected, std::size_t element_size,
                             StepMemory& memory) {
  if (selected.rank == 0) return selected.is_regular() ? std::optional(whole) : std::nullopt;
  if (!whole.region.is_regular() || !selected.is_regular())
    return intersect_runs(whole, selected, element_size, memory);
  const Region region = regular_region(selected.rank, memory.small(), [&](std::size_t axis) {
    return Progression::of(whole.region, axis) & Progression::of(selected, axis);
  });
  if (region.elements() == 0) return std::nullopt;
  if (whole.data == nullptr) return Cut{region, nullptr};
  const Placement place = Placement::of(region, whole.region);
  if (place.is_contiguous(region.count())) return Cut{region, whole.data + place.offset * element_size};
  std::byte* gathered = memory.bytes(region.elements() * element_size).data();
  copy_strided(gathered, Placement::dense(region), whole.data, place, region.count(), element_size);
  return Cut{region, gathered};
}

}  // namespace volstream::subscriber
