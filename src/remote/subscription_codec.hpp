// A reader's subscriptions on the wire, and the limits on them.
#pragma once

#include "remote/messages.hpp"

namespace volstream::remote {

// Throws Fault::kDamaged for malformed bytes.
std::vector<Subscription> decode_subscriptions(Decoder& in, TypeCodec& types);

// The encodings of some subscriptions, by pattern.
class EncodedSubscriptions {
 public:
  EncodedSubscriptions() = default;
  EncodedSubscriptions(std::span<const Subscription> subscriptions, TypeCodec& types);

  // Throws Fault::kUnsupported if one reader may not have these and `added` too.
  void check_room(const EncodedSubscriptions& added) const;
  // Each replaces one with the same pattern.
  void add(EncodedSubscriptions added);
  // A list of subscriptions whose patterns this has. It makes no HDF5 call, so a wait can reconnect.
  [[nodiscard]] Encoder list(std::span<const Subscription> subscriptions) const;

 private:
  void put(const std::string& pattern, Bytes bytes);

  std::unordered_map<std::string, Bytes> by_pattern_;  // all but from_step, which changes
  std::size_t bytes_ = 0;
  std::size_t globs_ = 0;
};

}  // namespace volstream::remote
