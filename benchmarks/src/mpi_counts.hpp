// Counts this rank's collective calls, HDF5's own included, through MPI's profiling interface.
#pragma once

#include <cstdint>

namespace bench {

struct Counts {
  std::int64_t calls = 0;
  std::int64_t bytes = 0;  // in the larger of each call's buffers
};

Counts& mpi_counts();

}  // namespace bench
