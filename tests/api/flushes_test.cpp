// A step that only writes to a few open datasets is committed without H5Fflush. It must be whole all the
// same.
#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

struct Format {
  const char* name;
  void (*choose)(hid_t creation, hid_t access);
};

class FewWrites : public ApiTest, public ::testing::WithParamInterface<Format> {
 protected:
  [[nodiscard]] Id create_in_format() const {
    const Id creation = H5Pcreate(H5P_FILE_CREATE);
    const Id list = access();
    GetParam().choose(creation, list);
    return H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, creation, list);
  }
};

TEST_P(FewWrites, AreWholeInEveryStepAndAfterAnAbort) {
  constexpr int kRows = 700;
  Id file = create_in_format();
  Id x = growing(file, "x");
  const Id packing = chunked({64});
  H5Pset_deflate(packing, 1);
  Id packed = H5Dcreate2(file, "packed", H5T_NATIVE_INT, space({0}, {H5S_UNLIMITED}), H5P_DEFAULT, packing,
                         H5P_DEFAULT);
  Id late = dataset(file, "late", {5000});
  std::vector<Id> idle(32);  // which make H5Fflush the dearer way
  for (Id& id : idle) id = H5Gopen2(file, "/", H5P_DEFAULT);
  for (int step = 0; step < 12; ++step) {
    in_step(file, [&] {
      append(x, iota(kRows, step * kRows));
      append(packed, {step});
      if (step == 5) write(late, {7}, box({5000}, {3}, {1}));  // most of its space is never written
    });
    const Id reader = open();
    ASSERT_EQ(read(reader, "x"), iota(std::size_t(step + 1) * kRows));
    ASSERT_EQ(read(reader, "packed"), iota(std::size_t(step + 1)));
    if (step >= 5) {
      ASSERT_EQ(read(reader, "late").at(3), 7);
    }
    if (step % 4 != 1) continue;
    // What is allocated next must not land on what the step before this one wrote.
    ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
    append(x, iota(kRows));
    ASSERT_OK(H5Fabort_step(file));
  }
  in_step(file, [&] { EXPECT_OK(H5Dset_extent(x, Dims{3}.data())); });
  EXPECT_EQ(read(open(), "x"), iota(3));
  idle.clear();
  for (Id* id : {&x, &packed, &late, &file}) id->close();
  EXPECT_EQ(read(open_natively(), "x"), iota(3));
  EXPECT_EQ(read(open_natively(), "packed"), iota(12));
}

TEST_P(FewWrites, IncludeThoseOfAClosedHandleAndTheTargetOfARegionReference) {
  const Id file = create_in_format();
  const Id x = growing(file, "x");
  const Id regions = dataset(file, "regions", {1}, H5T_STD_REF_DSETREG);
  in_step(file, [&] { append(x, {0}); });
  in_step(file, [&] { append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {1, 2}); });
  EXPECT_EQ(read(open(), "x"), iota(3));
  hdset_reg_ref_t region{};
  in_step(file, [&] {
    EXPECT_OK(H5Rcreate(&region, file, "x", H5R_DATASET_REGION, box({3}, {1}, {2})));
    EXPECT_OK(H5Dwrite(regions, H5T_STD_REF_DSETREG, H5S_ALL, H5S_ALL, H5P_DEFAULT, &region));
  });
  EXPECT_EQ(H5Sget_select_npoints(Id(H5Rget_region(open(), H5R_DATASET_REGION, &region))), 2);
}

INSTANTIATE_TEST_SUITE_P(
    , FewWrites,
    ::testing::Values(Format{"Earliest",
                             [](hid_t, hid_t access) {
                               H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST);
                             }},
                      Format{"Latest",
                             [](hid_t, hid_t access) {
                               H5Pset_libver_bounds(access, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
                             }},
                      Format{"UserBlock", [](hid_t creation, hid_t) { H5Pset_userblock(creation, 1024); }},
                      Format{"ShortAddresses", [](hid_t creation, hid_t) { H5Pset_sizes(creation, 4, 8); }},
                      Format{"Aligned", [](hid_t, hid_t access) { H5Pset_alignment(access, 1, 512); }},
                      Format{"SharedMessages",
                             [](hid_t creation, hid_t) {
                               H5Pset_shared_mesg_nindexes(creation, 1);
                               // Native HDF5 2.2 corrupts a dataset that it resizes if its dataspace is
                               // shared.
                               H5Pset_shared_mesg_index(creation, 0,
                                                        H5O_SHMESG_ALL_FLAG & ~H5O_SHMESG_SDSPACE_FLAG, 1);
                             }},
                      Format{"StoredFreeSpace",
                             [](hid_t creation, hid_t) {
                               H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_FSM_AGGR, true, 1);
                             }},
                      Format{"PageBuffer",
                             [](hid_t creation, hid_t access) {
                               H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_PAGE, false, 1);
                               H5Pset_page_buffer_size(access, 1 << 20, 0, 0);
                             }}),
    [](const auto& test) { return test.param.name; });

}  // namespace
}  // namespace volstream::testing
