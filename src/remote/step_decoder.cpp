#include "remote/step_codec.hpp"
#include "remote/step_layout.hpp"
#include "store/checksum.hpp"
#include "subscriber/step_builder.hpp"
#include "subscriber/stored_objects.hpp"

namespace volstream::remote {
namespace {

using manifest::Index;
using manifest::Indices;
using manifest::Region;
using subscriber::Channel;
using subscriber::Piece;
using subscriber::StepMemory;

// A piece of which less than this share matches is left untouched elsewhere.
constexpr std::size_t kSparseShare = 64;

Indices decode_indices(Decoder& in, std::size_t count, Index limit, StepMemory& memory) {
  const auto indices = manifest::allocate<Index>(memory.small(), count);
  for (Index& index : indices) index = in.at_most(limit);
  return indices;
}

}  // namespace

StepNote StepDecoder::decode(ByteSpan body, subscriber::Step& step) {
  const auto described = Decoder(body).fixed<std::uint64_t>();
  Decoder in(Decoder(body).raw(described));
  payloads_ = body.subspan(std::min(round_up(described, kPayloadAlignment), body.size()));
  payload_bytes_ = unpacked_bytes_ = 0;
  in.raw(sizeof described);
  const bool wants_confirmation = in.flag();
  step.number = decode_step_number(in);
  step.missed = decode_step_number(in);
  const StepNote note{.next_step = decode_step_number(in), .wants_confirmation = wants_confirmation};
  step.wall_time_ns = in.fixed<std::uint64_t>();
  step.logical_ids = decode_indices(in, in.count(), UINT64_MAX, step.memory);
  for (std::size_t left = in.count(); left > 0; --left) step.written_paths.emplace_back(in.text());
  const std::size_t items = in.count();
  step.items.reserve(items);
  step.pieces.reserve(items);
  while (step.items.size() < items) decode_item(in, step);
  while (!in.rest().empty()) decode_piece(in, step);
  return note;
}

void StepDecoder::decode_item(Decoder& in, subscriber::Step& step) {
  const std::uint64_t reference = in.at_most(2 * kMaxPaths - 1);
  const std::size_t index = reference / 2;
  if (index >= paths_.size() + reference % 2) Decoder::malformed();
  if (reference % 2 == 1) {
    Path path{.name = std::string(in.text()), .is_attribute = in.flag(), .stored = types_.decode(in)};
    (index < paths_.size() ? paths_[index] : paths_.emplace_back()) = std::move(path);
  }
  const Path& path = paths_[index];
  const Indices dims = decode_indices(in, in.at_most(manifest::kMaxRank), INT64_MAX, step.memory);
  auto& route = subscriptions_.route(step.items.size(), path.name, path.is_attribute);
  if (!route.is_wanted(arena::kNever)) Decoder::malformed();
  step.items.push_back({.channel = subscriptions_.channel(route, path.stored, dims), .dims = dims});
  if (!step.items.back().channel) Decoder::malformed();
}

void StepDecoder::decode_piece(Decoder& in, subscriber::Step& step) {
  const std::size_t index = in.varint();
  if (index >= step.items.size()) Decoder::malformed();
  const subscriber::Item& item = step.items[index];
  const Channel& channel = *item.channel;
  const auto form = PieceForm(in.at_most(std::uint64_t(PieceForm::kChunk)));
  step.stamp = in.varint();
  Piece piece{.item = index, .region = Region::decode(in, item.dims.size(), step.memory.small())};
  count_unpacked(piece.region, channel);
  const auto selected = subscriber::narrow({piece.region, nullptr}, item, step.memory);
  if (!selected) Decoder::malformed();
  if (form == PieceForm::kChunk) {
    subscriber::FilteredChunk chunk{
        .region = piece.region, .filters = in.counted(), .filters_are_set_up = in.flag()};
    chunk.bytes = take_filtered(in, chunk.filter_mask);
    const std::byte* values = subscriber::decode(chunk, channel, codecs_, step.memory);
    return subscriber::add_piece(step, index,
                                 subscriber::narrow({piece.region, values}, item, step.memory).value());
  }

  const h5::Type& type = *wire_type(channel);
  std::size_t count = piece.region.elements();
  if (selected->region.elements() != count) Decoder::malformed();
  if (form == PieceForm::kMatches) {
    if (type.has_pointers()) Decoder::malformed();
    const std::size_t all = std::exchange(count, 0);
    matches_.resize(in.count());
    for (std::uint64_t end = 0; Range& run : matches_) {
      run.begin = end + in.at_most(all - end);
      run.end = end = run.begin + in.at_most(all - run.begin);
      count += run.size();
    }
  }
  const bool has_shape = form == PieceForm::kValues && piece.region.is_regular();
  piece.data = decode_values(in, channel, count, has_shape ? piece.region.count() : Indices(), step.memory);
  if (count > 0) piece.data = subscriber::convert(piece.data, count, type, *channel.delivered, step.memory);
  if (form == PieceForm::kMatches) spread(piece, count, channel.delivered->size(), step.memory);
  step.add(piece);
}

const std::byte* StepDecoder::decode_values(Decoder& in, const Channel& channel, std::size_t count,
                                            Indices shape, StepMemory& memory) {
  const h5::TypePointer& type = wire_type(channel);
  if (!is_compressed(channel, count)) {
    const ByteSpan bytes = take_payload(in);
    if (type->has_pointers()) return subscriber::unflatten(bytes, *type, count, memory);
    if (bytes.size() != count * type->size()) Decoder::malformed();
    return bytes.data();
  }
  const h5::Quiet quiet;
  const MutableSpan values = memory.bytes(count * type->size());
  for_each_block(values.size(), type->size(), shape, [&](Range block, Indices dims) {
    std::uint32_t filter_mask = 0;
    const ByteSpan bytes = take_filtered(in, filter_mask);
    if (filter_mask != kUnfiltered)
      return codecs_.find(type, channel.subscription.filters, false, dims)
          .decode(filter_mask, bytes, &values[block.begin]);
    if (bytes.size() != block.size()) Decoder::malformed();
    copy_bytes(&values[block.begin], bytes);
  });
  return values.data();
}

// Puts the `count` values that match in their places, as a local subscriber has them.
void StepDecoder::spread(Piece& piece, std::size_t count, std::size_t element_size,
                         StepMemory& memory) const {
  using Fill = subscriber::BufferPool::Fill;
  const std::size_t all = piece.region.elements();
  const bool sparse = count < all / kSparseShare;
  const MutableSpan marks = memory.bytes(all, sparse ? Fill::kOnes : Fill::kAny);
  const MutableSpan values = memory.bytes(all * element_size, sparse ? Fill::kZeros : Fill::kAny);
  if (!sparse) {
    std::ranges::fill(marks, std::byte{1});
    zero_bytes(values);
  }
  for (const std::byte* from = piece.data; const Range run : matches_) {
    zero_bytes(slice(marks, 0, run));
    copy_bytes(values.data() + run.begin * element_size, {from, run.size() * element_size});
    from += run.size() * element_size;
  }
  piece.data = values.data();
  piece.mismatches = marks.data();
}

ByteSpan StepDecoder::take_filtered(Decoder& in, std::uint32_t& filter_mask) {
  filter_mask = std::uint32_t(in.at_most(UINT32_MAX));
  const auto checksum = in.fixed<std::uint32_t>();
  const ByteSpan bytes = take_payload(in);
  if (store::data_checksum(bytes) != checksum)
    fail(Fault::kDamaged, "compressed data was damaged on the network");
  return bytes;
}

ByteSpan StepDecoder::take_payload(Decoder& in) {
  const std::size_t size = in.varint();
  if (size == 0) return {};
  Decoder payloads(payloads_);
  payload_bytes_ = payloads.raw(payload_offset(payload_bytes_, size)).size() + size;
  return payloads.raw(size);
}

void StepDecoder::count_unpacked(const Region& region, const Channel& channel) {
  const Index size =
      manifest::times(region.elements(), std::max(channel.stored->size(), channel.delivered->size()));
  if (size > max_bytes_ - unpacked_bytes_)
    fail(Fault::kUnsupported, "a step from a relay may unpack to at most ", max_bytes_,
         " bytes; select less of it");
  unpacked_bytes_ += size;
}

}  // namespace volstream::remote
