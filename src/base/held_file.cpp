#include "base/held_file.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <mutex>
#include <set>

#include "base/advice.hpp"

namespace volstream {
namespace {

// Spare descriptors get this share of the limit, and only a few once half of the limit is in use.
constexpr std::size_t kSpareShare = 4;
constexpr std::size_t kFewSpares = 16;

Fd open_descriptor(const Paths& paths, const std::string& path, int flags, mode_t mode) {
  const auto open = [&] { return paths.open(path, flags, mode); };
  return (flags & O_ACCMODE) == O_RDONLY ? Fd(open()) : Fd::parent_only(open);
}

std::pair<dev_t, ino_t> identity_of(const Fd& fd) {
  struct stat status{};
  ::fstat(fd.get(), &status);
  return {status.st_dev, status.st_ino};
}

// The kernel lets one socket have a name, and frees the name when its holder dies, which is all that a lock
// does. Binding takes the name that stands for `file`, and connecting finds out whether it is taken.
template <class Call>
Fd use_host_lock(const Fd& file, Call call) {
  const auto [device, inode] = identity_of(file);
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  concat("vol-stream-lock-", device, '-', inode).copy(&address.sun_path[1], sizeof address.sun_path - 1);
  Fd socket = Fd::parent_only([] { return ::socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0); });
  if (!socket) fail_system(errno, "cannot create a socket");
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? std::move(socket)
             : Fd();
}

}  // namespace

std::uint64_t file_size_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_FSIZE, &limit);
  return limit.rlim_cur;
}

std::size_t descriptor_limit() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  return limit.rlim_cur;
}

struct HeldFile::Spares {
  std::mutex mutex;
  std::set<HeldFile*> open;
  std::uint64_t uses = 0;

  void keep_only(std::size_t count) {
    if (open.size() <= count) return;
    std::vector<HeldFile*> files(open.begin(), open.end());
    std::ranges::sort(files, {}, &HeldFile::last_use_);
    for (HeldFile* file : files) {
      if (open.size() > count && file->put_away()) open.erase(file);
    }
  }
};

// Never destroyed: HDF5 closes files after static destructors have run.
HeldFile::Spares& HeldFile::spares() {
  static Spares* const instance = [] {
    const Origin watches_forks;  // first, since descriptors are closed under this mutex
    const auto unlock = [] { spares().mutex.unlock(); };
    pthread_atfork([] { spares().mutex.lock(); }, unlock, unlock);
    return new Spares;
  }();
  return *instance;
}

std::unique_ptr<HeldFile> HeldFile::open(const Paths& paths, const std::string& path, int flags, mode_t mode,
                                         Descriptor descriptor) {
  Fd fd = open_descriptor(paths, path, flags, mode);
  if (!fd) return nullptr;
  auto file = std::make_unique<HeldFile>(paths, path, flags & O_ACCMODE, descriptor);
  const std::scoped_lock lock(spares().mutex);
  file->hold(std::move(fd));
  return file;
}

HeldFile::HeldFile(Paths paths, std::string path, int access, Descriptor descriptor)
    : paths_(std::move(paths)), path_(std::move(path)), access_(access), descriptor_(descriptor) {}

HeldFile::~HeldFile() {
  const std::scoped_lock lock(spares().mutex);
  spares().open.erase(this);
  unmap();
}

std::shared_ptr<const Fd> HeldFile::hold(Fd fd) {
  // The kernel gives out the lowest free number.
  const auto in_use = std::size_t(fd.get());
  if (in_use > kFewSpares) {
    const std::size_t limit = descriptor_limit();
    spares().keep_only(in_use > limit / 2 ? kFewSpares : limit / kSpareShare);
  }
  if (!identity_) identity_ = identity_of(fd);
  if (descriptor_ == Descriptor::kSpare) spares().open.insert(this);
  last_use_ = ++spares().uses;
  return fd_ = std::make_shared<Fd>(std::move(fd));
}

std::shared_ptr<const Fd> HeldFile::fd() {
  std::unique_lock lock(spares().mutex);
  if (origin_.forked()) {
    origin_ = {};
    mapping_ = nullptr;
    if (access_ != O_RDONLY) fd_.reset();
  }
  last_use_ = ++spares().uses;
  if (fd_) return fd_;

  lock.unlock();
  Fd fd = open_descriptor(paths_, path_, access_, 0);
  if (!fd && errno != ENOENT) fail_system(errno, "unable to open file: name = '", path_, "'");
  if (!fd || identity_of(fd) != identity_)
    fail(Fault::kNotFound, "'", path_, "' was deleted or moved while it was in use");
  lock.lock();
  return hold(std::move(fd));
}

// The mapping is never touched, so a fault is an error of the call rather than SIGBUS.
void HeldFile::populate(std::uint64_t offset) noexcept {
  std::unique_lock lock(spares().mutex);  // no fork may come between mapping the file and saying so
  if (!fd_) return;
  void* pages = ::mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd_->get(), off_t(offset));
  if (pages == MAP_FAILED) return;
  ::madvise(pages, 1, MADV_DONTFORK);
  lock.unlock();
  // Faults in a mapping that is not sequential count as misses, and after some the kernel reads ahead no
  // more.
  ::madvise(pages, 1, MADV_SEQUENTIAL);
  ::madvise(pages, 1, MADV_HUGEPAGE);
  ::madvise(pages, 1, kPopulateWrite);
  ::munmap(pages, 1);
}

bool HeldFile::put_away() {
  if (fd_.use_count() > 1) return false;
  if (fd_ && mapping_ == nullptr && !origin_.forked()) {
    void* mapping = ::mmap(nullptr, 1, PROT_NONE, MAP_PRIVATE, fd_->get(), 0);
    if (mapping == MAP_FAILED) return false;
    ::madvise(mapping, 1, MADV_DONTFORK);
    mapping_ = mapping;
  }
  fd_.reset();
  return true;
}

void HeldFile::unmap() {
  if (mapping_ != nullptr && !origin_.forked()) ::munmap(mapping_, 1);
  mapping_ = nullptr;
}

bool HeldFile::set_lock(short type) {  // NOLINT(*-runtime-int)
  const auto file = fd();
  {
    // The lock belongs to this open of the file, which need not be the one that is mapped.
    const std::scoped_lock guard(spares().mutex);
    unmap();
  }
  struct flock lock{.l_type = type, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  if (::fcntl(file->get(), F_OFD_SETLK, &lock) == 0) return true;
  if (errno == EAGAIN || errno == EACCES) return false;
  if (type == F_RDLCK) return true;
  host_lock_ = use_host_lock(*file, ::bind);
  if (!host_lock_ && errno != EADDRINUSE) fail_system(errno, "cannot lock '", path_, "'");
  return bool(host_lock_);
}

bool HeldFile::try_lock() { return set_lock(F_WRLCK); }
bool HeldFile::try_lock_shared() { return set_lock(F_RDLCK); }

bool HeldFile::is_locked() {
  const auto file = fd();
  struct flock lock{.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = 0, .l_len = 0, .l_pid = 0};
  if (::fcntl(file->get(), F_OFD_GETLK, &lock) == 0) return lock.l_type != F_UNLCK;
  return bool(use_host_lock(*file, ::connect));
}

}  // namespace volstream
