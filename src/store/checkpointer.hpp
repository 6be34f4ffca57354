// Brings the file up to a commit by reading the journal, as any reader does. Recovery is the same work.
#pragma once

#include <deque>

#include "store/overlay.hpp"
#include "store/undo.hpp"

namespace volstream::store {

// Owns the head. For one thread at a time. A call that throws may be repeated.
class Checkpointer {
 public:
  Checkpointer(const std::string& path, const Options& options, File& file);

  // False if there is no journal. Throws if another writer holds it.
  bool open();
  // Starts a journal, with no commit yet, for the file as it is.
  void create();
  // Lets go of the journal. revoke() also makes its readers fail from now on.
  void release();
  void revoke();
  // False if the journal has readers. Otherwise no more can open it.
  bool shut_out_readers() { return !heads_ || heads_->readers_file().claim(); }

  // Checkpoints up to commit `commits`, or to the end of the next segment if that comes first.
  void advance(std::uint64_t commits);
  // Deletes what `retention` does not keep of a history that has `steps` steps and reaches `newest_segment`.
  // Segments from `needed_segment` on stay.
  void retain(Retention retention, std::uint64_t steps, std::uint64_t needed_segment,
              std::uint64_t newest_segment);
  // Tells readers on other hosts that this is the writer now, and whether it has the file open.
  void announce();
  // Both need the file to be at the last commit.
  void begin_write_through();
  void end_write_through();
  // After a power cut, for a file that was written through: warns, and offers no old step, unless the file is
  // as its commits say.
  void check_contents();
  // Leaves the file unmarked and of its exact size. It must be at the last commit.
  void seal();

  [[nodiscard]] const std::optional<Head>& head() const { return head_; }

 private:
  // The commits between two checkpoints.
  struct Batch;

  void claim();
  Batch read_batch(std::uint64_t commits);
  void prepare(Batch& batch);
  void apply(Batch& batch);
  void write_extents(Batch& batch);
  void trim_payloads();
  void publish(Head head);

  Folder folder_;
  File& file_;
  UndoWriter undo_;
  std::unique_ptr<HeadFiles> heads_;
  std::optional<Head> head_;
  std::deque<std::uint64_t> old_segment_bytes_;  // from the first segment on, of those that cannot change
};

}  // namespace volstream::store
