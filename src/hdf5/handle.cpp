#include "hdf5/handle.hpp"

#include <H5VLconnector_passthru.h>

#include <H5TSdevelop.h>

#include <chrono>
#include <thread>

namespace volstream::h5 {
namespace {

// Our entries on the error stack have this for their source file. Their line number holds what the text
// leaves out of the exception, so that a client with its own copy of this code can throw it again.
constexpr const char* kSource = "vol-stream";
constexpr unsigned kFaultsPerErrorNumber = 16;

struct Cause {
  std::string text;
  bool is_ours = false;
  unsigned line = 0;
};

// h5py derives the type of its exception from these codes.
hid_t minor_code(Fault fault) {
  switch (fault) {
    case Fault::kArgument:
      return H5E_BADVALUE;
    case Fault::kNotFound:
      return H5E_NOTFOUND;
    case Fault::kSystem:
      return H5E_WRITEERROR;
    case Fault::kDamaged:
    case Fault::kForeign:
      return H5E_READERROR;
    case Fault::kUnsupported:
      return H5E_UNSUPPORTED;
    default:
      return H5E_CANTOPERATE;
  }
}

}  // namespace

void throw_library_error(const std::string& doing) {
  // The innermost entry names the cause.
  const auto take_first = [](unsigned, const H5E_error2_t* entry, void* data) -> herr_t {
    auto& cause = *static_cast<Cause*>(data);
    cause.text = entry->desc != nullptr ? entry->desc : "";
    cause.is_ours = entry->file_name != nullptr && std::string_view(entry->file_name) == kSource;
    cause.line = entry->line;
    return 1;
  };
  Cause cause;
  H5Ewalk2(H5E_DEFAULT, H5E_WALK_UPWARD, take_first, &cause);
  H5Eclear2(H5E_DEFAULT);
  if (cause.is_ours) {
    throw Error(Fault(cause.line % kFaultsPerErrorNumber), cause.text,
                int(cause.line / kFaultsPerErrorNumber));
  }
  // HDF5's own drivers put errno in their text.
  constexpr std::string_view kErrno = ", errno = ";
  if (const std::size_t at = cause.text.find(kErrno); at != std::string::npos) {
    fail_system(int(std::strtol(&cause.text[at + kErrno.size()], nullptr, 10)), doing, ": ",
                cause.text.substr(0, at));
  }
  fail(Fault::kLibrary, doing, cause.text.empty() ? "" : ": ", cause.text);
}

void push_current_exception(const char* function) noexcept {
  const auto push_text = [&](Fault fault, int error_number, const char* text) {
    const unsigned line = unsigned(error_number) * kFaultsPerErrorNumber + unsigned(fault);
    H5Epush2(H5E_DEFAULT, kSource, function, line, H5E_ERR_CLS, H5E_VOL, minor_code(fault), "%s", text);
  };
  try {
    throw;
  } catch (const Error& error) {
    push_text(error.fault(), error.error_number(), error.what());
  } catch (const std::bad_alloc&) {
    push_text(Fault::kSystem, ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    push_text(Fault::kLibrary, 0, error.what());
  }
}

void print_errors_as_configured() {
  unsigned is_current = 1;
  H5E_auto2_t print = nullptr;
  void* data = nullptr;
  H5Eauto_is_v2(H5E_DEFAULT, &is_current);
  if (is_current != 0 && H5Eget_auto2(H5E_DEFAULT, &print, &data) >= 0 && print != nullptr)
    print(H5E_DEFAULT, data);
}

bool library_is_closing() {
  hbool_t closing = false;
  H5is_library_terminating(&closing);
  return closing;
}

Id::~Id() {
  // A closing library drops every id itself, in an order of its own.
  if (id_ >= 0 && !library_is_closing()) H5Idec_ref(id_);
}

Id Id::share(hid_t id) {
  check(H5Iinc_ref(id), "cannot keep an id");
  return Id(id, "");
}

Quiet::Quiet() {
  H5Eauto_is_v2(H5E_DEFAULT, &is_current_);
#ifndef H5_NO_DEPRECATED_SYMBOLS
  if (is_current_ == 0) {
    H5Eget_auto1(&old_print_, &data_);
    H5Eset_auto1(nullptr, nullptr);
    return;
  }
#endif
  H5Eget_auto2(H5E_DEFAULT, &print_, &data_);
  H5Eset_auto2(H5E_DEFAULT, nullptr, nullptr);
}

Quiet::~Quiet() {
#ifndef H5_NO_DEPRECATED_SYMBOLS
  if (is_current_ == 0) {
    H5Eset_auto1(old_print_, data_);
    return;
  }
#endif
  H5Eset_auto2(H5E_DEFAULT, print_, data_);
}

Unlocked::Unlocked() {
#if defined(H5_HAVE_THREADSAFE) || defined(H5_HAVE_CONCURRENCY)
  H5TSmutex_release(&depth_);
#endif
}

Unlocked::~Unlocked() {
  // HDF5 offers no blocking way to take the lock back.
  hbool_t acquired = depth_ == 0;
  for (int tries = 0; !acquired && H5TSmutex_acquire(depth_, &acquired) >= 0 && !acquired; ++tries) {
    if (tries < 100) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }
}

#if H5_VERSION_GE(2, 0, 0)
FreshContext::FreshContext() { check(H5VLopen_lib_context(&context_), "cannot open a library context"); }
FreshContext::~FreshContext() { H5VLclose_lib_context(context_); }
#else
FreshContext::FreshContext() { check(H5VLstart_lib_state(), "cannot open a library context"); }
FreshContext::~FreshContext() { H5VLfinish_lib_state(); }
#endif

Id native_file_access() {
  Id access(H5Pcreate(H5P_FILE_ACCESS), "cannot create an access list");
  check(H5Pset_vol(access, H5VL_NATIVE, nullptr), "cannot select the native connector");
  return access;
}

Id lockless_file_access() {
  Id access = native_file_access();
  check(H5Pset_file_locking(access, false, true), "cannot turn off file locking");
  return access;
}

}  // namespace volstream::h5
