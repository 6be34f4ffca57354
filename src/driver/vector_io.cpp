#include "driver/vector_io.hpp"

namespace volstream::driver {
namespace {

constexpr std::size_t kMaxJoinedPieceBytes = 64 << 10;
constexpr std::size_t kMaxJoinedBytes = 1 << 20;

// A list of sizes or types may end early, and its last entry then stands for the rest.
template <class Byte, class Visit>
void for_each_piece(const Pieces<Byte>& pieces, Visit visit) {
  std::size_t sized = 0;
  std::size_t typed = 0;
  for (std::size_t index = 0; index < pieces.count; ++index) {
    if (sized + 1 == index && pieces.sizes[index] != 0) sized = index;
    if (typed + 1 == index && pieces.types[index] != H5FD_MEM_NOLIST) typed = index;
    visit(Range::at(pieces.addresses[index], pieces.sizes[sized]), pieces.buffers[index],
          pieces.types[typed] == H5FD_MEM_DRAW);
  }
}

}  // namespace

void read_pieces(Medium& medium, const Pieces<void>& pieces) {
  for_each_piece(pieces, [&](Range range, void* buffer, bool raw) {
    medium.read(range.begin, {static_cast<std::byte*>(buffer), range.size()}, raw);
  });
}

void write_pieces(Medium& medium, const Pieces<const void>& pieces) {
  Bytes joined;
  std::uint64_t joined_end = 0;
  bool is_raw = false;
  const auto write_joined = [&] {
    if (!joined.empty()) medium.write(joined_end - joined.size(), joined);
    joined.clear();
  };
  for_each_piece(pieces, [&](Range range, const void* buffer, bool raw) {
    const ByteSpan bytes(static_cast<const std::byte*>(buffer), range.size());
    if (raw != is_raw) {
      write_joined();
      medium.show_writes(std::exchange(is_raw, raw));
    }
    // The store compares a block of metadata with its last version.
    const bool is_alone = !raw || pieces.count == 1 || bytes.size() > kMaxJoinedPieceBytes;
    if (is_alone || range.begin != joined_end || joined.size() >= kMaxJoinedBytes) write_joined();
    if (is_alone) return medium.write(range.begin, bytes);
    joined.insert(joined.end(), bytes.begin(), bytes.end());
    joined_end = range.end;
  });
  write_joined();
  medium.show_writes(is_raw);
}

}  // namespace volstream::driver
