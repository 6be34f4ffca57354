// A subscriber to an MPI job that runs on several hosts. Each host gives what its own ranks wrote.
#pragma once

#include "subscriber/subscriber.hpp"

namespace volstream::remote {

// The subscriber for rank 0's host decides which steps are delivered, and the others are kept in step with
// it.
class HostsSubscriber final : public subscriber::Subscriber {
 public:
  using Pointer = std::unique_ptr<Subscriber>;

  // What the subscriber for `host` must be made with.
  static subscriber::Options options_for(subscriber::Options options, const arena::Address& job,
                                         std::size_t host);

  // `hosts` are attached.
  HostsSubscriber(std::string path, subscriber::Options options, std::vector<Pointer> hosts, bool is_stored);

  std::uint64_t subscribe(std::vector<subscriber::Subscription> subscriptions,
                          std::optional<std::uint64_t> from_step) override;
  std::uint64_t steps() override { return lead_->steps(); }
  const h5::Schema& schema() override;
  bool wait(const Deadline& deadline) override;
  std::shared_ptr<subscriber::Step> next(const Deadline& deadline) override;
  void acknowledge(std::uint64_t step) override { lead().acknowledge(step); }
  void finish() override;
  std::optional<Notice> take_late_notice() override;
  bool is_at_end() override { return ended_ = !step_ && lead_->is_at_end(); }
  subscriber::WriterState state() override { return last_state_ = lead_->state(); }

 private:
  struct Host {
    Pointer subscriber;
    std::shared_ptr<subscriber::Step> step;  // the one that is being put together, or a later one
    bool is_placed = false;
  };
  enum class Part : std::uint8_t { kThere, kLate, kLost };

  void replace(subscriber::Subscription subscription) override;
  Subscriber& lead();
  void follow_lead();
  void place(Host& host) const;
  Part fetch(Host& host, const Deadline& deadline) const;
  void add_parts();

  Pointer lead_;
  std::vector<Host> others_;
  bool is_stored_;
  std::shared_ptr<subscriber::Step> step_;  // the lead's part, while the others' are awaited
  std::uint64_t unsought_ = 0;              // no step from this one on has been put together
  std::uint64_t missed_ = 0;
  bool has_delivered_ = false;
  bool needs_rewinding_ = false;  // the other hosts must make their parts of the next step again
};

}  // namespace volstream::remote
