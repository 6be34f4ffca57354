// The two ends of a way to move steps. Every failure is an exception.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>

#include "workload.hpp"

namespace bench {

// What the writer and the readers of one run agree on.
struct Run {
  Workload workload;
  std::filesystem::path folder;  // empty at the start; holds every file of the run
  std::uint64_t steps = 0;
  unsigned readers = 1;  // that follow the writer live
  unsigned share =
      1;  // a reader of vol-stream or ADIOS2 wants only the first of this many parts of a variable
  bool behind = false;  // the readers begin only when the writer, which stays, has written every step
  bool dies = false;    // the writer ends after its last step, without closing
  std::map<std::string, std::string> settings;  // each transport lists its own

  Workload wanted() const {
    Workload part = workload;
    part.variable_bytes = workload.variable_elements() / share * sizeof(float);
    return part;
  }

  std::uint64_t number(const std::string& setting, std::uint64_t fallback) const {
    const auto found = settings.find(setting);
    return found == settings.end() ? fallback : std::stoull(found->second);
  }
};

class Writer {
 public:
  virtual ~Writer() = default;

  // Publishes the next step, given as its variables end to end. `step` may be reused on return.
  virtual void write(std::span<const float> step) = 0;

  // Ends the stream. Separate from the destructor so that a failure fails the run.
  virtual void close() {}

  // In an MPI job only one rank does.
  virtual bool reports() const { return true; }
  // More members for the report's JSON, each followed by a comma.
  virtual std::string counts() const { return ""; }
};

class Reader {
 public:
  virtual ~Reader() = default;

  // Waits for the next step, whose data is valid until release().
  virtual const Blocks& acquire() = 0;
  virtual void release() {}

  virtual void close() {}
};

struct Transport {
  std::unique_ptr<Writer> (*open_writer)(const Run&);
  std::unique_ptr<Reader> (*open_reader)(const Run&);  // null if it cannot be followed
};

// A serial build has those below, and an MPI build its own.
std::map<std::string, Transport> list_transports();

// A reader may be opened before its writer, and then waits for it.

// Settings: queue_limit=N makes the writer block when a reader is N steps behind; arena_bytes=N; cpp=1 steps
// through volstream.hpp; latest=1 writes HDF5's newest format, as the stock writers do.
std::unique_ptr<Writer> open_stream_only_writer(const Run& run);
std::unique_ptr<Writer> open_file_kept_writer(const Run& run);
std::unique_ptr<Reader> open_vol_stream_reader(const Run& run);

// Through the relay that a stream-only writer starts with the setting na=SCHEME.
std::unique_ptr<Reader> open_relayed_reader(const Run& run);

// Settings: lock=1 promises ADIOS2 that definitions and selections never change; any other is an engine
// parameter.
std::unique_ptr<Writer> open_sst_writer(const Run& run);
std::unique_ptr<Reader> open_sst_reader(const Run& run);
std::unique_ptr<Writer> open_bp5_writer(const Run& run);
std::unique_ptr<Reader> open_bp5_reader(const Run& run);

// Stock HDF5, which flushes every step.
std::unique_ptr<Writer> open_native_writer(const Run& run);
std::unique_ptr<Writer> open_swmr_writer(const Run& run);
std::unique_ptr<Reader> open_swmr_reader(const Run& run);

// The limits: bare bytes to one reader, with no names, types or shapes.
std::unique_ptr<Writer> open_tcp_writer(const Run& run);
std::unique_ptr<Reader> open_tcp_reader(const Run& run);
std::unique_ptr<Writer> open_shared_memory_writer(const Run& run);
std::unique_ptr<Reader> open_shared_memory_reader(const Run& run);

}  // namespace bench
