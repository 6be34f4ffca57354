// A datatype as both HDF5 and NumPy can describe it. It stands between the two so that neither's lock is held
// while the other is called.
#pragma once

#include <string>
#include <vector>

#include "hdf5/type.hpp"
#include "python.hpp"

namespace volstream::python {

struct Form {
  enum class Kind : std::uint8_t {
    kPlain,     // `code` says it all
    kEnum,      // `code` is the integer, and `members` have the names and values
    kString,    // of variable length
    kSequence,  // the one member is the item
    kArray,     // the same
    kCompound,
  };
  struct Member;

  Kind kind = Kind::kPlain;
  std::size_t size = 0;  // in HDF5's memory
  std::string code;      // such as "<f4"
  std::vector<hsize_t> shape;
  std::vector<Member> members;

  // These two call HDF5.
  static Form of_type(hid_t type);
  [[nodiscard]] h5::Id type() const;

  // These two need the GIL.
  static Form of_dtype(nb::handle dtype, const std::string& path);
  [[nodiscard]] nb::object dtype() const;

  [[nodiscard]] bool has_objects() const;
  // In NumPy's memory, where a sequence is one pointer.
  [[nodiscard]] std::size_t numpy_size() const;
};

struct Form::Member {
  std::string name;
  std::uint64_t offset = 0;  // or an enum's value
  Form form;
};

// The nearest type that NumPy has, or null if it has this one. Calls HDF5.
h5::TypePointer nearest_numpy_type(const h5::TypePointer& type);

}  // namespace volstream::python
