// The one exception type. It is thrown inside the library and translated at each edge.
#pragma once

#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <sstream>
#include <stdexcept>
#include <string>
#include <system_error>

namespace volstream {

enum class Fault : std::uint8_t {
  kArgument,     // the caller passed a bad value
  kState,        // the call is not allowed now
  kNotFound,     // no such path or step
  kSystem,       // the kernel refused; see Error::error_number()
  kDamaged,      // stored or received bytes are not what was written
  kForeign,      // the journal belongs to another state of the file
  kUnsupported,  // a valid request that cannot be served
  kForked,       // the object belongs to the parent process
  kLibrary,      // an HDF5 call failed
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message, int error_number = 0)
      : std::runtime_error(message), fault_(fault), error_number_(error_number) {}

  [[nodiscard]] Fault fault() const { return fault_; }
  [[nodiscard]] int error_number() const { return error_number_; }
  [[nodiscard]] Error with_message(const std::string& message) const {
    return {fault_, message, error_number_};
  }

 private:
  Fault fault_;
  int error_number_;
};

template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  (text << ... << parts);
  return text.str();
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, concat(parts...));
}

// The suffix is spelled as HDF5's own drivers spell it, since h5py reads errno out of the message.
inline std::string system_message(int error_number, const std::string& doing) {
  return concat(doing, ", errno = ", error_number, ", error message = '",
                std::generic_category().message(error_number), "'");
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail_system(int error_number, const Parts&... parts) {
  throw Error(Fault::kSystem, system_message(error_number, concat(parts...)), error_number);
}

// Repeats a system call that a signal interrupted, and throws if it fails.
template <class Call, class... Parts>
auto checked_call(Call call, const Parts&... parts) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) fail_system(errno, parts...);
  }
}

// Runs `work`, and returns what it threw, if anything.
template <class Work>
[[nodiscard]] std::exception_ptr failure_of(Work&& work) {
  try {
    std::forward<Work>(work)();
    return nullptr;
  } catch (const std::exception&) {
    return std::current_exception();
  }
}

inline void rethrow_if(const std::exception_ptr& failure) {
  if (failure) std::rethrow_exception(failure);
}

// For what the user must know and no call can return.
template <class... Parts>
void warn(const Parts&... parts) {
  (void)std::fputs(concat("vol-stream: ", parts..., "\n").c_str(), stderr);
}

}  // namespace volstream
