// The stream that is being viewed: how far it has got, and any of its steps.
#pragma once

#include "driver/driver.hpp"
#include "mirror.hpp"
#include "subscriber/subscriber.hpp"

namespace volstream::view {

struct Status {
  enum class Kind : std::uint8_t { kJournaled, kPlain, kNoFile };

  std::uint64_t run = 0;  // counts up each time that the stream is made anew
  Kind kind = Kind::kJournaled;
  store::WriterState state = store::WriterState::kLive;
  Range steps;  // that can be opened

  bool operator==(const Status&) const = default;
};

// For one thread at a time. It outlasts writers, and follows the stream when that is reopened or made anew.
class Source {
 public:
  // Throws if the stream has not appeared by the deadline.
  Source(std::string path, const Deadline& deadline);

  // Looks at the stream again, without waiting for a step.
  const Status& poll();
  [[nodiscard]] const Status& status() const { return status_; }
  // Leaves the writer alone until the next poll().
  void rest() { reader_.reset(); }

  // With no step, the newest commit. It is valid until the next call of any kind.
  const Moment& open(std::optional<std::uint64_t> step);
  // Has the next open() start afresh.
  void close();

 private:
  bool connect(const Deadline& deadline);
  void start_run();
  void take_steps();
  void note_manifest(ByteSpan bytes);

  std::string path_;
  Status status_;
  std::uint64_t stream_ = 0;
  std::unique_ptr<subscriber::Subscriber> reader_;
  std::optional<Mirror> mirror_;
  std::shared_ptr<store::View> view_;
  std::optional<driver::SnapshotFile> snapshot_;
  h5::Id plain_file_;
  std::optional<std::uint64_t> open_step_;
  Moment moment_;
};

}  // namespace volstream::view
