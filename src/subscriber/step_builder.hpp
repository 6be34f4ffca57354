// Turns a manifest into a step. Live and replayed steps differ only in where a write's values come from.
#pragma once

#include "hdf5/filters.hpp"
#include "manifest/merge.hpp"
#include "subscriber/history.hpp"
#include "subscriber/step.hpp"

namespace volstream::subscriber {

// Adds a piece of stored values to the step, as the item's channel wants them.
void add_piece(Step& step, std::size_t item, const Cut& cut);
// The part of a write that is inside its dataset, which may have shrunk since, and is selected.
std::optional<Cut> narrow(Cut cut, const Item& item, StepMemory& memory);
const std::byte* decode(const FilteredChunk& chunk, const Channel& channel, h5::ChunkCodecs& codecs,
                        StepMemory& memory);

class StepBuilder {
 public:
  // With `keeps_chunks`, a filtered chunk that is wanted whole and unchanged is not decoded. Unless it is
  // empty, `ranks` says whose writes are wanted.
  StepBuilder(Subscriptions& subscriptions, h5::TypeCache& types, bool keeps_chunks, std::vector<bool> ranks)
      : subscriptions_(subscriptions), types_(types), keeps_chunks_(keeps_chunks), ranks_(std::move(ranks)) {}

  // From the step's messages. What those lack is read from `history`; with none, the result is false.
  bool build_live(Step& step, History* history);
  void build_stored(Step& step, History& history);

  // Of the step last built, for as long as that step is kept.
  [[nodiscard]] std::vector<std::string> written_paths() const { return manifest_.paths(); }

 private:
  // The items of one variable.
  struct Items {
    std::size_t begin;
    std::size_t end;
  };

  bool build(Step& step, History* history, bool live);
  void open_items(Step& step, History* history, bool live);
  // Null if only the file has them.
  const std::byte* values_of(Step& step, const manifest::Write& write, const h5::TypePointer& type);
  FilteredChunk chunk_of(const Step& step, const manifest::Write& write) const;
  [[nodiscard]] bool keeps_chunk(const Item& item, const Region& written, const Region& wanted,
                                 Step& step) const;

  Subscriptions& subscriptions_;
  h5::TypeCache& types_;
  bool keeps_chunks_;
  std::vector<bool> ranks_;
  manifest::Merger merger_;
  manifest::Manifest manifest_;
  std::vector<h5::TypePointer> step_types_;
  std::vector<Items> items_;
  h5::ChunkCodecs codecs_;
};

}  // namespace volstream::subscriber
