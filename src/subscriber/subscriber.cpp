#include "subscriber/subscriber.hpp"

#include "manifest/pattern.hpp"

namespace volstream::subscriber {
namespace {

constexpr std::size_t kMaxGroupNameBytes = 255;

}  // namespace

std::string normal_path(std::string_view path) {
  if (path.empty()) fail(Fault::kArgument, "a path cannot be empty");
  return path.starts_with('/') ? std::string(path) : std::string("/").append(path);
}

Subscriber::Subscriber(std::string path, Options options)
    : path_(std::move(path)), options_(std::move(options)), subscriptions_(options_.adapt) {
  if (options_.shard >= options_.shards || options_.shards > kMaxStep) {
    fail(Fault::kArgument, "shard ", options_.shard, " of ", options_.shards,
         " does not exist; it must be below their number");
  }
  if (!options_.group.empty()) join_group(std::exchange(options_.group, {}));
}

void Subscriber::check_process() const {
  if (origin_.forked()) {
    fail(Fault::kForked, "this reader of '", path_,
         "' was opened before a fork and belongs to the parent; open a new one");
  }
}

void Subscriber::report_last_missed(std::uint64_t count) const {
  if (count > 0) warn("'", path_, "' has ended, and this reader missed its last ", count, " steps");
}

void Subscriber::join_group(const std::string& name) {
  if (name.empty() || name.size() > kMaxGroupNameBytes)
    fail(Fault::kArgument, "a group's name must have 1 to ", kMaxGroupNameBytes, " bytes, not ", name.size());
  if (options_.shards > 1)
    fail(Fault::kArgument, "a reader can take a shard or join the group '", name, "', but not both");
  if (joined_)
    fail(Fault::kState, "the group '", name, "' must be joined before subscribing to '", path_, "'");
  options_.group = name;
}

void Subscriber::check_selections(std::span<const Subscription> subscriptions) const {
  for (const Subscription& subscription : subscriptions) {
    if (!schema_ || !subscription.pattern.starts_with(manifest::kExactPath)) continue;
    if (const auto found = schema_->second.find(subscription.pattern.substr(1));
        found != schema_->second.end()) {
      subscription.selection.check(found->first, found->second.extent.dims, found->second.extent.max_dims);
    }
  }
}

const h5::Entry* Subscriber::find_entry(const std::string& path) {
  if (!schema_ || !schema_->second.contains(path)) schema();
  const auto found = schema_.value().second.find(path);
  return found == schema_.value().second.end() ? nullptr : &found->second;
}

void Subscriber::set_type(const std::string& path, h5::TypePointer type) {
  check_process();
  replace(subscriptions_.refined(path, find_entry(path),
                                 [&](Subscription& subscription) { subscription.type = std::move(type); }));
}

void Subscriber::set_predicate(const std::string& path, std::optional<Predicate> predicate) {
  check_process();
  replace(subscriptions_.refined(path, find_entry(path),
                                 [&](Subscription& subscription) { subscription.predicate = predicate; }));
}

bool Subscriber::wait_for_first_step(const Deadline& deadline) {
  check_process();
  // A reader that has not joined is not woken.
  return poll_until(deadline, [&] { return steps() > 0 || state() != WriterState::kLive; });
}

}  // namespace volstream::subscriber
