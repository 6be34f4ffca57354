#include "subscriber/local_subscriber.hpp"

#include "store/presence.hpp"
#include "store/records.hpp"

namespace volstream::subscriber {
namespace {

using Result = arena::Reader::Result;

// How soon a step that is visible only in part is tried again.
constexpr std::uint64_t kLateStepMs = 10;

struct Late : std::exception {};

// How often a member looks whether another has left a step.
constexpr std::uint64_t kGroupLookMs = 20;

std::vector<std::string> patterns_of(std::span<const Subscription> subscriptions) {
  std::vector<std::string> patterns;
  patterns.reserve(subscriptions.size());
  for (const Subscription& subscription : subscriptions) patterns.push_back(subscription.pattern);
  return patterns;
}

}  // namespace

LocalSubscriber::LocalSubscriber(const std::string& path, Options options)
    : Subscriber(real_path(path), std::move(options)),
      builder_(subscriptions_, types_, options_.is_relayed, options_.ranks),
      pool_(std::make_shared<BufferPool>()) {}

LocalSubscriber::Attempt LocalSubscriber::try_attach() {
  const auto modified = [&] {
    const auto status = Paths().stat(path_);
    return status ? std::pair(status->st_mtim.tv_sec, status->st_mtim.tv_nsec)
                  : std::pair<time_t, long>();  // NOLINT(*-runtime-int)
  };
  const auto modified_before = modified();
  const auto address = arena::find_writer(path_);
  if (address && address->socket.empty()) return Attempt::kRaced;
  auto live = address ? arena::Feed::connect(path_, *address, options_.ranks) : nullptr;
  std::unique_ptr<History> history;
  if (!address || address->stored) {
    // A writer that came meanwhile, even if it has gone again, may have been replacing what we looked at.
    const auto raced = [&] {
      const auto now = arena::find_writer(path_);
      return address ? now && now->socket != address->socket : now || modified() != modified_before;
    };
    try {
      history = History::open(path_, types_);
    } catch (const Error& error) {
      // One that leaves no journal holds the file's lock for a moment after it has removed that.
      if (raced() || (address && error.error_number() == EAGAIN)) return Attempt::kRaced;
      throw;
    }
    // A writer on another host changes the file all the time, and cannot be found.
    if (raced() &&
        !(history && !address && !arena::find_writer(path_) && history->writer_state() == WriterState::kLive))
      return Attempt::kRaced;
    if (!history) return Attempt::kAbsent;
  } else if (!live) {
    return Attempt::kAbsent;
  }
  socket_ = address ? address->socket : "";
  live_ = std::move(live);
  past_.reset();
  history_ = std::move(history);
  place_.stream = history_ ? history_->id() : store::record_checksum(bytes_of(address->socket), 0);
  if (options_.is_relayed) set_away(false);
  return Attempt::kAttached;
}

bool LocalSubscriber::attach(const Deadline& deadline) {
  Attempt attempt = Attempt::kAbsent;
  const auto attached = [&] {
    partial_ = nullptr;
    const store::NoWaiting no_waiting;
    try {
      attempt = try_attach();
    } catch (const Error& error) {
      // Of a stream that is being made on another host, any part may become visible first.
      const bool is_partial = error.fault() == Fault::kDamaged || error.fault() == Fault::kLibrary;
      if (!(no_waiting.was_late() || (options_.from_first && is_partial)) || !keeps_waiting()) throw;
      partial_ = std::current_exception();
      attempt = Attempt::kAbsent;
      return false;
    }
    if (attempt == Attempt::kAttached) return true;
    const auto status = Paths().stat(path_);
    const auto writer = arena::find_writer(path_);
    const bool is_on_other_host = writer && !writer->stored && attempt == Attempt::kAbsent;
    options_.from_first |= (!status || status->st_size == 0) && !is_on_other_host;
    return false;
  };
  // A writer that is starting is as good as there.
  if (!poll_until(deadline, attached) && attempt == Attempt::kRaced)
    poll_until(Deadline::after_ms(arena::kStartingWriterMs),
               [&] { return attached() || attempt == Attempt::kAbsent; });
  if (attempt != Attempt::kAttached) return false;
  late_until_.reset();
  state();
  if (!options_.listening_since) options_.listening_since = steps();
  return true;
}

std::uint64_t LocalSubscriber::steps() {
  if (live_ && (!history_ || !live_->writer_is_gone())) return live_->next_step();
  return history_ ? stored_steps_ = history_->steps() : end_step_;
}

WriterState LocalSubscriber::state() {
  check_process();
  return last_state_ = find_state();
}

WriterState LocalSubscriber::find_state() {
  if (live_ && !live_->writer_is_gone()) return WriterState::kLive;
  if (live_) return live_->writer_closed() ? WriterState::kClosed : WriterState::kCrashed;
  if (writer_end_ && (!options_.reopen || !history_)) return *writer_end_;
  return history_->writer_state();
}

std::uint64_t LocalSubscriber::join(std::span<const std::string> patterns, bool as_subscriber,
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
    if (!options_.from_first) place_.missed = 0;
  } else if (!is_live || options_.from_first) {
    first = 0;
    move_to(options_.from_first ? 0 : history_->first_step());
  } else {
    // A reader that only listens for steps has done so since it opened the file.
    move_to(as_subscriber ? first : options_.listening_since.value());
  }
  if (is_live && !options_.from_first && place_.step > 0) {
    if (history_) {
      late_notice_ = {place_.step - 1, 0};
    } else if (joined.next_step > 0) {
      late_notice_ = {joined.next_step - 1, joined.last_wall_time_ns};
    }
  }
  return first;
}

void LocalSubscriber::join_to_listen() {
  if (joined_) return;
  if (options_.group.empty()) {
    join({}, false);
  } else {
    subscribe({}, std::nullopt);
  }
}

std::optional<Subscriber::Notice> LocalSubscriber::take_late_notice() {
  check_process();
  join_to_listen();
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

std::uint64_t LocalSubscriber::subscribe(std::vector<Subscription> subscriptions,
                                         std::optional<std::uint64_t> from_step) {
  check_process();
  if (group_ && from_step)
    fail(Fault::kArgument, "a member of the group '", options_.group, "' cannot move to another step");
  if (group_ || options_.group.empty()) return add(std::move(subscriptions), from_step);
  enter_group([&](std::optional<std::uint64_t> oldest) {
    add(std::move(subscriptions), oldest ? oldest : from_step);
    subscriptions_.apply_from_start();
    return place_.step;
  });
  return 0;
}

void LocalSubscriber::enter_group(const Group::Start& start) {
  group_ = std::make_unique<Group>(path_, place_.stream, options_.group, start);
}

std::uint64_t LocalSubscriber::add(std::vector<Subscription> subscriptions,
                                   std::optional<std::uint64_t> from_step) {
  if (from_step) from_step = std::min(*from_step, kMaxStep);
  if (live_ && from_step) live_->advance(*from_step);
  captured_step_ =
      join(patterns_of(subscriptions), !options_.only_listens, from_step.value_or(arena::kNever));
  // With a file, a reader that has not started gets every path from its first step.
  const std::uint64_t first =
      history_ && !place_.has_delivered && !subscriptions_.empty() ? 0 : captured_step_;
  for (Subscription& subscription : subscriptions) {
    subscription.from_step = first;
    subscriptions_.add(std::move(subscription));
  }
  if (!from_step) return first;
  late_notice_.reset();
  place_.missed = 0;
  go_back_to(*from_step);
  subscriptions_.apply_from_start();
  return 0;
}

void LocalSubscriber::resume(const std::optional<Place>& place, std::vector<Subscription> subscriptions) {
  if (!place) return join_to_listen();
  const bool is_anew = place->stream != place_.stream;
  if (is_anew && !options_.reopen)
    fail(Fault::kForeign, "the stream has been made anew, so its steps from ", place->step, " on are gone");
  const Place at = is_anew ? Place{.stream = place_.stream} : *place;
  const auto rejoin = [&](std::optional<std::uint64_t> oldest) {
    const std::uint64_t step = std::min(oldest.value_or(at.step), kMaxStep);
    go_back_to(step);
    if (live_) live_->advance(step);
    if (!joined_ || !subscriptions.empty())
      captured_step_ =
          join(patterns_of(subscriptions), !subscriptions.empty() && !options_.only_listens, step);
    return step;
  };
  if (group_ || options_.group.empty()) {
    rejoin(std::nullopt);
  } else {
    enter_group(rejoin);
  }
  for (Subscription& subscription : subscriptions) subscriptions_.add(std::move(subscription));
  if (is_anew) subscriptions_.apply_from_start();
  place_.missed = at.missed;
  place_.has_delivered = at.has_delivered;
  if (group_ && place_.unfinished != at.unfinished) {
    group_->leave();
    const bool regained = at.unfinished && group_->claim({.was_left = true}, *at.unfinished, thread());
    place_.unfinished = regained ? at.unfinished : std::nullopt;
  }
  set_unconfirmed(arena::kNever);
}

void LocalSubscriber::set_unconfirmed(std::uint64_t step) {
  unconfirmed_ = step;
  report();
}

void LocalSubscriber::set_away(bool away) {
  if (live_) live_->set_standing(away ? arena::Standing::kAway : arena::Standing::kRelayed);
  if (!away || !group_) return;
  group_->leave();
  place_.unfinished.reset();
}

const h5::Schema& LocalSubscriber::schema() {
  check_process();
  const std::uint64_t count = steps();
  if (schema_ && schema_->first == count && count > 0) return schema_->second;
  if (history_) return schema_.emplace(count, history_->schema()).second;
  if (const auto bytes = live_ ? live_->schema() : std::nullopt) {
    Decoder in(*bytes);
    return schema_.emplace(count, h5::decode_schema(in, [&] { return types_.decode(in.counted()); })).second;
  }
  return schema_ ? schema_->second : schema_.emplace().second;
}

void LocalSubscriber::report() {
  if (!live_) return;
  if (!history_) live_->keep_from(std::min(unconfirmed_, offer_.oldest));
  if (options_.acknowledge) live_->acknowledge(std::min(unconfirmed_, std::max(place_.step, offer_.fresh)));
}

void LocalSubscriber::move_to(std::uint64_t step) {
  const std::uint64_t ahead = (options_.shard + options_.shards - step % options_.shards) % options_.shards;
  place_.step = step + ahead;
  report();
}

void LocalSubscriber::go_back_to(std::uint64_t step) {
  if (past_) live_ = std::move(past_);
  unbuilt_.reset();
  ended_ = false;
  move_to(step);
}

// Moves on, and counts the steps that this reader should have had.
void LocalSubscriber::skip_to(std::uint64_t step) {
  move_to(place_.step);
  if (step <= place_.step) return;
  const std::uint64_t before = place_.step;
  move_to(step);
  place_.missed += (place_.step - before) / options_.shards;
  unbuilt_.reset();
}

std::uint64_t LocalSubscriber::allowed_lag() const {
  return options_.latest ? 1 : (live_ ? live_->discard_beyond() : arena::kNever);
}

void LocalSubscriber::skip_ahead() {
  const std::uint64_t lag = allowed_lag();
  if (lag == arena::kNever) return;
  const std::uint64_t newest = std::min(live_ ? live_->next_step() : steps(), end_step_);
  const std::uint64_t kept = options_.latest ? options_.shards : lag;
  if (newest > kept) skip_to(newest - kept);
}

void LocalSubscriber::lose_writer() {
  writer_end_ = state();
  // A writer can die between committing a step and telling of it.
  end_step_ = live_->next_step() + (history_ && writer_end_ == WriterState::kCrashed ? 1 : 0);
  if (!history_) schema();
  if (history_ && options_.reopen) end_step_ = arena::kNever;
  if (!history_ && (group_ || options_.is_relayed)) past_ = std::move(live_);
  live_.reset();
}

bool LocalSubscriber::has_stored_step() {
  return history_ && place_.step < end_step_ &&
         (place_.step < stored_steps_ || place_.step < (stored_steps_ = history_->steps()));
}

// True if a new writer has been joined, or the file has been made anew.
bool LocalSubscriber::try_reopen() {
  if (unconfirmed_ != arena::kNever) return false;
  const auto address = arena::find_writer(path_);
  if (address && address->socket.empty()) return false;
  const bool was_stored = history_ != nullptr;
  const std::uint64_t stream = place_.stream;
  if ((!address || address->socket == socket_) && was_stored && history_->is_current()) return false;
  if ((!address && !was_stored) || try_attach() != Attempt::kAttached) return false;
  schema_.reset();
  writer_end_.reset();
  end_step_ = arena::kNever;
  stored_steps_ = 0;
  if (place_.stream != stream) {
    subscriptions_.apply_from_start();
    if (place_.step > 0) earlier_stream_ = stream;
    place_.step = 0;
    offer_ = {};
  }
  const std::uint64_t first = join(subscriptions_.patterns(), !subscriptions_.empty());
  skip_to(history_ || group_ ? 0 : first);
  return true;
}

bool LocalSubscriber::wait(const Deadline& deadline) {
  finish();
  if (await(deadline)) return true;
  if (ended_ && !options_.is_relayed) report_last_missed(std::exchange(place_.missed, 0));
  return false;
}

bool LocalSubscriber::await(const Deadline& deadline) {
  check_process();
  join_to_listen();
  return group_ ? await_offer(deadline) : await_own(deadline);
}

bool LocalSubscriber::await_offer(const Deadline& deadline) {
  for (;;) {
    if (group_->stream() != place_.stream) enter_group([](auto) { return 0; });
    offer_ = group_->look(thread());
    if (offer_.step != place_.step) go_back_to(offer_.step);
    const Deadline look_again =
        offer_.may_change ? deadline.or_at(Deadline::after_ms(kGroupLookMs)) : deadline;
    if (await_own(look_again)) {
      if (group_->stream() == place_.stream) return true;
      continue;
    }
    // The stream's end is the group's only once no step can be left any more.
    if (ended_ && !offer_.may_change) return false;
    ended_ = false;
    if (deadline.passed()) return false;
    look_again.sleep(std::chrono::milliseconds(kGroupLookMs));
  }
}

bool LocalSubscriber::await_own(const Deadline& deadline) {
  if (next_try_ && !poll_until(deadline, [&] { return next_try_->passed(); })) return false;
  next_try_.reset();
  while (!ended_) {
    if (unbuilt_) return true;
    if (live_) {
      live_->advance(place_.step);
      const Result result = live_->wait_for(place_.step, deadline);
      if (result != Result::kEnded) return result != Result::kTimeout;
      lose_writer();
    }
    bool ready = false;
    const bool settled = poll_until(deadline, [&] {
      if (options_.reopen) {
        // What the last writer left is read first, while it is still there.
        try {
          ready = !is_made_anew() && has_stored_step();
        } catch (const Error&) {
          if (!is_made_anew()) throw;
        }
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

std::shared_ptr<Step> LocalSubscriber::try_step() {
  if (!unbuilt_) {
    auto step = std::make_shared<Step>(pool_);
    step->number = place_.step;
    if (live_ && live_->take(place_.step, step->messages)) {
      unbuilt_ = std::move(step);
    } else {
      if (!history_) return nullptr;
      builder_.build_stored(*step, *history_);
      return step;
    }
  }
  if (builder_.build_live(*unbuilt_, history_.get())) return std::move(unbuilt_);
  if (place_.step < captured_step_) return nullptr;
  warn("step ", place_.step, " of '", path_,
       "' is skipped: it wrote a subscribed path under another name, and there is no file to read that from");
  return nullptr;
}

// For a file with no journal that a writer has changed before it was read. The journal has it as step 0.
bool LocalSubscriber::follow_into_journal() {
  if (place_.step > 0 || live_) return false;
  auto journal = History::open(path_, types_);
  if (!journal || !journal->begins_with(history_->id())) return false;
  history_ = std::move(journal);
  writer_end_ = WriterState::kClosed;
  end_step_ = 1;
  return true;
}

bool LocalSubscriber::keeps_waiting() {
  if (!late_until_) late_until_ = Deadline::at(Clock::now() + store::Options().longest_silence);
  return !late_until_->passed();
}

// What another host wrote may be visible only in part. The wait for it is wait()'s, outside HDF5's lock.
std::shared_ptr<Step> LocalSubscriber::try_visible_step() {
  const store::NoWaiting no_waiting;
  try {
    auto step = try_step();
    late_until_.reset();
    return step;
  } catch (const Error&) {
    if (!no_waiting.was_late() || !keeps_waiting()) throw;
    next_try_ = Deadline::after_ms(kLateStepMs);
    throw Late();
  }
}

// Null if there is no step to deliver after all. If one is lost, this has moved past it.
std::shared_ptr<Step> LocalSubscriber::take_step() {
  const std::uint64_t unconfirmed = unconfirmed_;
  if (options_.is_relayed) set_unconfirmed(std::min(unconfirmed, place_.step));
  std::uint64_t resume = place_.step + 1;
  try {
    if (place_.step == 0 && earlier_stream_ && history_ && history_->begins_with(*earlier_stream_)) {
      unconfirmed_ = unconfirmed;
      move_to(1);
      if (group_) group_->finish();
      return nullptr;
    }
    if (auto step = try_visible_step()) return step;
  } catch (const Error& error) {
    if (!is_made_anew()) {
      if (error.fault() != Fault::kNotFound || !history_ || place_.step >= history_->first_step()) throw;
      resume = history_->first_step();
    } else if (!options_.reopen && !follow_into_journal()) {
      throw;
    } else if (!live_) {
      unconfirmed_ = unconfirmed;
      if (group_) group_->leave();
      return nullptr;
    }
  }
  unconfirmed_ = unconfirmed;
  group_ ? group_->skip_to(resume) : skip_to(resume);
  return nullptr;
}

std::shared_ptr<Step> LocalSubscriber::next(const Deadline& deadline) {
  while (wait(deadline)) {
    const std::uint64_t waited_for = place_.step;
    const std::uint64_t missed = place_.missed;
    if (!offer_.was_left) skip_ahead();
    const bool is_there = place_.step == waited_for || await_own(deadline);
    std::optional<std::uint64_t> group_missed;
    if (group_) {
      place_.missed = missed;
      if (is_there) group_missed = group_->claim(offer_, place_.step, thread());
      if (!group_missed) continue;
    }
    if (!is_there) break;
    std::shared_ptr<Step> step;
    try {
      step = take_step();
    } catch (const Late&) {
      if (group_) group_->leave();
    } catch (...) {
      if (group_) group_->leave();
      throw;
    }
    if (!step) continue;
    if (options_.only_listens) step->written_paths = builder_.written_paths();
    step->missed = std::exchange(place_.missed, 0) + group_missed.value_or(0);
    place_.has_delivered = true;
    if (group_) place_.unfinished = place_.step;
    move_to(place_.step + 1);
    return step;
  }
  return nullptr;
}

void LocalSubscriber::finish() {
  if (!place_.unfinished) return;
  check_process();
  group_->finish();
  place_.unfinished.reset();
}

void LocalSubscriber::acknowledge(std::uint64_t step) {
  check_process();
  if (place_.unfinished == step) finish();
  if (live_) live_->acknowledge(std::min(step, kMaxStep) + 1);
}

}  // namespace volstream::subscriber
