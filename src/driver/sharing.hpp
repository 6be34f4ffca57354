// Which medium a name leads to. Natively every open of a file in one process shares that file, whether the
// program makes it or HDF5 does, for an external link or a virtual dataset.
#pragma once

#include "driver/medium.hpp"

namespace volstream::driver {

// A file as it is, with no steps. It differs from sec2 only in that links from it come through this driver,
// and so can reach a file that is being written.
class PlainMedium final : public Medium {
 public:
  // It is offered. Throws if the file cannot be opened.
  static std::shared_ptr<PlainMedium> open(const std::string& name, store::Access access);

  explicit PlainMedium(std::unique_ptr<store::File> file) : file_(std::move(file)) {}

  // HDF5 sets and clears flags in the superblock of a file that it only passes through on a writer's behalf.
  // If that is all, the file gets its modification time back, by which its journal knows it.
  void keep_time_if_unchanged();

  void read(std::uint64_t address, MutableSpan out, bool /*raw*/) override {
    file_->read_padded(address, out);
  }
  void write(std::uint64_t address, ByteSpan bytes) override;
  void resize(std::uint64_t size) override;
  [[nodiscard]] std::uint64_t size() const override { return file_->status().size; }
  void lock(bool exclusive) override { file_->lock_as_hdf5(exclusive); }
  void unlock() override { file_->unlock_as_hdf5(); }
  [[nodiscard]] bool serves(bool /*writer*/) const override { return true; }

 private:
  std::unique_ptr<store::File> file_;
  bool watches_ = false;  // and only one block has been written, which is the superblock
  store::Header found_;   // that block, as it was
  bool is_as_found_ = false;
};

bool leads_to(const std::string& name, const Medium& medium);

// Lets other opens of its file find a medium, for as long as HDF5 has it open.
void offer(const std::shared_ptr<Medium>& medium);
// Null if none serves such an open.
std::shared_ptr<Medium> find_offered(const std::string& name, bool writable);

// Null if the file at this real path has no history that this process may read.
std::unique_ptr<store::Snapshot> open_newest_commit(const std::string& path);

// For a file that HDF5 opens by itself: what is offered; or its newest commit, if it has a journal and is
// opened read-only; or the file as it is.
std::shared_ptr<Medium> open_linked_file(const std::string& name, bool writable, bool follows_swmr);

}  // namespace volstream::driver
