#include "store/undo.hpp"

#include "store/scan.hpp"

namespace volstream::store {

void read_undo(const Folder& folder, const Head& head, UndoPosition& position,
               const std::function<void(const Extents&)>& visit) {
  const UndoPosition& end = head.checkpoint.undo;
  if (end.record.offset == 0 || position.segment > end.segment) return;
  std::optional<std::uint64_t> previous_chain;
  Extents extents;
  while (position != end) {
    const auto broken = [&] {
      folder.damaged(concat("the undo of segment ", position.segment, " is incomplete"));
    };
    auto file = folder.open(position.segment, Part::kUndo, Access::kRead);
    if (!file) broken();
    RecordReader records(std::move(file), position.record);
    if (position.record.offset == 0) {
      Decoder in(records.next().value_or(ByteSpan{}));
      if (in.rest().empty() || in.fixed<std::uint64_t>() != head.id || in.varint() != position.segment)
        broken();
      if (previous_chain && in.fixed<std::uint64_t>() != *previous_chain) broken();
      position.record = records.position();
    }
    while (position != end) {
      const auto body = records.next();
      if (!body) break;
      Decoder in(*body);
      extents.decode(in, position.segment, Part::kUndoData, false);
      visit(extents);
      position.record = records.position();
    }
    if (position == end) return;
    if (position.segment == end.segment) broken();
    // Only the next file's header can tell whether this one was read to its true end.
    previous_chain = position.record.chain;
    position = {.segment = position.segment + 1, .record = {}};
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
    position_ = {.segment = last.undo.segment, .record = {}};
    try {
      read_undo(folder_, head, position_, [&](const Extents& extents) {
        for (const auto& extent : extents.journaled) saved_.insert(extent.range);
      });
    } catch (const Error& error) {
      if (error.fault() != Fault::kDamaged) throw;
      // Only old steps need the undo, so the file must still reach its last commit. The damage stays, and
      // goes on refusing those steps. Bytes that are saved twice do no harm.
      warn(error.what(), "; the file is safe, but old steps up to the end of that segment cannot be read");
      position_ = last.undo;
    }
  }
  started_file_ = position_.segment != segment || position_.record.offset == 0;
  extents_.reset(segment, started_file_ ? 0 : last.undo_data_end);
  if (!started_file_) return;

  records_ = folder_.open(segment, Part::kUndo, Access::kCreate);
  records_->resize(0);
  RecordBuilder record;
  Encoder& out = record.begin({});
  out.fixed(head.id);
  out.varint(segment);
  out.fixed(position_.record.chain);
  position_ = {.segment = segment, .record = record.write_to(*records_)};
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
    RecordBuilder record;
    extents_.encode(record.begin(position_.record));
    position_.record = record.write_to(*records_);
    if (File* data = extents_.data_file()) folder_.sync(*data);
  }
  if (started_file_ || !extents_.empty()) folder_.sync(*records_);
  checkpoint.undo = position_;
  checkpoint.undo_data_end = extents_.data_offset();
  extents_.reset(position_.segment, checkpoint.undo_data_end);
  finished_ = true;
}

}  // namespace volstream::store
