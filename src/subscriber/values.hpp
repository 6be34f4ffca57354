// Converting values, and testing them against a predicate.
#pragma once

#include "hdf5/type.hpp"
#include "subscriber/memory.hpp"

namespace volstream::subscriber {

// Throws, naming the path and both types, if there is no such conversion.
void check_conversion(const std::string& path, const h5::Type& from, const h5::Type& to);

// A value out of range becomes the nearest one in range, as in H5Dread. NaN becomes the integer 0.
const std::byte* convert(const std::byte* values, std::size_t count, const h5::Type& from, const h5::Type& to,
                         StepMemory& memory);

// The commonest conversion of a write. False if a value is too large for a float.
bool round_to_floats(const std::byte* doubles, std::size_t count, std::byte* out);

struct Predicate {
  enum class Op : std::uint8_t { kLess, kLessOrEqual, kGreater, kGreaterOrEqual, kEqual, kNotEqual };

  Op op = Op::kLess;
  long double value = 0;  // holds every 64-bit integer and every double exactly
  static_assert(std::numeric_limits<long double>::digits >= 64);

  static Predicate of(Op op, hid_t type, const void* value);
};

// A predicate made ready for the elements of one type.
class Matcher {
 public:
  // Null if the elements are not real numbers.
  static std::unique_ptr<Matcher> create(Predicate predicate, h5::TypePointer type);

  Matcher(Predicate predicate, h5::TypePointer stored, h5::TypePointer compared);

  // A byte for each element: 1 where it does not match. Exact, and NaN matches only "not equal".
  MutableSpan mismatches(const std::byte* values, std::size_t count, StepMemory& memory) const;

 private:
  Predicate predicate_;
  h5::TypePointer stored_;
  h5::TypePointer compared_;
};

}  // namespace volstream::subscriber
