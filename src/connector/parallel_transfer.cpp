#include "connector/parallel_transfer.hpp"

namespace volstream::connector {
namespace {

// HDF5 remembers a transfer list until its context ends, so each transfer gets a context of its own.
template <auto kCall, class Buffer>
herr_t transfer_one(Object& dataset, Transfer transfer, bool make_independent, Buffer buffer) {
  std::optional<h5::KeptErrors> errors;
  const h5::Id independent = make_independent ? mpi::independent_copy(transfer.list) : h5::Id();
  const h5::FreshContext context;
  if (kCall(1, &dataset.under.object, dataset.under.connector, &transfer.memory_type, &transfer.memory_space,
            &transfer.file_space, make_independent ? hid_t(independent) : transfer.list, &buffer,
            nullptr) >= 0)
    return 0;
  errors.emplace();
  return -1;
}

}  // namespace

h5::Id without_chunk_cache(const OpenFile& file, hid_t access) {
  if (!file.stream || !file.stream->medium()->team) return {};
  h5::Id copy(H5Pcopy(access), "cannot copy an access list");
  h5::check(H5Pset_chunk_cache(copy, 0, 0, 1), "cannot turn off the chunk cache");
  return copy;
}

herr_t shrink_in_parallel(driver::Medium& medium, const std::function<herr_t()>& shrink) {
  medium.held_back.emplace();
  const herr_t result = shrink();
  const auto writes = std::exchange(medium.held_back, std::nullopt).value();
  medium.team->synchronize();
  if (medium.team->rank == 0) {
    for (const auto& [address, bytes] : writes) {
      medium.write(address, bytes);
      medium.show_writes(true);
    }
  }
  medium.team->synchronize();
  return result;
}

herr_t read_in_parallel(Object& dataset, const Transfer& transfer) {
  const bool is_collective = mpi::is_collective(transfer.list);
  if (Stream* stream = is_collective ? stream_of(dataset) : nullptr)
    stream->before_collective(mpi::Call::kTransfer);
  return transfer_one<H5VLdataset_read>(dataset, transfer, is_collective, const_cast<void*>(transfer.buffer));
}

herr_t write_in_parallel(Object& dataset, const Transfer& transfer) {
  Stream* stream = stream_of(dataset);
  const VariablePointer variable = stream != nullptr ? variable_of(*stream, dataset) : nullptr;
  const bool is_collective = mpi::is_collective(transfer.list);
  const bool is_shared_out =
      is_collective &&
      (variable ? variable->storage : h5::Storage::of(dataset.under.creation_list())).filtered;
  if (variable && is_shared_out) {
    // HDF5 would fail on one rank before its first message, and leave the others waiting for that.
    const auto check = [&] {
      h5::RegionBuffer regions;
      const Written checked(*variable, transfer, regions, true);
    };
    // Outside a step it is only this call that fails.
    const auto& team = stream->medium()->team;
    stream->in_explicit_step() || !team ? stream->attempt(check) : mpi::together(*team, check);
  }
  if (stream != nullptr && is_collective) stream->before_collective(mpi::Call::kTransfer);

  mpi::is_transferring_alone = !is_shared_out;
  const herr_t result =
      transfer_one<H5VLdataset_write>(dataset, transfer, is_collective && !is_shared_out, transfer.buffer);
  mpi::is_transferring_alone = false;
  if (stream == nullptr) return result;
  if (result < 0) stream->note_failed_write();
  if (const std::exception_ptr& failure = stream->medium()->failure(); failure && !is_collective)
    std::rethrow_exception(failure);
  return result;
}

}  // namespace volstream::connector
