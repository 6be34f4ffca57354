#include "connector/staging.hpp"

namespace volstream::connector {
namespace {

// Below this, HDF5 takes less time than the look at the write does.
constexpr std::size_t kMinStagedElements = 1024;
constexpr std::size_t kMaxStagedBytes = 32 << 20;

}  // namespace

std::optional<Staged> Staged::of(const Variable& variable, const Transfer& transfer) {
  const hid_t space = transfer.buffer_space();
  if (transfer.list != H5P_DATASET_XFER_DEFAULT || !variable.is_simple ||
      variable.native_type == H5I_INVALID_HID || space == H5S_BLOCK || space == H5S_PLIST)
    return std::nullopt;
  const bool may_convert_twice = variable.wanted && transfer.memory_type != variable.native_type;
  if (!may_convert_twice && (space == H5S_ALL || H5Sget_select_type(space) != H5S_SEL_HYPERSLABS))
    return std::nullopt;
  if ((space == H5S_ALL ? variable.extent.elements() : std::size_t(H5Sget_select_npoints(space))) <
      kMinStagedElements)
    return std::nullopt;
  const h5::Quiet quiet;
  try {
    h5::RegionBuffer regions;
    const Written written(variable, transfer, regions, true);
    if (written.region() && written.region()->kind == h5::Region::Kind::kBox &&
        written.size() <= kMaxStagedBytes &&
        (written.has_short_runs() || (variable.wanted && !written.has_same_type())))
      return Staged(variable, transfer, written);
  } catch (const Error&) {
    H5Eclear2(H5E_DEFAULT);
  }
  return std::nullopt;
}

// HDF5 is much faster when the two selections have one shape.
Staged::Staged(const Variable& variable, const Transfer& transfer, const Written& written)
    : values_(std::make_unique_for_overwrite<std::byte[]>(written.size())),
      space_(H5Screate_simple(int(written.region()->rank), written.region()->count().data(), nullptr),
             "cannot create a dataspace"),
      transfer_{variable.native_type, space_, transfer.file_space, transfer.list, values_.get()} {
  written.copy_to(values_.get());
}

}  // namespace volstream::connector
