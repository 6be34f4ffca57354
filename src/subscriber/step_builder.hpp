// Turns a manifest into a step. Live and replayed steps differ only in where a write's values come from.
#pragma once

#include "hdf5/scratch.hpp"
#include "subscriber/history.hpp"
#include "subscriber/step.hpp"

namespace volstream::subscriber {

class StepBuilder {
 public:
  StepBuilder(Subscriptions& subscriptions, h5::TypeCache& types)
      : subscriptions_(subscriptions), types_(types) {}

  // From the step's message. What that lacks is read from `history`; with none, the result is false.
  bool build_live(Step& step, History* history);
  void build_stored(Step& step, History& history);

  // Of the step last built, for as long as that step is kept.
  [[nodiscard]] const manifest::Manifest& manifest() const { return manifest_; }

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
  const std::byte* decode_chunk(Step& step, const manifest::Write& write, const h5::TypePointer& type,
                                ByteSpan bytes);

  Subscriptions& subscriptions_;
  h5::TypeCache& types_;
  manifest::Manifest manifest_;
  std::vector<h5::TypePointer> step_types_;
  std::vector<Items> items_;
  std::map<std::pair<const h5::Type*, std::string>, h5::ChunkDecoder> decoders_;
};

}  // namespace volstream::subscriber
