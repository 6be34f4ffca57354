// The log of commits, and reading it across segments.
//
//   first record = id:u64 segment previous_chain:u64 state     varints, unless a width is given
//   state        = commits steps size high_water count (gap size)*      the last are the holes
//   commit       = flags size extents manifest[rest]           flag 1: the commit is a step
//
// A segment follows the one before only if `previous_chain` is the checksum of that one's last record.
#pragma once

#include <optional>

#include "store/extents.hpp"
#include "store/records.hpp"

namespace volstream::store {

struct Commit {
  bool is_step = false;
  std::uint64_t size = 0;
  Extents extents;
  ByteSpan manifest;  // points into the record

  static void encode(Encoder& out, bool is_step, std::uint64_t size, ExtentWriter& extents,
                     ByteSpan manifest);
  void decode(ByteSpan body, std::uint64_t segment, bool verified);
};

// As `count (gap size)*`. None may reach past `end`.
void encode_ranges(Encoder& out, const RangeSet& ranges);
RangeSet decode_ranges(Decoder& in, std::uint64_t end);

// The file's shape after some number of commits, and where the log stands then.
struct State {
  std::uint64_t commits = 0;
  std::uint64_t steps = 0;
  std::uint64_t size = 0;
  std::uint64_t high_water = 0;  // the largest size ever committed
  RangeSet holes;                // below the high water: never written, or only with zeros

  std::uint64_t segment = 0;
  RecordPosition position;
  std::uint64_t data_end = 0;  // of this segment's payloads

  void apply(const Commit& commit, RecordPosition after);

  // Walks `range`: `fresh(part)` where no commit has put anything, and `used(part)` elsewhere.
  template <class Fresh, class Used>
  void walk(Range range, Fresh fresh, Used used) const {
    holes.walk(range & Range{0, high_water}, fresh, used);
    if (const Range above = range & Range::from(high_water); !above.empty()) fresh(above);
  }

  void encode_shape(Encoder& out) const;
  void decode_shape(Decoder& in);
};

// Starts `state.segment`, which follows the record at `state.position`, and moves `state` into it.
std::unique_ptr<File> start_segment(const Folder& folder, std::uint64_t id, State& state);

// The state at the start of a segment. Throws if the segment is missing or damaged.
State segment_start(const Folder& folder, std::uint64_t id, std::uint64_t segment);

class LogCursor {
 public:
  LogCursor(const Folder& folder, std::uint64_t id, State state);

  // The next commit, valid until the next call, or null if there is none yet. It is applied to state().
  const Commit* next();
  // The same in two halves, for a caller that must see the state before the commit.
  const Commit* peek();
  const Commit* peek_in_segment();
  void advance();

  [[nodiscard]] const State& state() const { return state_; }

 private:
  void open_log();
  bool enter_next_segment();

  const Folder* folder_;
  std::uint64_t id_;
  State state_;
  std::optional<RecordReader> records_;
  Commit commit_;
  bool peeked_ = false;
};

// Moves a cursor over what a crash left whole. A commit after the first `synced_commits` counts only if all
// the data that it names reached the disk.
void skip_whole_commits(LogCursor& cursor, std::uint64_t synced_commits, Folder& folder,
                        const std::function<std::uint32_t(Range)>& read_checksum);

bool are_intact(const std::vector<std::shared_ptr<const Payload>>& blobs, Folder& folder);
// Whether `commit`'s payloads, and the direct extents that `read_checksum` is asked for, are intact.
bool is_intact(const Commit& commit, Folder& folder,
               const std::function<std::uint32_t(Range)>& read_checksum);

}  // namespace volstream::store
