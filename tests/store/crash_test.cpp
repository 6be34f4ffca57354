// Kills, power cuts and failing disks, at every call that the store makes.
#include "store/model.hpp"
#include "store/ranks.hpp"
#include "support/simulated_disk.hpp"

namespace volstream::testing {
namespace {

using store::Sync;
using store::Writer;
using Call = SimulatedDisk::Call;

// Steps, aborts, checkpoints, a close and a reopening. `durable` follows the commits that were checkpointed.
template <class Writing = Writer>
void run_workload(Model& model, const store::Options& options, std::size_t& durable) {
  for (const auto mode : {Writer::Mode::kTruncate, Writer::Mode::kOpen}) {
    Writing writer(kPath, mode, options);
    for (int step = 0; step < 14; ++step) {
      for (int change = 0; change < 3; ++change) model.change(writer);
      if (step % 6 == 5) {
        writer.abort();
        model.roll_back();
        continue;
      }
      model.commit(writer, step % 5 != 2);
      if (step % 4 == 3) {
        writer.checkpoint();
        durable = model.commits.size();
      }
    }
    writer.close();
    durable = model.commits.size();
  }
}

// The same for a writer that writes through, and so cannot abort. Each session closes inside a step.
void run_through(Model& model, const store::Options& options, std::size_t& durable) {
  for (const auto mode : {Writer::Mode::kTruncate, Writer::Mode::kOpen}) {
    Writer writer(kPath, mode, options);
    for (int step = 0; step < 12; ++step) {
      if (step == (mode == Writer::Mode::kOpen ? 0 : 2)) writer.write_through();
      for (int change = 0; change < 3; ++change) model.change(writer);
      if (step == 11) break;
      model.commit(writer, step % 5 != 2);
      if (step % 4 == 3) writer.checkpoint();
    }
    model.roll_back();
    writer.close();
    durable = model.commits.size();
  }
}

using Workload = void (*)(Model&, const store::Options&, std::size_t&);

// What is wrong with a disk that a crash left, if anything. It must come back to a commit from `at_least` on.
std::string fault_after_crash(SimulatedDisk& disk, const Model& model, std::size_t at_least, Sync sync) try {
  store::Options options = small_options(disk);
  options.sync = sync;
  const Bytes as_found = disk.contents(kPath);
  std::optional<Bytes> read_only;
  if (const auto snapshot = open_snapshot(options)) {
    snapshot->seek_newest();
    if (snapshot->state().commits > 0) read_only = read_all(*snapshot);
  }
  if (!read_only) return at_least == 0 ? "" : "the history is gone";

  std::size_t commits = 0;
  std::size_t steps = 0;
  {
    Writer writer(kPath, Writer::Mode::kOpen, options);
    commits = writer.state().commits;
    steps = std::min<std::size_t>(writer.state().steps, model.steps.size());
    writer.close();
  }
  if (commits < at_least) return concat("only ", commits, " of ", at_least, " commits survived");
  const Bytes& expected =
      commits > model.commits.size() ? model.attempt.value() : model.commits.at(commits - 1);
  if (disk.contents(kPath) != expected) return concat("the file is not as at commit ", commits);
  if (*read_only != expected) return "a reader saw something other than what recovery gave";
  if (!options.mark->is_applied(as_found) && as_found != expected)
    return "an unmarked file was not up to date";
  const auto snapshot = open_snapshot(options);
  for (std::size_t step = 0; step < steps; ++step) {
    snapshot->seek_step(step);
    if (read_all(*snapshot) != model.steps[step]) return concat("step ", step, " has changed");
  }
  return "";
} catch (const std::exception& error) {
  return error.what();
}

// Cuts the power several times before every sync, and returns the first fault.
std::string first_fault_after_power_cuts(std::uint64_t seed, Sync sync,
                                         std::function<bool(const std::string&)> ignore_sync = {},
                                         Workload workload = run_workload<>) {
  SimulatedDisk disk;
  store::Options options = small_options(disk);
  options.sync = sync;
  Model model(seed, 20'000);
  std::mt19937_64 random(seed);
  std::size_t durable = 0;
  std::string fault;
  disk.ignore_sync = std::move(ignore_sync);
  disk.before_call = [&](Call call, const std::string& path) {
    for (int cut = 0; cut < (call == Call::kSync ? 4 : 1) && fault.empty(); ++cut) {
      const std::size_t at_least = sync == Sync::kFull ? model.commits.size() : durable;
      fault = fault_after_crash(*disk.after_power_cut(random), model, at_least, sync);
      if (!fault.empty()) fault += concat(" (cut before a call on ", path, ", seed ", seed, ")");
    }
  };
  workload(model, options, durable);
  return fault;
}

class StoreCrash : public ::testing::TestWithParam<std::uint64_t> {};

TEST_P(StoreCrash, AKillAtAnyCallKeepsEveryCommit) {
  SimulatedDisk disk;
  Model model(GetParam(), 20'000);
  std::size_t durable = 0;
  disk.before_call = [&](Call, const std::string& path) {
    EXPECT_EQ(fault_after_crash(*disk.after_kill(), model, model.commits.size(), Sync::kNormal), "") << path;
  };
  run_workload(model, small_options(disk), durable);
}

TEST_P(StoreCrash, APowerCutKeepsEveryCheckpoint) {
  EXPECT_EQ(first_fault_after_power_cuts(GetParam(), Sync::kNormal), "");
}

TEST_P(StoreCrash, APowerCutKeepsEveryCommitWithFullSync) {
  EXPECT_EQ(first_fault_after_power_cuts(GetParam(), Sync::kFull), "");
}

TEST_P(StoreCrash, APowerCutKeepsAsMuchOfWhatRanksWrote) {
  const Sync sync = GetParam() % 2 == 0 ? Sync::kNormal : Sync::kFull;
  EXPECT_EQ(first_fault_after_power_cuts(GetParam(), sync, {}, run_workload<Ranks>), "");
}

TEST(StoreRanks, APowerCutIsNoticedIfLanesAreNotSynced) {
  const auto is_lane = [](const std::string& path) { return path.find(".ranks/") != std::string::npos; };
  EXPECT_NE(first_fault_after_power_cuts(1, Sync::kFull, is_lane, run_workload<Ranks>), "");
}

TEST_P(StoreCrash, EveryRankReadsWhatAnyHasWritten) {
  SimulatedDisk disk;
  Model model(GetParam(), 20'000);
  Ranks ranks(kPath, Writer::Mode::kTruncate, small_options(disk));
  for (int change = 1; change < 300; ++change) {
    model.change(ranks);
    ASSERT_TRUE(same_bytes(read_all(ranks, model.current.size()), model.current)) << change;
    if (change % 7 == 0) model.commit(ranks, true);
    if (change % 50 == 0) ranks.checkpoint();
  }
}

TEST_P(StoreCrash, RecoverySurvivesAKillOrAPowerCutOfItsOwn) {
  SimulatedDisk disk;
  Model model(GetParam(), 20'000);
  std::mt19937_64 random(GetParam());
  std::size_t durable = 0;
  disk.before_call = [&](Call, const std::string&) {
    if (durable == 0 || random() % 16 != 0) return;
    const auto crashed = random() % 2 == 0 ? disk.after_kill() : disk.after_power_cut(random);
    crashed->before_call = [&](Call, const std::string& path) {
      EXPECT_EQ(fault_after_crash(*crashed->after_kill(), model, durable, Sync::kNormal), "") << path;
      EXPECT_EQ(fault_after_crash(*crashed->after_power_cut(random), model, durable, Sync::kNormal), "")
          << path;
    };
    Writer(kPath, Writer::Mode::kOpen, small_options(*crashed)).close();
  };
  run_workload(model, small_options(disk), durable);
}

TEST_P(StoreCrash, SpaceThatIsPreparedAheadOfAppendsChangesNothing) {
  SimulatedDisk disk;
  Model model(GetParam());
  std::mt19937_64 random(GetParam());
  std::size_t durable = 0;
  int prepared = 0;
  disk.before_call = [&](Call, const std::string& path) {
    EXPECT_EQ(fault_after_crash(*disk.after_kill(), model, model.commits.size(), Sync::kNormal), "") << path;
    EXPECT_EQ(fault_after_crash(*disk.after_power_cut(random), model, durable, Sync::kNormal), "") << path;
  };
  Writer writer(kPath, Writer::Mode::kTruncate, small_options(disk));
  for (int step = 0; step < 40; ++step) {
    model.append(writer, 1000 + model.below(1000));
    model.append(writer, 1 + model.below(100));  // rides in the journal, and a checkpoint puts it in place
    prepared += int(disk.contents(kPath).size() > model.current.size());
    if (step % 7 == 6 && step > 20) {
      writer.abort();
      model.roll_back();
      continue;
    }
    model.commit(writer, true);
    if (step % 4 == 3) {
      writer.checkpoint();
      durable = model.commits.size();
    }
  }
  writer.close();
  EXPECT_GT(prepared, 5);
  EXPECT_TRUE(same_bytes(disk.contents(kPath), model.current));
}

TEST(StoreCrashes, RepeatExactly) {
  const auto disk_after_workload = [] {
    SimulatedDisk disk;
    Model model(1, 20'000);
    std::size_t durable = 0;
    run_workload(model, small_options(disk), durable);
    std::map<std::string, Bytes> files;
    for (const std::string& path : disk.paths()) files[path] = disk.contents(path);
    return files;
  };
  EXPECT_TRUE(disk_after_workload() == disk_after_workload());
}

// With the last two, a writer is killed between marking the file and syncing it.
INSTANTIATE_TEST_SUITE_P(Seeds, StoreCrash, ::testing::Values<std::uint64_t>(1, 2, 3, 4, 20, 116));

class WriteThroughCrash : public ::testing::TestWithParam<std::uint64_t> {};

TEST_P(WriteThroughCrash, AKillAtAnyCallKeepsEveryCommitAndNothingMore) {
  SimulatedDisk disk;
  Model model(GetParam(), 20'000);
  std::size_t durable = 0;
  disk.before_call = [&](Call, const std::string& path) {
    EXPECT_EQ(fault_after_crash(*disk.after_kill(), model, model.commits.size(), Sync::kNormal), "") << path;
  };
  run_through(model, small_options(disk), durable);
}

TEST_P(WriteThroughCrash, APowerCutKeepsEveryCommitWithFullSync) {
  EXPECT_EQ(first_fault_after_power_cuts(GetParam(), Sync::kFull, {}, run_through), "");
}

TEST_P(WriteThroughCrash, RecoverySurvivesAKillOrAPowerCutOfItsOwn) {
  SimulatedDisk disk;
  store::Options options = small_options(disk);
  options.sync = Sync::kFull;
  Model model(GetParam(), 20'000);
  std::mt19937_64 random(GetParam());
  std::size_t durable = 0;
  disk.before_call = [&](Call, const std::string&) {
    const std::size_t commits = model.commits.size();
    if (commits == 0 || random() % 32 != 0) return;
    const auto crashed = random() % 2 == 0 ? disk.after_kill() : disk.after_power_cut(random);
    crashed->before_call = [&](Call, const std::string& path) {
      EXPECT_EQ(fault_after_crash(*crashed->after_kill(), model, commits, Sync::kFull), "") << path;
      EXPECT_EQ(fault_after_crash(*crashed->after_power_cut(random), model, commits, Sync::kFull), "")
          << path;
    };
    Writer(kPath, Writer::Mode::kOpen, small_options(*crashed)).close();
  };
  run_through(model, options, durable);
}

TEST_P(WriteThroughCrash, WithoutFullSyncRecoverySaysSoIfAPowerCutDidHarm) {
  SimulatedDisk disk;
  Model model(GetParam(), 20'000);
  std::mt19937_64 random(GetParam());
  Writer writer(kPath, Writer::Mode::kTruncate, small_options(disk));
  int harmed = 0;
  int whole = 0;
  for (int step = 0; step < 40; ++step) {
    for (int change = 0; change < 3; ++change) model.change(writer);
    model.commit(writer, true);
    writer.write_through();
    if (step % 4 == 3) writer.checkpoint();

    const auto crashed = disk.after_power_cut(random);
    store::Options rebooted = small_options(*crashed);
    ++rebooted.host;
    rebooted.longest_silence = {};
    ::testing::internal::CaptureStderr();
    Writer recovered(kPath, Writer::Mode::kOpen, rebooted);
    const bool warned =
        ::testing::internal::GetCapturedStderr().find("parts of later steps") != std::string::npos;
    const std::size_t steps = recovered.state().steps;
    recovered.close();
    ++(warned ? harmed : whole);
    if (warned) {
      EXPECT_EQ(open_snapshot(rebooted)->first_step(), steps);
    } else {
      EXPECT_TRUE(same_bytes(crashed->contents(kPath), model.steps.at(steps - 1))) << step;
      expect_history(*open_snapshot(rebooted), model, steps);
    }
  }
  EXPECT_GT(harmed, 0);
  EXPECT_GT(whole, 0);
}

INSTANTIATE_TEST_SUITE_P(Seeds, WriteThroughCrash, ::testing::Range<std::uint64_t>(1, 1 + seeds_or(3)));

TEST(WriteThroughCrashes, AreCaughtIfTheUndoIsNotSynced) {
  for (const std::string suffix : {".undo", ".undo-data"}) {
    const auto ignored = [&](const std::string& path) { return path.ends_with(suffix); };
    EXPECT_NE(first_fault_after_power_cuts(1, Sync::kFull, ignored, run_through), "") << suffix;
  }
}

// The power-cut test must be able to fail: without the syncs of any one kind of file, it does.
class MissingSync : public ::testing::TestWithParam<std::string> {};

TEST_P(MissingSync, IsCaughtByThePowerCutTest) {
  const auto ignored = [&](const std::string& path) { return path.ends_with(GetParam()); };
  std::string fault;
  for (std::uint64_t seed = 1; seed < 5 && fault.empty(); ++seed) {
    fault = first_fault_after_power_cuts(seed, Sync::kNormal, ignored);
  }
  EXPECT_NE(fault, "");
}

INSTANTIATE_TEST_SUITE_P(Files, MissingSync,
                         ::testing::Values("run.h5", ".log", ".log-data", ".undo", ".undo-data", "head.0",
                                           "head.1", ".steps", "/"));

// From its `failing_call`th on, the disk refuses calls until the failure has been reported. False if the run
// made fewer calls than that.
bool survives_failure(std::size_t failing_call, int error_number, Workload workload) {
  SimulatedDisk disk;
  const store::Options options = small_options(disk);
  Model model(3, 20'000);
  std::size_t calls = 0;
  bool failed = false;
  disk.before_call = [&](Call call, const std::string& path) {
    const bool needs_space = call == Call::kWrite || call == Call::kCreate;
    if ((error_number == EIO || needs_space) && ++calls >= failing_call) {
      failed = true;
      fail_system(error_number, "cannot write ", path);
    }
  };
  try {
    std::size_t durable = 0;
    workload(model, options, durable);
    EXPECT_FALSE(failed) << "the failure was never reported";
    return false;
  } catch (const Error& error) {
    EXPECT_EQ(error.error_number(), error_number) << error.what();
  }
  disk.before_call = nullptr;
  EXPECT_EQ(fault_after_crash(*disk.after_kill(), model, model.commits.size(), Sync::kNormal), "");
  return true;
}

TEST(StoreFailure, AFullDiskOrAnIoErrorAtAnyCallIsReportedAndLosesNoCommit) {
  for (const auto& [error_number, workload] :
       {std::pair<int, Workload>{ENOSPC, run_workload}, {EIO, run_workload}, {ENOSPC, run_through}}) {
    std::size_t failing_call = 1;
    for (;; ++failing_call) {
      SCOPED_TRACE(concat("errno ", error_number, " from call ", failing_call));
      if (!survives_failure(failing_call, error_number, workload)) break;
    }
    EXPECT_GT(failing_call, 100U);
  }
}

TEST(StoreFailure, AWriterThatWritesThroughClosesAtItsLastCommitAfterAFailure) {
  for (std::size_t failing_call = 1; failing_call < 60; ++failing_call) {
    SimulatedDisk disk;
    const store::Options options = small_options(disk);
    Model model(2, 20'000);
    Writer writer(kPath, Writer::Mode::kTruncate, options);
    model.change(writer);
    model.commit(writer, true);
    writer.write_through();
    std::size_t calls = 0;
    disk.before_call = [&](Call, const std::string& path) {
      if (++calls >= failing_call) fail_system(ENOSPC, path);
    };
    const auto write_on = [&] {
      for (;;) {
        for (int change = 0; change < 3; ++change) model.change(writer);
        model.commit(writer, true);
      }
    };
    EXPECT_THROW(write_on(), Error);
    disk.before_call = nullptr;
    EXPECT_THROW(writer.abort(), Error);
    writer.close();
    ASSERT_TRUE(same_bytes(disk.contents(kPath), model.commits.back())) << failing_call;
    expect_history(*open_snapshot(options), model, model.steps.size());
  }
}

TEST(StoreFailure, AJournalThatLostAHeadIsSetAsideRatherThanDeleted) {
  SimulatedDisk disk;
  Model model(3, 20'000);
  std::size_t durable = 0;
  run_workload(model, small_options(disk), durable);
  disk.remove(kPath + ".steps/head.0");
  const std::size_t files = disk.paths().size();
  Writer writer(kPath, Writer::Mode::kOpen, small_options(disk));
  writer.commit();
  const auto is_aside = [](const std::string& path) { return path.find(".stale-") != std::string::npos; };
  EXPECT_EQ(std::size_t(std::ranges::count_if(disk.paths(), is_aside)), files - 1);
}

TEST(StoreFailure, WritingGoesOnAfterAnAbortOnceThereIsSpace) {
  SimulatedDisk disk;
  const store::Options options = small_options(disk);
  Model model(5, 20'000);
  std::mt19937_64 random(5);
  disk.before_call = [&](Call call, const std::string& path) {
    if ((call == Call::kWrite || call == Call::kCreate) && random() % 12 == 0) fail_system(ENOSPC, path);
  };
  Writer writer(kPath, Writer::Mode::kTruncate, options);
  int failures = 0;
  while (model.steps.size() < 150) {
    try {
      for (int change = 0; change < 3; ++change) model.change(writer);
      model.commit(writer, true);
      if (model.steps.size() % 4 == 0) writer.checkpoint();
    } catch (const Error&) {
      ++failures;
      writer.abort();
      model.roll_back();
    }
  }
  disk.before_call = nullptr;
  writer.close();
  EXPECT_GT(failures, 20);
  EXPECT_TRUE(same_bytes(disk.contents(kPath), model.commits.back()));
  expect_history(*open_snapshot(options), model, model.steps.size());
}

}  // namespace
}  // namespace volstream::testing
