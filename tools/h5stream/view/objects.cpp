#include "objects.hpp"

#include "hdf5/schema.hpp"
#include "hdf5/storage.hpp"

namespace volstream::view {
namespace {

h5::Id within_this_file() {
  h5::Id access(H5Pcreate(H5P_LINK_ACCESS), "cannot make a link access list");
  const auto refuse = [](const char*, const char*, const char*, const char*, unsigned*, hid_t, void*) {
    return herr_t{-1};
  };
  h5::check(H5Pset_elink_cb(access, refuse, nullptr), "cannot turn off external links");
  return access;
}

void read_link(hid_t file, hid_t access, Object& object) {
  const char* path = object.path.c_str();
  H5L_info2_t link{};
  if (H5Lget_info2(file, path, &link, access) < 0) fail(Fault::kNotFound, "this step has no '", path, "'");
  if (link.type != H5L_TYPE_SOFT && link.type != H5L_TYPE_EXTERNAL) return;
  std::string value(link.u.val_size, '\0');
  h5::check(H5Lget_val(file, path, value.data(), value.size(), access), "cannot read the link '", path, "'");
  const char* target_file = "";
  const char* target_path = value.c_str();
  if (link.type == H5L_TYPE_EXTERNAL) {
    h5::check(H5Lunpack_elink_val(value.data(), value.size(), nullptr, &target_file, &target_path),
              "cannot read the link '", path, "'");
  }
  object.kind = link.type == H5L_TYPE_SOFT ? Object::Kind::kSoftLink : Object::Kind::kExternalLink;
  object.target_file = target_file;
  object.target_path = target_path;
}

}  // namespace

Object Object::at(hid_t file, const std::string& path) {
  if (!path.starts_with('/') || path.find('\0') != std::string::npos)
    fail(Fault::kArgument, "a path must start with '/' and have no NUL in it");
  const h5::Id access = within_this_file();
  Object object{.path = path};
  const hid_t id = H5Oopen(file, path.c_str(), access);
  if (id < 0) {
    read_link(file, access, object);
    return object;
  }
  object.id = h5::Id(id, "cannot open '", path, "'");
  const H5I_type_t type = H5Iget_type(id);
  object.kind = type == H5I_GROUP ? Kind::kGroup : (type == H5I_DATASET ? Kind::kDataset : Kind::kDatatype);
  return object;
}

Object Object::with_values(hid_t file, const std::string& path) {
  Object object = at(file, path);
  if (object.kind != Kind::kDataset) fail(Fault::kArgument, "'", path, "' is not a dataset of this file");
  if (h5::Storage::of(object.creation()).elsewhere) {
    fail(Fault::kUnsupported, "'", path,
         "' is a virtual dataset or has external storage, so its values are not part of the stream");
  }
  return object;
}

const char* Object::kind_name() const {
  return std::array{"group", "dataset", "datatype", "soft_link", "external_link", "other"}.at(
      std::size_t(kind));
}

std::uint64_t Object::size() const {
  H5G_info_t info{};
  h5::check(H5Gget_info(id, &info), "cannot list '", path, "'");
  return info.nlinks;
}

std::vector<std::string> Object::children(std::uint64_t limit) const {
  std::vector<std::string> paths;
  auto add = [&](const char* name) {
    if (paths.size() == limit) return 1;
    paths.push_back(h5::child_path(path, name));
    return 0;
  };
  const auto visit = [](hid_t, const char* name, const H5L_info2_t*, void* data) {
    return h5::guarded("children", [&] { return (*static_cast<decltype(add)*>(data))(name); });
  };
  h5::check(H5Literate2(id, H5_INDEX_NAME, H5_ITER_INC, nullptr, visit, &add), "cannot list '", path, "'");
  return paths;
}

h5::Id Object::type() const { return h5::Id(H5Dget_type(id), "cannot read the type of '", path, "'"); }

h5::Extent Object::extent() const {
  return h5::Extent::of(h5::Id(H5Dget_space(id), "cannot read the shape of '", path, "'"));
}

h5::Id Object::creation() const {
  return h5::Id(H5Dget_create_plist(id), "cannot read how '", path, "' is stored");
}

void Object::for_each_attribute(
    const std::function<void(const std::string& name, hid_t attribute)>& visit) const {
  if (!id.is_open()) return;
  std::vector<std::string> names;
  const auto add = [](hid_t, const char* name, const H5A_info_t*, void* data) {
    return h5::guarded("attributes", [&] {
      static_cast<decltype(names)*>(data)->emplace_back(name);
      return 0;
    });
  };
  h5::check(H5Aiterate2(id, H5_INDEX_NAME, H5_ITER_INC, nullptr, add, &names),
            "cannot list the attributes of '", path, "'");
  for (const std::string& name : names)
    visit(name, h5::Id(H5Aopen(id, name.c_str(), H5P_DEFAULT), "cannot open '", path, '@', name, "'"));
}

h5::Id type_of_attribute(hid_t attribute) {
  return h5::Id(H5Aget_type(attribute), "cannot read an attribute's type");
}

h5::Extent extent_of_attribute(hid_t attribute) {
  return h5::Extent::of(h5::Id(H5Aget_space(attribute), "cannot read an attribute's shape"));
}

}  // namespace volstream::view
