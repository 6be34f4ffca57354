// Whether a file is the one that a journal describes.
#pragma once

#include "store/head.hpp"

namespace volstream::store {

enum class Match : std::uint8_t {
  kClosed,     // the file holds exactly the newest checkpoint
  kMarked,     // it carries this journal's mark: its writer is alive, or died
  kUnchecked,  // it has been copied or touched since it was closed; only reading it all can tell
  kUnborn,     // the journal ends before the file's first commit
  kForeign,    // other software changed or replaced it
};

// Reads no more than the file's header, and so may answer kUnchecked.
Match match_quickly(File& file, const Head& head, const Mark& mark);
Match match_thoroughly(File& file, const Head& head, const Mark& mark);

// Calls `visit(part)` for what `range` has before `excluded`, and for what it has after.
template <class Visit>
void for_each_outside(Range range, Range excluded, Visit visit) {
  for (const Range side : {Range{0, excluded.begin}, Range::from(excluded.end)}) {
    if (const Range part = range & side; !part.empty()) visit(part);
  }
}

// Of the first `size` bytes, except those in `unhashed`.
std::uint32_t fingerprint_of(File& file, std::uint64_t size, Range unhashed);

// The header as it is on disk, marked or not.
std::optional<Header> read_header(const ReadFunction& read, std::uint64_t size, const Mark& mark);
std::optional<Header> read_header(File& file, const Mark& mark);

// Whether the file has a mark, of any journal.
bool is_marked(File& file, const Mark& mark);
// For a file whose journal cannot be used: throws, with the way out, if it has a mark.
void refuse_if_marked(File& file, const std::string& path, const Mark& mark);

void write_mark(File& file, Header header, std::uint64_t token, const Mark& mark);

}  // namespace volstream::store
