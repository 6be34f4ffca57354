#include "mpi_counts.hpp"

#include <mpi.h>

#include <numeric>

bench::Counts& bench::mpi_counts() {
  static Counts counts;
  return counts;
}

namespace {

void tally(std::int64_t elements = 0, MPI_Datatype type = MPI_BYTE) {
  int size = 0;
  PMPI_Type_size(type, &size);
  ++bench::mpi_counts().calls;
  bench::mpi_counts().bytes += elements * size;
}

int size_of(MPI_Comm comm) {
  int size = 0;
  PMPI_Comm_size(comm, &size);
  return size;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)
extern "C" {

int MPI_Barrier(MPI_Comm comm) {
  tally();
  return PMPI_Barrier(comm);
}

int MPI_Bcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm) {
  tally(count, type);
  return PMPI_Bcast(data, count, type, root, comm);
}

int MPI_Allreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm) {
  tally(count, type);
  return PMPI_Allreduce(in, out, count, type, op, comm);
}

int MPI_Ibcast(void* data, int count, MPI_Datatype type, int root, MPI_Comm comm, MPI_Request* request) {
  tally(count, type);
  return PMPI_Ibcast(data, count, type, root, comm, request);
}

int MPI_Iallreduce(const void* in, void* out, int count, MPI_Datatype type, MPI_Op op, MPI_Comm comm,
                   MPI_Request* request) {
  tally(count, type);
  return PMPI_Iallreduce(in, out, count, type, op, comm, request);
}

int MPI_Igather(const void* in, int count, MPI_Datatype type, void* out, int out_count, MPI_Datatype out_type,
                int root, MPI_Comm comm, MPI_Request* request) {
  tally(std::int64_t{count} * size_of(comm), type);
  return PMPI_Igather(in, count, type, out, out_count, out_type, root, comm, request);
}

int MPI_Igatherv(const void* in, int count, MPI_Datatype type, void* out, const int* counts,
                 const int* offsets, MPI_Datatype out_type, int root, MPI_Comm comm, MPI_Request* request) {
  tally(counts != nullptr ? std::reduce(counts, counts + size_of(comm)) : count, type);
  return PMPI_Igatherv(in, count, type, out, counts, offsets, out_type, root, comm, request);
}
}
#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
