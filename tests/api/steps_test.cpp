// Beginning, ending and aborting steps; settings; optional operations; the C++ wrappers.
#include <filesystem>
#include <volstream.hpp>

#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Steps = StoreTest;
IN_BOTH_STORES(Steps);

TEST_P(Steps, StatusAndCountFollowTheCalls) {
  const Id file = create();
  EXPECT_EQ(status(file), H5F_STEP_NOT_IN_STEP);
  in_step(file, [&] {
    EXPECT_EQ(status(file), H5F_STEP_IN_STEP);
    EXPECT_EQ(step_count(file), 0U);
  });
  EXPECT_EQ(status(file), H5F_STEP_NOT_IN_STEP);
  EXPECT_EQ(step_count(file), 1U);
  EXPECT_EQ(std::filesystem::exists(path_), stored());
}

TEST_P(Steps, CallsOutOfOrderSayWhatWasWrong) {
  const Id file = create();
  const Id reader = open();
  EXPECT_REFUSED(H5Fend_step(file), "no open step to end");
  EXPECT_REFUSED(H5Fabort_step(file), "no open step to abort");
  EXPECT_REFUSED(H5Fbegin_step(file, 1, nullptr, 0), "logical_ids");
  EXPECT_REFUSED(H5Fstep_status(file, nullptr), "status");
  EXPECT_REFUSED(H5Fseek_step(file, 0), "open it read-only");
  EXPECT_REFUSED(H5Fsubscribe(file, 0, nullptr, nullptr, nullptr), "open it read-only");
  EXPECT_REFUSED(H5Fwait_subscribers(reader, 1, 0), "is for its writer");
  EXPECT_REFUSED(H5Fabort_step(reader), "is for its writer");
  EXPECT_REFUSED(H5Fset_stream_queue_policy(file, H5VL_stream_queue_policy_t(3), 0),
                 "H5VL_STREAM_QUEUE_BLOCK");
  in_step(file, [&] { EXPECT_REFUSED(H5Fbegin_step(file, 0, nullptr, 0), "already open"); });
  EXPECT_EQ(step_count(file), 1U);
}

TEST_P(Steps, AnAbortedStepIsNeverDeliveredAndHandlesFollow) {
  const Id file = create();
  const Id reader = subscriber({"/x", "/new", "/g@a"});
  const Id x = growing(file, "x");
  const Id group = H5Gcreate2(file, "g", H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);
  in_step(file, [&] { append(x, {1}); });
  in_step(file, [&] { append(x, {2}); });
  for (int attempt = 0; attempt < 3; ++attempt) {
    ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
    append(x, {-1, -1});
    set_attribute(group, "a", -1);
    const Id added = dataset(file, "new", {1});
    write(added, {-1});
    ASSERT_OK(H5Fabort_step(file));
    EXPECT_EQ(H5Lexists(file, "new", H5P_DEFAULT), 0);
    EXPECT_EQ(H5Aexists(group, "a"), 0);
    EXPECT_REFUSED(H5Dget_space(added), "does not have the object '/new'");
  }
  in_step(file, [&] { append(x, {3}); });
  for (int step = 0; step < 3; ++step) {
    const Delivery delivery = acquire(reader);
    EXPECT_EQ(delivery.step, std::uint64_t(step));
    EXPECT_EQ(delivery.paths, (Paths{{"/x", cells({step + 1}, step)}}));
  }
}

TEST_P(Steps, AbortUndoesDeletesAndRenamesUnderOpenHandles) {
  const Id file = create();
  const Id reader = subscriber({"/deleted", "/renamed", "/other"});
  const Id deleted = dataset(file, "deleted", {1});
  const Id renamed = dataset(file, "renamed", {1});
  in_step(file, [] {});
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  ASSERT_OK(H5Ldelete(file, "deleted", H5P_DEFAULT));
  ASSERT_OK(H5Lmove(file, "renamed", file, "other", H5P_DEFAULT, H5P_DEFAULT));
  ASSERT_OK(H5Fabort_step(file));
  // Handles follow the paths that they had when the file moved.
  EXPECT_REFUSED(H5Dget_space(deleted), "does not have the object");
  EXPECT_REFUSED(H5Dget_space(renamed), "does not have the object '/other'");
  in_step(file, [&] {
    write(Id(H5Dopen2(file, "deleted", H5P_DEFAULT)), {1});
    write(Id(H5Dopen2(file, "renamed", H5P_DEFAULT)), {2});
  });
  EXPECT_EQ(acquire(reader).paths, Paths{});
  EXPECT_EQ(acquire(reader).paths, (Paths{{"/deleted", cells({1})}, {"/renamed", cells({2})}}));
}

TEST_P(Steps, ClosingInsideAStepAbortsItAndSaysSo) {
  Id file = create();
  const Id reader = subscriber({"/x"});
  in_step(file, [&] { append(growing(file, "x"), {1}); });
  ASSERT_OK(H5Fbegin_step(file, 0, nullptr, 0));
  append(Id(H5Dopen2(file, "x", H5P_DEFAULT)), {2});
  ::testing::internal::CaptureStderr();
  file.close();
  EXPECT_THAT(::testing::internal::GetCapturedStderr(), HasSubstr("closed inside step 1"));
  EXPECT_EQ(acquire(reader).step, 0U);
  EXPECT_FALSE(volstream::acquire(reader));
  if (stored()) {
    EXPECT_EQ(read(open_natively(), "x"), Ints{1});
  }
}

TEST_P(Steps, OperationsAreFoundByNameAndStepsAreCollective) {
  const Id file = create();
  const auto find = [](const char* name) {
    int number = 0;
    EXPECT_OK(H5VLfind_opt_operation(H5VL_SUBCLS_FILE, name, &number)) << name;
    return number;
  };
  const std::map<std::string, bool> collective{
      {"begin_step", true},        {"end_step", true},          {"abort_step", true},
      {"commit_step", true},       {"step_status", false},      {"subscribe", false},
      {"seek_step", false},        {"acquire_step", false},     {"release_step", false},
      {"wait_step_ready", false},  {"get_schema", false},       {"get_subscribed_data", false},
      {"wait_subscribers", false}, {"set_queue_policy", false}, {"ack_step", false}};
  for (const auto& [name, expected] : collective) {
    std::uint64_t flags = 0;
    ASSERT_OK(H5VLquery_optional(file, H5VL_SUBCLS_FILE, find(("vol-stream:" + name).c_str()), &flags));
    EXPECT_NE(flags & H5VL_OPT_QUERY_SUPPORTED, 0U) << name;
    EXPECT_EQ((flags & H5VL_OPT_QUERY_COLLECTIVE) != 0, expected) << name;
  }
  const auto call = [&](const char* name, void* arguments) {
    H5VL_optional_args_t args{.op_type = find(name), .args = arguments};
    return H5VLfile_optional_op(file, &args, H5P_DEFAULT, H5ES_NONE);
  };
  H5VL_stream_begin_step_args_t begin{};
  EXPECT_REFUSED(call(H5VL_STREAM_OP_BEGIN_STEP, nullptr), "args");
  ASSERT_OK(call(H5VL_STREAM_OP_BEGIN_STEP, &begin));
  ASSERT_OK(call(H5VL_STREAM_OP_END_STEP, nullptr));
  EXPECT_EQ(step_count(file), 1U);
  H5VL_stream_wait_subscribers_args_t wait{.n = 1, .timeout_ms = 0, .ready = 1};
  ASSERT_OK(call(H5VL_STREAM_OP_WAIT_SUBSCRIBERS, &wait));
  EXPECT_EQ(wait.ready, 0);
}

TEST_P(Steps, AGuardCommitsOrAbortsAndARangeEndsWithTheStream) {
  Id file = create();
  Id reader = open();
  volstream::subscribe(reader, {"/x"});
  Id x = growing(file, "x");
  for (const int value : {1, -1, 2}) {
    StepGuard guard(file, {7, 8});
    append(x, {value, value});
    if (value > 0) guard.commit();
  }
  x.close();
  file.close();
  std::vector<Step> kept;
  for (Step& step : volstream::Steps(reader)) kept.push_back(std::move(step));
  reader.close();
  ASSERT_EQ(kept.size(), 2U);
  EXPECT_EQ(kept[1].number(), 1U);
  EXPECT_THAT(kept[1].logical_ids(), ::testing::ElementsAre(7, 8));
  EXPECT_THAT(kept[1]["/x"].as<int>(), ::testing::ElementsAre(2, 2));
  EXPECT_THAT(kept[1]["/x"].start(), ::testing::ElementsAre(2));
  EXPECT_THAT(kept[1]["/x"].dims(), ::testing::ElementsAre(4));
  EXPECT_THAT([&] { (void)kept[1]["/x"].as<float>(); },
              ThrowsMessage<Exception>(HasSubstr("not of the type")));
  EXPECT_THAT([&] { (void)kept[1]["/y"]; }, ThrowsMessage<Exception>(HasSubstr("has no '/y'")));
}

TEST_P(Steps, TheWrappersThrowTheCause) {
  const Id file = create();
  const auto thrown = [](const std::function<void()>& call) {
    std::string message;
    errors_of([&] {
      try {
        call();
      } catch (const Exception& error) {
        message = error.what();
      }
      return 0;
    });
    return message;
  };
  const StepGuard guard(file);
  EXPECT_THAT(thrown([&] { const StepGuard again(file); }), HasSubstr("already open"));
  EXPECT_THAT(thrown([&] { volstream::acquire(file); }), HasSubstr("open it read-only"));
  EXPECT_THAT(thrown([&] { volstream::acquire(H5I_INVALID_HID); }), HasSubstr("not that of an open file"));
  EXPECT_FALSE(volstream::acquire(subscriber({"/x"}), std::chrono::milliseconds(1)));
}

using Opening = ApiTest;

TEST_F(Opening, StepCallsExplainAWrongId) {
  const Id ours = create();
  const Id native = H5Fcreate((folder_ / "native.h5").c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, native_access());
  EXPECT_REFUSED(H5Fbegin_step(native, 0, nullptr, 0), "H5Pset_fapl_stream");
  EXPECT_REFUSED(H5Fend_step(H5I_INVALID_HID), "not that of an open file");
  const Id x = dataset(ours, "x", {1});
  EXPECT_REFUSED(H5Fend_step(x), "not that of an open file");
}

TEST_F(Opening, NoConnectorInfoMeansOverNative) {
  const Id list = H5Pcreate(H5P_FILE_ACCESS);
  const hid_t connector = H5VL_stream_register();
  ASSERT_OK(H5Pset_vol(list, connector, nullptr));
  ASSERT_OK(H5VLclose(connector));
  const Id file = H5Fcreate(path_.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, list);
  std::string name(10, '\0');
  EXPECT_EQ(H5VLget_connector_name(file, name.data(), name.size() + 1), 10);
  EXPECT_EQ(name, H5VL_STREAM_NAME);
  hbool_t native = false;
  ASSERT_OK(H5VLobject_is_native(file, &native));
  EXPECT_TRUE(native);
  in_step(file, [] {});
}

TEST_F(Opening, ABadSettingFailsTheOpenAndNamesTheValidOnes) {
  const Id list = access();
  const std::vector<std::array<const char*, 3>> cases{{"VOL_STREAM_STORE", "disk", "file, none"},
                                                      {"VOL_STREAM_SYNC", "fast", "normal, full, off"},
                                                      {"VOL_STREAM_STEP_ON", "flush,", "create:GLOB"},
                                                      {"VOL_STREAM_STEP_ON", "write:", "write:/PATH"},
                                                      {"VOL_STREAM_NA", "pigeon", "na+sm"},
                                                      {"VOL_STREAM_ARENA_BYTES", "1K", "64K"},
                                                      {"VOL_STREAM_ARENA_BYTES", "-1", "512M"},
                                                      {"VOL_STREAM_HISTORY_BYTES", "2X", "K, M, G"},
                                                      {"VOL_STREAM_HISTORY_BYTES", "99999999T", "K, M"}};
  for (const auto& [variable, value, valid] : cases) {
    ::setenv(variable, value, 1);  // NOLINT(concurrency-mt-unsafe)
    EXPECT_THAT(errors_of([&] { return H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list); }),
                ::testing::AllOf(HasSubstr(variable), HasSubstr(valid)));
    ::unsetenv(variable);  // NOLINT(concurrency-mt-unsafe)
  }
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
}

TEST_F(Opening, AFieldOverridesItsVariableAndIsCopied) {
  std::string rule = "write:/x";
  config_.step_on = rule.c_str();
  const Id list = access();
  rule.assign(rule.size(), '?');
  ::setenv("VOL_STREAM_STEP_ON", "bad", 1);  // NOLINT(concurrency-mt-unsafe)
  const hid_t id = H5Fcreate(path_.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list);
  ::unsetenv("VOL_STREAM_STEP_ON");  // NOLINT(concurrency-mt-unsafe)
  const Id file = id;
  write(dataset(file, "x", {1}), {1});
  EXPECT_EQ(step_count(file), 1U);
}

TEST_F(Opening, AFailedOpenKeepsItsCause) {
  const Id list = access();
  const std::string nowhere = folder_ / "no/such.h5";
  EXPECT_REFUSED(H5Fopen(path_.c_str(), H5F_ACC_RDONLY, list), "errno = 2");
  EXPECT_REFUSED(H5Fopen(path_.c_str(), H5F_ACC_RDWR, list), "errno = 2");
  EXPECT_REFUSED(H5Fcreate(nowhere.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, list), "errno = 2");
  create_counting(1).close();
  EXPECT_REFUSED(H5Fcreate(path_.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, list), "errno = 17");
  EXPECT_EQ(read(open(), "x"), Ints{0});
}

}  // namespace
}  // namespace volstream::testing
