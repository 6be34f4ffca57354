// The less common parts of HDF5, used together with steps.
#include <H5VLpassthru.h>

#include <array>
#include <filesystem>
#include <future>
#include <thread>

#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

Id group(hid_t location, const char* name) {
  return H5Gcreate2(location, name, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
}

void aborted(hid_t file, const std::function<void()>& body) {
  EXPECT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  body();
  EXPECT_OK(H5Fabort_step(file));
}

using Programs = StoreTest;
IN_BOTH_STORES(Programs);

TEST_P(Programs, ACommittedTypeIsUsableAfterAnAbort) {
  const Id file = create();
  const Id reader = subscriber({"/x", "/t@a"});
  const Id type = H5Tcopy(H5T_NATIVE_INT);
  const Id lost = H5Tcopy(H5T_NATIVE_INT);
  ASSERT_OK(H5Tcommit2(file, "t", type, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  aborted(file, [&] {
    EXPECT_OK(H5Tcommit2(file, "lost", lost, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    write(dataset(file, "x", {1}, type), {-1});
  });
  in_step(file, [&] {
    const Id x = dataset(file, "x", {1}, type);
    write(x, {1});
    set_attribute(type, "a", 2);
    EXPECT_EQ(H5Tcommitted(Id(H5Dget_type(x))), 1);
    EXPECT_EQ(H5Tcommitted(Id(H5Dget_type(dataset(file, "y", {1}, lost)))), 0);
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1})}, {"/t@a", cells({2})}}));
}

TEST_P(Programs, AHandleOfAReplacedDatasetWritesToNoPath) {
  const Id file = create();
  const Id reader = subscriber({"/x"});
  const Id old = dataset(file, "x", {2});
  in_step(file, [&] {
    write(old, {1, 2});
    write(dataset(file, "x", {1}), {3});
    write(old, {4, 5});
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({3})}}));
}

TEST_P(Programs, AWriteThroughASoftLinkOrATokenArrivesUnderTheRealPath) {
  const Id file = create();
  const Id reader = subscriber({"/g/x", "/g/y"});
  dataset(group(file, "g"), "x", {8});
  dataset(file, "g/y", {8});
  ASSERT_OK(H5Lcreate_soft("/g", file, "soft", H5P_DEFAULT, H5P_DEFAULT));
  aborted(file, [&] { group(file, "forgets every name"); });
  H5O_info2_t info{};
  ASSERT_OK(H5Oget_info_by_name3(file, "g/y", &info, H5O_INFO_BASIC, H5P_DEFAULT));
  const Id x = H5Dopen2(file, "soft/x", H5P_DEFAULT);
  const Id y = H5Oopen_by_token(file, info.token);
  for (const int first : {0, 8}) {
    in_step(file, [&] {
      write(x, iota(8, first));
      write(y, iota(8, first));
    });
    EXPECT_EQ(acquire(reader).paths,
              (Paths{{"/g/x", cells(iota(8, first))}, {"/g/y", cells(iota(8, first))}}));
    aborted(file, [&] { write(y, Ints(8, -1)); });
  }
}

TEST_P(Programs, ScalarsArriveAndEmptySpacesDoNot) {
  const Id file = create();
  const Id reader = subscriber({"/scalar", "/null", "/empty", "/@null"});
  const Id null = H5Screate(H5S_NULL);
  const int value = 1;
  in_step(file, [&] {
    write(dataset(file, "scalar", {}), {1});
    write(dataset(file, "empty", {0, 3}), {1});
    write(Id(H5Dcreate2(file, "null", H5T_NATIVE_INT, null, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)), {1});
    EXPECT_OK(H5Awrite(Id(H5Acreate2(file, "null", H5T_NATIVE_INT, null, H5P_DEFAULT, H5P_DEFAULT)),
                       H5T_NATIVE_INT, &value));
  });
  EXPECT_EQ(collect_runs(reader).paths, (Paths{{"/scalar", cells({1})}}));
}

TEST_P(Programs, AnIterationMayWriteThroughTheIdsThatItIsGiven) {
  const Id file = create();
  const Id reader = subscriber({"/g/x", "/g/y"});
  dataset(group(file, "g"), "x", {1});
  dataset(file, "g/y", {1});
  const auto visit = [](hid_t parent, const char* name, const H5O_info2_t* info, void* /*data*/) -> herr_t {
    if (info->type == H5O_TYPE_DATASET) write(Id(H5Dopen2(parent, name, H5P_DEFAULT)), {1});
    return 0;
  };
  in_step(file,
          [&] { EXPECT_OK(H5Ovisit3(file, H5_INDEX_NAME, H5_ITER_INC, visit, nullptr, H5O_INFO_BASIC)); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/g/x", cells({1})}, {"/g/y", cells({1})}}));
}

TEST_P(Programs, AsynchronousCallsAreDoneWhenTheyReturn) {
  const Id file = create();
  const Id reader = subscriber({"/x"});
  const Id events = H5EScreate();
  const Ints values = iota(8);
  in_step(file, [&] {
    const hid_t x =
        H5Dcreate_async(file, "x", H5T_NATIVE_INT, space({8}), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT, events);
    EXPECT_OK(H5Dwrite_async(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data(), events));
    EXPECT_OK(H5Dclose_async(x, events));
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(values)}}));
}

TEST_P(Programs, AConnectorMayBeStackedAboveOrBelow) {
  const Id native = H5VLget_connector_id_by_name("native");
  H5VL_pass_through_info_t over_native{native, nullptr};
  for (const bool above : {true, false}) {
    const Id ours = H5VL_stream_register();
    const Id list = H5Pcreate(H5P_FILE_ACCESS);
    H5VL_stream_config_t config = config_;
    H5VL_pass_through_info_t over_ours{ours, &config};
    config.under_vol_id = above ? 0 : H5VL_PASSTHRU;
    config.under_vol_info = above ? nullptr : &over_native;
    ASSERT_OK(above ? H5Pset_vol(list, H5VL_PASSTHRU, &over_ours) : H5Pset_fapl_stream(list, &config));
    const Id file = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
    const Id reader = H5Fopen(path_.c_str(), H5F_ACC_RDONLY, list);
    subscribe(reader, {"/x", "/alias/y"});
    in_step(file, [&] {
      append(growing(file, "x"), {1});
      group(file, "g");
      EXPECT_OK(H5Lcreate_hard(file, "g", file, "alias", H5P_DEFAULT, H5P_DEFAULT));
      write(dataset(file, "g/y", {1}), {2});
    });
    EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1})}, {"/alias/y", cells({2})}})) << above;
  }
}

TEST_P(Programs, AutomaticStepsEndAtAFlushAndAtTheClose) {
  config_.step_on = "flush";
  Id file = create();
  config_.step_on = nullptr;
  const Id reader = subscriber({"/x", "/y"});
  Id x = growing(file, "x");
  append(x, {1});
  ASSERT_OK(H5Dflush(x));
  ASSERT_OK(H5Fflush(file, H5F_SCOPE_LOCAL));
  ASSERT_OK(H5Lcreate_hard(file, "x", file, "y", H5P_DEFAULT, H5P_DEFAULT));
  file.close();
  append(x, {2});
  x.close();
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1})}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({2}, 1)}, {"/y", cells({2}, 1)}}));
}

TEST_P(Programs, AChangeOfFolderDoesNotLoseARelativeName) {
  const auto before = std::filesystem::current_path();
  std::filesystem::current_path(folder_.path());
  const Id file = H5Fcreate("run.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access());
  const Id reader = H5Fopen("run.h5", H5F_ACC_RDONLY, access());
  std::filesystem::current_path(before);
  subscribe(reader, {"/x"});
  const Id x = growing(file, "x");
  aborted(file, [&] { append(x, {-1}); });
  in_step(file, [&] { append(x, {1}); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1})}}));
  if (stored()) {
    ASSERT_OK(H5Fseek_step(reader, 0));
    EXPECT_EQ(read(reader, "x"), Ints{1});
  }
}

TEST_P(Programs, AnAbortNeedsNoFileIdFromBefore) {
  Id file = create();
  const Id reader = subscriber({"/x"});
  const Id x = growing(file, "x");
  file.close();
  for (const int value : {1, 2}) {
    aborted(Id(H5Iget_file_id(x)), [&] { append(x, {-1}); });
    in_step(Id(H5Iget_file_id(x)), [&] { append(x, {value}); });
    EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({value}, value - 1)}}));
  }
}

TEST_P(Programs, ClosingTheFileEndsAnotherThreadsWaitForItsQueue) {
  Id file = create();
  ASSERT_OK(H5Fset_stream_queue_policy(file, H5VL_STREAM_QUEUE_BLOCK, 0));
  const Id reader = subscriber({"/x"});
  in_step(file, [] {});
  ASSERT_OK(H5Fack_stream_step(reader, acquire(reader).step));
  auto blocked = std::async(std::launch::async, [id = hid_t(file)] { in_step(id, [] {}); });
  while (status(file) != H5F_STEP_COMMITTING) std::this_thread::yield();
  file.close();
  blocked.get();
  EXPECT_EQ(acquire(reader).step, 1U);
  EXPECT_EQ(H5Fwait_step_ready(reader, UINT64_MAX, nullptr, nullptr), -1);
}

using StoredPrograms = ApiTest;

TEST_F(StoredPrograms, AWriteThroughALinkJoinsTheStepOfTheFileThatItReaches) {
  const Id file = create_counting(1);
  const Id reader = subscriber({"/x"});
  const Id index = H5Fcreate((folder_ / "index.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access());
  ASSERT_OK(H5Lcreate_external(path_.c_str(), "/x", index, "linked", H5P_DEFAULT, H5P_DEFAULT));
  const Id linked = H5Dopen2(index, "linked", H5P_DEFAULT);
  in_step(file, [&] { append(linked, {1}); });
  EXPECT_EQ(read(open(), "x"), iota(2));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1}, 1)}}));
}

TEST_F(StoredPrograms, AWriteThroughALinkToTheSameFileIsInItsStep) {
  const Id file = create_counting(1);
  ASSERT_OK(H5Lcreate_external(path_.c_str(), "/x", file, "linked", H5P_DEFAULT, H5P_DEFAULT));
  const Id linked = H5Dopen2(file, "linked", H5P_DEFAULT);
  in_step(file, [&] { append(linked, {1}); });
  EXPECT_EQ(read(open(), "x"), iota(2));
}

TEST_F(StoredPrograms, SwmrModeCommitsStepsButCannotAbort) {
  const Id list = access();
  H5Pset_libver_bounds(list, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
  Id file = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
  Id x = growing(file, "x");
  ASSERT_OK(H5Fstart_swmr_write(file));
  in_step(file, [&] { append(x, {1}); });
  const Id reader = open(H5F_ACC_RDONLY | H5F_ACC_SWMR_READ);
  const Id seen = H5Dopen2(reader, "x", H5P_DEFAULT);
  in_step(file, [&] {
    append(x, {2});
    EXPECT_REFUSED(H5Fabort_step(file), "SWMR");
    EXPECT_OK(H5Drefresh(x));
  });
  ASSERT_OK(H5Drefresh(seen));
  EXPECT_EQ(read(seen), (Ints{1, 2}));
  x.close();
  file.close();
  EXPECT_EQ(read(open_natively(), "x"), (Ints{1, 2}));
}

TEST_F(StoredPrograms, AProgramOfAsynchronousCallsSeesWhatItDoesNativelyAndMakesSteps) {
  const auto program = [](const std::string& name, hid_t list) {
    const hid_t events = H5EScreate();
    const hid_t none = H5P_DEFAULT;
    std::vector<std::int64_t> seen;
    const auto wait = [&] {
      std::size_t running = 1;
      hbool_t failed = true;
      seen.insert(seen.end(),
                  {H5ESwait(events, H5ES_WAIT_FOREVER, &running, &failed), std::int64_t(running), failed});
    };
    const Ints values = iota(3);
    hid_t file = H5Fcreate_async(name.c_str(), H5F_ACC_TRUNC, none, list, events);
    const hid_t g = H5Gcreate_async(file, "g", none, none, none, events);
    const hid_t a = H5Acreate_async(g, "a", H5T_NATIVE_INT, space({3}), none, none, events);
    hid_t x = H5Dcreate_async(file, "x", H5T_NATIVE_INT, space({3}, {9}), none, chunked({3}), none, events);
    const hid_t type = H5Tcopy(H5T_NATIVE_INT);
    seen = {H5Awrite_async(a, H5T_NATIVE_INT, values.data(), events),
            H5Dwrite_async(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, none, values.data(), events),
            H5Tcommit_async(file, "t", type, none, none, none, events),
            H5Fflush_async(file, H5F_SCOPE_GLOBAL, events),
            H5Dset_extent_async(x, Dims{6}.data(), events),
            H5Dwrite_async(x, H5T_NATIVE_INT, space({3}), box({6}, {3}, {3}), none, values.data(), events),
            H5Oflush_async(x, events),
            H5Lcreate_soft_async("/x", g, "soft", none, none, events),
            H5Lcreate_hard_async(file, "t", g, "hard", none, none, events),
            H5Ldelete_async(file, "t", none, events),
            H5Ocopy_async(file, "g", file, "copy", none, none, events),
            H5Arename_async(g, "a", "b", events),
            H5Aclose_async(a, events),
            H5Tclose_async(type, events),
            H5Dclose_async(x, events),
            H5Gclose_async(g, events),
            H5Fclose_async(file, events)};
    wait();

    file = H5Fopen_async(name.c_str(), H5F_ACC_RDONLY, list, events);
    const hid_t again = H5Freopen_async(file, events);
    x = H5Oopen_async(again, "copy/soft", none, events);
    Ints found(6);
    hbool_t exists = false;
    H5G_info_t info{};
    seen.insert(seen.end(), {H5Orefresh_async(x, events),
                             H5Dread_async(x, H5T_NATIVE_INT, H5S_ALL, H5S_ALL, none, found.data(), events),
                             H5Aexists_by_name_async(file, "g", "b", &exists, none, events),
                             H5Gget_info_async(file, &info, events), H5Oclose_async(x, events)});
    EXPECT_REFUSED(H5Dopen_async(file, "t", none, events), "doesn't exist");
    seen.insert(seen.end(), {H5Fclose_async(again, events), H5Fclose_async(file, events)});
    wait();
    seen.insert(seen.end(), {exists, std::int64_t(info.nlinks), H5ESclose(events)});
    EXPECT_EQ(found, (Ints{0, 1, 2, 0, 1, 2}));
    return seen;
  };
  config_.step_on = "flush";
  EXPECT_EQ(program(path_, access()), program(folder_ / "native.h5", native_access()));
  const Id reader = subscriber({"/x"});
  EXPECT_EQ(step_count(reader), 3);
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(3))}}));
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells(iota(3), 3)}}));
}

TEST_F(StoredPrograms, SwmrModeStartsBetweenStepsAndClosingTakesAnOpenStepBack) {
  const Id list = access();
  H5Pset_libver_bounds(list, H5F_LIBVER_LATEST, H5F_LIBVER_LATEST);
  Id file = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
  Id x = growing(file, "x");
  in_step(file, [&] {
    append(x, {1});
    EXPECT_REFUSED(H5Fstart_swmr_write(file), "end the step first");
  });
  ASSERT_OK(H5Fstart_swmr_write(file));
  in_step(file, [&] { append(x, {2}); });
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  append(x, {3});
  ASSERT_OK(H5Dflush(x));
  x.close();
  file.close();
  EXPECT_EQ(read(open_natively(), "x"), (Ints{1, 2}));
}

TEST_F(StoredPrograms, AnOldStepCanBeCopiedIntoANewOne) {
  const Id file = create_counting(3);
  const Id past = open();
  ASSERT_OK(H5Fseek_step(past, 1));
  const Id reader = subscriber({"/restored"});
  in_step(file, [&] { EXPECT_OK(H5Ocopy(past, "x", file, "restored", H5P_DEFAULT, H5P_DEFAULT)); });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/restored", cells(iota(2))}}));
}

TEST_F(StoredPrograms, AStepsImageIsAnOrdinaryFile) {
  const Id file = create_counting(3);
  const Id reader = open();
  ASSERT_OK(H5Fseek_step(reader, 1));
  std::vector<char> image(std::size_t(H5Fget_file_image(reader, nullptr, 0)));
  ASSERT_OK(H5Fget_file_image(reader, image.data(), image.size()));
  const Id list = native_access();
  H5Pset_fapl_core(list, 4096, false);
  H5Pset_file_image(list, image.data(), image.size());
  EXPECT_EQ(read(Id(H5Fopen((folder_ / "image").c_str(), H5F_ACC_RDONLY, list)), "x"), iota(2));
}

TEST_F(StoredPrograms, AStrongCloseOfAReaderClosesHandlesOfEveryStep) {
  create_counting(3).close();
  const Id list = access();
  H5Pset_fclose_degree(list, H5F_CLOSE_STRONG);
  Id reader = H5Fopen(path_.c_str(), H5F_ACC_RDONLY, list);
  std::vector<hid_t> handles;
  for (std::uint64_t step = 0; step < 3; ++step) {
    ASSERT_OK(H5Fseek_step(reader, step));
    handles.push_back(H5Dopen2(reader, "x", H5P_DEFAULT));
  }
  std::vector<hid_t> listed(3);
  ASSERT_EQ(H5Fget_obj_ids(reader, H5F_OBJ_DATASET, listed.size(), listed.data()), 3);
  EXPECT_THAT(listed, ::testing::UnorderedElementsAreArray(handles));
  reader.close();
  for (const hid_t handle : handles) EXPECT_EQ(H5Iis_valid(handle), 0);
}

TEST_F(StoredPrograms, AReferenceThatIsHeldOutlivesAMove) {
  const Id file = create_counting(2);
  Id reader = open();
  H5R_ref_t reference;
  ASSERT_OK(H5Rcreate_object(reader, "x", H5P_DEFAULT, &reference));
  ASSERT_OK(H5Fseek_step(reader, 0));
  reader.close();
  EXPECT_EQ(read(Id(H5Ropen_object(&reference, H5P_DEFAULT, H5P_DEFAULT))), iota(1));
  EXPECT_OK(H5Rdestroy(&reference));
}

}  // namespace
}  // namespace volstream::testing
