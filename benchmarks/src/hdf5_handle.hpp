// Checked HDF5 calls and owned identifiers. HDF5 prints the cause of a failure itself.
#pragma once

#include <hdf5.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace bench {

template <typename Result>
Result check(Result result, const char* call) {
  if (result < 0) throw std::runtime_error(std::string(call) + " failed");
  return result;
}

class Handle {
 public:
  // Takes the result of `call`, and throws if that failed.
  Handle(hid_t id, const char* call) : id_(check(id, call)) {}
  Handle(Handle&& other) noexcept : id_(other.release()) {}
  ~Handle() {
    if (id_ >= 0) H5Idec_ref(id_);
  }

  hid_t get() const { return id_; }
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }

 private:
  hid_t id_;
};

}  // namespace bench
