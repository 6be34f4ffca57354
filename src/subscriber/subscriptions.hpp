// What a reader has asked for, and which request applies to each path.
#pragma once

#include <functional>
#include <unordered_map>

#include "hdf5/schema.hpp"
#include "subscriber/selection.hpp"
#include "subscriber/values.hpp"

namespace volstream::subscriber {

struct Subscription {
  std::string pattern;  // as in manifest/pattern.hpp
  Selection selection;
  bool tail = false;  // arrays hold only the rows that a step wrote
  h5::TypePointer type;
  std::optional<Predicate> predicate;
  Bytes filters;  // that compress it on a network, as h5::encode_filters gives them
  std::uint64_t from_step = 0;
};

// One subscribed path with one stored type. Immutable, and shared by the steps that have the path.
struct Channel {
  std::string path;
  bool is_attribute = false;
  Subscription subscription;
  h5::TypePointer stored;
  h5::TypePointer delivered;
  std::unique_ptr<Matcher> matcher;
  std::uint32_t delivery_flags = 0;  // as in H5VLstream.h
};

using ChannelPointer = std::shared_ptr<const Channel>;

class Subscriptions {
 public:
  // What a path is subscribed to, before its type is known.
  class Route {
   public:
    [[nodiscard]] bool is_wanted(std::uint64_t step) const {
      return subscription_ != nullptr && subscription_->from_step <= step;
    }

   private:
    friend class Subscriptions;

    const std::string* path_ = nullptr;
    bool is_attribute_ = false;
    const Subscription* subscription_ = nullptr;
    h5::TypePointer type_;
    std::size_t rank_ = 0;
    ChannelPointer channel_;
  };

  // Gives the type in which a client wants a stored one, if that is another.
  using Adapt = std::function<h5::TypePointer(const h5::TypePointer&)>;

  explicit Subscriptions(Adapt adapt) : adapt_(std::move(adapt)) {}

  // Replaces an earlier subscription with the same pattern.
  void add(Subscription subscription);
  // The same for each, from that step on.
  void add(std::vector<Subscription> subscriptions, std::uint64_t from_step);
  void clear();
  // What applies to one path, changed, for add(). Throws Fault::kNotFound if nothing applies.
  [[nodiscard]] Subscription refined(const std::string& path, const h5::Entry* known,
                                     const std::function<void(Subscription&)>& change) const;
  // Makes every subscription apply to every step.
  void apply_from_start();

  [[nodiscard]] bool empty() const { return by_pattern_.empty(); }
  // In an order in which adding them gives the same again.
  [[nodiscard]] std::vector<Subscription> all() const;
  [[nodiscard]] std::vector<std::string> patterns() const;

  // Valid until the next call of any kind but channel(). Turns count up from 0 in each step.
  Route& route(std::size_t turn, std::string_view path, bool is_attribute);
  // Null if the route does not take this type after all. Throws if the subscription cannot apply.
  const ChannelPointer& channel(Route& route, const h5::TypePointer& type, Indices dims) const {
    if (route.type_ != type || route.rank_ != dims.size()) open_channel(route, type, dims);
    return route.channel_;
  }

 private:
  struct Hash : std::hash<std::string_view> {
    using is_transparent = void;
  };

  [[nodiscard]] const Subscription* find(const std::string& path, bool is_attribute) const;
  Route& look_up(std::string_view path, bool is_attribute);
  void forget_routes();
  void open_channel(Route& route, const h5::TypePointer& type, Indices dims) const;

  Adapt adapt_;
  std::unordered_map<std::string, Subscription> by_pattern_;
  std::vector<std::string> globs_;  // a later one wins
  std::unordered_map<std::string, Route, Hash, std::equal_to<>> routes_;
  std::vector<Route*> last_order_;  // by turn, which nearly always has the same path as in the step before
};

}  // namespace volstream::subscriber
