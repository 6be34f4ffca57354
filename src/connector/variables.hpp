// What the writer knows of each dataset and attribute that it changes, shared by all handles to it.
#pragma once

#include <map>

#include "connector/names.hpp"
#include "hdf5/storage.hpp"
#include "hdf5/type.hpp"

namespace volstream::connector {

struct Variable {
  // First, what every write looks at.
  std::uint64_t step_serial = 0;  // of the step that last wrote it
  std::size_t index = 0;          // in that step's manifest
  std::uint64_t wanted_serial = 0;
  bool wanted = false;
  bool is_simple = false;               // its values are copied as they are
  hid_t native_type = H5I_INVALID_HID;  // a predefined type that equals its own, if there is one
  std::size_t element_size = 0;
  std::size_t last_write_bytes = 0;
  h5::Extent extent;

  NamedPointer owner;
  std::optional<std::string> attribute;
  bool removed = false;  // an attribute that was deleted
  h5::TypePointer type;
  h5::Storage storage;
  Bytes codec;
  Bytes value;  // an attribute's, flattened, until its step ends

  std::vector<std::string> paths;
  Bytes encoded_names;
  std::uint64_t names_epoch = 0;

  std::uint64_t created_serial = 0;
  std::uint64_t extended_serial = 0;
  bool skips_flushes = false;  // a SWMR writer has changed it and gone on without flushing it
};

using VariablePointer = std::shared_ptr<Variable>;

// What the application passed to the call that made an object.
struct Birth {
  const char* name = nullptr;
  bool is_direct = false;  // it was made in, or on, the very object that was passed
  hid_t type = H5I_INVALID_HID;
  hid_t space = H5I_INVALID_HID;
  hid_t creation = H5I_INVALID_HID;
};

inline bool is_member_name(const char* name) { return name != nullptr && std::strchr(name, '/') == nullptr; }

class Variables {
 public:
  explicit Variables(bool stored) : stored_(stored) {}

  // For a handle to a dataset or an attribute. `root` is the file's root group.
  VariablePointer of(const Under& root, const Under& handle, const H5O_info2_t& info);
  // The same for one that was just created.
  VariablePointer created(NamedPointer owner, const Under& handle, const Birth& birth);
  // Null if it has not been used.
  [[nodiscard]] VariablePointer find(std::uint64_t address,
                                     const std::optional<std::string>& attribute) const;

  void attribute_deleted(std::uint64_t address, const std::string& name);
  void attribute_renamed(std::uint64_t address, const std::string& from, const std::string& to);

  // Brings `paths` up to date, if the owner's are. Makes no HDF5 call.
  bool update_paths(Variable& variable) const {
    return variable.names_epoch == names.epoch() || spell_paths(variable);
  }

  void clear();

  Names names;
  h5::TypeCache types;

 private:
  using Key = std::pair<std::uint64_t, std::optional<std::string>>;

  VariablePointer describe(NamedPointer owner, std::optional<std::string> attribute,
                           h5::TypePointer stored_type, h5::Extent extent, hid_t creation);
  h5::TypePointer type_of_new(const Under& handle, hid_t given);
  bool spell_paths(Variable& variable) const;

  bool stored_;
  std::map<Key, VariablePointer> by_key_;
  std::size_t trim_at_ = 0;
  std::vector<h5::TypePointer> numbers_;  // the plain number types that have been seen
};

}  // namespace volstream::connector
