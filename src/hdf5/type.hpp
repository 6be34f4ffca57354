// A datatype as steps carry it, and its variable-length data in a form that can cross processes.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "base/codec.hpp"
#include "hdf5/handle.hpp"

namespace volstream::h5 {

// The numbers that this machine computes with, in its own byte order.
enum class Number : std::uint8_t { kI8, kU8, kI16, kU16, kI32, kU32, kI64, kU64, kF32, kF64 };
inline constexpr std::size_t kNumbers = 10;

hid_t native_type(Number number);

// Calls `use(T{})` with the C++ type of a number.
template <class Use>
void with_number(Number number, Use use) {
  const auto pick = [&]<class... T>(T... zero) {
    std::size_t index = 0;
    ((index++ == static_cast<std::size_t>(number) ? use(zero) : void()), ...);
  };
  pick(std::int8_t{}, std::uint8_t{}, std::int16_t{}, std::uint16_t{}, std::int32_t{}, std::uint32_t{},
       std::int64_t{}, std::uint64_t{}, float{}, double{});
}

// Where an element holds pointers, when it is in memory.
struct PointerLayout {
  struct Field {
    std::size_t offset;
    std::shared_ptr<const PointerLayout> items;  // null for a string, and else an hvl_t's
  };

  std::size_t size = 0;
  std::vector<Field> fields;
};

// Immutable.
class Type {
 public:
  // `type` stays the caller's.
  explicit Type(hid_t type);

  [[nodiscard]] hid_t id() const { return id_; }
  [[nodiscard]] ByteSpan encoded() const { return encoded_; }
  [[nodiscard]] std::size_t size() const { return layout_.size; }
  [[nodiscard]] H5T_class_t type_class() const { return class_; }
  [[nodiscard]] std::optional<Number> number() const { return number_; }
  [[nodiscard]] bool has_pointers() const { return !layout_.fields.empty(); }
  // Integers, floats, complex numbers, enums and bitfields.
  [[nodiscard]] bool is_numeric() const { return numeric_; }
  // References of the kind that H5Rcreate_object makes mean something only inside one process.
  [[nodiscard]] bool has_opaque_references() const { return opaque_references_; }
  // Such as "float32" or "compound of 12 bytes".
  [[nodiscard]] std::string describe() const;

  // Elements with each pointer replaced by an offset, followed by what they pointed at.
  [[nodiscard]] Bytes flatten(const std::byte* elements, std::size_t count) const;
  // Turns those offsets into pointers into the same buffer. Throws Fault::kDamaged if one is out of place.
  void restore_pointers(MutableSpan flat, std::size_t count) const;
  // Flattens what HDF5 has read, and frees what it allocated for that.
  [[nodiscard]] Bytes flatten_and_reclaim(std::byte* elements, std::size_t count) const;

 private:
  PointerLayout scan(hid_t type);

  Id id_;
  Bytes encoded_;
  H5T_class_t class_;
  bool opaque_references_ = false;
  PointerLayout layout_;
  std::optional<Number> number_;
  bool numeric_ = false;
};

using TypePointer = std::shared_ptr<const Type>;

// Whether a compound is how h5py stores a complex number.
bool is_complex_pair(hid_t compound);
std::string member_name(hid_t type, unsigned index);

// Gives equal types one object.
class TypeCache {
 public:
  TypePointer of(hid_t type);
  const TypePointer& decode(ByteSpan encoded);

 private:
  const TypePointer& remember(std::string_view encoded, TypePointer type);

  std::map<std::string, TypePointer, std::less<>> types_;
};

}  // namespace volstream::h5
