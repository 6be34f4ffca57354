// Forwarding, written once. Each template takes the H5VL* function to call, and its other types are deduced
// from the slot of H5VL_class_t that it is assigned to.
#pragma once

#include "connector/changes.hpp"

namespace volstream::connector {

// The connector's id comes after the object, or after its location if there is one.
template <auto kCall, class First, class... Rest>
auto call_under(const Under& under, First first, Rest... rest) {
  if constexpr (std::is_same_v<First, const H5VL_loc_params_t*>) {
    return kCall(under.object, first, under.connector, rest...);
  } else {
    return kCall(under.object, under.connector, first, rest...);
  }
}

// The last argument, where it is the place for a request, which the connector below may have filled.
template <class... Arguments>
void wrap_request(OpenFile& file, Arguments... arguments) {
  auto last = std::get<sizeof...(Arguments) - 1>(std::tuple(arguments...));
  if constexpr (std::is_same_v<decltype(last), void**>) {
    if (last != nullptr && *last != nullptr) *last = file.wrap(*last, H5I_EVENTSET, false);
  }
}

template <auto kCall, class... Arguments>
herr_t forward(void* wrapper, Arguments... arguments) {
  return h5::guarded("forward", [&] {
    const Object& object = current(wrapper);
    // A refresh frees the wrapper that it was called on.
    const OpenFile::Reference file(*object.file);
    const herr_t result = call_under<kCall>(object.under, arguments...);
    wrap_request(*file, arguments...);
    return result;
  });
}

// For what HDF5 does on its own wrapper of a file, or on a request.
template <auto kCall, class... Arguments>
herr_t forward_as_it_is(void* wrapper, Arguments... arguments) {
  return call_under<kCall>(is_bare_file(wrapper) ? bare_file(wrapper) : as_it_is(wrapper).under,
                           arguments...);
}

template <auto kCall, H5I_type_t kType, class... Arguments>
void* forward_open(void* wrapper, Arguments... arguments) {
  return h5::guarded("open", [&]() -> void* {
    const Object& object = current(wrapper);
    void* opened = call_under<kCall>(object.under, arguments...);
    wrap_request(*object.file, arguments...);
    return opened == nullptr ? nullptr : object.file->wrap(opened, kType);
  });
}

// Runs a native change, and then `record(stream)` if it succeeded in a stream.
template <class Change, class Record>
herr_t change(Stream* stream, Change native, Record record) {
  if (stream != nullptr) stream->begin_change();
  const herr_t result = native();
  if (stream != nullptr && result >= 0) recording(*stream, [&] { record(*stream); });
  return result;
}

template <class Change>
herr_t change(Stream* stream, Change native) {
  return change(stream, native, [](Stream&) {});
}

// The same for a change that makes an object, which is returned wrapped.
template <class Create>
void* create(Object& location, H5I_type_t type, Create native, const Birth& birth) {
  Stream* stream = stream_of(location);
  if (stream != nullptr) stream->begin_change(stream->has_ranks() ? hash_of(birth) : 0);
  void* created = native();
  if (created == nullptr) return nullptr;
  Object* object = location.file->wrap(created, type);
  try {
    note_created(location, *object, birth);
  } catch (...) {
    (void)object->under.close();
    OpenFile::discard(object);
    throw;
  }
  return object;
}

// An iteration calls the application, which must not move the file under it.
template <class Iterate>
herr_t iterating(const Object& object, Iterate iterate) {
  const OpenFile::Reference file(*object.file);
  ++file->iterations;
  const herr_t result = iterate();
  --file->iterations;
  return result;
}

herr_t close_object(void* wrapper, hid_t transfer, void** request);
// H5Dflush, H5Oflush and the like, once the native call has been made.
herr_t after_flush(Object& object, herr_t result, bool whole_file = false);
// H5Drefresh and the like. False if it is left to the connector below.
bool refresh_file(void* wrapper);

// Each fills the slots of its own kinds of object.
void set_file_callbacks(H5VL_class_t& cls);
void set_dataset_callbacks(H5VL_class_t& cls);
void set_attribute_callbacks(H5VL_class_t& cls);
void set_link_callbacks(H5VL_class_t& cls);
void set_object_callbacks(H5VL_class_t& cls);

// Set between HDF5's asking for an object's file and its wrapping that file for a new id.
extern thread_local void* file_for_new_id;

}  // namespace volstream::connector
