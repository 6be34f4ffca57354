#include "relay/service.hpp"

namespace volstream::relay {

using net::Verb;

void Service::serve(net::Connection& connection) try {
  for (;;) {
    while (const auto frame = connection.receive(Deadline::now())) {
      if (frame->verb == Verb::kLeave) return;
      handle(*frame, connection);
    }
    const bool has_more = follower_ && follower_->send_steps(connection);
    connection.flush();
    if (has_more) continue;
    Watch watch;
    connection.watch(watch);
    const Deadline deadline = Deadline::at(Clock::now() + net::kBeatInterval).or_when(watch);
    follower_ ? follower_->wait(deadline) : deadline.sleep(net::kBeatInterval);
  }
} catch (const net::Lost&) {
  // Sending fails as soon as a client has closed, before its last word has been read.
  for (std::optional<net::Frame> frame; (frame = connection.receive(Deadline::now()));) {
    if (frame->verb == Verb::kLeave) return;
  }
  throw;
} catch (const std::exception& error) {
  answer_.clear();
  net::encode_failure(answer_, error);
  connection.say_last(Verb::kFailure, answer_.bytes());
}

bool Service::lose_client() {
  has_followed_ |= follower_.has_value();
  // Where a file has the steps, the writer need keep none.
  if (follower_ && !follower_->lose_client()) follower_.reset();
  return has_followed_;
}

void Service::handle(const net::Frame& frame, net::Connection& connection) {
  Decoder in(frame.body);
  if (frame.verb >= Verb::kAsk && frame.verb <= Verb::kConfirm && follower_)
    return follower_->hear(frame.verb, in);
  if (frame.verb < Verb::kFollow || frame.verb > Verb::kVerify) Decoder::malformed();
  Verb verb = Verb::kAnswer;
  try {
    answer_.clear();
    answer(frame.verb, in, answer_);
  } catch (const std::exception& error) {
    answer_.clear();
    net::encode_failure(answer_, error);
    verb = Verb::kFailure;
  }
  connection.send(verb, std::array{std::as_const(answer_).bytes()});
}

void Service::answer(Verb verb, Decoder& in, Encoder& answer) {
  if (verb == Verb::kFollow) return follow(in, answer);
  if (verb == Verb::kOpenFile)
    return file_.emplace(catalog_.find(std::string(in.text()), token_)).describe(answer);
  if (verb < Verb::kOpenFile ? !follower_ : !file_ || file_->path().empty())
    fail(Fault::kState, "no stream is open");
  if (verb < Verb::kOpenFile) return follower_->answer(verb, in, answer);
  if (verb == Verb::kVerify) return answer.raw(bytes_of(settings_.verify(file_->path())));
  file_->answer(verb, in, answer);
}

void Service::follow(Decoder& in, Encoder& answer) {
  // One that has come back goes on with its subscriber, which with no file is all that has its steps.
  const auto path = follower_ ? std::nullopt : catalog_.find(std::string(in.text()), token_);
  if (path) {
    subscriber::Options options = remote::decode_options(in);
    options.is_relayed = true;
    auto subscriber = std::make_unique<subscriber::LocalSubscriber>(*path, std::move(options));
    if (subscriber->attach(Deadline::now())) follower_.emplace(std::move(subscriber));
  }
  using remote::Finding;
  answer.varint(
      std::uint64_t(follower_ ? Finding::kFound : (path ? Finding::kNotYet : Finding::kNotOffered)));
  if (follower_) follower_->describe(answer);
}

}  // namespace volstream::relay
