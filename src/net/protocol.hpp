// The numbers of the relay's protocol. docs/protocol.md describes the messages.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>

namespace volstream::net {

inline constexpr std::uint32_t kProtocolVersion = 1;
inline constexpr std::uint16_t kDefaultPort = 10910;

inline constexpr auto kBeatInterval = std::chrono::seconds(1);
inline constexpr auto kSilenceLimit = std::chrono::seconds(5);
// A session that has yet to notice that its last connection is dead needs the silence limit before it
// answers.
inline constexpr std::uint64_t kHandshakeMs = 10'000;

inline constexpr std::uint64_t kMaxRequestBytes = 16 << 20;
inline constexpr std::uint64_t kMaxAnswerBytes = std::uint64_t{64} << 30U;

// The first bytes in each direction, which every version keeps.
struct Greeting {
  std::array<char, 8> magic{'V', 'S', 'R', 'E', 'L', 'A', 'Y', '\n'};
  std::uint32_t version = kProtocolVersion;
  std::uint32_t refusal_bytes = 0;  // from the relay: the length of a reason, which follows
  std::uint64_t session = 0;        // from the client: the same again when it reconnects
};
static_assert(sizeof(Greeting) == 24);

// A frame is a little-endian u64, with the verb in its low byte and the size of the body above, and the body.
enum class Verb : std::uint8_t {
  kBeat,
  kAnswer,
  kFailure,
  kHello,
  kLeave,

  // Each of these requests gets kAnswer or kFailure.
  kFollow = 16,
  kArrange,
  kStatus,
  kSchema,
  kLateNotice,
  kAcknowledge,
  kFinish,
  kOpenFile,
  kSurvey,
  kCommits,
  kRead,
  kVerify,

  // A run of steps: from the client,
  kAsk = 48,
  kPoll,
  kConfirm,
  // and from the relay.
  kStep = 64,
  kStepFailure,
  kNewStream,
  kIdle,
  kEnd,
};

}  // namespace volstream::net
