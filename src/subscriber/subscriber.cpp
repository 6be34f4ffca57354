#include "subscriber/subscriber.hpp"

#include <filesystem>

#include "driver/medium.hpp"
#include "manifest/pattern.hpp"

namespace volstream::subscriber {
namespace {

using Result = arena::Reader::Result;

// How long a writer may take between claiming a path and having a file there, when that means recovering it.
constexpr std::uint64_t kStartingWriterMs = 10'000;
// No stream gets this far, and sums with it do not overflow.
constexpr std::uint64_t kMaxStep = arena::kNever / 8;

}  // namespace

std::string normal_path(std::string_view path) {
  if (path.empty()) fail(Fault::kArgument, "a path cannot be empty");
  return path.starts_with('/') ? std::string(path) : std::string("/").append(path);
}

Subscriber::Subscriber(const std::string& path, Options options)
    : path_(driver::real_path(path)),
      options_(std::move(options)),
      subscriptions_(options_.adapt),
      builder_(subscriptions_, types_),
      pool_(std::make_shared<BufferPool>()) {
  if (options_.shard >= options_.shards || options_.shards > kMaxStep) {
    fail(Fault::kArgument, "shard ", options_.shard, " of ", options_.shards,
         " does not exist; it must be below their number");
  }
}

void Subscriber::check_process() const {
  if (origin_.forked()) {
    fail(Fault::kForked, "this reader of '", path_,
         "' was opened before a fork and belongs to the parent; open a new one");
  }
}

bool Subscriber::try_attach() {
  const auto address = arena::find_writer(path_);
  if (address && address->socket.empty()) return false;
  auto live = address ? arena::Reader::connect(path_, *address) : nullptr;
  std::unique_ptr<History> history;
  if (!address || address->stored) {
    // A writer that started meanwhile may have been replacing what we looked at.
    const auto raced = [&] { return !address && arena::find_writer(path_); };
    try {
      history = History::open(path_, types_);
    } catch (const Error&) {
      if (!raced()) throw;
    }
    if (!history || raced()) return false;
  } else if (!live) {
    return false;
  }
  live_ = std::move(live);
  history_ = std::move(history);
  return true;
}

bool Subscriber::attach(const Deadline& deadline) {
  const Deadline starting = Deadline::after_ms(kStartingWriterMs);
  const auto attached = [&] {
    if (try_attach()) return true;
    from_first_ = from_first_ || !std::filesystem::exists(path_) || std::filesystem::is_empty(path_);
    return false;
  };
  if (!poll_until(deadline, attached)) {
    // A writer that is starting is as good as there.
    bool done = false;
    poll_until(starting, [&] { return (done = attached()) || !arena::find_writer(path_); });
    if (!done) return false;
  }
  state();
  steps_at_attach_ = options_.listening_since ? *options_.listening_since : steps();
  return true;
}

std::uint64_t Subscriber::steps() {
  if (live_ && (!history_ || !live_->writer_is_gone())) return live_->next_step();
  return history_ ? stored_steps_ = history_->steps() : end_step_;
}

WriterState Subscriber::state() {
  check_process();
  return last_state_ = find_state();
}

WriterState Subscriber::find_state() {
  if (live_ && !live_->writer_is_gone()) return WriterState::kLive;
  if (live_) return live_->writer_closed() ? WriterState::kClosed : WriterState::kCrashed;
  if (writer_end_ && (!options_.reopen || !history_)) return *writer_end_;
  return history_->writer_state();
}

std::uint64_t Subscriber::join(std::span<const std::string> patterns, bool as_subscriber,
                               std::uint64_t from_step) {
  if (live_ && options_.acknowledge) live_->acknowledge(0);
  const auto answer = live_ ? live_->join(patterns, as_subscriber, from_step) : std::nullopt;
  const auto joined = answer.value_or(arena::Reader::Joined{});
  const bool is_live = answer || (!live_ && history_ && history_->writer_state() == WriterState::kLive);
  // With no file, a step that had already begun lacks what was not yet wanted.
  std::uint64_t first = 0;
  if (!history_) {
    first = answer ? joined.captured_step : steps();
  } else if (is_live) {
    first = answer ? joined.next_step : steps();
  }
  if (std::exchange(joined_, true) || from_step != arena::kNever) return first;

  if (!history_) {
    skip_to(first);
    if (!from_first_) missed_ = 0;
  } else if (!is_live || from_first_) {
    first = 0;
    move_to(from_first_ ? 0 : history_->first_step());
  } else {
    // A reader that only listens for steps has done so since it opened the file.
    move_to(as_subscriber ? first : steps_at_attach_);
  }
  if (is_live && !from_first_ && cursor_ > 0) {
    if (history_) {
      late_notice_ = {cursor_ - 1, 0};
    } else if (joined.next_step > 0) {
      late_notice_ = {joined.next_step - 1, joined.last_wall_time_ns};
    }
  }
  return first;
}

std::optional<Subscriber::Notice> Subscriber::take_late_notice() {
  check_process();
  if (!joined_) join({}, false);
  auto notice = std::exchange(late_notice_, std::nullopt);
  if (notice && history_ && notice->step >= history_->first_step()) {
    std::pmr::monotonic_buffer_resource memory;
    manifest::Manifest heading;
    Decoder in(history_->seek(notice->step));
    heading.decode_heading(in, memory);
    notice->wall_time_ns = heading.wall_time_ns;
  }
  return notice;
}

void Subscriber::subscribe(std::vector<Subscription> subscriptions, std::optional<std::uint64_t> from_step) {
  check_process();
  std::vector<std::string> patterns;
  patterns.reserve(subscriptions.size());
  for (const Subscription& subscription : subscriptions) patterns.push_back(subscription.pattern);
  if (from_step) from_step = std::min(*from_step, kMaxStep);
  if (live_ && from_step) live_->advance(*from_step);
  const std::uint64_t first = captured_step_ =
      join(patterns, !options_.only_listens, from_step.value_or(arena::kNever));
  for (Subscription& subscription : subscriptions) {
    // With a file, a reader that has not started gets every path from its first step.
    subscription.from_step = history_ && !delivered_any_ && !subscriptions_.empty() ? 0 : first;
    subscriptions_.add(std::move(subscription));
  }
  if (!from_step) return;
  late_notice_.reset();
  unbuilt_.reset();
  ended_ = false;
  missed_ = 0;
  move_to(*from_step);
  subscriptions_.apply_from_start();
}

void Subscriber::check_selections(std::span<const Subscription> subscriptions) const {
  for (const Subscription& subscription : subscriptions) {
    if (!schema_ || !subscription.pattern.starts_with(manifest::kExactPath)) continue;
    if (const auto found = schema_->second.find(subscription.pattern.substr(1));
        found != schema_->second.end()) {
      subscription.selection.check(found->first, found->second.extent.dims, found->second.extent.max_dims);
    }
  }
}

const h5::Entry* Subscriber::find_entry(const std::string& path) {
  if (!schema_ || !schema_->second.contains(path)) schema();
  const auto found = schema_.value().second.find(path);
  return found == schema_.value().second.end() ? nullptr : &found->second;
}

void Subscriber::set_type(const std::string& path, h5::TypePointer type) {
  check_process();
  subscriptions_.refine(path, find_entry(path),
                        [&](Subscription& subscription) { subscription.type = std::move(type); });
}

void Subscriber::set_predicate(const std::string& path, std::optional<Predicate> predicate) {
  check_process();
  subscriptions_.refine(path, find_entry(path),
                        [&](Subscription& subscription) { subscription.predicate = predicate; });
}

bool Subscriber::wait_for_first_step(const Deadline& deadline) {
  check_process();
  // A reader that has not joined is not woken.
  return poll_until(deadline, [&] { return steps() > 0 || state() != WriterState::kLive; });
}

const h5::Schema& Subscriber::schema() {
  check_process();
  const std::uint64_t count = steps();
  if (schema_ && schema_->first == count && count > 0) return schema_->second;
  if (history_) return schema_.emplace(count, history_->schema()).second;
  if (const auto bytes = live_ ? live_->schema() : std::nullopt) {
    Decoder in(*bytes);
    return schema_.emplace(count, h5::decode_schema(in, types_)).second;
  }
  return schema_ ? schema_->second : schema_.emplace().second;
}

void Subscriber::move_to(std::uint64_t step) {
  const std::uint64_t ahead = (options_.shard + options_.shards - step % options_.shards) % options_.shards;
  cursor_ = step + ahead;
  if (live_ && options_.acknowledge) live_->acknowledge(cursor_);
}

// Moves on, and counts the steps that this reader should have had.
void Subscriber::skip_to(std::uint64_t step) {
  move_to(cursor_);
  if (step <= cursor_) return;
  const std::uint64_t before = cursor_;
  move_to(step);
  missed_ += (cursor_ - before) / options_.shards;
  unbuilt_.reset();
}

void Subscriber::skip_ahead() {
  const std::uint64_t lag = options_.latest ? 1 : (live_ ? live_->discard_beyond() : arena::kNever);
  if (lag == arena::kNever) return;
  const std::uint64_t newest = std::min(live_ ? live_->next_step() : steps(), end_step_);
  const std::uint64_t kept = options_.latest ? options_.shards : lag;
  if (newest > kept) skip_to(newest - kept);
}

void Subscriber::lose_writer() {
  writer_end_ = state();
  // A writer can die between committing a step and telling of it.
  end_step_ = live_->next_step() + (history_ && writer_end_ == WriterState::kCrashed ? 1 : 0);
  if (!history_) schema();
  if (history_ && options_.reopen) end_step_ = arena::kNever;
  live_.reset();
}

bool Subscriber::has_stored_step() {
  return history_ && cursor_ < end_step_ &&
         (cursor_ < stored_steps_ || cursor_ < (stored_steps_ = history_->steps()));
}

// True if a new writer has been joined, or the file has been made anew.
bool Subscriber::try_reopen() {
  const auto address = arena::find_writer(path_);
  if (address && address->socket.empty()) return false;
  const bool was_stored = history_ != nullptr;
  const std::uint64_t id = was_stored ? history_->id() : 0;
  if (!address && was_stored && history_->is_current()) return false;
  if ((!address && !was_stored) || !try_attach()) return false;
  schema_.reset();
  writer_end_.reset();
  end_step_ = arena::kNever;
  stored_steps_ = 0;
  if (!history_ || history_->id() != id) {
    subscriptions_.apply_from_start();
    cursor_ = 0;
  }
  const std::uint64_t first = join(subscriptions_.patterns(), !subscriptions_.empty());
  skip_to(history_ ? 0 : first);
  return live_ != nullptr;
}

bool Subscriber::wait(const Deadline& deadline) {
  check_process();
  if (!joined_) join({}, false);
  while (!ended_) {
    if (unbuilt_) return true;
    if (live_) {
      live_->advance(cursor_);
      const Result result = live_->wait_for(cursor_, deadline);
      if (result != Result::kEnded) return result != Result::kTimeout;
      lose_writer();
    }
    bool ready = false;
    const bool settled = poll_until(deadline, [&] {
      if (options_.reopen) {
        // What the last writer left is read first, while it is still there.
        ready = history_ && history_->is_current() && has_stored_step();
        return ready || try_reopen();
      }
      // The writer's end is looked at first, so that no step can be committed after the last look for one.
      const bool gone = !has_stored_step() && state() != WriterState::kLive;
      ready = has_stored_step();
      if (!ready && gone && !writer_end_) writer_end_ = state();
      ended_ = !ready && gone;
      return ready || ended_;
    });
    if (ready || !settled) return ready;
  }
  return false;
}

std::shared_ptr<Step> Subscriber::try_step() {
  if (!unbuilt_) {
    auto step = std::make_shared<Step>(pool_);
    step->number = cursor_;
    if (live_ && live_->take(cursor_, Deadline::now(), step->message) == Result::kTaken) {
      unbuilt_ = std::move(step);
    } else {
      if (!history_) return nullptr;
      builder_.build_stored(*step, *history_);
      return step;
    }
  }
  if (builder_.build_live(*unbuilt_, history_.get())) return std::move(unbuilt_);
  if (cursor_ < captured_step_) return nullptr;
  warn("step ", cursor_, " of '", path_,
       "' is skipped: it wrote a subscribed path under another name, and there is no file to read that from");
  return nullptr;
}

std::shared_ptr<Step> Subscriber::next(const Deadline& deadline) {
  while (wait(deadline)) {
    const std::uint64_t waited_for = cursor_;
    skip_ahead();
    if (cursor_ != waited_for && !wait(deadline)) break;
    std::shared_ptr<Step> step;
    std::uint64_t resume = cursor_ + 1;
    try {
      step = try_step();
    } catch (const Error& error) {
      if (error.fault() != Fault::kNotFound || !history_ || cursor_ >= history_->first_step()) throw;
      resume = history_->first_step();
    }
    if (!step) {
      skip_to(resume);
      continue;
    }
    step->missed = std::exchange(missed_, 0);
    delivered_any_ = true;
    move_to(cursor_ + 1);
    return step;
  }
  return nullptr;
}

void Subscriber::acknowledge(std::uint64_t step) {
  check_process();
  if (live_) live_->acknowledge(std::min(step, kMaxStep) + 1);
}

}  // namespace volstream::subscriber
