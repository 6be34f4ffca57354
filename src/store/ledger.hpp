// The file under a snapshot, for a reader that cannot trust the order in which writes become visible.
//
// Such a reader may find the file older or newer than the journal says, page by page. So it takes all that it
// can from the log, starting several segments back, and believes the rest of the file only where it matches a
// checksum: that of a direct extent, or for what is older than those segments the head's fingerprint.
#pragma once

#include "store/overlay.hpp"
#include "store/undo.hpp"

namespace volstream::store {

// For one thread at a time.
class Ledger {
 public:
  // `base` is the start of a segment, no later than the head's `applied`.
  Ledger(Folder& folder, File& file, const Head& head, const State& base);

  // For each commit after the base, in order.
  void add(const Commit& commit);

  // Reads bytes that no commit since the base has journaled. Throws Fault::kDamaged unless they are as they
  // should be, and may then be called again. False if some were too old to check, and are right only if
  // `head` is still the newest.
  bool read(const Head& head, std::uint64_t address, MutableSpan out);

 private:
  // Bytes of the file that have one checksum.
  struct Piece {
    Range range;
    std::optional<std::uint32_t> checksum;
  };

  void read_piece(const Head& head, const Piece& piece, Range part, MutableSpan out);
  // As the bytes were before anything replaced them, so far as the undo has become visible.
  void read_original(const Head& head, std::uint64_t address, MutableSpan out);
  void forget_undo();
  void prove_base(const Head& head);

  Folder& folder_;
  File& file_;
  State base_;
  std::optional<Head> unproven_;  // the head whose fingerprint has yet to vouch for the base
  std::vector<Range> base_pieces_;
  RangeMap<Piece> pieces_;
  Overlay saved_;
  UndoCursor undo_;
  std::map<std::uint64_t, Bytes> checked_;  // recent pieces, by their addresses
  std::size_t checked_bytes_ = 0;
};

}  // namespace volstream::store
