#include "remote/remote_subscriber.hpp"

#include "subscriber/group.hpp"

namespace volstream::remote {
namespace {

using net::Frame;
using net::Verb;

// A timeout means that the relay has no step, so it is asked. This is how long its answer is waited for.
constexpr auto kPollPatience = std::chrono::seconds(1);
constexpr std::uint64_t kMaxAttachPauseMs = 100;

// How long a call that can do without the relay tries to reconnect.
Deadline briefly() { return Deadline::at(Clock::now() + kPollPatience); }

Encoder of_number(std::uint64_t number) {
  Encoder out;
  out.varint(number);
  return out;
}

}  // namespace

RemoteSubscriber::RemoteSubscriber(const net::Address& address, std::vector<std::string> tokens,
                                   subscriber::Options options)
    : Subscriber(address.text(), std::move(options)),
      decoder_(subscriptions_, type_codec_, net::kMaxAnswerBytes),
      client_(address, std::move(tokens), options_.reopen, [this] { restore(); }) {
  client_.allocate = [pool = pool_](Frame& frame, std::size_t size) {
    auto memory = std::make_shared<subscriber::StepMemory>(pool);
    frame.body = memory->bytes(size);
    frame.owner = std::move(memory);
  };
}

bool RemoteSubscriber::attach(const Deadline& deadline) {
  const bool waits = !deadline.passed();
  Finding finding = Finding::kNotOffered;
  for (std::uint64_t pause_ms = 5;; pause_ms = std::min(2 * pause_ms, kMaxAttachPauseMs)) {
    try {
      // A session knows only the streams that its relay had when it began.
      if (std::exchange(finding, Finding::kNotOffered) == Finding::kNotOffered) client_.start();
      finding = follow();
      if (finding == Finding::kFound) return true;
      if (deadline.passed()) return false;
    } catch (const net::Lost& lost) {
      if (deadline.passed())
        throw Error(Fault::kSystem, concat("no relay answers for '", path_, "': ", lost.what()),
                    waits ? ETIMEDOUT : lost.error_number());
    }
    options_.from_first = true;
    poll_until(deadline.or_at(Deadline::after_ms(pause_ms)), [] { return false; });
  }
}

Finding RemoteSubscriber::follow() {
  Encoder out;
  out.text(client_.relay().name);
  encode_options(out, options_);
  const Frame answer = client_.exchange(Verb::kFollow, out);
  Decoder in(answer.body);
  const auto finding = Finding(in.at_most(std::uint64_t(Finding::kFound)));
  if (finding != Finding::kFound) return finding;
  const auto stream = in.fixed<std::uint64_t>();
  if (!joined_) place_.stream = stream;
  options_.listening_since = decode_optional(in);
  last_state_ = decode_state(in);
  job_ = decode_job(in);
  return finding;
}

void RemoteSubscriber::restore() {
  was_cut_ = true;
  if (follow() != Finding::kFound) {
    if (options_.reopen) throw net::Lost(ENOENT, "the stream is not there yet");
    fail_system(ENOENT, "the relay no longer has '", path_, "', so its steps from ", place_.step,
                " on are lost");
  }
  if (joined_) arrange(Arrangement::kReplace, held_.list(subscriptions_.all()).bytes());
  if (acknowledged_) client_.exchange(Verb::kAcknowledge, of_number(*acknowledged_));
}

Frame RemoteSubscriber::request(Verb verb, const Encoder& body) {
  check_process();
  return client_.request(verb, body);
}

bool RemoteSubscriber::try_request(Verb verb, const Encoder& body) {
  check_process();
  return client_.request(verb, body, briefly()).has_value();
}

std::uint64_t RemoteSubscriber::arrange(Arrangement arrangement, ByteSpan subscriptions,
                                        std::optional<std::uint64_t> from_step) {
  Encoder out;
  out.varint(std::uint64_t(arrangement));
  out.text(options_.group);
  out.fixed(subscriber::this_thread_id());
  out.flag(joined_);
  if (joined_) encode_place(out, place_);
  encode_optional(out, from_step);
  out.raw(subscriptions);
  // Whatever its answer is, the relay has gone back to that place.
  const auto forget_run = [&] {
    client_.pushed.clear();
    has_asked_ = is_finishing_ = false;
    polled_at_.reset();
    unconfirmed_steps_ = 0;
  };
  Frame answer;
  try {
    answer = arrangement == Arrangement::kReplace ? client_.exchange(Verb::kArrange, out)
                                                  : request(Verb::kArrange, out);
  } catch (...) {
    forget_run();
    throw;
  }
  forget_run();
  Decoder in(answer.body);
  move_to(decode_place(in));
  joined_ = true;
  return decode_step_number(in);
}

void RemoteSubscriber::move_to(const Place& place) {
  if (std::exchange(place_, place).stream == place.stream) return;
  subscriptions_.apply_from_start();
  schema_.reset();
  acknowledged_.reset();
}

void RemoteSubscriber::join() {
  check_process();
  if (!joined_) go_back();
}

void RemoteSubscriber::go_back() { arrange(Arrangement::kRefine, held_.list({}).bytes()); }

std::uint64_t RemoteSubscriber::subscribe(std::vector<Subscription> subscriptions,
                                          std::optional<std::uint64_t> from_step) {
  check_process();
  EncodedSubscriptions added(subscriptions, type_codec_);
  held_.check_room(added);
  for (const Subscription& subscription : subscriptions) h5::check_filters(subscription.filters);
  const std::uint64_t first = arrange(Arrangement::kSubscribe, added.list(subscriptions).bytes(), from_step);
  held_.add(std::move(added));
  subscriptions_.add(std::move(subscriptions), first);
  if (from_step) {
    subscriptions_.apply_from_start();
    ended_ = false;
  }
  return first;
}

void RemoteSubscriber::replace(Subscription subscription) {
  EncodedSubscriptions added({&subscription, 1}, type_codec_);
  held_.check_room(added);
  arrange(Arrangement::kRefine, added.list({&subscription, 1}).bytes());
  held_.add(std::move(added));
  subscriptions_.add(std::move(subscription));
}

std::optional<std::uint64_t> RemoteSubscriber::ask_status(const Deadline& deadline) {
  check_process();
  const auto answer = client_.request(Verb::kStatus, {}, deadline);
  if (!answer) return std::nullopt;
  Decoder in(answer->body);
  last_state_ = decode_state(in);
  return decode_step_number(in);
}

std::uint64_t RemoteSubscriber::steps() { return ask_status(Deadline::never()).value(); }

bool RemoteSubscriber::wait_for_first_step(const Deadline& deadline) {
  return poll_until(deadline, [&] {
    const auto steps = ask_status(deadline);
    return steps && (*steps > 0 || last_state_ != WriterState::kLive);
  });
}

WriterState RemoteSubscriber::state() {
  check_process();
  if (!ended_) ask_status(briefly());
  return last_state_;
}

const h5::Schema& RemoteSubscriber::schema() {
  if (ended_ && schema_ && schema_->first >= place_.step) return schema_->second;
  const Frame answer = request(Verb::kSchema, of_number(schema_steps()));
  Decoder in(answer.body);
  const std::uint64_t steps = decode_step_number(in);
  if (in.rest().empty() && schema_) return schema_->second;
  return schema_.emplace(steps, h5::decode_schema(in, [&] { return type_codec_.decode(in); })).second;
}

std::optional<subscriber::Subscriber::Notice> RemoteSubscriber::take_late_notice() {
  if (has_taken_notice_) return std::nullopt;
  join();
  const Frame answer = request(Verb::kLateNotice);
  has_taken_notice_ = true;
  Decoder in(answer.body);
  if (in.rest().empty()) return std::nullopt;
  return Notice{.step = decode_step_number(in), .wall_time_ns = in.fixed<std::uint64_t>()};
}

void RemoteSubscriber::acknowledge(std::uint64_t step) {
  check_process();
  if (place_.unfinished == step) finish();
  step = std::min(step, subscriber::kMaxStep);
  // The first makes the writer wait for this reader, so it must have arrived on return.
  if (!acknowledged_) try_request(Verb::kAcknowledge, of_number(step));
  acknowledged_ = std::max(acknowledged_.value_or(0), step);
  confirm();
}

void RemoteSubscriber::finish() {
  if (place_.unfinished && try_request(Verb::kFinish, of_number(*place_.unfinished)))
    place_.unfinished.reset();
}

void RemoteSubscriber::confirm() try {
  if (client_.connection() == nullptr) return;
  Encoder out = of_number(std::exchange(unconfirmed_steps_, 0));
  encode_optional(out, acknowledged_);
  client_.connection()->queue(Verb::kConfirm, out.bytes());
  client_.connection()->push();
} catch (const net::Lost&) {  // NOLINT(bugprone-empty-catch): receiving meets it too, after what has arrived
}

bool RemoteSubscriber::take_signals(bool& is_answered) {
  for (auto& pushed = client_.pushed; !pushed.empty() && !ended_; pushed.pop_front()) {
    if (std::exchange(is_finishing_, false)) place_.unfinished.reset();
    const Frame& frame = pushed.front();
    Decoder in(frame.body);
    if (frame.verb == Verb::kStep || frame.verb == Verb::kStepFailure) return true;
    if (frame.verb == Verb::kNewStream) {
      move_to({.stream = in.fixed<std::uint64_t>()});
      continue;
    }
    if (frame.verb != Verb::kIdle && frame.verb != Verb::kEnd) Decoder::malformed();
    has_asked_ = false;
    polled_at_.reset();
    if (frame.verb == Verb::kEnd) {
      const auto frames = std::exchange(pushed, {});
      take_end(in);
      break;
    }
    is_answered = in.flag();
  }
  return false;
}

void RemoteSubscriber::take_end(Decoder in) {
  last_state_ = decode_state(in);
  place_.step = decode_step_number(in);
  const std::uint64_t missed = decode_step_number(in);
  ended_ = true;
  // No step follows them that could say so.
  if (missed > 0 && was_cut_)
    fail_system(ENOENT, "the last ", missed, " steps of '", path_,
                "' were lost while its relay was out of reach");
  report_last_missed(missed);
}

// False if nothing came in time.
bool RemoteSubscriber::exchange_frames(const Deadline& deadline, bool only_looks, bool& has_polled) {
  net::Connection& connection = *client_.connection();
  std::optional<Frame> frame = has_asked_ ? connection.receive(Deadline::now()) : std::nullopt;
  if (!frame) {
    // The relay moves on to the next writer only once this reader has all of the last one's steps.
    if (options_.reopen && unconfirmed_steps_ > 0) confirm();
    if (!has_asked_) {
      Encoder out;
      out.fixed(subscriber::this_thread_id());
      out.flag(only_looks);
      connection.queue(Verb::kAsk, out.bytes());
      has_asked_ = true;
      is_finishing_ = !only_looks;
    }
    const bool is_late = deadline.passed();
    if (is_late && !polled_at_) {
      connection.queue(Verb::kPoll);
      polled_at_ = Clock::now();
      has_polled = true;
    }
    connection.flush();
    if (!is_late) {
      frame = connection.receive(deadline);
      if (!frame) return true;
    } else {
      const bool is_fresh = has_polled || connection.last_heard() < *polled_at_;
      frame = connection.receive(
          Deadline::at((is_fresh ? *polled_at_ : connection.last_heard()) + kPollPatience));
      if (!frame) return false;
    }
  }
  // Only a relay that is about to close sends an error unasked.
  if (frame->verb == Verb::kFailure) client_.throw_failure(*frame);
  client_.pushed.push_back(std::move(*frame));
  return true;
}

bool RemoteSubscriber::await(const Deadline& deadline, bool only_looks) {
  join();
  for (bool has_polled = false;;) {
    try {
      bool is_answered = false;
      if (take_signals(is_answered)) return true;
      // The answer to an earlier call's poll says nothing about now.
      if (ended_ || (is_answered && has_polled) || !client_.connect(deadline)) return false;
      if (!exchange_frames(deadline, only_looks, has_polled)) return false;
    } catch (const net::Lost&) {
      client_.drop();
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged) throw;
      // Nothing more on this connection can be made out.
      client_.pushed.clear();
      client_.drop();
      fail(Fault::kDamaged, "'", path_, "': ", error.what());
    }
  }
}

std::shared_ptr<subscriber::Step> RemoteSubscriber::next(const Deadline& deadline) {
  if (!wait(deadline)) return nullptr;
  if (client_.pushed.front().verb == Verb::kStepFailure) {
    const Frame failure = client_.pushed.front();
    go_back();
    client_.throw_failure(failure);
  }
  auto step = std::make_shared<subscriber::Step>(pool_);
  StepNote note;
  try {
    note = decoder_.decode(client_.pushed.front().body, *step);
  } catch (const Error&) {
    go_back();  // the same bytes would fail again
    throw;
  }
  step->received = std::move(client_.pushed.front().owner);
  client_.pushed.pop_front();
  place_ = {.stream = place_.stream,
            .step = note.next_step,
            .missed = 0,
            .has_delivered = true,
            .unfinished = options_.group.empty() ? std::nullopt : std::optional(step->number)};
  ++unconfirmed_steps_;
  if (note.wants_confirmation || options_.acknowledge) confirm();
  return step;
}

}  // namespace volstream::remote
