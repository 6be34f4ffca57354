#include "hdf5/scratch.hpp"

#include <sys/mman.h>

#include "base/process.hpp"

namespace volstream::h5 {
namespace {

constexpr const char* kCreating = "cannot create a scratch dataset";

}  // namespace

Id scratch_file() {
  const Id access = native_file_access();
  check(H5Pset_fapl_core(access, 1 << 20, false), kCreating);
  const std::string name = concat("/dev/null/vol-stream-scratch-", random_id());
  return Id(H5Fcreate(name.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access), kCreating);
}

Bytes values_as_stored(const Type& type, hid_t memory_type, hid_t transfer, const void* elements,
                       Index count) {
  const Id file = scratch_file();
  const Id dataset(H5Dcreate_anon(file, type.id(), vector_space(count), H5P_DEFAULT, H5P_DEFAULT), kCreating);
  check(H5Dwrite(dataset, memory_type, H5S_ALL, H5S_ALL, transfer, elements), "cannot convert to ",
        type.describe());
  Bytes stored(count * type.size());
  check(H5Dread(dataset, type.id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, stored.data()),
        "cannot read converted data");
  return type.has_pointers() ? type.flatten_and_reclaim(stored.data(), count) : stored;
}

// Writes zeros through the list onto a sparse dataset of ones, and looks at the chunks that this creates.
Id selection_in_transfer_list(hid_t transfer, const Extent& extent) {
  constexpr const char* kFinding = "cannot find the selection in the transfer list";
  const std::size_t rank = extent.dims.size();
  std::vector<Index> chunk(rank);
  Index room = 1 << 16;
  for (std::size_t axis = rank; axis-- > 0; room /= chunk[axis])
    chunk[axis] = std::clamp<Index>(extent.dims[axis], 1, room);
  const Id creation(H5Pcreate(H5P_DATASET_CREATE), kCreating);
  const std::uint8_t one = 1;
  check(H5Pset_chunk(creation, int(rank), chunk.data()), kCreating);
  check(H5Pset_fill_value(creation, H5T_NATIVE_UINT8, &one), kCreating);
  Id space =
      Extent{.is_null = false, .dims = extent.dims, .max_dims = std::vector<Index>(rank, H5S_UNLIMITED)}
          .space();
  const Id file = scratch_file();
  const Id dataset(H5Dcreate_anon(file, H5T_NATIVE_UINT8, space, creation, H5P_DEFAULT), kCreating);

  const Id plain(H5Pcopy(transfer), kFinding);
  check(H5Pset_data_transform(plain, "x"), kFinding);
  const std::size_t size = extent.elements() + 1;
  void* zeros = ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (zeros == MAP_FAILED) fail_system(errno, kFinding);
  const herr_t written = H5Dwrite(dataset, H5T_NATIVE_UINT8, H5S_BLOCK, H5S_PLIST, plain, zeros);
  ::munmap(zeros, size);
  check(written, kFinding);

  using Origins = std::pair<std::size_t, std::vector<Index>>;
  Origins origins{rank, {}};
  const auto collect = [](const hsize_t* offset, unsigned, haddr_t, hsize_t, void* data) {
    auto& [length, all] = *static_cast<Origins*>(data);
    return guarded("collect", [&] { return all.insert(all.end(), offset, offset + length), 0; });
  };
  check(H5Dchunk_iter(dataset, H5P_DEFAULT, collect, &origins), kFinding);
  check(H5Sselect_none(space), kFinding);
  RegionBuffer buffer;
  RegionReader reader;
  std::vector<Index> count(rank);
  for (std::size_t at = 0; at < origins.second.size(); at += rank) {
    const Indices origin = std::span(origins.second).subspan(at, rank);
    for (std::size_t axis = 0; axis < rank; ++axis)
      count[axis] = std::min(chunk[axis], extent.dims[axis] - origin[axis]);
    const Region box = buffer.box(origin, count);
    Bytes marks(box.elements());
    reader.read(dataset, H5T_NATIVE_UINT8, 1, box, marks.data());
    Decoder rows(marks);
    box.for_each_run([&](Indices coordinates, Index length) {
      std::vector<Index> start(coordinates.begin(), coordinates.end());
      std::vector<Index> size_of_run(rank, 1);
      manifest::for_each_unmarked(rows.raw(length), [&](Range run) {
        start.back() = coordinates.back() + run.begin;
        size_of_run.back() = run.size();
        check(H5Sselect_hyperslab(space, H5S_SELECT_OR, start.data(), nullptr, size_of_run.data(), nullptr),
              kFinding);
      });
    });
  }
  return space;
}

}  // namespace volstream::h5
