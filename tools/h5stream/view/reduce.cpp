#include "reduce.hpp"

#include <cmath>

#include "hdf5/type.hpp"

namespace volstream::view {
namespace {

using h5::Index;

constexpr Index kMaxSamples = 512;  // along one axis of an image; each may be a read of its own
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

Index divide_up(Index count, Index by) { return count / by + (count % by != 0 ? 1 : 0); }

struct Heading {
  double rows = 1;
  double columns = 0;
  double row_bin = 1;
  double column_bin = 1;
  double is_sampled = 0;
  double min = kInfinity;
  double max = -kInfinity;
  double positive_min = kInfinity;

  void note(double value) {
    if (!std::isfinite(value)) return;
    min = std::min(min, value);
    max = std::max(max, value);
    if (value > 0) positive_min = std::min(positive_min, value);
  }

  template <class T>
  std::string before(const std::vector<T>& values) {
    for (double* bound : {&min, &max, &positive_min}) *bound = std::isfinite(*bound) ? *bound : kNan;
    return std::string(reinterpret_cast<const char*>(this), sizeof *this)
        .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
  }
};

void check_request(const Object& dataset, const Slab& slab, std::initializer_list<Index> pixels) {
  if (!can_plot(dataset.type())) fail(Fault::kArgument, "'", dataset.path, "' does not hold real numbers");
  if (slab.axes.size() != pixels.size())
    fail(Fault::kArgument, "this plot needs ", pixels.size(), " ranges in its selection, not ",
         slab.axes.size());
  for (const Index count : pixels) {
    if (count < 2 || count > kMaxPixels)
      fail(Fault::kArgument, "a plot has 2 to ", kMaxPixels, " pixels along an axis, not ", count);
  }
}

// Leaves one element of each bin on that axis.
void sample(Slab& slab, std::size_t axis, Index bin) {
  slab.stride[axis] = bin;
  slab.count[axis] = divide_up(slab.count[axis], bin);
}

// Calls `use` with the elements, in their own type if this machine has that.
template <class Use>
void with_elements(const Object& dataset, const Slab& slab, Use use) {
  const h5::Number number = h5::Type(dataset.type()).number().value_or(h5::Number::kF64);
  h5::with_number(number, [&]<class T>(T) {
    // Zeroed, since HDF5 may leave alone what was never written.
    const auto elements = std::make_unique<T[]>(slab.elements());  // NOLINT(*-c-arrays)
    slab.read(dataset, h5::native_type(number), elements.get());
    use(static_cast<const T*>(elements.get()));
  });
}

// The rows of one band of an image, folded into one, and then that row's bins.
class Band {
 public:
  Band(Index columns, Binning binning) : binning_(binning), totals_(columns), counts_(columns) {}

  template <class T>
  void fold(const T* elements, Index rows) {
    const std::size_t columns = totals_.size();
    std::ranges::fill(totals_, start());
    std::ranges::fill(counts_, std::is_integral_v<T> ? double(rows) : 0);
    for (const T* row = elements; row != elements + rows * columns; row += columns) {
      for (std::size_t column = 0; column < columns; ++column) {
        const auto value = double(row[column]);
        const bool is_number = !std::isnan(value);
        totals_[column] = combine(totals_[column], is_number ? value : start());
        if constexpr (!std::is_integral_v<T>) counts_[column] += is_number ? 1 : 0;
      }
    }
  }

  void add_bins(Index bin, std::vector<float>& out) const {
    for (std::size_t first = 0; first < totals_.size(); first += bin) {
      double total = start();
      double count = 0;
      for (std::size_t column = first; column < std::min<Index>(first + bin, totals_.size()); ++column) {
        total = combine(total, totals_[column]);
        count += counts_[column];
      }
      out.push_back(float(count == 0 ? kNan : (binning_ == Binning::kMean ? total / count : total)));
    }
  }

 private:
  [[nodiscard]] double start() const { return binning_ == Binning::kMean ? 0 : -kInfinity; }
  [[nodiscard]] double combine(double total, double value) const {
    return binning_ == Binning::kMean ? total + value : (value > total ? value : total);
  }

  Binning binning_;
  std::vector<double> totals_;
  std::vector<double> counts_;
};

// The places of the least and the greatest, the earlier first.
template <class T>
std::pair<Index, Index> extremes(const T* elements, Index first, Index end) {
  while (first + 1 < end && std::isnan(double(elements[first]))) ++first;
  Index least = first;
  Index greatest = first;
  for (Index at = first + 1; at < end; ++at) {
    if (elements[at] < elements[least]) least = at;
    if (elements[at] >= elements[greatest]) greatest = at;
  }
  return std::minmax(least, greatest);
}

}  // namespace

bool can_plot(hid_t type) {
  const H5T_class_t type_class = H5Tget_class(type);
  return type_class == H5T_INTEGER || type_class == H5T_FLOAT || type_class == H5T_ENUM;
}

std::string reduce_image(const Object& dataset, Slab slab, Index rows, Index columns, Binning binning) {
  check_request(dataset, slab, {rows, columns});
  if (slab.elements() > kMaxBinnedElements) {
    rows = std::min(rows, kMaxSamples);
    columns = std::min(columns, kMaxSamples);
  }
  Index row_bin = std::max<Index>(divide_up(slab.shape()[0], rows), 1);
  Index column_bin = std::max<Index>(divide_up(slab.shape()[1], columns), 1);
  Heading heading{.rows = double(divide_up(slab.shape()[0], row_bin)),
                  .columns = double(divide_up(slab.shape()[1], column_bin)),
                  .row_bin = double(row_bin),
                  .column_bin = double(column_bin)};
  std::vector<float> pixels;
  if (slab.elements() == 0) return heading.before(pixels);
  if (slab.elements() > kMaxBinnedElements) {
    heading.is_sampled = 1;
    sample(slab, slab.axes[0], std::exchange(row_bin, 1));
    sample(slab, slab.axes[1], std::exchange(column_bin, 1));
  }
  const Index height = slab.shape()[0];
  const Index width = slab.shape()[1];
  pixels.reserve(std::size_t(heading.rows * heading.columns));
  Band band(width, binning);
  with_elements(dataset, slab, [&](const auto* elements) {
    for (Index row = 0; row < height; row += row_bin) {
      band.fold(elements + row * width, std::min(row_bin, height - row));
      band.add_bins(column_bin, pixels);
    }
  });
  for (const float pixel : pixels) heading.note(pixel);
  return heading.before(pixels);
}

std::string reduce_line(const Object& dataset, Slab slab, Index points) {
  check_request(dataset, slab, {points});
  const std::size_t axis = slab.axes[0];
  Index bin = slab.count[axis] <= points ? 1 : divide_up(slab.count[axis], points / 2);
  Heading heading{.column_bin = double(bin)};
  if (slab.elements() > kMaxBinnedElements) {
    heading.is_sampled = 1;
    sample(slab, axis, std::exchange(bin, 1));
  }
  std::vector<double> pairs;
  const auto add = [&](Index at, double value) {
    pairs.push_back(double(slab.start[axis] + at * slab.stride[axis]));
    pairs.push_back(value);
    heading.note(value);
    ++heading.columns;
  };
  with_elements(dataset, slab, [&](const auto* elements) {
    for (Index first = 0; first < slab.elements(); first += bin) {
      const auto [one, other] = extremes(elements, first, std::min(first + bin, slab.elements()));
      add(one, double(elements[one]));
      if (other != one) add(other, double(elements[other]));
    }
  });
  return heading.before(pairs);
}

}  // namespace volstream::view
