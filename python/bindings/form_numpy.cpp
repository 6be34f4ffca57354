#include "form.hpp"
#include "manifest/region.hpp"

namespace volstream::python {
namespace {

using Kind = Form::Kind;
using nb::literals::operator""_a;

nb::object numpy_dtype() { return nb::module_::import_("numpy").attr("dtype"); }

// The metadata is h5py's, so that its check_*_dtype functions work on our arrays.
nb::object with_metadata(const char* code, const char* key, nb::handle value) {
  nb::dict metadata;
  metadata[key] = value;
  return numpy_dtype()(code, "metadata"_a = metadata);
}

}  // namespace

bool Form::has_objects() const {
  return kind == Kind::kString || kind == Kind::kSequence ||
         std::ranges::any_of(members, [](const Member& member) { return member.form.has_objects(); });
}

std::size_t Form::numpy_size() const {
  if (kind == Kind::kArray) return manifest::product(shape) * members[0].form.numpy_size();
  return kind == Kind::kSequence ? sizeof(PyObject*) : size;
}

nb::object Form::dtype() const {
  switch (kind) {
    case Kind::kEnum: {
      nb::dict values;
      for (const Member& member : members) {
        values[to_python(member.name)] =
            code[1] == 'i' ? nb::int_(std::int64_t(member.offset)) : nb::int_(member.offset);
      }
      return with_metadata(code.c_str(), "enum", values);
    }
    case Kind::kString:
      return with_metadata("O", "vlen", nb::handle(reinterpret_cast<PyObject*>(&PyUnicode_Type)));
    case Kind::kSequence:
      return with_metadata("O", "vlen", members[0].form.dtype());
    case Kind::kArray: {
      nb::list lengths;
      for (const hsize_t length : shape) lengths.append(length);
      return numpy_dtype()(nb::make_tuple(members[0].form.dtype(), nb::tuple(lengths)));
    }
    case Kind::kCompound: {
      std::array<nb::list, 3> columns;
      for (const Member& member : members) {
        columns[0].append(to_python(member.name));
        columns[1].append(member.form.dtype());
        columns[2].append(member.offset);
      }
      nb::dict fields;
      fields["names"] = columns[0];
      fields["formats"] = columns[1];
      fields["offsets"] = columns[2];
      fields["itemsize"] = size;
      return numpy_dtype()(fields);
    }
    default:
      return numpy_dtype()(code.c_str());
  }
}

Form Form::of_dtype(nb::handle dtype, const std::string& path) {
  Form form{.size = nb::cast<std::size_t>(dtype.attr("itemsize")), .code = from_python(dtype.attr("str"))};
  if (const nb::object inner = dtype.attr("subdtype"); !inner.is_none()) {
    form.kind = Kind::kArray;
    form.members.push_back({.form = of_dtype(inner[0], path)});
    for (const nb::handle length : nb::object(inner[1])) form.shape.push_back(nb::cast<hsize_t>(length));
  } else if (const nb::object names = dtype.attr("names"); !names.is_none()) {
    form.kind = Kind::kCompound;
    for (const nb::handle name : names) {
      const nb::object field = dtype.attr("fields")[name];
      form.members.push_back(
          {from_python(name), nb::cast<std::uint64_t>(field[1]), of_dtype(field[0], path)});
    }
  } else if (form.code[1] == 'O') {
    form.kind = Kind::kString;
  } else if (std::string_view("iufcbSV").find(form.code[1]) == std::string_view::npos || form.size == 0) {
    fail(Fault::kArgument, "'", path, "' cannot be ", nb::str(dtype).c_str(), ", for which HDF5 has no type");
  } else if (const nb::object metadata = dtype.attr("metadata");
             !metadata.is_none() && metadata.attr("__contains__")("enum").is(nb::bool_(true))) {
    form.kind = Kind::kEnum;
    for (const nb::handle item : metadata["enum"].attr("items")()) {
      form.members.push_back(
          {from_python(item[0]), PyLong_AsUnsignedLongLongMask(nb::int_(item[1]).ptr()), {}});
    }
  }
  return form;
}

}  // namespace volstream::python
