// A workload as HDF5 datasets. vol-stream, SWMR and native HDF5 are all written through this one class, so
// they differ only in how the file is opened and a step is ended.
#pragma once

#include <span>
#include <vector>

#include "forms.hpp"
#include "hdf5_handle.hpp"

namespace bench {

using Extent = std::vector<hsize_t>;

Handle stored_type(const Workload& workload);

// Selects one row of an appended variable. It is reused from step to step, which is cheaper than asking each
// dataset for its space.
class Row {
 public:
  explicit Row(const Workload& workload);

  // Selects `row` of a dataset that has `rows` of them.
  void select(hsize_t row, hsize_t rows);

  hid_t memory_space() const { return memory_space_.get(); }
  hid_t file_space() const { return file_space_.get(); }
  const hsize_t* start() const { return start_.data(); }
  const hsize_t* extent() const { return extent_.data(); }

  hsize_t rows_of(hid_t dataset) const;

 private:
  Extent count_;
  Extent start_;
  Extent extent_;
  std::size_t axis_;  // that grows
  Handle memory_space_;
  Handle file_space_;
};

// The access list for an appended variable.
Handle appended_access_list(const Workload& workload);

Handle create_appended(hid_t file, const Workload& workload, const std::string& name);

class Datasets {
 public:
  // Creates a dataset for each variable, and keeps it open.
  Datasets(hid_t file, const Workload& workload);

  // Writes one step, given as its variables end to end.
  void write(std::span<const float> step);

  hid_t first() const { return datasets_.front().get(); }

  void close();

 private:
  bool makes_groups() const { return workload_.form == Form::kGroups && !workload_.appended; }

  hid_t file_;
  Workload workload_;
  Held held_;
  Handle type_;
  hid_t memory_type_;
  Handle strided_;
  std::vector<Handle> datasets_;
  Row row_;
  hsize_t rows_ = 0;
};

}  // namespace bench
