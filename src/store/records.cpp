#include "store/records.hpp"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace volstream::store {
namespace {

constexpr std::string_view kMagic = "VSTREAM";
constexpr std::size_t kPreambleBytes = kMagic.size() + 1;
constexpr std::size_t kLengthBytes = sizeof(std::uint32_t);
constexpr std::size_t kChecksumBytes = sizeof(std::uint64_t);
constexpr std::size_t kMaxReadAhead = 256 << 10;
static_assert(kPreambleBytes + kLengthBytes == kFirstBodyOffset);

// The first record's seed is its file's version less one, so that a damaged version is not taken for a later
// one.
std::uint64_t first_seed(std::uint8_t version) { return version - 1U; }

}  // namespace

std::uint64_t record_checksum(ByteSpan body, std::uint64_t seed) {
  return XXH3_64bits_withSeed(body.data(), body.size(), seed);
}

Encoder& RecordBuilder::begin(RecordPosition after) {
  after_ = after;
  encoder_.clear();
  if (after.offset == 0) {
    encoder_.raw(bytes_of(kMagic));
    encoder_.fixed(kFormatVersion);
    after_.chain = first_seed(kFormatVersion);
  }
  encoder_.fixed(std::uint32_t{0});
  body_offset_ = encoder_.size();
  return encoder_;
}

RecordPosition RecordBuilder::write_to(File& file) {
  const std::size_t length = encoder_.size() - body_offset_;
  if (length > kMaxRecordBytes) {
    fail(Fault::kUnsupported, "the step is written in so many pieces that their list takes ", length,
         " bytes, and the limit is ", kMaxRecordBytes, "; write it in fewer pieces or in several steps");
  }
  save(&encoder_.bytes()[body_offset_ - kLengthBytes], static_cast<std::uint32_t>(length));
  const std::uint64_t checksum = record_checksum(encoder_.bytes().subspan(body_offset_), after_.chain);
  encoder_.fixed(checksum);
  file.write(after_.offset, encoder_.bytes());
  return {.offset = after_.offset + encoder_.size(), .chain = checksum};
}

ByteSpan RecordBuilder::body() const {
  return encoder_.bytes().subspan(body_offset_, encoder_.size() - body_offset_ - kChecksumBytes);
}

RecordReader::RecordReader(std::shared_ptr<File> file, RecordPosition after)
    : file_(std::move(file)), position_(after) {}

std::optional<ByteSpan> RecordReader::next() {
  const Range before = buffered_;
  auto body = next_in_buffer();
  if (!body) {
    // Bytes that were read ahead may be those of a record that was still being written.
    const bool stale = buffered_ == before && position_.offset < before.end;
    buffered_ = {};
    if (stale) body = next_in_buffer();
    if (!body) buffered_ = {};
  }
  return body;
}

std::optional<ByteSpan> RecordReader::next_in_buffer() {
  const std::size_t preamble = position_.offset == 0 ? kPreambleBytes : 0;
  const std::size_t prefix = preamble + kLengthBytes;
  ByteSpan bytes = ahead(prefix);
  if (bytes.size() < prefix) return std::nullopt;
  const std::size_t length = load<std::uint32_t>(&bytes[preamble]);
  if (length == 0 || length > kMaxRecordBytes) return std::nullopt;

  const std::size_t total = prefix + length + kChecksumBytes;
  if (total > kMaxReadAhead && position_.offset + total > file_->status().size) return std::nullopt;
  bytes = ahead(total);
  if (bytes.size() < total) return std::nullopt;
  if (preamble != 0 && text_of(bytes.first(kMagic.size())) != kMagic) return std::nullopt;

  const auto version = preamble != 0 ? load<std::uint8_t>(&bytes[kMagic.size()]) : kFormatVersion;
  const ByteSpan body = bytes.subspan(prefix, length);
  const std::uint64_t checksum = record_checksum(body, preamble != 0 ? first_seed(version) : position_.chain);
  if (checksum != load<std::uint64_t>(&bytes[prefix + length])) return std::nullopt;
  if (version != kFormatVersion) {
    fail(Fault::kUnsupported, "the journal has format version ", unsigned{version},
         ", and this vol-stream reads version ", unsigned{kFormatVersion}, "; upgrade vol-stream");
  }
  position_ = {.offset = position_.offset + total, .chain = checksum};
  return body;
}

ByteSpan RecordReader::ahead(std::size_t length) {
  if (position_.offset < buffered_.begin || position_.offset + length > buffered_.end) {
    const std::size_t wanted = std::max(length, read_ahead_);
    if (buffer_.size() < wanted) buffer_.resize(wanted);
    buffered_ = Range::at(position_.offset, file_->read(position_.offset, std::span(buffer_).first(wanted)));
    if (buffered_.size() == wanted) read_ahead_ = std::min(4 * read_ahead_, kMaxReadAhead);
  }
  return slice(ByteSpan(buffer_), buffered_.begin, Range::at(position_.offset, length) & buffered_);
}

}  // namespace volstream::store
