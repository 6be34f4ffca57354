#include "store/undo.hpp"

#include "store/scan.hpp"

namespace volstream::store {

UndoCursor::UndoCursor(const Folder& folder, std::uint64_t id, UndoPosition position)
    : folder_(&folder), id_(id), position_(position) {}

bool UndoCursor::enter(std::uint64_t segment, std::optional<std::uint64_t> previous_chain) {
  auto file = folder_->open(segment, Part::kUndo, Access::kRead);
  if (!file) return false;
  RecordReader records(std::move(file), {});
  Decoder in(records.next().value_or(ByteSpan{}));
  if (in.rest().empty() || in.fixed<std::uint64_t>() != id_ || in.varint() != segment) return false;
  if (previous_chain && in.fixed<std::uint64_t>() != *previous_chain) return false;
  position_ = {.segment = segment, .record = records.position()};
  records_ = std::move(records);
  return true;
}

bool UndoCursor::next_in_segment(const Visit& visit, std::optional<std::uint64_t> commits) {
  if (position_.record.offset == 0) return enter(position_.segment, std::nullopt);
  if (!records_) {
    auto file = folder_->open(position_.segment, Part::kUndo, Access::kRead);
    if (!file) return false;
    records_.emplace(std::move(file), position_.record);
  }
  const auto body = records_->next();
  if (!body) return false;
  Decoder in(*body);
  extents_.decode(in, position_.segment, Part::kUndoData, false);
  if (commits && !in.rest().empty() && in.varint() >= *commits) return false;
  position_.record = records_->position();
  visit(extents_);
  return true;
}

bool UndoCursor::next(const Visit& visit) {
  if (next_in_segment(visit)) return true;
  // Only the next file's header can tell whether this one was read to its true end.
  return position_.record.offset != 0 && enter(position_.segment + 1, position_.record.chain);
}

void UndoCursor::read_to(const UndoPosition& end, const Visit& visit) {
  const auto place = [](const UndoPosition& at) { return std::pair(at.segment, at.record.offset); };
  if (end.record.offset == 0 || place(position_) > place(end)) return;
  while (position_ != end) {
    const std::uint64_t segment = position_.segment;
    if (place(position_) >= place(end) || !next(visit))
      folder_->damaged(concat("the undo of segment ", segment, " is incomplete"));
  }
  records_.reset();  // it has read ahead, and what follows `end` may yet be cut off and written anew
}

void UndoCursor::read_on(const Visit& visit) {
  while (next(visit)) {
  }
}

void UndoCursor::read_before(std::uint64_t commits, const Visit& visit) {
  while (next_in_segment(visit, commits)) {
  }
}

UndoWriter::UndoWriter(Folder& folder, File& file)
    : folder_(folder), extents_(folder, Part::kUndoData, file) {}

void UndoWriter::begin(const Head& head, std::uint64_t segment) {
  const Checkpoint& last = head.checkpoint;
  if (!std::exchange(finished_, false) || position_ != last.undo) {
    records_ = folder_.open(last.undo.segment, Part::kUndo, Access::kCreate);
    if (records_->status().size > last.undo.record.offset) {
      records_->resize(last.undo.record.offset);
      folder_.sync(*records_);
    }
    saved_.clear();
    position_ = last.undo;
    // A program that opens the file for each small step would read ever more records, to save a few bytes.
    constexpr std::uint64_t kMaxRereadBytes = 4096;
    try {
      if (last.undo_data_end > 0 || last.undo.record.offset <= kMaxRereadBytes)
        UndoCursor(folder_, head.id, {.segment = last.undo.segment, .record = {}})
            .read_to(last.undo, [&](const Extents& extents) {
              for (const auto& extent : extents.journaled) saved_.insert(extent.range);
            });
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged) throw;
      // Only old steps need the undo, so the file must still reach its last commit. The damage stays, and
      // goes on refusing those steps. Bytes that are saved twice do no harm.
      warn(error.what(), "; the file is safe, but old steps up to the end of that segment cannot be read");
    }
  }
  started_file_ = false;
  extents_.reset(segment, last.undo_data_end);
  if (position_.segment != segment || position_.record.offset == 0) start_segment(head.id, segment);
}

void UndoWriter::start_segment(std::uint64_t id, std::uint64_t segment) {
  started_file_ = true;
  entry_synced_ = data_entry_synced_ = false;
  extents_.reset(segment, 0);
  records_ = folder_.open(segment, Part::kUndo, Access::kCreate);
  records_->resize(0);
  Encoder& out = record_.begin({});
  out.fixed(id);
  out.varint(segment);
  out.fixed(position_.record.chain);
  position_ = {.segment = segment, .record = record_.write_to(*records_)};
  saved_.clear();
}

void UndoWriter::save(std::uint64_t address, ByteSpan old_bytes) {
  const Range range = Range::at(address, old_bytes.size());
  saved_.for_each_gap(range, [&](Range part) {
    const ByteSpan bytes = slice(old_bytes, address, part);
    if (is_zero(bytes)) {
      extents_.put_zeros(part);
    } else {
      extents_.put(part.begin, bytes);
    }
  });
  saved_.insert(range);
}

void UndoWriter::finish(Checkpoint& checkpoint) {
  if (!extents_.empty()) {
    extents_.encode(record_.begin(position_.record));
    position_.record = record_.write_to(*records_);
    if (File* data = extents_.data_file()) folder_.sync(*data);
  }
  if (started_file_ || !extents_.empty()) folder_.sync(*records_);
  checkpoint.undo = position_;
  checkpoint.undo_data_end = extents_.data_offset();
  extents_.reset(position_.segment, checkpoint.undo_data_end);
  finished_ = true;
}

void UndoWriter::append(std::uint64_t commits, bool durably) {
  const bool saves = !extents_.empty();
  if (saves) {
    Encoder& out = record_.begin(position_.record);
    extents_.encode(out);
    out.varint(commits);
    if (durably && extents_.has_blobs()) {
      folder_.sync(*extents_.data_file());
      if (!std::exchange(data_entry_synced_, true)) folder_.sync_entries();
    }
    position_.record = record_.write_to(*records_);
    extents_.reset(position_.segment, extents_.data_offset());
  }
  if (durably && (saves || !entry_synced_)) folder_.sync(*records_);
  if (durably && !std::exchange(entry_synced_, true)) folder_.sync_entries();
}

}  // namespace volstream::store
