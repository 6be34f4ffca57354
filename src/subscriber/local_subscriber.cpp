// Attaching, joining and subscribing. The way of a step is in local_delivery.cpp.
#include "subscriber/local_subscriber.hpp"

#include "store/presence.hpp"

namespace volstream::subscriber {
namespace {

using Attempt = Source::Attempt;

std::vector<std::string> patterns_of(std::span<const Subscription> subscriptions) {
  std::vector<std::string> patterns;
  patterns.reserve(subscriptions.size());
  for (const Subscription& subscription : subscriptions) patterns.push_back(subscription.pattern);
  return patterns;
}

}  // namespace

LocalSubscriber::LocalSubscriber(const std::string& path, Options options)
    : Subscriber(real_path(path), std::move(options)),
      source_(path_, options_, types_),
      builder_(subscriptions_, types_, options_.is_relayed, options_.ranks),
      pool_(std::make_shared<BufferPool>()) {}

void LocalSubscriber::adopt_source() {
  place_.stream = source_.id();
  if (options_.is_relayed) set_away(false);
}

bool LocalSubscriber::attach(const Deadline& deadline) {
  Attempt attempt = Attempt::kAbsent;
  const auto attached = [&] {
    partial_ = nullptr;
    const store::NoWaiting no_waiting;
    try {
      attempt = source_.try_attach();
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
    const std::optional<arena::Address>& writer = source_.writer();
    const bool is_on_other_host = writer && !writer->stored && attempt == Attempt::kAbsent;
    options_.from_first |= (!status || status->st_size == 0) && !is_on_other_host;
    return false;
  };
  // A writer that is starting is as good as there.
  if (!poll_until(deadline, attached) && attempt == Attempt::kRaced)
    poll_until(Deadline::after_ms(arena::kStartingWriterMs),
               [&] { return attached() || attempt == Attempt::kAbsent; });
  if (attempt != Attempt::kAttached) return false;
  adopt_source();
  late_until_.reset();
  state();
  if (!options_.listening_since) options_.listening_since = steps();
  return true;
}

WriterState LocalSubscriber::state() {
  check_process();
  return last_state_ = source_.state();
}

std::uint64_t LocalSubscriber::join(std::span<const std::string> patterns, bool as_subscriber,
                                    std::uint64_t from_step) {
  if (live() && options_.acknowledge) live()->acknowledge(0);
  const auto answer = live() ? live()->join(patterns, as_subscriber, from_step) : std::nullopt;
  const auto joined = answer.value_or(arena::Reader::Joined{});
  const bool is_live = answer || (!live() && history() && history()->writer_state() == WriterState::kLive);
  // With no file, a step that had already begun lacks what was not yet wanted.
  std::uint64_t first = 0;
  if (!history()) {
    first = answer ? joined.captured_step : steps();
  } else if (is_live) {
    first = answer ? joined.next_step : steps();
  }
  if (std::exchange(joined_, true) || from_step != arena::kNever) return first;

  if (!history()) {
    skip_to(first);
    if (!options_.from_first) place_.missed = 0;
  } else if (!is_live || options_.from_first) {
    first = 0;
    move_to(options_.from_first ? 0 : history()->first_step());
  } else {
    // A reader that only listens for steps has done so since it opened the file.
    move_to(as_subscriber ? first : options_.listening_since.value());
  }
  if (is_live && !options_.from_first && place_.step > 0) {
    if (history()) {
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
  if (notice && history() && notice->step >= history()->first_step())
    notice->wall_time_ns = manifest::heading_of(history()->seek(notice->step)).wall_time_ns;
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
  if (live() && from_step) live()->advance(*from_step);
  captured_step_ =
      join(patterns_of(subscriptions), !options_.only_listens, from_step.value_or(arena::kNever));
  // With a file, a reader that has not started gets every path from its first step.
  const std::uint64_t first =
      history() && !place_.has_delivered && !subscriptions_.empty() ? 0 : captured_step_;
  subscriptions_.add(std::move(subscriptions), first);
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
    if (live()) live()->advance(step);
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
  if (live()) live()->set_standing(away ? arena::Standing::kAway : arena::Standing::kRelayed);
  if (!away || !group_) return;
  group_->leave();
  place_.unfinished.reset();
}

const h5::Schema& LocalSubscriber::schema() {
  check_process();
  const std::uint64_t count = steps();
  if (schema_ && schema_->first == count && count > 0) return schema_->second;
  if (history()) return schema_.emplace(count, history()->schema()).second;
  if (const auto bytes = live() ? live()->schema() : std::nullopt) {
    Decoder in(*bytes);
    return schema_.emplace(count, h5::decode_schema(in, [&] { return types_.decode(in.counted()); })).second;
  }
  return schema_ ? schema_->second : schema_.emplace().second;
}

bool LocalSubscriber::try_reopen() {
  if (unconfirmed_ != arena::kNever || !source_.try_reattach()) return false;
  const std::uint64_t stream = place_.stream;
  adopt_source();
  schema_.reset();
  if (place_.stream != stream) {
    subscriptions_.apply_from_start();
    if (place_.step > 0) earlier_stream_ = stream;
    place_.step = 0;
    offer_ = {};
  }
  const std::uint64_t first = join(subscriptions_.patterns(), !subscriptions_.empty());
  skip_to(history() || group_ ? 0 : first);
  return true;
}

}  // namespace volstream::subscriber
