#include "connector/variables.hpp"

#include "hdf5/filters.hpp"

#include "hdf5/schema.hpp"
#include "manifest/manifest.hpp"

namespace volstream::connector {
namespace {

std::optional<std::string> attribute_name(const Under& handle) {
  return handle.type == H5I_ATTR ? std::optional(handle.attribute_name(handle.self())) : std::nullopt;
}

}  // namespace

VariablePointer Variables::find(std::uint64_t address, const std::optional<std::string>& attribute) const {
  const auto found = by_key_.find({address, attribute});
  return found == by_key_.end() || found->second->owner->deleted ? nullptr : found->second;
}

VariablePointer Variables::of(const Under& root, const Under& handle, const H5O_info2_t& info) {
  const Key key{h5::address_of(info.token), attribute_name(handle)};
  NamedPointer owner = names.of(root, handle, info);
  if (auto known = find(key.first, key.second)) return known;
  const h5::Id creation = key.second ? h5::Id() : handle.creation_list();
  return describe(std::move(owner), handle, key, creation);
}

VariablePointer Variables::created(const Under& root, const Under& handle, const H5O_info2_t& info,
                                   hid_t creation) {
  const Key key{h5::address_of(info.token), attribute_name(handle)};
  if (!key.second) names.forget(key.first);
  VariablePointer variable = describe(names.of(root, handle, info), handle, key, creation);
  if (variable->storage.filtered) variable->codec = h5::encode_filters(creation);
  return variable;
}

VariablePointer Variables::describe(NamedPointer owner, const Under& handle, const Key& key, hid_t creation) {
  auto variable = std::make_shared<Variable>();
  variable->owner = std::move(owner);
  variable->attribute = key.second;
  variable->extent = handle.extent();
  variable->type = types.of(handle.datatype());
  if (!key.second) variable->storage = h5::Storage::of(creation);
  const h5::Type& type = *variable->type;
  variable->element_size = type.size();
  variable->is_simple =
      !type.has_pointers() && !type.has_opaque_references() && !(stored_ && variable->storage.lossy);
  if (const auto number = type.number()) variable->native_type = h5::native_type(*number);
  trim_unused(by_key_, trim_at_);
  return by_key_[key] = variable;
}

void Variables::attribute_deleted(std::uint64_t address, const std::string& name) {
  if (const auto node = by_key_.extract({address, name})) {
    node.mapped()->removed = true;
    node.mapped()->names_epoch = 0;
  }
}

void Variables::attribute_renamed(std::uint64_t address, const std::string& from, const std::string& to) {
  if (from == to) return;
  attribute_deleted(address, to);
  if (const auto node = by_key_.extract({address, from})) {
    node.mapped()->attribute = to;
    node.mapped()->names_epoch = 0;
    by_key_[{address, to}] = node.mapped();
  }
}

bool Variables::spell_paths(Variable& variable) const {
  if (!names.is_resolved(*variable.owner) && !variable.owner->deleted) return false;
  variable.paths = variable.removed ? std::vector<std::string>{} : variable.owner->paths;
  if (variable.attribute) {
    for (std::string& path : variable.paths) path = h5::attribute_path(path, *variable.attribute);
  }
  variable.encoded_names = manifest::encode_names(variable.attribute.has_value(), variable.paths);
  variable.names_epoch = names.epoch();
  variable.wanted_serial = 0;
  return true;
}

void Variables::clear() {
  by_key_.clear();
  names.clear();
}

}  // namespace volstream::connector
