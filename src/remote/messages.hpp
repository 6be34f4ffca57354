// The bodies of a relay's messages, other than steps. Each decode throws Fault::kDamaged for malformed bytes.
#pragma once

#include "remote/type_codec.hpp"
#include "subscriber/subscriber.hpp"

namespace volstream::remote {

using subscriber::Place;
using subscriber::Subscription;
using subscriber::WriterState;

// What kFollow finds.
enum class Finding : std::uint8_t {
  kNotOffered,  // this session will never have it, though a later one may
  kNotYet,
  kFound,
};

// What kArrange does with its subscriptions.
enum class Arrangement : std::uint8_t {
  kSubscribe,  // as Subscriber::subscribe
  kRefine,     // puts each in place of what applied to its path
  kReplace,    // takes them as they are, and forgets all others
};

void encode_optional(Encoder& out, std::optional<std::uint64_t> value);
std::optional<std::uint64_t> decode_optional(Decoder& in);
inline std::uint64_t decode_step_number(Decoder& in) { return in.at_most(4 * subscriber::kMaxStep); }
inline WriterState decode_state(Decoder& in) {
  return WriterState(in.at_most(std::uint64_t(WriterState::kCrashed)));
}

// The group and the adapter are left out.
void encode_options(Encoder& out, const subscriber::Options& options);
subscriber::Options decode_options(Decoder& in);

// Where the ranks and relays of an MPI job are, if it has several relays.
void encode_job(Encoder& out, const std::optional<arena::Address>& writer);
std::optional<arena::Address> decode_job(Decoder& in);

void encode_place(Encoder& out, const Place& place);
Place decode_place(Decoder& in);

// One commit of a file, for the reads that follow.
struct Version {
  std::uint64_t commits = 0;
  std::uint64_t steps = 0;
  std::uint64_t size = 0;

  void encode(Encoder& out) const;
  static Version decode(Decoder& in);
};

enum class FileKind : std::uint8_t {
  kMissing,
  kStreamOnly,  // a live stream with no file
  kPlain,       // a file with no journal
  kJournaled,
};

inline constexpr std::uint64_t kMaxReadBytes = 4 << 20;
inline constexpr std::uint64_t kMaxListedCommits = 4096;

}  // namespace volstream::remote
