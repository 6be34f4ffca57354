// Preloaded into a process, it makes one of the calls that write to a file fail, or raise a signal.
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

static atomic_long calls;
static atomic_long failing_call;  // counted from 1
static atomic_int error_number;
static atomic_int failures;
static atomic_long unsynced_inode;

// ENOSPC fails every write from that call on. EIO fails that one call, which may also be a sync or a resize.
EXPORTED void fail_call(long call, int with_error) {
  failing_call = 0;
  calls = 0;
  failures = 0;
  error_number = with_error;
  failing_call = call;
}

// The next sync of that file fails, and later ones succeed, as they do in the kernel.
EXPORTED void fail_sync_of(long inode) { unsynced_inode = inode; }

EXPORTED int count_failures(void) { return failures; }

static int fails(int needs_space) {
  const long failing = failing_call;
  if (failing == 0 || (error_number == ENOSPC && !needs_space)) return 0;
  const long call = ++calls;
  if (call < failing || (call > failing && error_number != ENOSPC)) return 0;
  ++failures;
  errno = error_number;
  return 1;
}

#define NEXT(function) ((__typeof__(&(function)))dlsym(RTLD_NEXT, #function))

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
EXPORTED ssize_t pwrite(int fd, const void* bytes, size_t size, off_t offset) {
  const char* signal_number = getenv("SIGNAL_AT_WRITE");  // NOLINT(concurrency-mt-unsafe)
  if (signal_number != NULL) (void)raise((int)strtol(signal_number, NULL, 10));
  if (!fails(1)) return NEXT(pwrite)(fd, bytes, size, offset);
  // The write that fills the disk gets part of the way.
  if (error_number == ENOSPC && failures == 1 && size > 1024)
    return NEXT(pwrite)(fd, bytes, size / 2, offset);
  return -1;
}

EXPORTED ssize_t pwrite64(int fd, const void* bytes, size_t size, off64_t offset) {
  return pwrite(fd, bytes, size, offset);
}

EXPORTED int ftruncate(int fd, off_t size) { return fails(0) ? -1 : NEXT(ftruncate)(fd, size); }

// No test cuts the power, so a sync that succeeds need not wait for the disk.
EXPORTED int fdatasync(int fd) {
  struct stat status;
  if (fstat(fd, &status) == 0 && (long)status.st_ino == unsynced_inode) {
    unsynced_inode = 0;
    errno = EIO;
    return -1;
  }
  return fails(0) ? -1 : 0;
}

// The store calls this only for folders, which some filesystems cannot sync.
EXPORTED int fsync(int fd) {
  if (getenv("NO_FOLDER_SYNC") == NULL) return fdatasync(fd);  // NOLINT(concurrency-mt-unsafe)
  errno = EINVAL;
  return -1;
}

// As on a filesystem with no hard links.
EXPORTED int link(const char* from, const char* to) {
  (void)from;
  (void)to;
  errno = EPERM;
  return -1;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
