// The ways that programs open, link, share and leave their files.
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

using Files = ApiTest;

// Runs `body` in a forked child that then calls exit(), and returns its wait status.
int in_child(const std::function<void()>& body) {
  (void)std::fflush(nullptr);
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(60);
    try {
      body();
    } catch (const std::exception& error) {
      ADD_FAILURE() << error.what();
    }
    std::exit(::testing::Test::HasFailure() ? 1 : 0);  // NOLINT(concurrency-mt-unsafe)
  }
  int result = -1;
  ::waitpid(child, &result, 0);
  return result;
}

TEST_F(Files, EveryFormatOptionKeepsItsStepsAndClosesAsAnOrdinaryFile) {
  for (const H5F_libver_t version : {H5F_LIBVER_EARLIEST, H5F_LIBVER_V18, H5F_LIBVER_LATEST}) {
    for (const std::string option : {"plain", "user block", "small addresses", "paged", "persistent"}) {
      SCOPED_TRACE(option + " " + std::to_string(version));
      const Id creation = H5Pcreate(H5P_FILE_CREATE);
      const Id list = access();
      H5Pset_libver_bounds(list, version, H5F_LIBVER_LATEST);
      if (option == "user block") H5Pset_userblock(creation, 1024);
      if (option == "small addresses") H5Pset_sizes(creation, 4, 8);
      if (option == "persistent") H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_FSM_AGGR, true, 1);
      if (option == "paged") {
        H5Pset_file_space_strategy(creation, H5F_FSPACE_STRATEGY_PAGE, true, 1);
        H5Pset_page_buffer_size(list, 64 << 10, 0, 0);
      }
      for (const int first : {0, 2}) {
        const Id file = first == 0 ? H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, creation, list)
                                   : H5Fopen(path_.c_str(), H5F_ACC_RDWR, list);
        const Id x = first == 0 ? growing(file, "x") : Id(H5Dopen2(file, "x", H5P_DEFAULT));
        in_step(file, [&] { append(x, {first}); });
        ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
        append(x, Ints(1000, -1));
        ASSERT_OK(H5Fabort_step(file));
        in_step(file, [&] { append(x, {first + 1}); });
        EXPECT_EQ(read(open(), "x"), iota(first + 2));
      }
      EXPECT_EQ(read(open_natively(), "x"), iota(4));
      const Id reader = open();
      for (std::size_t step = 0; step < 4; ++step)
        in_step(reader, [&] { EXPECT_EQ(read(reader, "x"), iota(step + 1)); });
    }
  }
}

TEST_F(Files, TheAccessListIsReportedAsItWasGiven) {
  const Id list = access();
  H5Pset_fclose_degree(list, H5F_CLOSE_STRONG);
  const Id file = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
  const Id reported = H5Fget_access_plist(file);
  H5F_close_degree_t degree{};
  ASSERT_OK(H5Pget_fclose_degree(reported, &degree));
  EXPECT_EQ(degree, H5F_CLOSE_STRONG);
  EXPECT_EQ(H5Pget_driver(reported), H5FD_SEC2);
  const Id another = H5Fcreate((folder_ / "other.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, reported);
  in_step(another, [] {});
}

TEST_F(Files, CloseDegreesHoldAcrossAnAbort) {
  for (const H5F_close_degree_t degree : {H5F_CLOSE_WEAK, H5F_CLOSE_SEMI, H5F_CLOSE_STRONG}) {
    const Id list = access();
    H5Pset_fclose_degree(list, degree);
    const hid_t file = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
    const hid_t x = growing(file, "x").release();
    in_step(file, [&] { append(x, {1}); });
    ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
    append(x, {2});
    ASSERT_OK(H5Fabort_step(file));
    if (degree == H5F_CLOSE_SEMI) {
      EXPECT_REFUSED(H5Fclose(file), "objects still open");
      EXPECT_OK(H5Dclose(x));
    }
    ASSERT_OK(H5Fclose(file));
    if (degree == H5F_CLOSE_WEAK) {
      EXPECT_EQ(read(x), Ints{1});
      EXPECT_OK(H5Dclose(x));
    }
    EXPECT_EQ(H5Iis_valid(x), 0);
    EXPECT_EQ(read(open_natively(), "x"), Ints{1});
  }
}

TEST_F(Files, SeveralOpensShareOneStepAndACommitFlushesThemAll) {
  Id first = create();
  Id second = open(H5F_ACC_RDWR);
  Id third = H5Freopen(first);
  std::array all{growing(first, "a"), growing(second, "b"), growing(third, "c")};
  for (const int value : {1, -1, 2}) {
    ASSERT_OK(H5Fbegin_step(first, 0, nullptr, 0));
    EXPECT_EQ(status(second), H5F_STEP_IN_STEP);
    for (const Id& each : all) append(each, {value});
    ASSERT_OK(value > 0 ? H5Fend_step(second) : H5Fabort_step(third));
  }
  for (const char* name : {"a", "b", "c"}) EXPECT_EQ(read(open(), name), (Ints{1, 2}));
  all[0].close();
  first.close();
  in_step(second, [&] { append(all[1], {3}); });
  all = {};
  second.close();
  third.close();
  EXPECT_EQ(read(open_natively(), "b"), (Ints{1, 2, 3}));
}

TEST_F(Files, AnOpenFileIsNeitherTruncatedNorDeleted) {
  Id file = create_counting(2);
  const Id list = access();
  EXPECT_REFUSED(H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list), "already open");
  EXPECT_REFUSED(H5Fdelete(path_.c_str(), list), "being written");
  EXPECT_EQ(H5Fis_accessible(path_.c_str(), list), 1);
  file.close();
  EXPECT_EQ(read(open_natively(), "x"), iota(2));
  ASSERT_OK(H5Fdelete(path_.c_str(), list));
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Files, AFileWithNoStepsPassesThroughAndLeavesNothingBehind) {
  write(dataset(create(), "x", {2}), {1, 2});
  EXPECT_FALSE(std::filesystem::exists(path_ + ".steps"));
  EXPECT_FALSE(std::filesystem::exists(path_ + ".vsgroup"));
  const Id reader = open();
  EXPECT_EQ(read(reader, "x"), (Ints{1, 2}));
  EXPECT_REFUSED(H5Fseek_step(reader, 0), "no stored steps");
}

// HDF5 shares a file between two opens on one driver, and remembers the connector of the first.
TEST_F(Files, AFileThatPassesThroughMayAlsoBeOpenedNativelyInEitherOrder) {
  const Id text = H5Tcopy(H5T_C_S1);
  H5Tset_size(text, H5T_VARIABLE);
  {
    const Id file = create();
    const char* word = "word";
    ASSERT_OK(H5Dwrite(dataset(file, "s", {1}, text), text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &word));
    H5R_ref_t reference;
    ASSERT_OK(H5Rcreate_object(file, "s", H5P_DEFAULT, &reference));
    // One for each open: even natively, a dataset of references cannot outlive the open that first had it.
    for (const char* name : {"r0", "r1"})
      ASSERT_OK(H5Dwrite(dataset(file, name, {1}, H5T_STD_REF), H5T_STD_REF, H5S_ALL, H5S_ALL, H5P_DEFAULT,
                         &reference));
    H5Rdestroy(&reference);
  }
  const auto check = [&](hid_t references) {
    H5R_ref_t reference;
    ASSERT_OK(H5Dread(references, H5T_STD_REF, H5S_ALL, H5S_ALL, H5P_DEFAULT, &reference));
    const Id strings = H5Ropen_object(&reference, H5P_DEFAULT, H5P_DEFAULT);
    H5Rdestroy(&reference);
    char* found = nullptr;
    ASSERT_OK(H5Dread(strings, text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &found));
    EXPECT_STREQ(found, "word");
    H5free_memory(found);
  };
  const auto use = [&](const std::string& driver, bool native_first, unsigned first_flags,
                       std::size_t first_closed) {
    std::array<Id, 2> files;
    std::array<Id, 2> references;
    for (std::size_t index = 0; index < 2; ++index) {
      const Id list = (index == 0) == native_first ? native_access() : access();
      if (driver == "stdio") H5Pset_fapl_stdio(list);
      if (driver == "core") H5Pset_fapl_core(list, 4096, true);
      files.at(index) = H5Fopen(path_.c_str(), index == 0 ? first_flags : H5F_ACC_RDONLY, list);
      references.at(index) = H5Dopen2(files.at(index), index == 0 ? "r0" : "r1", H5P_DEFAULT);
    }
    for (const Id& each : references) check(each);
    references.at(first_closed).close();
    files = {};
    check(references.at(1 - first_closed));
  };
  for (const std::string driver : {"sec2", "stdio", "core"}) {
    for (const bool native_first : {true, false}) {
      for (const unsigned flags : {H5F_ACC_RDONLY, H5F_ACC_RDWR}) {
        // A stream is refused to native opens.
        if (driver == "sec2" && !native_first && flags == H5F_ACC_RDWR) continue;
        for (const std::size_t closed : {0, 1}) {
          EXPECT_EQ(in_child([&] { use(driver, native_first, flags, closed); }), 0)
              << driver << " native first " << native_first << " flags " << flags << " closed " << closed;
        }
      }
    }
  }
}

TEST_F(Files, ALinkFromAFileThatPassesThroughMayLeadToOneThatIsOpenNatively) {
  const Id text = H5Tcopy(H5T_C_S1);
  H5Tset_size(text, H5T_VARIABLE);
  const auto on_stdio = [](Id list) { return H5Pset_fapl_stdio(list), std::move(list); };
  const Id data =
      H5Fcreate((folder_ / "data.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, on_stdio(native_access()));
  const char* word = "word";
  ASSERT_OK(H5Dwrite(dataset(data, "s", {1}, text), text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &word));
  const Id master = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, on_stdio(access()));
  ASSERT_OK(H5Lcreate_external("data.h5", "s", master, "link", H5P_DEFAULT, H5P_DEFAULT));
  char* found = nullptr;
  ASSERT_OK(H5Dread(Id(H5Dopen2(master, "link", H5P_DEFAULT)), text, H5S_ALL, H5S_ALL, H5P_DEFAULT, &found));
  EXPECT_STREQ(found, "word");
  H5free_memory(found);
}

TEST_F(Files, AnyHandleMayBeTheLastToClose) {
  for (const char* name : {"x", "g", "t", "@"}) {
    Id file = create_counting(2);
    Id(H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
    ASSERT_OK(H5Tcommit2(file, "t", Id(H5Tcopy(H5T_NATIVE_INT)), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
    set_attribute(file, "a", 1);
    const auto close_before_a_handle = [&](bool moves) {
      const Id last = *name == '@' ? H5Aopen(file, "a", H5P_DEFAULT) : H5Oopen(file, name, H5P_DEFAULT);
      if (moves) {
        EXPECT_OK(H5Fseek_step(file, 0));
      }
      file.close();
    };
    close_before_a_handle(false);
    EXPECT_FALSE(std::filesystem::exists(path_ + ".vsgroup")) << name;
    for (const bool moves : {false, true}) {
      file = open();
      close_before_a_handle(moves);
    }
    EXPECT_EQ(read(open_natively(), "x"), iota(2));
  }
}

TEST_F(Files, OtherDriversPassThroughAndRefuseSteps) {
  for (const std::string driver : {"core", "stdio", "family", "split"}) {
    const std::string name = folder_ / (driver == "family" ? "member%d.h5" : driver);
    const Id list = access();
    if (driver == "core") H5Pset_fapl_core(list, 4096, true);
    if (driver == "stdio") H5Pset_fapl_stdio(list);
    if (driver == "family") H5Pset_fapl_family(list, 1 << 20, H5P_DEFAULT);
    if (driver == "split") H5Pset_fapl_split(list, "-m.h5", H5P_DEFAULT, "-r.h5", H5P_DEFAULT);
    Id file = H5Fcreate(name.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
    write(dataset(file, "x", {2}), {1, 2});
    EXPECT_REFUSED(H5Fbegin_step(file, 0, nullptr, 0), "driver that cannot keep steps");
    file.close();
    EXPECT_EQ(read(Id(H5Fopen(name.c_str(), H5F_ACC_RDONLY, list)), "x"), (Ints{1, 2})) << driver;
  }
}

TEST_F(Files, ExternalLinksReachOtherFilesAndThisOne) {
  const std::string other = folder_ / "other.h5";
  write(dataset(Id(H5Fcreate(other.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access())), "x", {1}), {1});
  Id file = create();
  const Id reader = subscriber({"/x"});
  in_step(file, [&] {
    dataset(file, "x", {1});
    EXPECT_OK(H5Lcreate_external(other.c_str(), "/x", file, "outside", H5P_DEFAULT, H5P_DEFAULT));
    EXPECT_OK(H5Lcreate_external(path_.c_str(), "/x", file, "back", H5P_DEFAULT, H5P_DEFAULT));
    write(Id(H5Dopen2(file, "outside", H5P_DEFAULT)), {2});
  });
  in_step(file, [&] { write(Id(H5Dopen2(file, "back", H5P_DEFAULT)), {3}); });
  in_step(file, [&] { write(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {4}); });
  EXPECT_EQ(acquire(reader).paths, Paths{});
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({3})}}));
  ASSERT_OK(H5Fseek_step(reader, 1));
  EXPECT_EQ(read(reader, "outside"), Ints{2});
  EXPECT_EQ(read(reader, "back"), Ints{3});
  file.close();
  EXPECT_EQ(read(open_natively(), "outside"), Ints{2});
}

TEST_F(Files, LinksAndVirtualDatasetsSeeTheNewestCommitOfALiveFile) {
  const std::string index = folder_ / "index.h5";
  {
    const Id file = H5Fcreate(index.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access());
    const Id creation = H5Pcreate(H5P_DATASET_CREATE);
    ASSERT_OK(H5Pset_virtual(creation, space({3}), path_.c_str(), "/x", box({3}, {0}, {3})));
    in_step(file, [&] {
      dataset(file, "virtual", {3}, H5T_NATIVE_INT, creation);
      EXPECT_OK(H5Lcreate_external(path_.c_str(), "/x", file, "linked", H5P_DEFAULT, H5P_DEFAULT));
    });
  }
  const Id live = create_counting(3);
  in_step(live, [&] {
    write(Id(H5Dopen2(live, "x", H5P_DEFAULT)), {9, 9, 9});
    const Id reader = H5Fopen(index.c_str(), H5F_ACC_RDONLY, access());
    EXPECT_EQ(read(reader, "linked"), iota(3));
    EXPECT_EQ(read(reader, "virtual"), iota(3));
  });
}

TEST_F(Files, TheIdOfALinkedFileIsThatFile) {
  const std::string other = folder_ / "other.h5";
  write(dataset(Id(H5Fcreate(other.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access())), "y", {1}), {1});
  Id file = create_counting(1);
  ASSERT_OK(H5Lcreate_external(other.c_str(), "/", file, "outside", H5P_DEFAULT, H5P_DEFAULT));
  const Id linked = H5Iget_file_id(Id(H5Gopen2(file, "outside", H5P_DEFAULT)));
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  dataset(file, "aborted", {1});
  ASSERT_OK(H5Fabort_step(file));
  file.close();
  EXPECT_EQ(read(linked, "y"), Ints{1});
}

TEST_F(Files, NoMoveKeepsAGenerationOrALinkedFileOpen) {
  const std::string other = folder_ / "other.h5";
  write(dataset(Id(H5Fcreate(other.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access())), "y", {1}), {1});
  const auto use = [&] {
    Id file = create_counting(2);
    EXPECT_OK(H5Lcreate_external(other.c_str(), "/y", file, "outside", H5P_DEFAULT, H5P_DEFAULT));
    EXPECT_OK(H5Lcreate_external(path_.c_str(), "/x", file, "back", H5P_DEFAULT, H5P_DEFAULT));
    const Id outside = H5Dopen2(file, "outside", H5P_DEFAULT);
    const Id back = H5Dopen2(file, "back", H5P_DEFAULT);
    const Id x = H5Dopen2(open(H5F_ACC_RDWR), "x", H5P_DEFAULT);
    EXPECT_OK(H5Fbegin_step(file, 0, nullptr, 0));
    append(x, {-1});
    EXPECT_OK(H5Fabort_step(file));
    EXPECT_EQ(H5Fget_obj_count(file, H5F_OBJ_DATASET | H5F_OBJ_LOCAL), 1);
    EXPECT_EQ(read(back), iota(2));
    const Id seen = H5Dopen2(open(), "x", H5P_DEFAULT);
    in_step(file, [&] { append(x, {2}); });
    EXPECT_OK(H5Drefresh(seen));
    EXPECT_EQ(read(seen), iota(3));
  };
  // HDF5 complains as it closes if a native file is still open.
  ::testing::internal::CaptureStderr();
  const int result = in_child(use);
  EXPECT_EQ(::testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(result, 0);
  EXPECT_EQ(read(open_natively(), "x"), iota(3));
}

TEST_F(Files, AMountedFileIsReachedAndHoldsTheStepInPlace) {
  const Id child = H5Fcreate((folder_ / "child.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, access());
  write(dataset(child, "y", {1}), {1});
  const Id file = create_counting(1);
  Id(H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT)).close();
  ASSERT_OK(H5Fmount(file, "g", child, H5P_DEFAULT));
  EXPECT_EQ(read(file, "g/y"), Ints{1});
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  dataset(file, "aborted", {1});
  EXPECT_REFUSED(H5Fabort_step(file), "mounted");
  ASSERT_OK(H5Funmount(file, "g"));
  EXPECT_OK(H5Fabort_step(file));
}

TEST_F(Files, AForkedChildCannotWriteAndItsExitChangesNothing) {
  Id file = create_counting(1);
  const Id reader = subscriber({"/x"});
  Id x = H5Dopen2(file, "x", H5P_DEFAULT);
  in_step(file, [&] {
    append(x, {1});
    EXPECT_EQ(in_child([&] {
                EXPECT_REFUSED(H5Fend_step(file), "parent");
                EXPECT_REFUSED(H5Dset_extent(x, Dims{9}.data()), "parent");
                EXPECT_REFUSED(H5Fwait_step_ready(reader, 0, nullptr, nullptr), "parent");
                EXPECT_EQ(read(open(), "x"), Ints{0});
              }),
              0);
  });
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({1}, 1)}}));
  x.close();
  file.close();
  EXPECT_EQ(read(open_natively(), "x"), iota(2));
}

TEST_F(Files, ASecondWriterIsRefused) {
  const Id file = create_counting(1);
  const Id list = access();
  EXPECT_EQ(in_child([&] {
              EXPECT_REFUSED(H5Fopen(path_.c_str(), H5F_ACC_RDWR, list), "errno = 11");
              EXPECT_REFUSED(H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list), "errno = 11");
            }),
            0);
  EXPECT_EQ(read(open(), "x"), Ints{0});
}

TEST_F(Files, ExitWithNoCloseLeavesAnOrdinaryFile) {
  for (const bool inside_step : {false, true}) {
    EXPECT_EQ(in_child([&] {
                const hid_t file = create_counting(2).release();
                EXPECT_OK(H5Dopen2(subscriber({"/x"}).release(), "x", H5P_DEFAULT));
                if (inside_step) H5Fbegin_step(file, 0, nullptr, 0);
                append(H5Dopen2(file, "x", H5P_DEFAULT), {2});
              }),
              0);
    EXPECT_EQ(read(open_natively(), "x"), iota(inside_step ? 2 : 3));
    EXPECT_FALSE(std::filesystem::exists(path_ + ".vsgroup"));
  }
}

TEST_F(Files, TheLibraryCanBeClosedAndUsedAgain) {
  EXPECT_EQ(in_child([&] {
              for (int round = 1; round < 4; ++round) {
                create_counting(round).release();
                const hid_t reader = open().release();
                const char* path = "/x";
                EXPECT_OK(H5Fsubscribe_from(reader, 0, 1, &path, nullptr, nullptr));
                EXPECT_EQ(acquire(reader).paths, (Paths{{"/x", cells({0})}}));
                EXPECT_OK(H5close());
                EXPECT_EQ(read(open_natively(), "x"), iota(round));
              }
            }),
            0);
}

}  // namespace
}  // namespace volstream::testing
