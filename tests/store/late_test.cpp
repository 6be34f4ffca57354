// A reader on another host, to which the writer's writes become visible late and out of order.
#include "store/model.hpp"
#include "store/presence.hpp"
#include "support/simulated_disk.hpp"

namespace volstream::testing {
namespace {

using store::Access;
using store::Writer;
using store::WriterState;
using namespace std::chrono_literals;

// The writer's disk, the view that another host has of it, and their clock.
class TwoHosts {
 public:
  // Files whose names end in `suffix` lag far behind the others.
  TwoHosts(std::uint64_t seed, std::string suffix) : slow(std::move(suffix)), random_(seed) {
    writing.now_ns = reading.now_ns = [this] { return now_ns; };
    reading.host = writing.host + 1;
    reading.sleep = [this](auto) {
      now_ns += 10'000'000;
      ++waits;
      if (flows) let_through(30);
    };
  }

  // Each entry, size and page that the view lacks appears with a chance of `percent`. A size that comes
  // before its pages leaves zeros.
  void let_through(std::uint64_t percent) {
    constexpr std::uint64_t kPage = 512;
    view.make_folder(store::journal_path(kPath), {});
    const auto happens = [&](const std::string& path) {
      return percent == 100 || random_() % (path.ends_with(slow) ? 1000 : 100) < percent;
    };
    for (const std::string& path : view.paths()) {
      if (!disk.open(path, Access::kRead, nullptr) && happens(path)) view.remove(path);
    }
    for (const std::string& path : disk.paths()) {
      const auto file = view.open(path, happens(path) ? Access::kCreate : Access::kWrite, nullptr);
      if (!file) continue;
      const Bytes truth = disk.contents(path);
      if (file->status().size != truth.size() && happens(path)) file->resize(truth.size());
      const Bytes seen = view.contents(path);
      const Range both{0, std::min(seen.size(), truth.size())};
      for (std::uint64_t at = 0; at < both.end; at += kPage) {
        const ByteSpan page = slice(ByteSpan(truth), 0, both & Range::at(at, kPage));
        if (std::memcmp(page.data(), &seen[at], page.size()) != 0 && happens(path)) file->write(at, page);
      }
      file->sync();  // so that it keeps no list of changes
    }
  }

  void add_step(Model& model, Writer& writer) {
    for (int change = 0; change < 3; ++change) model.change(writer);
    model.commit(writer, true);
    now_ns += 1'000'000;
  }

  SimulatedDisk disk;
  SimulatedDisk view;
  store::Options writing = small_options(disk);
  store::Options reading = small_options(view);
  std::string slow;
  std::uint64_t now_ns = std::uint64_t{1} << 60U;
  bool flows = true;
  int waits = 0;

 private:
  std::mt19937_64 random_;
};

// An open may report that the journal is not there, and is then tried again.
std::unique_ptr<store::Snapshot> open_when_visible(TwoHosts& hosts) {
  for (;; hosts.let_through(30)) {
    try {
      if (auto snapshot = open_snapshot(hosts.reading)) return snapshot;
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged) throw;
    }
  }
}

const Bytes& expected_at(const store::Snapshot& snapshot, const Model& model) {
  static const Bytes none;
  return snapshot.state().commits == 0 ? none : model.commits.at(snapshot.state().commits - 1);
}

struct Lateness {
  std::string slow;
  bool through;
};

class LateWrites : public ::testing::TestWithParam<Lateness> {};

TEST_P(LateWrites, NeverGiveWrongBytesAndLoseNoStep) {
  for (std::uint64_t seed = 1; seed <= seeds_or(2); ++seed) {
    SCOPED_TRACE(concat("seed ", seed));
    TwoHosts hosts(seed, GetParam().slow);
    hosts.writing.segment_log_bytes = 8000;
    hosts.reading.replayed_segments = 1 + seed % 3;
    Model model(seed, 8000);
    Writer writer(kPath, Writer::Mode::kExclusive, hosts.writing);
    hosts.add_step(model, writer);
    if (GetParam().through) writer.write_through();
    const auto follower = open_when_visible(hosts);
    const auto newest = follower->sibling();
    std::unique_ptr<store::Snapshot> held;

    for (int step = 1; step < 60; ++step) {
      hosts.add_step(model, writer);
      model.change(writer);  // of the open step
      if (step % 3 == 0) writer.checkpoint();
      hosts.let_through(60);
      ASSERT_EQ(follower->writer_state(), WriterState::kLive);
      const std::uint64_t before = newest->state().commits;
      newest->seek_newest();
      ASSERT_GE(newest->state().commits, before);
      if (step % 2 == 0) {
        ASSERT_TRUE(same_bytes(read_all(*newest), expected_at(*newest, model))) << step;
      }
      if (step % 5 == 0 && follower->next() != nullptr) {
        ASSERT_TRUE(same_bytes(read_all(*follower), expected_at(*follower, model))) << step;
      }
      if (step % 7 == 0) {
        if (held) {
          ASSERT_TRUE(same_bytes(read_all(*held), expected_at(*held, model))) << step;
        }
        held = open_when_visible(hosts);
        held->seek_newest();
      }
    }
    writer.close();
    while (newest->writer_state() == WriterState::kLive) hosts.let_through(30);
    EXPECT_EQ(newest->writer_state(), WriterState::kClosed);
    newest->seek_newest();
    EXPECT_EQ(newest->state().steps, model.steps.size());
    EXPECT_TRUE(same_bytes(read_all(*newest), model.steps.back()));
    for (std::size_t step = 0; step < model.steps.size(); step += 7) {
      follower->seek_step(step);
      ASSERT_TRUE(same_bytes(read_all(*follower), model.steps[step])) << step;
    }
    EXPECT_GT(hosts.waits, 0);
  }
}

std::vector<Lateness> each_kind_of_file() {
  std::vector<Lateness> all;
  for (const char* slow : {"run.h5", ".log", ".log-data", ".undo", ".undo-data", "head.0", "head.1"}) {
    for (const bool through : {false, true}) all.push_back({slow, through});
  }
  return all;
}

INSTANTIATE_TEST_SUITE_P(Slow, LateWrites, ::testing::ValuesIn(each_kind_of_file()),
                         [](const auto& test) { return std::to_string(test.index); });

// The simulation must be able to mislead: a reader that takes the view for the disk is.
TEST(LateWrite, MisleadsAReaderThatTrustsTheOrder) {
  TwoHosts hosts(1, "run.h5");
  Model model(1, 8000);
  Writer writer(kPath, Writer::Mode::kExclusive, hosts.writing);
  hosts.add_step(model, writer);
  hosts.let_through(100);
  store::Folder folder(kPath, hosts.reading);
  const auto file = hosts.view.open(kPath, Access::kRead, nullptr);
  for (int step = 0; step < 20; ++step) hosts.add_step(model, writer);
  writer.checkpoint();
  for (int round = 0; round < 3; ++round) hosts.let_through(99);
  const store::Head head = store::HeadFiles::open(folder, Access::kRead)->read().value();
  store::Overlay overlay(folder, *file);
  overlay.set_header(head.checkpoint.header);
  Bytes trusted(head.applied.size);
  overlay.read(head.applied, 0, trusted);
  EXPECT_FALSE(same_bytes(trusted, model.commits.at(head.applied.commits - 1)));
}

class LateWriteTest : public ::testing::Test {
 protected:
  LateWriteTest() {
    for (int step = 0; step < 10; ++step) hosts_.add_step(model_, *writer_);
    writer_->checkpoint();
    hosts_.let_through(100);
  }

  // Adds a step of which only the journal is visible.
  void withhold_data() {
    const Bytes before = hosts_.view.contents(kPath);
    model_.append(*writer_, 5000);
    model_.commit(*writer_, true);
    hosts_.let_through(100);
    hosts_.view.set_contents(kPath, before);
    hosts_.flows = false;
  }

  TwoHosts hosts_{1, "none"};
  Model model_{1, 8000};
  std::unique_ptr<Writer> writer_ = std::make_unique<Writer>(kPath, Writer::Mode::kExclusive, hosts_.writing);
};

TEST_F(LateWriteTest, DataThatNeverComesIsReportedAfterTheLongestSilence) {
  withhold_data();
  const auto snapshot = open_snapshot(hosts_.reading);
  snapshot->seek_newest();
  const std::uint64_t began_ns = hosts_.now_ns;
  EXPECT_THROW(read_all(*snapshot), Error);
  EXPECT_NEAR(double(hosts_.now_ns - began_ns), 60e9, 1e9);
  hosts_.let_through(100);
  EXPECT_TRUE(same_bytes(read_all(*snapshot), model_.current));
}

TEST_F(LateWriteTest, AThreadThatMayNotWaitIsToldThatItWouldHave) {
  withhold_data();
  const auto snapshot = open_snapshot(hosts_.reading);
  snapshot->seek_newest();
  const store::NoWaiting no_waiting;
  EXPECT_THROW(read_all(*snapshot), Error);
  EXPECT_TRUE(no_waiting.was_late());
  EXPECT_EQ(hosts_.waits, 0);
}

TEST_F(LateWriteTest, AWriterThatFallsSilentCountsAsCrashedUntilItGoesOn) {
  const auto snapshot = open_snapshot(hosts_.reading);
  hosts_.now_ns += std::chrono::nanoseconds(59s).count();
  EXPECT_EQ(snapshot->writer_state(), WriterState::kLive);
  hosts_.now_ns += std::chrono::nanoseconds(2s).count();
  EXPECT_EQ(snapshot->writer_state(), WriterState::kCrashed);
  hosts_.add_step(model_, *writer_);
  hosts_.let_through(100);
  EXPECT_EQ(snapshot->writer_state(), WriterState::kLive);
}

TEST_F(LateWriteTest, AReaderOfALongClosedFileIsNotMisledByItsNextWriter) {
  writer_->close();
  hosts_.let_through(100);
  hosts_.now_ns += std::chrono::nanoseconds(1h).count();
  const auto snapshot = open_snapshot(hosts_.reading);
  snapshot->seek_newest();
  const Bytes closed = model_.current;
  EXPECT_TRUE(same_bytes(read_all(*snapshot), closed));

  writer_.reset();
  Writer next(kPath, Writer::Mode::kOpen, hosts_.writing);
  for (int step = 0; step < 10; ++step) hosts_.add_step(model_, next);
  next.checkpoint();
  hosts_.view.set_contents(kPath, hosts_.disk.contents(kPath));
  try {
    EXPECT_TRUE(same_bytes(read_all(*snapshot), closed));
  } catch (const Error& error) {
    EXPECT_EQ(error.fault(), Fault::kDamaged);
  }
  hosts_.let_through(100);
  EXPECT_TRUE(same_bytes(read_all(*snapshot), closed));
}

TEST_F(LateWriteTest, AFileThatWasJustClosedIsWaitedFor) {
  const Bytes before = hosts_.view.contents(kPath);
  for (int step = 0; step < 10; ++step) hosts_.add_step(model_, *writer_);
  writer_->close();
  hosts_.let_through(100);
  // Its header and size are there, and its other pages are old.
  Bytes mixed = hosts_.view.contents(kPath);
  std::copy(before.begin() + 512, before.begin() + std::ptrdiff_t(std::min(before.size(), mixed.size())),
            mixed.begin() + 512);
  ASSERT_NE(mixed, model_.current);
  hosts_.view.set_contents(kPath, mixed);
  const auto snapshot = store::Snapshot::open(kPath, hosts_.reading, store::Snapshot::Identity::kQuick);
  snapshot->seek_newest();
  EXPECT_TRUE(same_bytes(read_all(*snapshot), model_.current));
}

TEST_F(LateWriteTest, ASecondWriterThatCannotSeeTheLockIsRefusedWhileTheFirstShowsLife) {
  hosts_.add_step(model_, *writer_);
  writer_->checkpoint();
  try {
    const Writer second(kPath, Writer::Mode::kOpen, hosts_.reading);
    FAIL();
  } catch (const Error& error) {
    EXPECT_EQ(error.error_number(), EAGAIN) << error.what();
  }
  hosts_.let_through(100);
  Writer heir(kPath, Writer::Mode::kOpen, hosts_.reading);
  heir.close();
  EXPECT_TRUE(same_bytes(hosts_.view.contents(kPath), model_.current));
}

TEST(LateWrite, StepsThatRetentionTookAreReportedAsGone) {
  for (const char* slow : {"run.h5", ".log", "head.0"}) {
    TwoHosts hosts(1, slow);
    hosts.writing.segment_log_bytes = 8000;
    hosts.writing.retention.max_steps = 6;
    Model model(1, 8000);
    Writer writer(kPath, Writer::Mode::kExclusive, hosts.writing);
    hosts.add_step(model, writer);
    const auto snapshot = open_when_visible(hosts);
    int read = 0;
    for (int step = 1; step < 80; ++step) {
      hosts.add_step(model, writer);
      writer.checkpoint();
      hosts.let_through(60);
      try {
        snapshot->seek_newest();
        ASSERT_TRUE(same_bytes(read_all(*snapshot), expected_at(*snapshot, model))) << slow << step;
        ++read;
      } catch (const Error& error) {
        EXPECT_EQ(error.fault(), Fault::kNotFound) << error.what();
      }
    }
    EXPECT_GT(read, 40) << slow;
    EXPECT_GT(snapshot->head().first_segment, 0U);
  }
}

TEST(LateWrite, AnIdleWriterKeepsGivingSignsOfLife) {
  SimulatedDisk disk;
  store::Options options = small_options(disk);
  options.checkpoint_interval = 0ms;
  options.longest_silence = 4ms;
  options.now_ns = wall_time_now_ns;
  Model model(1, 8000);
  Writer writer(kPath, Writer::Mode::kExclusive, options);
  model.change(writer);
  model.commit(writer, true);
  writer.checkpoint();
  const store::Folder folder(kPath, options);
  const auto heads = store::HeadFiles::open(folder, Access::kRead);
  const store::Head first = heads->read().value();
  ASSERT_TRUE(poll_until(Deadline::after_ms(60'000),
                         [&] { return heads->read().value().sequence > first.sequence + 2; }));
  const store::Head later = heads->read().value();
  EXPECT_TRUE(later.writer.is_open);
  EXPECT_GT(later.writer.seen_ns, first.writer.seen_ns);
}

}  // namespace
}  // namespace volstream::testing
