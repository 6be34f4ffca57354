// The store's only way to the disk, small enough for a test to drop, tear, reorder and refuse its writes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "base/codec.hpp"
#include "base/paths.hpp"
#include "base/permissions.hpp"
#include "base/ranges.hpp"

namespace volstream::store {

struct FileStatus {
  std::uint64_t size = 0;
  std::uint64_t modified_ns = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  bool is_deleted = false;
};

// Every call may be made from any thread, and throws Fault::kSystem.
class File {
 public:
  File() = default;
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  virtual ~File() = default;

  // Returns less than asked only at the end of the file.
  virtual std::size_t read(std::uint64_t offset, MutableSpan out) = 0;
  virtual void write(std::uint64_t offset, ByteSpan bytes) = 0;
  // Makes `range` read as zeros. Never changes the size.
  virtual void zero(Range range) = 0;
  virtual void resize(std::uint64_t size) = 0;
  // Grows the file to `size` if it can, and is safe while another thread writes to it.
  virtual void extend(std::uint64_t size) = 0;
  // Says which range is to be written next, so that those writes can be made cheaper. It changes no byte and
  // never fails. A file that ends before the range does may grow to `room`, past which nobody may be writing.
  virtual void prepare(Range range, std::uint64_t room) = 0;
  // The same on this thread, which takes the disk space. The file may grow to the end of `range`.
  virtual void reserve(Range range) = 0;
  // The same for small writes, within what was reserved. It writes zeros, so nobody may have written in
  // `range` or after it.
  virtual void pad(Range range) = 0;
  virtual void sync() = 0;
  virtual FileStatus status() = 0;
  virtual Permissions permissions() = 0;
  // Sets the modification time back by the least amount, so that any later write changes it.
  virtual void backdate() = 0;

  // The lock that HDF5 itself takes on a file. Throws if another holds it.
  virtual void lock_as_hdf5(bool exclusive) = 0;
  virtual void unlock_as_hdf5() {}
  // The lock that says a writer is alive. False if another holds it.
  virtual bool claim() = 0;
  virtual bool is_claimed() = 0;
  // Keeps claim() from succeeding, as any number may. False if it already has.
  virtual bool share() { return true; }

  // Reads zeros past the end.
  void read_padded(std::uint64_t offset, MutableSpan out) { zero_bytes(out.subspan(read(offset, out))); }
};

enum class Access : std::uint8_t {
  kRead,
  kWrite,
  kCreate,     // keeps the contents of a file that exists
  kCreateNew,  // fails on a file that exists
};

class FileSystem {
 public:
  FileSystem() = default;
  FileSystem(const FileSystem&) = delete;
  FileSystem& operator=(const FileSystem&) = delete;
  virtual ~FileSystem() = default;

  // Null if the file does not exist and `access` does not create it. `like` is given for a journal's files: a
  // new one gets those permissions, and using one after it has been deleted may throw Fault::kNotFound.
  virtual std::unique_ptr<File> open(const std::string& path, Access access, const Permissions* like) = 0;
  // Removes a file or an empty folder, if it exists.
  virtual void remove(const std::string& path) = 0;
  virtual void rename(const std::string& from, const std::string& to) = 0;
  // Makes a folder, if it does not exist, for files with the permissions `like`.
  virtual void make_folder(const std::string& path, const Permissions& like) = 0;
  virtual void sync_folder(const std::string& path) = 0;
  // Empty if the folder does not exist.
  virtual std::vector<std::string> list(const std::string& path) = 0;
};

FileSystem& posix_file_system();
// The same for one writer. If its journal is deleted and another is made in its place, it leaves that one
// alone.
std::unique_ptr<FileSystem> writer_file_system(Paths paths);

}  // namespace volstream::store
