#include "store/audit.hpp"

#include "store/checksum.hpp"
#include "store/identity.hpp"
#include "store/scan.hpp"
#include "store/undo.hpp"

namespace volstream::store {
namespace {

std::uint64_t size_of(const Folder& folder, std::uint64_t segment, Part part) {
  const auto file = folder.open(segment, part, Access::kRead);
  return file ? file->status().size : 0;
}

std::uint64_t beyond(std::uint64_t size, std::uint64_t used) { return size - std::min(size, used); }

// How far past `used` there are bytes other than zeros, which may be only space that was prepared.
std::uint64_t written_beyond(File& file, std::uint64_t used) {
  Bytes buffer(kDirectPieceBytes);
  for (std::uint64_t end = file.status().size; end > used;) {
    const auto part = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), end - used));
    file.read_padded(end -= part.size(), part);
    if (is_zero(part)) continue;
    const auto last =
        std::find_if(part.rbegin(), part.rend(), [](std::byte each) { return each != std::byte{0}; });
    return end - used + std::uint64_t(part.rend() - last);
  }
  return 0;
}

std::uint32_t checksum_in(Snapshot& snapshot, Range range, Bytes& buffer) {
  std::uint32_t checksum = 0;
  for (std::uint64_t at = range.begin; at < range.end; at += buffer.size()) {
    const auto part = std::span(buffer).first((range & Range::at(at, buffer.size())).size());
    snapshot.read(at, part);
    checksum = data_checksum(part, checksum);
  }
  return checksum;
}

// A snapshot reads zeros in a hole whatever the file holds there, but other software reads the file.
void verify_holes(Snapshot& snapshot) {
  const FileStatus before = snapshot.file().status();
  if (snapshot.writer_state() != WriterState::kClosed) return;
  snapshot.seek_newest();
  snapshot.state().holes.for_each([&](Range hole) {
    const Range part = hole & Range{0, snapshot.state().size};
    if (part.empty() || checksum_of(snapshot.file(), part) == 0) return;
    if (snapshot.file().status().modified_ns != before.modified_ns) return;  // a writer has come meanwhile
    snapshot.folder().damaged(concat("bytes ", part.begin, " to ", part.end, " of the file should be zeros"));
  });
}

}  // namespace

Leftover find_leftover(Snapshot& snapshot) {
  snapshot.seek_newest();
  const State& state = snapshot.state();
  const Folder& folder = snapshot.folder();
  const std::uint64_t log_bytes = beyond(size_of(folder, state.segment, Part::kLog), state.position.offset);
  const auto data = folder.open(state.segment, Part::kLogData, Access::kRead);
  Leftover leftover{.journal_bytes = log_bytes + (data ? written_beyond(*data, state.data_end) : 0),
                    .file_bytes = written_beyond(snapshot.file(), state.high_water)};
  if (log_bytes >= sizeof(std::uint32_t)) {
    std::array<std::byte, sizeof(std::uint32_t)> length{};
    folder.open(state.segment, Part::kLog, Access::kRead)->read_padded(state.position.offset, length);
    leftover.has_lost_commits =
        log_bytes >= sizeof length + load<std::uint32_t>(length.data()) + sizeof(std::uint64_t);
  }
  for (std::uint64_t segment = state.segment + 1; size_of(folder, segment, Part::kLog) > 0; ++segment) {
    leftover.journal_bytes += folder.segment_bytes(segment);
    leftover.has_lost_commits = true;
  }
  return leftover;
}

void verify(Snapshot& snapshot, const Progress& progress) {
  snapshot.seek_newest();
  const std::uint64_t commits = snapshot.state().commits;
  const std::uint64_t first_step = snapshot.first_step();
  const Head head = snapshot.head();
  Folder& folder = snapshot.folder();
  const auto read_blobs = [&](const Extents& extents) {
    for (const auto& blob : extents.blobs) folder.read(*blob, 0, {});
  };
  UndoCursor(folder, head.id, {.segment = head.first_segment, .record = {}})
      .read_to(head.checkpoint.undo, read_blobs);

  // Before the first step that is kept, only what that step still shows matters.
  if (first_step > 0) {
    snapshot.seek_step(first_step);
    snapshot.overlay().for_each_redone([&](Range, const Source& source) {
      if (source.payload) folder.read(*source.payload, 0, {});
    });
  } else {
    snapshot.seek_start();
  }
  Bytes buffer(kMaxBlobBytes);
  while (snapshot.state().commits < commits) {
    const Commit* commit = snapshot.next();
    if (commit == nullptr)
      folder.damaged(concat("commit ", snapshot.state().commits, " has gone from the log"));
    read_blobs(commit->extents);
    for (const auto& [range, checksum] : std::vector(commit->extents.direct)) {
      if (checksum_in(snapshot, range, buffer) != checksum) {
        folder.damaged(concat("bytes ", range.begin, " to ", range.end, " of the file fail their checksum"));
      }
    }
    progress(0.5 * double(snapshot.state().commits) / double(commits));
  }

  // The fingerprint covers the bytes that checkpoints wrote too.
  snapshot.seek_checkpoint();
  const Head& now = snapshot.head();
  const auto [size, unhashed, expected] =
      std::tuple(snapshot.state().size, now.unhashed, now.checkpoint.fingerprint);
  Fingerprint fingerprint;
  for_each_outside({0, size}, unhashed, [&](Range rest) {
    while (!rest.empty()) {
      const Range piece = rest & Range::at(rest.begin, 64 * buffer.size());
      fingerprint.add(piece.end, checksum_in(snapshot, piece, buffer));
      rest.begin = piece.end;
      progress(0.5 + 0.5 * double(piece.end) / double(size));
    }
  });
  if (fingerprint.value() != expected) folder.damaged("the file's contents fail their checksum");
  verify_holes(snapshot);
}

void free_unneeded_payloads(Snapshot& snapshot) {
  const std::uint64_t first_step = snapshot.first_step();
  if (first_step == 0) return;
  snapshot.seek_start();
  const std::uint64_t segment = snapshot.state().segment;
  std::map<std::uint64_t, std::uint64_t> lane_ends;
  for (const Commit* commit = nullptr;
       snapshot.state().steps <= first_step && (commit = snapshot.next()) != nullptr;) {
    for (const auto& blob : commit->extents.blobs) lane_ends[lane_of(blob->place.begin)] = blob->place.end;
  }
  if (snapshot.state().segment != segment) return;
  RangeSet needed;
  snapshot.overlay().for_each_redone([&](Range, const Source& source) {
    if (source.payload && source.payload->stored) needed.insert(source.payload->place);
  });
  for (const auto& [lane, end] : lane_ends) {
    const auto data = snapshot.folder().open_data(segment, Part::kLogData, end, Access::kWrite);
    if (!data) continue;
    needed.for_each_gap({lane << kLaneShift, end}, [&](Range unneeded) {
      data->zero(Range::at(offset_in_lane(unneeded.begin), unneeded.size()));
    });
  }
}

}  // namespace volstream::store
