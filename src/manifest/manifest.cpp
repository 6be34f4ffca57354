#include "manifest/manifest.hpp"

#include <utility>

namespace volstream::manifest {
namespace {

constexpr std::uint64_t kWholeFile = 2;
constexpr std::uint64_t kHasAuthors = 4;

Author decode_author(Decoder& in, bool is_there) {
  return is_there ? Author{.rank = in.varint(), .stamp = in.varint()} : Author{};
}

Indices decode_indices(Decoder& in, std::size_t count, std::pmr::memory_resource& memory) {
  const auto indices = allocate<Index>(memory, count);
  for (Index& index : indices) index = in.varint();
  return indices;
}

}  // namespace

std::vector<std::string> Manifest::paths() const {
  std::vector<std::string> all;
  for (const Variable& variable : variables)
    all.insert(all.end(), variable.paths.begin(), variable.paths.end());
  return all;
}

void Manifest::decode_heading(Decoder& in, std::pmr::memory_resource& memory) {
  const std::uint64_t flags = in.at_most(kHasAuthors + 1);
  if (flags == kWholeFile + 1) Decoder::malformed();
  has_authors = flags >= kHasAuthors;
  reshaped = flags % kHasAuthors != 0;
  is_whole_file = flags == kWholeFile;
  wall_time_ns = in.fixed<std::uint64_t>();
  logical_ids = decode_indices(in, in.count(), memory);
}

void Manifest::decode(Decoder& in, std::pmr::memory_resource& memory) {
  decode_heading(in, memory);
  variables.resize(in.count());
  for (Variable& variable : variables) {
    variable.is_attribute = in.flag();
    const auto paths = allocate<std::string_view>(memory, in.count());
    for (std::string_view& path : paths) std::construct_at(&path, in.text());
    variable.paths = paths;
    variable.dims = decode_indices(in, in.at_most(kMaxRank), memory);
    variable.codec = {};
  }
  writes.resize(in.count());
  for (Write& write : writes) {
    write.variable = in.varint();
    if (write.variable >= variables.size()) Decoder::malformed();
    write.region = Region::decode(in, variables[write.variable].dims.size(), memory);
    write.value = in.counted();
    write.payload = {};
    write.author = decode_author(in, has_authors);
  }
}

void Manifest::decode_descriptor(ByteSpan bytes, std::pmr::memory_resource& memory) {
  Decoder in(bytes);
  decode(in, memory);
  types.resize(in.count());
  for (ByteSpan& type : types) type = in.counted();
  for (Variable& variable : variables) {
    variable.type = in.varint();
    if (variable.type >= types.size()) Decoder::malformed();
    variable.codec = in.counted();
  }
  for (Write& write : writes) {
    write.payload = {
        .encoding = static_cast<Encoding>(in.at_most(static_cast<std::uint64_t>(Encoding::kChunk))),
        .offset = in.varint(),
        .size = in.varint()};
  }
}

Heading heading_of(ByteSpan manifest) {
  std::pmr::monotonic_buffer_resource memory;
  Manifest heading;
  Decoder in(manifest);
  heading.decode_heading(in, memory);
  return {.reshaped = heading.reshaped,
          .is_whole_file = heading.is_whole_file,
          .wall_time_ns = heading.wall_time_ns};
}

Bytes encode_whole_file(std::uint64_t wall_time_ns) {
  Encoder out;
  out.varint(kWholeFile);
  out.fixed(wall_time_ns);
  for (int list = 0; list < 3; ++list) out.varint(0);  // no logical ids, variables or writes
  return out.copy();
}

Bytes encode_names(bool is_attribute, std::span<const std::string> paths) {
  Encoder out;
  out.flag(is_attribute);
  out.varint(paths.size());
  for (const std::string& path : paths) out.text(path);
  return out.copy();
}

void Builder::drop_payloads(const std::set<std::size_t>& variables, std::span<const std::size_t> ranks) {
  const Encoder before = std::exchange(writes_, {});
  Decoder in(before.bytes());
  std::pmr::monotonic_buffer_resource memory;
  for (const auto& [owner, payload] : std::exchange(payloads_, {})) {
    const Region region = Region::decode(in, ranks[in.varint()], memory);
    const ByteSpan value = in.counted();
    const bool dropped = variables.contains(owner);
    add_write(owner, region, dropped ? ByteSpan() : value, dropped ? Payload{} : payload,
              decode_author(in, has_authors_));
  }
}

void Builder::begin(bool reshaped, std::uint64_t wall_time_ns, Indices logical_ids, std::size_t variables) {
  out_.clear();
  out_.varint((reshaped ? 1 : 0) + (has_authors_ ? kHasAuthors : 0));
  out_.fixed(wall_time_ns);
  out_.varint(logical_ids.size());
  for (const Index id : logical_ids) out_.varint(id);
  out_.varint(variables);
}

ByteSpan Builder::manifest() {
  out_.varint(payloads_.size());
  out_.raw(writes_.bytes());
  manifest_size_ = out_.size();
  return out_.bytes();
}

void Builder::add_types(std::span<const ByteSpan> types) {
  out_.varint(types.size());
  for (const ByteSpan type : types) out_.counted(type);
}

ByteSpan Builder::descriptor() {
  for (const auto& [variable, payload] : payloads_) {
    out_.varint(static_cast<std::uint64_t>(payload.encoding));
    out_.varint(payload.offset);
    out_.varint(payload.size);
  }
  return out_.bytes();
}

void Builder::clear() {
  writes_.clear();
  payloads_.clear();
}

}  // namespace volstream::manifest
