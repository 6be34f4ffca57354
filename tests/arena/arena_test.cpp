#include <fcntl.h>
#include <gmock/gmock.h>
#include <sys/mman.h>

#include <random>

#include "arena/publisher.hpp"
#include "arena/reader.hpp"
#include "support/temporary_folder.hpp"

namespace volstream::testing {
namespace {

using arena::Message;
using arena::Reader;
using Result = Reader::Result;

constexpr Deadline kPatient = Deadline::never();

// The pieces of a step follow from its number alone, so a reader can check them.
std::vector<Bytes> pieces_of(std::uint64_t step, std::size_t largest) {
  std::minstd_rand random(step + 1);
  std::vector<Bytes> pieces(1 + random() % 4);
  for (Bytes& piece : pieces)
    piece.assign(1 + random() % (random() % 4 == 0 ? largest : 200), std::byte(random()));
  return pieces;
}

class Arena : public ::testing::Test {
 protected:
  void start(bool spills, std::uint64_t spill_bytes = 1 << 30) {
    rendezvous_.emplace(path_);
    publisher_.emplace(
        arena::Publisher::Settings{.proof_path = rendezvous_->path(),
                                   .arena_bytes = kArenaBytes,
                                   .next_step = 0,
                                   .spill_folder = spills ? std::optional(folder_.path()) : std::nullopt,
                                   .spill_bytes = spill_bytes,
                                   .schema = [] { return Bytes(100'000, std::byte{7}); }});
    rendezvous_->announce({.socket = publisher_->socket_name()}, std::nullopt);
  }

  [[nodiscard]] std::unique_ptr<Reader> subscribe() const {
    auto reader = Reader::connect(path_, arena::find_writer(path_).value());
    EXPECT_TRUE(reader->join(std::array{std::string("/x")}, true));
    return reader;
  }

  void publish(std::size_t count) {
    arena::Publisher& publisher = publisher_.value();
    for (; count > 0; --count, ++published_) {
      publisher.begin_step();
      Encoder descriptor;
      for (const Bytes& piece : pieces_of(published_, largest_)) {
        std::optional<std::uint64_t> offset;
        if (piece.size() % 2 == 0) {
          offset = publisher.append(piece);
        } else if (const auto room = publisher.extend(piece.size())) {
          copy_bytes(room->data, piece);
          offset = room->offset;
        }
        descriptor.varint(offset ? *offset + 1 : 0);
      }
      publisher.seal(descriptor.bytes());
      publisher.publish(published_);
      if (const auto goal = publisher.unmet_goal(); goal && waits_) publisher.wait_for(*goal, kPatient);
    }
  }

  // False if a piece is wrong, or is missing where `whole` is asked for.
  [[nodiscard]] bool holds_step(const Message& message, std::uint64_t step, bool whole = true) const {
    Decoder descriptor(message.descriptor());
    return std::ranges::all_of(pieces_of(step, largest_), [&](const Bytes& piece) {
      const std::uint64_t place = descriptor.varint();
      return place == 0 ? !whole : std::ranges::equal(message.at(place - 1, piece.size()), piece);
    });
  }

  void expect_steps(Reader& reader, std::uint64_t from, std::uint64_t to) const {
    Message message;
    for (std::uint64_t step = from; step < to; ++step) {
      ASSERT_EQ(reader.take(step, kPatient, message), Result::kTaken) << "step " << step;
      ASSERT_TRUE(holds_step(message, step)) << "step " << step;
    }
  }

  static constexpr std::uint64_t kArenaBytes = 1 << 20;
  TemporaryFolder folder_;
  std::string path_ = folder_ / "run.h5";
  std::optional<arena::Rendezvous> rendezvous_;
  std::optional<arena::Publisher> publisher_;
  std::uint64_t published_ = 0;
  std::size_t largest_ = 20'000;
  bool waits_ = true;
};

TEST_F(Arena, ConcurrentReadersGetEveryStepWhileHoldingSome) {
  start(true, 4 << 20);
  constexpr std::uint64_t kSteps = 6000;
  std::vector<std::jthread> readers;
  for (const std::size_t held : {1, 7, 200}) {
    readers.emplace_back([&, held, reader = std::shared_ptr(subscribe())] {
      std::vector<Message> messages(held);
      for (std::uint64_t step = 0; step < kSteps; ++step) {
        Message& message = messages[step % held];
        ASSERT_TRUE(step < held || holds_step(message, step - held))
            << "a held step changed: " << step - held;
        ASSERT_EQ(reader->take(step, kPatient, message), Result::kTaken) << step;
      }
    });
  }
  publish(kSteps);
}

TEST_F(Arena, StepsAreSharedNotCopied) {
  start(true);
  const auto reader = subscribe();
  publish(1);
  Message message;
  ASSERT_EQ(reader->take(0, kPatient, message), Result::kTaken);
  EXPECT_TRUE(message.is_shared());
  const auto page = reinterpret_cast<std::uintptr_t>(message.descriptor().data()) / 4096 * 4096;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  EXPECT_NE(::mprotect(reinterpret_cast<void*>(page), 4096, PROT_READ | PROT_WRITE), 0);
}

TEST_F(Arena, AnIdleReaderCatchesUpFromTheSpillAndRejoins) {
  start(true);
  const auto reader = subscribe();
  for (int round = 0; round < 2; ++round) {
    const std::uint64_t from = published_;
    publish(6000);  // more than the ring's slots and the arena's bytes
    expect_steps(*reader, from, published_);
  }
  publish(1);
  Message message;
  ASSERT_EQ(reader->take(published_ - 1, kPatient, message), Result::kTaken);
  EXPECT_TRUE(message.is_shared());
}

TEST_F(Arena, StepsLargerThanTheArenaStillArrive) {
  largest_ = 3 * kArenaBytes;
  start(true);
  const auto reader = subscribe();
  publish(40);
  expect_steps(*reader, 0, 40);
}

TEST_F(Arena, WithAFileOldStepsAreAbsentAndNeverWrong) {
  largest_ = kArenaBytes / 2;
  start(false);
  const auto reader = subscribe();
  publish(200);
  Message message;
  EXPECT_EQ(reader->take(0, kPatient, message), Result::kAbsent);
  for (std::uint64_t step = 1; step < 200; ++step) {
    EXPECT_TRUE(reader->take(step, kPatient, message) == Result::kAbsent || holds_step(message, step, false));
  }
  EXPECT_EQ(reader->take(200, Deadline::now(), message), Result::kTimeout);
}

TEST_F(Arena, AFullSpillMakesTheWriterWaitUntilItIsReadOrTheReaderLeaves) {
  waits_ = false;
  start(true, 2 << 20);
  auto reader = subscribe();
  publish(2000);
  const auto goal = publisher_->unmet_goal();
  ASSERT_TRUE(goal);
  EXPECT_FALSE(publisher_->wait_for(*goal, Deadline::now()));
  expect_steps(*reader, 0, 2000);
  EXPECT_TRUE(publisher_->wait_for(*goal, kPatient));
  publish(2000);
  const auto next_goal = publisher_->unmet_goal();
  ASSERT_TRUE(next_goal);
  reader.reset();
  EXPECT_TRUE(publisher_->wait_for(*next_goal, kPatient));
}

TEST_F(Arena, BlockWaitsOnlyForReadersThatAcknowledge) {
  waits_ = false;
  start(true);
  publisher_->set_policy(arena::Policy::kBlock, 2);
  const auto reader = subscribe();
  publish(5);
  EXPECT_FALSE(publisher_->unmet_goal());
  reader->acknowledge(2);
  EXPECT_TRUE(publisher_->unmet_goal());
  reader->acknowledge(3);
  EXPECT_FALSE(publisher_->unmet_goal());
}

TEST_F(Arena, AMessageOutlivesItsReaderAndTheWriter) {
  start(true);
  Message message;
  {
    const auto reader = subscribe();
    publish(1);
    ASSERT_EQ(reader->take(0, kPatient, message), Result::kTaken);
  }
  const auto other = subscribe();
  publish(3000);
  publisher_.reset();
  EXPECT_TRUE(holds_step(message, 0));
}

TEST_F(Arena, TheEndFollowsTheLastStepAndSaysWhetherItWasClean) {
  for (const bool clean : {true, false}) {
    published_ = 0;
    start(true);
    const auto reader = subscribe();
    publish(3);
    if (clean) publisher_->close();
    publisher_.reset();
    rendezvous_.reset();
    expect_steps(*reader, 0, 3);
    Message message;
    EXPECT_EQ(reader->take(3, kPatient, message), Result::kEnded);
    EXPECT_EQ(reader->writer_closed(), clean);
    EXPECT_FALSE(arena::find_writer(path_));
  }
}

TEST_F(Arena, AReaderThatJoinsInsideAStepIsCapturedFromTheNext) {
  start(true);
  publish(2);
  publisher_->begin_step();
  const auto reader = Reader::connect(path_, arena::find_writer(path_).value());
  const auto joined = reader->join({}, true).value();
  EXPECT_EQ(joined.next_step, 2U);
  EXPECT_EQ(joined.captured_step, 3U);
  EXPECT_EQ(joined.last_wall_time_ns, 1U);
  EXPECT_EQ(reader->schema(), Bytes(100'000, std::byte{7}));
}

TEST_F(Arena, AReaderMustShowThatItCanReadTheFile) {
  start(true);
  const auto answer_to = [&](const std::string& path, int flags) {
    const auto socket = arena::Socket::connect(publisher_->socket_name());
    const Fd proof(::open(path.c_str(), flags));
    socket.send(arena::Verb::kHello, std::array{std::byte{arena::kProtocolVersion}}, std::array{proof.get()});
    arena::Packet packet;
    while (socket.receive(packet) == arena::Socket::Result::kWouldBlock) socket.wait(false, kPatient);
    return packet.verb;
  };
  EXPECT_EQ(answer_to(rendezvous_->path(), O_RDONLY), arena::Verb::kWelcome);
  EXPECT_EQ(answer_to(rendezvous_->path(), O_PATH), arena::Verb::kRefused);
  EXPECT_EQ(answer_to(rendezvous_->path(), O_WRONLY), arena::Verb::kRefused);
  EXPECT_EQ(answer_to(folder_.path(), O_RDONLY), arena::Verb::kRefused);
}

TEST_F(Arena, ASecondWriterIsRefused) {
  start(true);
  EXPECT_THAT([&] { const arena::Rendezvous second(path_); },
              ::testing::ThrowsMessage<Error>(::testing::HasSubstr("another writer")));
  EXPECT_TRUE(arena::find_writer(path_));
}

}  // namespace
}  // namespace volstream::testing
