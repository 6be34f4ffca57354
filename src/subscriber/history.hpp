// The steps of a file on disk: for a subscriber that is behind the arena, or has no arena to read.
#pragma once

#include "hdf5/schema.hpp"
#include "manifest/manifest.hpp"
#include "store/snapshot.hpp"
#include "subscriber/step.hpp"

namespace volstream::subscriber {

class History {
 public:
  // Null if there is no such file. A file with no journal is one step that wrote everything.
  static std::unique_ptr<History> open(const std::string& path, h5::TypeCache& types);

  History() = default;
  History(const History&) = delete;
  History& operator=(const History&) = delete;
  virtual ~History() = default;

  // These five make no HDF5 call.
  [[nodiscard]] virtual std::uint64_t id() const = 0;
  // False once the file has been made anew.
  virtual bool is_current() = 0;
  virtual std::uint64_t first_step() = 0;
  virtual std::uint64_t steps() = 0;
  virtual store::WriterState writer_state() = 0;

  // Whether step 0 is the file that had no journal, and had this id.
  virtual bool begins_with(std::uint64_t /*id*/) { return false; }

  // Of the newest commit.
  virtual h5::Schema schema() = 0;

  // Moves to a step, and returns its manifest. Throws Fault::kNotFound if it is no longer kept.
  virtual ByteSpan seek(std::uint64_t step) = 0;
  // These are about the variables of that step, and may throw the same.
  virtual const h5::TypePointer& type_of(const manifest::Variable& variable) = 0;
  virtual const std::byte* read(const manifest::Variable& variable, const manifest::Region& region,
                                StepMemory& memory) = 0;
  // Nothing unless the region is one whole filtered chunk, which another process could decode.
  virtual std::optional<FilteredChunk> read_chunk(const manifest::Variable& variable,
                                                  const manifest::Region& region, StepMemory& memory) = 0;

 protected:
  // A journal's is odd.
  static std::uint64_t id_of_plain_file(std::uint64_t modified_ns) { return modified_ns << 1U; }
  // Whether another file has taken the place of this one.
  static bool is_replaced(store::File& file, const std::string& path);
};

}  // namespace volstream::subscriber
