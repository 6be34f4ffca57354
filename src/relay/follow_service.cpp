#include "relay/follow_service.hpp"

namespace volstream::relay {
namespace {

using net::Verb;
using remote::Arrangement;

// What may be on its way to a client. That is also the most that a client may have to hold.
constexpr std::uint64_t kWindowBytes = 32 << 20;
constexpr std::size_t kMinWindowSteps = 2;
constexpr std::size_t kMaxWindowSteps = 65536;
// With no file, the writer keeps every step that is not confirmed, so each weighs what it takes there.
constexpr std::uint64_t kConfirmWeight = 1 << 20;
constexpr std::uint64_t kMinStepWeight = 1024;
constexpr std::size_t kBatchBytes = 256 << 10;
constexpr std::size_t kBatchSteps = 1024;

}  // namespace

void FollowService::describe(Encoder& answer) {
  subscriber_->set_away(false);
  answer.fixed(subscriber_->place().stream);
  remote::encode_optional(answer, subscriber_->options().listening_since);
  answer.varint(std::uint64_t(subscriber_->state()));
  remote::encode_job(answer, arena::find_writer(subscriber_->path()));
}

void FollowService::answer(Verb verb, Decoder& in, Encoder& answer) {
  if (verb == Verb::kArrange) {
    arrange(in, answer);
  } else if (verb == Verb::kStatus) {
    for (const std::uint64_t value : {std::uint64_t(subscriber_->state()), subscriber_->steps()})
      answer.varint(value);
  } else if (verb == Verb::kSchema) {
    const h5::Schema& schema = subscriber_->schema();
    answer.varint(subscriber_->schema_steps());
    const bool is_known = in.varint() == subscriber_->schema_steps() && subscriber_->schema_steps() > 0 &&
                          told_stream_ == subscriber_->place().stream;
    if (!is_known)
      h5::encode_schema(answer, schema, [&](const h5::TypePointer& type) { types_.encode(answer, type); });
  } else if (verb == Verb::kLateNotice) {
    if (const auto notice = subscriber_->take_late_notice()) {
      answer.varint(notice->step);
      answer.fixed(notice->wall_time_ns);
    }
  } else if (verb == Verb::kAcknowledge) {
    subscriber_->acknowledge(in.varint());
  } else if (subscriber_->place().unfinished == in.varint()) {
    subscriber_->finish();
  }
}

void FollowService::arrange(Decoder& in, Encoder& answer) {
  forget_run();
  const auto arrangement = Arrangement(in.at_most(std::uint64_t(Arrangement::kReplace)));
  const std::string group(in.text());
  if (!group.empty() && !subscriber_->has_joined()) subscriber_->join_group(group);
  subscriber_->set_thread(in.fixed<std::uint64_t>());
  const auto place = in.flag() ? std::optional(remote::decode_place(in)) : std::nullopt;
  // First, so that it has gone back even if the rest is refused.
  if (place && subscriber_->has_joined()) subscriber_->resume(place, {});
  const auto from_step = remote::decode_optional(in);
  std::vector<remote::Subscription> subscriptions = remote::decode_subscriptions(in, types_);
  for (const remote::Subscription& subscription : subscriptions) h5::check_filters(subscription.filters);
  if (arrangement == Arrangement::kReplace || !place) {
    subscriber_->forget_subscriptions();
    held_ = {};
  }
  remote::EncodedSubscriptions added(subscriptions, types_);
  held_.check_room(added);
  std::uint64_t first = 0;
  if (arrangement == Arrangement::kSubscribe) {
    first = subscriber_->subscribe(std::move(subscriptions), from_step);
  } else if (arrangement == Arrangement::kRefine && subscriber_->has_joined()) {
    for (remote::Subscription& subscription : subscriptions) subscriber_->replace(std::move(subscription));
  } else {
    subscriber_->resume(place, std::move(subscriptions));
  }
  held_.add(std::move(added));
  told_stream_ = subscriber_->place().stream;
  remote::encode_place(answer, subscriber_->place());
  answer.varint(first);
}

void FollowService::forget_run() {
  is_asked_ = is_polled_ = false;
  failure_ = nullptr;
  unconfirmed_.clear();
  unconfirmed_bytes_ = weight_ = 0;
  encoder_.forget_paths();
}

bool FollowService::lose_client() {
  forget_run();
  subscriber_->set_away(true);
  return !subscriber_->is_stored();
}

void FollowService::hear(Verb verb, Decoder& in) {
  if (verb == Verb::kAsk) {
    subscriber_->set_thread(in.fixed<std::uint64_t>());
    only_looks_ = in.flag();
    is_asked_ = true;
    sent_in_run_ = 0;
  } else if (verb == Verb::kPoll) {
    is_polled_ = is_asked_;
  } else {
    for (std::size_t left = in.at_most(unconfirmed_.size()); left > 0; --left) {
      unconfirmed_bytes_ -= unconfirmed_.front().bytes;
      unconfirmed_.pop_front();
    }
    subscriber_->set_unconfirmed(unconfirmed_.empty() ? arena::kNever : unconfirmed_.front().step);
    if (const auto acknowledged = remote::decode_optional(in)) subscriber_->acknowledge(*acknowledged);
  }
}

bool FollowService::has_room() const {
  return unconfirmed_.size() < kMinWindowSteps ||
         (unconfirmed_bytes_ < kWindowBytes && unconfirmed_.size() < kMaxWindowSteps);
}

bool FollowService::send_steps(net::Connection& connection) try {
  rethrow_if(std::exchange(failure_, nullptr));
  if (!is_asked_ || !only_looks_) return is_asked_ && send_ready_steps(connection);
  subscriber_->is_at_end();
  end_run(connection, true);
  return false;
} catch (const net::Lost&) {
  throw;
} catch (const std::exception& error) {
  Encoder out;
  net::encode_failure(out, error);
  connection.queue(Verb::kStepFailure, out.bytes());
  is_asked_ = is_polled_ = false;
  return false;
}

bool FollowService::send_ready_steps(net::Connection& connection) {
  for (std::size_t bytes = 0, count = 0; has_room() && sent_in_run_ < subscriber_->lead();
       ++sent_in_run_, ++count) {
    if (bytes >= kBatchBytes || count == kBatchSteps) return true;
    const auto step = subscriber_->next(Deadline::now());
    if (!step) break;
    bytes += send_step(connection, *step);
  }
  // A reader that may skip is sent only what is there when it asks, or it would get steps that are stale.
  const bool is_paced = subscriber_->lead() != arena::kNever;
  if (subscriber_->ended() || is_polled_ || (is_paced && sent_in_run_ > 0))
    end_run(connection, is_polled_ && sent_in_run_ == 0);
  return false;
}

std::size_t FollowService::send_step(net::Connection& connection, subscriber::Step& step) {
  if (const std::uint64_t stream = subscriber_->place().stream; std::exchange(told_stream_, stream) != stream)
    connection.queue(Verb::kNewStream, std::as_bytes(std::span(&stream, 1)));
  const auto parts = encoder_.encode(step, subscriber_->place().step);
  std::uint64_t bytes = 0;
  for (const ByteSpan part : parts) bytes += part.size();
  if (bytes > net::kMaxAnswerBytes)
    fail(Fault::kUnsupported, "step ", step.number, " has ", bytes, " bytes; through a relay the limit is ",
         net::kMaxAnswerBytes);
  weight_ += std::max({bytes, step.messages.bytes(), kMinStepWeight});
  if (weight_ >= kConfirmWeight) {
    encoder_.ask_for_confirmation();
    weight_ = 0;
  }
  unconfirmed_.push_back({step.number, bytes});
  unconfirmed_bytes_ += bytes;
  connection.send(Verb::kStep, parts);
  return bytes;
}

void FollowService::end_run(net::Connection& connection, bool found_none) {
  Encoder out;
  if (subscriber_->ended()) {
    for (const std::uint64_t value :
         {std::uint64_t(subscriber_->state()), subscriber_->place().step, subscriber_->missed()})
      out.varint(value);
  } else {
    out.flag(found_none);
  }
  connection.queue(subscriber_->ended() ? Verb::kEnd : Verb::kIdle, out.bytes());
  is_asked_ = is_polled_ = false;
}

void FollowService::wait(const Deadline& deadline) {
  if (!is_asked_ || !has_room()) return deadline.sleep(net::kBeatInterval);
  try {
    subscriber_->wait(deadline);
  } catch (const std::exception&) {
    failure_ = std::current_exception();
  }
}

}  // namespace volstream::relay
