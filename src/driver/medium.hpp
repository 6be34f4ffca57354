// The bytes under one generation of a native HDF5 file.
#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "base/process.hpp"
#include "mpi/team.hpp"
#include "store/snapshot.hpp"
#include "store/writer.hpp"

namespace volstream::driver {

// Used only under HDF5's lock.
class Medium {
 public:
  Medium() = default;
  Medium(const Medium&) = delete;
  Medium& operator=(const Medium&) = delete;
  virtual ~Medium() = default;

  // `raw` is set for a dataset's elements, and for the global heap.
  virtual void read(std::uint64_t address, MutableSpan out, bool raw) = 0;
  virtual void write(std::uint64_t address, ByteSpan bytes) = 0;
  // In an MPI job, this follows the writes of each call.
  virtual void show_writes(bool /*raw*/) {}
  virtual void resize(std::uint64_t size) = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;
  // The store has its own locks, and snapshots take none.
  virtual void lock(bool /*exclusive*/) {}
  virtual void unlock() {}
  // Once it has been offered: whether other opens of its file in this process go through it.
  [[nodiscard]] virtual bool serves(bool writer) const { return writer; }

  // The file that a name must lead to for the driver to use this medium. An inode of 0 is no file.
  store::FileStatus identity;
  std::string path;
  store::View::OpenLinked open_linked;  // set if the file is on another host
  std::shared_ptr<mpi::Team> team;      // set if HDF5 is to treat the file as parallel
  // While this is set, a parallel file's single writes of raw data go here instead, with their addresses.
  std::optional<std::vector<std::pair<std::uint64_t, Bytes>>> held_back;
  // Runs when HDF5 closes its last handle. It must not throw, or call HDF5.
  std::function<void()> on_last_close;
  int handles = 0;
  bool is_linked = false;  // HDF5 has opened it by itself, for an external link or a virtual dataset
};

// Bytes kept in memory, over whatever is under them.
class Patches {
 public:
  void write(std::uint64_t address, ByteSpan bytes);
  // Moves everything into `lower`, over what is there.
  void merge_into(Patches& lower);
  // Calls `under(range)` for the parts that were never written.
  void read(std::uint64_t address, MutableSpan out, const std::function<void(Range)>& under) const;

 private:
  struct Patch {
    std::shared_ptr<Bytes> bytes;
    std::uint64_t origin;
  };
  RangeMap<Patch> patches_;
};

// A medium that is written to. A write that fails never reaches HDF5, which could not even close the file
// afterwards: the error is kept, and later writes stay in memory.
class WriterMedium final : public Medium {
 public:
  explicit WriterMedium(store::Sink& writer);
  // A file that is only in memory, and starts as `committed`.
  struct Image {
    Patches bytes;
    std::uint64_t size = 0;
  };
  explicit WriterMedium(std::shared_ptr<Image> committed);

  void read(std::uint64_t address, MutableSpan out, bool raw) override;
  void write(std::uint64_t address, ByteSpan bytes) override;
  void resize(std::uint64_t size) override;
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void show_writes(bool raw) override;

  [[nodiscard]] bool serves(bool writer) const override {
    return writer || (serves_readers && !origin_.forked());
  }

  [[nodiscard]] const std::exception_ptr& failure() const { return failure_; }
  // For someone who is about to read the file itself: it gets what has been committed in `range`.
  void bring_into_file(Range range);
  // For a file in memory: puts its changes into the image.
  void commit_image();
  // From now on nothing reaches the writer.
  void divert() { diverted_ = true; }
  // Nor is it read, since it moves on without this generation.
  void retire();
  [[nodiscard]] bool is_retired() const { return retired_; }

  bool serves_readers = false;  // who then see what is not committed yet

 private:
  template <class Change>
  bool reaches_writer(Change change);

  store::Sink* writer_ = nullptr;
  std::shared_ptr<Image> image_;
  Origin origin_;
  std::uint64_t size_;
  Patches patches_;
  std::exception_ptr failure_;
  bool diverted_;
  bool retired_ = false;
};

// The commit at which a snapshot stands. The snapshot must not move until this has been retired.
class SnapshotMedium final : public Medium {
 public:
  explicit SnapshotMedium(std::shared_ptr<store::View> snapshot);

  void read(std::uint64_t address, MutableSpan out, bool raw) override;
  void write(std::uint64_t address, ByteSpan bytes) override;
  void resize(std::uint64_t size) override;
  [[nodiscard]] std::uint64_t size() const override { return size_; }

  void retire() { snapshot_.reset(); }

  // Until this is called with null, raw data comes from `source` instead.
  void read_raw_from(store::Snapshot* source);

 private:
  std::shared_ptr<store::View> snapshot_;
  std::uint64_t size_;
  store::Header superblock_;
  store::Snapshot* raw_source_ = nullptr;
  // With its own caches off, HDF5 reads a strided selection one element at a time.
  Bytes sieve_;
  Range sieved_;
  std::uint64_t last_raw_end_ = 0;
};

}  // namespace volstream::driver
