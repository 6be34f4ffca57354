// Puts arrays into datasets that it creates as needed. It is ordinary HDF5 code, with nothing of Python in
// it.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "hdf5/filters.hpp"

namespace volstream::python {

class ArrayFile {
 public:
  // The part of a value that one rank of an MPI job has.
  struct Block {
    h5::Indices start;
    h5::Indices count;
  };

  struct Values {
    hid_t type;
    h5::Indices shape;
    const void* data;
    std::optional<Block> block;  // if `data` is not all of `shape`
  };

  // How a new dataset is stored.
  struct Layout {
    std::vector<h5::Index> chunk;  // chosen if empty
    std::vector<h5::Filter> filters;
  };

  enum class Mode : std::uint8_t { kWrite, kAppend, kExtend };

  // `rank` is given in an MPI job, where put() is collective, and a value that has no block is rank 0's.
  ArrayFile(hid_t file, std::optional<std::size_t> rank);

  // Returns nothing once it has written, or else the type of the dataset, which is not that of the values.
  // With `replace`, a write replaces such a dataset.
  h5::Id put(Mode mode, const std::string& path, const Values& values, const Layout& layout, bool replace);

  // From now on, others may change the file between calls.
  void share() { shared_ = true; }
  void close_datasets() {
    datasets_.clear();
    addresses_.clear();
  }

 private:
  struct Dataset {
    h5::Id id;
    std::uint64_t address = 0;
    bool is_filtered = false;
    h5::Id type;
    h5::Extent extent;
    hid_t checked_type = H5I_INVALID_HID;  // known to equal its own
    h5::Id file_space;
    h5::Id memory_space;
    h5::Index memory_rows = 0;
  };

  Dataset* find(const std::string& path);
  Dataset& remember(const std::string& path, h5::Id id);
  void forget(const std::string& path);
  Dataset& create(const std::string& path, hid_t type, h5::Indices shape, bool grows, const Layout& layout);
  void write(const std::string& path, Dataset* dataset, const Values& values, const Layout& layout,
             bool same_type);
  void add_rows(const std::string& path, Dataset& dataset, const Values& values, h5::Index rows,
                h5::Indices row_shape) const;
  // Puts the values from `first_row` on.
  void write_block(const std::string& path, const Dataset& dataset, const Values& values,
                   h5::Index first_row) const;

  hid_t file_;
  std::optional<std::size_t> rank_;
  h5::Id collective_;
  bool shared_ = false;
  std::unordered_map<std::string, Dataset> datasets_;
  std::unordered_set<std::uint64_t> addresses_;  // of those
  std::size_t reopened_ = 0;
};

}  // namespace volstream::python
