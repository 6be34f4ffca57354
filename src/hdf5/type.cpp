#include "hdf5/type.hpp"

#include <array>

#include "base/ranges.hpp"

namespace volstream::h5 {
namespace {

constexpr std::size_t kMaxCachedTypes = 4096;
constexpr std::size_t kHeapAlignment = alignof(std::max_align_t);
constexpr const char* kInspectingType = "cannot inspect a datatype";

Bytes encode(hid_t type) {
  std::size_t size = 0;
  check(H5Tencode(type, nullptr, &size), kInspectingType);
  Bytes bytes(size);
  check(H5Tencode(type, bytes.data(), &size), kInspectingType);
  return bytes;
}

// A committed type would keep its file open, and a copy of a variable-length one would remember its file.
Id decode_type(ByteSpan encoded) {
#if H5_VERSION_GE(2, 0, 0)
  return Id(H5Tdecode2(encoded.data(), encoded.size()), "cannot decode a datatype");
#else
  return Id(H5Tdecode(encoded.data()), "cannot decode a datatype");
#endif
}

// An offset is stored plus one, so that a null pointer stays 0.
void flatten_into(Bytes& flat, const PointerLayout& layout, std::size_t first, std::size_t count) {
  for (std::size_t element = 0; element < count && !layout.fields.empty(); ++element) {
    for (const auto& field : layout.fields) {
      const std::size_t at = first + element * layout.size + field.offset;
      const std::size_t pointer_at = at + (field.items ? offsetof(hvl_t, p) : 0);
      const auto* target = load<const std::byte*>(&flat[pointer_at]);
      const std::size_t items = field.items ? load<std::size_t>(&flat[at]) : 0;
      if (target == nullptr || (field.items && items == 0)) {
        zero_bytes(std::span(flat).subspan(at, field.items ? sizeof(hvl_t) : sizeof(char*)));
        continue;
      }
      const std::size_t size =
          field.items ? items * field.items->size : std::strlen(reinterpret_cast<const char*>(target)) + 1;
      if (field.items) flat.resize(round_up(flat.size(), kHeapAlignment));
      const std::size_t offset = flat.size();
      flat.insert(flat.end(), target, target + size);
      save(&flat[pointer_at], offset + 1);
      if (field.items) flatten_into(flat, *field.items, offset, items);
    }
  }
}

// Targets must come in the order in which they were flattened, so no two can overlap.
void restore_in(MutableSpan flat, const PointerLayout& layout, std::size_t first, std::size_t count,
                std::size_t& used) {
  for (std::size_t element = 0; element < count && !layout.fields.empty(); ++element) {
    for (const auto& field : layout.fields) {
      const std::size_t at = first + element * layout.size + field.offset;
      const std::size_t pointer_at = at + (field.items ? offsetof(hvl_t, p) : 0);
      const std::size_t items = field.items ? load<std::size_t>(&flat[at]) : 0;
      const auto stored = load<std::size_t>(&flat[pointer_at]);
      if (stored == 0 && items == 0) continue;
      const std::size_t offset = stored - 1;
      if (offset < used || offset >= flat.size()) Decoder::malformed();
      save(&flat[pointer_at], &flat[offset]);
      if (field.items) {
        if (items > (flat.size() - offset) / field.items->size) Decoder::malformed();
        used = offset + items * field.items->size;
        restore_in(flat, *field.items, offset, items, used);
      } else {
        const std::size_t end = text_of(flat).find('\0', offset);
        if (end == std::string_view::npos) Decoder::malformed();
        used = end + 1;
      }
    }
  }
}

}  // namespace

hid_t native_type(Number number) {
  const std::array<hid_t, kNumbers> types{
      H5T_NATIVE_INT8,   H5T_NATIVE_UINT8, H5T_NATIVE_INT16,  H5T_NATIVE_UINT16, H5T_NATIVE_INT32,
      H5T_NATIVE_UINT32, H5T_NATIVE_INT64, H5T_NATIVE_UINT64, H5T_NATIVE_FLOAT,  H5T_NATIVE_DOUBLE};
  return types.at(static_cast<std::size_t>(number));
}

std::string member_name(hid_t type, unsigned index) {
  const std::unique_ptr<char, decltype(&H5free_memory)> name(
      check(H5Tget_member_name(type, index), kInspectingType), H5free_memory);
  return name.get();
}

bool is_complex_pair(hid_t compound) {
  if (H5Tget_nmembers(compound) != 2 || member_name(compound, 0) != "r" || member_name(compound, 1) != "i")
    return false;
  const Id real(H5Tget_member_type(compound, 0), kInspectingType);
  const Id imaginary(H5Tget_member_type(compound, 1), kInspectingType);
  const std::size_t size = H5Tget_size(real);
  return H5Tget_class(real) == H5T_FLOAT && H5Tequal(real, imaginary) > 0 && size >= 4 &&
         H5Tget_member_offset(compound, 0) == 0 && H5Tget_size(compound) == 2 * size;
}

Type::Type(hid_t type)
    : id_(decode_type(encode(type))), encoded_(encode(id_)), class_(H5Tget_class(id_)), layout_(scan(id_)) {
  numeric_ = class_ == H5T_INTEGER || class_ == H5T_FLOAT || class_ == H5T_ENUM || class_ == H5T_BITFIELD ||
             (class_ == H5T_COMPOUND && is_complex_pair(id_));
#if H5_VERSION_GE(2, 0, 0)
  numeric_ = numeric_ || class_ == H5T_COMPLEX;
#endif
  for (std::size_t index = 0; index < kNumbers && (class_ == H5T_INTEGER || class_ == H5T_FLOAT); ++index) {
    if (H5Tequal(id_, native_type(static_cast<Number>(index))) > 0) number_ = static_cast<Number>(index);
  }
}

PointerLayout Type::scan(hid_t type) {
  PointerLayout layout{.size = H5Tget_size(type), .fields = {}};
  const auto include = [&](const PointerLayout& inner, std::size_t offset) {
    for (const auto& field : inner.fields) layout.fields.push_back({offset + field.offset, field.items});
  };
  switch (check(H5Tget_class(type), kInspectingType)) {
    case H5T_STRING:
      if (H5Tis_variable_str(type) > 0) layout.fields.push_back({0, nullptr});
      break;
    case H5T_VLEN:
      layout.fields.push_back(
          {0, std::make_shared<PointerLayout>(scan(Id(H5Tget_super(type), kInspectingType)))});
      break;
    case H5T_ARRAY: {
      const PointerLayout item = scan(Id(H5Tget_super(type), kInspectingType));
      for (std::size_t at = 0; at < layout.size && !item.fields.empty(); at += item.size) include(item, at);
      break;
    }
    case H5T_COMPOUND:
      for (unsigned member = 0; member < unsigned(check(H5Tget_nmembers(type), kInspectingType)); ++member) {
        include(scan(Id(H5Tget_member_type(type, member), kInspectingType)),
                H5Tget_member_offset(type, member));
      }
      break;
    case H5T_REFERENCE:
      opaque_references_ |= H5Tequal(type, H5T_STD_REF) > 0;
      break;
    default:
      break;
  }
  return layout;
}

std::string Type::describe() const {
  const char* order =
      size() > 1 && (class_ == H5T_INTEGER || class_ == H5T_FLOAT) && H5Tget_order(id_) == H5T_ORDER_BE
          ? "big-endian "
          : "";
  switch (class_) {
    case H5T_INTEGER:
      return concat(order, H5Tget_sign(id_) == H5T_SGN_NONE ? "uint" : "int", 8 * size());
    case H5T_FLOAT:
      return concat(order, "float", 8 * size());
    case H5T_STRING:
      return has_pointers() ? "string" : concat("string of ", size(), " bytes");
    case H5T_VLEN:
      return "variable-length sequence";
    case H5T_REFERENCE:
      return "reference";
    case H5T_ENUM:
      return concat("enum of ", size(), " bytes");
    case H5T_BITFIELD:
      return concat("bitfield of ", size(), " bytes");
    case H5T_ARRAY:
      return concat("array of ", size(), " bytes");
    default:
      if (numeric_) return concat("complex", 8 * size());
      return concat(class_ == H5T_COMPOUND ? "compound" : "opaque", " of ", size(), " bytes");
  }
}

Bytes Type::flatten(const std::byte* elements, std::size_t count) const {
  Bytes flat(elements, elements + count * size());
  flatten_into(flat, layout_, 0, count);
  return flat;
}

void Type::restore_pointers(MutableSpan flat, std::size_t count) const {
  if (count > flat.size() / size()) Decoder::malformed();
  std::size_t used = count * size();
  restore_in(flat, layout_, 0, count, used);
}

Bytes Type::flatten_and_reclaim(std::byte* elements, std::size_t count) const {
  Bytes flat = flatten(elements, count);
  if (has_pointers()) {
    const hsize_t extent = count;
    const Id space(H5Screate_simple(1, &extent, nullptr), "cannot create a dataspace");
    check(H5Treclaim(id_, space, H5P_DEFAULT, elements), "cannot free variable-length data");
  }
  return flat;
}

TypePointer TypeCache::of(hid_t type) {
  const Bytes encoded = encode(type);
  const auto found = types_.find(text_of(encoded));
  return found != types_.end() ? found->second : remember(text_of(encoded), std::make_shared<Type>(type));
}

const TypePointer& TypeCache::decode(ByteSpan encoded) {
  const auto found = types_.find(text_of(encoded));
  return found != types_.end() ? found->second
                               : remember(text_of(encoded), std::make_shared<Type>(decode_type(encoded)));
}

const TypePointer& TypeCache::remember(std::string_view encoded, TypePointer type) {
  if (types_.size() >= kMaxCachedTypes) types_.clear();
  return types_.emplace(encoded, std::move(type)).first->second;
}

}  // namespace volstream::h5
