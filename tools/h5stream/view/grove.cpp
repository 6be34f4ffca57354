// The answers that H5Web's H5GroveProvider expects. Classes, orders and the like are HDF5's own numbers.
#include "answers.hpp"
#include "reduce.hpp"
#include "values.hpp"

namespace volstream::view {
namespace {

constexpr const char* kDescribing = "cannot describe a datatype";

Json describe_type(hid_t type);

Json describe_members(hid_t type) {
  const bool is_enum = H5Tget_class(type) == H5T_ENUM;
  Json members = is_enum ? Json::object() : Json::array();
  for (unsigned index = 0; index < unsigned(h5::check(H5Tget_nmembers(type), kDescribing)); ++index) {
    if (!is_enum) {
      members.push_back(describe_type(h5::Id(H5Tget_member_type(type, index), kDescribing)));
      members.back()["name"] = h5::member_name(type, index);
      continue;
    }
    std::vector<std::int64_t> value(H5Tget_size(type));
    h5::check(H5Tget_member_value(type, index, value.data()), kDescribing);
    h5::check(H5Tconvert(h5::Id(H5Tget_super(type), kDescribing), H5T_NATIVE_INT64, 1, value.data(), nullptr,
                         H5P_DEFAULT),
              kDescribing);
    members[h5::member_name(type, index)] = value.front();
  }
  return members;
}

Json describe_type(hid_t type) {
  const H5T_class_t type_class = H5Tget_class(type);
  Json out{{"class", type_class}, {"size", H5Tget_size(type)}};
  const auto base = [&] { return describe_type(h5::Id(H5Tget_super(type), kDescribing)); };
  if (type_class == H5T_INTEGER || type_class == H5T_FLOAT) out["order"] = H5Tget_order(type);
  if (type_class == H5T_INTEGER) out["sign"] = H5Tget_sign(type);
  if (type_class == H5T_STRING) {
    out["cset"] = H5Tget_cset(type);
    out["strPad"] = H5Tget_strpad(type);
    out["vlen"] = H5Tis_variable_str(type) > 0;
  }
  if (type_class == H5T_OPAQUE) {
    const std::unique_ptr<char, decltype(&H5free_memory)> tag(h5::check(H5Tget_tag(type), kDescribing),
                                                              H5free_memory);
    out["tag"] = tag.get();
  }
  if (type_class == H5T_COMPOUND || type_class == H5T_ENUM) out["members"] = describe_members(type);
  if (type_class == H5T_ENUM || type_class == H5T_VLEN || type_class == H5T_ARRAY) out["base"] = base();
  if (type_class == H5T_ARRAY) {
    std::vector<Index> dims(std::size_t(h5::check(H5Tget_array_ndims(type), kDescribing)));
    H5Tget_array_dims2(type, dims.data());
    out["dims"] = dims;
  }
#if H5_VERSION_GE(2, 0, 0)
  if (type_class == H5T_COMPLEX) {  // H5Web knows complex numbers as h5py stores them
    out["class"] = H5T_COMPOUND;
    out["members"] = {base(), base()};
    out["members"][0]["name"] = "r";
    out["members"][1]["name"] = "i";
  }
#endif
  return out;
}

Json describe_shape(const h5::Extent& extent) { return extent.is_null ? Json() : Json(extent.dims); }

void describe_storage(const Object& dataset, Json& out) {
  const h5::Id creation = dataset.creation();
  if (H5Pget_layout(creation) != H5D_CHUNKED) return;
  std::vector<Index> chunk(H5S_MAX_RANK);
  chunk.resize(
      std::size_t(h5::check(H5Pget_chunk(creation, H5S_MAX_RANK, chunk.data()), "cannot read chunks")));
  out["chunks"] = chunk;
  for (int index = 0; index < H5Pget_nfilters(creation); ++index) {
    std::array<char, 128> name{};
    const H5Z_filter_t id = H5Pget_filter2(creation, unsigned(index), nullptr, nullptr, nullptr, name.size(),
                                           name.data(), nullptr);
    out["filters"].push_back({{"id", id}, {"name", name.data()}});
  }
}

Json describe(const Object& object) {
  Json out{{"name", object.name()},
           {"kind", object.kind_name()},
           {"target_file", object.target_file},
           {"target_path", object.target_path},
           {"attributes", Json::array()}};
  object.for_each_attribute([&](const std::string& name, hid_t attribute) {
    out["attributes"].push_back({{"name", name},
                                 {"type", describe_type(type_of_attribute(attribute))},
                                 {"shape", describe_shape(extent_of_attribute(attribute))}});
  });
  if (object.kind == Object::Kind::kDatatype) out["type"] = describe_type(object.id);
  if (object.kind != Object::Kind::kDataset) return out;
  out["type"] = describe_type(object.type());
  out["shape"] = describe_shape(object.extent());
  describe_storage(object, out);
  return out;
}

// The type of the typed array that H5Web reads numbers into, with NumPy's name for it.
std::pair<hid_t, std::string> browser_type(hid_t stored) {
  if (H5Tget_class(stored) == H5T_ENUM) return browser_type(h5::Id(H5Tget_super(stored), kDescribing));
  const std::size_t size = H5Tget_size(stored);
  if (H5Tget_class(stored) == H5T_FLOAT)
    return size <= 4 ? std::pair(H5T_IEEE_F32LE, "<f4") : std::pair(H5T_IEEE_F64LE, "<f8");
  const std::size_t index = std::min<std::size_t>(std::bit_width(size - 1), 3);
  if (H5Tget_sign(stored) == H5T_SGN_NONE)
    return {std::array{H5T_STD_U8LE, H5T_STD_U16LE, H5T_STD_U32LE, H5T_STD_U64LE}[index],
            concat("<u", 1 << index)};
  return {std::array{H5T_STD_I8LE, H5T_STD_I16LE, H5T_STD_I32LE, H5T_STD_I64LE}[index],
          concat("<i", 1 << index)};
}

std::string read_bytes(const Object& dataset, const Slab& slab, hid_t type) {
  slab.check_size(dataset, kMaxAnswerBytes / H5Tget_size(type));
  std::string bytes(slab.elements() * H5Tget_size(type), '\0');
  slab.read(dataset, type, bytes.data());
  return bytes;
}

// Version 1.0 of NumPy's format: a magic string, a length, and a dict that is padded to 64 bytes.
std::string npy_heading(const std::string& dtype, const std::vector<Index>& shape) {
  std::string dict = concat("{'descr': '", dtype, "', 'fortran_order': False, 'shape': (");
  for (const Index dim : shape) dict += concat(dim, ", ");
  dict += ")}";
  dict.append(63 - (10 + dict.size()) % 64, ' ').push_back('\n');
  return concat("\x93NUMPY\x01", '\0', char(dict.size() % 256), char(dict.size() / 256), dict);
}

}  // namespace

Answer grove_meta(const Moment& moment, const Query& query) {
  const Object object = Object::at(moment.file, query.text("path"));
  Json out = describe(object);
  if (object.kind != Object::Kind::kGroup) return as_answer(out);
  out["children"] = Json::array();
  for (const std::string& path : object.children(UINT64_MAX))
    out["children"].push_back(describe(Object::at(moment.file, path)));
  return as_answer(out);
}

Answer grove_attr(const Moment& moment, const Query& query) {
  Json values = Json::object();
  Object::at(moment.file, query.text("path"))
      .for_each_attribute([&](const std::string& name, hid_t attribute) {
        values[name] = nested(read_attribute(attribute, Spelling::kForH5Web), extent_of_attribute(attribute));
      });
  return as_answer(values);
}

Answer grove_data(const Moment& moment, const Query& query) {
  const Object dataset = Object::with_values(moment.file, query.text("path"));
  const Slab slab = Slab::parse(query.text_or("selection", ""), dataset);
  const std::string format = query.text_or("format", "json");
  if (format == "json") {
    const Json values = read_values(dataset, slab, Spelling::kForH5Web);
    return as_answer(slab.axes.empty() && !slab.is_null ? values.front() : values);
  }
  if (format != "bin" && format != "npy")
    fail(Fault::kArgument, "the format must be json, bin or npy, not '", format, "'");
  const h5::Id stored = dataset.type();
  if (format == "bin" && H5Tget_class(stored) == H5T_OPAQUE)
    return {.body = read_bytes(dataset, slab, stored), .type = "application/octet-stream"};
  if (!can_plot(stored)) fail(Fault::kArgument, "'", dataset.path, "' does not hold real numbers");
  const auto [type, dtype] = browser_type(stored);
  return {.body = (format == "npy" ? npy_heading(dtype, slab.shape()) : "") + read_bytes(dataset, slab, type),
          .type = "application/octet-stream"};
}

Answer grove_paths(const Moment& moment, const Query& query) {
  const Object top = Object::at(moment.file, query.text("path"));
  Json paths = Json::array();
  if (top.id.is_open())
    h5::walk(moment.file, top.path,
             [&](const std::string& path, const H5O_info2_t&) { paths.push_back(path); });
  return as_answer(paths);
}

}  // namespace volstream::view
