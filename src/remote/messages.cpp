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

void Version::encode(Encoder& out) const {
  for (const std::uint64_t value : {commits, steps, size}) out.varint(value);
}

Version Version::decode(Decoder& in) {
  return {.commits = decode_step_number(in), .steps = decode_step_number(in), .size = decode_step_number(in)};
}

}  // namespace volstream::remote
