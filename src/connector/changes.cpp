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

// Follows as much of `name`, up to `end`, as exists.
std::optional<Reach> follow_name(const Under& location, const std::string& name, std::size_t end,
                                 hid_t access) {
  const Alone alone;
  const h5::Quiet quiet;
  for (; end != 0 && end != std::string::npos; end = name.rfind('/', end - 1)) {
    const std::string known = name.substr(0, end);
    H5VL_loc_params_t place = location.at(known.c_str());
    place.loc_data.loc_by_name.lapl_id = access;
    Under found{.connector = location.connector};
    found.object = H5VLobject_open(location.object, &place, location.connector, &found.type,
                                   H5P_DATASET_XFER_DEFAULT, nullptr);
    if (found.object == nullptr) {
      H5Eclear2(H5E_DEFAULT);
      continue;
    }
    const std::unique_ptr<const Under, decltype([](const Under* under) { close_quietly(*under); })> owned(
        &found);
    const auto stream = Stream::with_file_number(found.info().fileno);
    if (!stream || !stream->is_open()) return Reach{};
    return Reach{stream.get(), found.path_of(("." + name.substr(end)).c_str())};
  }
  return std::nullopt;
}

}  // namespace

Reach reach(Object& location, const H5VL_loc_params_t& place, bool to_link) {
  Stream* own = stream_of(location);
  const bool by_name = place.type == H5VL_OBJECT_BY_NAME;
  if (is_self(place) || (!by_name && place.type != H5VL_OBJECT_BY_IDX)) return {.stream = own, .path = ""};
  const char* name = by_name ? place.loc_data.loc_by_name.name : place.loc_data.loc_by_idx.name;
  if (Stream::is_any_besides(own)) {
    std::string tidy = name;
    tidy.erase(tidy.find_last_not_of('/') + 1);
    const std::size_t end = by_name && to_link ? tidy.rfind('/') : tidy.size();
    const hid_t access = by_name ? place.loc_data.loc_by_name.lapl_id : place.loc_data.loc_by_idx.lapl_id;
    if (auto found = follow_name(location.under, tidy, end, access)) return std::move(*found);
  }
  return {.stream = own, .path = own != nullptr && by_name && to_link ? location.under.path_of(name) : ""};
}

Stream* locate_stream(Object& object) {
  const OpenFile& file = *object.file;
  if (!object.is_located && file.stream) {
    if (const H5O_info2_t info = object.under.info(); !file.stream->holds(info)) {
      object.linked_file = info.fileno;
      object.linked_stream = Stream::with_file_number(info.fileno);
    } else {
      object.address = h5::address_of(info.token);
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

void begin_writing(Stream& stream, Object& dataset) {
  stream.begin_writing();
  const VariablePointer& variable = variable_of(stream, dataset);
  // The others keep elements in the global heap, or in other datasets.
  if (variable && !variable->type->has_pointers() && !variable->type->has_opaque_references() &&
      !variable->storage.elsewhere && !dataset.linked_file) {
    stream.flusher().touch(dataset.under, dataset.flush_serial);
  } else {
    stream.flusher().touch_file();
  }
}

std::uint64_t hash_of(h5::Indices dims) { return store::record_checksum(std::as_bytes(dims), 0); }

std::uint64_t hash_of(const Birth& birth) {
  const bool has_elements = birth.space != H5I_INVALID_HID;
  const std::uint64_t elements =
      has_elements ? hash_of(h5::Extent::of(birth.space).dims) + H5Tget_size(birth.type) : 0;
  return store::record_checksum(bytes_of(birth.name != nullptr ? birth.name : ""), elements);
}

void note_created(Object& location, Object& object, const Birth& birth) {
  const bool is_attribute = object.under.type == H5I_ATTR;
  const std::optional<std::uint64_t> parent = birth.is_direct ? location.address : std::nullopt;
  if (is_attribute && parent) {
    object.is_located = true;
    object.address = parent;
  }
  Stream* stream = stream_of(object);
  if (stream == nullptr) return;
  stream->begin_change();
  recording(*stream, [&] {
    Names& names = stream->variables().names;
    const std::uint64_t address =
        object.address ? *object.address : h5::address_of(object.under.info().token);
    if (!is_attribute) names.forget(address);
    NamedPointer owner;
    if (parent) {
      owner = names.of(stream->root(), location.under, *parent);
      if (!is_attribute) owner = names.created_in(*owner, birth.name, address);
    }
    if (!is_attribute && object.under.type != H5I_DATASET) return;
    if (!owner) owner = names.of(stream->root(), object.under, address);
    object.variable = stream->variables().created(std::move(owner), object.under, birth);
    object.variable->created_serial = stream->in_explicit_step() ? stream->step_serial() : 0;
    if (Catalog* catalog = stream->catalog()) catalog->created(object.variable);
  });
}

bool is_from_earlier_step(Stream& stream, const std::optional<H5O_info2_t>& info,
                          const std::optional<std::string>& attribute) {
  if (!info || !stream.holds(*info) || (!attribute && info->type != H5O_TYPE_DATASET)) return false;
  const VariablePointer known = stream.variables().find(h5::address_of(info->token), attribute);
  return !known || known->created_serial != stream.step_serial();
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
  catalog->attribute_removed(variables.names.of(stream.root(), location, address), name);
  if (renamed) catalog->created(renamed);
}

}  // namespace volstream::connector
