#include "store/log.hpp"

namespace volstream::store {
namespace {

struct OpenedSegment {
  RecordReader records;
  State state;
  std::uint64_t previous_chain;
};

std::optional<OpenedSegment> open_segment(const Folder& folder, std::uint64_t id, std::uint64_t segment) {
  auto file = folder.open(segment, Part::kLog, Access::kRead);
  if (!file) return std::nullopt;
  RecordReader records(std::move(file), {});
  const auto body = records.next();
  if (!body) return std::nullopt;
  Decoder in(*body);
  if (in.fixed<std::uint64_t>() != id || in.varint() != segment) return std::nullopt;
  const auto previous_chain = in.fixed<std::uint64_t>();
  State state;
  state.decode_shape(in);
  state.segment = segment;
  state.position = records.position();
  return OpenedSegment{std::move(records), std::move(state), previous_chain};
}

// Checks and checkpoints take as long as the extents are large. Both lists ascend.
void check_within(const Extents& extents, std::uint64_t end) {
  if (!extents.journaled.empty() && extents.journaled.back().range.end > end) Decoder::malformed();
  if (!extents.direct.empty() && extents.direct.back().range.end > end) Decoder::malformed();
}

}  // namespace

void Commit::encode(Encoder& out, bool is_step, std::uint64_t size, ExtentWriter& extents,
                    ByteSpan manifest) {
  out.flag(is_step);
  out.varint(size);
  extents.encode(out);
  out.raw(manifest);
}

void Commit::decode(ByteSpan body, std::uint64_t segment, bool verified) {
  Decoder in(body);
  is_step = in.flag();
  size = in.at_most(kMaxFileBytes);
  extents.decode(in, segment, Part::kLogData, verified);
  manifest = in.rest();
}

void State::apply(const Commit& commit, RecordPosition after) {
  ++commits;
  steps += commit.is_step ? 1 : 0;
  size = commit.size;
  holes.insert({high_water, size});
  high_water = std::max(high_water, size);
  if (!holes.empty()) {
    for (const auto& extent : commit.extents.journaled) holes.erase(extent.range);
    for (const auto& extent : commit.extents.direct) holes.erase(extent.range);
  }
  position = after;
  data_end = std::max(data_end, commit.extents.data_end());
}

void encode_ranges(Encoder& out, const RangeSet& ranges) {
  out.varint(ranges.size());
  std::uint64_t previous_end = 0;
  ranges.for_each([&](Range range) {
    out.varint(range.begin - std::exchange(previous_end, range.end));
    out.varint(range.size());
  });
}

RangeSet decode_ranges(Decoder& in, std::uint64_t end) {
  RangeSet ranges;
  Range range;
  for (std::size_t left = in.count(); left > 0; --left) {
    range.begin = range.end + in.at_most(end - range.end);
    range.end = range.begin + in.at_most(end - range.begin);
    ranges.insert(range);
  }
  return ranges;
}

void State::encode_shape(Encoder& out) const {
  for (const std::uint64_t value : {commits, steps, size, high_water}) out.varint(value);
  encode_ranges(out, holes);
}

void State::decode_shape(Decoder& in) {
  commits = in.varint();
  steps = in.at_most(commits);
  size = in.varint();
  high_water = in.at_most(kMaxFileBytes);
  if (size > high_water) Decoder::malformed();
  holes = decode_ranges(in, high_water);
}

std::unique_ptr<File> start_segment(const Folder& folder, std::uint64_t id, State& state) {
  auto log = folder.open(state.segment, Part::kLog, Access::kCreate);
  RecordBuilder record;
  Encoder& out = record.begin({});
  out.fixed(id);
  out.varint(state.segment);
  out.fixed(state.position.chain);
  state.encode_shape(out);
  state.position = record.write_to(*log);
  state.data_end = 0;
  return log;
}

State segment_start(const Folder& folder, std::uint64_t id, std::uint64_t segment) {
  auto opened = open_segment(folder, id, segment);
  if (!opened) folder.damaged(concat("the log of segment ", segment, " is missing or has no valid header"));
  return std::move(opened->state);
}

LogCursor::LogCursor(const Folder& folder, std::uint64_t id, State state)
    : folder_(&folder), id_(id), state_(std::move(state)) {
  open_log();
}

void LogCursor::open_log() {
  if (auto file = folder_->open(state_.segment, Part::kLog, Access::kRead)) {
    records_.emplace(std::move(file), state_.position);
  }
}

const Commit* LogCursor::peek_in_segment() {
  if (!peeked_) {
    if (!records_) open_log();  // on a shared filesystem it may appear late
    const auto body = records_ ? records_->next() : std::nullopt;
    if (!body) return nullptr;
    commit_.decode(*body, state_.segment, false);
    check_within(commit_.extents, std::max(state_.high_water, commit_.size));
    peeked_ = true;
  }
  return &commit_;
}

const Commit* LogCursor::peek() {
  const Commit* commit = peek_in_segment();
  while (commit == nullptr && enter_next_segment()) commit = peek_in_segment();
  return commit;
}

void LogCursor::advance() {
  if (std::exchange(peeked_, false) && records_) state_.apply(commit_, records_->position());
}

const Commit* LogCursor::next() {
  const Commit* commit = peek();
  advance();
  return commit;
}

bool LogCursor::enter_next_segment() {
  auto opened = open_segment(*folder_, id_, state_.segment + 1);
  if (!opened || opened->previous_chain != state_.position.chain) return false;
  state_ = std::move(opened->state);
  records_ = std::move(opened->records);
  return true;
}

bool are_intact(const std::vector<std::shared_ptr<const Payload>>& blobs, Folder& folder) try {
  for (const auto& blob : blobs) folder.read(*blob, 0, {});
  return true;
} catch (const Error& error) {
  if (error.fault() == Fault::kSystem) throw;
  return false;
}

bool is_intact(const Commit& commit, Folder& folder,
               const std::function<std::uint32_t(Range)>& read_checksum) {
  return are_intact(commit.extents.blobs, folder) &&
         std::ranges::all_of(commit.extents.direct, [&](const auto& extent) {
           return read_checksum(extent.range) == extent.checksum;
         });
}

void skip_whole_commits(LogCursor& cursor, std::uint64_t synced_commits, Folder& folder,
                        const std::function<std::uint32_t(Range)>& read_checksum) {
  while (const Commit* commit = cursor.peek()) {
    if (cursor.state().commits >= synced_commits && !is_intact(*commit, folder, read_checksum)) break;
    cursor.advance();
  }
  if (cursor.state().commits < synced_commits) {
    folder.damaged(
        concat("commit ", cursor.state().commits, " is missing from a checkpoint that was under way"));
  }
}

}  // namespace volstream::store
