// What each change to a file means to its stream. The callbacks call these around the native operation.
#pragma once

#include "connector/object.hpp"

namespace volstream::connector {

Stream* locate_stream(Object& object);

// The stream that a change to the object belongs to, if any. Through a link, that is not its handle's file's.
inline Stream* stream_of(Object& object) {
  return object.is_located && !object.linked_file ? object.file->stream.get() : locate_stream(object);
}

// The variable of a dataset or attribute handle.
const VariablePointer& attach_variable(Stream& stream, Object& object);

inline const VariablePointer& variable_of(Stream& stream, Object& object) {
  return object.variable ? object.variable : attach_variable(stream, object);
}

// Where a name leads, which through an external link or a mount may be into another stream.
struct Reach {
  Stream* stream = nullptr;
  std::string path;  // in that stream's file; empty if it is not known
};
// For the object that `place` names, or with `to_link` for the link itself. It need not exist yet.
Reach reach(Object& location, const H5VL_loc_params_t& place, bool to_link);

// Comes before a change to a dataset's elements or extent.
void begin_writing(Stream& stream, Object& dataset);

// Of what every rank of an MPI job must give alike.
std::uint64_t hash_of(const Birth& birth);
std::uint64_t hash_of(h5::Indices dims);

// `object` has just been made at `location`. Its name may have led through a link, so into any stream.
void note_created(Object& location, Object& object, const Birth& birth);
// Whether this step may replace the dataset at `info`, or its attribute: an earlier step made it.
bool is_from_earlier_step(Stream& stream, const std::optional<H5O_info2_t>& info,
                          const std::optional<std::string>& attribute);
// A hard link may have been made, moved or deleted. `path` is where it now is, if anywhere.
void note_links_changed(Stream& stream, const std::string& path, bool only_added);
// H5Ocopy has made what is at `path`.
void note_copied(Stream& stream, const std::string& path);
// `new_name` is null if the attribute was deleted.
void note_attribute_moved(Stream& stream, const Under& location, const H5VL_loc_params_t& place,
                          const std::string& name, const char* new_name);

// Runs `record`, which follows a change that has been made. If it fails, the step can no longer be committed.
template <class Record>
void recording(Stream& stream, Record record) {
  try {
    record();
  } catch (const std::exception&) {
    stream.latch_failure();
  }
  stream.check_health();
}

}  // namespace volstream::connector
