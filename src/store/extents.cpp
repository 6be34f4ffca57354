#include "store/extents.hpp"

#include "store/checksum.hpp"

namespace volstream::store {
namespace {

enum Kind : std::uint8_t { kZeros = 0, kInline = 1, kBlob = 2, kDirect = 3 };
constexpr unsigned kKindBits = 2;

// Small payloads of successive records share a buffer of this size, which lives as long as any of them.
constexpr std::size_t kSharedInlineBytes = 1024;
// From this size on a payload is written from the caller's buffer, not staged.
constexpr std::size_t kOwnBlobBytes = 64 << 10;

}  // namespace

void check_reach(const std::string& path, std::uint64_t address, std::uint64_t size) {
  if (address > kMaxFileBytes || size > kMaxFileBytes - address)
    fail_system(EFBIG, "cannot write '", path, "' at byte ", address);
}

void Extents::decode(Decoder& in, std::uint64_t segment, Part data_part, bool verified) {
  journaled.clear();
  direct.clear();
  blobs.clear();
  for (std::size_t left = in.count(); left > 0; --left) {
    const std::uint64_t offset = in.at_most(kMaxFileBytes);
    const Range place = Range::at(offset, in.at_most(kMaxBlobBytes));
    blobs.push_back(std::make_shared<Payload>(Payload{.memory = {},
                                                      .stored = true,
                                                      .part = data_part,
                                                      .segment = segment,
                                                      .place = place,
                                                      .checksum = in.fixed<std::uint32_t>(),
                                                      .verified = verified}));
  }
  Range range;
  for (std::size_t left = in.count(); left > 0; --left) {
    range.begin = range.end + in.at_most(kMaxFileBytes - range.end);
    const std::uint64_t word = in.varint();
    range.end = range.begin + (word >> kKindBits);
    if (range.empty() || range.end > kMaxFileBytes) Decoder::malformed();
    switch (word & ((1U << kKindBits) - 1)) {
      case kZeros:
        journaled.push_back({range, {}});
        break;
      case kInline: {
        const ByteSpan bytes = in.raw(range.size());
        if (!inlined || inlined->memory.capacity() - inlined->memory.size() < bytes.size()) {
          inlined = std::make_shared<Payload>();
          inlined->memory.reserve(std::max(bytes.size(), kSharedInlineBytes));
        }
        journaled.push_back({range, {inlined, range.begin - inlined->memory.size()}});
        inlined->memory.insert(inlined->memory.end(), bytes.begin(), bytes.end());
        break;
      }
      case kBlob: {
        const std::uint64_t index = in.varint();
        if (index >= blobs.size() || range.size() > blobs[index]->place.size()) Decoder::malformed();
        const std::uint64_t offset = in.at_most(blobs[index]->place.size() - range.size());
        journaled.push_back({range, {blobs[index], range.begin - offset}});
        break;
      }
      default:
        direct.push_back({range, in.fixed<std::uint32_t>()});
    }
  }
}

std::uint64_t Extents::data_end() const {
  const auto end =
      std::ranges::partition_point(blobs, [](const auto& blob) { return lane_of(blob->place.begin) == 0; });
  return end == blobs.begin() ? 0 : (*std::prev(end))->place.end;
}

ExtentWriter::ExtentWriter(Folder& folder, Part data_part, File& file)
    : folder_(folder), data_part_(data_part), file_(file), staged_(std::make_shared<Payload>()) {}

void ExtentWriter::reset(std::uint64_t segment, std::uint64_t data_offset) {
  if (segment != segment_) data_file_.reset();
  segment_ = segment;
  data_offset_ = data_offset;
  changes_.clear();
  blobs_.clear();
  staged_->memory.clear();
}

void ExtentWriter::store(Payload& payload, ByteSpan bytes) {
  if (lane_of(data_offset_ + bytes.size()) != lane_of(data_offset_))
    fail_system(EFBIG, "one process cannot rewrite over 16 TiB of '", folder_.file_path(),
                "' in a few steps");
  if (!data_file_) data_file_ = folder_.open_data(segment_, data_part_, data_offset_, Access::kCreate);
  const std::uint32_t checksum = data_checksum(bytes);
  data_file_->write(offset_in_lane(data_offset_), bytes);
  payload.stored = true;
  payload.verified = true;
  payload.part = data_part_;
  payload.segment = segment_;
  payload.place = Range::at(data_offset_, bytes.size());
  payload.checksum = checksum;
  data_offset_ += bytes.size();
}

void ExtentWriter::store_staged() {
  store(*staged_, staged_->memory);
  auto next = std::make_shared<Payload>();
  next->memory.swap(staged_->memory);
  next->memory.clear();
  blobs_.push_back(std::exchange(staged_, std::move(next)));
}

void ExtentWriter::put(std::uint64_t address, ByteSpan bytes) {
  while (bytes.size() >= kOwnBlobBytes) {
    const std::size_t size = std::min(bytes.size(), kMaxBlobBytes);
    auto blob = std::make_shared<Payload>();
    store(*blob, bytes.first(size));
    blobs_.push_back(blob);
    changes_.assign(Range::at(address, size), {.source = {std::move(blob), address}, .direct = {}});
    address += size;
    bytes = bytes.subspan(size);
  }
  if (staged_->memory.size() + bytes.size() > kMaxBlobBytes) store_staged();
  Bytes& memory = staged_->memory;
  Range range = Range::at(address, bytes.size());
  const std::uint64_t origin = address - memory.size();
  if (std::exchange(staged_end_, range.end) == address) {
    const auto [previous, change] = changes_.find(address - 1);
    if (previous.end == address && change != nullptr && change->source.payload == staged_ &&
        change->source.origin == origin) {
      range.begin = previous.begin;
    }
  }
  changes_.assign(range, {.source = {staged_, origin}, .direct = {}});
  memory.insert(memory.end(), bytes.begin(), bytes.end());
}

void ExtentWriter::write_direct(std::uint64_t address, ByteSpan bytes) {
  for_each_aligned(Range::at(address, bytes.size()), kDirectPieceBytes, [&](Range piece) {
    note_direct(piece.begin, slice(bytes, address, piece));
    file_.write(piece.begin, slice(bytes, address, piece));
  });
}

void ExtentWriter::note_direct(std::uint64_t address, ByteSpan bytes) {
  Range range = Range::at(address, bytes.size());
  std::uint32_t before = 0;
  if (const auto [previous, change] = changes_.find(address - 1);
      change != nullptr && change->direct == previous && previous.end == address &&
      previous.size() < kMaxJoinedDirectBytes) {
    range.begin = previous.begin;
    before = change->checksum;
  }
  put_direct(range, data_checksum(bytes, before));
}

void ExtentWriter::read(std::uint64_t address, MutableSpan out, const std::function<void(Range)>& unchanged) {
  const auto changed = [&](Range part, const Change& change) {
    if (change.direct.empty()) {
      change.source.read(folder_, part.begin, slice(out, address, part));
    } else {
      file_.read_padded(part.begin, slice(out, address, part));
    }
  };
  changes_.walk(Range::at(address, out.size()), changed, unchanged);
}

void ExtentWriter::encode(Encoder& out, std::size_t max_inline_bytes) {
  if (staged_->memory.size() > max_inline_bytes) store_staged();
  const auto offset_of = [](const auto& blob) { return blob->place.begin; };
  std::ranges::sort(blobs_, {}, offset_of);
  out.varint(blobs_.size());
  for (const auto& blob : blobs_) {
    out.varint(blob->place.begin);
    out.varint(blob->place.size());
    out.fixed(blob->checksum);
  }
  out.varint(changes_.size());
  std::uint64_t previous_end = 0;
  changes_.for_each(Range::from(0), [&](Range range, const Change& change) {
    const auto header = [&](Kind kind) {
      out.varint(range.begin - std::exchange(previous_end, range.end));
      out.varint(range.size() << kKindBits | kind);
    };
    const Payload* payload = change.source.payload.get();
    if (!change.direct.empty()) {
      header(kDirect);
      out.fixed(change.direct == range ? change.checksum : checksum_of(file_, range));
    } else if (payload == nullptr) {
      header(kZeros);
    } else if (payload->stored) {
      header(kBlob);
      out.varint(std::size_t(std::ranges::lower_bound(blobs_, payload->place.begin, {}, offset_of) -
                             blobs_.begin()));
      out.varint(range.begin - change.source.origin);
    } else {
      header(kInline);
      out.raw(slice(ByteSpan(payload->memory), change.source.origin, range));
    }
  });
}

std::uint32_t checksum_of(File& file, Range range) {
  Bytes buffer(std::min<std::uint64_t>(range.size(), 256 << 10));
  std::uint32_t checksum = 0;
  for (std::uint64_t at = range.begin; at < range.end; at += buffer.size()) {
    const auto part = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), range.end - at));
    file.read_padded(at, part);
    checksum = data_checksum(part, checksum);
  }
  return checksum;
}

}  // namespace volstream::store
