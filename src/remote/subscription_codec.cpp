#include "remote/subscription_codec.hpp"

#include <cmath>

#include "manifest/pattern.hpp"
#include "net/protocol.hpp"

namespace volstream::remote {
namespace {

using subscriber::Predicate;

constexpr std::size_t kMaxSubscriptions = 100'000;
// The writer tries each glob on each new path.
constexpr std::size_t kMaxGlobs = 256;
constexpr std::size_t kMaxGlobBytes = 1024;
// Everything must fit one message, which restores it after a cut.
constexpr std::size_t kMaxBytes = net::kMaxRequestBytes - 4096;
constexpr std::size_t kFromStepBytes = 9;

bool is_glob(const std::string& pattern) { return pattern.starts_with(manifest::kGlob); }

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
  out.counted(subscription.filters);
  out.flag(subscription.type != nullptr);
  if (subscription.type) types.encode(out, subscription.type);
  out.varint(subscription.predicate ? 1 + std::uint64_t(subscription.predicate->op) : 0);
  if (subscription.predicate) encode_value(out, subscription.predicate->value);
}

}  // namespace

std::vector<Subscription> decode_subscriptions(Decoder& in, TypeCodec& types) {
  std::vector<Subscription> subscriptions;
  for (std::size_t left = in.at_most(kMaxSubscriptions); left > 0; --left) {
    Subscription& subscription = subscriptions.emplace_back();
    subscription.from_step = decode_step_number(in);
    subscription.pattern = in.text();
    subscription.selection = subscriber::Selection::decode(in);
    const ByteSpan filters = in.counted();
    subscription.filters.assign(filters.begin(), filters.end());
    if (in.flag()) subscription.type = types.decode(in);
    if (const std::uint64_t op = in.at_most(1 + std::uint64_t(Predicate::Op::kNotEqual)); op > 0)
      subscription.predicate = {.op = Predicate::Op(op - 1), .value = decode_value(in)};
  }
  return subscriptions;
}

EncodedSubscriptions::EncodedSubscriptions(std::span<const Subscription> subscriptions, TypeCodec& types) {
  for (Encoder out; const Subscription& subscription : subscriptions) {
    out.clear();
    encode_subscription(out, subscription, types);
    put(subscription.pattern, out.copy());
  }
}

void EncodedSubscriptions::check_room(const EncodedSubscriptions& added) const {
  std::size_t count = by_pattern_.size() + added.by_pattern_.size();
  std::size_t bytes = bytes_ + added.bytes_;
  std::size_t globs = globs_ + added.globs_;
  bool has_long_glob = false;
  for (const auto& [pattern, encoding] : added.by_pattern_) {
    has_long_glob |= is_glob(pattern) && pattern.size() > 1 + kMaxGlobBytes;
    const auto replaced = by_pattern_.find(pattern);
    if (replaced == by_pattern_.end()) continue;
    --count;
    bytes -= replaced->second.size();
    globs -= is_glob(pattern) ? 1 : 0;
  }
  if (count > kMaxSubscriptions || bytes + count * kFromStepBytes > kMaxBytes || globs > kMaxGlobs ||
      has_long_glob) {
    fail(Fault::kUnsupported, "through a relay, one reader's limit is ", kMaxSubscriptions, " paths, ",
         kMaxGlobs, " globs of ", kMaxGlobBytes, " bytes, and ", net::kMaxRequestBytes >> 20U,
         " MiB of paths and selections");
  }
}

void EncodedSubscriptions::add(EncodedSubscriptions added) {
  for (auto& [pattern, bytes] : added.by_pattern_) put(pattern, std::move(bytes));
}

void EncodedSubscriptions::put(const std::string& pattern, Bytes bytes) {
  const auto [entry, is_new] = by_pattern_.try_emplace(pattern);
  globs_ += is_new && is_glob(pattern) ? 1 : 0;
  bytes_ = bytes_ - entry->second.size() + bytes.size();
  entry->second = std::move(bytes);
}

Encoder EncodedSubscriptions::list(std::span<const Subscription> subscriptions) const {
  Encoder out;
  out.varint(subscriptions.size());
  for (const Subscription& subscription : subscriptions) {
    out.varint(subscription.from_step);
    out.raw(by_pattern_.at(subscription.pattern));
  }
  return out;
}

}  // namespace volstream::remote
