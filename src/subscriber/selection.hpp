// The part of a dataset that a subscriber wants, and cutting a write down to it.
#pragma once

#include <optional>

#include "hdf5/handle.hpp"
#include "subscriber/memory.hpp"
#include "subscriber/strided.hpp"

namespace volstream::subscriber {

// As in Python: a negative bound counts from the end, and so moves as the dataset grows.
struct Slice {
  std::int64_t start = 0;
  std::optional<std::int64_t> stop;
  std::int64_t step = 1;
  bool is_index = false;  // one element, and the array has no such axis
};

class Selection {
 public:
  // Everything.
  Selection() : ellipsis_(0) {}
  // Axes that have no slice are whole: those at `ellipsis`. With no ellipsis there must be none.
  Selection(std::vector<Slice> slices, std::optional<std::size_t> ellipsis);
  static Selection of_space(hid_t space);

  void encode(Encoder& out) const;
  // Throws Fault::kDamaged unless encode() could have written it.
  static Selection decode(Decoder& in);

  [[nodiscard]] bool is_everything() const { return ellipsis_ && slices_.empty(); }
  // Throws unless it can apply to the dataset at `path`. `max_dims` may be empty.
  void check(const std::string& path, Indices dims, Indices max_dims) const;

  // The selected elements of a dataset that has `dims`. Irregular ones may lie outside those.
  [[nodiscard]] Region resolve(Indices dims, std::pmr::memory_resource& memory) const;
  [[nodiscard]] bool drops_axis(std::size_t axis, std::size_t rank) const {
    return slice_of(axis, rank).is_index;
  }

 private:
  [[nodiscard]] Slice slice_of(std::size_t axis, std::size_t rank) const;

  std::vector<Slice> slices_;
  std::optional<std::size_t> ellipsis_;
  std::optional<std::vector<Index>> runs_;  // ascending, for an irregular selection of slices_.size() axes
};

// Elements and, unless only their places are wanted, their values.
struct Cut {
  Region region;
  const std::byte* data = nullptr;
};

// The part of `whole` that is in `selected`, in the order of `whole`. It shares the data where that part is
// contiguous. Nothing if it is empty.
std::optional<Cut> intersect(const Cut& whole, const Region& selected, std::size_t element_size,
                             StepMemory& memory);

}  // namespace volstream::subscriber
