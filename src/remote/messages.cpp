#include "remote/messages.hpp"

#include <cmath>
#include <set>

#include "manifest/pattern.hpp"
#include "net/protocol.hpp"

namespace volstream::remote {
namespace {

using subscriber::Predicate;

constexpr std::size_t kMaxSubscriptions = 100'000;
// The writer tries each glob on each new path.
constexpr std::size_t kMaxGlobs = 256;
constexpr std::size_t kMaxGlobBytes = 1024;

// Two doubles hold a 64-bit mantissa exactly, on every machine.
void encode_value(Encoder& out, long double value) {
  int exponent = 0;
  const long double mantissa = std::isfinite(value) ? std::frexp(value, &exponent) : value;
  out.fixed(double(mantissa));
  out.fixed(std::isfinite(value) ? double(mantissa - double(mantissa)) : 0.0);
  out.fixed(std::int32_t{exponent});
}

long double decode_value(Decoder& in) {
  const long double high = in.fixed<double>();
  const long double mantissa = high + in.fixed<double>();
  return std::ldexp(mantissa, in.fixed<std::int32_t>());
}

void encode_subscription(Encoder& out, const Subscription& subscription, TypeCodec& types) {
  out.text(subscription.pattern);
  subscription.selection.encode(out);
  out.varint(subscription.from_step);
  out.counted(subscription.filters);
  out.varint(subscription.type ? 1 : 0);
  if (subscription.type) types.encode(out, subscription.type);
  out.varint(subscription.predicate ? 1 + std::uint64_t(subscription.predicate->op) : 0);
  if (subscription.predicate) encode_value(out, subscription.predicate->value);
}

}  // namespace

void encode_optional(Encoder& out, std::optional<std::uint64_t> value) {
  out.varint(value ? std::min(*value, subscriber::kMaxStep) + 1 : 0);
}

std::optional<std::uint64_t> decode_optional(Decoder& in) {
  const std::uint64_t value = in.at_most(subscriber::kMaxStep + 1);
  return value > 0 ? std::optional(value - 1) : std::nullopt;
}

void encode_options(Encoder& out, const subscriber::Options& options) {
  for (const bool flag :
       {options.acknowledge, options.latest, options.reopen, options.only_listens, options.from_first})
    out.varint(flag ? 1 : 0);
  out.varint(options.shard);
  out.varint(options.shards);
  encode_optional(out, options.listening_since);
}

subscriber::Options decode_options(Decoder& in) {
  subscriber::Options options;
  for (bool* flag :
       {&options.acknowledge, &options.latest, &options.reopen, &options.only_listens, &options.from_first})
    *flag = in.at_most(1) == 1;
  options.shard = in.varint();
  options.shards = in.varint();
  options.listening_since = decode_optional(in);
  return options;
}

void encode_place(Encoder& out, const Place& place) {
  out.fixed(place.stream);
  out.varint(place.step);
  out.varint(place.missed);
  out.varint(place.has_delivered ? 1 : 0);
  encode_optional(out, place.unfinished);
}

Place decode_place(Decoder& in) {
  return {.stream = in.fixed<std::uint64_t>(),
          .step = decode_step_number(in),
          .missed = decode_step_number(in),
          .has_delivered = in.at_most(1) == 1,
          .unfinished = decode_optional(in)};
}

void encode_subscriptions(Encoder& out, std::span<const Subscription> subscriptions, TypeCodec& types) {
  out.varint(subscriptions.size());
  for (const Subscription& subscription : subscriptions) encode_subscription(out, subscription, types);
}

std::vector<Subscription> decode_subscriptions(Decoder& in, TypeCodec& types) {
  std::vector<Subscription> subscriptions;
  for (std::size_t left = in.at_most(kMaxSubscriptions); left > 0; --left) {
    Subscription& subscription = subscriptions.emplace_back();
    subscription.pattern = in.text();
    subscription.selection = subscriber::Selection::decode(in);
    subscription.from_step = decode_step_number(in);
    const ByteSpan filters = in.counted();
    subscription.filters.assign(filters.begin(), filters.end());
    if (in.at_most(1) == 1) subscription.type = types.decode(in);
    if (const std::uint64_t op = in.at_most(1 + std::uint64_t(Predicate::Op::kNotEqual)); op > 0)
      subscription.predicate = {.op = Predicate::Op(op - 1), .value = decode_value(in)};
  }
  return subscriptions;
}

void check_limits(const subscriber::Subscriptions& held, std::span<const Subscription> added,
                  TypeCodec& types) {
  // Everything must fit one message, which restores it after a cut.
  constexpr std::size_t kMaxBytes = net::kMaxRequestBytes - 4096;
  std::set<std::string_view> patterns;
  std::size_t globs = 0;
  Encoder all;
  const auto count = [&](const Subscription& subscription) {
    const bool is_glob = subscription.pattern.starts_with(manifest::kGlob);
    globs += is_glob ? 1 : 0;
    encode_subscription(all, subscription, types);
    if (patterns.size() > kMaxSubscriptions || all.size() > kMaxBytes || globs > kMaxGlobs ||
        (is_glob && subscription.pattern.size() > 1 + kMaxGlobBytes)) {
      fail(Fault::kUnsupported, "through a relay, one reader's limit is ", kMaxSubscriptions, " paths, ",
           kMaxGlobs, " globs of ", kMaxGlobBytes, " bytes, and ", net::kMaxRequestBytes >> 20U,
           " MiB of paths and selections");
    }
  };
  for (const Subscription& subscription : added) {
    patterns.insert(subscription.pattern);
    count(subscription);
  }
  held.for_each([&](const Subscription& subscription) {
    if (patterns.insert(subscription.pattern).second) count(subscription);
  });
}

void Version::encode(Encoder& out) const {
  for (const std::uint64_t value : {commits, steps, size}) out.varint(value);
}

Version Version::decode(Decoder& in) {
  return {.commits = decode_step_number(in), .steps = decode_step_number(in), .size = decode_step_number(in)};
}

}  // namespace volstream::remote
