// What a file holds, found by walking its hard links.
#pragma once

#include <functional>

#include "hdf5/space.hpp"
#include "hdf5/type.hpp"

namespace volstream::h5 {

// Calls `visit(path, info)` for the object at `path` and for everything below it, once for each path of hard
// links that has no cycle. The members of a group are listed under at most 16 of its paths.
void walk(hid_t file, const std::string& path,
          const std::function<void(const std::string&, const H5O_info2_t&)>& visit);

// An object's place in its file. It is used again once the object has been deleted.
std::uint64_t address_of(const H5O_token_t& token);

std::string child_path(const std::string& parent, std::string_view name);
std::string attribute_path(const std::string& object, std::string_view name);

struct Entry {
  bool is_attribute = false;
  TypePointer type;
  Extent extent;
};

using Schema = std::map<std::string, Entry>;

// Every dataset and attribute at or below `path`.
Schema read_schema(hid_t file, TypeCache& types, const std::string& path = "/");

// The manifest of a step that wrote all of a schema.
Bytes manifest_of_everything(const Schema& schema, std::uint64_t wall_time_ns, Indices logical_ids);

// count (path is_attribute is_null rank (dim max_dim)* type)*. The caller chooses how a type is written.
void encode_schema(Encoder& out, const Schema& schema,
                   const std::function<void(const TypePointer&)>& encode_type);
Schema decode_schema(Decoder& in, const std::function<TypePointer()>& decode_type);

// Opens what a path in a schema names. Names may hold an "@" themselves, so each one is tried.
Id open_attribute(hid_t file, const std::string& path);

}  // namespace volstream::h5
