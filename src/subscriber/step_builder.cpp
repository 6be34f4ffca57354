#include "subscriber/step_builder.hpp"

#include "subscriber/stored_objects.hpp"

namespace volstream::subscriber {
namespace {

using manifest::Encoding;

// Runs something that fetches the values of a region, and says in its error which they are.
template <class Fetch>
auto naming(std::string_view path, const Region& region, Fetch fetch) try {
  return fetch();
} catch (const Error& error) {
  throw error.with_message(concat("'", path, "' at ", h5::describe(region.start()), ": ", error.what()));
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

void add_piece(Step& step, std::size_t item, const Cut& cut) {
  const Channel& channel = *step.items[item].channel;
  Piece piece{.item = item, .region = cut.region, .data = cut.data};
  if (channel.matcher)
    piece.mismatches = channel.matcher->mismatches(cut.data, cut.region.elements(), step.memory).data();
  if (channel.delivered != channel.stored) {
    piece.data = convert(cut.data, cut.region.elements(), *channel.stored, *channel.delivered, step.memory);
  }
  step.add(piece);
}

const std::byte* decode(const FilteredChunk& chunk, const Channel& channel, h5::ChunkCodecs& codecs,
                        StepMemory& memory) {
  const h5::Quiet quiet;
  if (!chunk.region.is_regular()) Decoder::malformed();
  std::byte* values = memory.bytes(manifest::times(chunk.region.elements(), channel.stored->size())).data();
  naming(channel.path, chunk.region, [&] {
    codecs.find(channel.stored, chunk.filters, chunk.filters_are_set_up, chunk.region.count())
        .decode(chunk.filter_mask, chunk.bytes, values);
  });
  return values;
}

bool StepBuilder::build_live(Step& step, History* history) {
  if (step.messages.others.empty()) {
    manifest_.decode_descriptor(step.messages.first.descriptor(), step.memory.small());
  } else {
    const auto parts = manifest::allocate<ByteSpan>(step.memory.small(), 1 + step.messages.others.size());
    for (std::size_t index = 0; index < parts.size(); ++index)
      std::construct_at(&parts[index], step.messages[index].descriptor());
    merger_.merge(parts, true, manifest_, step.memory.small());
  }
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
    // A step of an earlier job may have had more ranks.
    if (begin == end || (!ranks_.empty() && !ranks_[write.author.rank % ranks_.size()])) continue;
    step.stamp = write.author.stamp;
    const manifest::Variable& variable = manifest_.variables[write.variable];
    const bool is_chunk = write.payload.encoding == Encoding::kChunk;
    // A chunk is decoded only once a reader turns out to need its values.
    const std::byte* values = is_chunk ? nullptr : values_of(step, write, step.items[begin].channel->stored);
    for (std::size_t index = begin; index < end; ++index) {
      const Item& item = step.items[index];
      auto cut = narrow({write.region, values}, item, step.memory);
      if (!cut) continue;
      if (values != nullptr) {
        add_piece(step, index, *cut);
        continue;
      }
      if (!is_chunk && history == nullptr) return false;
      if (!is_chunk && !std::exchange(history_is_placed, true)) history->seek(step.number);
      std::optional<FilteredChunk> chunk;
      if (keeps_chunk(item, write.region, cut->region, step))
        chunk = is_chunk ? chunk_of(step, write) : history->read_chunk(variable, write.region, step.memory);
      if (chunk) {
        const FilteredChunk* kept =
            manifest::copy_of<FilteredChunk>({&*chunk, 1}, step.memory.small()).data();
        step.add({.item = index, .region = cut->region, .chunk = kept});
      } else if (is_chunk) {
        values = decode(chunk_of(step, write), *item.channel, codecs_, step.memory);
        add_piece(step, index, narrow({write.region, values}, item, step.memory).value());
      } else {
        cut->data = naming(item.channel->path, cut->region,
                           [&] { return history->read(variable, cut->region, step.memory); });
        add_piece(step, index, *cut);
      }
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
  const ByteSpan bytes = step.messages[write.payload.message].at(write.payload.offset, write.payload.size);
  if (type->has_pointers()) return unflatten(bytes, *type, count, step.memory);
  if (bytes.size() < manifest::times(count, type->size())) Decoder::malformed();
  return bytes.data();
}

FilteredChunk StepBuilder::chunk_of(const Step& step, const manifest::Write& write) const {
  Decoder in(step.messages[write.payload.message].at(write.payload.offset, write.payload.size));
  return {.region = write.region,
          .filters = manifest_.variables[write.variable].codec,
          .filter_mask = in.fixed<std::uint32_t>(),
          .bytes = in.rest()};
}

bool StepBuilder::keeps_chunk(const Item& item, const Region& written, const Region& wanted,
                              Step& step) const {
  const Channel& channel = *item.channel;
  if (!keeps_chunks_ || channel.matcher || channel.delivered != channel.stored) return false;
  const auto inside =
      intersect({written, nullptr}, Selection().resolve(item.dims, step.memory.small()), 0, step.memory);
  return inside && inside->region.elements() == wanted.elements();
}

}  // namespace volstream::subscriber
