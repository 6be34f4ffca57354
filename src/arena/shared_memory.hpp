// Anonymous shared memory, which has no name to leave behind.
#pragma once

#include "base/process.hpp"

namespace volstream::arena {

// Its size is sealed, so no holder can make another's access fault.
Fd create_shared_memory(const char* label, std::uint64_t size);

// A descriptor of the same memory through which it cannot be changed.
Fd read_only_twin(const Fd& memory);

class Mapping {
 public:
  Mapping() = default;
  Mapping(const Fd& memory, std::uint64_t size, bool writable);
  Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})), writable_(other.writable_) {}
  Mapping& operator=(Mapping other) noexcept {
    std::swap(bytes_, other.bytes_);
    std::swap(writable_, other.writable_);
    return *this;
  }
  ~Mapping();

  [[nodiscard]] MutableSpan bytes() const { return bytes_; }

  template <class T>
  [[nodiscard]] T& at(std::uint64_t offset) const {
    return *reinterpret_cast<T*>(bytes_.data() + offset);
  }

  // Maps the pages of a range that is about to be used for the first time, in one call instead of one fault
  // for each.
  void prefault(std::uint64_t offset, std::uint64_t size) const;

 private:
  MutableSpan bytes_;
  bool writable_ = false;
};

}  // namespace volstream::arena
