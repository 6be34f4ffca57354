// What the writer does for speed must change no byte, and must not swell the journal.
#include <atomic>

#include "store/model.hpp"
#include "support/simulated_disk.hpp"
#include "support/temporary_folder.hpp"

namespace volstream::testing {
namespace {

constexpr std::uint64_t kMiB = 1 << 20;

Bytes counting_words(std::size_t size, std::uint64_t first) {
  Bytes bytes(size);
  for (std::size_t at = 0; at < size; at += store::kWord) save(&bytes[at], ++first * 0x9E3779B97F4A7C15U);
  return bytes;
}

// What 64 MiB of writes of `size` are told. `pause_ns` passes for every 2 MiB.
std::vector<Range> runways_of(Range store::Runway::Ahead::* kind, std::uint64_t size, std::uint64_t stride,
                              std::uint64_t pause_ns, store::Sync sync = store::Sync::kNormal) {
  store::Options options;
  options.sync = sync;
  options.now_ns = [&, now_ns = std::uint64_t{1} << 60U]() mutable { return now_ns += pause_ns; };
  store::Runway runway(options);
  std::vector<Range> all;
  for (std::uint64_t write = 0; write < 64 * kMiB / size; ++write) {
    if (const Range ahead = runway.after(Range::at(write * stride, size)).*kind; !ahead.empty())
      all.push_back(ahead);
  }
  return all;
}

TEST(QuickWrites, OnlyThoseThatAreSteadyAndDenseArePreparedFor) {
  constexpr auto kPrepared = &store::Runway::Ahead::to_prepare;
  const std::vector<Range> runways = runways_of(kPrepared, kMiB, kMiB, 10'000'000);
  ASSERT_FALSE(runways.empty());
  EXPECT_EQ(runways.front(), Range::at(18 * kMiB, 14 * kMiB));
  EXPECT_EQ(runways.back(), Range::at(66 * kMiB, 16 * kMiB));
  EXPECT_TRUE(runways_of(kPrepared, kMiB, 16 * kMiB, 10'000'000).empty());
  EXPECT_TRUE(runways_of(kPrepared, kMiB, kMiB, 2'000'000'000).empty());
  EXPECT_TRUE(runways_of(kPrepared, kMiB, kMiB, 1000).empty());
}

TEST(QuickWrites, TheZerosThatASyncSendsAreASmallShareOfTheData) {
  constexpr auto kPrepared = &store::Runway::Ahead::to_prepare;
  EXPECT_EQ(runways_of(kPrepared, kMiB, kMiB, 50'000'000).back().size(), 4 * kMiB);
  EXPECT_TRUE(runways_of(kPrepared, kMiB, kMiB, 200'000'000).empty());
  EXPECT_TRUE(runways_of(kPrepared, kMiB, kMiB, 10'000'000, store::Sync::kFull).empty());
}

TEST(QuickWrites, DenseOnesThatComeFlatOutHaveSpaceReservedInLargeStrides) {
  constexpr auto kReserved = &store::Runway::Ahead::to_reserve;
  const std::vector<Range> spaces = runways_of(kReserved, kMiB, kMiB, 1000);
  ASSERT_EQ(spaces.size(), 4U);
  EXPECT_EQ(spaces.back(), Range::at(64 * kMiB, 16 * kMiB));
  EXPECT_TRUE(runways_of(kReserved, kMiB, 16 * kMiB, 1000).empty());
  EXPECT_TRUE(runways_of(kReserved, kMiB, kMiB, 10'000'000).empty());
}

TEST(QuickWrites, OnlySmallOnesThatComeFlatOutArePadded) {
  constexpr auto kPadded = &store::Runway::Ahead::to_pad;
  const std::vector<Range> paddings = runways_of(kPadded, kMiB / 32, kMiB / 32, 1000);
  ASSERT_FALSE(paddings.empty());
  EXPECT_EQ(paddings.back(), Range::at(64 * kMiB, kMiB / 4));
  EXPECT_TRUE(runways_of(kPadded, kMiB / 32, kMiB / 32, 10'000'000).empty());
  EXPECT_TRUE(runways_of(kPadded, kMiB, kMiB, 1000).empty());
}

// With a clock that says that the writer is paced, and one that says that it runs flat out.
class QuickWritesAt : public ::testing::TestWithParam<std::uint64_t> {};
INSTANTIATE_TEST_SUITE_P(, QuickWritesAt, ::testing::Values(10'000'000, 1));

TEST_P(QuickWritesAt, PagesThatAreMadeAheadLeaveNoTrace) {
  constexpr std::size_t kBlockBytes = 96 << 10;
  constexpr std::uint64_t kSteps = 200;
  const TemporaryFolder folder;
  const std::string path = folder / "run.h5";
  std::atomic<std::uint64_t> now_ns = wall_time_now_ns();
  store::Options options = toy_options();
  options.now_ns = [&] { return now_ns += GetParam(); };
  store::Writer writer(path, store::Writer::Mode::kExclusive, options);
  Model model(1);
  model.change(writer);
  Bytes expected = model.current;
  const auto write = [&](std::uint64_t address, const Bytes& bytes) {
    writer.write(address, bytes);
    expected.resize(std::max(expected.size(), address + bytes.size()));
    copy_bytes(&expected[address], bytes);
  };
  const std::uint64_t start = expected.size();
  Bytes halfway;
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    if (step % 50 == 49) {
      writer.write(expected.size(), counting_words(kMiB, 1));
      writer.abort();
      EXPECT_LE(std::filesystem::file_size(path), expected.size());
    }
    write(expected.size(), counting_words(kBlockBytes, step << 20U));
    write(start, counting_words(kBlockBytes, step << 40U));
    writer.commit_step({});
    if (step == kSteps / 2) halfway = expected;
  }
  writer.close();

  ASSERT_EQ(std::filesystem::file_size(path), expected.size());
  const auto file = options.files->open(path, store::Access::kRead, nullptr);
  EXPECT_TRUE(same_bytes(read_all(*file, expected.size()), expected));
  const auto snapshot = open_snapshot(options, path);
  snapshot->seek_step(kSteps / 2);
  EXPECT_TRUE(same_bytes(read_all(*snapshot), halfway));
  std::uint64_t payload_bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator(store::journal_path(path)))
    payload_bytes += entry.path().extension() == ".log-data" ? entry.file_size() : 0;
  EXPECT_LE(payload_bytes, kSteps * kBlockBytes);
}

TEST(QuickWrites, AWindowThatSlidesOverZerosStoresOnlyItsRows) {
  constexpr std::size_t kRowBytes = 96;
  constexpr std::uint64_t kSteps = 500;
  const TemporaryFolder folder;
  const store::Options options = toy_options();
  store::Writer writer(folder / "run.h5", store::Writer::Mode::kExclusive, options);
  Model model(1);
  model.change(writer);
  Bytes expected = model.current;
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    Bytes window = counting_words(kRowBytes, step);
    const std::uint64_t address = expected.size();
    expected.insert(expected.end(), window.begin(), window.end());
    window.resize(64 << 10);
    writer.write(address, window);
    writer.commit_step({});
  }
  const auto snapshot = open_snapshot(options, folder / "run.h5");
  snapshot->seek_step(kSteps - 1);
  const Range zeros{expected.size(), snapshot->state().size};
  snapshot->state().walk(
      zeros, [](Range) {}, [](Range used) { ADD_FAILURE() << used.size() << " were stored"; });
  expected.resize(zeros.end);
  EXPECT_TRUE(same_bytes(read_all(*snapshot), expected));
}

TEST(QuickWrites, ABlockThatStopsChangingThroughoutIsComparedAgain) {
  store::RecentBlocks recent;
  Bytes file(1024);
  int reads = 0;
  const auto changed_bytes = [&](const Bytes& bytes) {
    std::uint64_t total = 0;
    const auto read = [&](MutableSpan out) { ++reads, copy_bytes(out.data(), file); };
    recent.compare(0, bytes, read, [&](Range part) {
      total += part.size();
      copy_bytes(&file[part.begin], slice(ByteSpan(bytes), 0, part));
    });
    EXPECT_EQ(file, bytes);
    return total;
  };
  for (std::uint64_t step = 0; step < 5; ++step) EXPECT_EQ(changed_bytes(counting_words(1024, step)), 1024U);
  EXPECT_EQ(reads, 1);
  Bytes bytes = file;
  EXPECT_EQ(changed_bytes(bytes), 0U);
  for (const std::size_t at : {0U, 512U, 1023U}) bytes[at] = ~bytes[at];
  EXPECT_EQ(changed_bytes(bytes), 3U);
  EXPECT_EQ(reads, 2);
}

TEST(QuickWrites, NoStepSyncsOnTheApplicationsThread) {
  SimulatedDisk disk;
  store::Options options = small_options(disk);
  options.checkpoint_interval = std::chrono::milliseconds(1);
  std::atomic<int> own_syncs = 0;
  disk.before_call = [&, own = std::this_thread::get_id()](SimulatedDisk::Call call, const std::string&) {
    own_syncs += int(call == SimulatedDisk::Call::kSync && std::this_thread::get_id() == own);
  };
  store::Writer writer(kPath, store::Writer::Mode::kExclusive, options);
  Model(1).change(writer);
  writer.commit_step({});
  const int syncs_to_open = own_syncs;
  ASSERT_GT(syncs_to_open, 0);
  const std::uint64_t start = writer.size();
  for (std::uint64_t step = 0; step < 100; ++step) {
    writer.write(writer.size() + 100, counting_words(1000, step));  // leaves a hole, which is soon forgotten
    writer.write(start + 100, counting_words(1000, step << 20U));
    writer.commit_step({});
  }
  EXPECT_GT(writer.state().segment, 5U);
  EXPECT_EQ(own_syncs, syncs_to_open);
}

// HDF5 appends a number as the start of a larger buffer, whose rest is zeros.
TEST(QuickWrites, TheHighBytesOfSmallNumbersAreNoHoles) {
  SimulatedDisk disk;
  store::Options options = small_options(disk);
  options.max_holes = 1000;
  store::Writer writer(kPath, store::Writer::Mode::kExclusive, options);
  Model(1).change(writer);
  writer.commit_step({});
  const std::size_t holes = writer.state().holes.size();
  const std::uint64_t start = writer.size();
  Bytes buffer(16 << 10);
  for (std::uint64_t number = 1; number <= 100; ++number) {
    save(buffer.data(), number);
    writer.write(start + number * sizeof number, buffer);
    writer.commit_step({});
  }
  EXPECT_LE(writer.state().holes.size(), holes + 2);
}

}  // namespace
}  // namespace volstream::testing
