// Large writes are copied for subscribers while HDF5 makes them, and long streams thin HDF5's metadata cache.
#include "api/fixture.hpp"

namespace volstream::testing {
namespace {

using LargeSteps = ApiTest;

constexpr hsize_t kLargeElements = 1 << 20;

Ints acquire_only_block(hid_t reader) {
  const H5F_stream_step_t* step = nullptr;
  if (H5Facquire_step(reader, kPatienceMs, &step) < 0 || step->n_blocks != 1) return {};
  const auto* first = static_cast<const int*>(step->blocks[0].data);
  const std::size_t count = step->blocks[0].size / sizeof(int);
  Ints values(first, first + count);
  H5Frelease_step(step);
  return values;
}

TEST_F(LargeSteps, ArriveAsTheyWereWhenTheWriteReturned) {
  const Id file = create();
  const Id x = dataset(file, "x", {kLargeElements});
  ASSERT_OK(H5Fflush(file, H5F_SCOPE_LOCAL));
  const Id reader = subscriber({"/x"});
  std::uint64_t pushed = 0;
  for (const hsize_t count : {kLargeElements, kLargeElements, hsize_t{5}, kLargeElements, kLargeElements}) {
    const Ints expected = iota(count, int(pushed % 1000));
    Ints buffer = expected;
    in_step(file, [&] {
      write(x, buffer, box({kLargeElements}, {0}, {count}));
      std::ranges::fill(buffer, -1);
    });
    EXPECT_TRUE(acquire_only_block(reader) == expected);
    EXPECT_EQ(bytes_pushed(file), pushed += count * sizeof(int));
  }
}

TEST_F(LargeSteps, AWriteThatHdf5RefusesReadsNoBuffer) {
  const Id file = create();
  const Id x = dataset(file, "x", {kLargeElements});
  ASSERT_OK(H5Fflush(file, H5F_SCOPE_LOCAL));
  const Id reader = subscriber({"/x"});
  in_step(file, [&] { write(x, iota(kLargeElements)); });
  in_step(file, [&] {
    const int one = 1;
    const Id too_small = space({1});
    EXPECT_REFUSED(H5Dwrite(x, H5T_NATIVE_INT, too_small, H5S_ALL, H5P_DEFAULT, &one), "number of elements");
    write(x, iota(kLargeElements, 7));
  });
  EXPECT_TRUE(acquire_only_block(reader) == iota(kLargeElements));
  EXPECT_TRUE(acquire_only_block(reader) == iota(kLargeElements, 7));
}

TEST_F(LargeSteps, OldObjectsLeaveTheMetadataCacheAndItsSettingsStay) {
  constexpr int kSteps = 400;
  Id file = create();
  H5AC_cache_config_t chosen{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  ASSERT_OK(H5Fget_mdc_config(file, &chosen));
  chosen.set_initial_size = true;
  chosen.initial_size = chosen.min_size = 3 << 20;
  ASSERT_OK(H5Fset_mdc_config(file, &chosen));
  for (int step = 0; step < kSteps; ++step)
    in_step(file, [&] { write(dataset(file, std::to_string(step).c_str(), {1}), {step}); });

  int entries = 0;
  H5AC_cache_config_t found{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  ASSERT_OK(H5Fget_mdc_size(file, nullptr, nullptr, nullptr, &entries));
  ASSERT_OK(H5Fget_mdc_config(file, &found));
  EXPECT_LT(entries, kSteps * 3 / 4);
  const auto settings = [](const H5AC_cache_config_t& config) {
    return std::tuple(config.initial_size, config.min_size, config.max_size, config.incr_mode,
                      config.flash_incr_mode, config.decr_mode);
  };
  EXPECT_EQ(settings(found), settings(chosen));
  file.close();
  const Id stock = open_natively();
  for (int step = 0; step < kSteps; ++step) ASSERT_EQ(read(stock, std::to_string(step).c_str()), Ints{step});
}

}  // namespace
}  // namespace volstream::testing
