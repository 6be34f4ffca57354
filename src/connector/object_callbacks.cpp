// Groups, committed datatypes, and what applies to any object.
#include "connector/forward.hpp"
#include "connector/position.hpp"
#include "connector/step_rules.hpp"

namespace volstream::connector {

thread_local void* file_for_new_id = nullptr;

herr_t close_object(void* wrapper, hid_t transfer, void** /*request*/) {
  Object& object = as_it_is(wrapper);
  // Closing a native file visits every dataset id, this one too, so it must not be left until the wrapper
  // goes.
  if (object.under.type == H5I_DATASET && object.file->is_anchored() && object.file->handles() == 1)
    object.file->close();
  if (object.stale) {
    close_quietly(object.under);
  } else if (object.under.close(transfer) < 0) {
    return -1;
  }
  OpenFile::discard(&object);
  return 0;
}

herr_t after_flush(Object& object, herr_t result, bool whole_file) {
  // A forked child has changed nothing, but libraries flush as they close what it has inherited.
  Stream* stream = result >= 0 ? stream_of(object) : nullptr;
  if (stream == nullptr || stream->is_forked() || (stream->has_ranks() && !whole_file)) return result;
  if (whole_file || stream->flush_order() == nullptr) {
    stream->flushed();
  } else {
    stream->flushed_object(object.under.type == H5I_DATASET ? variable_of(*stream, object) : nullptr);
  }
  return result;
}

bool refresh_file(void* wrapper) {
  OpenFile& file = *as_it_is(wrapper).file;
  // A file that was opened as it is may have a stock SWMR writer.
  if (!file.position || !file.position->medium()) return false;
  file.position->refresh(file);
  const bool has_moved = as_it_is(wrapper).stale != nullptr;
  current(wrapper);
  // A SWMR reader's object may be in a file that this one links to, or have its sources there.
  return has_moved || (file.recipe()->flags & H5F_ACC_SWMR_READ) == 0 || file.iterations > 0;
}

namespace {

// Groups and committed datatypes are both made from a location and a name.
template <auto kCall, H5I_type_t kType, class... Arguments>
void* create_named(void* wrapper, const H5VL_loc_params_t* place, const char* name, Arguments... arguments) {
  return h5::guarded("create", [&] {
    Object& location = current(wrapper);
    if (location.file->stream) before_creating(*location.file->stream, location.under, name);
    void* created =
        create(location, kType, [&] { return call_under<kCall>(location.under, place, name, arguments...); },
               {.name = name, .is_direct = is_member_name(name)});
    wrap_request(*location.file, arguments...);
    return created;
  });
}

// The part of a `specific` callback that flushes and refreshes.
template <class Native>
herr_t flush_or_refresh(void* wrapper, bool flushes, bool refreshes, Native native) {
  if (refreshes && refresh_file(wrapper)) return 0;
  return flushes ? after_flush(current(wrapper), native()) : native();
}

herr_t group_specific(void* wrapper, H5VL_group_specific_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("group_specific", [&] {
    H5VL_group_specific_args_t unwrapped = *args;
    const auto native = [&] { return forward<H5VLgroup_specific>(wrapper, &unwrapped, transfer, request); };
    const bool mounts = args->op_type == H5VL_GROUP_MOUNT;
    if (!mounts && args->op_type != H5VL_GROUP_UNMOUNT) {
      return flush_or_refresh(wrapper, args->op_type == H5VL_GROUP_FLUSH, args->op_type == H5VL_GROUP_REFRESH,
                              native);
    }
    if (mounts) unwrapped.args.mount.child_file = current(args->args.mount.child_file).under.object;
    const herr_t result = native();
    if (result >= 0) as_it_is(wrapper).file->mounts += mounts ? 1 : -1;
    return result;
  });
}

herr_t group_optional(void* wrapper, H5VL_optional_args_t* args, hid_t transfer, void** request) {
  return iterating(as_it_is(wrapper),
                   [&] { return forward<H5VLgroup_optional>(wrapper, args, transfer, request); });
}

herr_t datatype_specific(void* wrapper, H5VL_datatype_specific_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("datatype_specific", [&] {
    return flush_or_refresh(wrapper, args->op_type == H5VL_DATATYPE_FLUSH,
                            args->op_type == H5VL_DATATYPE_REFRESH,
                            [&] { return forward<H5VLdatatype_specific>(wrapper, args, transfer, request); });
  });
}

void* open_object(void* wrapper, const H5VL_loc_params_t* place, H5I_type_t* type, hid_t transfer,
                  void** /*request*/) {
  return h5::guarded("object_open", [&]() -> void* {
    Object& location = current(wrapper);
    void* opened = call_under<H5VLobject_open>(location.under, place, type, transfer, nullptr);
    return opened == nullptr ? nullptr : location.file->wrap(opened, *type);
  });
}

herr_t copy_object(void* source, const H5VL_loc_params_t* from, const char* source_name, void* destination,
                   const H5VL_loc_params_t* to, const char* name, hid_t options, hid_t links, hid_t transfer,
                   void** /*request*/) {
  return h5::guarded("object_copy", [&] {
    Object& location = current(destination);
    if (location.file->stream) before_creating(*location.file->stream, location.under, name);
    const auto native = [&] {
      return H5VLobject_copy(current(source).under.object, from, source_name, location.under.object, to, name,
                             location.under.connector, options, links, transfer, nullptr);
    };
    // HDF5 refuses a name that leads into another file.
    return change(stream_of(location), native,
                  [&](Stream& stream) { note_copied(stream, location.under.path_of(name)); });
  });
}

herr_t object_get(void* wrapper, const H5VL_loc_params_t* place, H5VL_object_get_args_t* args, hid_t transfer,
                  void** request) {
  if (is_bare_file(wrapper))
    return call_under<H5VLobject_get>(bare_file(wrapper), place, args, transfer, nullptr);
  if (args->op_type != H5VL_OBJECT_GET_FILE)
    return forward<H5VLobject_get>(wrapper, place, args, transfer, request);
  // A handle whose path is gone still belongs to its file, and programs ask that in order to close it.
  const Object& object = as_it_is(wrapper);
  if (object.stale) *args->args.get_file.file = object.file->native_file();
  const herr_t result = object.stale ? 0 : forward<H5VLobject_get>(wrapper, place, args, transfer, request);
  file_for_new_id = result >= 0 ? *args->args.get_file.file : nullptr;
  return result;
}

herr_t object_specific(void* wrapper, const H5VL_loc_params_t* place, H5VL_object_specific_args_t* args,
                       hid_t transfer, void** request) {
  return h5::guarded("object_specific", [&] {
    const auto native = [&] { return forward<H5VLobject_specific>(wrapper, place, args, transfer, request); };
    if (args->op_type == H5VL_OBJECT_VISIT) return iterating(current(wrapper), native);
    if (args->op_type == H5VL_OBJECT_CHANGE_REF_COUNT) {
      return change(stream_of(current(wrapper)), native,
                    [](Stream& stream) { note_links_changed(stream, "", false); });
    }
    return flush_or_refresh(wrapper, args->op_type == H5VL_OBJECT_FLUSH, args->op_type == H5VL_OBJECT_REFRESH,
                            native);
  });
}

herr_t object_optional(void* wrapper, const H5VL_loc_params_t* place, H5VL_optional_args_t* args,
                       hid_t transfer, void** request) {
  return h5::guarded("object_optional", [&] {
    const auto native = [&] { return forward<H5VLobject_optional>(wrapper, place, args, transfer, request); };
    if (args->op_type != H5VL_NATIVE_OBJECT_SET_COMMENT) return native();
    return change(reach(current(wrapper), *place, false).stream, native);
  });
}

}  // namespace

void set_object_callbacks(H5VL_class_t& cls) {
  cls.group_cls = {.create = create_named<H5VLgroup_create, H5I_GROUP>,
                   .open = forward_open<H5VLgroup_open, H5I_GROUP>,
                   .get = forward<H5VLgroup_get>,
                   .specific = group_specific,
                   .optional = group_optional,
                   .close = close_object};
  cls.datatype_cls = {.commit = create_named<H5VLdatatype_commit, H5I_DATATYPE>,
                      .open = forward_open<H5VLdatatype_open, H5I_DATATYPE>,
                      .get = forward<H5VLdatatype_get>,
                      .specific = datatype_specific,
                      .optional = forward<H5VLdatatype_optional>,
                      .close = close_object};
  cls.object_cls = {.open = open_object,
                    .copy = copy_object,
                    .get = object_get,
                    .specific = object_specific,
                    .optional = object_optional};
}

}  // namespace volstream::connector
