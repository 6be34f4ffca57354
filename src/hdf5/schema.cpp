#include "hdf5/schema.hpp"

#include <unordered_map>

#include "manifest/manifest.hpp"

namespace volstream::h5 {
namespace {

// Without a bound, a chain of doubly linked groups would have exponentially many paths.
constexpr unsigned kMaxPathsPerGroup = 16;

template <class Info>
herr_t collect_name(hid_t /*location*/, const char* name, const Info* info, void* names) {
  return guarded("collect_name", [&] {
    bool wanted = true;
    if constexpr (std::is_same_v<Info, H5L_info2_t>) wanted = info->type == H5L_TYPE_HARD;
    if (wanted) static_cast<std::vector<std::string>*>(names)->emplace_back(name);
    return 0;
  });
}

}  // namespace

std::uint64_t address_of(const H5O_token_t& token) {
  return load<std::uint64_t>(reinterpret_cast<const std::byte*>(&token));
}

std::string child_path(const std::string& parent, std::string_view name) {
  return (parent == "/" ? std::string("/") : parent + '/').append(name);
}

std::string attribute_path(const std::string& object, std::string_view name) {
  return (object + '@').append(name);
}

void walk(hid_t file, const std::string& path,
          const std::function<void(const std::string&, const H5O_info2_t&)>& visit) {
  struct Level {
    std::string path;
    std::uint64_t address;
    Id group;
    std::vector<std::string> names;  // last first
  };
  std::vector<Level> levels;
  std::unordered_map<std::uint64_t, unsigned> visits;
  const auto enter = [&](hid_t parent, const std::string& name, const std::string& full_path) {
    H5O_info2_t info{};
    check(H5Oget_info_by_name3(parent, name.c_str(), &info, H5O_INFO_BASIC | H5O_INFO_NUM_ATTRS, H5P_DEFAULT),
          "cannot inspect '", full_path, "'");
    const std::uint64_t address = address_of(info.token);
    if (std::ranges::count(levels, address, &Level::address) > 0) return;
    visit(full_path, info);
    if (info.type != H5O_TYPE_GROUP || (info.rc > 1 && ++visits[address] > kMaxPathsPerGroup)) return;
    Level level{full_path,
                address,
                Id(H5Gopen2(parent, name.c_str(), H5P_DEFAULT), "cannot open '", full_path, "'"),
                {}};
    check(H5Literate2(level.group, H5_INDEX_NAME, H5_ITER_INC, nullptr, collect_name<H5L_info2_t>,
                      &level.names),
          "cannot list '", full_path, "'");
    std::ranges::reverse(level.names);
    levels.push_back(std::move(level));
  };
  enter(file, path, path);
  while (!levels.empty()) {
    Level& level = levels.back();
    if (level.names.empty()) {
      levels.pop_back();
      continue;
    }
    const std::string name = std::move(level.names.back());
    level.names.pop_back();
    enter(level.group, name, child_path(level.path, name));
  }
}

Schema read_schema(hid_t file, TypeCache& types, const std::string& path) {
  Schema schema;
  walk(file, path, [&](const std::string& found, const H5O_info2_t& info) {
    if (info.type != H5O_TYPE_DATASET && info.num_attrs == 0) return;
    const std::string inspecting = concat("cannot inspect '", found, "'");
    const Id object(H5Oopen(file, found.c_str(), H5P_DEFAULT), inspecting);
    if (info.type == H5O_TYPE_DATASET) {
      schema[found] = {.is_attribute = false,
                       .type = types.of(Id(H5Dget_type(object), inspecting)),
                       .extent = Extent::of(Id(H5Dget_space(object), inspecting))};
    }
    std::vector<std::string> names;
    check(H5Aiterate2(object, H5_INDEX_NAME, H5_ITER_NATIVE, nullptr, collect_name<H5A_info_t>, &names),
          inspecting);
    for (const std::string& name : names) {
      const Id attribute(H5Aopen(object, name.c_str(), H5P_DEFAULT), inspecting);
      schema.try_emplace(attribute_path(found, name),
                         Entry{.is_attribute = true,
                               .type = types.of(Id(H5Aget_type(attribute), inspecting)),
                               .extent = Extent::of(Id(H5Aget_space(attribute), inspecting))});
    }
  });
  return schema;
}

Bytes manifest_of_everything(const Schema& schema, std::uint64_t wall_time_ns, Indices logical_ids) {
  const auto has_elements = [](const auto& entry) { return entry.second.extent.elements() > 0; };
  manifest::Builder builder;
  builder.begin(true, wall_time_ns, logical_ids, std::size_t(std::ranges::count_if(schema, has_elements)));
  RegionBuffer region;
  for (std::size_t index = 0; const auto& entry : schema) {
    if (!has_elements(entry)) continue;
    builder.add_variable(manifest::encode_names(entry.second.is_attribute, {&entry.first, 1}),
                         entry.second.extent.dims);
    builder.add_write(index++, region.whole(entry.second.extent.dims), {}, {});
  }
  const ByteSpan bytes = builder.manifest();
  return {bytes.begin(), bytes.end()};
}

void encode_schema(Encoder& out, const Schema& schema,
                   const std::function<void(const TypePointer&)>& encode_type) {
  out.varint(schema.size());
  for (const auto& [path, entry] : schema) {
    out.text(path);
    out.flag(entry.is_attribute);
    out.flag(entry.extent.is_null);
    out.varint(entry.extent.dims.size());
    for (std::size_t axis = 0; axis < entry.extent.dims.size(); ++axis) {
      out.varint(entry.extent.dims[axis]);
      out.varint(entry.extent.max_dims[axis]);
    }
    encode_type(entry.type);
  }
}

Schema decode_schema(Decoder& in, const std::function<TypePointer()>& decode_type) {
  Schema schema;
  for (std::size_t left = in.count(); left > 0; --left) {
    Entry& entry = schema[std::string(in.text())];
    entry.is_attribute = in.flag();
    entry.extent.is_null = in.flag();
    for (std::size_t axes = in.at_most(manifest::kMaxRank); axes > 0; --axes) {
      entry.extent.dims.push_back(in.varint());
      entry.extent.max_dims.push_back(in.varint());
    }
    entry.type = decode_type();
  }
  return schema;
}

Id open_attribute(hid_t file, const std::string& path) {
  for (std::size_t at = path.find('@'); at != std::string::npos; at = path.find('@', at + 1)) {
    const hid_t attribute =
        H5Aopen_by_name(file, path.substr(0, at).c_str(), &path[at + 1], H5P_DEFAULT, H5P_DEFAULT);
    if (attribute >= 0) return Id(attribute, "");
  }
  throw_library_error(concat("cannot open '", path, "'"));
}

}  // namespace volstream::h5
