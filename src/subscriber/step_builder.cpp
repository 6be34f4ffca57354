#include "subscriber/step_builder.hpp"

#include "subscriber/stored_objects.hpp"

namespace volstream::subscriber {
namespace {

using manifest::Encoding;

constexpr std::size_t kMaxDecoders = 64;

// Runs something that fetches the values of a region, and says in its error which they are.
template <class Fetch>
auto naming(const manifest::Variable& variable, const Region& region, Fetch fetch) try {
  return fetch();
} catch (const Error& error) {
  throw Error(error.fault(),
              concat("'", variable.paths.front(), "' at ", h5::describe(region.start()), ": ", error.what()),
              error.error_number());
}

// The part of a write that is inside its dataset, which may have shrunk since, and is selected.
std::optional<Cut> narrow(Cut cut, const Item& item, StepMemory& memory) {
  const Selection& selection = item.channel->subscription.selection;
  const std::size_t size = item.channel->stored->size();
  if (!cut.region.is_within(item.dims)) {
    const auto inside = intersect(cut, Selection().resolve(item.dims, memory.small()), size, memory);
    if (!inside) return std::nullopt;
    cut = *inside;
  }
  if (selection.is_everything()) return cut;
  return intersect(cut, selection.resolve(item.dims, memory.small()), size, memory);
}

void add_piece(Step& step, std::size_t item_index, Cut cut) {
  Item& item = step.items[item_index];
  const Channel& channel = *item.channel;
  Piece piece{.item = item_index, .region = cut.region, .data = cut.data};
  if (channel.matcher)
    piece.mismatches = channel.matcher->mismatches(cut.data, cut.region.elements(), step.memory).data();
  if (channel.delivered != channel.stored) {
    piece.data = convert(cut.data, cut.region.elements(), *channel.stored, *channel.delivered, step.memory);
  }
  (item.last_piece == kNoPiece ? item.first_piece : step.pieces[item.last_piece].next) = step.pieces.size();
  item.last_piece = step.pieces.size();
  step.pieces.push_back(piece);
}

// A value that the same step overwrote is no match, whatever it was. With no match left, the path is left
// out.
void settle_matches(Step& step, Item& item) {
  std::vector<Piece*> pieces;
  for (std::size_t index = item.first_piece; index != kNoPiece; index = step.pieces[index].next)
    pieces.push_back(&step.pieces[index]);
  if (pieces.size() > 1 || (pieces.size() == 1 && !pieces[0]->region.is_regular())) {
    RangeSet overwritten;
    std::vector<Range> runs;
    for (auto piece = pieces.rbegin(); piece != pieces.rend(); ++piece) {
      runs.clear();
      (*piece)->region.for_each_run([&](Indices at, Index length) {
        runs.push_back(Range::at(manifest::flat_index(at, item.dims), length));
      });
      std::byte* marks = (*piece)->mismatches + (*piece)->region.elements();
      for (auto run = runs.rbegin(); run != runs.rend(); ++run) {
        marks -= run->size();
        overwritten.for_each(
            *run, [&](Range part) { std::memset(marks + (part.begin - run->begin), 1, part.size()); });
        overwritten.insert(*run);
      }
    }
  }
  const auto has_match = [](const Piece* piece) {
    return std::memchr(piece->mismatches, 0, piece->region.elements()) != nullptr;
  };
  if (std::ranges::none_of(pieces, has_match)) item.first_piece = item.last_piece = kNoPiece;
}

}  // namespace

bool StepBuilder::build_live(Step& step, History* history) {
  manifest_.decode_descriptor(step.message.descriptor(), step.memory.small());
  step_types_.resize(manifest_.types.size());
  for (std::size_t index = 0; index < step_types_.size(); ++index) {
    h5::TypePointer& type = step_types_[index];
    if (!type || !std::ranges::equal(type->encoded(), manifest_.types[index]))
      type = types_.decode(manifest_.types[index]);
  }
  return build(step, history, true);
}

void StepBuilder::build_stored(Step& step, History& history) {
  Decoder in(history.seek(step.number));
  manifest_.decode(in, step.memory.small());
  build(step, &history, false);
}

void StepBuilder::open_items(Step& step, History* history, bool live) {
  step.items.clear();
  step.items.reserve(manifest_.variables.size());
  items_.clear();
  std::size_t turn = 0;
  for (const manifest::Variable& variable : manifest_.variables) {
    const std::size_t begin = step.items.size();
    for (const std::string_view path : variable.paths) {
      Subscriptions::Route& route = subscriptions_.route(turn++, path, variable.is_attribute);
      if (!route.is_wanted(step.number)) continue;
      const h5::TypePointer& type = live ? step_types_[variable.type] : history->type_of(variable);
      if (const ChannelPointer& channel = subscriptions_.channel(route, type, variable.dims)) {
        step.items.push_back({.channel = channel, .dims = variable.dims});
      }
    }
    items_.push_back({begin, step.items.size()});
  }
}

bool StepBuilder::build(Step& step, History* history, bool live) {
  step.wall_time_ns = manifest_.wall_time_ns;
  step.logical_ids = manifest_.logical_ids;
  open_items(step, history, live);
  step.pieces.clear();
  step.pieces.reserve(step.items.empty() ? 0 : manifest_.writes.size());
  bool history_is_placed = !live;
  for (const manifest::Write& write : manifest_.writes) {
    const auto [begin, end] = items_[write.variable];
    if (begin == end) continue;
    // A chunk is not decoded for a reader that selects nothing from it.
    const auto selects_some = [&](const Item& item) {
      return narrow({write.region, nullptr}, item, step.memory).has_value();
    };
    if (write.payload.encoding == Encoding::kChunk &&
        std::none_of(&step.items[begin], &step.items[end - 1] + 1, selects_some))
      continue;
    const std::byte* values = values_of(step, write, step.items[begin].channel->stored);
    for (std::size_t index = begin; index < end; ++index) {
      auto cut = narrow({write.region, values}, step.items[index], step.memory);
      if (!cut) continue;
      if (values == nullptr) {
        if (history == nullptr) return false;
        if (!std::exchange(history_is_placed, true)) history->seek(step.number);
        const manifest::Variable& variable = manifest_.variables[write.variable];
        cut->data =
            naming(variable, cut->region, [&] { return history->read(variable, cut->region, step.memory); });
      }
      add_piece(step, index, *cut);
    }
  }
  for (Item& item : step.items) {
    if (item.channel->matcher) settle_matches(step, item);
  }
  return true;
}

const std::byte* StepBuilder::values_of(Step& step, const manifest::Write& write,
                                        const h5::TypePointer& type) {
  const Index count = write.region.elements();
  if (write.payload.encoding == Encoding::kAbsent) {
    return write.value.empty() ? nullptr : unflatten(write.value, *type, count, step.memory);
  }
  const ByteSpan bytes = step.message.at(write.payload.offset, write.payload.size);
  if (write.payload.encoding == Encoding::kChunk) return decode_chunk(step, write, type, bytes);
  if (type->has_pointers()) return unflatten(bytes, *type, count, step.memory);
  if (bytes.size() < manifest::times(count, type->size())) Decoder::malformed();
  return bytes.data();
}

const std::byte* StepBuilder::decode_chunk(Step& step, const manifest::Write& write,
                                           const h5::TypePointer& type, ByteSpan bytes) {
  const h5::Quiet quiet;
  const manifest::Variable& variable = manifest_.variables[write.variable];
  if (!write.region.is_regular()) Decoder::malformed();
  if (decoders_.size() > kMaxDecoders) decoders_.clear();
  auto& decoder =
      decoders_.try_emplace({type.get(), std::string(text_of(variable.codec))}, type, variable.codec)
          .first->second;
  Decoder in(bytes);
  const auto filter_mask = in.fixed<std::uint32_t>();
  std::byte* values = step.memory.bytes(manifest::times(write.region.elements(), type->size())).data();
  naming(variable, write.region,
         [&] { decoder.decode(filter_mask, in.rest(), write.region.count(), values); });
  return values;
}

}  // namespace volstream::subscriber
