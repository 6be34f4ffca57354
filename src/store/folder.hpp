// The files of one journal: their names, and reading the data in them.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <tuple>

#include "store/options.hpp"

namespace volstream::store {

// A segment is up to four files. The application's thread writes the first two, and checkpoints the others.
enum class Part : std::uint8_t {
  kLog,       // commit records
  kLogData,   // their larger payloads
  kUndo,      // records of the bytes that checkpoints replaced
  kUndoData,  // their larger payloads
};

// The bytes that extents point into: in memory, or a checksummed blob in a data file.
struct Payload {
  Bytes memory;
  bool stored = false;
  Part part = Part::kLogData;
  std::uint64_t segment = 0;
  Range place;
  std::uint32_t checksum = 0;
  mutable bool verified = false;
};

inline constexpr std::size_t kMaxBlobBytes = 1 << 20;

// The high bits of a blob's offset are its lane. Lane 0 is the segment's own data file, and each rank of an
// MPI job has another.
inline constexpr unsigned kLaneShift = 44;
inline constexpr std::uint64_t kMaxLane = (1U << 17U) - 1;
constexpr std::uint64_t lane_of(std::uint64_t offset) { return offset >> kLaneShift; }
constexpr std::uint64_t offset_in_lane(std::uint64_t offset) {
  return offset - (lane_of(offset) << kLaneShift);
}

template <class Visit>
void for_each_blob_sized(Range range, Visit visit) {
  for (std::uint64_t at = range.begin; at < range.end; at += kMaxBlobBytes)
    visit(range & Range::at(at, kMaxBlobBytes));
}

// Retention has deleted a file of the journal, or it has yet to become visible.
class MissingFile : public Error {
 public:
  explicit MissingFile(const std::string& message) : Error(Fault::kNotFound, message) {}
};

// Unlike a failed write, a failed sync cannot be tried again.
class SyncError : public Error {
 public:
  explicit SyncError(const Error& cause) : Error(cause) {}
};

std::string journal_path(const std::string& file_path);

// For one thread at a time.
class Folder {
 public:
  Folder(std::string file_path, const Options& options);

  [[nodiscard]] const std::string& file_path() const { return file_path_; }
  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] const Options& options() const { return options_; }

  // Null if it does not exist and `access` does not create it.
  [[nodiscard]] std::unique_ptr<File> open(std::uint64_t segment, Part part, Access access) const;
  [[nodiscard]] std::unique_ptr<File> open_head(unsigned slot, Access access) const;
  // The file that has the blob at `offset`.
  [[nodiscard]] std::unique_ptr<File> open_data(std::uint64_t segment, Part part, std::uint64_t offset,
                                                Access access) const;

  void create_lanes(std::uint64_t segment) const;
  [[nodiscard]] std::vector<std::uint64_t> lanes(std::uint64_t segment) const;
  [[nodiscard]] std::uint64_t lane_bytes(std::uint64_t segment) const;
  // The list of what a rank has written since the last commit.
  [[nodiscard]] std::unique_ptr<File> open_shown(std::uint64_t segment, std::uint64_t lane,
                                                 Access access) const;
  void remove_shown(std::uint64_t segment, std::uint64_t lane) const;

  // Both must precede the creation of any file.
  void create() const;
  void set_permissions(const Permissions& like) { like_ = like; }

  // These do nothing when syncing is off, and throw SyncError.
  void sync(File& file) const;
  void sync_entries() const;
  void sync_parent() const;
  void sync_lanes(std::uint64_t segment) const;
  void sync_lane_entries(std::uint64_t segment) const;

  // Copies out of a payload. A blob's checksum is verified before any of it is first used.
  void read(const Payload& payload, std::uint64_t offset, MutableSpan out);

  // An open file keeps its disk space even after retention has deleted it.
  void close_data_files() { data_files_.clear(); }

  [[nodiscard]] std::uint64_t segment_bytes(std::uint64_t segment) const;
  // Removes every segment whose number is outside `kept`.
  void remove_segments_outside(Range kept);
  void remove_segment(std::uint64_t segment);
  // Removes the journal's own files, and then the folder unless something else is in it.
  void remove_all();

  [[noreturn]] void damaged(const std::string& what) const;

 private:
  void sync_with(const std::function<void()>& sync) const;
  [[nodiscard]] std::string path_of(std::uint64_t segment, Part part) const;
  [[nodiscard]] std::string path_of(std::uint64_t segment, const char* suffix) const;
  [[nodiscard]] std::string data_path(std::uint64_t segment, Part part, std::uint64_t offset) const;
  [[nodiscard]] std::string lane_path(std::uint64_t segment, std::uint64_t lane) const;
  [[nodiscard]] std::string head_path(unsigned slot) const;
  File& data_file(const Payload& payload);

  std::string file_path_;
  std::string path_;
  Options options_;
  Permissions like_;
  std::map<std::tuple<std::uint64_t, Part, std::uint64_t>, std::unique_ptr<File>> data_files_;  // by lane too
  // The last blob that was read whole for a part of it. Its other parts are likely to be next.
  Bytes blob_;
  std::optional<std::tuple<std::uint64_t, Part, std::uint64_t, std::uint32_t>> blob_key_;
};

}  // namespace volstream::store
