#include "values.hpp"

#include <charconv>
#include <cmath>

#include "hdf5/type.hpp"

namespace volstream::view {
namespace {

using h5::Index;
using Spell = std::function<Json(const std::byte*)>;

constexpr const char* kReading = "cannot read a datatype";
// JSON takes far more memory than the values that it spells.
constexpr Index kMaxSpelledBytes = kMaxAnswerBytes / 16;

template <class T>
Json spell_number(T value) {
  if (std::isnan(double(value))) return "NaN";
  if (std::isinf(double(value))) return value > 0 ? "Infinity" : "-Infinity";
  if constexpr (std::is_same_v<T, float>) {
    // 0.1f is 0.1, not 0.10000000149011612.
    std::array<char, 32> text{};
    double shortest = 0;
    std::from_chars(text.begin(), std::to_chars(text.begin(), text.end(), value).ptr, shortest);
    return shortest;
  } else {
    return value;
  }
}

Json spell_list(const Spell& spell, const std::byte* at, Index count, std::size_t size) {
  Json list = Json::array();
  for (Index index = 0; index < count; ++index) list.push_back(spell(at + index * size));
  return list;
}

Spell speller_of_numbers(hid_t type) {
  Spell spell;
  if (const auto number = h5::Type(type).number()) {
    h5::with_number(
        *number, [&]<class T>(T) { spell = [](const std::byte* at) { return spell_number(load<T>(at)); }; });
    return spell;
  }
  const auto own = std::make_shared<h5::Type>(type);
  const hid_t widest = own->type_class() == H5T_FLOAT
                           ? H5T_NATIVE_DOUBLE
                           : (H5Tget_sign(type) == H5T_SGN_NONE ? H5T_NATIVE_UINT64 : H5T_NATIVE_INT64);
  return [own, widest, spell_widest = speller_of_numbers(widest)](const std::byte* at) {
    Bytes value(at, at + own->size());
    value.resize(std::max(value.size(), sizeof(double)));
    h5::check(H5Tconvert(own->id(), widest, 1, value.data(), nullptr, H5P_DEFAULT), kReading);
    return spell_widest(value.data());
  };
}

Spell speller_of_strings(hid_t type) {
  if (H5Tis_variable_str(type) > 0) {
    return [](const std::byte* at) { return load<const char*>(at) != nullptr ? load<const char*>(at) : ""; };
  }
  return [size = H5Tget_size(type)](const std::byte* at) {
    const std::string_view text = text_of({at, size});
    return Json(text.substr(0, text.find('\0')));
  };
}

Spell speller_of_bytes(hid_t type) {
  return [size = H5Tget_size(type)](const std::byte* at) {
    std::string text = "0x";
    for (const std::byte byte : ByteSpan(at, size))
      text += {"0123456789abcdef"[unsigned(byte) >> 4U], "0123456789abcdef"[unsigned(byte) & 15U]};
    return text;
  };
}

Spell speller(hid_t type, Spelling spelling);

Spell speller_of_enum(hid_t type, Spelling spelling) {
  Spell number = speller_of_numbers(h5::Id(H5Tget_super(type), kReading));
  if (spelling == Spelling::kForH5Web) return number;
  std::map<Json, std::string> names;
  Bytes value(H5Tget_size(type));
  for (unsigned index = 0; index < unsigned(h5::check(H5Tget_nmembers(type), kReading)); ++index) {
    h5::check(H5Tget_member_value(type, index, value.data()), kReading);
    names[number(value.data())] = h5::member_name(type, index);
  }
  return [number, names](const std::byte* at) {
    const auto found = names.find(number(at));
    return found == names.end() ? number(at) : Json(found->second);
  };
}

Spell speller_of_compound(hid_t type, Spelling spelling) {
  std::vector<std::tuple<std::string, std::size_t, Spell>> members;
  members.reserve(std::size_t(h5::check(H5Tget_nmembers(type), kReading)));
  for (unsigned index = 0; index < unsigned(H5Tget_nmembers(type)); ++index) {
    members.emplace_back(h5::member_name(type, index), H5Tget_member_offset(type, index),
                         speller(h5::Id(H5Tget_member_type(type, index), kReading), spelling));
  }
  return [members, spelling](const std::byte* at) {
    Json value;
    for (const auto& [name, offset, spell] : members)
      (spelling == Spelling::kForPeople ? value[name] : value[value.size()]) = spell(at + offset);
    return value;
  };
}

// An array, a sequence, or the two parts of a complex number.
Spell speller_of_list(hid_t type, Spelling spelling) {
  const h5::Id base(H5Tget_super(type), kReading);
  return [spell = speller(base, spelling), size = H5Tget_size(base), whole = H5Tget_size(type),
          is_sequence = H5Tget_class(type) == H5T_VLEN](const std::byte* at) {
    if (!is_sequence) return spell_list(spell, at, whole / size, size);
    return spell_list(spell, static_cast<const std::byte*>(load<hvl_t>(at).p), load<hvl_t>(at).len, size);
  };
}

Spell speller(hid_t type, Spelling spelling) {
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT:
      return speller_of_numbers(type);
    case H5T_STRING:
      return speller_of_strings(type);
    case H5T_ENUM:
      return speller_of_enum(type, spelling);
    case H5T_COMPOUND:
      return speller_of_compound(type, spelling);
    case H5T_REFERENCE:
      return [](const std::byte*) { return "<reference>"; };
    case H5T_TIME:
    case H5T_BITFIELD:
    case H5T_OPAQUE:
      return speller_of_bytes(type);
    default:
      return speller_of_list(type, spelling);
  }
}

Json read_and_spell(hid_t type, Index count, Spelling spelling, const std::function<void(void*)>& read) {
  if (count == 0) return Json::array();
  const std::size_t size = H5Tget_size(type);
  const Spell spell = speller(type, spelling);
  Bytes elements(count * size);
  read(elements.data());
  Json list = spell_list(spell, elements.data(), count, size);
  h5::check(H5Treclaim(type, h5::vector_space(count), H5P_DEFAULT, elements.data()), "cannot free values");
  return list;
}

Json nest(Json::iterator& next, h5::Indices dims) {
  if (dims.empty()) return std::move(*next++);
  Json list = Json::array();
  for (Index index = 0; index < dims.front(); ++index) list.push_back(nest(next, dims.subspan(1)));
  return list;
}

}  // namespace

Json read_values(const Object& dataset, const Slab& slab, Spelling spelling) {
  const h5::Id type = dataset.type();
  slab.check_size(dataset, kMaxSpelledBytes / H5Tget_size(type));
  return read_and_spell(type, slab.elements(), spelling, [&](void* out) { slab.read(dataset, type, out); });
}

Json read_attribute(hid_t attribute, Spelling spelling) {
  const h5::Id type = type_of_attribute(attribute);
  const Index count = extent_of_attribute(attribute).elements();
  if (count > kMaxSpelledBytes / H5Tget_size(type))
    fail(Fault::kUnsupported, "an attribute of ", count, " elements is too large to show");
  return read_and_spell(type, count, spelling, [&](void* out) {
    h5::check(H5Aread(attribute, type, out), "cannot read an attribute");
  });
}

Json nested(Json flat, const h5::Extent& extent) {
  if (flat.empty()) return extent.is_null ? Json() : flat;
  auto next = flat.begin();
  return nest(next, extent.dims);
}

}  // namespace volstream::view
