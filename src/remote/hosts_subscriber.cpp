#include "remote/hosts_subscriber.hpp"

namespace volstream::remote {

subscriber::Options HostsSubscriber::options_for(subscriber::Options options, const arena::Address& job,
                                                 std::size_t host) {
  for (const arena::Address::Rank& rank : job.ranks) options.ranks.push_back(rank.host == host);
  if (host == 0) return options;
  options.acknowledge = options.latest = false;
  options.group.clear();
  return options;
}

HostsSubscriber::HostsSubscriber(std::string path, subscriber::Options options, std::vector<Pointer> hosts,
                                 bool is_stored)
    : Subscriber(std::move(path), std::move(options)),
      lead_(std::move(hosts.front())),
      is_stored_(is_stored) {
  for (Pointer& host : std::span(hosts).subspan(1)) others_.push_back({.subscriber = std::move(host)});
  options_.listening_since = lead_->options().listening_since;
  follow_lead();
}

subscriber::Subscriber& HostsSubscriber::lead() {
  check_process();
  if (lead_->options().group != options_.group) lead_->join_group(options_.group);
  return *lead_;
}

void HostsSubscriber::follow_lead() {
  place_ = lead_->place();
  joined_ = lead_->has_joined();
  ended_ = lead_->ended() && !step_;
  last_state_ = lead_->last_known_state();
  if (ended_) report_last_missed(std::exchange(missed_, 0));
}

std::uint64_t HostsSubscriber::subscribe(std::vector<subscriber::Subscription> subscriptions,
                                         std::optional<std::uint64_t> from_step) {
  // Rank 0 counts subscribers for the job, so it hears last.
  std::uint64_t first = 0;
  for (Host& host : others_) first = std::max(first, host.subscriber->subscribe(subscriptions, from_step));
  const std::uint64_t leads_first = lead().subscribe(subscriptions, from_step);
  first = is_stored_ ? leads_first : std::max(first, leads_first);
  subscriptions_.add(std::move(subscriptions), first);
  if (from_step) {
    subscriptions_.apply_from_start();
    step_.reset();
    for (Host& host : others_) host.step.reset();
  }
  // With a file, the lead may be wanted from before the step at which another host heard of this.
  needs_rewinding_ = is_stored_;
  follow_lead();
  return first;
}

void HostsSubscriber::replace(subscriber::Subscription subscription) {
  const std::string path = subscription.pattern.substr(1);
  const auto refine = [&](Subscriber& host) {
    host.set_type(path, subscription.type);
    host.set_predicate(path, subscription.predicate);
  };
  refine(lead());
  for (Host& host : others_) refine(*host.subscriber);
  subscriptions_.add(std::move(subscription));
  // A step that is half put together has the old type in some of its parts.
  if (step_ && options_.group.empty()) subscribe({}, step_->number);
  needs_rewinding_ = true;
}

const h5::Schema& HostsSubscriber::schema() {
  const h5::Schema& schema = lead().schema();
  return schema_.emplace(lead_->schema_steps(), schema).second;
}

void HostsSubscriber::finish() {
  if (!step_) lead().finish();
  follow_lead();
}

std::optional<subscriber::Subscriber::Notice> HostsSubscriber::take_late_notice() {
  const auto notice = lead().take_late_notice();
  follow_lead();
  return notice;
}

bool HostsSubscriber::wait(const Deadline& deadline) {
  if (step_) {
    const auto late = std::ranges::find(others_, nullptr, &Host::step);
    return late == others_.end() || late->subscriber->wait(deadline) || late->subscriber->ended();
  }
  const bool is_ready = lead().wait(deadline);
  follow_lead();
  return is_ready;
}

void HostsSubscriber::place(Host& host) const {
  // Asking for a step costs a round trip, which is about what passing over this many does.
  constexpr std::uint64_t kPassedSteps = 4;
  const std::uint64_t wanted = step_->number;
  const std::uint64_t at = host.step ? host.step->number : host.subscriber->place().step;
  // With no file, what a host has passed over by itself is gone.
  const bool goes_back = at > wanted && (is_stored_ || wanted < unsought_);
  if (needs_rewinding_ || goes_back || at + kPassedSteps * options_.shards < wanted) {
    host.step.reset();
    host.subscriber->subscribe({}, wanted);
  }
  host.is_placed = true;
}

HostsSubscriber::Part HostsSubscriber::fetch(Host& host, const Deadline& deadline) const {
  if (!host.is_placed) place(host);
  while (!host.step || host.step->number < step_->number) {
    host.step = host.subscriber->next(deadline);
    if (!host.step) return host.subscriber->ended() ? Part::kLost : Part::kLate;
  }
  return host.step->number == step_->number ? Part::kThere : Part::kLost;
}

std::shared_ptr<subscriber::Step> HostsSubscriber::next(const Deadline& deadline) {
  for (;;) {
    if (!step_) {
      step_ = lead().next(deadline);
      follow_lead();
      if (!step_) return nullptr;
      for (Host& host : others_) host.is_placed = false;
    }
    // A reader that only listens needs nothing from the other hosts.
    Part part = Part::kThere;
    for (auto host = others_.begin(); host != others_.end() && !subscriptions_.empty(); ++host)
      part = std::max(part, fetch(*host, deadline));
    needs_rewinding_ = false;
    if (part == Part::kLate) return nullptr;
    unsought_ = step_->number + 1;
    missed_ += step_->missed;
    if (part == Part::kLost) {
      // A stream is joined at its next whole step.
      missed_ += has_delivered_ || options_.from_first ? 1 : 0;
      step_.reset();
      continue;
    }
    if (!subscriptions_.empty()) add_parts();
    step_->missed = std::exchange(missed_, 0);
    has_delivered_ = true;
    return std::move(step_);
  }
}

void HostsSubscriber::add_parts() {
  subscriber::Step& step = *step_;
  auto kept = std::make_shared<std::vector<std::shared_ptr<const void>>>(1, step.received);
  std::vector<subscriber::Piece> pieces;
  std::unordered_map<std::string_view, std::size_t> items;
  const auto take_pieces = [&](const subscriber::Step& part) {
    for (subscriber::Piece piece : part.pieces) {
      const subscriber::Item item = part.items[piece.item];
      // The hosts may have heard of a subscription at different steps.
      if (item.first_piece == subscriber::kNoPiece ||
          !subscriptions_.route(0, item.channel->path, item.channel->is_attribute).is_wanted(step.number))
        continue;
      const auto [entry, is_new] = items.try_emplace(item.channel->path, step.items.size());
      if (is_new) step.items.push_back(item);
      piece.item = entry->second;
      piece.next = subscriber::kNoPiece;
      pieces.push_back(piece);
    }
  };
  for (std::size_t index = 0; index < step.items.size(); ++index)
    items.emplace(step.items[index].channel->path, index);
  take_pieces(step);
  for (Host& host : others_) {
    take_pieces(*host.step);
    kept->push_back(std::move(host.step));
  }
  step.received = std::move(kept);

  std::ranges::stable_sort(pieces, {}, &subscriber::Piece::stamp);
  for (subscriber::Item& item : step.items) item.first_piece = item.last_piece = subscriber::kNoPiece;
  step.pieces.clear();
  for (const subscriber::Piece& piece : pieces) {
    step.stamp = piece.stamp;
    step.add(piece);
  }
}

}  // namespace volstream::remote
