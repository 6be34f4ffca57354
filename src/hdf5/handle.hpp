// Owned HDF5 ids, and checked HDF5 calls.
#pragma once

#include <hdf5.h>

#include <exception>
#include <utility>

#include "base/error.hpp"

namespace volstream::h5 {

// Throws what made the last HDF5 call fail, after `doing`, which is as in "cannot read '/x'".
[[noreturn]] void throw_library_error(const std::string& doing);

template <class Result, class... Parts>
Result check(Result result, const Parts&... doing) {
  bool failed = false;
  if constexpr (std::is_pointer_v<Result>) {
    failed = result == nullptr;
  } else {
    failed = static_cast<std::int64_t>(result) < 0;
  }
  if (failed) throw_library_error(concat(doing...));
  return result;
}

// Puts the exception being handled on HDF5's error stack. For the edge of a callback or of the C API. If
// that makes one of our own calls fail, check() throws the same error again.
void push_current_exception(const char* function) noexcept;

template <class Body>
auto guarded(const char* function, Body body) noexcept -> decltype(body()) {
  try {
    return body();
  } catch (...) {
    push_current_exception(function);
    if constexpr (std::is_pointer_v<decltype(body())>) {
      return nullptr;
    } else {
      return -1;
    }
  }
}

// Does what HDF5 does when one of its own calls fails: by default, prints the error stack.
void print_errors_as_configured();

bool library_is_closing();

class Id {
 public:
  Id() = default;
  template <class... Parts>
  explicit Id(hid_t id, const Parts&... doing) : id_(check(id, doing...)) {
    static_assert(sizeof...(Parts) > 0, "say what the call was for");
  }
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id();

  // Another reference to an id that the caller keeps.
  static Id share(hid_t id);

  operator hid_t() const { return id_; }  // NOLINT(*-explicit-*): it stands wherever an id does
  [[nodiscard]] bool is_open() const { return id_ >= 0; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// Keeps HDF5 from printing the errors of our own calls, which we report or expect.
class Quiet {
 public:
  Quiet();
  Quiet(const Quiet&) = delete;
  Quiet& operator=(const Quiet&) = delete;
  ~Quiet();

 private:
  unsigned is_current_ = 1;
  H5E_auto2_t print_ = nullptr;
#ifndef H5_NO_DEPRECATED_SYMBOLS
  H5E_auto1_t old_print_ = nullptr;
#endif
  void* data_ = nullptr;
};

// Keeps the error stack of a call that failed through the clean-up that follows it.
class KeptErrors {
 public:
  KeptErrors() : stack_(H5Eget_current_stack()) {}
  KeptErrors(const KeptErrors&) = delete;
  KeptErrors& operator=(const KeptErrors&) = delete;
  ~KeptErrors() { H5Eset_current_stack(stack_); }

 private:
  hid_t stack_;
};

// Lets other threads use HDF5 while a callback waits. Only for a thread that is inside an HDF5 call.
class Unlocked {
 public:
  Unlocked();
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;
  ~Unlocked();

 private:
  unsigned depth_ = 0;
};

// While it lasts, calls to a connector see none of the settings of the HDF5 call in progress.
class FreshContext {
 public:
  FreshContext();
  FreshContext(const FreshContext&) = delete;
  FreshContext& operator=(const FreshContext&) = delete;
  ~FreshContext();

 private:
  [[maybe_unused]] void* context_ = nullptr;
};

// An access list for the native connector. Left to the default, a file of our own could recurse into ours.
Id native_file_access();
// The same with no lock on the file, which would keep a writer from opening it.
Id lockless_file_access();

}  // namespace volstream::h5
