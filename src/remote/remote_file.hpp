// A file that a relay serves, as bytes. HDF5 reads it here as it would any other.
#pragma once

#include "remote/messages.hpp"
#include "store/view.hpp"

namespace volstream::remote {

struct RemoteFile {
  FileKind kind = FileKind::kMissing;
  // At the newest commit. Null if there is no file, and with no steps if that has no journal.
  std::unique_ptr<store::View> view;
};

// Throws if the relay cannot be reached or has no such stream.
RemoteFile open_file(const std::string& address);

// Has the relay check every checksum, and returns what it says.
std::string verify(const std::string& address);

}  // namespace volstream::remote
