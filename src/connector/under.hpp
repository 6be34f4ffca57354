// An object of the connector below, and the questions that this one asks of it.
#pragma once

#include <H5VLconnector_passthru.h>

#include <optional>

#include "hdf5/space.hpp"

namespace volstream::connector {

// It owns nothing. Calls throw unless they say otherwise, and need an HDF5 call to be in progress.
struct Under {
  void* object = nullptr;
  hid_t connector = H5I_INVALID_HID;
  H5I_type_t type = H5I_BADID;

  [[nodiscard]] H5VL_loc_params_t self() const {
    return {.obj_type = type, .type = H5VL_OBJECT_BY_SELF, .loc_data = {}};
  }
  [[nodiscard]] H5VL_loc_params_t at(const char* name) const;

  // For an attribute, these two are about the object that has it.
  [[nodiscard]] H5O_info2_t info() const;
  [[nodiscard]] std::string path() const;  // as it was opened; empty if it has none

  // Nothing, and no error, if there is no such thing.
  [[nodiscard]] std::optional<H5O_info2_t> info_at(const H5VL_loc_params_t& place) const;
  [[nodiscard]] bool is_hard_link(const char* name) const;
  [[nodiscard]] bool has_attribute(const H5VL_loc_params_t& place, const char* name) const;

  // The absolute path of a name relative to this object, or empty if this has none.
  [[nodiscard]] std::string path_of(const char* name) const;
  // HDF5 takes that file to have an id from then on, so it stays open until it is closed as a file.
  [[nodiscard]] void* file() const;

  // For datasets and attributes.
  [[nodiscard]] h5::Id datatype() const;
  [[nodiscard]] h5::Extent extent() const;
  // For datasets.
  [[nodiscard]] h5::Id creation_list() const;
  [[nodiscard]] h5::Id access_list() const;
  void set_extent(h5::Indices dims) const;
  void flush_dataset() const;
  // For an attribute, or with `place` for the one at an index.
  [[nodiscard]] std::string attribute_name(const H5VL_loc_params_t& place) const;

  [[nodiscard]] Under open(H5I_type_t kind, const std::string& name, hid_t access = H5P_DEFAULT) const;
  [[nodiscard]] Under open_attribute(const std::string& owner, const std::string& name) const;
  // As H5VLattr_open: null if it fails. Unlike there, an attribute found by its owner's name knows that
  // owner.
  [[nodiscard]] void* open_attribute(const H5VL_loc_params_t& place, const char* name, hid_t access,
                                     hid_t transfer) const;
  void flush_file() const;
  // For files.
  void get_file(H5VL_file_get_args_t& args) const;
  [[nodiscard]] h5::Id file_list(H5VL_file_get_t which) const;  // of creation or of access
  [[nodiscard]] bool is_in_swmr_mode() const;
  // For a native file.
  void ask_file(int operation, H5VL_native_file_optional_args_t native) const;
  [[nodiscard]] herr_t close(hid_t transfer = H5P_DATASET_XFER_DEFAULT) const;
};

// During a collective call, HDF5 reads metadata collectively. What this connector asks on its own account may
// differ between ranks, and so is asked inside one of these.
class Alone {
 public:
  static inline bool is_needed = false;  // once the process has written a parallel file

  Alone() {
    if (is_needed) context_.emplace();
  }

 private:
  std::optional<h5::FreshContext> context_;
};

// Whether `place` is the object that it is relative to.
bool is_self(const H5VL_loc_params_t& place);

// Removes doubled slashes and "." parts.
std::string tidy_path(std::string_view path);

}  // namespace volstream::connector
