#include "gil.hpp"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <utility>

#include "base/deadline.hpp"

namespace volstream::python {
namespace {

// A wait takes the GIL far more often than this, so only a long transfer is left running.
constexpr std::uint64_t kLongestExitMs = 2000;

thread_local PyThreadState* saved_state = nullptr;
std::atomic<int> threads_without_gil = 0;

void give_gil() {
  ++threads_without_gil;
  saved_state = PyEval_SaveThread();
}

// Unlike PyGILState_Ensure, this does not crash after the interpreter has gone.
void take_gil() {
  --threads_without_gil;
  try {
    PyEval_RestoreThread(std::exchange(saved_state, nullptr));
  } catch (...) {
    // Some versions of Python unwind the thread, which would run destructors that need the GIL.
    for (;;) ::pause();
  }
}

struct WithGil {
  WithGil() { take_gil(); }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { give_gil(); }
};

}  // namespace

WithoutGil::WithoutGil() { give_gil(); }
WithoutGil::~WithoutGil() { take_gil(); }

void check_signals() {
  if (saved_state == nullptr) {
    const nanobind::gil_scoped_acquire acquired;
    if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
    return;
  }
  const WithGil acquired;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
}

void stop_threads_at_exit() {
  pthread_atfork(nullptr, nullptr, [] { threads_without_gil = saved_state != nullptr ? 1 : 0; });
  Py_AtExit([] { poll_until(Deadline::after_ms(kLongestExitMs), [] { return threads_without_gil == 0; }); });
}

}  // namespace volstream::python
