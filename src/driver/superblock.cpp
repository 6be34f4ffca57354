#include "driver/superblock.hpp"

#include <array>

#include "store/identity.hpp"

namespace volstream::driver {
namespace {

constexpr std::string_view kSignature = "\211HDF\r\n\032\n";
constexpr std::size_t kFixedBytes = 16;
constexpr std::uint64_t kFirstUserBlock = 512;

struct Layout {
  Range flags;
  Range end_of_file;  // at most its 8 low bytes
  std::size_t size = 0;
  bool has_checksum = false;
};

std::optional<Layout> layout_of(ByteSpan superblock) {
  if (superblock.size() < kFixedBytes || text_of(superblock.first(kSignature.size())) != kSignature)
    return std::nullopt;
  const auto version = std::to_integer<unsigned>(superblock[8]);
  const auto address = std::to_integer<std::size_t>(superblock[version < 2 ? 13 : 9]);
  if (version > 3 || address < 2 || address > 32) return std::nullopt;
  // Two addresses come before the end of file, and one after it.
  const std::size_t addresses = version < 2 ? 24 + 4 * version : 12;
  return Layout{.flags = version < 2 ? Range::at(20, 4) : Range::at(11, 1),
                .end_of_file = Range::at(addresses + 2 * address, std::min<std::size_t>(address, 8)),
                .size = addresses + 4 * address + (version < 2 ? 0 : 4),
                .has_checksum = version >= 2};
}

// Bob Jenkins's lookup3 with a seed of 0, which HDF5 uses for its metadata and does not export.
std::uint32_t lookup3(ByteSpan bytes) {
  std::array<std::uint32_t, 3> state{};
  state.fill(0xDEADBEEF + static_cast<std::uint32_t>(bytes.size()));
  for (;; bytes = bytes.subspan(sizeof state)) {
    std::array<std::uint32_t, 3> block{};
    std::memcpy(block.data(), bytes.data(), std::min(sizeof block, bytes.size()));
    for (std::size_t word = 0; word < 3; ++word) state.at(word) += block.at(word);
    if (bytes.size() <= sizeof state) break;
    for (std::size_t round = 0; const int bits : {4, 6, 8, 16, 19, 4}) {
      std::uint32_t& mixed = state.at(round % 3);
      std::uint32_t& source = state.at((round + 2) % 3);
      mixed = (mixed - source) ^ std::rotl(source, bits);
      source += state.at(++round % 3);
    }
  }
  for (std::size_t round = 2; const int bits : {14, 11, 25, 16, 4, 14, 24}) {
    const std::uint32_t source = state.at((round + 2) % 3);
    std::uint32_t& mixed = state.at(round++ % 3);
    mixed = (mixed ^ source) - std::rotl(source, bits);
  }
  return state[2];
}

void update_checksum(MutableSpan superblock, const Layout& layout) {
  if (layout.has_checksum) save(&superblock[layout.size - 4], lookup3(superblock.first(layout.size - 4)));
}

// The top byte of a marked address. With 8 bytes, the address must stay below 2^63.
std::byte mark_byte(const Layout& layout) { return std::byte(layout.end_of_file.size() == 8 ? 0x56 : 0xFE); }

class SuperblockMark final : public store::Mark {
 public:
  [[nodiscard]] std::optional<Range> locate(const store::ReadFunction& read,
                                            std::uint64_t size) const override {
    for (std::uint64_t offset = 0; offset < size; offset = std::max(2 * offset, kFirstUserBlock)) {
      std::array<std::byte, kFixedBytes> start{};
      read(offset, start);
      if (const auto layout = layout_of(start); layout && offset + layout->size <= size) {
        return Range::at(offset, layout->size);
      }
    }
    return std::nullopt;
  }

  void apply(MutableSpan header, std::uint64_t token) const override {
    const Layout layout = layout_of(header).value();
    const MutableSpan address = slice(header, 0, layout.end_of_file);
    std::memcpy(address.data(), &token, address.size());
    address.back() = mark_byte(layout);
    update_checksum(header, layout);
  }

  [[nodiscard]] bool is_applied(ByteSpan header) const override {
    const auto layout = layout_of(header);
    return layout && header[layout->end_of_file.end - 1] == mark_byte(*layout);
  }
};

}  // namespace

const store::Mark& superblock_mark() {
  static const auto* const mark = new SuperblockMark;  // outlives HDF5's exit handler
  return *mark;
}

store::Options store_options() {
  store::Options options;
  options.mark = &superblock_mark();
  return options;
}

std::unique_ptr<store::File> open_unmarked(const std::string& path) {
  auto file = store::posix_file_system().open(path, store::Access::kRead, nullptr);
  if (file) store::refuse_if_marked(*file, path, superblock_mark());
  return file;
}

std::optional<store::Header> closed_superblock(const store::ReadFunction& read, std::uint64_t size) {
  auto header = store::read_header(read, size, superblock_mark());
  const auto layout = header ? layout_of(header->bytes) : std::nullopt;
  if (!header || !layout) return std::nullopt;
  const MutableSpan flags = slice(MutableSpan(header->bytes), 0, layout->flags);
  // A superblock that needs no change keeps its checksum, right or wrong.
  if (flags[0] != std::byte{0}) {
    zero_bytes(flags);
    update_checksum(header->bytes, *layout);
  }
  return header;
}

void clear_write_flags(store::Writer& writer) {
  const auto read = [&](std::uint64_t address, MutableSpan out) { writer.read(address, out); };
  if (const auto superblock = closed_superblock(read, writer.size()))
    writer.write(superblock->offset, superblock->bytes);
}

void set_end_of_file(MutableSpan superblock, std::uint64_t size) {
  const Layout layout = layout_of(superblock).value();
  std::memcpy(&superblock[layout.end_of_file.begin], &size, layout.end_of_file.size());
  update_checksum(superblock, layout);
}

}  // namespace volstream::driver
