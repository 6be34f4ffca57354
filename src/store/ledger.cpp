#include "store/ledger.hpp"

#include "store/checksum.hpp"
#include "store/identity.hpp"

namespace volstream::store {
namespace {

constexpr std::uint64_t kBasePieceBytes = 256 << 10;
constexpr std::size_t kMaxCheckedBytes = 32 << 20;

// A direct extent is checked in memory, and no writer makes one as large as this.
void check_size(Range direct) {
  if (direct.size() > kMaxCheckedBytes) Decoder::malformed();
}

}  // namespace

Ledger::Ledger(Folder& folder, File& file, const Head& head, const State& base)
    : folder_(folder),
      file_(file),
      base_(base),
      saved_(folder, file),
      undo_(folder, head.id, {.segment = base.segment, .record = {}}) {
  std::vector<Range> hashed;
  std::uint64_t hashed_bytes = 0;
  base.walk(
      {0, base.high_water}, [](Range) {},
      [&](Range used) {
        pieces_.assign(used, {used, std::nullopt});
        for_each_outside(used, head.unhashed, [&](Range part) {
          hashed.push_back(part);
          hashed_bytes += part.size();
        });
      });
  if (hashed.empty() || hashed_bytes > folder.options().max_proven_bytes) return;
  unproven_ = head;
  for (const Range part : hashed) {
    for (std::uint64_t at = part.begin; at < part.end; at += kBasePieceBytes)
      base_pieces_.push_back(part & Range::at(at, kBasePieceBytes));
  }
}

void Ledger::add(const Commit& commit) {
  for (const auto& [range, checksum] : commit.extents.direct) pieces_.assign(range, {range, checksum});
}

void Ledger::read_original(const Head& head, std::uint64_t address, MutableSpan out) {
  saved_.set_header(head.checkpoint.header);
  saved_.read_under(address, out);
  // The undo is written first, so it is read last.
  undo_.read_on([&](const Extents& extents) { saved_.undo(extents); });
  saved_.paint_undone(address, out);
}

// What was read of it may have been a checkpoint that failed, and has been written again since.
void Ledger::forget_undo() {
  saved_ = Overlay(folder_, file_);
  undo_.restart_at({.segment = base_.segment, .record = {}});
}

// The fingerprint is linear: it is that of the base, and of the direct extents and the changes since.
void Ledger::prove_base(const Head& head) {
  const Head& goal = unproven_.value();
  undo_.read_to(goal.checkpoint.undo, [&](const Extents& extents) { saved_.undo(extents); });
  Fingerprint fingerprint;
  RangeSet written;
  Overlay redone(folder_, file_);
  LogCursor cursor(folder_, goal.id, base_);
  while (cursor.state().commits < goal.checkpoint.commits) {
    const Commit* commit = cursor.next();
    if (commit == nullptr) folder_.damaged(concat("the log breaks off before step ", cursor.state().steps));
    redone.redo(*commit, cursor.state().commits);
    for (const auto& [range, checksum] : commit->extents.direct) {
      check_size(range);
      fingerprint.add(range.end, checksum);
      written.insert(range);
    }
  }

  Bytes buffer;
  const auto add = [&](Range range, const auto& read) {
    buffer.resize(range.size());
    read(range.begin, MutableSpan(buffer));
    const std::uint32_t checksum = data_checksum(buffer);
    fingerprint.add(range.end, checksum);
    return checksum;
  };
  const auto original = [&](std::uint64_t address, MutableSpan out) { read_original(head, address, out); };
  std::vector<Piece> proven;
  for (const Range range : base_pieces_) {
    proven.push_back({range, add(range, original)});
    written.insert(range);
  }
  redone.for_each_redone([&](Range range, const Source& source) {
    for_each_outside(range, goal.unhashed, [&](Range hashed) {
      const auto journaled = [&](std::uint64_t address, MutableSpan out) {
        source.read(folder_, address, out);
      };
      if (source.payload) add(hashed, journaled);
      written.for_each(hashed, [&](Range replaced) {
        for_each_blob_sized(replaced, [&](Range part) { add(part, original); });
      });
    });
  });
  if (fingerprint.value() != goal.checkpoint.fingerprint)
    folder_.damaged("the file's contents fail their checksum");
  for (const Piece& piece : proven) pieces_.assign(piece.range, piece);
  unproven_.reset();
}

void Ledger::read_piece(const Head& head, const Piece& piece, Range part, MutableSpan out) {
  if (!piece.checksum) {
    // Nothing vouches for these but the order of the writer's syncs.
    undo_.read_to(head.checkpoint.undo, [&](const Extents& extents) { saved_.undo(extents); });
    return read_original(head, part.begin, out);
  }
  check_size(piece.range);
  const auto read_checked = [&](MutableSpan whole) {
    read_original(head, piece.range.begin, whole);
    if (data_checksum(whole) != *piece.checksum) {
      folder_.damaged(
          concat("bytes ", piece.range.begin, " to ", piece.range.end, " of the file fail their checksum"));
    }
  };
  if (part == piece.range) return read_checked(out);
  auto found = checked_.find(piece.range.begin);
  if (found == checked_.end() || found->second.size() != piece.range.size()) {
    Bytes whole(piece.range.size());
    read_checked(whole);
    if (checked_bytes_ += whole.size(); checked_bytes_ > kMaxCheckedBytes) {
      checked_.clear();
      checked_bytes_ = whole.size();
    }
    found = checked_.insert_or_assign(piece.range.begin, std::move(whole)).first;
  }
  copy_bytes(out.data(), slice(ByteSpan(found->second), piece.range.begin, part));
}

bool Ledger::read(const Head& head, std::uint64_t address, MutableSpan out) try {
  if (unproven_) prove_base(head);
  bool is_checked = true;
  pieces_.walk(
      Range::at(address, out.size()),
      [&](Range part, const Piece& piece) {
        read_piece(head, piece, part, slice(out, address, part));
        is_checked &= piece.checksum.has_value();
      },
      [&](Range forgotten_hole) { zero_bytes(slice(out, address, forgotten_hole)); });
  return is_checked;
} catch (const Error&) {
  forget_undo();
  throw;
}

}  // namespace volstream::store
