#include "store/checkpointer.hpp"

#include <unistd.h>

#include <numeric>

#include "store/checksum.hpp"
#include "store/identity.hpp"
#include "store/write_through.hpp"

namespace volstream::store {
namespace {

// Of a file that predates its journal, this much at each end is fingerprinted. Reading it all would make
// opening a large file slow.
constexpr std::uint64_t kHashedEdgeBytes = 4 << 20;

// Reading this many bytes more costs less than another system call.
constexpr std::uint64_t kMaxReadGapBytes = 4096;

// A disk writes each of these whole or not at all.
constexpr std::uint64_t kSectorBytes = 512;

// Calls `visit(range)` for pieces of at most a blob's size that together cover the extents. Neighbours are
// joined, except that a piece ends where a large extent begins, so that a blob is read in one go. A piece has
// gaps only if `may_bridge(piece, gap)`, which is asked for each extent that it takes in from its first gap
// on.
template <class MayBridge, class Visit>
void for_each_piece(const Overlay& overlay, MayBridge may_bridge, Visit visit) {
  Range piece;
  bool has_gap = false;
  const auto joins = [&](Range part) {
    const Range joined{piece.begin, part.end};
    const Range gap{piece.end, part.begin};
    has_gap |= !gap.empty();
    return !piece.empty() && joined.size() <= kMaxBlobBytes && (!has_gap || may_bridge(joined, gap));
  };
  overlay.for_each_redone([&](Range range, const Source&) {
    for_each_blob_sized(range, [&](Range part) {
      if (!joins(part)) {
        if (!piece.empty()) visit(piece);
        piece.begin = part.begin;
        has_gap = false;
      }
      piece.end = part.end;
    });
  });
  if (!piece.empty()) visit(piece);
}

}  // namespace

struct Checkpointer::Batch {
  Overlay overlay;
  State state;
  RangeSet unwritten;  // where the file has nothing from any commit up to the batch's last
  Fingerprint direct;
};

Checkpointer::Checkpointer(const std::string& path, const Options& options, File& file)
    : folder_(path, options), file_(file), undo_(folder_, file) {
  folder_.set_permissions(file.permissions());
}

void Checkpointer::claim() {
  if (!heads_->lock_file().claim()) {
    fail_system(EAGAIN, "unable to lock file '", folder_.file_path(), "': another writer has it open");
  }
}

bool Checkpointer::open() {
  heads_ = HeadFiles::open(folder_, Access::kWrite);
  if (!heads_) return false;
  claim();
  head_ = heads_->read();
  if (head_ && head_->id == 0) head_.reset();
  return true;
}

void Checkpointer::revoke() {
  if (head_) heads_->revoke(*head_);
  release();
}

void Checkpointer::release() {
  head_.reset();
  heads_.reset();
}

void Checkpointer::create() {
  folder_.create();
  heads_ = HeadFiles::open(folder_, Access::kCreate);
  claim();
  Head head;
  head.id = folder_.options().new_id() | 1U;
  head.retention_was_chosen = !folder_.options().retention.is_default;
  head.closed = file_.status();
  head.writer.is_open = true;
  const std::uint64_t size = head.closed.size;
  head.applied.size = head.applied.high_water = head.checkpoint.min_file_size = size;
  if (size > 2 * kHashedEdgeBytes) head.unhashed = {kHashedEdgeBytes, size - kHashedEdgeBytes};
  head.checkpoint.fingerprint = fingerprint_of(file_, size, head.unhashed);
  head.checkpoint.header = read_header(file_, *folder_.options().mark).value_or(Header{});
  folder_.sync(*start_segment(folder_, head.id, head.applied));
  publish(std::move(head));
  folder_.sync_entries();
  folder_.sync_parent();
}

void Checkpointer::publish(Head head) {
  const FileStatus status = file_.status();
  head.writer = {.host = folder_.options().host,
                 .process = std::uint64_t(::getpid()),
                 .device = status.device,
                 .inode = status.inode,
                 .seen_ns = folder_.options().now_ns(),
                 .is_open = head.writer.is_open};
  heads_->write(head);
  head_ = std::move(head);
}

Checkpointer::Batch Checkpointer::read_batch(std::uint64_t commits) {
  const Head& head = head_.value();
  LogCursor cursor(folder_, head.id, head.applied);
  Batch batch{.overlay = Overlay(folder_, file_), .state = {}, .unwritten = {}, .direct = {}};
  batch.overlay.set_header(head.checkpoint.header);
  for (bool first = true; cursor.state().commits < commits; first = false) {
    const Commit* commit = first ? cursor.peek() : cursor.peek_in_segment();
    if (commit == nullptr) {
      if (!first) break;
      folder_.damaged(concat("commit ", cursor.state().commits, " has gone from the log"));
    }
    if (first) {
      batch.unwritten = cursor.state().holes;
      batch.unwritten.insert(Range::from(cursor.state().high_water));
    }
    cursor.advance();
    batch.overlay.redo(*commit, cursor.state().commits);
    for (const auto& extent : commit->extents.direct) {
      batch.unwritten.erase(extent.range);
      batch.direct.add(extent.range.end, extent.checksum);
    }
  }
  batch.state = cursor.state();
  return batch;
}

void Checkpointer::prepare(Batch& batch) {
  Head head = head_.value();
  const State& state = batch.state;
  Fingerprint changes;
  // A writer that writes through has saved the old bytes itself.
  std::optional<Overlay> replaced;
  bool lost_undo = false;
  if (head.writes_through()) {
    replaced = replaced_bytes(head, state, folder_, file_, head.checkpoint);
    lost_undo = head.checkpoint.undo.record.offset == 0;
  } else {
    undo_.begin(head, state.segment);
  }
  Bytes before;
  Bytes after;
  const auto is_short = [](Range, Range gap) { return gap.size() <= kMaxReadGapBytes; };
  for_each_piece(batch.overlay, is_short, [&](Range piece) {
    before.resize(std::max(before.size(), piece.size()));
    after.resize(before.size());
    const auto part_of = [&](Bytes& buffer, Range part) {
      return slice(MutableSpan(buffer), piece.begin, part);
    };
    if (replaced) {
      replaced->read(state, piece.begin, part_of(before, piece));
    } else {
      file_.read_padded(piece.begin, part_of(before, piece));
      head.checkpoint.header.restore(piece.begin, part_of(before, piece));
    }
    const auto save = [&](Range part) {
      if (replaced) {
        lost_undo |= !replaced->covers(part);
      } else {
        undo_.save(part.begin, part_of(before, part));
      }
    };
    batch.overlay.walk_redone(
        piece,
        [&](Range extent, const Source& source) {
          source.read(folder_, extent.begin, part_of(after, extent));
          batch.unwritten.walk(extent, [&](Range part) { zero_bytes(part_of(before, part)); }, save);
        },
        [&](Range gap) { copy_bytes(part_of(after, gap).data(), part_of(before, gap)); });
    for_each_outside(piece, head.unhashed, [&](Range part) {
      changes.add(part.end, data_checksum(part_of(before, part)) ^ data_checksum(part_of(after, part)));
    });
  });

  Checkpoint& checkpoint = head.checkpoint;
  const auto read = [&](std::uint64_t offset, MutableSpan out) { batch.overlay.read(state, offset, out); };
  auto header = read_header(read, state.size, *folder_.options().mark);
  if (!header) folder_.damaged(concat("the file has no header after commit ", state.commits));
  checkpoint.header = std::move(*header);
  checkpoint.commits = state.commits;
  checkpoint.steps = state.steps;
  checkpoint.fingerprint ^= changes.value() ^ batch.direct.value();
  file_.extend(state.size);  // so that the file is whole at this checkpoint even without its journal
  checkpoint.min_file_size = std::min(file_.status().size, state.size);
  if (!replaced) undo_.finish(checkpoint);
  if (lost_undo && state.steps > head.first_step) {
    head.first_step = state.steps;
    warn("the steps of '", folder_.file_path(), "' before step ", head.first_step,
         " are lost, since what they held had not all reached the disk");
  }
  head.writer.is_open = true;

  // Everything that this checkpoint could be redone or undone from reaches the disk before the head names it.
  for (const Part part : {Part::kLog, Part::kLogData, Part::kUndo, Part::kUndoData}) {
    if (part == Part::kUndo && !replaced) break;
    if (const auto file = folder_.open(state.segment, part, Access::kWrite)) folder_.sync(*file);
  }
  folder_.sync_lanes(state.segment);
  folder_.sync(file_);
  folder_.sync_entries();
  publish(std::move(head));
}

void Checkpointer::write_extents(Batch& batch) {
  const Header& header = head_.value().checkpoint.header;
  Bytes buffer;
  // The journal cannot redo a gap, so a power cut must not garble it. The writer may be filling a hole.
  const auto is_safe = [&](Range piece, Range gap) {
    return piece.begin / kSectorBytes == (piece.end - 1) / kSectorBytes && !batch.state.holes.overlaps(gap);
  };
  for_each_piece(batch.overlay, is_safe, [&](Range piece) {
    buffer.resize(std::max(buffer.size(), piece.size()));
    for_each_outside(piece, header.range(), [&](Range part) {
      const auto bytes = std::span(buffer).first(part.size());
      batch.overlay.read(batch.state, part.begin, bytes);
      file_.write(part.begin, bytes);
    });
  });
}

// For a segment that gets no more commits for now. Its data file may have been prepared for more.
void Checkpointer::trim_payloads() {
  const State& applied = head_.value().applied;
  const auto data = folder_.open(applied.segment, Part::kLogData, Access::kWrite);
  if (data && data->status().size > applied.data_end) data->resize(applied.data_end);
}

void Checkpointer::apply(Batch& batch) {
  Head head = head_.value();
  const Mark& mark = *folder_.options().mark;
  // Those who read a file that is written through must find the header that lets them in, up to the seal.
  const Header header =
      head.writes_through() ? read_header(file_, mark).value_or(Header{}) : head.checkpoint.header;
  // The new mark goes first, so that a file which holds any of this checkpoint says so.
  write_mark(file_, header, mark_token(head.id, head.checkpoint.commits), mark);
  if (!head.writes_through()) write_extents(batch);
  folder_.sync(file_);
  if (batch.state.segment != head.applied.segment) trim_payloads();
  head.applied = std::move(batch.state);
  publish(std::move(head));
}

void Checkpointer::advance(std::uint64_t commits) {
  const Head& head = head_.value();
  heads_->settle(head);
  const bool unfinished = head.checkpoint.commits > head.applied.commits;
  Batch batch = read_batch(unfinished ? head.checkpoint.commits : commits);
  if (!unfinished) {
    prepare(batch);
  } else if (batch.state.commits != head.checkpoint.commits) {
    folder_.damaged(
        concat("commit ", batch.state.commits, " is missing from a checkpoint that was under way"));
  }
  apply(batch);
}

void Checkpointer::retain(Retention retention, std::uint64_t steps, std::uint64_t needed_segment,
                          std::uint64_t newest_segment) {
  if (!retention.is_default && !head_.value().retention_was_chosen) {
    Head chosen = head_.value();
    chosen.retention_was_chosen = true;
    publish(std::move(chosen));
  }
  const bool overruled = retention.is_default && head_.value().retention_was_chosen;
  if (overruled || (retention.max_steps == 0 && retention.max_bytes == 0)) return;
  Head head = head_.value();
  const Head before = head;
  if (retention.max_steps != 0 && steps > retention.max_steps) {
    head.first_step = std::max(head.first_step, steps - retention.max_steps);
  }
  while (head.first_segment + old_segment_bytes_.size() < head.applied.segment) {
    old_segment_bytes_.push_back(folder_.segment_bytes(head.first_segment + old_segment_bytes_.size()));
  }
  std::uint64_t bytes = std::reduce(old_segment_bytes_.begin(), old_segment_bytes_.end());
  for (std::uint64_t segment = head.applied.segment; segment <= newest_segment; ++segment) {
    bytes += folder_.segment_bytes(segment);
  }
  while (head.first_segment < std::min(needed_segment, head.applied.segment)) {
    const std::uint64_t next_step = segment_start(folder_, head.id, head.first_segment + 1).steps;
    const bool too_large = retention.max_bytes != 0 && bytes > retention.max_bytes;
    // The newest step is kept whatever its size.
    if (next_step > head.first_step && (!too_large || next_step == steps)) break;
    bytes -= old_segment_bytes_[head.first_segment++ - before.first_segment];
    head.first_step = std::max(head.first_step, next_step);
  }
  if (head.first_step == before.first_step && head.first_segment == before.first_segment) return;
  publish(head);
  old_segment_bytes_.erase(
      old_segment_bytes_.begin(),
      old_segment_bytes_.begin() + std::ptrdiff_t(head.first_segment - before.first_segment));
  if (head.first_segment != before.first_segment)
    folder_.remove_segments_outside(Range::from(head.first_segment));
}

void Checkpointer::announce() {
  Head head = head_.value();
  head.writer.is_open = head.applied.size == 0 || is_marked(file_, *folder_.options().mark);
  publish(std::move(head));
}

void Checkpointer::begin_write_through() {
  Head head = head_.value();
  ++head.mode_changes;
  head.syncs_undo = folder_.options().sync == Sync::kFull;
  head.writer.is_open = true;
  publish(std::move(head));
}

void Checkpointer::end_write_through() {
  Head head = head_.value();
  ++head.mode_changes;
  publish(std::move(head));
}

void Checkpointer::check_contents() {
  Head head = head_.value();
  // The fingerprint is linear, so the mark can be taken out of it.
  const Header& header = head.checkpoint.header;
  Fingerprint unmarking;
  unmarking.add(header.range().end, checksum_of(file_, header.range()) ^ data_checksum(header.bytes));
  if ((fingerprint_of(file_, head.applied.size, head.unhashed) ^ unmarking.value()) ==
      head.checkpoint.fingerprint)
    return;
  warn("'", folder_.file_path(),
       "' was being written in SWMR mode without VOL_STREAM_SYNC=full when its host went "
       "down. It may hold parts of later steps, and its history is lost");
  head.first_step = head.applied.steps;
  publish(std::move(head));
}

void Checkpointer::seal() {
  Head head = head_.value();
  heads_->settle(head);  // the head before it would not know the file without its mark
  trim_payloads();
  if (file_.status().size != head.applied.size) {
    file_.resize(head.applied.size);
    folder_.sync(file_);  // before the mark goes, since an unmarked file must be exact
  }
  file_.write(head.checkpoint.header.offset, head.checkpoint.header.bytes);
  file_.backdate();
  folder_.sync(file_);
  head.closed = file_.status();
  head.writer.is_open = false;
  publish(std::move(head));
}

}  // namespace volstream::store
