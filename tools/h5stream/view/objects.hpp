// The objects of one file. Nothing here follows an external link, or reads data that another file holds.
#pragma once

#include <functional>

#include "hdf5/space.hpp"

namespace volstream::view {

struct Object {
  enum class Kind : std::uint8_t { kGroup, kDataset, kDatatype, kSoftLink, kExternalLink, kOther };

  // A link that leads nowhere in this file is an object too, with no id. Throws if there is no such link.
  static Object at(hid_t file, const std::string& path);
  // Throws unless it is a dataset whose values are in this file.
  static Object with_values(hid_t file, const std::string& path);

  // As H5Web spells it.
  [[nodiscard]] const char* kind_name() const;
  [[nodiscard]] std::string name() const { return path.substr(path.rfind('/') + 1); }

  // Of a group: how many links it has, and the paths of the first of them.
  [[nodiscard]] std::uint64_t size() const;
  [[nodiscard]] std::vector<std::string> children(std::uint64_t limit) const;
  // Of a dataset.
  [[nodiscard]] h5::Id type() const;
  [[nodiscard]] h5::Extent extent() const;
  [[nodiscard]] h5::Id creation() const;

  void for_each_attribute(const std::function<void(const std::string& name, hid_t attribute)>& visit) const;

  std::string path;
  Kind kind = Kind::kOther;
  h5::Id id;
  std::string target_file;
  std::string target_path;
};

h5::Id type_of_attribute(hid_t attribute);
h5::Extent extent_of_attribute(hid_t attribute);

}  // namespace volstream::view
