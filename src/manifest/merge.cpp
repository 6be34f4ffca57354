#include "manifest/merge.hpp"

namespace volstream::manifest {

// Where a variable of the part is in the whole, to which it is added if need be.
std::size_t Merger::index_in(Manifest& whole, std::size_t index) {
  const Variable& variable = part_.variables[index];
  const auto is_at = [&](std::size_t at) {
    const Variable& other = whole.variables[at];
    return other.is_attribute == variable.is_attribute && std::ranges::equal(other.paths, variable.paths) &&
           other.dims.size() == variable.dims.size();
  };
  // Ranks nearly always write the same things in the same order.
  if (index < whole.variables.size() && !variable.paths.empty() && is_at(index)) return index;
  for (; listed_ < whole.variables.size(); ++listed_) {
    if (const Variable& known = whole.variables[listed_]; !known.paths.empty() && !known.is_attribute)
      by_path_.emplace(known.paths.front(), listed_);
  }
  const auto found = variable.paths.empty() ? by_path_.end() : by_path_.find(variable.paths.front());
  if (found != by_path_.end() && is_at(found->second)) return found->second;
  whole.variables.emplace_back(variable).type += whole.types.size();
  return whole.variables.size() - 1;
}

void Merger::merge(std::span<const ByteSpan> parts, bool are_descriptors, Manifest& whole,
                   std::pmr::memory_resource& memory) {
  const auto decode = [&](Manifest& manifest, ByteSpan bytes) {
    if (are_descriptors) return manifest.decode_descriptor(bytes, memory);
    Decoder in(bytes);
    manifest.decode(in, memory);
  };
  decode(whole, parts.front());
  by_path_.clear();
  listed_ = 0;
  for (std::size_t part = 1; part < parts.size(); ++part) {
    decode(part_, parts[part]);
    whole.reshaped |= part_.reshaped;
    const std::size_t known = whole.variables.size();
    indices_.clear();
    for (std::size_t index = 0; index < part_.variables.size(); ++index) {
      Variable& variable = whole.variables[indices_.emplace_back(index_in(whole, index))];
      if (variable.codec.empty()) variable.codec = part_.variables[index].codec;
    }
    if (whole.variables.size() > known)
      whole.types.insert(whole.types.end(), part_.types.begin(), part_.types.end());
    for (Write& write : part_.writes) {
      write.variable = indices_[write.variable];
      write.payload.message = std::uint32_t(part);
      whole.writes.push_back(write);
    }
  }
  std::ranges::stable_sort(whole.writes, {}, [](const Write& write) { return write.author.stamp; });
}

ByteSpan encode_merged(const Manifest& whole, Builder& builder) {
  builder.clear();
  for (const Write& write : whole.writes)
    builder.add_write(write.variable, write.region, write.value, {}, write.author);
  builder.begin(whole.reshaped, whole.wall_time_ns, whole.logical_ids, whole.variables.size());
  for (const Variable& variable : whole.variables) {
    const std::vector<std::string> paths(variable.paths.begin(), variable.paths.end());
    builder.add_variable(encode_names(variable.is_attribute, paths), variable.dims);
  }
  return builder.manifest();
}

}  // namespace volstream::manifest
