#include "arena/spill.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace volstream::arena {
namespace {

constexpr std::uint64_t kWrapBytes = std::uint64_t{1} << 40U;
constexpr std::uint64_t kStretchBytes = 1 << 20;

// Calls `use(place in the file, bytes done, length)` for the one or two pieces of a range.
template <class Use>
void for_each_piece(std::uint64_t offset, std::uint64_t size, Use use) {
  for (std::uint64_t done = 0; done < size;) {
    const std::uint64_t place = (offset + done) % kWrapBytes;
    const std::uint64_t length = std::min(size - done, kWrapBytes - place);
    use(place, done, length);
    done += length;
  }
}

void write_wrapped(const Fd& fd, std::uint64_t offset, ByteSpan bytes, const std::string& name) {
  for_each_piece(offset, bytes.size(), [&](std::uint64_t place, std::uint64_t done, std::uint64_t length) {
    fd.write_at(place, bytes.subspan(done, length), name);
  });
}

void read_wrapped(const Fd& fd, std::uint64_t offset, MutableSpan out) {
  for_each_piece(offset, out.size(), [&](std::uint64_t place, std::uint64_t done, std::uint64_t length) {
    const MutableSpan piece = out.subspan(done, length);
    zero_bytes(piece.subspan(fd.read_at(place, piece, "the spill file")));
  });
}

}  // namespace

SpillWriter::SpillWriter(const std::string& folder, Header& header)
    : name_(folder + "/vol-stream-spill-XXXXXX"), fd_(::mkostemp(name_.data(), O_CLOEXEC)), header_(header) {
  if (!fd_)
    fail_system(errno, "cannot create a spill file in '", folder, "'; set VOL_STREAM_SPILL_DIR to a folder");
  read_only_ = Fd(::open(name_.c_str(), O_RDONLY | O_CLOEXEC));
  const int error_number = errno;
  ::unlink(name_.c_str());
  if (!read_only_) fail_system(error_number, "cannot open '", name_, "'");
}

void SpillWriter::write(std::uint64_t offset, ByteSpan bytes) const {
  write_wrapped(fd_, end_ + sizeof(Frame) + offset, bytes, name_);
}

void SpillWriter::finish(std::uint64_t step, std::uint64_t size, std::uint64_t descriptor_size) {
  const Frame frame{.tag = tag_of(step), .size = size, .descriptor_size = descriptor_size};
  write_wrapped(fd_, end_, std::as_bytes(std::span(&frame, 1)), name_);
  if (stretches_.empty() || stretches_.back().end - stretches_.back().begin >= kStretchBytes) {
    stretches_.push_back({.begin = end_, .end = end_, .next_step = 0});
  }
  end_ += sizeof(Frame) + size;
  stretches_.back().end = end_;
  stretches_.back().next_step = step + 1;
  header_.spill_end.store(end_);
}

void SpillWriter::trim(std::uint64_t step) {
  if (stretches_.empty() || stretches_.front().next_step > step) return;
  // From a block boundary, or the block that two trims share would never be freed.
  const std::uint64_t begin = stretches_.front().begin / kStretchBytes * kStretchBytes;
  while (!stretches_.empty() && stretches_.front().next_step <= step) stretches_.pop_front();
  const std::uint64_t end = stretches_.empty() ? end_ : stretches_.front().begin;
  header_.spill_begin.store(end);
  for_each_piece(begin, end - begin, [&](std::uint64_t place, std::uint64_t, std::uint64_t length) {
    const auto punch = [&] {
      return ::fallocate(fd_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, off_t(place), off_t(length));
    };
    checked_call(punch, "cannot free space in '", name_, "'; set VOL_STREAM_SPILL_DIR to a local folder");
  });
}

std::uint64_t SpillWriter::step_that_fits(std::uint64_t bytes) const {
  std::uint64_t step = 0;
  for (auto at = stretches_.begin(); at != stretches_.end() && end_ - at->begin > bytes; ++at)
    step = at->next_step;
  return step;
}

std::optional<Frame> read_spilled(const Fd& spill, const Header& header, std::uint64_t step,
                                  std::uint64_t& offset,
                                  const std::function<MutableSpan(std::size_t)>& room) {
  for (;;) {
    offset = std::max(offset, header.spill_begin.load());
    const std::uint64_t end = header.spill_end.load();
    if (offset >= end) return std::nullopt;
    // What was read counts only if it had not been freed by then.
    const auto freed = [&] { return header.spill_begin.load() > offset; };
    Frame frame{};
    read_wrapped(spill, offset, std::as_writable_bytes(std::span(&frame, 1)));
    if (freed()) continue;
    if (frame.size > end - offset || frame.descriptor_size > frame.size) Decoder::malformed();
    if (frame.tag > tag_of(step)) return std::nullopt;
    if (frame.tag == tag_of(step)) {
      read_wrapped(spill, offset + sizeof(Frame), room(frame.size));
      if (freed()) continue;
    }
    offset += sizeof(Frame) + frame.size;
    if (frame.tag == tag_of(step)) return frame;
  }
}

}  // namespace volstream::arena
