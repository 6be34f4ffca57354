#include "arena/shared_memory.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

namespace volstream::arena {
namespace {

// From Linux 5.14, which is later than some C libraries' headers.
constexpr int kPopulateRead = 22;
constexpr int kPopulateWrite = 23;

}  // namespace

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
  void* address = ::mmap(nullptr, size, PROT_READ | (writable ? PROT_WRITE : 0), MAP_SHARED, memory.get(), 0);
  if (address == MAP_FAILED) fail_system(errno, "cannot map ", size, " bytes of shared memory");
  bytes_ = {static_cast<std::byte*>(address), size};
  ::madvise(address, size, MADV_HUGEPAGE);
}

Mapping::~Mapping() {
  if (!bytes_.empty()) ::munmap(bytes_.data(), bytes_.size());
}

void Mapping::prefault(std::uint64_t offset, std::uint64_t size) const {
  const std::uint64_t slack = offset % static_cast<std::uint64_t>(::getpagesize());
  // Only a hint: where it fails, the pages fault as usual.
  ::madvise(&bytes_[offset - slack], size + slack, writable_ ? kPopulateWrite : kPopulateRead);
}

}  // namespace volstream::arena
