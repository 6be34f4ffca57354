// A subscriber whose steps come from a relay. The relay runs ahead of it, and goes back to its place whenever
// its subscriptions change or its connection is new. So it gets the steps that a local subscriber would.
#pragma once

#include "remote/client.hpp"
#include "remote/step_codec.hpp"

namespace volstream::remote {

class RemoteSubscriber final : public subscriber::Subscriber {
 public:
  // With no tokens it tries the user's. Nothing but attach() may be called until that has returned true.
  RemoteSubscriber(const net::Address& address, std::vector<std::string> tokens, subscriber::Options options);
  // False if the relay has no such stream in time. Throws if it cannot be reached in time.
  bool attach(const Deadline& deadline);

  std::uint64_t subscribe(std::vector<Subscription> subscriptions,
                          std::optional<std::uint64_t> from_step) override;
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
  bool follow();
  void restore();
  // `subscriptions` is their encoding. Returns the first step that they apply to.
  std::uint64_t arrange(Arrangement arrangement, ByteSpan subscriptions,
                        std::optional<std::uint64_t> from_step = {});
  void join();
  Encoder encoded(std::span<const Subscription> subscriptions);
  void move_to(const Place& place);
  // With `only_looks`, the relay is asked for no step, only whether the stream has ended.
  bool await(const Deadline& deadline, bool only_looks);
  // True if a step, or the failure of one, is next. It is false with `is_answered` once a poll has found
  // none.
  bool take_signals(bool& is_answered);
  bool exchange_frames(const Deadline& deadline, bool only_looks, bool& has_polled);
  void confirm();

  std::shared_ptr<subscriber::BufferPool> pool_ = std::make_shared<subscriber::BufferPool>();
  TypeCodec type_codec_{types_};
  StepDecoder decoder_;
  Encoder all_subscriptions_;  // so that reconnecting needs no HDF5 call
  bool has_asked_ = false;     // the relay is sending steps, until it says that it is idle
  bool is_finishing_ =
      false;  // asking has finished the last step, but the relay has yet to show that it knows
  std::optional<Clock::time_point> polled_at_;
  std::uint64_t unconfirmed_steps_ = 0;
  std::optional<std::uint64_t> acknowledged_;
  bool has_taken_notice_ = false;
  Client client_;
};

}  // namespace volstream::remote
