// The ranks that have opened one file together. This is all that the other parts know of MPI.
#pragma once

#include <memory>
#include <vector>

#include "base/codec.hpp"
#include "base/stamps.hpp"
#include "hdf5/handle.hpp"

namespace volstream::mpi {

// The first three calls are collective. A rank that waits in one gives up its core.
class Team {
 public:
  Team(std::size_t own_rank, std::size_t ranks) : rank(own_rank), size(ranks) {}
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  virtual ~Team() = default;

  // Replaces each value, which is below 2^63, with the largest that any rank gave.
  virtual void take_largest(std::span<std::uint64_t> values) = 0;
  // On rank 0, what each rank gave, valid until the next call. Elsewhere nothing.
  virtual std::vector<ByteSpan> gather(ByteSpan own) = 0;
  // What `root` gave, valid until the next call.
  virtual ByteSpan broadcast(ByteSpan own, std::size_t root) = 0;

  // A barrier, which begins an epoch.
  void synchronize() {
    std::array epoch{stamps.epoch()};
    take_largest(epoch);
    stamps.begin_epoch_after(epoch[0]);
  }

  // Answers what HDF5 asks of an MPI file driver. False for any other question.
  virtual bool answer(std::uint64_t question, void** answer) = 0;
  // Makes `access` name the MPI-IO driver, as the application's list did.
  virtual void name_driver_in(hid_t access) const = 0;

  const std::size_t rank;
  const std::size_t size;
  Stamps stamps;
  bool is_atomic = false;  // as H5Fset_mpi_atomicity has it; every write is seen at once anyway
};

// Set during an independent write.
inline thread_local bool is_transferring_alone = false;

// Null unless `access` names the MPI-IO driver, and then it is collective. It also has metadata written
// collectively, which orders those writes, and lets any rank read it alone.
std::shared_ptr<Team> team_of(hid_t access);

// The same as H5Pset_fapl_mpio, for a communicator as Fortran knows it. Throws in a build with no MPI.
// Returns this process's rank.
std::size_t use_communicator(hid_t access, int fortran_handle);

// The flag by which a file driver says that it is parallel.
unsigned driver_feature();

bool is_collective(hid_t transfer);
h5::Id collective_transfer();
h5::Id independent_copy(hid_t transfer);

// Carries out a native file operation that only the MPI-IO driver could. False for any other.
bool perform(Team& team, const H5VL_optional_args_t& operation);

}  // namespace volstream::mpi
