// One reader of a stream, on the writer's host or on another. It delivers steps in order.
#pragma once

#include "store/snapshot.hpp"
#include "subscriber/step.hpp"

namespace volstream::subscriber {

using store::WriterState;

// No stream gets this far, and sums with it do not overflow.
inline constexpr std::uint64_t kMaxStep = arena::kNever / 8;

struct Options {
  bool acknowledge = false;  // each step as it is delivered
  bool latest = false;
  bool reopen = false;
  // The writer does not count it as a subscriber, or keep anything for it. Its steps list what they wrote.
  bool only_listens = false;
  bool from_first = false;  // the stream did not exist when it was asked for
  bool is_relayed = false;  // it stands in for a subscriber on another host
  std::uint64_t shard = 0;
  std::uint64_t shards = 1;
  std::string group;
  // Of an MPI job's ranks, those whose writes are delivered. Empty for all.
  std::vector<bool> ranks;
  Subscriptions::Adapt adapt;
  // The first step for a reader that never subscribes. By default, the next one after it has attached.
  std::optional<std::uint64_t> listening_since;
};

// How far a subscriber has got.
struct Place {
  std::uint64_t stream = 0;  // differs once the stream has been made anew
  std::uint64_t step = 0;    // the next that it will try to deliver
  std::uint64_t missed = 0;  // since the last that it delivered
  bool has_delivered = false;
  std::optional<std::uint64_t> unfinished;  // in a group, the step that it has
};

// For one thread at a time. Any call may sleep, and so must not hold HDF5's lock.
class Subscriber {
 public:
  struct Notice {
    std::uint64_t step = 0;
    std::uint64_t wall_time_ns = 0;
  };

  Subscriber(std::string path, Options options);
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  virtual ~Subscriber() = default;

  // It must come before anything is subscribed or waited for.
  void join_group(const std::string& name);
  // Returns the first step that the subscriptions apply to.
  virtual std::uint64_t subscribe(std::vector<Subscription> subscriptions,
                                  std::optional<std::uint64_t> from_step) = 0;
  // Throws if a selection cannot apply to a path that the schema, as last read, has.
  void check_selections(std::span<const Subscription> subscriptions) const;
  // Null restores the stored type.
  void set_type(const std::string& path, h5::TypePointer type);
  void set_predicate(const std::string& path, std::optional<Predicate> predicate);

  // True once the stream has a step, or never will.
  virtual bool wait_for_first_step(const Deadline& deadline);
  // The steps committed so far, and what the newest holds.
  virtual std::uint64_t steps() = 0;
  virtual const h5::Schema& schema() = 0;
  // How many steps there were when that schema was read.
  [[nodiscard]] std::uint64_t schema_steps() const { return schema_ ? schema_->first : 0; }

  // True once next() has a step to try. Makes no HDF5 call, unless it has to open a new stream.
  virtual bool wait(const Deadline& deadline) = 0;
  // Null on a timeout and at the end. If it throws, the same step is tried again.
  virtual std::shared_ptr<Step> next(const Deadline& deadline) = 0;
  virtual void acknowledge(std::uint64_t step) = 0;
  // Tells the group that the last step needs no other member. Waiting for another step does that too.
  virtual void finish() = 0;

  // The last step before this reader joined a live stream, the first time that it is asked for.
  virtual std::optional<Notice> take_late_notice() = 0;

  // The writer has gone, and every step has been delivered.
  [[nodiscard]] bool ended() const { return ended_; }
  // The same, after a look that neither waits nor joins.
  virtual bool is_at_end() = 0;
  virtual WriterState state() = 0;
  [[nodiscard]] WriterState last_known_state() const { return last_state_; }
  [[nodiscard]] const Place& place() const { return place_; }
  [[nodiscard]] bool has_joined() const { return joined_; }
  [[nodiscard]] const Options& options() const { return options_; }
  [[nodiscard]] h5::TypeCache& types() { return types_; }
  [[nodiscard]] const std::string& path() const { return path_; }

 protected:
  void check_process() const;
  // For steps that no later one follows, which could have counted them.
  void report_last_missed(std::uint64_t count) const;
  // Puts a subscription in place of the one that applied to its path.
  virtual void replace(Subscription subscription) = 0;

  std::string path_;
  Options options_;
  h5::TypeCache types_;
  Subscriptions subscriptions_;
  std::optional<std::pair<std::uint64_t, h5::Schema>> schema_;
  Place place_;
  WriterState last_state_ = WriterState::kLive;
  bool joined_ = false;
  bool ended_ = false;

 private:
  const h5::Entry* find_entry(const std::string& path);

  Origin origin_;
};

// An absolute path: "x" is "/x".
std::string normal_path(std::string_view path);

}  // namespace volstream::subscriber
