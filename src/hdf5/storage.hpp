// How a dataset is stored, as far as that decides who can tell its values.
#pragma once

#include "hdf5/space.hpp"

namespace volstream::h5 {

struct Storage {
  H5D_layout_t layout = H5D_CONTIGUOUS;
  std::vector<Index> chunk;
  bool filtered = false;
  bool plain_edges = false;  // a chunk that reaches past the extent is not filtered
  bool lossy = false;        // a filter may store other values than were written
  bool elsewhere = false;    // its elements are in other datasets or files

  static Storage of(hid_t creation);

  // Its elements are in the file as they are, at addresses that writes do not change.
  [[nodiscard]] bool is_plain() const { return !filtered && !elsewhere && layout != H5D_COMPACT; }
};

}  // namespace volstream::h5
