// Waiting for a local subscriber's next step, and taking it.
#include "store/presence.hpp"
#include "subscriber/local_subscriber.hpp"

namespace volstream::subscriber {
namespace {

using Result = arena::Reader::Result;

// How soon a step that is visible only in part is tried again.
constexpr std::uint64_t kLateStepMs = 10;

struct Late : std::exception {};

// How often a member looks whether another has left a step.
constexpr std::uint64_t kGroupLookMs = 20;

}  // namespace

void LocalSubscriber::report() {
  if (!live()) return;
  if (!history()) live()->keep_from(std::min(unconfirmed_, offer_.oldest));
  if (options_.acknowledge) live()->acknowledge(std::min(unconfirmed_, std::max(place_.step, offer_.fresh)));
}

void LocalSubscriber::move_to(std::uint64_t step) {
  const std::uint64_t ahead = (options_.shard + options_.shards - step % options_.shards) % options_.shards;
  place_.step = step + ahead;
  report();
}

void LocalSubscriber::go_back_to(std::uint64_t step) {
  source_.go_back();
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
  return options_.latest ? 1 : (live() ? live()->discard_beyond() : arena::kNever);
}

void LocalSubscriber::skip_ahead() {
  const std::uint64_t lag = allowed_lag();
  if (lag == arena::kNever) return;
  const std::uint64_t newest = source_.steps_in_reach();
  const std::uint64_t kept = options_.latest ? options_.shards : lag;
  if (newest > kept) skip_to(newest - kept);
}

void LocalSubscriber::lose_writer() {
  state();
  if (!history()) schema();
  source_.lose_writer(!history() && (group_ || options_.is_relayed));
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
    if (live()) {
      live()->advance(place_.step);
      const Result result = live()->wait_for(place_.step, deadline);
      if (result != Result::kEnded) return result != Result::kTimeout;
      lose_writer();
    }
    bool ready = false;
    const bool settled = poll_until(deadline, [&] {
      if (options_.reopen) {
        // What the last writer left is read first, while it is still there.
        try {
          ready = !source_.is_made_anew() && source_.has_stored(place_.step);
        } catch (const Error&) {
          if (!source_.is_made_anew()) throw;
        }
        return ready || try_reopen();
      }
      // The writer's end is looked at first, so that no step can be committed after the last look for one.
      const bool gone = !source_.has_stored(place_.step) && state() != WriterState::kLive;
      ready = source_.has_stored(place_.step);
      if (!ready && gone) source_.end_as(last_state_);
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
    if (live() && live()->take(place_.step, step->messages)) {
      unbuilt_ = std::move(step);
    } else {
      if (!history()) return nullptr;
      builder_.build_stored(*step, *history());
      return step;
    }
  }
  if (builder_.build_live(*unbuilt_, history())) return std::move(unbuilt_);
  if (place_.step < captured_step_) return nullptr;
  warn("step ", place_.step, " of '", path_,
       "' is skipped: it wrote a subscribed path under another name, and there is no file to read that from");
  return nullptr;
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
    if (place_.step == 0 && earlier_stream_ && history() && history()->begins_with(*earlier_stream_)) {
      unconfirmed_ = unconfirmed;
      move_to(1);
      if (group_) group_->finish();
      return nullptr;
    }
    if (auto step = try_visible_step()) return step;
  } catch (const Error& error) {
    if (!source_.is_made_anew()) {
      if (error.fault() != Fault::kNotFound || !history() || place_.step >= history()->first_step()) throw;
      resume = history()->first_step();
    } else if (!options_.reopen && (place_.step > 0 || !source_.follow_into_journal())) {
      throw;
    } else if (!live()) {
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
  if (live()) live()->acknowledge(std::min(step, kMaxStep) + 1);
}

}  // namespace volstream::subscriber
