#include "connector/catalog.hpp"

namespace volstream::connector {

void Catalog::list_owners(std::vector<Named*>& owners) const {
  for (const auto* variables : {&created_, &resized_}) {
    for (const VariablePointer& variable : *variables) owners.push_back(variable->owner.get());
  }
  for (const auto& [owner, name] : removed_) owners.push_back(owner.get());
}

void Catalog::commit(Variables& variables, const std::function<h5::Id()>& open) {
  if (is_stale_) {
    h5::Schema fresh = h5::read_schema(open(), variables.types);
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
  h5::encode_schema(out, schema_, [&](const h5::TypePointer& type) { out.counted(type->encoded()); });
  return out.copy();
}

}  // namespace volstream::connector
