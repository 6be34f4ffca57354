#include "hdf5/deflate.hpp"

#include <zlib-ng.h>

#include <memory>

namespace volstream::h5 {
namespace {

// Calls `move(index of a byte among the values, its index once they are shuffled)`.
template <class Move>
void for_each_shuffled(std::size_t bytes, std::size_t element_size, Move move) {
  const auto walk = [&](auto size) {
    const std::size_t count = bytes / size;
    for (std::size_t element = 0; element < count; ++element) {
      for (std::size_t byte = 0; byte < size; ++byte) move(element * size + byte, byte * count + element);
    }
  };
  // A constant size lets the compiler use vectors.
  if (element_size == 2) return walk(std::integral_constant<std::size_t, 2>());
  if (element_size == 4) return walk(std::integral_constant<std::size_t, 4>());
  if (element_size == 8) return walk(std::integral_constant<std::size_t, 8>());
  walk(element_size);
}

}  // namespace

bool Deflate::decode(ByteSpan chunk, MutableSpan out) const {
  const auto shuffled =
      shuffled_bytes > 1 ? std::make_unique_for_overwrite<std::byte[]>(out.size()) : nullptr;
  std::size_t size = out.size();
  if (zng_uncompress(reinterpret_cast<std::uint8_t*>(shuffled ? shuffled.get() : out.data()), &size,
                     reinterpret_cast<const std::uint8_t*>(chunk.data()), chunk.size()) != Z_OK ||
      size != out.size())
    return false;
  if (shuffled) {
    for_each_shuffled(size, shuffled_bytes,
                      [to = out.data(), from = shuffled.get()](std::size_t plain, std::size_t moved) {
                        to[plain] = from[moved];
                      });
  }
  return true;
}

Bytes Deflate::encode(ByteSpan values) const {
  Bytes shuffled(shuffled_bytes > 1 ? values.size() : 0);
  for_each_shuffled(shuffled.size(), shuffled_bytes,
                    [to = shuffled.data(), from = values.data()](std::size_t plain, std::size_t moved) {
                      to[moved] = from[plain];
                    });
  if (!shuffled.empty()) values = shuffled;
  std::size_t size = zng_compressBound(values.size());
  Bytes chunk(size);
  // The level 2 of zlib-ng packs about as zlib's 1 does, and its own 1 far less.
  if (zng_compress2(reinterpret_cast<std::uint8_t*>(chunk.data()), &size,
                    reinterpret_cast<const std::uint8_t*>(values.data()), values.size(),
                    int(level == 1 ? 2 : level)) != Z_OK)
    fail_system(ENOMEM, "cannot compress values");
  chunk.resize(size);
  return chunk;
}

}  // namespace volstream::h5
