// Where a local subscriber's steps are: in the arenas of a live writer, in the file, or in both.
#pragma once

#include "subscriber/history.hpp"
#include "subscriber/subscriber.hpp"

namespace volstream::subscriber {

// For one thread at a time. It knows nothing of where its reader is.
class Source {
 public:
  // kRaced: a writer was coming or going, so another try may do better.
  enum class Attempt : std::uint8_t { kAttached, kAbsent, kRaced };

  // All three must outlive it.
  Source(const std::string& path, const Options& options, h5::TypeCache& types)
      : path_(path), options_(options), types_(types) {}

  // Only writer() may be called until this has succeeded. A try that fails keeps what was attached.
  Attempt try_attach();
  // True if a new writer has been reached, or the file has been made anew.
  bool try_reattach();
  // For a file with no journal that a writer has changed before it was read. The journal has it as step 0.
  bool follow_into_journal();

  // As the last try found it.
  [[nodiscard]] const std::optional<arena::Address>& writer() const { return writer_; }
  // Null if the writer has gone, or is on another host.
  [[nodiscard]] arena::Feed* live() const { return live_.get(); }
  // Null for a stream with no file.
  [[nodiscard]] History* history() const { return history_.get(); }
  // Differs once the stream has been made anew.
  [[nodiscard]] std::uint64_t id() const { return id_; }
  [[nodiscard]] bool is_made_anew() const { return history_ && !history_->is_current(); }

  std::uint64_t steps();
  // The same, but none of a later writer's, and with no look whether this one has gone.
  std::uint64_t steps_in_reach() { return std::min(live_ ? live_->next_step() : steps(), end_step_); }
  bool has_stored(std::uint64_t step);
  WriterState state();

  // For when live() has ended. With `keeps_arena`, go_back() can return to that.
  void lose_writer(bool keeps_arena);
  void go_back();
  // The stream has ended like this, whoever opens the file later.
  void end_as(WriterState state) { writer_end_ = writer_end_.value_or(state); }

 private:
  const std::string& path_;
  const Options& options_;
  h5::TypeCache& types_;

  std::optional<arena::Address> writer_;
  std::string socket_;  // of the writer that there was at the last try that succeeded
  std::uint64_t id_ = 0;
  std::unique_ptr<arena::Feed> live_;
  std::unique_ptr<arena::Feed> past_;
  std::unique_ptr<History> history_;
  std::optional<WriterState> writer_end_;
  std::uint64_t end_step_ = arena::kNever;
  std::uint64_t stored_steps_ = 0;
};

}  // namespace volstream::subscriber
