// One reader of a stream. It delivers steps in order, each from the arena if it is still there and else from
// the file, so falling behind and rejoining need no change of mode.
#pragma once

#include "subscriber/step_builder.hpp"

namespace volstream::subscriber {

using store::WriterState;

struct Options {
  bool acknowledge = false;  // each step as it is delivered
  bool latest = false;
  bool reopen = false;
  bool only_listens = false;  // the writer does not count it as a subscriber, or keep anything for it
  std::uint64_t shard = 0;
  std::uint64_t shards = 1;
  Subscriptions::Adapt adapt;
  // The first step for a reader that never subscribes. By default, the next one after attach().
  std::optional<std::uint64_t> listening_since;
};

// For one thread at a time. Calls that take a deadline may sleep, and so must not hold HDF5's lock.
class Subscriber {
 public:
  struct Notice {
    std::uint64_t step = 0;
    std::uint64_t wall_time_ns = 0;
  };

  // Waits for the stream to appear, in one call or several. Nothing else may be called before this is true.
  Subscriber(const std::string& path, Options options);
  bool attach(const Deadline& deadline);

  void subscribe(std::vector<Subscription> subscriptions, std::optional<std::uint64_t> from_step);
  // Throws if a selection cannot apply to a path that the schema, as last read, has.
  void check_selections(std::span<const Subscription> subscriptions) const;
  // Null restores the stored type.
  void set_type(const std::string& path, h5::TypePointer type);
  void set_predicate(const std::string& path, std::optional<Predicate> predicate);

  // True once the stream has a step, or never will.
  bool wait_for_first_step(const Deadline& deadline);
  // The steps committed so far, and what the newest holds.
  std::uint64_t steps();
  const h5::Schema& schema();
  // How many steps there were when that schema was read.
  [[nodiscard]] std::uint64_t schema_steps() const { return schema_ ? schema_->first : 0; }

  // True once next() has a step to try. Makes no HDF5 call, unless it has to open a new stream.
  bool wait(const Deadline& deadline);
  // Null on a timeout and at the end. If it throws, the same step is tried again.
  std::shared_ptr<Step> next(const Deadline& deadline);
  // All that the step from next() wrote, subscribed or not. Valid until that is freed, or the next call.
  [[nodiscard]] const manifest::Manifest& last_manifest() const { return builder_.manifest(); }
  void acknowledge(std::uint64_t step);

  // The last step before this reader joined a live stream, the first time that it is asked for.
  std::optional<Notice> take_late_notice();

  // The writer has gone, and every step has been delivered.
  [[nodiscard]] bool ended() const { return ended_; }
  // The same, after a look that neither waits nor joins.
  bool is_at_end() { return joined_ && !wait(Deadline::now()) && ended_; }
  WriterState state();
  [[nodiscard]] WriterState last_known_state() const { return last_state_; }
  // The next step that it will try to deliver.
  [[nodiscard]] std::uint64_t position() const { return cursor_; }
  [[nodiscard]] h5::TypeCache& types() { return types_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  void check_process() const;
  bool try_attach();
  WriterState find_state();
  // Tells the writer what is wanted, and the first time decides where delivery starts. Returns the first step
  // that the new patterns apply to.
  std::uint64_t join(std::span<const std::string> patterns, bool as_subscriber,
                     std::uint64_t from_step = arena::kNever);
  void move_to(std::uint64_t step);
  void skip_to(std::uint64_t step);
  void skip_ahead();
  void lose_writer();
  bool has_stored_step();
  bool try_reopen();
  std::shared_ptr<Step> try_step();
  const h5::Entry* find_entry(const std::string& path);

  std::string path_;
  Options options_;
  Origin origin_;
  h5::TypeCache types_;
  Subscriptions subscriptions_;
  StepBuilder builder_;
  std::shared_ptr<BufferPool> pool_;

  std::unique_ptr<arena::Reader> live_;
  std::unique_ptr<History> history_;
  bool from_first_ = false;  // the stream did not exist when it was asked for
  std::uint64_t steps_at_attach_ = 0;
  std::optional<WriterState> writer_end_;  // how the writer that we heard from went
  WriterState last_state_ = WriterState::kLive;
  std::uint64_t end_step_ = arena::kNever;
  std::uint64_t stored_steps_ = 0;

  bool joined_ = false;
  bool delivered_any_ = false;
  bool ended_ = false;
  std::uint64_t cursor_ = 0;
  std::uint64_t captured_step_ = 0;  // with no file, the first that has every subscribed path
  std::uint64_t missed_ = 0;
  std::optional<Notice> late_notice_;
  std::shared_ptr<Step> unbuilt_;  // taken from the arena, but not yet delivered
  std::optional<std::pair<std::uint64_t, h5::Schema>> schema_;
};

// An absolute path: "x" is "/x".
std::string normal_path(std::string_view path);

}  // namespace volstream::subscriber
