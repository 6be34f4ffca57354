// What the tests of the public API share. They use nothing but HDF5 and the installed headers.
#pragma once

#include <H5VLstream.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "relay.hpp"
#include "support/temporary_folder.hpp"

#define ASSERT_OK(call) ASSERT_GE((call), 0)
#define EXPECT_OK(call) EXPECT_GE((call), 0)
// The call fails, and HDF5's error stack has `text`.
#define EXPECT_REFUSED(call, text) \
  EXPECT_THAT(::volstream::testing::errors_of([&] { return (call); }), ::testing::HasSubstr(text))

namespace volstream::testing {

using Dims = std::vector<hsize_t>;
using Ints = std::vector<int>;
// Values by their place in a dataset's flat order.
using Cells = std::map<hsize_t, int>;

constexpr std::uint64_t kPatienceMs = 20'000;

// Owns any HDF5 id. Throws if it is not valid.
class Id {
 public:
  Id() = default;
  Id(hid_t id);  // NOLINT(*-explicit-*)
  Id(Id&& other) noexcept : id_(std::exchange(other.id_, H5I_INVALID_HID)) {}
  Id& operator=(Id&& other) noexcept {
    std::swap(id_, other.id_);
    return *this;
  }
  ~Id() { close(); }

  operator hid_t() const { return id_; }  // NOLINT(*-explicit-*)
  hid_t release() { return std::exchange(id_, H5I_INVALID_HID); }
  void close();

 private:
  hid_t id_ = H5I_INVALID_HID;
};

// The messages that a failed call leaves on the error stack, unprinted; "succeeded" if it does not fail.
std::string errors_of(const std::function<std::int64_t()>& call);

Id space(const Dims& dims, const Dims& max_dims = {});
Id box(const Dims& dims, const Dims& start, const Dims& count, const Dims& stride = {});
Id points(const Dims& dims, const Dims& coordinates);
Id chunked(const Dims& chunk);
Id native_access();
Ints iota(std::size_t count, int first = 0);
Cells cells(const Ints& values, hsize_t first = 0);

Id dataset(hid_t location, const char* name, const Dims& dims, hid_t type = H5T_NATIVE_INT,
           hid_t creation = H5P_DEFAULT);
// A chunked dataset of no ints, for append().
Id growing(hid_t location, const char* name);
void write(hid_t dataset, const Ints& values, hid_t file_space = H5S_ALL);
void append(hid_t dataset, const Ints& values);
void set_attribute(hid_t object, const char* name, int value);
Ints read(hid_t dataset);
Ints read(hid_t location, const char* name);
int read_attribute(hid_t object, const char* name);

void in_step(hid_t file, const std::function<void()>& body, const std::vector<std::uint64_t>& logical = {});
H5F_step_status_t status(hid_t file);
std::uint64_t step_count(hid_t file);
std::uint64_t bytes_pushed(hid_t file);
void subscribe(hid_t file, const std::vector<const char*>& paths, const std::vector<hid_t>& spaces = {});

// One step as a subscriber got it, with its numbers as ints.
struct Delivery {
  std::uint64_t step = 0;
  std::uint64_t missed = 0;
  std::map<std::string, Cells> paths;
};
using Paths = decltype(Delivery::paths);
// Through H5Facquire_step, and through H5Fwait_step_ready and H5Fget_subscribed_data. Throw if none comes.
Delivery acquire(hid_t file);
Delivery collect_runs(hid_t file);

class ApiTest : public ::testing::Test {
 protected:
  // If TEST_RELAY_SCHEME is set, read-only opens go through a relay of that kind.
  ApiTest();
  void TearDown() override;

  [[nodiscard]] Id access() const;
  [[nodiscard]] Id create(hid_t creation = H5P_DEFAULT) const;
  [[nodiscard]] Id open(unsigned flags = H5F_ACC_RDONLY) const;
  [[nodiscard]] Id open_natively() const;
  [[nodiscard]] Id subscriber(const std::vector<const char*>& paths,
                              const std::vector<hid_t>& spaces = {}) const;
  // Creates the file with `count` steps. Step n appends n to "/x", and has the logical id 10 n.
  [[nodiscard]] Id create_counting(int count) const;

  TemporaryFolder folder_;
  std::string path_ = folder_ / "run.h5";
  H5VL_stream_config_t config_{};
  std::optional<Relay> relay_;
};

// Runs with a file, and with VOL_STREAM_STORE=none.
class StoreTest : public ApiTest, public ::testing::WithParamInterface<H5VL_stream_store_t> {
 protected:
  StoreTest() { config_.store = GetParam(); }
  static bool stored() { return GetParam() == H5VL_STREAM_STORE_FILE; }
};

#define IN_BOTH_STORES(suite)                                                                          \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values(H5VL_STREAM_STORE_FILE, H5VL_STREAM_STORE_NONE), \
                           [](const auto& test) { return test.index == 0 ? "File" : "NoFile"; })

// How steps reach a subscriber.
enum class Route : std::uint8_t { kLive, kLiveWithNoFile, kBehind, kBehindWithNoFile, kReplayed };

class RouteTest : public ApiTest, public ::testing::WithParamInterface<Route> {
 protected:
  RouteTest();
  static bool stored() {
    return GetParam() != Route::kLiveWithNoFile && GetParam() != Route::kBehindWithNoFile;
  }
  // Runs `produce` on a new file, and returns a reader that `listen` has subscribed and that has every step
  // waiting for it. Further steps may follow them.
  Id deliver(const std::function<void(hid_t reader)>& listen, const std::function<void(hid_t file)>& produce);
  Id deliver(const std::vector<const char*>& paths, const std::function<void(hid_t file)>& produce);
  void TearDown() override;

  Id writer_;
};

std::string route_name(const ::testing::TestParamInfo<Route>& test);

#define ON_EVERY_ROUTE(suite)                                                                      \
  INSTANTIATE_TEST_SUITE_P(, suite,                                                                \
                           ::testing::Values(Route::kLive, Route::kLiveWithNoFile, Route::kBehind, \
                                             Route::kBehindWithNoFile, Route::kReplayed),          \
                           route_name)

}  // namespace volstream::testing
