// What the store's user chooses, and the one thing that the store must be told about the file's format.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>

#include "base/deadline.hpp"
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

// Tells this kernel, and so its page cache and its locks, from any other.
std::uint64_t this_host();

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
  // A file that grows quickly is prepared for its next writes in pieces of this size.
  std::uint64_t prepared_bytes = 2 << 20;
  // One that grows flat out, by smaller writes, is padded to a multiple of this.
  std::uint64_t padded_bytes = 256 << 10;
  // Names a new journal. A test that must repeat exactly gives its own.
  std::function<std::uint64_t()> new_id = random_id;

  // A writer on another host that gives no sign of life for this long counts as dead, and a write of its that
  // is not visible after this long as lost.
  std::chrono::nanoseconds longest_silence = std::chrono::minutes(1);
  // A reader on another host takes the changes in this many segments from the log. What is older it reads
  // whole and checks, if that is no more than so many bytes.
  std::uint64_t replayed_segments = 8;
  std::uint64_t max_proven_bytes = 64 << 20;
  // The filesystem shows every host's writes at once, so no writer counts as being elsewhere.
  bool is_coherent = false;
  // For tests to replace.
  std::uint64_t host = this_host();
  std::function<std::uint64_t()> now_ns = wall_time_now_ns;
  std::function<void(std::chrono::microseconds)> sleep = [](auto time) { std::this_thread::sleep_for(time); };
};

}  // namespace volstream::store
