// The arguments of one H5Dwrite, and the values that it puts in the file.
#pragma once

#include "connector/variables.hpp"

namespace volstream::connector {

struct Transfer {
  hid_t memory_type;
  hid_t memory_space;
  hid_t file_space;
  hid_t list;
  const void* buffer;

  // With no memory space, the buffer has the dataset's shape and the file's selection.
  [[nodiscard]] hid_t buffer_space() const { return memory_space == H5S_ALL ? file_space : memory_space; }
};

// Looks at a transfer once, and answers for it. It lasts for one call.
class Written {
 public:
  // With `validate`, it throws what native HDF5 would have refused.
  Written(const Variable& variable, const Transfer& transfer, h5::RegionBuffer& regions, bool validate);

  // Nothing if the write is empty.
  [[nodiscard]] const std::optional<h5::Region>& region() const { return region_; }
  [[nodiscard]] std::size_t size() const { return elements_ * variable_.element_size; }

  // The caller's buffer, if the values are just that.
  [[nodiscard]] const std::byte* as_is() const;
  // Whether the values depend on what the file held or on how it stores them, or have left the buffer.
  [[nodiscard]] bool only_file_knows() const;
  // Whether they need flattened() rather than copy_to().
  [[nodiscard]] bool needs_flattening() const { return variable_.type->has_pointers() || is_transformed(); }
  [[nodiscard]] bool has_same_type() const;
  // Whether they are regularly spread over the buffer, a few at a time.
  [[nodiscard]] bool has_short_runs() const;

  void copy_to(std::byte* out) const;
  [[nodiscard]] Bytes flattened() const;

 private:
  void find_region(h5::RegionBuffer& regions, bool validate);
  void check_memory() const;
  [[nodiscard]] bool is_dense() const;
  [[nodiscard]] bool is_transformed() const;
  // Hands the selected elements of the buffer to `use`, at most `batch` at a time, in `scratch`.
  void gather(std::byte* scratch, std::size_t batch, const std::function<void(std::size_t)>& use) const;

  const Variable& variable_;
  Transfer transfer_;
  h5::Id found_space_;
  std::optional<h5::Region> region_;
  std::size_t elements_ = 0;
  mutable std::optional<bool> is_equal_type_;  // once HDF5 has been asked
  bool misplaced_ = false;                     // its dataspace does not have the dataset's shape
  hbool_t may_be_converted_ = false;           // HDF5 was free to convert the values in the caller's buffer
};

}  // namespace volstream::connector
