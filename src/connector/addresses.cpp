#include "connector/addresses.hpp"

#include "connector/changes.hpp"

namespace volstream::connector {
namespace {

// With no size, it may reach to the end.
Range bytes_at(const haddr_t* address, const hsize_t* size) {
  if (address == nullptr || *address == HADDR_UNDEF) return {};
  return size != nullptr ? Range::at(*address, *size) : Range::from(*address);
}

Range bytes_given_out(const Under& dataset, const H5VL_optional_args_t& args) {
  const auto* given = static_cast<const H5VL_native_dataset_optional_args_t*>(args.args);
  switch (args.op_type) {
    case H5VL_NATIVE_DATASET_GET_CHUNK_INFO_BY_IDX:
      return bytes_at(given->get_chunk_info_by_idx.addr, given->get_chunk_info_by_idx.size);
    case H5VL_NATIVE_DATASET_GET_CHUNK_INFO_BY_COORD:
      return bytes_at(given->get_chunk_info_by_coord.addr, given->get_chunk_info_by_coord.size);
    case H5VL_NATIVE_DATASET_CHUNK_ITER:
      return Range::from(0);
    case H5VL_NATIVE_DATASET_GET_OFFSET: {
      hsize_t size = 0;
      H5VL_dataset_get_args_t get{.op_type = H5VL_DATASET_GET_STORAGE_SIZE,
                                  .args = {.get_storage_size = {&size}}};
      h5::check(H5VLdataset_get(dataset.object, dataset.connector, &get, H5P_DATASET_XFER_DEFAULT, nullptr),
                "cannot get a dataset's size");
      return bytes_at(given->get_offset.offset, &size);
    }
    default:
      return {};
  }
}

}  // namespace

void bring_into_file(Object& dataset, const H5VL_optional_args_t& args) {
  const Range range = dataset.file->stream ? bytes_given_out(dataset.under, args) : Range{};
  if (Stream* stream = range.empty() ? nullptr : stream_of(dataset)) stream->medium()->bring_into_file(range);
}

}  // namespace volstream::connector
