// For parallel HDF5.
#include <numeric>

#include "base/deadline.hpp"
#include "mpi/team.hpp"

// Our driver needs filtered chunks and metadata as vector writes. This is the oldest version known to do
// that.
static_assert(H5_VERSION_GE(1, 14, 6), "an MPI build needs HDF5 1.14.6 or later");

namespace volstream::mpi {
namespace {

constexpr const char* kUsingList = "cannot use the MPI-IO access list";
// A message that fits in this is broadcast in one call.
constexpr std::size_t kFirstBytes = 256;

bool is_running() {
  int has_begun = 0;
  int has_ended = 0;
  MPI_Initialized(&has_begun);
  MPI_Finalized(&has_ended);
  return has_begun != 0 && has_ended == 0;
}

void check_mpi(int result) {
  if (result == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  MPI_Error_string(result, text.data(), &length);
  fail(Fault::kLibrary, "MPI failed: ", text.data());
}

int as_count(std::uint64_t bytes) {
  if (bytes > INT_MAX)
    fail(Fault::kUnsupported, "the ranks' lists of writes take ", bytes, " bytes, and the limit is ",
         INT_MAX);
  return int(bytes);
}

// MPI's own waits spin, which would take the core from a rank or a subscriber that shares it.
template <class Start>
void complete(Start start) {
  if (!is_running()) fail(Fault::kState, "a file must be closed before MPI_Finalize");
  MPI_Request request = MPI_REQUEST_NULL;
  check_mpi(start(&request));
  const auto is_done = [&] {
    int done = 0;
    check_mpi(MPI_Test(&request, &done, MPI_STATUS_IGNORE));
    return done != 0;
  };
  const Clock::time_point since = Clock::now();
  if (is_done() || spin_until(is_done, since + std::chrono::milliseconds(1))) return;
  while (!is_done())
    std::this_thread::sleep_for(
        std::min<Clock::duration>((Clock::now() - since) / 32, std::chrono::milliseconds(1)));
}

class Communicator final : public Team {
 public:
  // It takes over `for_hdf5` and `info`.
  Communicator(MPI_Comm for_hdf5, MPI_Info info, int own_rank, int ranks)
      : Team(std::size_t(own_rank), std::size_t(ranks)), for_hdf5_(for_hdf5), info_(info) {
    check_mpi(MPI_Comm_dup(for_hdf5, &own_));
    if (info_ == MPI_INFO_NULL) check_mpi(MPI_Info_create(&info_));  // HDF5 insists on one
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  ~Communicator() override {
    if (!is_running()) return;
    MPI_Comm_free(&own_);
    MPI_Comm_free(&for_hdf5_);
    MPI_Info_free(&info_);
  }

  void take_largest(std::span<std::uint64_t> values) override {
    complete([&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, values.data(), int(values.size()), MPI_INT64_T, MPI_MAX, own_,
                            request);
    });
  }

  std::vector<ByteSpan> gather(ByteSpan own) override {
    // Every rank learns the total, so that all refuse one which is too large.
    std::uint64_t total = own.size();
    complete([&](MPI_Request* request) {
      return MPI_Iallreduce(MPI_IN_PLACE, &total, 1, MPI_UINT64_T, MPI_SUM, own_, request);
    });
    as_count(total);
    const int own_size = int(own.size());
    std::vector<int> sizes(rank == 0 ? size : 0);
    complete([&](MPI_Request* request) {
      return MPI_Igather(&own_size, 1, MPI_INT, sizes.data(), 1, MPI_INT, 0, own_, request);
    });
    std::vector<int> offsets(sizes.size());
    std::exclusive_scan(sizes.begin(), sizes.end(), offsets.begin(), 0);
    gathered_.resize(rank == 0 ? total : 0);
    complete([&](MPI_Request* request) {
      return MPI_Igatherv(own.data(), own_size, MPI_BYTE, gathered_.data(), sizes.data(), offsets.data(),
                          MPI_BYTE, 0, own_, request);
    });
    std::vector<ByteSpan> parts(sizes.size());
    for (std::size_t index = 0; index < parts.size(); ++index)
      parts[index] = std::span(gathered_).subspan(std::size_t(offsets[index]), std::size_t(sizes[index]));
    return parts;
  }

  ByteSpan broadcast(ByteSpan own, std::size_t root) override {
    const auto send = [&](MutableSpan bytes) {
      complete([&](MPI_Request* request) {
        return MPI_Ibcast(bytes.data(), as_count(bytes.size()), MPI_BYTE, int(root), own_, request);
      });
    };
    constexpr std::size_t kLength = sizeof(std::uint64_t);
    Bytes message(std::max(kFirstBytes, rank == root ? kLength + own.size() : 0));
    if (rank == root) {
      save(message.data(), std::uint64_t{own.size()});
      copy_bytes(&message[kLength], own);
    }
    send(std::span(message).first(kFirstBytes));
    message.resize(kLength + load<std::uint64_t>(message.data()));
    if (message.size() > kFirstBytes) send(std::span(message).subspan(kFirstBytes));
    heard_ = std::move(message);
    return std::span(heard_).subspan(kLength);
  }

  bool answer(std::uint64_t question, void** answer) override {
    const auto give = [&](auto value) {
      *static_cast<decltype(value)*>(*answer) = value;
      return true;
    };
    switch (question) {
      case H5FD_CTL_GET_MPI_COMMUNICATOR_OPCODE:
        return give(for_hdf5_);
      case H5FD_CTL_GET_MPI_INFO_OPCODE:
        return give(info_);
      case H5FD_CTL_GET_MPI_RANK_OPCODE:
        return give(int(rank));
      case H5FD_CTL_GET_MPI_SIZE_OPCODE:
        return give(int(size));
      case H5FD_CTL_GET_MPI_FILE_SYNC_OPCODE:
        return give(hbool_t{false});
      default:
        return false;
    }
  }

  void name_driver_in(hid_t access) const override {
    h5::check(H5Pset_fapl_mpio(access, for_hdf5_, info_), kUsingList);
  }

 private:
  MPI_Comm for_hdf5_;
  MPI_Info info_;
  MPI_Comm own_ = MPI_COMM_NULL;
  Bytes gathered_;
  Bytes heard_;
};

}  // namespace

std::shared_ptr<Team> team_of(hid_t access) {
  if (!is_running() || h5::check(H5Pget_driver(access), kUsingList) != H5FD_MPIO) return nullptr;
  MPI_Comm communicator = MPI_COMM_NULL;
  MPI_Info info = MPI_INFO_NULL;
  h5::check(H5Pget_fapl_mpio(access, &communicator, &info), kUsingList);
  int rank = 0;
  int size = 0;
  check_mpi(MPI_Comm_rank(communicator, &rank));
  check_mpi(MPI_Comm_size(communicator, &size));
  auto team = std::make_shared<Communicator>(communicator, info, rank, size);

  // Copying a list duplicates its communicator, which any rank must be able to do alone.
  h5::check(H5Pset_mpi_params(access, MPI_COMM_SELF, MPI_INFO_NULL), kUsingList);
  h5::check(H5Pset_coll_metadata_write(access, true) | H5Pset_all_coll_metadata_ops(access, false),
            kUsingList);
  return team;
}

std::size_t use_communicator(hid_t access, int fortran_handle) {
  if (!is_running()) {
    fail(
        Fault::kState,
        "MPI is not running: it has not been initialized, has been finalized, or is another library than the "
        "one that HDF5 uses");
  }
  h5::check(H5Pset_fapl_mpio(access, MPI_Comm_f2c(fortran_handle), MPI_INFO_NULL), kUsingList);
  int rank = 0;
  check_mpi(MPI_Comm_rank(MPI_Comm_f2c(fortran_handle), &rank));
  return std::size_t(rank);
}

unsigned driver_feature() { return H5FD_FEAT_HAS_MPI; }

bool is_collective(hid_t transfer) {
  H5FD_mpio_xfer_t mode = H5FD_MPIO_INDEPENDENT;
  if (transfer != H5P_DATASET_XFER_DEFAULT)
    h5::check(H5Pget_dxpl_mpio(transfer, &mode), "cannot read the transfer list");
  return mode == H5FD_MPIO_COLLECTIVE;
}

h5::Id collective_transfer() {
  h5::Id transfer(H5Pcreate(H5P_DATASET_XFER), "cannot create a transfer list");
  h5::check(H5Pset_dxpl_mpio(transfer, H5FD_MPIO_COLLECTIVE), "cannot create a transfer list");
  return transfer;
}

h5::Id independent_copy(hid_t transfer) {
  h5::Id copy(H5Pcopy(transfer), "cannot copy the transfer list");
  h5::check(H5Pset_dxpl_mpio(copy, H5FD_MPIO_INDEPENDENT), "cannot copy the transfer list");
  return copy;
}

bool perform(Team& team, const H5VL_optional_args_t& operation) {
  auto* args = static_cast<H5VL_native_file_optional_args_t*>(operation.args);
  if (operation.op_type == H5VL_NATIVE_FILE_GET_VFD_HANDLE)
    fail(Fault::kUnsupported, "a file that vol-stream has open for an MPI job has no MPI_File");
  if (operation.op_type == H5VL_NATIVE_FILE_GET_MPI_ATOMICITY) {
    *args->get_mpi_atomicity.flag = team.is_atomic;
    return true;
  }
  if (operation.op_type != H5VL_NATIVE_FILE_SET_MPI_ATOMICITY) return false;
  team.is_atomic = args->set_mpi_atomicity.flag;
  return true;
}

}  // namespace volstream::mpi
