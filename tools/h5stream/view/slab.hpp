// The part of a dataset that a request asks for.
#pragma once

#include "objects.hpp"

namespace volstream::view {

struct Slab {
  // Such as "7,:,100:200", with an entry for each dimension. Empty text is all of it.
  static Slab parse(std::string_view text, const Object& dataset);

  [[nodiscard]] h5::Index elements() const { return is_null ? 0 : manifest::product(count); }
  // The counts along `axes`.
  [[nodiscard]] std::vector<h5::Index> shape() const;
  // Throws unless it has at most that many elements.
  void check_size(const Object& dataset, h5::Index limit) const;
  void read(const Object& dataset, hid_t type, void* out) const;

  bool is_null = false;
  std::vector<h5::Index> start;
  std::vector<h5::Index> count;
  std::vector<h5::Index> stride;
  std::vector<std::size_t> axes;  // those that have a range, not an index
};

}  // namespace volstream::view
