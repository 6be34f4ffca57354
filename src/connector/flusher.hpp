// Makes the bytes under a native file consistent, at a cost that follows what changed.
//
// H5Fflush visits every dataset that is open in the process, and every entry of the metadata cache. Where a
// few datasets were only written or resized, H5Dflush on each writes all that H5Fflush would, except for the
// superblock's end of file, which is set here.
#pragma once

#include "connector/under.hpp"
#include "driver/medium.hpp"

namespace volstream::connector {

// Used only under HDF5's lock.
class Flusher {
 public:
  // Notes a dataset that is about to be written or resized. `serial` is its handle's, and starts as 0.
  void touch(const Under& dataset, std::uint64_t& serial) {
    if (!is_anything_else_changed_ && std::exchange(serial, serial_) != serial_) touched_.push_back(dataset);
  }
  // Any other change.
  void touch_file() { is_anything_else_changed_ = true; }
  // A handle is going.
  void release(std::uint64_t serial) { is_anything_else_changed_ |= serial == serial_; }

  // Flushes only what was touched, if that is enough and the cheaper way with this many handles open.
  // `file` is the native file, or has no object if there is another connector above that.
  bool flush_datasets(const Under& file, driver::Medium& medium, std::size_t handles);
  // The whole file has been flushed instead.
  void flushed_file(const driver::Medium& medium);

 private:
  void start_again();

  std::uint64_t serial_ = 1;
  std::vector<Under> touched_;
  bool is_anything_else_changed_ = true;
  std::optional<bool> is_simple_file_;
  std::optional<store::Header> superblock_;  // as the medium has it
  std::uint64_t end_ = 0;                    // in that superblock
};

}  // namespace volstream::connector
