#include "connector/variables.hpp"

#include "hdf5/filters.hpp"

#include "hdf5/schema.hpp"
#include "manifest/manifest.hpp"

namespace volstream::connector {
namespace {

constexpr std::size_t kMaxNumbers = 8;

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
  NamedPointer owner = names.of(root, handle, key.first);
  if (auto known = find(key.first, key.second)) return known;
  const h5::Id creation = key.second ? h5::Id() : handle.creation_list();
  return describe(std::move(owner), key.second, types.of(handle.datatype()), handle.extent(), creation);
}

VariablePointer Variables::created(NamedPointer owner, const Under& handle, const Birth& birth) {
  // The extent of a virtual dataset follows its sources.
  const bool is_virtual = handle.type == H5I_DATASET && birth.creation != H5P_DATASET_CREATE_DEFAULT &&
                          H5Pget_layout(birth.creation) == H5D_VIRTUAL;
  VariablePointer variable = describe(
      std::move(owner), handle.type == H5I_ATTR ? std::optional<std::string>(birth.name) : std::nullopt,
      type_of_new(handle, birth.type), is_virtual ? handle.extent() : h5::Extent::of(birth.space),
      birth.creation);
  if (variable->storage.filtered) variable->codec = h5::encode_filters(birth.creation);
  return variable;
}

// Asking for a type and encoding it costs a fifth of what making a dataset does.
h5::TypePointer Variables::type_of_new(const Under& handle, hid_t given) {
  for (const h5::TypePointer& number : numbers_) {
    if (H5Tequal(given, number->id()) > 0) return number;
  }
  h5::TypePointer type = types.of(handle.datatype());
  const bool is_plain = type->type_class() == H5T_INTEGER || type->type_class() == H5T_FLOAT;
  if (is_plain && numbers_.size() < kMaxNumbers) numbers_.push_back(type);
  return type;
}

VariablePointer Variables::describe(NamedPointer owner, std::optional<std::string> attribute,
                                    h5::TypePointer stored_type, h5::Extent extent, hid_t creation) {
  Key key{owner->address, attribute};
  auto variable = std::make_shared<Variable>();
  variable->owner = std::move(owner);
  variable->attribute = std::move(attribute);
  variable->extent = std::move(extent);
  variable->type = std::move(stored_type);
  if (!key.second && creation != H5P_DATASET_CREATE_DEFAULT) variable->storage = h5::Storage::of(creation);
  const h5::Type& type = *variable->type;
  variable->element_size = type.size();
  variable->is_simple =
      !type.has_pointers() && !type.has_opaque_references() && !(stored_ && variable->storage.lossy);
  if (const auto number = type.number()) variable->native_type = h5::native_type(*number);
  trim_unused(by_key_, trim_at_);
  return by_key_[std::move(key)] = variable;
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
