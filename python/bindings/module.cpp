#define VOLSTREAM_IMPORTS_NUMPY
#include "python.hpp"

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature
NB_MODULE(_core, module) {
  namespace nb = nanobind;
  if (PyArray_ImportNumPyAPI() < 0) throw nb::python_error();
  nb::set_leak_warnings(false);  // a stream that is still open at exit is no leak
  nb::register_exception_translator([](const std::exception_ptr& failure, void*) {
    try {
      std::rethrow_exception(failure);
    } catch (const volstream::Error& error) {
      const nb::object exception = nb::module_::import_("volstream._errors")
                                       .attr("from_core")(int(error.fault()), error.error_number(),
                                                          volstream::python::to_python(error.what()));
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
    }
  });
  module.attr("version") = VOLSTREAM_VERSION;
  volstream::python::stop_threads_at_exit();
  volstream::python::bind_reader(module);
  volstream::python::bind_writer(module);
}
