#include "remote/messages.hpp"

namespace volstream::remote {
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
    out.flag(flag);
  out.varint(options.shard);
  out.varint(options.shards);
  encode_optional(out, options.listening_since);
  out.varint(options.ranks.size());
  for (const bool is_wanted : options.ranks) out.flag(is_wanted);
}

subscriber::Options decode_options(Decoder& in) {
  subscriber::Options options;
  for (bool* flag :
       {&options.acknowledge, &options.latest, &options.reopen, &options.only_listens, &options.from_first})
    *flag = in.flag();
  options.shard = in.varint();
  options.shards = in.varint();
  options.listening_since = decode_optional(in);
  for (std::size_t left = in.count(); left > 0; --left) options.ranks.push_back(in.flag());
  return options;
}

void encode_job(Encoder& out, const std::optional<arena::Address>& writer) {
  if (!writer || writer->relays.size() < 2) return;
  out.flag(writer->stored);
  out.varint(writer->relays.size());
  for (const std::string& relay : writer->relays) out.text(relay);
  for (const arena::Address::Rank& rank : writer->ranks) out.varint(rank.host);
}

std::optional<arena::Address> decode_job(Decoder& in) {
  if (in.rest().empty()) return std::nullopt;
  arena::Address job{.stored = in.flag()};
  for (std::size_t left = in.at_most(store::kMaxLane); left > 0; --left) job.relays.emplace_back(in.text());
  if (job.relays.size() < 2 || in.rest().size() > 3 * store::kMaxLane) Decoder::malformed();
  while (!in.rest().empty()) job.ranks.push_back({.host = in.at_most(job.relays.size() - 1), .socket = {}});
  return job;
}

void encode_place(Encoder& out, const Place& place) {
  out.fixed(place.stream);
  out.varint(place.step);
  out.varint(place.missed);
  out.flag(place.has_delivered);
  encode_optional(out, place.unfinished);
}

Place decode_place(Decoder& in) {
  return {.stream = in.fixed<std::uint64_t>(),
          .step = decode_step_number(in),
          .missed = decode_step_number(in),
          .has_delivered = in.flag(),
          .unfinished = decode_optional(in)};
}

void Version::encode(Encoder& out) const {
  for (const std::uint64_t value : {commits, steps, size}) out.varint(value);
}

Version Version::decode(Decoder& in) {
  return {.commits = decode_step_number(in), .steps = decode_step_number(in), .size = decode_step_number(in)};
}

}  // namespace volstream::remote
