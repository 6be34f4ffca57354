#include "store/head.hpp"

namespace volstream::store {
namespace {

constexpr std::size_t kMaxHeaderBytes = 512;

void encode_position(Encoder& out, std::uint64_t segment, RecordPosition position, std::uint64_t data_end) {
  out.varint(segment);
  out.varint(position.offset);
  out.fixed(position.chain);
  out.varint(data_end);
}

void decode_position(Decoder& in, std::uint64_t& segment, RecordPosition& position, std::uint64_t& data_end) {
  segment = in.at_most(kMaxFileBytes);
  position.offset = in.at_most(kMaxFileBytes);
  position.chain = in.fixed<std::uint64_t>();
  data_end = in.at_most(kMaxFileBytes);
}

void encode(Encoder& out, const Head& head) {
  out.fixed(head.sequence);
  out.fixed(head.id);
  out.varint(head.first_segment);
  out.varint(head.first_step);
  out.flag(head.retention_was_chosen);
  head.applied.encode_shape(out);
  encode_position(out, head.applied.segment, head.applied.position, head.applied.data_end);
  const Checkpoint& checkpoint = head.checkpoint;
  out.varint(checkpoint.commits);
  out.varint(checkpoint.steps);
  out.fixed(checkpoint.fingerprint);
  out.varint(checkpoint.min_file_size);
  out.varint(checkpoint.header.offset);
  out.counted(checkpoint.header.bytes);
  encode_position(out, checkpoint.undo.segment, checkpoint.undo.record, checkpoint.undo_data_end);
  for (const std::uint64_t value : {head.unhashed.begin, head.unhashed.end, head.closed.size,
                                    head.closed.modified_ns, head.closed.device, head.closed.inode}) {
    out.varint(value);
  }
  const Presence& writer = head.writer;
  for (const std::uint64_t value : {writer.host, writer.process, writer.device, writer.inode, writer.seen_ns})
    out.fixed(value);
  out.flag(writer.is_open);
  out.varint(head.mode_changes);
  out.flag(head.syncs_undo);
}

Head decode(ByteSpan body) {
  Decoder in(body);
  Head head;
  head.sequence = in.fixed<std::uint64_t>();
  head.id = in.fixed<std::uint64_t>();
  head.first_segment = in.varint();
  head.first_step = in.varint();
  head.retention_was_chosen = in.flag();
  head.applied.decode_shape(in);
  decode_position(in, head.applied.segment, head.applied.position, head.applied.data_end);
  Checkpoint& checkpoint = head.checkpoint;
  checkpoint.commits = in.varint();
  checkpoint.steps = in.at_most(checkpoint.commits);
  checkpoint.fingerprint = in.fixed<std::uint32_t>();
  checkpoint.min_file_size = in.varint();
  checkpoint.header.offset = in.at_most(kMaxFileBytes);
  const ByteSpan header = in.raw(in.at_most(kMaxHeaderBytes));
  checkpoint.header.bytes.assign(header.begin(), header.end());
  decode_position(in, checkpoint.undo.segment, checkpoint.undo.record, checkpoint.undo_data_end);
  for (std::uint64_t* value : {&head.unhashed.begin, &head.unhashed.end, &head.closed.size,
                               &head.closed.modified_ns, &head.closed.device, &head.closed.inode}) {
    *value = in.varint();
  }
  Presence& writer = head.writer;
  for (std::uint64_t* value : {&writer.host, &writer.process, &writer.device, &writer.inode, &writer.seen_ns})
    *value = in.fixed<std::uint64_t>();
  writer.is_open = in.flag();
  head.mode_changes = in.varint();
  head.syncs_undo = in.flag();
  if (checkpoint.commits < head.applied.commits || head.first_segment > head.applied.segment) {
    Decoder::malformed();
  }
  return head;
}

}  // namespace

void Header::restore(std::uint64_t address, MutableSpan out) const {
  const Range part = range() & Range::at(address, out.size());
  if (!part.empty()) copy_bytes(&out[part.begin - address], slice(ByteSpan(bytes), offset, part));
}

std::uint64_t mark_token(std::uint64_t id, std::uint64_t commits) {
  return record_checksum(std::as_bytes(std::span(&commits, 1)), id);
}

bool log_reaches_checkpoint(const Folder& folder, const Head& head) {
  const auto log = folder.open(head.applied.segment, Part::kLog, Access::kRead);
  return log && log->status().size >= head.applied.position.offset;
}

std::unique_ptr<HeadFiles> HeadFiles::open(const Folder& folder, Access access) {
  std::array files{folder.open_head(0, access), folder.open_head(1, access)};
  if (!files[0] || !files[1]) return nullptr;
  return std::make_unique<HeadFiles>(folder, std::move(files));
}

HeadFiles::HeadFiles(const Folder& folder, std::array<std::unique_ptr<File>, 2> files)
    : folder_(folder), files_{std::move(files[0]), std::move(files[1])} {}

std::optional<Head> HeadFiles::read() {
  // A slow reader can meet a write in each file, but not time after time.
  constexpr int kTries = 4;
  std::optional<Head> newest;
  for (int tries = 0; tries < kTries && (!newest || may_have_changed(*newest)); ++tries) {
    for (const auto& file : files_) {
      RecordReader records(file, {});
      const auto body = records.next();
      if (body && (!newest || Decoder(*body).fixed<std::uint64_t>() > newest->sequence))
        newest = decode(*body);
    }
  }
  return newest;
}

bool HeadFiles::may_have_changed(const Head& head) {
  std::array<std::byte, sizeof(std::uint64_t)> sequence{};
  files_.at((head.sequence + 1) % 2)->read_padded(kFirstBodyOffset, sequence);
  return load<std::uint64_t>(sequence.data()) > head.sequence;
}

void HeadFiles::settle(const Head& head) {
  if (!settled_ && head.sequence > 0) folder_.sync(*files_.at(head.sequence % 2));
  settled_ = true;
}

void HeadFiles::write(Head& head) {
  settle(head);
  // After a failure the next write must go to the same file, since the other holds the only valid head.
  Head next = head;
  ++next.sequence;
  RecordBuilder record;
  encode(record.begin({}), next);
  File& file = *files_.at(next.sequence % 2);
  record.write_to(file);
  folder_.sync(file);
  head.sequence = next.sequence;
}

void HeadFiles::revoke(const Head& head) {
  Head gone;
  gone.sequence = head.sequence;
  gone.writer = head.writer;
  write(gone);
}

}  // namespace volstream::store
