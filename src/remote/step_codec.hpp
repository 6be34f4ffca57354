// A step on the wire: only what its subscriber asked for, in the type that it asked for. docs/protocol.md has
// the layout.
#pragma once

#include <deque>

#include "hdf5/filters.hpp"
#include "remote/messages.hpp"

namespace volstream::remote {

// What a step's frame says besides the step.
struct StepNote {
  std::uint64_t next_step = 0;  // the subscriber's place after it
  bool wants_confirmation = false;
};

class StepEncoder {
 public:
  explicit StepEncoder(TypeCodec& types) : types_(types) {}

  // The parts of the body. They are valid until the next call, and while the step is kept.
  std::span<const ByteSpan> encode(subscriber::Step& step, std::uint64_t next_step);
  // Changes that body so that its receiver confirms it at once.
  void ask_for_confirmation();
  // Paths are described only the first time. Call this whenever the decoder may have missed a step.
  void forget_paths() { paths_.clear(); }

 private:
  void encode_path(const subscriber::ChannelPointer& channel);
  void encode_piece(subscriber::Step& step, const subscriber::Piece& piece);
  ByteSpan encode_matches(const subscriber::Piece& piece, std::size_t element_size,
                          subscriber::StepMemory& memory);
  void compress(ByteSpan values, const subscriber::Channel& channel, manifest::Indices shape);
  void add_filtered(std::uint32_t filter_mask, ByteSpan bytes);
  void add_payload(ByteSpan bytes);

  TypeCodec& types_;
  h5::ChunkCodecs codecs_;
  std::unordered_map<subscriber::ChannelPointer, std::size_t> paths_;
  std::vector<std::size_t> item_numbers_;
  std::vector<Range> matches_;
  Encoder out_;
  std::vector<ByteSpan> parts_;
  std::deque<Bytes> kept_;
  std::size_t payload_bytes_ = 0;
};

class StepDecoder {
 public:
  // No step may unpack to more than `max_bytes`.
  StepDecoder(subscriber::Subscriptions& subscriptions, TypeCodec& types, std::uint64_t max_bytes)
      : subscriptions_(subscriptions), types_(types), max_bytes_(max_bytes) {}

  // The step points into `body`. Throws Fault::kDamaged for what was not asked for, or is malformed.
  StepNote decode(ByteSpan body, subscriber::Step& step);

 private:
  struct Path {
    std::string name;
    bool is_attribute = false;
    h5::TypePointer stored;
  };

  void decode_item(Decoder& in, subscriber::Step& step);
  void decode_piece(Decoder& in, subscriber::Step& step);
  const std::byte* decode_values(Decoder& in, const subscriber::Channel& channel, std::size_t count,
                                 manifest::Indices shape, subscriber::StepMemory& memory);
  void spread(subscriber::Piece& piece, std::size_t count, std::size_t element_size,
              subscriber::StepMemory& memory) const;
  ByteSpan take_filtered(Decoder& in, std::uint32_t& filter_mask);
  ByteSpan take_payload(Decoder& in);
  void count_unpacked(const manifest::Region& region, const subscriber::Channel& channel);

  subscriber::Subscriptions& subscriptions_;
  TypeCodec& types_;
  std::uint64_t max_bytes_;
  h5::ChunkCodecs codecs_;
  std::vector<Path> paths_;
  std::vector<Range> matches_;
  ByteSpan payloads_;
  std::size_t payload_bytes_ = 0;
  std::uint64_t unpacked_bytes_ = 0;
};

}  // namespace volstream::remote
