// A byte file whose changes wait for a commit.
#pragma once

#include "store/file_system.hpp"

namespace volstream::store {

// For one thread at a time. `raw` is set for a dataset's elements.
class Sink {
 public:
  Sink() = default;
  Sink(const Sink&) = delete;
  Sink& operator=(const Sink&) = delete;
  virtual ~Sink() = default;

  // Reads zeros past the end.
  virtual void read(std::uint64_t address, MutableSpan out) = 0;
  virtual void write(std::uint64_t address, ByteSpan bytes) = 0;
  // Lets the other processes of an MPI job read what has been written.
  virtual void show_writes(bool /*raw*/) {}
  virtual void resize(std::uint64_t size) = 0;
  [[nodiscard]] virtual std::uint64_t size() const = 0;

  // Returns once the file itself holds what commits have put in `range`, if this process can see to that.
  virtual void checkpoint_for(Range /*range*/) {}
  [[nodiscard]] virtual File& file() const = 0;
};

}  // namespace volstream::store
