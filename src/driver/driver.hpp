// The virtual file driver that puts a medium under native HDF5. It stands in for sec2.
#pragma once

#include "driver/medium.hpp"
#include "hdf5/handle.hpp"

namespace volstream::driver {

// Makes `access` open `name`, and any other name of the same file, on `medium`, which the caller keeps
// alive until the file is open.
void use_medium(hid_t access, const std::string& name, const std::shared_ptr<Medium>& medium);

bool is_used_by(hid_t access);

// A snapshot as an ordinary read-only file of the native connector. Ids from it must be closed before it is.
class SnapshotFile {
 public:
  // It has no sieve buffer, so every read of a contiguous dataset reaches the medium.
  explicit SnapshotFile(std::shared_ptr<store::View> snapshot);

  [[nodiscard]] hid_t id() const { return file_; }
  [[nodiscard]] SnapshotMedium& medium() const { return *medium_; }

 private:
  std::shared_ptr<SnapshotMedium> medium_;
  h5::Id file_;
};

}  // namespace volstream::driver
