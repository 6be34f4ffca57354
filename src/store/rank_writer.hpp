// One rank's share in a file that the ranks of an MPI job write together.
//
// A rank writes fresh bytes straight to the file, and all others to its own lane of the journal. At a commit
// it reports where they are to the one Writer, which puts every rank's in one record and answers with news.
//
//   report = count (stamp length extents)* extents          the last are the direct ones
//   news   = id:u64 salt:u64 segment (1 state | 0 size count (gap length)*)        with 0, the holes filled
//
// Until then, a rank's `.open` file has the same (stamp extents) as records, so that other ranks can read
// what it has written. Their chain starts from the salt, which makes those of an earlier commit void.
#pragma once

#include "base/stamps.hpp"
#include "store/sink.hpp"
#include "store/snapshot.hpp"

namespace volstream::store {

// It needs a filesystem on which a write is seen by every host once it has returned, as parallel HDF5 does.
// After a call has thrown, drop() returns to the last commit.
class RankWriter final : public Sink {
 public:
  // `news` is from Writer::tell_ranks(), after Writer::open_to_ranks().
  RankWriter(const std::string& path, const Options& options, std::uint64_t rank, Stamps& stamps,
             ByteSpan news);

  void read(std::uint64_t address, MutableSpan out) override;
  void write(std::uint64_t address, ByteSpan bytes) override;
  void show_writes(bool raw) override;
  void resize(std::uint64_t size) override { size_ = size; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  [[nodiscard]] File& file() const override { return *file_; }

  [[nodiscard]] bool has_changes() const { return shown_count_ > 0 || !touched_.empty(); }
  // The changes since the last news, which are on disk by then if they have to be.
  void report(Encoder& out);
  // Takes them back. No rank may write again before every rank has done so and has heard news.
  void drop();
  void hear(ByteSpan news);
  // Removes what only an open file needs.
  void leave();

 private:
  struct Shown {
    Source source;
    std::uint64_t stamp = 0;
  };

  void write_fresh(std::uint64_t address, ByteSpan bytes);
  bool reads_as_zeros(Range range);
  void open_lane();
  void read_shown(std::uint64_t lane);
  Snapshot& last_commit();

  Folder folder_;
  std::unique_ptr<File> file_;
  std::uint64_t lane_;
  Stamps& stamps_;
  bool syncs_ = false;

  // As of the last commit.
  std::uint64_t id_ = 0;
  std::uint64_t salt_ = 0;
  State state_;
  std::uint64_t lane_end_ = 0;
  std::unique_ptr<Snapshot> snapshot_;
  bool snapshot_is_current_ = false;

  // Since then, by this rank.
  std::uint64_t size_ = 0;
  ExtentWriter direct_;
  RangeSet touched_;
  ExtentWriter unshown_;
  std::unique_ptr<File> open_file_;  // null until the segment's lane is first needed
  bool lane_is_named_on_disk_ = false;
  RecordBuilder record_;
  RecordPosition position_;
  Encoder shown_;
  std::size_t shown_count_ = 0;

  // By any rank, as far as has been read.
  RangeMap<Shown> changes_;
  std::map<std::uint64_t, RecordPosition> read_to_;
  Bytes scratch_;
};

}  // namespace volstream::store
