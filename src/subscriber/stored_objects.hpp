// The datasets and attributes of one open file, each opened once and read by region.
#pragma once

#include <map>

#include "hdf5/deflate.hpp"
#include "hdf5/storage.hpp"
#include "hdf5/type.hpp"
#include "manifest/manifest.hpp"
#include "subscriber/step.hpp"

namespace volstream::subscriber {

struct StoredObject {
  h5::Id id;
  bool is_attribute = false;
  h5::TypePointer type;
  h5::Storage storage;
  Bytes filters;
  std::optional<h5::Deflate> deflate;  // if that is what they are
  haddr_t address = HADDR_UNDEF;       // of contiguous elements
  std::vector<manifest::Index> dims;
  mutable h5::RegionReader reader;

  // With pointers that lead into `memory`.
  const std::byte* read(const manifest::Region& region, StepMemory& memory) const;
  [[nodiscard]] bool is_filtered_chunk(const manifest::Region& region) const;
  // As History::read_chunk.
  std::optional<FilteredChunk> read_chunk(const manifest::Region& region, StepMemory& memory) const;
  // False if HDF5 must read the region after all.
  [[nodiscard]] bool inflate(const manifest::Region& region, MutableSpan out) const;
};

// Unfiltered datasets are opened with no chunk cache, so that every read reaches the driver.
class StoredObjects {
 public:
  StoredObjects(hid_t file, h5::TypeCache& types) : file_(file), types_(types) {}

  const StoredObject& find(const manifest::Variable& variable);

 private:
  hid_t file_;
  h5::TypeCache& types_;
  std::map<std::string, StoredObject, std::less<>> objects_;
};

// Copies flattened values into `memory`, and restores their pointers.
const std::byte* unflatten(ByteSpan flat, const h5::Type& type, std::size_t count, StepMemory& memory);

}  // namespace volstream::subscriber
