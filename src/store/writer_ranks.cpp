// Committing what the ranks of an MPI job have written. rank_writer.hpp has the formats.
#include "store/checksum.hpp"
#include "store/identity.hpp"
#include "store/writer.hpp"

namespace volstream::store {

void Writer::open_to_ranks() {
  const auto read_back = [&](std::uint64_t offset, MutableSpan out) { read(offset, out); };
  if (size_ > 0 && !read_header(read_back, size_, *options_.mark))
    fail(Fault::kLibrary, "unable to open file '", folder_.file_path(), "': file signature not found");
  if (size_ > 0) commit();
  begin_changes();
  lane_bytes_ = folder_.lane_bytes(state_.segment);
  // Other writers are still refused.
  if (options_.hdf5_lock) file_->lock_as_hdf5(false);
}

void Writer::take_reports(std::span<const ByteSpan> reports, std::uint64_t size) {
  std::vector<std::pair<std::uint64_t, ByteSpan>> writes;
  std::vector<Extents::Direct> direct;
  Extents extents;
  for (const ByteSpan report : reports) {
    Decoder in(report);
    for (std::size_t left = in.count(); left > 0; --left) {
      const std::uint64_t stamp = in.varint();
      writes.emplace_back(stamp, in.counted());
    }
    extents.decode(in, state_.segment, Part::kLogData, true);
    direct.insert(direct.end(), extents.direct.begin(), extents.direct.end());
  }
  take_direct(direct);

  std::ranges::stable_sort(writes, {}, [](const auto& write) { return write.first; });
  for (const auto& [stamp, encoded] : writes) {
    Decoder in(encoded);
    extents.decode(in, state_.segment, Part::kLogData, true);
    for (const auto& blob : extents.blobs) {
      changes_.adopt(blob);
      new_lane_bytes_ += blob->place.size();
    }
    for (const auto& [range, source] : extents.journaled) {
      if (source.payload->stored) {
        recent_.forget(range);
        changes_.put_stored(range, source);
        size_ = std::max(size_, range.end);
      } else {
        write(range.begin, slice(ByteSpan(source.payload->memory), source.origin, range));
      }
    }
  }
  resize(size);
}

// Neighbours are joined, so that a record does not grow with the number of ranks. Where two ranks wrote the
// same bytes, only the file knows which was last.
void Writer::take_direct(std::span<Extents::Direct> extents) {
  std::ranges::sort(extents, {}, [](const Extents::Direct& extent) { return extent.range.begin; });
  for (auto next = extents.begin(); next != extents.end();) {
    auto [range, checksum] = *next++;
    bool overlaps = false;
    const auto joins = [&](Range other) {
      return other.begin < range.end || (other.begin == range.end && range.size() < kMaxJoinedDirectBytes);
    };
    for (; next != extents.end() && joins(next->range); ++next) {
      overlaps |= next->range.begin < range.end;
      checksum = joined_checksum(checksum, next->checksum, next->range.size());
      range.end = std::max(range.end, next->range.end);
    }
    touched_.insert(range);
    changes_.put_direct(range, overlaps ? checksum_of(*file_, range) : checksum);
    size_ = std::max(size_, range.end);
  }
}

void Writer::tell_ranks(Encoder& news) {
  news.fixed(id_);
  news.fixed(options_.new_id());
  news.varint(state_.segment);
  // A commit's extents are usually fewer than the holes.
  const bool is_next = told_ == std::pair(state_.segment, state_.commits - 1);
  told_ = {state_.segment, state_.commits};
  news.flag(!is_next);
  if (!is_next) return state_.encode_shape(news);
  RangeSet filled;
  for (const auto& extent : commit_.extents.direct) filled.insert(extent.range);
  // Those that are journaled were no holes, but for a new file's header.
  for (const auto& extent : commit_.extents.journaled) {
    if (state_.commits == 1) filled.insert(extent.range);
  }
  news.varint(state_.size);
  encode_ranges(news, filled);
}

}  // namespace volstream::store
