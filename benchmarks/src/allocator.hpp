#pragma once

#include <malloc.h>

#include <climits>

namespace bench {

// For the peers, which allocate and free large buffers every step: by default glibc hands those back to the
// kernel, and every page faults again. Call it before any thread starts.
inline void keep_freed_memory() {
  mallopt(M_MMAP_MAX, 0);              // NOLINT(concurrency-mt-unsafe): before any thread starts
  mallopt(M_TRIM_THRESHOLD, INT_MAX);  // NOLINT(concurrency-mt-unsafe): before any thread starts
}

}  // namespace bench
