// A list of changed byte ranges, as commit and undo records hold it.
//
//   list    = count blob* count extent*                     all varints, unless a width is given
//   blob    = offset size checksum:u32                      in the segment's data file
//   extent  = gap (size << 2 | kind) source                 ascending; gap counts from the previous end
//   source  = nothing (kind 0, zeros) | bytes[size] (1, inline) | blob offset (2) | checksum:u32 (3, direct)
#pragma once

#include <memory>
#include <vector>

#include "store/folder.hpp"

namespace volstream::store {

// No file is larger.
inline constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 61U;

// Throws if a write would go past that.
void check_reach(const std::string& path, std::uint64_t address, std::uint64_t size);

// Payloads up to this size ride in the record, which spares a write.
inline constexpr std::size_t kMaxInlineBytes = 4096;
// Direct writes go in pieces that stay in the cache between the checksum and the copy. They end on aligned
// addresses, which lets the page cache use large pages.
inline constexpr std::size_t kDirectPieceBytes = 1 << 20;
// Overwriting part of a direct extent in the same step means reading the rest back for its checksum.
inline constexpr std::size_t kMaxJoinedDirectBytes = 4 << 20;

// Where the bytes of a journaled range are: byte `a` is at `a - origin` in the payload, or zero with none.
struct Source {
  std::shared_ptr<const Payload> payload;
  std::uint64_t origin = 0;

  // Reads the bytes from `address` on.
  void read(Folder& folder, std::uint64_t address, MutableSpan out) const {
    if (payload) {
      folder.read(*payload, address - origin, out);
    } else {
      zero_bytes(out);
    }
  }
};

struct Extents {
  struct Journaled {
    Range range;
    Source source;
  };
  // Bytes that were written straight to the file.
  struct Direct {
    Range range;
    std::uint32_t checksum;
  };

  std::vector<Journaled> journaled;
  std::vector<Direct> direct;
  std::vector<std::shared_ptr<const Payload>> blobs;
  std::shared_ptr<Payload> inlined;  // where the next inline bytes go

  // Replaces the contents. `verified` is for a list that this process has just written.
  void decode(Decoder& in, std::uint64_t segment, Part data_part, bool verified);
  // Where the segment's own data file must reach.
  [[nodiscard]] std::uint64_t data_end() const;
};

// Collects changes for one record, in bounded memory: payloads go to the data file as they accumulate.
class ExtentWriter {
 public:
  // `file` is the one that direct extents describe.
  ExtentWriter(Folder& folder, Part data_part, File& file);

  // Forgets all changes. Payloads will go to `segment`, from `data_offset` on.
  void reset(std::uint64_t segment, std::uint64_t data_offset);

  // Each replaces what was put in the same range before.
  void put(std::uint64_t address, ByteSpan bytes);
  void put_zeros(Range range) { changes_.assign(range, {}); }
  // This one also writes the bytes to the file.
  void write_direct(std::uint64_t address, ByteSpan bytes);
  void put_direct(Range range, std::uint32_t checksum) {
    changes_.assign(range, {.source = {}, .direct = range, .checksum = checksum});
  }
  // For bytes in a rank's lane, whose blob must be adopted too.
  void put_stored(Range range, Source source) {
    changes_.assign(range, {.source = std::move(source), .direct = {}});
  }
  void adopt(std::shared_ptr<const Payload> blob) { blobs_.push_back(std::move(blob)); }
  void erase(Range range) { changes_.erase(range); }

  // Reads the changed parts of `out`, and calls `unchanged(range)` for the others.
  void read(std::uint64_t address, MutableSpan out, const std::function<void(Range)>& unchanged);

  void encode(Encoder& out, std::size_t max_inline_bytes = kMaxInlineBytes);

  [[nodiscard]] bool empty() const { return changes_.empty(); }
  [[nodiscard]] bool has_blobs() const { return !blobs_.empty(); }
  [[nodiscard]] std::uint64_t data_offset() const { return data_offset_; }
  // Null until a payload has gone to this segment.
  [[nodiscard]] File* data_file() const { return data_file_.get(); }

 private:
  struct Change {
    Source source;
    // For a direct extent: the range that `checksum` covers. Otherwise empty.
    Range direct;
    std::uint32_t checksum = 0;
  };

  void store(Payload& payload, ByteSpan bytes);
  void store_staged();
  void note_direct(std::uint64_t address, ByteSpan bytes);

  Folder& folder_;
  Part data_part_;
  File& file_;
  std::uint64_t segment_ = 0;
  std::uint64_t data_offset_ = 0;
  std::unique_ptr<File> data_file_;
  RangeMap<Change> changes_;
  std::shared_ptr<Payload> staged_;
  std::uint64_t staged_end_ = 0;  // where the last bytes that were staged end in the file
  std::vector<std::shared_ptr<const Payload>> blobs_;
};

// The data checksum of a range of a file, which reads as zeros past its end.
std::uint32_t checksum_of(File& file, Range range);

}  // namespace volstream::store
