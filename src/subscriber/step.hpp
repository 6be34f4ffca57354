// A step as a subscriber gets it: what was written, cut down to what was asked for.
#pragma once

#include "arena/feed.hpp"
#include "subscriber/subscriptions.hpp"

namespace volstream::subscriber {

inline constexpr std::size_t kNoPiece = std::numeric_limits<std::size_t>::max();

// A chunk as its dataset's filters left it.
struct FilteredChunk {
  Region region;                    // all of it, which may reach past the dataset
  ByteSpan filters;                 // as h5::encode_filters gives them
  bool filters_are_set_up = false;  // as h5::ChunkCodec means it
  std::uint32_t filter_mask = 0;
  ByteSpan bytes;
};

// What one write left of one path.
struct Piece {
  std::size_t item = 0;
  Region region;
  const std::byte* data = nullptr;       // in the channel's delivered type
  std::byte* mismatches = nullptr;       // with a predicate: 1 for each element that is not to be seen
  std::size_t next = kNoPiece;           // of the same item
  const FilteredChunk* chunk = nullptr;  // only in a relay, and in place of the data
  std::uint64_t stamp = 0;               // orders the pieces of different ranks

  // Calls `visit(coordinates, length, data)` for each run of elements that are to be seen.
  template <class Visit>
  void for_each_run(std::size_t element_size, Visit visit) const;
};

// One path. With no piece it is not part of the step.
struct Item {
  ChannelPointer channel;
  Indices dims;
  std::size_t first_piece = kNoPiece;
  std::size_t last_piece = kNoPiece;
};

// It stays valid after its subscriber and its writer have gone, and any thread may destroy it.
struct Step {
  explicit Step(std::shared_ptr<BufferPool> pool) : memory(std::move(pool)) {}

  StepMemory memory;
  arena::Messages messages;
  std::shared_ptr<const void> received;  // from a relay

  std::uint64_t number = 0;
  std::uint64_t wall_time_ns = 0;
  std::uint64_t missed = 0;
  Indices logical_ids;
  std::pmr::vector<Item> items{&memory.small()};
  std::pmr::vector<Piece> pieces{&memory.small()};  // in the order written
  std::vector<std::string> written_paths;           // all of them, but only for a reader that only listens

  std::uint64_t stamp = 0;  // of the pieces that are added next

  void add(const Piece& piece) {
    Item& item = items[piece.item];
    (item.last_piece == kNoPiece ? item.first_piece : pieces[item.last_piece].next) = pieces.size();
    item.last_piece = pieces.size();
    pieces.emplace_back(piece).stamp = stamp;
  }
};

template <class Visit>
void Piece::for_each_run(std::size_t element_size, Visit visit) const {
  Index done = 0;
  Coordinates shifted{};
  region.for_each_run([&](Indices coordinates, Index length) {
    const std::byte* row = data + done * element_size;
    if (mismatches == nullptr) {
      visit(coordinates, length, row);
    } else {
      std::ranges::copy(coordinates, shifted.begin());
      manifest::for_each_unmarked({mismatches + done, length}, [&](Range run) {
        if (!coordinates.empty()) shifted[region.rank - 1] = coordinates.back() + run.begin;
        visit(Indices(shifted.data(), region.rank), run.size(), row + run.begin * element_size);
      });
    }
    done += length;
  });
}

}  // namespace volstream::subscriber
