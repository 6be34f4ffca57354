#include "arena/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "arena/layout.hpp"
#include "base/advice.hpp"
#include "base/ranges.hpp"

namespace volstream::arena {

Fd create_shared_memory(const char* label, std::uint64_t size) {
  Fd memory(checked_call([&] { return ::memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING); },
                         "cannot create shared memory"));
  checked_call([&] { return ::ftruncate(memory.get(), off_t(size)); }, "cannot get ", size,
               " bytes of shared memory");
  checked_call([&] { return ::fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL); },
               "cannot seal shared memory");
  return memory;
}

Fd read_only_twin(const Fd& memory) {
  // Without this, a holder could open it again for writing, the way that we open it for reading.
  checked_call([&] { return ::fchmod(memory.get(), 0400); }, "cannot protect shared memory");
  const std::string path = concat("/proc/self/fd/", memory.get());
  return Fd(checked_call([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); }, "cannot open ", path));
}

Mapping::Mapping(const Fd& memory, std::uint64_t size, bool writable) : writable_(writable) {
  // A huge page needs an address that is aligned as its offset is, so there is room to choose one.
  const auto page = static_cast<std::uint64_t>(::getpagesize());
  const std::uint64_t slack = size > kHugePageBytes ? kHugePageBytes : 0;
  void* room = ::mmap(nullptr, size + slack, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (room == MAP_FAILED) fail_system(errno, "cannot map ", size, " bytes of shared memory");
  const std::uint64_t before =
      slack == 0 ? 0 : (slack - reinterpret_cast<std::uintptr_t>(room) % slack) % slack;
  std::byte* address = static_cast<std::byte*>(room) + before;
  if (::mmap(address, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED | MAP_FIXED, memory.get(),
             0) == MAP_FAILED) {
    const int error_number = errno;
    ::munmap(room, size + slack);
    fail_system(error_number, "cannot map ", size, " bytes of shared memory");
  }
  if (before > 0) ::munmap(room, before);
  if (slack > before) ::munmap(address + round_up(size, page), slack - before);
  bytes_ = {address, size};
  ::madvise(address, size, MADV_HUGEPAGE);
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void Mapping::prefault(std::uint64_t offset, std::uint64_t size) const {
  const std::uint64_t slack = offset % static_cast<std::uint64_t>(::getpagesize());
  // These are only hints: where they fail, the pages fault as usual. Most systems give shared memory huge
  // pages only on this request, which needs a page in each, and they cost a fraction of small ones to set up.
  const Range huge = aligned_within(Range::at(offset, size), kHugePageBytes);
  if (writable_ && !huge.empty()) {
    for (std::uint64_t at = huge.begin; at < huge.end; at += kHugePageBytes)
      ::madvise(&bytes_[at], 1, kPopulateWrite);
    ::madvise(&bytes_[huge.begin], huge.size(), kCollapse);
  }
  ::madvise(&bytes_[offset - slack], size + slack, writable_ ? kPopulateWrite : kPopulateRead);
}

}  // namespace volstream::arena
