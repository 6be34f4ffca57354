// A local subscriber that stands in for a client, and sends it steps ahead of its asking for each.
#pragma once

#include "net/connection.hpp"
#include "remote/step_codec.hpp"
#include "remote/subscription_codec.hpp"
#include "subscriber/local_subscriber.hpp"

namespace volstream::relay {

class FollowService {
 public:
  explicit FollowService(std::unique_ptr<subscriber::LocalSubscriber> subscriber)
      : subscriber_(std::move(subscriber)) {}

  // The answer to kFollow.
  void describe(Encoder& answer);
  // For the requests from kArrange to kFinish.
  void answer(net::Verb verb, Decoder& in, Encoder& answer);
  // For kAsk, kPoll and kConfirm.
  void hear(net::Verb verb, Decoder& in);

  // Queues the steps that are ready, or some of them. True if it may have more at once.
  bool send_steps(net::Connection& connection);
  // Returns when there may be something to send.
  void wait(const Deadline& deadline);
  // The client is gone for now. Nothing is sent until it has said where it is. False if a new service would
  // do as well.
  bool lose_client();

 private:
  struct Unconfirmed {
    std::uint64_t step;
    std::uint64_t bytes;
  };

  void arrange(Decoder& in, Encoder& answer);
  void forget_run();
  [[nodiscard]] bool has_room() const;
  bool send_ready_steps(net::Connection& connection);
  std::size_t send_step(net::Connection& connection, subscriber::Step& step);
  // `found_none` is for a stream that has not ended.
  void end_run(net::Connection& connection, bool found_none);

  std::unique_ptr<subscriber::LocalSubscriber> subscriber_;
  remote::TypeCodec types_{subscriber_->types()};
  remote::EncodedSubscriptions held_;
  remote::StepEncoder encoder_{types_};
  std::uint64_t told_stream_ = 0;

  bool is_asked_ = false;
  bool only_looks_ = false;
  bool is_polled_ = false;
  std::uint64_t sent_in_run_ = 0;
  std::exception_ptr failure_;  // of a wait
  std::deque<Unconfirmed> unconfirmed_;
  std::uint64_t unconfirmed_bytes_ = 0;
  std::uint64_t weight_ = 0;  // of the steps since the last that asked for confirmation
};

}  // namespace volstream::relay
