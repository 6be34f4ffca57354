// Open files, within a share of the process's descriptors, and the lock that says that a writer is alive.
//
// Native HDF5 takes one descriptor for a file, and a program may have counted on that. So when descriptors
// run short, those of the files beside it are closed, least recently used first, and opened again when they
// are needed. Meanwhile a mapping keeps the open file itself, and so its lock and its inode.
#pragma once

#include "base/paths.hpp"

namespace volstream {

// How many descriptors this process may have.
std::size_t descriptor_limit();
// A file that grows past it raises SIGXFSZ.
std::uint64_t file_size_limit();

// Every call may be made from any thread. A forked child gets no share in a writable file's locks: it opens
// the file again.
class HeldFile {
 public:
  enum class Descriptor : std::uint8_t { kKept, kSpare };

  // Null, with errno set, if open() fails.
  static std::unique_ptr<HeldFile> open(const Paths& paths, const std::string& path, int flags, mode_t mode,
                                        Descriptor descriptor);

  HeldFile(Paths paths, std::string path, int access, Descriptor descriptor);
  HeldFile(const HeldFile&) = delete;
  HeldFile& operator=(const HeldFile&) = delete;
  ~HeldFile();

  // Throws Fault::kNotFound if the file has to be opened again, and has gone from its path.
  std::shared_ptr<const Fd> fd();
  [[nodiscard]] const std::string& path() const { return path_; }

  // Brings the huge page that starts at `offset` into the page cache, ready to be written, if it can. It is
  // then dirty, but no byte changes.
  void populate(std::uint64_t offset) noexcept;

  // A lock that lasts as long as this object. False if another holds it. Where the filesystem has no locks,
  // it holds among the processes of this host.
  bool try_lock();
  // The same, but any number may hold it at once. Where the filesystem has no locks, it does nothing.
  bool try_lock_shared();
  // Whether another holds either lock. Takes none itself.
  bool is_locked();

 private:
  struct Spares;
  static Spares& spares();

  std::shared_ptr<const Fd> hold(Fd fd);
  bool set_lock(short type);  // NOLINT(*-runtime-int): as in struct flock
  bool put_away();
  void unmap();

  Paths paths_;
  std::string path_;
  int access_;
  Descriptor descriptor_;
  Fd host_lock_;

  // Under the spares' mutex.
  std::shared_ptr<const Fd> fd_;
  Origin origin_;
  std::uint64_t last_use_ = 0;
  std::optional<std::pair<dev_t, ino_t>> identity_;
  void* mapping_ = nullptr;
};

}  // namespace volstream
