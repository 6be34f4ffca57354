// What must be laid over the file to see it as of some commit.
#pragma once

#include "store/head.hpp"

namespace volstream::store {

// From the bottom: the file, its unmarked header, the bytes that checkpoints replaced, zeros where nothing
// had been written, and the journaled extents of the commits so far.
class Overlay {
 public:
  Overlay(Folder& folder, File& file) : folder_(&folder), file_(&file) {}

  // `commits` is their number once this one is counted.
  void redo(const Commit& commit, std::uint64_t commits);
  // Older undo wins, so it must come first.
  void undo(const Extents& extents);
  void set_header(const Header& header) { header_ = header; }
  [[nodiscard]] const Header& header() const { return header_; }
  // Forgets the extents that the file now holds.
  void forget_through(std::uint64_t commits);

  // `state` is the one after the last commit that was redone.
  // False if every byte came from a redone extent, which no checkpoint changes.
  bool read(const State& state, std::uint64_t address, MutableSpan out);

  // The same, with `under` in place of the three lowest layers.
  void read_over(const ReadFunction& under, const State& state, std::uint64_t address, MutableSpan out);
  // Only those three, and only the third.
  void read_under(std::uint64_t address, MutableSpan out);
  void paint_undone(std::uint64_t address, MutableSpan out);

  // Whether extents, redone or undone, give all of `range`.
  [[nodiscard]] bool covers(Range range) const;

  // Whether a redone extent gives any of it.
  [[nodiscard]] bool has_redone(Range range) const { return redone_.overlaps(range); }

  template <class Visit>
  void for_each_redone(Visit visit) const {
    walk_redone(Range::from(0), visit, [](Range) {});
  }

  // Walks `range` in order: `visit(part, source)` where an extent was redone, and `gap(part)` elsewhere.
  template <class Visit, class Gap>
  void walk_redone(Range range, Visit visit, Gap gap) const {
    redone_.walk(range, [&](Range part, const Redone& redone) { visit(part, redone.source); }, gap);
  }

  [[nodiscard]] std::size_t redone_extents() const { return redone_.size(); }
  [[nodiscard]] std::size_t undone_extents() const { return undone_.size(); }

 private:
  struct Redone {
    Source source;
    std::uint64_t commits;
  };

  Folder* folder_;
  File* file_;
  Header header_;
  RangeMap<Source> undone_;
  RangeMap<Redone> redone_;
};

}  // namespace volstream::store
