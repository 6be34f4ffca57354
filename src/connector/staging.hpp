// A write's values, gathered and converted before native HDF5 sees them.
//
// HDF5 gathers with a call for each run of elements, and for some selections in quadratic time. And what it
// converts would have to be converted again for a subscriber.
#pragma once

#include "connector/transfer.hpp"

namespace volstream::connector {

class Staged {
 public:
  // Nothing if that would not pay, or if the write is bad, so that HDF5 refuses it in its own words.
  static std::optional<Staged> of(const Variable& variable, const Transfer& transfer);

  // Stores the same as the original, from a dense buffer of the dataset's type.
  [[nodiscard]] const Transfer& transfer() const { return transfer_; }

 private:
  Staged(const Variable& variable, const Transfer& transfer, const Written& written);

  std::unique_ptr<std::byte[]> values_;
  h5::Id space_;
  Transfer transfer_;
};

}  // namespace volstream::connector
