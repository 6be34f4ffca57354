#include "connector/changes.hpp"

namespace volstream::connector {
namespace {

// Records a dataset or an attribute that H5Ocopy made as written, and closes it.
void capture_copy(Stream& stream, const Under& copy) {
  try {
    const VariablePointer variable = stream.variables().of(stream.root(), copy, copy.info());
    if (copy.type == H5I_ATTR) {
      stream.capture()->write_attribute(variable, copy);
    } else {
      stream.capture()->write_unseen(variable);
    }
  } catch (...) {
    close_quietly(copy);
    throw;
  }
  h5::check(copy.close(), "cannot close a copied object");
}

}  // namespace

Stream* locate_stream(Object& object) {
  const OpenFile& file = *object.file;
  if (!object.is_located && file.stream) {
    if (const H5O_info2_t info = object.under.info(); !file.stream->holds(info)) {
      object.linked_file = info.fileno;
      object.linked_stream = Stream::with_file_number(info.fileno);
    }
  }
  object.is_located = true;
  if (!object.linked_file) return file.stream.get();
  Stream* stream = object.linked_stream.get();
  if (stream != nullptr && stream->file_number() != object.linked_file) {
    fail(Fault::kState, "a step of '", stream->path(),
         "' was aborted after this object was opened through a link; open it again");
  }
  // Once its own ids are closed, a stream has no more steps, and commits what is left when the link lets go.
  return stream != nullptr && stream->is_open() ? stream : nullptr;
}

const VariablePointer& attach_variable(Stream& stream, Object& object) {
  if (const H5O_info2_t info = object.under.info(); stream.holds(info)) {
    object.variable = stream.variables().of(stream.root(), object.under, info);
  }
  return object.variable;
}

void note_created(Stream& stream, Object& object, hid_t creation) {
  const bool is_variable = object.under.type == H5I_DATASET || object.under.type == H5I_ATTR;
  // Until a link has changed, nothing has been deleted, and no address is used twice.
  if (!is_variable && stream.variables().names.epoch() == 1) return;
  const H5O_info2_t info = object.under.info();
  if (!stream.holds(info)) return;
  if (!is_variable) return stream.variables().names.forget(h5::address_of(info.token));
  object.variable = stream.variables().created(stream.root(), object.under, info, creation);
  object.variable->created_serial = stream.in_explicit_step() ? stream.step_serial() : 0;
  if (Catalog* catalog = stream.catalog()) catalog->created(object.variable);
}

void note_links_changed(Stream& stream, const std::string& path, bool only_added) {
  stream.variables().names.links_changed(stream.root(), path);
  if (Capture* capture = stream.capture(); capture != nullptr && !only_added) capture->reshape();
  if (Catalog* catalog = stream.catalog()) catalog->links_changed();
}

void note_copied(Stream& stream, const std::string& path) {
  note_links_changed(stream, path, true);
  const Under& root = stream.root();
  const auto top = path.empty() ? std::nullopt : root.info_at(root.at(path.c_str()));
  if (!top || !stream.holds(*top)) return;
  std::map<std::uint64_t, std::pair<std::string, H5O_info2_t>> copies;
  h5::walk(stream.open_natively(), path, [&](const std::string& found, const H5O_info2_t& info) {
    stream.variables().names.forget(h5::address_of(info.token));
    copies.try_emplace(h5::address_of(info.token), found, info);
  });
  if (stream.capture() == nullptr) return;
  for (const auto& [address, copy] : copies) {
    const auto& [found, info] = copy;
    if (info.type == H5O_TYPE_DATASET && stream.is_stored())
      capture_copy(stream, root.open(H5I_DATASET, found));
    for (hsize_t index = 0; index < info.num_attrs; ++index) {
      const std::string name =
          root.attribute_name({.obj_type = root.type,
                               .type = H5VL_OBJECT_BY_IDX,
                               .loc_data = {.loc_by_idx = {found.c_str(), H5_INDEX_NAME, H5_ITER_NATIVE,
                                                           index, H5P_LINK_ACCESS_DEFAULT}}});
      capture_copy(stream, root.open_attribute(found, name));
    }
  }
}

void note_attribute_moved(Stream& stream, const Under& location, const H5VL_loc_params_t& place,
                          const std::string& name, const char* new_name) {
  const auto info = location.info_at(place);
  if (!info || !stream.holds(*info)) return;
  const std::uint64_t address = h5::address_of(info->token);
  Variables& variables = stream.variables();
  if (new_name != nullptr) {
    variables.attribute_renamed(address, name, new_name);
  } else {
    variables.attribute_deleted(address, name);
  }
  if (Capture* capture = stream.capture()) capture->reshape();
  Catalog* catalog = stream.catalog();
  if (catalog == nullptr) return;
  const VariablePointer renamed = new_name != nullptr ? variables.find(address, new_name) : nullptr;
  if (place.type != H5VL_OBJECT_BY_SELF || (new_name != nullptr && !renamed)) return catalog->links_changed();
  catalog->attribute_removed(variables.names.of(stream.root(), location, *info), name);
  if (renamed) catalog->created(renamed);
}

}  // namespace volstream::connector
