// Opening what a command was given, with errors for people.
#pragma once

#include <unistd.h>

#include "arena/rendezvous.hpp"
#include "driver/medium.hpp"
#include "driver/superblock.hpp"
#include "net/address.hpp"
#include "remote/remote_file.hpp"
#include "store/identity.hpp"

namespace volstream::cli {

inline void require_file(const std::string& path) {
  if (Paths().allows(path, R_OK)) return;
  const int error_number = errno;
  if (arena::find_writer(path))
    fail(Fault::kNotFound, "'", path, "' is a stream with no file, so it has no history");
  fail_system(error_number, "cannot read '", path, "'");
}

// Null if the file has no history.
inline std::shared_ptr<store::Snapshot> find_history(const std::string& path) {
  require_file(path);
  auto snapshot = store::Snapshot::open(path, driver::store_options(), store::Snapshot::Identity::kThorough);
  const auto file = snapshot ? nullptr : driver::open_unmarked(path);
  if (file && !store::read_header(*file, driver::superblock_mark()))
    fail(Fault::kArgument, "'", path, "' is not an HDF5 file");
  return snapshot;
}

inline std::shared_ptr<store::Snapshot> open_history(const std::string& path) {
  auto snapshot = find_history(path);
  if (snapshot) return snapshot;
  const store::Folder folder(path, driver::store_options());
  if (folder.options().files->list(folder.path()).empty())
    fail(Fault::kNotFound, "'", path, "' has no steps: there is no journal '", folder.path(), "'");
  if (!arena::find_writer(path) && !store::HeadFiles::open(folder, store::Access::kRead))
    folder.damaged("one of its head files is missing");
  fail(Fault::kNotFound, "'", path, "' has no steps yet");
}

// The same, here or through a relay.
inline std::shared_ptr<store::View> open_view(const std::string& path) {
  if (!net::Address::is_one(path)) return open_history(path);
  remote::RemoteFile file = remote::open_file(path);
  if (file.kind != remote::FileKind::kJournaled)
    fail(Fault::kNotFound, "'", path,
         "' has no steps: ", file.view ? "it has no journal" : "it is a stream with no file");
  return std::move(file.view);
}

// For a command that writes. It leaves the history as bounded, or not, as it was.
inline store::Options maintenance_options() {
  store::Options options = driver::store_options();
  options.retention.is_default = true;
  options.checkpoint_interval.reset();
  return options;
}

inline void refuse_if_live(const std::string& path) {
  if (net::Address::is_one(path))
    fail(Fault::kArgument, "a relay serves '", path, "' read-only; run this on its host");
  if (arena::find_writer(path))
    fail_system(EBUSY, "'", path, "' is being written; try again once its writer has ended");
}

}  // namespace volstream::cli
