#include "remote/step_codec.hpp"
#include "remote/step_layout.hpp"
#include "store/checksum.hpp"

namespace volstream::remote {
namespace {

using subscriber::Channel;
using subscriber::Item;
using subscriber::Piece;

constexpr std::array<std::byte, kPayloadAlignment> kPadding{};

}  // namespace

std::span<const ByteSpan> StepEncoder::encode(subscriber::Step& step, std::uint64_t next_step) {
  out_.clear();
  parts_.assign(1, {});
  kept_.clear();
  payload_bytes_ = 0;
  out_.fixed(std::uint64_t{0});
  out_.varint(0);
  for (const std::uint64_t value : {step.number, step.missed, next_step}) out_.varint(value);
  out_.fixed(step.wall_time_ns);
  out_.varint(step.logical_ids.size());
  for (const std::uint64_t id : step.logical_ids) out_.varint(id);
  out_.varint(step.written_paths.size());
  for (const std::string& path : step.written_paths) out_.text(path);

  const auto is_sent = [](const Item& item) { return item.first_piece != subscriber::kNoPiece; };
  out_.varint(std::size_t(std::ranges::count_if(step.items, is_sent)));
  item_numbers_.clear();
  for (std::size_t number = 0; const Item& item : step.items) {
    item_numbers_.push_back(number);
    if (!is_sent(item)) continue;
    ++number;
    encode_path(item.channel);
    out_.varint(item.dims.size());
    for (const std::uint64_t dim : item.dims) out_.varint(dim);
  }
  for (const Piece& piece : step.pieces) {
    if (is_sent(step.items[piece.item])) encode_piece(step, piece);
  }

  save(out_.bytes().data(), std::uint64_t{out_.size()});
  if (payload_bytes_ > 0)
    out_.raw(std::span(kPadding).first(round_up(out_.size(), kPayloadAlignment) - out_.size()));
  parts_.front() = out_.bytes();
  return parts_;
}

void StepEncoder::ask_for_confirmation() { out_.bytes()[sizeof(std::uint64_t)] = std::byte{1}; }

void StepEncoder::encode_path(const subscriber::ChannelPointer& channel) {
  if (paths_.size() == kMaxPaths) forget_paths();
  const auto [entry, is_new] = paths_.try_emplace(channel, paths_.size());
  out_.varint(2 * entry->second + (is_new ? 1 : 0));
  if (!is_new) return;
  out_.text(channel->path);
  out_.flag(channel->is_attribute);
  types_.encode(out_, channel->stored);
}

void StepEncoder::encode_piece(subscriber::Step& step, const Piece& piece) {
  const Channel& channel = *step.items[piece.item].channel;
  const h5::Type& type = *channel.delivered;
  const PieceForm form = piece.chunk != nullptr
                             ? PieceForm::kChunk
                             : (piece.mismatches != nullptr ? PieceForm::kMatches : PieceForm::kValues);
  out_.varint(item_numbers_[piece.item]);
  out_.varint(std::uint64_t(form));
  out_.varint(piece.stamp);
  if (form == PieceForm::kChunk) {
    piece.chunk->region.encode(out_);
    out_.counted(piece.chunk->filters);
    out_.flag(piece.chunk->filters_are_set_up);
    return add_filtered(piece.chunk->filter_mask, piece.chunk->bytes);
  }
  piece.region.encode(out_);
  const std::size_t count = piece.region.elements();
  if (type.has_pointers()) return add_payload(kept_.emplace_back(type.flatten(piece.data, count)));
  const bool is_dense = form == PieceForm::kValues;
  const ByteSpan values =
      is_dense ? ByteSpan(piece.data, count * type.size()) : encode_matches(piece, type.size(), step.memory);
  if (!is_compressed(channel, values.size() / type.size())) return add_payload(values);
  compress(values, channel,
           is_dense && piece.region.is_regular() ? piece.region.count() : manifest::Indices());
}

ByteSpan StepEncoder::encode_matches(const Piece& piece, std::size_t element_size,
                                     subscriber::StepMemory& memory) {
  matches_.clear();
  std::size_t count = 0;
  manifest::for_each_unmarked({piece.mismatches, piece.region.elements()},
                              [&](Range run) { count += matches_.emplace_back(run).size(); });
  out_.varint(matches_.size());
  const MutableSpan values = memory.bytes(count * element_size);
  std::byte* out = values.data();
  for (std::uint64_t end = 0; const Range run : matches_) {
    out_.varint(run.begin - std::exchange(end, run.end));
    out_.varint(run.size());
    out = std::copy_n(piece.data + run.begin * element_size, run.size() * element_size, out);
  }
  return values;
}

void StepEncoder::compress(ByteSpan values, const Channel& channel, manifest::Indices shape) {
  for_each_block(values.size(), channel.delivered->size(), shape, [&](Range block, manifest::Indices dims) {
    std::uint32_t filter_mask = 0;
    Bytes packed = codecs_.find(channel.delivered, channel.subscription.filters, false, dims)
                       .encode(&values[block.begin], filter_mask);
    if (packed.size() < block.size()) return add_filtered(filter_mask, kept_.emplace_back(std::move(packed)));
    add_filtered(kUnfiltered, slice(values, 0, block));
  });
}

void StepEncoder::add_filtered(std::uint32_t filter_mask, ByteSpan bytes) {
  out_.varint(filter_mask);
  out_.fixed(store::data_checksum(bytes));
  add_payload(bytes);
}

void StepEncoder::add_payload(ByteSpan bytes) {
  out_.varint(bytes.size());
  if (bytes.empty()) return;
  const std::size_t offset = payload_offset(payload_bytes_, bytes.size());
  if (offset > payload_bytes_) parts_.emplace_back(kPadding.data(), offset - payload_bytes_);
  parts_.push_back(bytes);
  payload_bytes_ = offset + bytes.size();
}

}  // namespace volstream::remote
