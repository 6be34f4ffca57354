// The framing of every journal file that holds records. docs/format.md describes what is in them.
//
//   file    = "VSTREAM" version:u8 record*
//   record  = length:u32 body[length] checksum:u64          little-endian, length > 0
//
// A checksum is XXH3-64 of the body, seeded with the checksum of the record before it (0 for the first). The
// first body holds the journal's random id, which so salts all the others. The records of a file are those
// before the first that is incomplete or fails its checksum.
#pragma once

#include <cstdint>
#include <optional>

#include "store/file_system.hpp"

namespace volstream::store {

inline constexpr std::uint8_t kFormatVersion = 1;
inline constexpr std::size_t kFirstBodyOffset = 12;
inline constexpr std::size_t kMaxRecordBytes = std::size_t{1} << 30U;

// The place after a record. The default is the start of a file.
struct RecordPosition {
  std::uint64_t offset = 0;
  std::uint64_t chain = 0;  // that record's checksum

  bool operator==(const RecordPosition&) const = default;
};

std::uint64_t record_checksum(ByteSpan body, std::uint64_t seed);

// Builds one record at a time in a buffer that it reuses.
class RecordBuilder {
 public:
  // Starts the record that will follow `after`, and returns the encoder of its body.
  Encoder& begin(RecordPosition after);
  // Appends the record with one write, and returns the place after it.
  RecordPosition write_to(File& file);
  // The body of the record last written.
  [[nodiscard]] ByteSpan body() const;

 private:
  Encoder encoder_;
  RecordPosition after_;
  std::size_t body_offset_ = 0;
};

class RecordReader {
 public:
  RecordReader(std::shared_ptr<File> file, RecordPosition after);

  // The next body, valid until the next call. At the end it may be called again, to follow a file that
  // grows. Throws Fault::kUnsupported for an intact file of a later version.
  std::optional<ByteSpan> next();
  [[nodiscard]] RecordPosition position() const { return position_; }

 private:
  std::optional<ByteSpan> next_in_buffer();
  // Up to `length` bytes from the position on.
  ByteSpan ahead(std::size_t length);

  std::shared_ptr<File> file_;
  RecordPosition position_;
  Bytes buffer_;
  Range buffered_;
  std::size_t read_ahead_ = 4096;
};

}  // namespace volstream::store
