#include "subscriber/subscriptions.hpp"

#include <H5VLstream.h>

#include <ranges>

#include "manifest/pattern.hpp"

namespace volstream::subscriber {
namespace {

// A stream may have new paths in every step.
constexpr std::size_t kMaxRoutes = 50'000;

}  // namespace

void Subscriptions::add(Subscription subscription) {
  forget_routes();
  const std::string pattern = subscription.pattern;
  if (pattern.starts_with(manifest::kGlob)) {
    std::erase(globs_, pattern);
    globs_.push_back(pattern);
  }
  const auto [entry, added] = by_pattern_.try_emplace(pattern);
  if (!added) subscription.from_step = std::min(subscription.from_step, entry->second.from_step);
  entry->second = std::move(subscription);
}

void Subscriptions::add(std::vector<Subscription> subscriptions, std::uint64_t from_step) {
  for (Subscription& subscription : subscriptions) {
    subscription.from_step = from_step;
    add(std::move(subscription));
  }
}

const Subscription* Subscriptions::find(const std::string& path, bool is_attribute) const {
  auto found = by_pattern_.find(manifest::kExactPath + path);
  for (auto glob = globs_.rbegin(); found == by_pattern_.end() && glob != globs_.rend(); ++glob) {
    if (manifest::matches(*glob, path, is_attribute, false)) found = by_pattern_.find(*glob);
  }
  if (found == by_pattern_.end() && !is_attribute)
    found = by_pattern_.find(std::string(1, manifest::kNumeric));
  return found == by_pattern_.end() ? nullptr : &found->second;
}

void Subscriptions::clear() {
  forget_routes();
  by_pattern_.clear();
  globs_.clear();
}

Subscription Subscriptions::refined(const std::string& path, const h5::Entry* known,
                                    const std::function<void(Subscription&)>& change) const {
  const Subscription* current = find(path, known != nullptr && known->is_attribute);
  if (current == nullptr ||
      (known != nullptr && current->pattern.starts_with(manifest::kNumeric) && !known->type->is_numeric())) {
    fail(Fault::kNotFound, "'", path, "' is not subscribed; subscribe to it first");
  }
  Subscription refined = *current;
  refined.pattern = manifest::kExactPath + path;
  change(refined);
  if (known != nullptr && refined.type) check_conversion(path, *known->type, *refined.type);
  if (known != nullptr && refined.predicate && !Matcher::create(*refined.predicate, known->type)) {
    fail(Fault::kArgument, "'", path, "' is ", known->type->describe(), ", which cannot be compared with ",
         refined.predicate->value);
  }
  return refined;
}

void Subscriptions::apply_from_start() {
  for (Subscription& subscription : std::views::values(by_pattern_)) subscription.from_step = 0;
}

std::vector<Subscription> Subscriptions::all() const {
  std::vector<Subscription> all;
  all.reserve(by_pattern_.size());
  for (const auto& [pattern, subscription] : by_pattern_) {
    if (!pattern.starts_with(manifest::kGlob)) all.push_back(subscription);
  }
  for (const std::string& glob : globs_) all.push_back(by_pattern_.at(glob));
  return all;
}

std::vector<std::string> Subscriptions::patterns() const {
  const auto keys = std::views::keys(by_pattern_);
  return {keys.begin(), keys.end()};
}

void Subscriptions::forget_routes() {
  routes_.clear();
  last_order_.clear();
}

Subscriptions::Route& Subscriptions::route(std::size_t turn, std::string_view path, bool is_attribute) {
  const bool as_before = turn < last_order_.size() && *last_order_[turn]->path_ == path;
  Route& route = as_before ? *last_order_[turn] : look_up(path, is_attribute);
  if (turn < last_order_.size()) last_order_[turn] = &route;
  if (turn == last_order_.size()) last_order_.push_back(&route);
  return route;
}

Subscriptions::Route& Subscriptions::look_up(std::string_view path, bool is_attribute) {
  if (const auto found = routes_.find(path); found != routes_.end()) return found->second;
  if (routes_.size() >= kMaxRoutes) forget_routes();
  auto& [key, route] = *routes_.try_emplace(std::string(path)).first;
  route.path_ = &key;
  route.is_attribute_ = is_attribute;
  route.subscription_ = find(key, is_attribute);
  return route;
}

void Subscriptions::open_channel(Route& route, const h5::TypePointer& type, Indices dims) const {
  const Subscription& subscription = *route.subscription_;
  const std::string& path = *route.path_;
  std::shared_ptr<Channel> channel;
  if (type->has_opaque_references() && subscription.pattern.starts_with(manifest::kExactPath)) {
    fail(Fault::kUnsupported, "'", path,
         "' holds H5T_STD_REF references, which mean nothing outside their file; read them from the step's "
         "snapshot");
  }
  if (!type->has_opaque_references() &&
      (type->is_numeric() || !subscription.pattern.starts_with(manifest::kNumeric))) {
    subscription.selection.check(path, dims, {});
    h5::TypePointer delivered = subscription.type;
    if (!delivered && adapt_) delivered = adapt_(type);
    if (delivered) check_conversion(path, *type, *delivered);
    if (!delivered || std::ranges::equal(delivered->encoded(), type->encoded())) delivered = type;
    channel = std::make_shared<Channel>(Channel{.path = path,
                                                .is_attribute = route.is_attribute_,
                                                .subscription = subscription,
                                                .stored = type,
                                                .delivered = delivered});
    if (subscription.predicate) channel->matcher = Matcher::create(*subscription.predicate, type);
    if (subscription.predicate && !channel->matcher)
      channel->delivery_flags = H5VL_STREAM_DELIVERY_PREDICATE_UNEVALUATED;
  }
  route.channel_ = std::move(channel);
  route.type_ = type;
  route.rank_ = dims.size();
}

}  // namespace volstream::subscriber
