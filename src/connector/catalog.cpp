#include "connector/catalog.hpp"

namespace volstream::connector {
namespace {

// Closes `object`.
h5::Entry describe(const Under& object, h5::TypeCache& types) {
  struct Closer {
    const Under& object;
    ~Closer() { (void)object.close(); }
  } const closer{object};
  return {object.type == H5I_ATTR, types.of(object.datatype()), object.extent()};
}

// `walked` shares its state with the connector's file, so HDF5 would pass it to the connector unwrapped on
// meeting a variable-length type. Datasets and attributes are therefore opened from `root`.
h5::Schema read_schema(hid_t walked, const Under& root, h5::TypeCache& types) {
  h5::Schema schema;
  h5::walk(walked, "/", [&](const std::string& path, const H5O_info2_t& info) {
    if (info.type == H5O_TYPE_DATASET) schema[path] = describe(root.open(H5I_DATASET, path), types);
    for (hsize_t index = 0; index < info.num_attrs; ++index) {
      const std::string name =
          root.attribute_name({.obj_type = root.type,
                               .type = H5VL_OBJECT_BY_IDX,
                               .loc_data = {.loc_by_idx = {path.c_str(), H5_INDEX_NAME, H5_ITER_NATIVE, index,
                                                           H5P_LINK_ACCESS_DEFAULT}}});
      schema.try_emplace(h5::attribute_path(path, name), describe(root.open_attribute(path, name), types));
    }
  });
  return schema;
}

}  // namespace

void Catalog::list_owners(std::vector<Named*>& owners) const {
  for (const auto* variables : {&created_, &resized_}) {
    for (const VariablePointer& variable : *variables) owners.push_back(variable->owner.get());
  }
  for (const auto& [owner, name] : removed_) owners.push_back(owner.get());
}

void Catalog::commit(Variables& variables, const Under& root, const std::function<h5::Id()>& open) {
  if (is_stale_) {
    h5::Schema fresh = read_schema(open(), root, variables.types);
    const std::scoped_lock lock(mutex_);
    schema_.swap(fresh);
  } else if (!created_.empty() || !resized_.empty() || !removed_.empty()) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [owner, name] : removed_) {
      for (const std::string& path : owner->paths) schema_.erase(h5::attribute_path(path, name));
    }
    for (const VariablePointer& variable : created_) {
      variables.update_paths(*variable);
      for (const std::string& path : variable->paths)
        schema_[path] = {variable->attribute.has_value(), variable->type, variable->extent};
    }
    for (const VariablePointer& variable : resized_) {
      variables.update_paths(*variable);
      for (const std::string& path : variable->paths) schema_.at(path).extent.dims = variable->extent.dims;
      if (!variable->paths.empty()) ever_resized_.insert(variable->paths.front());
    }
  }
  abort();
}

void Catalog::abort() {
  created_.clear();
  resized_.clear();
  removed_.clear();
  is_stale_ = false;
}

std::vector<std::pair<std::string, std::vector<h5::Index>>> Catalog::resized_extents() const {
  std::vector<std::pair<std::string, std::vector<h5::Index>>> extents;
  extents.reserve(ever_resized_.size());
  for (const std::string& path : ever_resized_) extents.emplace_back(path, schema_.at(path).extent.dims);
  return extents;
}

Bytes Catalog::encode() const {
  Encoder out;
  const std::scoped_lock lock(mutex_);
  h5::encode_schema(out, schema_);
  return {out.bytes().begin(), out.bytes().end()};
}

}  // namespace volstream::connector
