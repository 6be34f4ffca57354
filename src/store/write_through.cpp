#include "store/write_through.hpp"

#include "store/checksum.hpp"
#include "store/identity.hpp"

namespace volstream::store {
namespace {

// A change is saved with what follows it in the same write, which is the likeliest to change next.
constexpr std::uint64_t kSavedAheadBytes = 4096;

// Everything that was saved from `from` on. A power cut may have left a record without its payloads.
void read_whole_undo(const Head& head, UndoPosition from, Folder& folder, const UndoCursor::Visit& visit) {
  UndoCursor(folder, head.id, from).read_on([&](const Extents& extents) {
    if (are_intact(extents.blobs, folder)) visit(extents);
  });
}

Overlay redo_from(std::uint64_t segment, std::uint64_t commits, const Head& head, Folder& folder,
                  File& file) {
  Overlay overlay(folder, file);
  overlay.set_header(head.checkpoint.header);
  for (LogCursor cursor(folder, head.id, segment_start(folder, head.id, segment));
       cursor.state().commits < commits;) {
    const Commit* commit = cursor.next();
    if (commit == nullptr)
      folder.damaged(concat("commit ", cursor.state().commits, " has gone from the log"));
    overlay.redo(*commit, cursor.state().commits);
  }
  return overlay;
}

}  // namespace

WriteThrough::WriteThrough(Folder& folder, File& file, const Head& head, const State& state)
    : folder_(folder), file_(file), id_(head.id), header_(head.checkpoint.header), undo_(folder, file) {
  undo_.begin(head, state.segment);
  undo_.append(state.commits, true);  // whatever that cut off must not come back
}

void WriteThrough::read(std::uint64_t address, MutableSpan out) const {
  file_.read_padded(address, out);
  header_.restore(address, out);
}

void WriteThrough::save(const State& state, Range changed, Range within) {
  if (undo_.segment() != state.segment) undo_.start_segment(id_, state.segment);
  bool is_saved = true;
  undo_.saved().for_each_gap(changed, [&](Range) { is_saved = false; });
  if (is_saved) return;
  for_each_blob_sized(within & Range{changed.begin, changed.end + kSavedAheadBytes}, [&](Range piece) {
    old_bytes_.resize(piece.size());
    read(piece.begin, old_bytes_);
    undo_.save(piece.begin, old_bytes_);
  });
}

void WriteThrough::append_undo(const State& state) {
  undo_.append(state.commits, folder_.options().sync == Sync::kFull);
}

void WriteThrough::write(const State& state, std::uint64_t address, ByteSpan bytes, RangeSet& filled) {
  const Range hull = std::exchange(noted_, {});
  if (hull.empty()) return;
  // A power cut may garble all that a write covers, changed or not.
  state.walk(
      Range::at(address, bytes.size()), [&](Range fresh) { filled.insert(fresh & hull); },
      [&](Range used) { save(state, used & hull, used); });
  append_undo(state);
  for_each_outside(hull, header_.range(),
                   [&](Range part) { file_.write(part.begin, slice(bytes, address, part)); });
  if (const Range part = hull & header_.range(); !part.empty())
    copy_bytes(&header_.bytes[part.begin - header_.offset], slice(bytes, address, part));
}

void WriteThrough::zero(const State& state, Range used) {
  save(state, used, used);
  append_undo(state);
  for_each_outside(used, header_.range(), [&](Range part) { file_.zero(part); });
  if (const Range part = used & header_.range(); !part.empty())
    zero_bytes(slice(MutableSpan(header_.bytes), header_.offset, part));
}

// Every segment that has a commit has an undo file, so that their chain has no gap.
void WriteThrough::before_commit(const State& state) {
  if (undo_.segment() == state.segment) return;
  undo_.start_segment(id_, state.segment);
  append_undo(state);
}

void skip_whole_commits(LogCursor& cursor, const Head& head, Folder& folder, File& file) {
  // Direct extents may have been written over since.
  Overlay saved(folder, file);
  if (head.writes_through())
    read_whole_undo(head, head.checkpoint.undo, folder, [&](const Extents& extents) { saved.undo(extents); });
  Bytes buffer;
  skip_whole_commits(cursor, head.checkpoint.commits, folder, [&](Range range) {
    std::uint32_t checksum = 0;
    for_each_blob_sized(range, [&](Range piece) {
      buffer.resize(piece.size());
      saved.read_under(piece.begin, buffer);
      checksum = data_checksum(buffer, checksum);
    });
    return checksum;
  });
}

void restore_file(const Head& head, const State& state, Folder& folder, File& file) {
  Overlay overlay = redo_from(head.applied.segment, state.commits, head, folder, file);
  RangeSet changed;
  overlay.for_each_redone([&](Range range, const Source&) { changed.insert(range); });
  read_whole_undo(head, {.segment = head.applied.segment, .record = {}}, folder, [&](const Extents& extents) {
    overlay.undo(extents);
    for (const auto& extent : extents.journaled) changed.insert(extent.range);
  });
  Bytes wanted;
  Bytes found;
  const auto restore = [&](Range piece) {
    wanted.resize(piece.size());
    found.resize(piece.size());
    overlay.read(state, piece.begin, wanted);
    file.read_padded(piece.begin, found);
    if (found != wanted) file.write(piece.begin, wanted);
  };
  changed.for_each({0, state.high_water}, [&](Range range) {
    for_each_outside(range, head.checkpoint.header.range(),
                     [&](Range part) { for_each_blob_sized(part, restore); });
  });
  folder.sync(file);
  // Readers follow the undo to its end, so that of a segment which is dropped must not come back in part.
  if (const auto dropped = folder.open(state.segment + 1, Part::kUndo, Access::kWrite)) {
    dropped->resize(0);
    folder.sync(*dropped);
  }
}

Overlay replaced_bytes(const Head& head, const State& state, Folder& folder, File& file,
                       Checkpoint& checkpoint) {
  Overlay overlay = redo_from(state.segment, head.applied.commits, head, folder, file);
  UndoCursor undo(folder, head.id, {.segment = state.segment, .record = {}});
  std::uint64_t data_end = 0;
  undo.read_before(state.commits, [&](const Extents& extents) {
    if (are_intact(extents.blobs, folder)) overlay.undo(extents);
    data_end = std::max(data_end, extents.data_end());
  });
  checkpoint.undo = undo.position();
  checkpoint.undo_data_end = data_end;
  return overlay;
}

}  // namespace volstream::store
