// For an HDF5 with no MPI, where no list can name it.
#include "mpi/team.hpp"

namespace volstream::mpi {

std::shared_ptr<Team> team_of(hid_t /*access*/) { return nullptr; }

std::size_t use_communicator(hid_t /*access*/, int /*fortran_handle*/) {
  fail(Fault::kUnsupported,
       "this vol-stream was built against an HDF5 with no MPI; build it against parallel HDF5");
}

unsigned driver_feature() { return 0; }

bool is_collective(hid_t /*transfer*/) { return false; }

h5::Id collective_transfer() { return {}; }

h5::Id independent_copy(hid_t transfer) { return h5::Id::share(transfer); }

bool perform(Team& /*team*/, const H5VL_optional_args_t& /*operation*/) { return false; }

}  // namespace volstream::mpi
