#include "store/overlay.hpp"

namespace volstream::store {

void Overlay::redo(const Commit& commit, std::uint64_t commits) {
  for (const auto& extent : commit.extents.journaled) redone_.assign(extent.range, {extent.source, commits});
}

void Overlay::undo(const Extents& extents) {
  std::vector<Range> gaps;
  for (const auto& extent : extents.journaled) {
    gaps.clear();
    undone_.for_each_gap(extent.range, [&](Range gap) { gaps.push_back(gap); });
    for (const Range gap : gaps) undone_.assign(gap, extent.source);
  }
}

void Overlay::forget_through(std::uint64_t commits) {
  redone_.erase_if([&](const Redone& redone) { return redone.commits <= commits; });
}

bool Overlay::read(const State& state, std::uint64_t address, MutableSpan out) {
  if (const auto [extent, redone] = redone_.find(address);
      redone != nullptr && address + out.size() <= extent.end) {
    redone->source.read(*folder_, address, out);
    return false;
  }
  const Range range = Range::at(address, out.size());
  const auto paint = [&](Range part, const Source& source) {
    source.read(*folder_, part.begin, slice(out, address, part));
  };
  const auto walk = [&](auto redone, auto fresh, auto undone, auto in_file) {
    redone_.walk(range, redone, [&](Range rest) {
      state.walk(rest, fresh, [&](Range used) { undone_.walk(used, undone, in_file); });
    });
  };
  const auto skip = [](auto&&...) {};

  // One read serves every part that is in the file, however many extents lie between them.
  Range hull{range.end, range.begin};
  walk(skip, skip, skip, [&](Range part) { hull = {std::min(hull.begin, part.begin), part.end}; });
  if (!hull.empty()) {
    file_->read_padded(hull.begin, slice(out, address, hull));
    header_.restore(hull.begin, slice(out, address, hull));
  }
  walk([&](Range part, const Redone& redone) { paint(part, redone.source); },
       [&](Range part) { zero_bytes(slice(out, address, part)); }, paint, skip);
  return true;
}

void Overlay::read_over(const ReadFunction& under, const State& state, std::uint64_t address,
                        MutableSpan out) {
  redone_.walk(
      Range::at(address, out.size()),
      [&](Range part, const Redone& redone) {
        redone.source.read(*folder_, part.begin, slice(out, address, part));
      },
      [&](Range rest) {
        state.walk(
            rest, [&](Range part) { zero_bytes(slice(out, address, part)); },
            [&](Range part) { under(part.begin, slice(out, address, part)); });
      });
}

bool Overlay::covers(Range range) const {
  bool has_gap = false;
  redone_.for_each_gap(range,
                       [&](Range rest) { undone_.for_each_gap(rest, [&](Range) { has_gap = true; }); });
  return !has_gap;
}

void Overlay::read_under(std::uint64_t address, MutableSpan out) {
  file_->read_padded(address, out);
  header_.restore(address, out);
  paint_undone(address, out);
}

void Overlay::paint_undone(std::uint64_t address, MutableSpan out) {
  undone_.for_each(Range::at(address, out.size()), [&](Range part, const Source& source) {
    source.read(*folder_, part.begin, slice(out, address, part));
  });
}

}  // namespace volstream::store
