#include "form.hpp"

namespace volstream::python {
namespace {

using Kind = Form::Kind;

constexpr const char* kInspecting = "cannot inspect a datatype";
constexpr const char* kBuilding = "cannot build a datatype";

h5::Id copy_of(hid_t type) { return h5::Id(H5Tcopy(type), kBuilding); }

// The HDF5 type of a NumPy integer or float, or an invalid id if NumPy has none of that size.
h5::Id number_type(char order, char kind, std::size_t size) {
  h5::Id type;
  if (kind != 'f' && std::has_single_bit(size) && size <= sizeof(std::uint64_t)) {
    type =
        copy_of(h5::native_type(static_cast<h5::Number>(2 * std::countr_zero(size) + (kind == 'u' ? 1 : 0))));
  } else if (kind == 'f' && size == 2) {
    type = copy_of(H5T_IEEE_F32LE);
    h5::check(H5Tset_fields(type, 15, 10, 5, 0, 10) | H5Tset_size(type, 2) | H5Tset_ebias(type, 15),
              kBuilding);
  } else if (kind == 'f' &&
             (size == sizeof(float) || size == sizeof(double) || size == sizeof(long double))) {
    type = copy_of(size == sizeof(float) ? H5T_NATIVE_FLOAT
                                         : (size == sizeof(double) ? H5T_NATIVE_DOUBLE : H5T_NATIVE_LDOUBLE));
  }
  if (type.is_open() && order == '>') h5::check(H5Tset_order(type, H5T_ORDER_BE), kBuilding);
  return type;
}

char order_of(hid_t type) { return H5Tget_order(type) == H5T_ORDER_BE ? '>' : '<'; }

char kind_of(hid_t type) {
  if (H5Tget_class(type) == H5T_FLOAT) return 'f';
  return H5Tget_class(type) == H5T_INTEGER && H5Tget_sign(type) != H5T_SGN_NONE ? 'i' : 'u';
}

Form plain(char order, char kind, std::size_t size) {
  return {.size = size, .code = concat(order, kind, size)};
}

h5::Id super_of(hid_t type) { return h5::Id(H5Tget_super(type), kInspecting); }

h5::Id member_of(hid_t type, unsigned index) { return h5::Id(H5Tget_member_type(type, index), kInspecting); }

unsigned members_of(hid_t type) { return unsigned(h5::check(H5Tget_nmembers(type), kInspecting)); }

Form enum_form(hid_t type) {
  const h5::Id base = super_of(type);
  Form form = Form::of_type(base);
  form.kind = Kind::kEnum;
  for (unsigned index = 0; index < members_of(type); ++index) {
    std::array<std::uint64_t, 2> value{};
    h5::check(H5Tget_member_value(type, index, value.data()), kInspecting);
    const hid_t wide = kind_of(base) == 'i' ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
    h5::check(H5Tconvert(base, wide, 1, value.data(), nullptr, H5P_DEFAULT), kInspecting);
    form.members.push_back({.name = h5::member_name(type, index), .offset = value[0], .form = {}});
  }
  // This is how h5py stores a bool.
  const auto is_truth = [](const Form::Member& member) {
    return member.offset < 2 && member.name == (member.offset == 0 ? "FALSE" : "TRUE");
  };
  return form.size == 1 && form.members.size() == 2 && std::ranges::all_of(form.members, is_truth)
             ? plain('|', 'b', 1)
             : form;
}

// Whether NumPy has every number in the type, bit for bit.
bool is_numpy_type(hid_t type) {
  const std::size_t size = H5Tget_size(type);
  switch (H5Tget_class(type)) {
    case H5T_INTEGER:
    case H5T_FLOAT: {
      const h5::Id standard = number_type(order_of(type), kind_of(type), size);
      return standard.is_open() && H5Tequal(standard, type) > 0;
    }
    case H5T_COMPOUND:
      for (unsigned index = 0; index < members_of(type); ++index) {
        if (!is_numpy_type(member_of(type, index))) return false;
      }
      return true;
    case H5T_ARRAY:
    case H5T_VLEN:
    case H5T_ENUM:
      return is_numpy_type(super_of(type));
    default:
      return true;
  }
}

h5::Id plain_type(const Form& form) {
  const char kind = form.code[1];
  h5::Id type;
  if (kind == 'b') {
    type = h5::Id(H5Tenum_create(H5T_NATIVE_INT8), kBuilding);
    for (const std::int8_t value : std::array<std::int8_t, 2>{0, 1})
      h5::check(H5Tenum_insert(type, value == 0 ? "FALSE" : "TRUE", &value), kBuilding);
  } else if (kind == 'c') {
    const h5::Id part = number_type(form.code[0], 'f', form.size / 2);
    type = h5::Id(H5Tcreate(H5T_COMPOUND, form.size), kBuilding);
    h5::check(H5Tinsert(type, "r", 0, part) | H5Tinsert(type, "i", form.size / 2, part), kBuilding);
  } else if (kind == 'S') {
    type = copy_of(H5T_C_S1);
    h5::check(H5Tset_size(type, form.size) | H5Tset_strpad(type, H5T_STR_NULLPAD), kBuilding);
  } else {
    type = kind == 'V' ? h5::Id(H5Tcreate(H5T_OPAQUE, form.size), kBuilding)
                       : number_type(form.code[0], kind, form.size);
  }
  return type;
}

}  // namespace

Form Form::of_type(hid_t type) {
  const std::size_t size = H5Tget_size(type);
  Form form = plain('|', 'V', size);
  switch (h5::check(H5Tget_class(type), kInspecting)) {
    case H5T_INTEGER:
    case H5T_FLOAT:
      return is_numpy_type(type) ? plain(order_of(type), kind_of(type), size) : form;
    case H5T_BITFIELD:
      return number_type('<', 'u', size).is_open() ? plain(order_of(type), 'u', size) : form;
    case H5T_ENUM:
      return is_numpy_type(type) ? enum_form(type) : form;
    case H5T_STRING:
      return H5Tis_variable_str(type) > 0 ? Form{.kind = Kind::kString, .size = size} : plain('|', 'S', size);
#if H5_VERSION_GE(2, 0, 0)
    case H5T_COMPLEX:
      return size >= 2 * sizeof(float) && is_numpy_type(super_of(type)) ? plain(order_of(type), 'c', size)
                                                                        : form;
#endif
    case H5T_VLEN:
      return {.kind = Kind::kSequence, .size = size, .members = {{.form = of_type(super_of(type))}}};
    case H5T_ARRAY:
      form = {.kind = Kind::kArray, .size = size, .members = {{.form = of_type(super_of(type))}}};
      form.shape.resize(std::size_t(h5::check(H5Tget_array_ndims(type), kInspecting)));
      h5::check(H5Tget_array_dims2(type, form.shape.data()), kInspecting);
      return form;
    case H5T_COMPOUND:
      if (h5::is_complex_pair(type) && is_numpy_type(type)) return plain(order_of(type), 'c', size);
      form.kind = Kind::kCompound;
      for (unsigned index = 0; index < members_of(type); ++index) {
        form.members.push_back({h5::member_name(type, index), H5Tget_member_offset(type, index),
                                of_type(member_of(type, index))});
      }
      return form;
    default:
      return form;
  }
}

h5::Id Form::type() const {
  h5::Id built;
  switch (kind) {
    case Kind::kEnum: {
      const h5::Id base = plain_type(*this);
      built = h5::Id(H5Tenum_create(base), kBuilding);
      for (const Member& member : members) {
        std::uint64_t value = member.offset;
        h5::check(H5Tconvert(code[1] == 'i' ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64, base, 1, &value, nullptr,
                             H5P_DEFAULT),
                  kBuilding);
        h5::check(H5Tenum_insert(built, member.name.c_str(), &value), kBuilding);
      }
      return built;
    }
    case Kind::kString:
      built = copy_of(H5T_C_S1);
      h5::check(H5Tset_size(built, H5T_VARIABLE) | H5Tset_cset(built, H5T_CSET_UTF8), kBuilding);
      return built;
    case Kind::kArray:
      return h5::Id(H5Tarray_create2(members[0].form.type(), unsigned(shape.size()), shape.data()),
                    kBuilding);
    case Kind::kCompound:
      built = h5::Id(H5Tcreate(H5T_COMPOUND, size), kBuilding);
      for (const Member& member : members)
        h5::check(H5Tinsert(built, member.name.c_str(), member.offset, member.form.type()), kBuilding);
      return built;
    default:
      return plain_type(*this);
  }
}

h5::TypePointer nearest_numpy_type(const h5::TypePointer& type) {
  if (type->number() || type->has_pointers() || is_numpy_type(type->id())) return nullptr;
  // By size alone, bfloat16 would become float16, which has a smaller range.
  if (type->type_class() == H5T_FLOAT && type->size() <= 2)
    return std::make_shared<h5::Type>(H5T_NATIVE_FLOAT);
  return std::make_shared<h5::Type>(
      h5::Id(H5Tget_native_type(type->id(), H5T_DIR_ASCEND), "NumPy has no type for ", type->describe()));
}

}  // namespace volstream::python
