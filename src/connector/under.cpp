#include "connector/under.hpp"

namespace volstream::connector {
namespace {

constexpr const char* kInspecting = "cannot inspect an object";

// Calls `get(buffer, size, &length)`, twice if the name is long.
template <class Get>
std::string read_name(Get get) {
  const Alone alone;
  std::string name(255, '\0');
  std::size_t length = 0;
  h5::check(get(name.data(), name.size() + 1, &length), kInspecting);
  const bool cut_short = length > name.size();
  name.resize(length);
  if (cut_short) h5::check(get(name.data(), name.size() + 1, &length), kInspecting);
  return name;
}

// Runs a call that is expected to fail at times.
template <class Call>
bool succeeds(Call call) {
  const Alone alone;
  const h5::Quiet quiet;
  if (call() >= 0) return true;
  H5Eclear2(H5E_DEFAULT);
  return false;
}

h5::Id dataset_id(const Under& dataset, H5VL_dataset_get_t what) {
  H5VL_dataset_get_args_t args{.op_type = what, .args = {}};
  h5::check(H5VLdataset_get(dataset.object, dataset.connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            kInspecting);
  return h5::Id(args.args.get_type.type_id, kInspecting);  // every such result is one id
}

h5::Id attribute_id(const Under& attribute, H5VL_attr_get_t what) {
  H5VL_attr_get_args_t args{.op_type = what, .args = {}};
  h5::check(H5VLattr_get(attribute.object, attribute.connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            kInspecting);
  return h5::Id(args.args.get_type.type_id, kInspecting);
}

herr_t ask_object(const Under& under, const H5VL_loc_params_t& place, H5VL_object_get_args_t args) {
  return H5VLobject_get(under.object, &place, under.connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr);
}

herr_t get_info(const Under& under, const H5VL_loc_params_t& place, H5O_info2_t& info) {
  return ask_object(under, place,
                    {.op_type = H5VL_OBJECT_GET_INFO, .args = {.get_info = {H5O_INFO_BASIC, &info}}});
}

}  // namespace

bool is_self(const H5VL_loc_params_t& place) {
  return place.type == H5VL_OBJECT_BY_SELF ||
         (place.type == H5VL_OBJECT_BY_NAME && std::string_view(place.loc_data.loc_by_name.name) == ".");
}

std::string tidy_path(std::string_view path) {
  std::string tidy;
  for (std::size_t begin = 0; begin < path.size();) {
    const std::string_view part = path.substr(begin, path.find('/', begin) - begin);
    if (!part.empty() && part != ".") tidy.append("/").append(part);
    begin += part.size() + 1;
  }
  return tidy.empty() && !path.empty() ? "/" : tidy;
}

H5VL_loc_params_t Under::at(const char* name) const {
  return {.obj_type = type,
          .type = H5VL_OBJECT_BY_NAME,
          .loc_data = {.loc_by_name = {name, H5P_LINK_ACCESS_DEFAULT}}};
}

H5O_info2_t Under::info() const {
  const Alone alone;
  H5O_info2_t found{};
  h5::check(get_info(*this, self(), found), kInspecting);
  return found;
}

std::optional<H5O_info2_t> Under::info_at(const H5VL_loc_params_t& place) const {
  H5O_info2_t found{};
  return succeeds([&] { return get_info(*this, place, found); }) ? std::optional(found) : std::nullopt;
}

std::string Under::path() const {
  return tidy_path(read_name([&](char* buffer, std::size_t size, std::size_t* length) {
    return ask_object(*this, self(),
                      {.op_type = H5VL_OBJECT_GET_NAME, .args = {.get_name = {size, buffer, length}}});
  }));
}

std::string Under::path_of(const char* name) const {
  if (*name == '/') return tidy_path(name);
  const std::string base = path();
  return base.empty() ? base : tidy_path(base + '/' + name);
}

bool Under::is_hard_link(const char* name) const {
  H5L_info2_t link{};
  H5VL_link_get_args_t args{.op_type = H5VL_LINK_GET_INFO, .args = {.get_info = {&link}}};
  const H5VL_loc_params_t place = at(name);
  return succeeds([&] {
           return H5VLlink_get(object, &place, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr);
         }) &&
         link.type == H5L_TYPE_HARD;
}

bool Under::has_attribute(const H5VL_loc_params_t& place, const char* name) const {
  hbool_t exists = false;
  H5VL_attr_specific_args_t args{.op_type = H5VL_ATTR_EXISTS, .args = {.exists = {name, &exists}}};
  return succeeds([&] {
           return H5VLattr_specific(object, &place, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr);
         }) &&
         exists;
}

void* Under::file() const {
  void* found = nullptr;
  h5::check(ask_object(*this, self(), {.op_type = H5VL_OBJECT_GET_FILE, .args = {.get_file = {&found}}}),
            kInspecting);
  return found;
}

h5::Id Under::datatype() const {
  return type == H5I_ATTR ? attribute_id(*this, H5VL_ATTR_GET_TYPE)
                          : dataset_id(*this, H5VL_DATASET_GET_TYPE);
}

h5::Extent Under::extent() const {
  const Alone alone;
  return h5::Extent::of(type == H5I_ATTR ? attribute_id(*this, H5VL_ATTR_GET_SPACE)
                                         : dataset_id(*this, H5VL_DATASET_GET_SPACE));
}

h5::Id Under::creation_list() const {
  const Alone alone;
  return dataset_id(*this, H5VL_DATASET_GET_DCPL);
}

h5::Id Under::access_list() const { return dataset_id(*this, H5VL_DATASET_GET_DAPL); }

void Under::set_extent(h5::Indices dims) const {
  H5VL_dataset_specific_args_t args{.op_type = H5VL_DATASET_SET_EXTENT,
                                    .args = {.set_extent = {dims.data()}}};
  h5::check(H5VLdataset_specific(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot resize a dataset");
}

void Under::flush_dataset() const {
  H5VL_dataset_specific_args_t args{.op_type = H5VL_DATASET_FLUSH, .args = {.flush = {H5I_INVALID_HID}}};
  h5::check(H5VLdataset_specific(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot flush a dataset");
}

std::string Under::attribute_name(const H5VL_loc_params_t& place) const {
  return read_name([&](char* buffer, std::size_t size, std::size_t* length) {
    H5VL_attr_get_args_t args{.op_type = H5VL_ATTR_GET_NAME,
                              .args = {.get_name = {place, size, buffer, length}}};
    return H5VLattr_get(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr);
  });
}

Under Under::open(H5I_type_t kind, const std::string& name, hid_t access) const {
  const Alone alone;
  const H5VL_loc_params_t place = self();
  const auto with = [&](auto call, hid_t default_access) {
    const hid_t list = access == H5P_DEFAULT ? default_access : access;
    return call(object, &place, connector, name.c_str(), list, H5P_DATASET_XFER_DEFAULT, nullptr);
  };
  void* opened = kind == H5I_DATASET ? with(H5VLdataset_open, H5P_DATASET_ACCESS_DEFAULT)
                 : kind == H5I_GROUP ? with(H5VLgroup_open, H5P_GROUP_ACCESS_DEFAULT)
                                     : with(H5VLdatatype_open, H5P_DATATYPE_ACCESS_DEFAULT);
  return {h5::check(opened, "cannot open '", name, "'"), connector, kind};
}

void* Under::open_attribute(const H5VL_loc_params_t& place, const char* name, hid_t access,
                            hid_t transfer) const {
  if (place.type != H5VL_OBJECT_BY_NAME || is_self(place))
    return H5VLattr_open(object, &place, connector, name, access, transfer, nullptr);
  // Given an owner's name, HDF5 takes the attribute to be on the object where the search began.
  Under owner{.connector = connector};
  owner.object = H5VLobject_open(object, &place, connector, &owner.type, transfer, nullptr);
  if (owner.object == nullptr) return nullptr;
  void* opened = owner.open_attribute(owner.self(), name, access, transfer);
  const h5::KeptErrors errors;
  (void)owner.close();
  return opened;
}

Under Under::open_attribute(const std::string& owner, const std::string& name) const {
  const Alone alone;
  void* opened =
      open_attribute(at(owner.c_str()), name.c_str(), H5P_ATTRIBUTE_ACCESS_DEFAULT, H5P_DATASET_XFER_DEFAULT);
  return {h5::check(opened, "cannot open '", owner, "@", name, "'"), connector, H5I_ATTR};
}

void Under::flush_file() const {
  H5VL_file_specific_args_t args{.op_type = H5VL_FILE_FLUSH, .args = {.flush = {type, H5F_SCOPE_LOCAL}}};
  h5::check(H5VLfile_specific(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot flush the file");
}

void Under::get_file(H5VL_file_get_args_t& args) const {
  h5::check(H5VLfile_get(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot inspect the file");
}

h5::Id Under::file_list(H5VL_file_get_t which) const {
  H5VL_file_get_args_t args{.op_type = which, .args = {}};
  get_file(args);
  return h5::Id(which == H5VL_FILE_GET_FCPL ? args.args.get_fcpl.fcpl_id : args.args.get_fapl.fapl_id,
                "cannot inspect the file");
}

bool Under::is_in_swmr_mode() const {
  unsigned intent = 0;
  H5VL_file_get_args_t args{.op_type = H5VL_FILE_GET_INTENT, .args = {.get_intent = {&intent}}};
  get_file(args);
  return (intent & H5F_ACC_SWMR_WRITE) != 0;
}

void Under::ask_file(int operation, H5VL_native_file_optional_args_t native) const {
  H5VL_optional_args_t args{.op_type = operation, .args = &native};
  h5::check(H5VLfile_optional(object, connector, &args, H5P_DATASET_XFER_DEFAULT, nullptr),
            "cannot inspect the file");
}

herr_t Under::close(hid_t transfer) const {
  switch (type) {
    case H5I_FILE:
      return H5VLfile_close(object, connector, transfer, nullptr);
    case H5I_GROUP:
      return H5VLgroup_close(object, connector, transfer, nullptr);
    case H5I_DATASET:
      return H5VLdataset_close(object, connector, transfer, nullptr);
    case H5I_ATTR:
      return H5VLattr_close(object, connector, transfer, nullptr);
    default:
      return H5VLdatatype_close(object, connector, transfer, nullptr);
  }
}

}  // namespace volstream::connector
