#include "subscriber/memory.hpp"

#include <sys/mman.h>

#include <bit>

#include "base/ranges.hpp"

namespace volstream::subscriber {
namespace {

using Fill = BufferPool::Fill;

constexpr std::size_t kMinPooledBytes = 256 << 10;
constexpr std::size_t kMaxSpares = 8;
constexpr std::size_t kMaxSpareBytes = std::size_t{1} << 30U;
// A buffer of ones is many private mappings of one tile. Tiles grow with it, since a process has few
// mappings.
constexpr std::size_t kTilesPerBuffer = 4;
constexpr std::size_t kMaxTileBytes = 64 << 20;

// A size class at most an eighth larger, so that a slowly growing dataset finds its last buffer again.
std::size_t size_class(std::size_t size) {
  return round_up(size, std::max(std::bit_floor(size) / 8, kMinPooledBytes));
}

std::size_t resident_bytes(const BufferPool::Buffer& buffer) {
  return buffer.fill == Fill::kAny ? buffer.bytes.size() : 0;
}

void unmap(const BufferPool::Buffer& buffer) { ::munmap(buffer.bytes.data(), buffer.bytes.size()); }

}  // namespace

BufferPool::~BufferPool() { std::ranges::for_each(spare_, unmap); }

BufferPool::Buffer BufferPool::take(std::size_t size, Fill fill) {
  if (size > std::numeric_limits<std::ptrdiff_t>::max() / 2)
    fail_system(ENOMEM, "cannot map an array of ", size, " bytes");
  size = size_class(size);
  const std::scoped_lock lock(mutex_);
  const auto fits = [&](const Buffer& buffer) { return buffer.fill == fill && buffer.bytes.size() == size; };
  if (const auto found = std::find_if(spare_.rbegin(), spare_.rend(), fits); found != spare_.rend()) {
    const Buffer buffer = *found;
    spare_.erase(std::next(found).base());
    return buffer;
  }
  void* address =
      ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (address == MAP_FAILED) fail_system(errno, "cannot map an array of ", size, " bytes");
  const Buffer buffer{.bytes = {static_cast<std::byte*>(address), size}, .fill = fill};
  ::madvise(address, size, fill == Fill::kAny ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  try {
    if (fill == Fill::kOnes) tile_with_ones(buffer.bytes);
  } catch (const Error&) {
    unmap(buffer);
    throw;
  }
  return buffer;
}

void BufferPool::tile_with_ones(MutableSpan bytes) {
  const std::size_t wanted = std::min(std::bit_ceil(bytes.size() / kTilesPerBuffer), kMaxTileBytes);
  if (!ones_)
    ones_ = Fd(
        checked_call([] { return ::memfd_create("vol-stream-mask", MFD_CLOEXEC); }, "cannot create a mask"));
  if (ones_size_ < std::max(wanted, 4 * kMinPooledBytes)) {
    const Bytes ones(4 * kMinPooledBytes, std::byte{1});
    for (; ones_size_ < std::max(wanted, ones.size()); ones_size_ += ones.size())
      ones_.write_at(ones_size_, ones, "a mask");
  }
  for (std::size_t at = 0; at < bytes.size(); at += ones_size_) {
    if (::mmap(&bytes[at], std::min(ones_size_, bytes.size() - at), PROT_READ | PROT_WRITE,
               MAP_PRIVATE | MAP_FIXED | MAP_NORESERVE, ones_.get(), 0) == MAP_FAILED) {
      fail_system(errno, "cannot map a mask of ", bytes.size(),
                  " bytes; if many steps are kept, subscribe with tail=True");
    }
  }
}

void BufferPool::give_back(Buffer buffer) {
  // Another thread may have held the mutex when this process was forked.
  if (origin_.forked()) return unmap(buffer);
  // Dropping the private pages brings back the fill.
  if (buffer.fill != Fill::kAny) ::madvise(buffer.bytes.data(), buffer.bytes.size(), MADV_DONTNEED);
  const std::scoped_lock lock(mutex_);
  spare_.push_back(buffer);
  std::size_t resident = 0;
  for (const Buffer& spare : spare_) resident += resident_bytes(spare);
  while (spare_.size() > kMaxSpares || resident > kMaxSpareBytes) {
    resident -= resident_bytes(spare_.front());
    unmap(spare_.front());
    spare_.erase(spare_.begin());
  }
}

StepMemory::~StepMemory() {
  for (const auto& buffer : buffers_) pool_->give_back(buffer);
}

MutableSpan StepMemory::bytes(std::size_t size, Fill fill) {
  if (size >= kMinPooledBytes) {
    return buffers_.emplace_back(pool_->take(size, fill)).bytes.first(size);
  }
  const MutableSpan bytes(static_cast<std::byte*>(small_.allocate(size + 1, alignof(std::max_align_t))),
                          size);
  if (fill != Fill::kAny) std::ranges::fill(bytes, std::byte(fill == Fill::kOnes ? 1 : 0));
  return bytes;
}

MutableSpan StepMemory::copy(ByteSpan from) {
  const MutableSpan to = bytes(from.size());
  copy_bytes(to.data(), from);
  return to;
}

}  // namespace volstream::subscriber
