// A subscriber that can reach the stream's files. It takes each step from the arena if it is still there and
// else from the file, so falling behind and rejoining need no change of mode.
#pragma once

#include "subscriber/group.hpp"
#include "subscriber/source.hpp"
#include "subscriber/step_builder.hpp"

namespace volstream::subscriber {

class LocalSubscriber final : public Subscriber {
 public:
  // Waits for the stream to appear, in one call or several. Nothing else may be called before this is true.
  LocalSubscriber(const std::string& path, Options options);
  bool attach(const Deadline& deadline);
  // False if the writer has gone, or is on another host.
  [[nodiscard]] bool hears_writer() const { return live() != nullptr; }
  [[nodiscard]] bool is_stored() const { return history() != nullptr; }
  // As attach() last found it, whether or not that succeeded.
  [[nodiscard]] const std::optional<arena::Address>& writer() const { return source_.writer(); }

  std::uint64_t subscribe(std::vector<Subscription> subscriptions,
                          std::optional<std::uint64_t> from_step) override;
  std::uint64_t steps() override { return source_.steps(); }
  const h5::Schema& schema() override;
  bool wait(const Deadline& deadline) override;
  std::shared_ptr<Step> next(const Deadline& deadline) override;
  void acknowledge(std::uint64_t step) override;
  void finish() override;
  std::optional<Notice> take_late_notice() override;
  bool is_at_end() override { return joined_ && !await(Deadline::now()) && ended_; }
  WriterState state() override;

  // The rest is for a relay, whose steps count as delivered only once its client has them.

  // Steps from `step` on may have to be delivered again. kNever if none may.
  void set_unconfirmed(std::uint64_t step);
  // Goes back to where the client is, and adds subscriptions as they are. With no place, it only joins.
  void resume(const std::optional<Place>& place, std::vector<Subscription> subscriptions);
  void replace(Subscription subscription) override { subscriptions_.add(std::move(subscription)); }
  void forget_subscriptions() { subscriptions_.clear(); }
  // While the client is away the writer neither counts it nor waits for it, and its group does without it.
  void set_away(bool away);
  // Members that run on one thread do not wait for each other.
  void set_thread(std::uint64_t thread) { thread_ = thread; }
  // The steps missed since the last that was delivered, to this reader or to its group.
  [[nodiscard]] std::uint64_t missed() const { return place_.missed + offer_.untold; }
  // How many steps may be taken ahead of the client, or kNever.
  [[nodiscard]] std::uint64_t lead() const { return group_ || options_.latest ? 1 : allowed_lag(); }

  // After attach() has returned false: throws if the stream was there, but not whole.
  void report_partial_stream() const { rethrow_if(partial_); }

 private:
  [[nodiscard]] arena::Feed* live() const { return source_.live(); }
  [[nodiscard]] History* history() const { return source_.history(); }
  void adopt_source();
  // Tells the writer what is wanted, and the first time decides where delivery starts. Returns the first step
  // that the new patterns apply to.
  std::uint64_t join(std::span<const std::string> patterns, bool as_subscriber,
                     std::uint64_t from_step = arena::kNever);
  void join_to_listen();
  std::uint64_t add(std::vector<Subscription> subscriptions, std::optional<std::uint64_t> from_step);
  void enter_group(const Group::Start& start);
  void report();
  void move_to(std::uint64_t step);
  void go_back_to(std::uint64_t step);
  void skip_to(std::uint64_t step);
  [[nodiscard]] std::uint64_t allowed_lag() const;
  void skip_ahead();
  void lose_writer();
  // True if a new writer has been joined, or the file has been made anew.
  bool try_reopen();
  bool await(const Deadline& deadline);
  bool await_own(const Deadline& deadline);
  bool await_offer(const Deadline& deadline);
  std::shared_ptr<Step> try_step();
  // False once something has been late for as long as anything may be.
  bool keeps_waiting();
  std::shared_ptr<Step> try_visible_step();
  std::shared_ptr<Step> take_step();
  [[nodiscard]] std::uint64_t thread() const { return thread_ ? *thread_ : this_thread_id(); }

  Source source_;
  StepBuilder builder_;
  std::shared_ptr<BufferPool> pool_;

  // The stream that it had read from, until it has seen step 0 of this one.
  std::optional<std::uint64_t> earlier_stream_;
  std::uint64_t captured_step_ = 0;  // with no file, the first that has every subscribed path
  std::optional<Notice> late_notice_;
  std::exception_ptr partial_;
  std::optional<Deadline> late_until_;
  std::optional<Deadline> next_try_;
  std::shared_ptr<Step> unbuilt_;  // taken from the arena, but not yet delivered

  std::unique_ptr<Group> group_;
  Group::Offer offer_;
  std::optional<std::uint64_t> thread_;
  std::uint64_t unconfirmed_ = arena::kNever;
};

}  // namespace volstream::subscriber
