#include "store/model.hpp"

#include <atomic>
#include <thread>

#include "support/simulated_disk.hpp"
#include "support/temporary_folder.hpp"

namespace volstream::testing {
namespace {

using store::Writer;

// What other software reads of a file of `size` bytes, but for the header.
Bytes after_header(Bytes file, std::size_t size) {
  file.resize(size);
  return {file.begin() + ToyMark::kHeaderBytes, file.end()};
}

class StoreModel : public ::testing::TestWithParam<std::uint64_t> {};

// With `through`, most sessions come to write through.
void compare_with_model(std::uint64_t seed, bool through) {
  SimulatedDisk disk;
  const store::Options options = small_options(disk);
  Model model(seed);
  auto writer = std::make_unique<Writer>(kPath, Writer::Mode::kExclusive, options);
  model.change(*writer);
  model.commit(*writer, true);

  // Snapshots that stay open while checkpoints, closes and recoveries change the file under them.
  std::vector<std::pair<std::unique_ptr<store::Snapshot>, Bytes>> held;
  for (int round = 0; round < 400; ++round) {
    SCOPED_TRACE(concat("seed ", seed, ", round ", round));
    const std::uint64_t choice = model.below(100);
    if (choice < 60) {
      model.change(*writer);
      ASSERT_TRUE(same_bytes(read_all(*writer, writer->size()), model.current));
      if (writer->writes_through()) {
        ASSERT_TRUE(same_bytes(after_header(disk.contents(kPath), model.current.size()),
                               after_header(model.current, model.current.size())));
      }
    } else if (choice < 80) {
      model.commit(*writer, choice < 76);
      if (through && choice % 2 == 0) writer->write_through();
    } else if (choice < 85) {
      writer->checkpoint();
    } else if (choice < 88 && writer->writes_through()) {
      EXPECT_THROW(writer->abort(), Error);
    } else if (choice < 88) {
      writer->abort();
      model.roll_back();
    } else if (choice < 92) {
      model.roll_back();
      if (choice < 90) {
        writer->close();
        ASSERT_TRUE(same_bytes(disk.contents(kPath), model.current));
        // A new modification time makes the next open check the fingerprint.
        disk.set_contents(kPath, model.current);
      }
      writer.reset();
      writer = std::make_unique<Writer>(kPath, Writer::Mode::kOpen, options);
      ASSERT_EQ(writer->state().steps, model.steps.size());
    } else if (choice < 96) {
      auto snapshot = open_snapshot(options);
      if (choice < 94) {
        snapshot->seek_newest();
        held.emplace_back(std::move(snapshot), model.commits.back());
      } else {
        const std::size_t step = model.below(model.steps.size());
        snapshot->seek_step(step);
        held.emplace_back(std::move(snapshot), model.steps[step]);
      }
    } else {
      for (auto& [snapshot, expected] : held) ASSERT_TRUE(same_bytes(read_all(*snapshot), expected));
    }
  }
  expect_history(*open_snapshot(options), model, model.steps.size());
  writer->close();
  writer.reset();
  EXPECT_TRUE(same_bytes(disk.contents(kPath), model.commits.back()));
  expect_history(*open_snapshot(options), model, model.steps.size());
  for (auto& [snapshot, expected] : held) EXPECT_TRUE(same_bytes(read_all(*snapshot), expected));
}

TEST_P(StoreModel, EverySnapshotEqualsTheModel) { compare_with_model(GetParam(), false); }

INSTANTIATE_TEST_SUITE_P(Seeds, StoreModel, ::testing::Range<std::uint64_t>(1, 25));

class WriteThroughModel : public ::testing::TestWithParam<std::uint64_t> {};

TEST_P(WriteThroughModel, TheFileFollowsEveryWriteAndEverySnapshotEqualsTheModel) {
  compare_with_model(GetParam(), true);
}

INSTANTIATE_TEST_SUITE_P(Seeds, WriteThroughModel, ::testing::Range<std::uint64_t>(1, 1 + seeds_or(6)));

TEST(StoreModelLarge, WritesOfSeveralBlobsEqualTheModel) {
  const TemporaryFolder folder;
  const std::string path = folder / "run.h5";
  const store::Options options = small_options(store::posix_file_system());
  Model model(7, 2'500'000);
  Writer writer(path, Writer::Mode::kExclusive, options);
  for (int step = 0; step < 16; ++step) {
    for (int change = 0; change < 12; ++change) model.change(writer);
    model.commit(writer, true);
    if (step % 5 == 4) writer.checkpoint();
  }
  expect_history(*open_snapshot(options, path), model, model.steps.size());
}

// The reader's expectation comes from a second run of the same seed, so the threads share nothing but files.
void race_writer(bool through) {
  constexpr std::uint64_t kSeed = 99;
  constexpr std::size_t kSteps = 400;
  const auto run = [](Model& model, Writer& writer, std::size_t steps) {
    while (model.steps.size() < steps) {
      for (int change = 0; change < 3; ++change) model.change(writer);
      model.commit(writer, true);
    }
  };
  SimulatedDisk scratch;
  Model expected(kSeed, 20'000);
  Writer rehearsal(kPath, Writer::Mode::kExclusive, small_options(scratch));
  run(expected, rehearsal, kSteps);

  const TemporaryFolder folder;
  const std::string path = folder / "run.h5";
  store::Options options = small_options(store::posix_file_system());
  options.checkpoint_interval = std::chrono::milliseconds(0);
  options.sync = store::Sync::kOff;
  Model model(kSeed, 20'000);
  Writer writer(path, Writer::Mode::kExclusive, options);
  run(model, writer, 1);
  if (through) writer.write_through();

  std::atomic<std::size_t> checks = 0;
  const std::jthread reader([&](const std::stop_token& stop) {
    std::mt19937_64 random(kSeed);
    while (!stop.stop_requested()) {
      const auto snapshot = open_snapshot(options, path);
      snapshot->seek_newest();
      if (random() % 2 == 0) snapshot->seek_step(random() % snapshot->state().steps);
      for (int again = 0; again < 3; ++again) {
        EXPECT_TRUE(same_bytes(read_all(*snapshot), expected.steps.at(snapshot->state().steps - 1)));
      }
      ++checks;
      checks.notify_one();
    }
  });
  for (std::size_t steps = 2; steps <= kSteps; ++steps) {
    if (steps % 4 == 0) checks.wait(checks.load());
    run(model, writer, steps);
  }
  writer.close();
}

TEST(StoreModelLive, ReadersThatRaceCheckpointsSeeWholeSteps) { race_writer(false); }

TEST(StoreModelLive, ReadersThatRaceWritesThroughSeeWholeSteps) { race_writer(true); }

}  // namespace
}  // namespace volstream::testing
