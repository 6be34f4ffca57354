#include "remote/type_codec.hpp"

namespace volstream::remote {
namespace {

using h5::Id;

constexpr std::size_t kMaxRemembered = 1024;
constexpr std::size_t kMaxElementBytes = 16 << 20;
constexpr std::size_t kMaxNumberBytes = 64;
constexpr std::size_t kMaxMembers = 16384;
constexpr int kMaxDepth = 32;
// H5T_COMPLEX, which HDF5 1.14 does not have.
constexpr std::uint64_t kComplexClass = 11;

template <class Result>
std::uint64_t asked(Result result) {
  return std::uint64_t(h5::check(result, "cannot inspect a datatype"));
}

Id part_of(hid_t type) { return Id(type, "cannot inspect a datatype"); }

void set(herr_t result) { h5::check(result, "a datatype from the network is not valid"); }

Id made(hid_t type) { return Id(type, "a datatype from the network is not valid"); }

std::array<hid_t, 3> reference_types() { return {H5T_STD_REF_OBJ, H5T_STD_REF_DSETREG, H5T_STD_REF}; }

void encode_number(Encoder& out, hid_t type, H5T_class_t type_class) {
  H5T_pad_t low{};
  H5T_pad_t high{};
  asked(H5Tget_pad(type, &low, &high));
  for (const std::uint64_t value : {asked(H5Tget_order(type)), H5Tget_precision(type),
                                    asked(H5Tget_offset(type)), asked(low), asked(high)})
    out.varint(value);
  if (type_class == H5T_INTEGER) out.varint(asked(H5Tget_sign(type)));
  if (type_class != H5T_FLOAT) return;
  std::array<std::size_t, 5> fields{};
  auto& [sign, exponent, exponent_bits, mantissa, mantissa_bits] = fields;
  asked(H5Tget_fields(type, &sign, &exponent, &exponent_bits, &mantissa, &mantissa_bits));
  for (const std::size_t field : fields) out.varint(field);
  for (const std::uint64_t value : {H5Tget_ebias(type), asked(H5Tget_norm(type)), asked(H5Tget_inpad(type))})
    out.varint(value);
}

Id decode_number(Decoder& in, H5T_class_t type_class, std::size_t size) {
  if (size > kMaxNumberBytes) Decoder::malformed();
  const bool is_float = type_class == H5T_FLOAT;
  const auto order = H5T_order_t(in.at_most(is_float && size % 4 == 0 ? H5T_ORDER_VAX : H5T_ORDER_BE));
  const std::size_t precision = in.at_most(8 * size);
  const std::size_t offset = in.at_most(8 * size - precision);
  Id type = made(H5Tcopy(is_float ? H5T_IEEE_F64LE
                                  : (type_class == H5T_INTEGER
                                         ? H5T_STD_I8LE
                                         : (type_class == H5T_TIME ? H5T_UNIX_D32LE : H5T_STD_B8LE))));
  const auto low = H5T_pad_t(in.at_most(H5T_PAD_BACKGROUND));
  set(H5Tset_pad(type, low, H5T_pad_t(in.at_most(H5T_PAD_BACKGROUND))));
  if (type_class == H5T_INTEGER) set(H5Tset_sign(type, H5T_sign_t(in.at_most(H5T_SGN_2))));
  // Each call checks the others' values, so the type is given room first, and cut to size last.
  set(H5Tset_size(type, 2 * kMaxNumberBytes));
  set(H5Tset_precision(type, 8 * kMaxNumberBytes));
  if (is_float) {
    std::array<std::size_t, 5> fields{};
    for (std::size_t& field : fields) field = in.at_most(8 * size);
    const auto& [sign, exponent, exponent_bits, mantissa, mantissa_bits] = fields;
    if (exponent_bits == 0 || exponent_bits > 32 || mantissa_bits == 0) Decoder::malformed();
    set(H5Tset_fields(type, sign, exponent, exponent_bits, mantissa, mantissa_bits));
    set(H5Tset_ebias(type, in.at_most(UINT32_MAX)));
    set(H5Tset_norm(type, H5T_norm_t(in.at_most(H5T_NORM_NONE))));
    set(H5Tset_inpad(type, H5T_pad_t(in.at_most(H5T_PAD_BACKGROUND))));
  }
  set(H5Tset_offset(type, offset));
  set(H5Tset_precision(type, precision));
  set(H5Tset_size(type, size));
  set(H5Tset_order(type, order));
  return type;
}

void encode_type(Encoder& out, hid_t type, int depth) {
  const auto type_class = H5T_class_t(asked(H5Tget_class(type)));
  const std::size_t size = H5Tget_size(type);
  const std::size_t members =
      type_class == H5T_COMPOUND || type_class == H5T_ENUM ? asked(H5Tget_nmembers(type)) : 0;
  if (size > kMaxElementBytes || members > kMaxMembers || depth > kMaxDepth) {
    fail(Fault::kUnsupported, "a datatype can cross a network only with elements of up to ", kMaxElementBytes,
         " bytes, ", kMaxMembers, " members and ", kMaxDepth, " levels");
  }
  out.varint(std::uint64_t(type_class));
  out.varint(size);
  switch (type_class) {
    case H5T_INTEGER:
    case H5T_FLOAT:
    case H5T_TIME:
    case H5T_BITFIELD:
      return encode_number(out, type, type_class);
    case H5T_STRING:
      for (const std::uint64_t value :
           {asked(H5Tis_variable_str(type)), asked(H5Tget_cset(type)), asked(H5Tget_strpad(type))})
        out.varint(value);
      return;
    case H5T_OPAQUE: {
      const std::unique_ptr<char, decltype(&H5free_memory)> tag(H5Tget_tag(type), H5free_memory);
      return out.text(tag ? tag.get() : "");
    }
    case H5T_REFERENCE: {
      const auto kinds = reference_types();
      return out.varint(std::uint64_t(
          std::ranges::find_if(kinds, [&](hid_t kind) { return H5Tequal(type, kind) > 0; }) - kinds.begin()));
    }
    case H5T_COMPOUND:
      out.varint(members);
      for (unsigned member = 0; member < members; ++member) {
        out.text(h5::member_name(type, member));
        out.varint(H5Tget_member_offset(type, member));
        encode_type(out, part_of(H5Tget_member_type(type, member)), depth + 1);
      }
      return;
    default:
      encode_type(out, part_of(H5Tget_super(type)), depth + 1);
  }
  if (type_class == H5T_ENUM) {
    out.varint(members);
    Bytes value(size);
    for (unsigned member = 0; member < members; ++member) {
      out.text(h5::member_name(type, member));
      asked(H5Tget_member_value(type, member, value.data()));
      out.raw(value);
    }
  } else if (type_class == H5T_ARRAY) {
    manifest::Coordinates dims{};
    const std::size_t rank = asked(H5Tget_array_dims2(type, dims.data()));
    out.varint(rank);
    for (const hsize_t dim : std::span(dims).first(rank)) out.varint(dim);
  }
}

Id decode_type(Decoder& in, int depth);

Id decode_compound(Decoder& in, std::size_t size, int depth) {
  Id type = made(H5Tcreate(H5T_COMPOUND, size));
  const std::size_t members = in.at_most(kMaxMembers);
  if (members == 0) Decoder::malformed();
  for (std::size_t member = 0; member < members; ++member) {
    const std::string name(in.text());
    const std::size_t offset = in.at_most(size);
    set(H5Tinsert(type, name.c_str(), offset, decode_type(in, depth + 1)));
  }
  return type;
}

Id decode_derived(Decoder& in, std::uint64_t type_class, const Id& base) {
  const std::size_t base_size = H5Tget_size(base);
  if (type_class == H5T_VLEN) return made(H5Tvlen_create(base));
  if (type_class == H5T_ARRAY) {
    std::vector<hsize_t> dims(in.at_most(manifest::kMaxRank));
    for (hsize_t& dim : dims) dim = in.varint();
    if (manifest::product(dims) > kMaxElementBytes / base_size) Decoder::malformed();
    return made(H5Tarray_create2(base, unsigned(dims.size()), dims.data()));
  }
  if (type_class == H5T_ENUM) {
    Id type = made(H5Tenum_create(base));
    for (std::size_t left = in.at_most(kMaxMembers); left > 0; --left) {
      const std::string name(in.text());
      set(H5Tenum_insert(type, name.c_str(), in.raw(base_size).data()));
    }
    return type;
  }
#if H5_VERSION_GE(2, 0, 0)
  static_assert(kComplexClass == H5T_COMPLEX);
  return made(H5Tcomplex_create(base));
#else
  fail(Fault::kUnsupported, "the other end uses HDF5 2's complex numbers, which this HDF5 does not have");
#endif
}

Id decode_class(Decoder& in, std::uint64_t type_class, std::size_t size, int depth) {
  switch (type_class) {
    case H5T_INTEGER:
    case H5T_FLOAT:
    case H5T_TIME:
    case H5T_BITFIELD:
      return decode_number(in, H5T_class_t(type_class), size);
    case H5T_STRING: {
      Id type = made(H5Tcopy(H5T_C_S1));
      set(H5Tset_size(type, in.flag() ? H5T_VARIABLE : size));
      set(H5Tset_cset(type, H5T_cset_t(in.at_most(H5T_CSET_UTF8))));
      set(H5Tset_strpad(type, H5T_str_t(in.at_most(H5T_STR_SPACEPAD))));
      return type;
    }
    case H5T_OPAQUE: {
      Id type = made(H5Tcreate(H5T_OPAQUE, size));
      set(H5Tset_tag(type, std::string(in.text()).c_str()));
      return type;
    }
    case H5T_REFERENCE:
      return made(H5Tcopy(reference_types().at(in.at_most(reference_types().size() - 1))));
    case H5T_COMPOUND:
      return decode_compound(in, size, depth);
    default:
      return decode_derived(in, type_class, decode_type(in, depth + 1));
  }
}

Id decode_type(Decoder& in, int depth) {
  const std::uint64_t type_class = in.at_most(kComplexClass);
  const std::size_t size = in.at_most(kMaxElementBytes);
  if (size == 0 || depth > kMaxDepth) Decoder::malformed();
  Id type = decode_class(in, type_class, size, depth);
  if (H5Tget_size(type) != size) Decoder::malformed();
  return type;
}

}  // namespace

void TypeCodec::encode(Encoder& out, const h5::TypePointer& type) {
  auto found = encoded_.find(type);
  if (found == encoded_.end()) {
    const h5::Quiet quiet;
    Encoder bytes;
    encode_type(bytes, type->id(), 0);
    if (encoded_.size() >= kMaxRemembered) encoded_.clear();
    found = encoded_.emplace(type, std::move(bytes)).first;
  }
  out.counted(found->second.bytes());
}

h5::TypePointer TypeCodec::decode(Decoder& in) {
  const ByteSpan bytes = in.counted();
  if (const auto found = decoded_.find(text_of(bytes)); found != decoded_.end()) return found->second;
  const h5::Quiet quiet;
  Decoder description(bytes);
  h5::TypePointer type = types_.of(decode_type(description, 0));
  if (decoded_.size() >= kMaxRemembered) decoded_.clear();
  return decoded_.emplace(text_of(bytes), std::move(type)).first->second;
}

}  // namespace volstream::remote
