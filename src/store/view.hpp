// A file at one of its commits, whether it is on this host or is reached through a relay.
#pragma once

#include "store/log.hpp"

namespace volstream::store {

enum class WriterState : std::uint8_t { kLive, kClosed, kCrashed };

// For one thread at a time. It must be moved before it is read. Calls throw Fault::kNotFound for a step that
// does not exist or is no longer kept, and Fault::kForeign once the file has been recreated.
class View {
 public:
  View() = default;
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  virtual ~View() = default;

  // Another view of the same history.
  [[nodiscard]] virtual std::unique_ptr<View> twin() const = 0;

  virtual void seek_newest() = 0;
  // Moves to the commit of `step`, and returns its manifest, which is valid until the view is next used.
  ByteSpan seek_step(std::uint64_t step);
  // Moves to a place from which next() reaches `step`.
  virtual void seek_before_step(std::uint64_t step) = 0;
  // Moves on by one commit, which is valid until the view is next used. Null if there is none yet.
  virtual const Commit* next() = 0;

  // Reads zeros past the end.
  virtual void read(std::uint64_t address, MutableSpan out) = 0;

  // Through a relay, a state has only its counts and size, and a commit has no extents.
  [[nodiscard]] virtual const State& state() const = 0;
  [[nodiscard]] virtual std::uint64_t id() const = 0;
  [[nodiscard]] virtual const std::string& path() const = 0;
  // Null if the file is not on this host.
  [[nodiscard]] virtual File* local_file() const = 0;
  // For such a file: opens another that it links to, at its newest commit. It outlasts the view.
  using OpenLinked = std::function<std::unique_ptr<View>(const std::string& name)>;
  [[nodiscard]] virtual OpenLinked linked_files() const { return nullptr; }
  // The oldest step that is still kept.
  virtual std::uint64_t first_step() = 0;
  virtual WriterState writer_state() = 0;
};

inline ByteSpan View::seek_step(std::uint64_t step) {
  seek_before_step(step);
  while (const Commit* commit = next()) {
    if (state().steps > step) return commit->manifest;
  }
  fail(Fault::kNotFound, "'", path(), "' has no step ", step, "; it has ", state().steps, " steps");
}

}  // namespace volstream::store
