// What a writer and its subscribers share. Both run on one host, so integers are native.
//
// The arena is written only by the writer: a Header, a ring of Slots, then blocks. Each subscriber has a
// Seat, a page of its own, which the writer reads and does not trust. There is no lock in either, so a
// process may die between any two stores.
//
// A step is one message: a string of bytes that ends with its descriptor, held in one or more blocks. Its
// slot points at a Table, which lists them.
//
// A subscriber pins a step by storing its tag in the seat and then checking that the slot still holds it. The
// writer retires a step by marking the slot and then checking the pins. With a full fence in the middle of
// each, at least one of them sees the other.
#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <limits>

#include "base/ranges.hpp"

namespace volstream::arena {

inline constexpr std::uint64_t kProtocolVersion = 1;
inline constexpr std::size_t kLine = 64;
inline constexpr std::size_t kMaxPins = 64;
inline constexpr std::uint64_t kMinArenaBytes = 64 << 10;
inline constexpr std::uint64_t kNever = std::numeric_limits<std::uint64_t>::max();

using Word = std::atomic<std::uint64_t>;
static_assert(Word::is_always_lock_free);

enum class Policy : std::uint8_t { kBlock, kDiscard, kSpill };

struct Header {
  alignas(kLine) Word next_step;       // every step before it is committed
  alignas(kLine) Word discard_beyond;  // how far a subscriber may lag before it must skip, or kNever
  Word closed;
  Word spill_begin;
  Word spill_end;
  alignas(kLine) Word wake_ticket;  // changes when the writer goes to sleep until a subscriber moves on
};
static_assert(sizeof(Header) == 3 * kLine);

// Tags grow with the step, and 0 is none. A retired step's slot holds its tag plus one.
constexpr std::uint64_t tag_of(std::uint64_t step) { return 2 * (step + 1); }

struct Slot {
  Word tag;
  Word table;  // an offset in the arena
};
static_assert(sizeof(Slot) == 16);

constexpr std::uint64_t slot_count(std::uint64_t arena_bytes) {
  return std::min<std::uint64_t>(std::bit_floor(arena_bytes / 256), 65536);
}

constexpr std::uint64_t first_block(std::uint64_t arena_bytes) {
  return round_up(sizeof(Header) + slot_count(arena_bytes) * sizeof(Slot), 4096);
}

// Followed by `parts` Parts.
struct Table {
  std::uint64_t size;
  std::uint64_t descriptor_size;
  std::uint64_t parts;
};

struct Part {
  std::uint64_t start;   // in the message; the part reaches to the next one's start
  std::uint64_t offset;  // in the arena
};

enum class Standing : std::uint8_t {
  kLocal,
  kRelayed,  // it loses steps to a full spill rather than hold the writer, unless Block waits for it anyway
  kAway,     // the same, but it is neither counted nor waited for: its relay has lost it for now
};

struct Seat {
  alignas(kLine) Word cursor;  // the subscriber needs no step before this one; kNever once it has left
  Word acknowledged;           // one more than the steps it is done with, or 0 if it does not acknowledge
  Word standing;
  alignas(kLine) Word sleep_ticket;  // changes when the subscriber goes to sleep until the next step
  alignas(kLine) std::array<Word, kMaxPins> pins;
};
static_assert(sizeof(Seat) == 2 * kLine + kMaxPins * sizeof(Word));

// Messages on the socket start with one of these.
enum class Verb : std::uint8_t {
  kWake,     // either way
  kHello,    // version; carries an open descriptor of the file, as proof that the sender may read it
  kWelcome,  // arena bytes; carries the arena, the seat and, with no file, the spill
  kRefused,  // the reason
  kWant,     // patterns, which add to those sent before; with none, everything
  kJoin,     // whether the sender counts as a subscriber, and the earliest step that it wants or kNever
  kJoined,   // the next step, the first step that honours the patterns, the wall time of the step before
  kLeave,    // the sender stays connected only for its pins
  kAskSchema,
  kSchema,  // its size; carries a descriptor of it
  kRelay,   // to, from or within a relay, which gives the rest its meaning
};

}  // namespace volstream::arena
