#include "store/identity.hpp"

#include "store/checksum.hpp"

namespace volstream::store {

std::optional<Header> read_header(const ReadFunction& read, std::uint64_t size, const Mark& mark) {
  const auto range = mark.locate(read, size);
  if (!range) return std::nullopt;
  Header header{.offset = range->begin, .bytes = Bytes(range->size())};
  read(header.offset, header.bytes);
  return header;
}

std::optional<Header> read_header(File& file, const Mark& mark) {
  const auto read = [&](std::uint64_t offset, MutableSpan out) { file.read_padded(offset, out); };
  return read_header(read, file.status().size, mark);
}

void write_mark(File& file, Header header, std::uint64_t token, const Mark& mark) {
  // The header may come from the journal, or from a file that was cut short.
  const auto read = [&](std::uint64_t offset, MutableSpan out) {
    zero_bytes(out);
    header.restore(header.offset + offset, out);
  };
  if (mark.locate(read, header.bytes.size()) != Range{0, header.bytes.size()})
    fail(Fault::kDamaged, "the file or its history is damaged: there is no valid header to mark");
  mark.apply(header.bytes, token);
  file.write(header.offset, header.bytes);
}

bool is_marked(File& file, const Mark& mark) {
  const auto header = read_header(file, mark);
  return header && mark.is_applied(header->bytes);
}

void refuse_if_marked(File& file, const std::string& path, const Mark& mark) {
  if (is_marked(file, mark)) {
    fail(Fault::kDamaged, "'", path, "' was not closed, and its journal '", journal_path(path),
         "' is missing, damaged or another file's; put the journal back, or run `h5stream recover` to keep "
         "the last checkpoint");
  }
}

std::uint32_t fingerprint_of(File& file, std::uint64_t size, Range unhashed) {
  Fingerprint fingerprint;
  for_each_outside({0, size}, unhashed,
                   [&](Range part) { fingerprint.add(part.end, checksum_of(file, part)); });
  return fingerprint.value();
}

Match match_quickly(File& file, const Head& head, const Mark& mark) {
  const auto header = read_header(file, mark);
  const FileStatus status = file.status();
  if (header && status.size >= head.checkpoint.min_file_size) {
    for (const std::uint64_t commits : {head.applied.commits, head.checkpoint.commits}) {
      Bytes marked = header->bytes;
      mark.apply(marked, mark_token(head.id, commits));
      if (marked == header->bytes) return Match::kMarked;
    }
  }
  if (head.checkpoint.header.bytes.empty()) return Match::kUnborn;
  if (!header || header->bytes != head.checkpoint.header.bytes || status.size != head.applied.size ||
      head.checkpoint.commits != head.applied.commits) {
    return Match::kForeign;
  }
  const bool untouched = status.size == head.closed.size && status.modified_ns == head.closed.modified_ns;
  return untouched ? Match::kClosed : Match::kUnchecked;
}

Match match_thoroughly(File& file, const Head& head, const Mark& mark) {
  const Match match = match_quickly(file, head, mark);
  if (match != Match::kUnchecked) return match;
  // Where the fingerprint has a gap, a file that was written to in place cannot be cleared.
  const FileStatus status = file.status();
  const bool written_in_place = status.inode == head.closed.inode && status.device == head.closed.device;
  if (written_in_place && !head.unhashed.empty()) return Match::kForeign;
  const bool same = fingerprint_of(file, status.size, head.unhashed) == head.checkpoint.fingerprint;
  return same ? Match::kClosed : Match::kForeign;
}

}  // namespace volstream::store
