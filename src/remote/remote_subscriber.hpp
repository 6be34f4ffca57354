// A subscriber whose steps come from a relay. The relay runs ahead of it, and goes back to its place whenever
// its subscriptions change or its connection is new. So it gets the steps that a local subscriber would.
#pragma once

#include "remote/client.hpp"
#include "remote/step_codec.hpp"
#include "remote/subscription_codec.hpp"

namespace volstream::remote {

class RemoteSubscriber final : public subscriber::Subscriber {
 public:
  // With no tokens it tries the user's. Nothing but attach() may be called until that has returned true.
  RemoteSubscriber(const net::Address& address, std::vector<std::string> tokens, subscriber::Options options);
  // False if the relay has no such stream in time. Throws if it cannot be reached in time.
  bool attach(const Deadline& deadline);
  // Set if the writer is an MPI job with other relays too.
  [[nodiscard]] const std::optional<arena::Address>& job() const { return job_; }

  std::uint64_t subscribe(std::vector<Subscription> subscriptions,
                          std::optional<std::uint64_t> from_step) override;
  bool wait_for_first_step(const Deadline& deadline) override;
  std::uint64_t steps() override;
  const h5::Schema& schema() override;
  bool wait(const Deadline& deadline) override { return await(deadline, false); }
  std::shared_ptr<subscriber::Step> next(const Deadline& deadline) override;
  void acknowledge(std::uint64_t step) override;
  void finish() override;
  std::optional<Notice> take_late_notice() override;
  bool is_at_end() override { return joined_ && !await(Deadline::now(), true) && ended_; }
  WriterState state() override;

 private:
  void replace(Subscription subscription) override;
  net::Frame request(net::Verb verb, const Encoder& body = {});
  // For what may as well wait until the relay is back. False if that is out of reach.
  bool try_request(net::Verb verb, const Encoder& body);
  // The count of steps, and the state with it. Nothing if the relay is out of reach until the deadline.
  std::optional<std::uint64_t> ask_status(const Deadline& deadline);
  Finding follow();
  void restore();
  // `subscriptions` is their encoding. Returns the first step that they apply to.
  std::uint64_t arrange(Arrangement arrangement, ByteSpan subscriptions,
                        std::optional<std::uint64_t> from_step = {});
  void join();
  // Has the relay send again from this reader's place.
  void go_back();
  void move_to(const Place& place);
  // With `only_looks`, the relay is asked for no step, only whether the stream has ended.
  bool await(const Deadline& deadline, bool only_looks);
  // True if a step, or the failure of one, is next. It is false with `is_answered` once a poll has found
  // none.
  bool take_signals(bool& is_answered);
  void take_end(Decoder in);
  bool exchange_frames(const Deadline& deadline, bool only_looks, bool& has_polled);
  void confirm();

  std::shared_ptr<subscriber::BufferPool> pool_ = std::make_shared<subscriber::BufferPool>();
  TypeCodec type_codec_{types_};
  StepDecoder decoder_;
  EncodedSubscriptions held_;
  bool has_asked_ = false;  // the relay is sending steps, until it says that it is idle
  bool is_finishing_ =
      false;  // asking has finished the last step, but the relay has yet to show that it knows
  std::optional<Clock::time_point> polled_at_;
  std::uint64_t unconfirmed_steps_ = 0;
  std::optional<std::uint64_t> acknowledged_;
  bool has_taken_notice_ = false;
  bool was_cut_ = false;
  std::optional<arena::Address> job_;
  Client client_;
};

}  // namespace volstream::remote
