// Keeps HDF5's metadata cache to what the steps use.
//
// A flush visits every entry of that cache, or every one of its dataset. A program that adds objects or
// chunks in each step fills it with thousands that it never needs again, and flushing is then most of a step.
#pragma once

#include "connector/under.hpp"

namespace volstream::connector {

// Used only under HDF5's lock.
class CacheThinner {
 public:
  // Follows a flush. `file` is the native file, and `root` its root group.
  void flushed(const Under& file, const Under& root) {
    if (++flushes_ % kFlushesPerLook == 0) look(file, root);
  }

 private:
  static constexpr std::uint64_t kFlushesPerLook = 16;

  void look(const Under& file, const Under& root);

  std::uint64_t flushes_ = 0;
  // The entries that came back after the cache was last thinned. Nothing until the look after that.
  std::optional<std::size_t> needed_entries_ = 0;
};

}  // namespace volstream::connector
