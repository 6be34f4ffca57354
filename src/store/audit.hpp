// Checking a journal from end to end, and freeing what retention alone leaves in it.
#pragma once

#include "store/snapshot.hpp"

namespace volstream::store {

// What lies in a journal after its last whole commit.
struct Leftover {
  std::uint64_t journal_bytes = 0;
  std::uint64_t file_bytes = 0;
  // More than a kill leaves: records that were written whole and are not, or whose data is not.
  bool has_lost_commits = false;
};

// Moves the snapshot to the newest commit. The writer must not be alive.
Leftover find_leftover(Snapshot& snapshot);

// Reads everything that any kept step depends on. Throws Fault::kDamaged at the first checksum that fails.
void verify(Snapshot& snapshot, const Progress& progress);

// Frees the payloads in the oldest segment that only steps which are no longer kept need. No writer may be
// checkpointing that segment.
void free_unneeded_payloads(Snapshot& snapshot);

}  // namespace volstream::store
