#include "connector/flusher.hpp"

#include "driver/superblock.hpp"
#include "store/identity.hpp"

namespace volstream::connector {
namespace {

constexpr const char* kInspectingFile = "cannot inspect the file";
// H5Dflush costs about as much as H5Fflush on a tiny file, and as H5Fflush spends on this many open datasets,
// or on this many entries of the metadata cache.
constexpr std::size_t kHandlesPerFlush = 8;
constexpr std::size_t kEntriesPerFlush = 128;

// Not if a write also changes what belongs to no dataset (pages, stored free space or shared messages), or if
// H5Dflush would call the application.
bool is_simple(const Under& file) {
  const h5::Id creation = file.file_list(H5VL_FILE_GET_FCPL);
  const h5::Id access = file.file_list(H5VL_FILE_GET_FAPL);

  H5F_fspace_strategy_t strategy{};
  hbool_t persists = false;
  unsigned shared_indexes = 0;
  H5F_flush_cb_t on_flush = nullptr;
  h5::check(H5Pget_file_space_strategy(creation, &strategy, &persists, nullptr), kInspectingFile);
  h5::check(H5Pget_shared_mesg_nindexes(creation, &shared_indexes), kInspectingFile);
  h5::check(H5Pget_object_flush_cb(access, &on_flush, nullptr), kInspectingFile);
  return strategy != H5F_FSPACE_STRATEGY_PAGE && !persists && shared_indexes == 0 && on_flush == nullptr;
}

std::uint64_t end_of_allocation(const Under& file) {
  haddr_t end = 0;
  file.ask_file(H5VL_NATIVE_FILE_GET_EOA, {.get_eoa = {&end}});
  return end;
}

bool is_cheaper_singly(const Under& file, std::size_t datasets, std::size_t handles) {
  const std::size_t affordable = 1 + handles / kHandlesPerFlush;
  if (datasets <= affordable) return true;
  std::uint32_t entries = 0;
  file.ask_file(H5VL_NATIVE_FILE_GET_MDC_SIZE, {.get_mdc_size = {nullptr, nullptr, nullptr, &entries}});
  return datasets <= affordable + entries / kEntriesPerFlush;
}

}  // namespace

bool Flusher::flush_datasets(const Under& file, driver::Medium& medium, std::size_t handles) {
  // Handles that were opened through a link belong to no open of this file.
  if (is_anything_else_changed_ || medium.is_linked || file.object == nullptr ||
      !is_cheaper_singly(file, touched_.size(), handles)) {
    return false;
  }
  if (!is_simple_file_) is_simple_file_ = is_simple(file);
  if (!*is_simple_file_ || file.is_in_swmr_mode()) return false;

  for (const Under& dataset : touched_) dataset.flush_dataset();
  const std::uint64_t end = end_of_allocation(file);
  if (medium.size() != end) medium.resize(end);
  if (std::exchange(end_, end) != end) {
    const auto read = [&](std::uint64_t address, MutableSpan out) { medium.read(address, out, false); };
    if (!superblock_) superblock_ = store::read_header(read, end, driver::superblock_mark());
    store::Header& superblock = superblock_.value();
    driver::set_end_of_file(superblock.bytes, end);
    medium.write(superblock.offset, superblock.bytes);
  }
  start_again();
  return true;
}

void Flusher::flushed_file(const driver::Medium& medium) {
  superblock_.reset();
  end_ = medium.size();
  start_again();
}

void Flusher::start_again() {
  ++serial_;
  touched_.clear();
  is_anything_else_changed_ = false;
}

}  // namespace volstream::connector
