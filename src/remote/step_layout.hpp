// What the encoder and the decoder of steps must agree on.
#pragma once

#include "subscriber/step.hpp"

namespace volstream::remote {

enum class PieceForm : std::uint8_t {
  kValues,
  kMatches,  // a list of runs, and only their values
  kChunk,
};

inline constexpr std::size_t kMaxPaths = 65536;
inline constexpr std::size_t kPayloadAlignment = 16;
// The filter mask of a block that compression did not make smaller.
inline constexpr std::uint32_t kUnfiltered = UINT32_MAX;

// Where a payload starts. Its size is a multiple of its elements' alignment.
inline std::size_t payload_offset(std::size_t used, std::size_t size) {
  return round_up(used, std::size_t{1} << unsigned(std::countr_zero(size | kPayloadAlignment)));
}

// A client's own adapter is applied after the wire.
inline const h5::TypePointer& wire_type(const subscriber::Channel& channel) {
  return channel.subscription.type ? channel.delivered : channel.stored;
}

inline bool is_compressed(const subscriber::Channel& channel, std::size_t count) {
  constexpr std::size_t kMinBytes = 256;
  const h5::Type& type = *wire_type(channel);
  return !channel.subscription.filters.empty() && !type.has_pointers() && count * type.size() >= kMinBytes;
}

// Calls `visit(bytes, chunk_dims)` for each block in which `size` bytes of elements are compressed. One that
// is not too large keeps its `shape`, if it has one, for the filters that use that.
template <class Visit>
void for_each_block(std::size_t size, std::size_t element_size, manifest::Indices shape, Visit visit) {
  constexpr std::size_t kMaxBlockBytes = 64 << 20;
  if (!shape.empty() && size <= kMaxBlockBytes) return visit(Range{0, size}, shape);
  for (std::size_t done = 0; done < size;) {
    const manifest::Index count = std::min(size - done, kMaxBlockBytes) / element_size;
    visit(Range::at(done, count * element_size), manifest::Indices(&count, 1));
    done += count * element_size;
  }
}

}  // namespace volstream::remote
