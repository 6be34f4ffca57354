// A byte file with commits. Opening one recovers it.
#pragma once

#include "store/background.hpp"
#include "store/recent_blocks.hpp"
#include "store/runway.hpp"
#include "store/sink.hpp"
#include "store/write_through.hpp"

namespace volstream::store {

// For one thread at a time. After a call has thrown, abort() returns to the last commit. Destroying a writer
// without close() leaves the file as a crash would.
class Writer final : public Sink {
 public:
  enum class Mode : std::uint8_t { kOpen, kTruncate, kExclusive };

  // `path` is absolute. Nothing is written, and no journal is made, until there is a change to keep.
  Writer(const std::string& path, Mode mode, const Options& options);

  void read(std::uint64_t address, MutableSpan out) override;
  void write(std::uint64_t address, ByteSpan bytes) override;
  void resize(std::uint64_t size) override;
  [[nodiscard]] std::uint64_t size() const override { return size_; }

  // Commits the changes as the next step.
  void commit_step(ByteSpan manifest);
  // Commits the changes, if there are any, without a number.
  void commit();
  // Refused while it writes through.
  void abort();

  // From now on the file follows every write, and other software may lock it for reading.
  // Everything must have been committed. After a call has then thrown, it must be closed or leave the mode.
  void write_through();
  // Takes the file back to the last commit, and leaves the mode.
  void end_write_through();
  [[nodiscard]] bool writes_through() const { return through_ != nullptr; }

  // From now on RankWriters make the changes. They must be told of this, and of each commit and abort.
  void open_to_ranks();
  void tell_ranks(Encoder& news);
  // Takes their changes as its own, for a file that is then of `size`. No rank may be writing.
  void take_reports(std::span<const ByteSpan> reports, std::uint64_t size);

  // Returns once the file holds every commit.
  void checkpoint(const Progress& progress = {});
  // The same, but at once if it already holds what they put in `range`.
  void checkpoint_for(Range range) override {
    if (overlay_.has_redone(range)) checkpoint();
  }
  void set_retention(Retention retention);

  // Drops what is not committed, and leaves a file that needs no journal. Nothing else may be called after
  // it.
  void close();
  // The same, and deletes the journal unless it is being read.
  void close_and_forget();

  [[nodiscard]] const State& state() const { return state_; }
  [[nodiscard]] bool has_journal() const { return background_ != nullptr; }
  [[nodiscard]] bool was_recovered() const { return recovered_; }
  [[nodiscard]] File& file() const override { return *file_; }

 private:
  void adopt_journal();
  void recover();
  void wait_out_remote_writer();
  void start_journal();
  void begin_changes();
  void mark_new_file();
  void write_fresh(std::uint64_t address, ByteSpan bytes);
  void prepare_after(Range written);
  void prepare_payloads();
  void write_large(std::uint64_t address, ByteSpan bytes);
  void write_used(std::uint64_t address, ByteSpan bytes);
  void journal(std::uint64_t address, ByteSpan bytes);
  void unwrite_fresh(Range range);
  void append_commit(bool is_step, ByteSpan manifest);
  void sync_commit();
  [[nodiscard]] std::uint64_t segment_share(std::uint64_t bytes, std::uint64_t at_least = 0) const;
  [[nodiscard]] std::uint64_t segment_data_limit() const;
  [[nodiscard]] bool segment_is_full() const;
  void start_next_segment();
  void follow_checkpoints();
  void drop_changes();
  void drop_uncommitted();
  void finish_write_through();
  void take_direct(std::span<Extents::Direct> extents);

  Options options_;
  Folder folder_;
  std::unique_ptr<File> file_;
  Checkpointer checkpointer_;
  std::uint64_t id_ = 0;
  bool marked_ = false;
  bool recovered_ = false;
  bool has_taken_back_ = false;  // bytes that it wrote to the file, which may still be on the disk
  std::exception_ptr sync_failure_;

  // As of the last commit.
  State state_;
  Overlay overlay_;
  std::unique_ptr<File> log_;
  std::uint64_t largest_commit_bytes_ = 0;  // in this segment
  std::uint64_t lane_bytes_ = 0;            // the same
  std::uint64_t segment_first_step_ = 0;
  std::optional<std::pair<std::uint64_t, std::uint64_t>> told_;  // the segment and commits that ranks know
  bool entries_synced_ = false;

  // Since then.
  std::uint64_t size_ = 0;
  ExtentWriter changes_;
  RangeSet touched_;  // written straight to the file
  std::uint64_t new_lane_bytes_ = 0;

  Runway file_runway_{options_};
  Runway payload_runway_{options_};
  std::uint64_t payload_end_ = 0;  // as its runway knows it
  RecentBlocks recent_;

  std::unique_ptr<WriteThrough> through_;
  bool is_ahead_ = false;  // the file may have been written through since the last commit

  RecordBuilder record_;
  Commit commit_;
  Bytes scratch_;
  std::unique_ptr<Background> background_;  // last, so that its thread stops first
};

// Renames a journal that cannot be used, and returns its new path. It may be all that is left of an earlier
// file.
std::string set_journal_aside(const std::string& path, const Options& options);

// Deletes the journal of a file that is being deleted.
void remove_journal(const std::string& path, const Options& options);

}  // namespace volstream::store
