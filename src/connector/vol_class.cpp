#include "connector/vol_class.hpp"

#include "connector/forward.hpp"
#include "connector/operations.hpp"
#include "driver/driver.hpp"

namespace volstream::connector {
namespace {

std::atomic<hid_t> connector_id = H5I_INVALID_HID;
// HDF5 1.14 registers the class again if only files and property lists still hold its id.
int registrations = 0;

// HDF5 asks for a wrap context on every call. Over the native connector, which needs none, it is just the
// file.
struct StackedContext {
  OpenFile::Reference file;
  void* under;
};

// The low bit tells the two apart.
bool is_stacked(void* context) { return (reinterpret_cast<std::uintptr_t>(context) & 1U) != 0; }
StackedContext* stacked(void* context) {
  return reinterpret_cast<StackedContext*>(static_cast<char*>(context) - 1);
}

herr_t get_wrap_context(const void* wrapper, void** context) {
  *context = nullptr;
  if (is_bare_file(wrapper)) return 0;
  const Object& object = *static_cast<const Object*>(wrapper);
  if (object.file->is_over_native()) {
    object.file->retain();
    *context = object.file;
    return 0;
  }
  return h5::guarded("get_wrap_ctx", [&] {
    void* under = nullptr;
    if (H5VLget_wrap_ctx(object.under.object, object.under.connector, &under) < 0) return -1;
    *context = reinterpret_cast<char*>(new StackedContext{OpenFile::Reference(*object.file), under}) + 1;
    return 0;
  });
}

herr_t free_wrap_context(void* context) {
  if (context == nullptr) return 0;
  if (!is_stacked(context)) {
    static_cast<OpenFile*>(context)->release();
    return 0;
  }
  const h5::KeptErrors errors;
  const std::unique_ptr<StackedContext> owned(stacked(context));
  return owned->under == nullptr ? 0 : H5VLfree_wrap_ctx(owned->under, owned->file->connector());
}

// HDF5 has this connector wrap each file that it opens, by name or through a link, but hands that wrapper to
// the connector of the file's first open. Only a file on another driver than ours can have been opened
// natively first. A file that has open objects is past that, and is being wrapped for an id.
bool is_wrapped_for_native(const OpenFile& opener, const Under& file) {
  if (driver::is_used_by(opener.recipe()->access)) return false;
  constexpr const char* kFinding = "cannot find the file's connector";
  std::size_t objects = 0;
  H5VL_file_get_args_t args{
      .op_type = H5VL_FILE_GET_OBJ_COUNT,
      .args = {.get_obj_count = {H5F_OBJ_DATASET | H5F_OBJ_ATTR | H5F_OBJ_LOCAL, &objects}}};
  file.get_file(args);
  if (objects > 0) return false;
  const h5::Id access = file.file_list(H5VL_FILE_GET_FAPL);
  hid_t first = H5I_INVALID_HID;
  h5::check(H5Pget_vol_id(access, &first), kFinding);
  return is_native(h5::Id(first, kFinding));
}

void* wrap_object(void* under, H5I_type_t type, void* context) {
  if (context == nullptr) return under;
  return h5::guarded("wrap_object", [&]() -> void* {
    const bool is_handle = type != H5I_FILE || std::exchange(file_for_new_id, nullptr) == under;
    if (!is_stacked(context)) {
      OpenFile& file = *static_cast<OpenFile*>(context);
      return !is_handle && is_wrapped_for_native(file, bare_file(under)) ? under
                                                                         : file.wrap(under, type, is_handle);
    }
    OpenFile& file = *stacked(context)->file;
    void* wrapped = H5VLwrap_object(under, type, file.connector(), stacked(context)->under);
    return wrapped == nullptr ? nullptr : file.wrap(wrapped, type, is_handle);
  });
}

void* unwrap_object(void* wrapper) {
  if (is_bare_file(wrapper)) return wrapper;
  Object& object = as_it_is(wrapper);
  void* under = object.file->is_over_native()
                    ? object.under.object
                    : H5VLunwrap_object(object.under.object, object.under.connector);
  if (under != nullptr) OpenFile::discard(&object);
  return under;
}

void* get_object(const void* wrapper) {
  if (is_bare_file(wrapper)) return const_cast<void*>(wrapper);  // NOLINT(*-const-cast)
  const Object& object = *static_cast<const Object*>(wrapper);
  if (object.under.type == H5I_FILE && file_of_every_id != nullptr) return file_of_every_id;
  return object.file->is_over_native() ? object.under.object
                                       : H5VLget_object(object.under.object, object.under.connector);
}

void set_introspection_callbacks(H5VL_class_t& cls) {
  cls.introspect_cls.get_conn_cls = [](void* wrapper, H5VL_get_conn_lvl_t level, const H5VL_class_t** found) {
    if (level != H5VL_GET_CONN_LVL_CURR)
      return forward_as_it_is<H5VLintrospect_get_conn_cls>(wrapper, level, found);
    *found = &vol_class();
    return 0;
  };
  cls.introspect_cls.get_cap_flags = [](const void* info, std::uint64_t* flags) {
    const auto* config = static_cast<const H5VL_stream_config_t*>(info);
    return H5VLintrospect_get_cap_flags(config != nullptr ? config->under_vol_info : nullptr,
                                        under_connector(config), flags);
  };
  cls.introspect_cls.opt_query = [](void* wrapper, H5VL_subclass_t subclass, int number,
                                    std::uint64_t* flags) {
    const auto operation = subclass == H5VL_SUBCLS_FILE ? operation_numbered(number) : std::nullopt;
    if (!operation) return forward_as_it_is<H5VLintrospect_opt_query>(wrapper, subclass, number, flags);
    *flags = query_flags(*operation);
    return 0;
  };
}

herr_t free_request(void* wrapper) {
  Object& request = as_it_is(wrapper);
  const herr_t result = H5VLrequest_free(request.under.object, request.under.connector);
  if (result >= 0) OpenFile::discard(&request);
  return result;
}

H5VL_class_t make_class() {
  H5VL_class_t cls{
      .version = H5VL_VERSION, .value = H5VL_STREAM_VALUE, .name = H5VL_STREAM_NAME, .conn_version = 1};
  cls.initialize = [](hid_t) {
    return h5::guarded("initialize", [] {
      if (registrations == 0) register_operations();
      ++registrations;
      return 0;
    });
  };
  cls.terminate = [] {
    connector_id = H5I_INVALID_HID;
    if (--registrations == 0) unregister_operations();
    return 0;
  };
  cls.info_cls = info_callbacks();
  cls.wrap_cls = {get_object, get_wrap_context, wrap_object, unwrap_object, free_wrap_context};
  set_file_callbacks(cls);
  set_dataset_callbacks(cls);
  set_attribute_callbacks(cls);
  set_link_callbacks(cls);
  set_object_callbacks(cls);
  set_introspection_callbacks(cls);
  cls.request_cls = {.wait = forward_as_it_is<H5VLrequest_wait>,
                     .notify = forward_as_it_is<H5VLrequest_notify>,
                     .cancel = forward_as_it_is<H5VLrequest_cancel>,
                     .specific = forward_as_it_is<H5VLrequest_specific>,
                     .optional = forward_as_it_is<H5VLrequest_optional>,
                     .free = free_request};
  cls.blob_cls = {.put = forward_as_it_is<H5VLblob_put>,
                  .get = forward_as_it_is<H5VLblob_get>,
                  .specific = forward_as_it_is<H5VLblob_specific>,
                  .optional = forward_as_it_is<H5VLblob_optional>};
  cls.token_cls.cmp = forward_as_it_is<H5VLtoken_cmp>;
  cls.token_cls.to_str = [](void* wrapper, H5I_type_t type, const H5O_token_t* token, char** text) {
    return H5VLtoken_to_str(as_it_is(wrapper).under.object, type, as_it_is(wrapper).under.connector, token,
                            text);
  };
  cls.token_cls.from_str = [](void* wrapper, H5I_type_t type, const char* text, H5O_token_t* token) {
    return H5VLtoken_from_str(as_it_is(wrapper).under.object, type, as_it_is(wrapper).under.connector, text,
                              token);
  };
  cls.optional = forward<H5VLoptional>;
  return cls;
}

}  // namespace

const H5VL_class_t& vol_class() {
  static const H5VL_class_t cls = make_class();
  return cls;
}

hid_t register_connector() {
  // The id may have been closed while a file keeps the connector itself alive.
  const hid_t known = connector_id;
  if (known >= 0 && H5Iis_valid(known) > 0 && H5Iinc_ref(known) > 0) return known;
  return connector_id =
             h5::check(H5VLregister_connector(&vol_class(), H5P_DEFAULT), "cannot register the connector");
}

}  // namespace volstream::connector
