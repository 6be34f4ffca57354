// What every binding needs: NumPy's C API, and the rules for the GIL.
#pragma once

#include <nanobind/nanobind.h>

#define NPY_NO_DEPRECATED_API NPY_2_0_API_VERSION
#define PY_ARRAY_UNIQUE_SYMBOL volstream_numpy_api
#ifndef VOLSTREAM_IMPORTS_NUMPY
#define NO_IMPORT_ARRAY
#endif
#include <numpy/arrayobject.h>

#include "base/deadline.hpp"
#include "gil.hpp"
#include "hdf5/handle.hpp"

namespace volstream::python {

namespace nb = nanobind;

// Runs something that calls HDF5. The GIL must not be held while HDF5's lock is awaited, since h5py runs
// Python code under that lock. An HDF5 with no lock has only the GIL to protect it.
template <class Body>
auto in_hdf5(Body body) {
#if defined(H5_HAVE_THREADSAFE) || defined(H5_HAVE_CONCURRENCY)
  const WithoutGil released;
#endif
  return body();
}

inline nb::object checked(PyObject* result) {
  if (result == nullptr) throw nb::python_error();
  return nb::steal(result);
}

inline PyArrayObject* as_array(nb::handle array) { return reinterpret_cast<PyArrayObject*>(array.ptr()); }

// Names in HDF5 are bytes. Those that are not UTF-8 survive the round trip, as file names do.
inline nb::object to_python(std::string_view text) {
  return checked(PyUnicode_DecodeUTF8(text.data(), Py_ssize_t(text.size()), "surrogateescape"));
}

inline std::string from_python(nb::handle text) {
  const nb::bytes bytes =
      nb::borrow<nb::bytes>(checked(PyUnicode_AsEncodedString(text.ptr(), "utf-8", "surrogateescape")));
  std::string result(bytes.c_str(), bytes.size());
  if (result.find('\0') != std::string::npos)
    fail(Fault::kArgument, "HDF5 cannot store the NUL character in ", nb::repr(text).c_str());
  return result;
}

void bind_reader(nb::module_& module);
void bind_writer(nb::module_& module);

}  // namespace volstream::python
