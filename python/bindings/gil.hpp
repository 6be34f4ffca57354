// Giving up the GIL, in a way that is safe for a daemon thread while the interpreter exits.
#pragma once

#include <nanobind/nanobind.h>

namespace volstream::python {

// A thread that would take the GIL back once the interpreter is exiting stops for good instead.
class WithoutGil {
 public:
  WithoutGil();
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();
};

// Runs Python's signal handlers, with or without the GIL, and throws what they raise.
void check_signals();

// Makes the process wait at exit for those threads to stop, before HDF5 is shut down under them.
void stop_threads_at_exit();

}  // namespace volstream::python
