// The primitives of every format here: little-endian integers, LEB128 varints and counted byte strings.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <vector>

#include "base/error.hpp"

namespace volstream {

static_assert(std::endian::native == std::endian::little, "fixed-width fields are copied as they are");

using Bytes = std::vector<std::byte>;
using ByteSpan = std::span<const std::byte>;
using MutableSpan = std::span<std::byte>;

inline ByteSpan bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }

inline std::string_view text_of(ByteSpan bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline void copy_bytes(std::byte* to, ByteSpan from) {
  if (!from.empty()) std::memcpy(to, from.data(), from.size());
}

inline void zero_bytes(MutableSpan bytes) { std::ranges::fill(bytes, std::byte{0}); }

template <class T>
T load(const std::byte* from) {
  T value;
  std::memcpy(static_cast<void*>(&value), from, sizeof(T));
  return value;
}

template <class T>
void save(std::byte* to, const T& value) {
  std::memcpy(to, static_cast<const void*>(&value), sizeof(T));
}

// Appends to a buffer that it keeps across clear(), so that steady use allocates nothing.
class Encoder {
 public:
  void varint(std::uint64_t value) {
    std::byte* out = room(10);
    std::size_t length = 0;
    for (; value >= 0x80; value >>= 7U) out[length++] = static_cast<std::byte>(value | 0x80U);
    out[length++] = static_cast<std::byte>(value);
    size_ += length;
  }

  template <class T>
  void fixed(T value) {
    save(room(sizeof(T)), value);
    size_ += sizeof(T);
  }

  void raw(ByteSpan bytes) {
    copy_bytes(room(bytes.size()), bytes);
    size_ += bytes.size();
  }

  void counted(ByteSpan bytes) {
    varint(bytes.size());
    raw(bytes);
  }

  void text(std::string_view value) { counted(bytes_of(value)); }
  void flag(bool value) { varint(value ? 1 : 0); }

  void clear() { size_ = 0; }
  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] ByteSpan bytes() const { return {buffer_.data(), size_}; }
  [[nodiscard]] MutableSpan bytes() { return {buffer_.data(), size_}; }
  [[nodiscard]] Bytes copy() const { return {buffer_.data(), buffer_.data() + size_}; }

 private:
  std::byte* room(std::size_t length) {
    if (buffer_.size() - size_ < length) buffer_.resize(std::max(2 * buffer_.size(), size_ + length + 64));
    return buffer_.data() + size_;
  }

  Bytes buffer_;
  std::size_t size_ = 0;
};

// Reads what an Encoder wrote, and throws Fault::kDamaged rather than pass the end.
class Decoder {
 public:
  explicit Decoder(ByteSpan bytes) : rest_(bytes) {}

  std::uint64_t varint() {
    std::uint64_t value = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
      const auto byte = fixed<std::uint8_t>();
      value |= std::uint64_t{byte & 0x7FU} << shift;
      if (byte < 0x80) return value;
    }
    malformed();
  }

  std::uint64_t at_most(std::uint64_t limit) {
    const std::uint64_t value = varint();
    if (value > limit) malformed();
    return value;
  }

  bool flag() { return at_most(1) == 1; }

  // The length of a list whose items each take at least a byte.
  std::size_t count() { return at_most(rest_.size()); }

  template <class T>
  T fixed() {
    return load<T>(raw(sizeof(T)).data());
  }

  ByteSpan raw(std::uint64_t length) {
    if (length > rest_.size()) malformed();
    const ByteSpan taken = rest_.first(length);
    rest_ = rest_.subspan(length);
    return taken;
  }

  ByteSpan counted() { return raw(varint()); }
  std::string_view text() { return text_of(counted()); }
  [[nodiscard]] ByteSpan rest() const { return rest_; }

  [[noreturn]] static void malformed() { fail(Fault::kDamaged, "a record is malformed"); }

 private:
  ByteSpan rest_;
};

// An error for another process: fault errno message. Any other exception goes as Fault::kLibrary.
inline void encode_error(Encoder& out, const std::exception& failure) {
  const auto* error = dynamic_cast<const Error*>(&failure);
  out.varint(std::uint64_t(error != nullptr ? error->fault() : Fault::kLibrary));
  out.varint(error != nullptr ? unsigned(error->error_number()) : 0);
  out.text(failure.what());
}

inline Error decode_error(Decoder& in) {
  constexpr std::uint64_t kMaxErrno = 4095;
  const auto fault = Fault(in.at_most(std::uint64_t(Fault::kLibrary)));
  const auto error_number = int(in.at_most(kMaxErrno));
  return {fault, std::string(in.text()), error_number};
}

}  // namespace volstream
