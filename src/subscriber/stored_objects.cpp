#include "subscriber/stored_objects.hpp"

#include "base/paths.hpp"
#include "hdf5/filters.hpp"
#include "hdf5/schema.hpp"
#include "subscriber/selection.hpp"

namespace volstream::subscriber {
namespace {

// Each open dataset holds memory, and a stream may have new ones in every step.
constexpr std::size_t kMaxOpenObjects = 2048;

}  // namespace

const std::byte* unflatten(ByteSpan flat, const h5::Type& type, std::size_t count, StepMemory& memory) {
  const MutableSpan copy = memory.copy(flat);
  type.restore_pointers(copy, count);
  return copy.data();
}

const std::byte* StoredObject::read(const Region& region, StepMemory& memory) const {
  const h5::Quiet quiet;
  if (region.rank != dims.size() || !region.is_within(dims)) Decoder::malformed();
  // HDF5 would open those files by itself, and give fill values for any that it may not.
  if (storage.elsewhere && paths_are_confined()) {
    fail(Fault::kUnsupported,
         "its elements are kept in other files or datasets, which a relay does not read for a subscriber; ",
         "subscribe to those, or leave this path out");
  }
  // An attribute can only be read whole.
  const Index count = is_attribute ? manifest::product(dims) : region.elements();
  const MutableSpan values = memory.bytes(manifest::times(count, type->size()));
  if (type->has_pointers() || type->type_class() == H5T_COMPOUND) zero_bytes(values);
  if (is_attribute) {
    h5::check(H5Aread(id, type->id(), values.data()), "cannot read an attribute");
  } else if (!inflate(region, values)) {
    try {
      reader.read(id, type->id(), type->size(), region, values.data());
    } catch (const Error&) {
      h5::decode_filters(filters);  // HDF5's own words for a missing one do not name it
      throw;
    }
  }
  const std::byte* data = values.data();
  if (type->has_pointers())
    data = unflatten(type->flatten_and_reclaim(values.data(), count), *type, count, memory);
  if (!is_attribute) return data;
  h5::RegionBuffer buffer;
  return intersect({buffer.whole(dims), data}, region, type->size(), memory).value().data;
}

bool StoredObject::is_filtered_chunk(const Region& region) const {
  if (!storage.filtered || storage.lossy || type->has_pointers() || region.kind != Region::Kind::kBox ||
      !std::ranges::equal(region.count(), storage.chunk) || (storage.plain_edges && !region.is_within(dims)))
    return false;
  return std::ranges::equal(region.start(), storage.chunk,
                            [](Index at, Index size) { return at % size == 0; });
}

std::optional<FilteredChunk> StoredObject::read_chunk(const Region& region, StepMemory& memory) const {
  if (!is_filtered_chunk(region)) return std::nullopt;
  const h5::Quiet quiet;
  FilteredChunk chunk{.region = region, .filters = memory.copy(filters), .filters_are_set_up = true};
  chunk.bytes = memory.copy(h5::read_chunk(id, region.start(), chunk.filter_mask));
  return chunk.bytes.empty() ? std::nullopt : std::optional(chunk);
}

bool StoredObject::inflate(const Region& region, MutableSpan out) const {
  if (!deflate || !is_filtered_chunk(region)) return false;
  std::uint32_t filter_mask = 0;
  const Bytes chunk = h5::read_chunk(id, region.start(), filter_mask);
  return filter_mask == 0 && deflate->decode(chunk, out);
}

const StoredObject& StoredObjects::find(const manifest::Variable& variable) {
  const std::string_view name = variable.paths.front();
  if (const auto found = objects_.find(name); found != objects_.end()) return found->second;
  if (objects_.size() >= kMaxOpenObjects) objects_.clear();

  const h5::Quiet quiet;
  const std::string path(name);
  const std::string opening = concat("cannot open '", path, "'");
  StoredObject object;
  object.is_attribute = variable.is_attribute;
  if (variable.is_attribute) {
    object.id = h5::open_attribute(file_, path);
    object.storage.layout = H5D_COMPACT;
  } else {
    const h5::Id uncached(H5Pcreate(H5P_DATASET_ACCESS), opening);
    h5::check(H5Pset_chunk_cache(uncached, 0, 0, 1), opening);
    object.id = h5::Id(H5Dopen2(file_, path.c_str(), uncached), opening);
    const h5::Id creation(H5Dget_create_plist(object.id), opening);
    object.storage = h5::Storage::of(creation);
    if (object.storage.filtered) {
      object.filters = h5::encode_filters(creation);
      object.id = {};  // the cache is chosen by the first handle
      object.id = h5::Id(H5Dopen2(file_, path.c_str(), H5P_DEFAULT), opening);
    }
    if (object.storage.layout == H5D_CONTIGUOUS) object.address = H5Dget_offset(object.id);
  }
  object.type = types_.of(h5::Id((variable.is_attribute ? H5Aget_type : H5Dget_type)(object.id), opening));
  // HDF5 gives references in another form than it stores them.
  if (H5Tdetect_class(object.type->id(), H5T_REFERENCE) == 0)
    object.deflate = h5::as_deflate(object.filters, object.type->size());
  object.dims =
      h5::Extent::of(h5::Id((variable.is_attribute ? H5Aget_space : H5Dget_space)(object.id), opening)).dims;
  return objects_.emplace(path, std::move(object)).first->second;
}

}  // namespace volstream::subscriber
