// What a step wrote. The journal keeps one manifest for each step, and the arena carries the same bytes.
//
//   manifest = flags wall_time_ns:u64 count logical_id* count variable* count write*
//   variable = is_attribute count path* rank dim*        a path is a length and its bytes
//   write    = variable_index region value author?       in the order written
//   region   = kind [count] number*                      see Region; the count is of runs
//   value    = length bytes                              a copy of the data if it is tiny, or else empty
//   author   = mpi_rank stamp                            only with flag 4: an MPI job wrote it
//
// Numbers are varints, unless a width is given.
//
// Flag 1 says that the step did more than add objects, grow datasets and write: it deleted, renamed, replaced
// or shrank something, or may have changed elements that it does not list. A variable has every path that led
// to it, and its dims, as they were at the end of the step.
//
// Flag 2 says that the step is the whole of a file that had no history, and stands for a list of all that it
// held.
//
// In the arena, a step's descriptor adds where its data is:
//
//   descriptor = manifest count type* (type_index codec)* (encoding offset size)*
//
// with one pair for each variable and one triple for each write. A type is a length and H5Tencode's bytes. A
// codec is a length and the dataset's filters as in hdf5/filters.hpp, and is empty unless a chunk needs it.
#pragma once

#include <set>
#include <string>

#include "manifest/region.hpp"

namespace volstream::manifest {

struct Variable {
  bool is_attribute = false;
  std::span<const std::string_view> paths;
  Indices dims;
  // Only from a descriptor.
  std::size_t type = 0;
  ByteSpan codec;
};

enum class Encoding : std::uint8_t {
  kAbsent,  // only the file has it
  kValues,  // as the file stores them; variable-length data is flattened
  kChunk,   // filter_mask:u32, and a whole chunk as its filters left it
};

struct Payload {
  Encoding encoding = Encoding::kAbsent;
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::uint32_t message = 0;  // of a step that has several
};

// Which rank of an MPI job made a write, and when, as in base/stamps.hpp.
struct Author {
  std::uint64_t rank = 0;
  std::uint64_t stamp = 0;
};

struct Write {
  std::size_t variable = 0;
  Region region;
  ByteSpan value;
  Payload payload;  // only from a descriptor
  Author author;
};

// Points into the bytes that it was decoded from, and into the memory that it was given.
struct Manifest {
  bool reshaped = false;
  bool is_whole_file = false;
  bool has_authors = false;
  std::uint64_t wall_time_ns = 0;
  Indices logical_ids;
  std::vector<Variable> variables;
  std::vector<Write> writes;
  std::vector<ByteSpan> types;  // only from a descriptor

  [[nodiscard]] std::vector<std::string> paths() const;

  // Each replaces the contents, and throws Fault::kDamaged for malformed bytes.
  void decode_heading(Decoder& in, std::pmr::memory_resource& memory);
  void decode(Decoder& in, std::pmr::memory_resource& memory);
  void decode_descriptor(ByteSpan bytes, std::pmr::memory_resource& memory);
};

struct Heading {
  bool reshaped = false;
  bool is_whole_file = false;
  std::uint64_t wall_time_ns = 0;
};
Heading heading_of(ByteSpan manifest);

Bytes encode_whole_file(std::uint64_t wall_time_ns);

// The part of a variable's encoding that comes before its dims, which rarely changes.
Bytes encode_names(bool is_attribute, std::span<const std::string> paths);

// Writes are added as they happen, and variables at the end, in the order of their indices.
class Builder {
 public:
  explicit Builder(bool has_authors = false) : has_authors_(has_authors) {}

  void add_write(std::size_t variable, const Region& region, ByteSpan value, Payload payload,
                 Author author = {}) {
    writes_.varint(variable);
    region.encode(writes_);
    writes_.counted(value);
    if (has_authors_) {
      writes_.varint(author.rank);
      writes_.varint(author.stamp);
    }
    payloads_.emplace_back(variable, payload);
  }

  // Takes back the payloads and values of variables whose values only the file can now tell. `ranks` has
  // every variable's.
  void drop_payloads(const std::set<std::size_t>& variables, std::span<const std::size_t> ranks);

  void begin(bool reshaped, std::uint64_t wall_time_ns, Indices logical_ids, std::size_t variables);

  void add_variable(ByteSpan names, Indices dims) {
    out_.raw(names);
    out_.varint(dims.size());
    for (const Index dim : dims) out_.varint(dim);
  }

  // Ends the manifest. The result is valid until the next call.
  ByteSpan manifest();

  // These then turn it into a descriptor.
  void add_types(std::span<const ByteSpan> types);
  void add_format(std::size_t type, ByteSpan codec) {
    out_.varint(type);
    out_.counted(codec);
  }
  ByteSpan descriptor();

  // The manifest again, once the descriptor has been built.
  [[nodiscard]] ByteSpan finished_manifest() const { return out_.bytes().first(manifest_size_); }

  void clear();

 private:
  bool has_authors_;
  Encoder writes_;
  std::vector<std::pair<std::size_t, Payload>> payloads_;
  Encoder out_;
  std::size_t manifest_size_ = 0;
};

}  // namespace volstream::manifest
