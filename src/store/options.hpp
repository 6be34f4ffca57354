// What the store's user chooses, and the one thing that the store must be told about the file's format.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/process.hpp"
#include "store/file_system.hpp"

namespace volstream::store {

using ReadFunction = std::function<void(std::uint64_t offset, MutableSpan out)>;

// How to make other software refuse the file while it differs from the last commit.
class Mark {
 public:
  Mark() = default;
  Mark(const Mark&) = delete;
  Mark& operator=(const Mark&) = delete;
  virtual ~Mark() = default;

  // The header that takes the mark, if the file has one. It lies within one sector and never moves.
  [[nodiscard]] virtual std::optional<Range> locate(const ReadFunction& read, std::uint64_t size) const = 0;
  // Marks `header`. The mark carries `token`, and replaces any earlier one.
  virtual void apply(MutableSpan header, std::uint64_t token) const = 0;
  // Whether `header` has a mark, with any token.
  [[nodiscard]] virtual bool is_applied(ByteSpan header) const = 0;
};

// Takes the share of some work that is done, from 0 to 1.
using Progress = std::function<void(double)>;

enum class Sync : std::uint8_t { kOff, kNormal, kFull };

// 0 is no bound.
struct Retention {
  std::uint64_t max_steps = 0;
  std::uint64_t max_bytes = 0;
  // A bound that nobody asked for. It does not apply to a journal that has ever been written with another.
  bool is_default = false;
};

struct Options {
  const Mark* mark = nullptr;
  FileSystem* files = &posix_file_system();
  Sync sync = Sync::kNormal;
  bool hdf5_lock = true;
  Retention retention;
  // With none, there is no thread, and checkpoints happen only on request and at close.
  std::optional<std::chrono::milliseconds> checkpoint_interval = std::chrono::seconds(1);
  // A segment ends at either size. The first bounds the cost of opening an old step.
  std::uint64_t segment_log_bytes = 2 << 20;
  std::uint64_t segment_data_bytes = 64 << 20;
  // Beyond this, holes are forgotten; writes to a forgotten hole go through the journal.
  std::size_t max_holes = 32768;
  // A file that grows by writes smaller than this is prepared for them in pieces of this size.
  std::uint64_t prepared_bytes = 512 << 10;
  // Names a new journal. A test that must repeat exactly gives its own.
  std::function<std::uint64_t()> new_id = random_id;
};

}  // namespace volstream::store
