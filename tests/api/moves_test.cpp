// Any step through the ordinary HDF5 API.
#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

// Whether the writer has closed the file before it is read.
class Moves : public ApiTest, public ::testing::WithParamInterface<bool> {
 protected:
  static void finish(Id& file) {
    if (GetParam()) file.close();
  }
};
INSTANTIATE_TEST_SUITE_P(, Moves, ::testing::Bool(),
                         [](const auto& test) { return test.param ? "Finished" : "Live"; });

TEST_P(Moves, AFileOpensAtItsNewestStepAndWalksFromItsOldest) {
  Id file = create_counting(3);
  finish(file);
  const Id reader = open();
  const Id x = H5Dopen2(reader, "x", H5P_DEFAULT);
  EXPECT_EQ(read(x), iota(3));
  for (std::size_t step = 0; step < 3; ++step) {
    in_step(reader, [&] {
      EXPECT_EQ(status(reader), H5F_STEP_READING);
      EXPECT_EQ(step_count(reader), step + 1);
      EXPECT_EQ(read(x), iota(step + 1));
    });
  }
  EXPECT_EQ(errors_of([&] { return H5Fbegin_step(reader, 0, nullptr, 0); }), "");
  EXPECT_EQ(status(reader), GetParam() ? H5F_STEP_EOS : H5F_STEP_NOT_IN_STEP);
  EXPECT_EQ(read(x), iota(3));
}

TEST_P(Moves, SeekingGoesAnywhereAndAMissLeavesTheFileWhereItWas) {
  Id file = create_counting(20);
  finish(file);
  const Id reader = open();
  const Id x = H5Dopen2(reader, "x", H5P_DEFAULT);
  for (const std::uint64_t step : {7, 0, 19, 3, 3, 4, 18}) {
    ASSERT_OK(H5Fseek_step(reader, step));
    EXPECT_EQ(read(x), iota(step + 1));
  }
  EXPECT_REFUSED(H5Fseek_step(reader, 20), "20");
  EXPECT_REFUSED(H5Fbegin_logical_step(reader, 5), "logical id 5");
  EXPECT_EQ(read(x), iota(19));
  ASSERT_OK(H5Fseek_step(reader, H5F_STEP_LATEST));
  EXPECT_EQ(read(x), iota(20));
}

TEST_P(Moves, ARestartSupersedesLogicalIdsAndStepNumbersGoOn) {
  create_counting(4).close();
  Id file = open(H5F_ACC_RDWR);
  EXPECT_EQ(step_count(file), 4U);
  in_step(file, [&] { append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {4}); }, {10, 15});
  finish(file);
  const Id reader = open();
  std::size_t count = 0;
  ASSERT_OK(H5Fget_logical_steps(reader, &count, nullptr));
  std::vector<std::uint64_t> ids(count);
  ASSERT_OK(H5Fget_logical_steps(reader, &count, ids.data()));
  EXPECT_THAT(ids, ::testing::ElementsAre(0, 10, 15, 20, 30));
  ASSERT_OK(H5Fbegin_logical_step(reader, 10));
  EXPECT_EQ(read(reader, "x"), iota(5));
  ASSERT_OK(H5Fbegin_logical_step(reader, 20));
  EXPECT_EQ(read(reader, "x"), iota(3));
}

TEST_P(Moves, EveryKindOfHandleFollowsAndAGonePathIsAnError) {
  Id file = create();
  in_step(file, [] {});
  for (const int value : {1, 2}) {
    in_step(file, [&] {
      if (value == 1) {
        Id(H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
        EXPECT_OK(H5Tcommit2(file, "t", Id(H5Tcopy(H5T_NATIVE_INT)), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
      }
      write(dataset(file, "g/x", {hsize_t(value)}, Id(H5Topen2(file, "t", H5P_DEFAULT))), Ints(value, value));
      set_attribute(Id(H5Gopen2(file, "g", H5P_DEFAULT)), "a", value);
    });
  }
  finish(file);
  const Id reader = open();
  const Id group = H5Gopen2(reader, "g", H5P_DEFAULT);
  const Id x = H5Oopen(group, "x", H5P_DEFAULT);
  const Id attribute = H5Aopen(group, "a", H5P_DEFAULT);
  const Id type = H5Topen2(reader, "t", H5P_DEFAULT);
  const Id type_of_x = H5Dget_type(x);
  int value = 0;
  for (const int step : {1, 0, 2, 0, 1}) {
    ASSERT_OK(H5Fseek_step(reader, step));
    EXPECT_EQ(H5Fget_obj_count(reader, H5F_OBJ_DATASET | H5F_OBJ_GROUP | H5F_OBJ_ATTR | H5F_OBJ_LOCAL), 3);
    EXPECT_EQ(H5Fget_obj_count(reader, H5F_OBJ_FILE | H5F_OBJ_LOCAL), 1);
    EXPECT_EQ(H5Tget_size(type), sizeof(int));
    if (step == 0) {
      EXPECT_REFUSED(H5Dget_space(x), "does not have the object '/g/x'");
      EXPECT_REFUSED(H5Aread(attribute, H5T_NATIVE_INT, &value), "'/g@a'");
      // This visits every dataset of the process.
      EXPECT_OK(
          H5Fflush(Id(H5Fcreate((folder_ / "other.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access())),
                   H5F_SCOPE_LOCAL));
      continue;
    }
    EXPECT_EQ(read(x), Ints(step, step));
    EXPECT_EQ(read(group, "x"), Ints(step, step));
    EXPECT_OK(H5Aread(attribute, type_of_x, &value));
    EXPECT_EQ(value, step);
    EXPECT_EQ(hid_t(Id(H5Iget_file_id(x))), hid_t(reader));
  }
}

TEST_P(Moves, StringsAndReferencesAreReadAtEveryStep) {
  const Id text = H5Tcopy(H5T_C_S1);
  H5Tset_size(text, H5T_VARIABLE);
  Id file = create();
  for (const int step : {0, 1}) {
    in_step(file, [&] {
      const char* word = step == 0 ? "first" : "second";
      EXPECT_OK(H5Dwrite(dataset(file, "s", {1}, text), text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &word));
      write(dataset(file, "x", {1}), {step});
      H5R_ref_t reference;
      hobj_ref_t old = 0;
      EXPECT_OK(H5Rcreate_object(file, "x", H5P_DEFAULT, &reference));
      EXPECT_OK(H5Rcreate(&old, file, "x", H5R_OBJECT, H5I_INVALID_HID));
      EXPECT_OK(H5Dwrite(dataset(file, "r", {1}, H5T_STD_REF), H5T_STD_REF, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                         &reference));
      EXPECT_OK(H5Dwrite(dataset(file, "o", {1}, H5T_STD_REF_OBJ), H5T_STD_REF_OBJ, H5S_ALL, H5S_ALL,
                         H5P_DEFAULT, &old));
      EXPECT_OK(H5Rdestroy(&reference));
    });
  }
  finish(file);
  const Id reader = open();
  const Id strings = H5Dopen2(reader, "s", H5P_DEFAULT);
  const Id references = H5Dopen2(reader, "r", H5P_DEFAULT);
  const Id old_references = H5Dopen2(reader, "o", H5P_DEFAULT);
  for (const int step : {0, 1, 0}) {
    ASSERT_OK(H5Fseek_step(reader, step));
    char* word = nullptr;
    ASSERT_OK(H5Dread(strings, text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &word));
    EXPECT_STREQ(word, step == 0 ? "first" : "second");
    H5free_memory(word);
    H5R_ref_t reference;
    ASSERT_OK(H5Dread(references, H5T_STD_REF, H5S_ALL, H5S_ALL, H5P_DEFAULT, &reference));
    EXPECT_EQ(read(Id(H5Ropen_object(&reference, H5P_DEFAULT, H5P_DEFAULT))), Ints{step});
    EXPECT_OK(H5Rdestroy(&reference));
    hobj_ref_t old = 0;
    ASSERT_OK(H5Dread(old_references, H5T_STD_REF_OBJ, H5S_ALL, H5S_ALL, H5P_DEFAULT, &old));
    EXPECT_EQ(read(Id(H5Rdereference2(reader, H5P_DEFAULT, H5R_OBJECT, &old))), Ints{step});
  }
}

TEST_P(Moves, AReopenedIdMovesOnItsOwn) {
  Id file = create_counting(4);
  finish(file);
  const Id reader = open();
  ASSERT_OK(H5Fseek_step(reader, 1));
  const Id twin = H5Freopen(reader);
  for (const std::uint64_t step : {0, 3, 2}) {
    ASSERT_OK(H5Fseek_step(reader, step));
    EXPECT_EQ(read(twin, "x"), iota(2));
  }
  ASSERT_OK(H5Fbegin_step(twin, 0, nullptr, 0));
  EXPECT_EQ(read(twin, "x"), iota(3));
}

TEST_P(Moves, AnIterationSeesOneStep) {
  Id file = create_counting(2);
  finish(file);
  const Id reader = open();
  const auto visit = [](hid_t, const char*, const H5L_info2_t*, void* id) -> herr_t {
    EXPECT_REFUSED(H5Fseek_step(*static_cast<hid_t*>(id), 0), "inside an iteration");
    return 1;
  };
  hid_t id = reader;
  EXPECT_EQ(H5Literate2(reader, H5_INDEX_NAME, H5_ITER_INC, nullptr, visit, &id), 1);
  EXPECT_OK(H5Fseek_step(reader, 0));
}

using Refresh = ApiTest;

TEST_F(Refresh, MovesTheWholeFileToTheNewestCommitEvenWithNoFileId) {
  const Id file = create();
  const Id x = growing(file, "x");
  const Id y = growing(file, "y");
  in_step(file, [] {});
  Id reader = open();
  const Id seen_x = H5Dopen2(reader, "x", H5P_DEFAULT);
  const Id seen_y = H5Dopen2(reader, "y", H5P_DEFAULT);
  const Id root = H5Gopen2(reader, "/", H5P_DEFAULT);
  reader.close();
  for (int step = 0; step < 4; ++step) {
    in_step(file, [&] {
      append(x, {step});
      EXPECT_OK(H5Fflush(file, H5F_SCOPE_GLOBAL));
      EXPECT_OK(H5Drefresh(seen_x));
      append(y, {step});
    });
    EXPECT_EQ(read(seen_x), iota(step));
    ASSERT_OK(step % 2 == 0 ? H5Drefresh(seen_x) : H5Orefresh(root));
    EXPECT_EQ(read(seen_y), iota(step + 1));
  }
  reader = H5Iget_file_id(seen_y);
  ASSERT_OK(H5Fseek_step(reader, 1));
  EXPECT_EQ(read(seen_x), iota(1));
}

TEST_F(Refresh, AReaderKeepsItsStepWhileTheWriterClosesAndAppends) {
  Id file = create_counting(2);
  const Id reader = open();
  file.close();
  file = open(H5F_ACC_RDWR);
  in_step(file, [&] { write(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {9, 9}); });
  file.close();
  EXPECT_EQ(read(reader, "x"), iota(2));
  ASSERT_OK(H5Fseek_step(reader, H5F_STEP_LATEST));
  EXPECT_EQ(read(reader, "x"), (Ints{9, 9}));
}

using Aborts = ApiTest;

TEST_F(Aborts, FormatBoundsThatWereSetOnTheOpenFileStay) {
  const Id file = create_counting(1);
  ASSERT_OK(H5Fset_libver_bounds(file, H5F_LIBVER_V18, H5F_LIBVER_V110));
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  dataset(file, "dropped", {1});
  ASSERT_OK(H5Fabort_step(file));
  H5F_libver_t low{};
  H5F_libver_t high{};
  ASSERT_OK(H5Pget_libver_bounds(Id(H5Fget_access_plist(file)), &low, &high));
  EXPECT_EQ(std::pair(low, high), std::pair(H5F_LIBVER_V18, H5F_LIBVER_V110));
}

}  // namespace
}  // namespace volstream::testing
