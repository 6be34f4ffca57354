// Checksums of data. They are CRC-32 with no initial or final inversion, which is linear: zeros add nothing,
// so the checksum of a whole file can be kept up to date from the checksums of its changes.
#pragma once

#include <zlib-ng.h>

#include <cstdint>

#include "base/codec.hpp"

namespace volstream::store {

// `before` is the checksum of the bytes that precede `bytes`.
inline std::uint32_t data_checksum(ByteSpan bytes, std::uint32_t before = 0) {
  if (bytes.empty()) return before;
  return ~zng_crc32_z(~before, reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size());
}

// The checksum of two strings of bytes, one after the other.
inline std::uint32_t joined_checksum(std::uint32_t first, std::uint32_t second, std::uint64_t second_size) {
  return zng_crc32_combine(first, second, static_cast<z_off64_t>(second_size));
}

// The checksum of a file that is padded with zeros to a multiple of 2^32 - 1 bytes. Appending that many
// zeros leaves a CRC-32 as it was, so the result does not depend on the file's size.
class Fingerprint {
 public:
  // XORs into the file the bytes that end at `end` and have `checksum`. Cheapest in ascending order.
  void add(std::uint64_t end, std::uint32_t checksum) {
    if (end >= anchor_) {
      sum_ = append_zeros(sum_, end - anchor_) ^ checksum;
      anchor_ = end;
    } else {
      sum_ ^= append_zeros(checksum, anchor_ - end);
    }
  }

  [[nodiscard]] std::uint32_t value() const { return append_zeros(sum_, kPeriod - anchor_ % kPeriod); }

 private:
  static constexpr std::uint64_t kPeriod = 0xFFFFFFFF;

  static std::uint32_t append_zeros(std::uint32_t checksum, std::uint64_t count) {
    return joined_checksum(checksum, 0, count % kPeriod);
  }

  std::uint32_t sum_ = 0;
  std::uint64_t anchor_ = 0;
};

}  // namespace volstream::store
