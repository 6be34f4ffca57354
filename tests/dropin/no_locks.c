// Preloaded, this makes every file lock fail with the error number in NO_LOCKS_ERRNO, as on a filesystem that
// has none.
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/file.h>

static int refuse(void) {
  const char* number = getenv("NO_LOCKS_ERRNO");  // NOLINT(concurrency-mt-unsafe)
  errno = number != NULL ? (int)strtol(number, NULL, 10) : ENOSYS;
  return -1;
}

// NOLINTBEGIN(*-inconsistent-declaration-parameter-name, misc-unused-parameters)
int flock(int fd, int operation) {
  (void)fd;
  (void)operation;
  return refuse();
}

int fcntl(int fd, int command, ...) {
  if ((command >= F_GETLK && command <= F_SETLKW) || (command >= F_OFD_GETLK && command <= F_OFD_SETLKW))
    return refuse();
  va_list arguments;
  va_start(arguments, command);
  void* argument = va_arg(arguments, void*);
  va_end(arguments);
  int (*next)(int, int, ...) = NULL;
  *(void**)&next = dlsym(RTLD_NEXT, "fcntl");
  return next(fd, command, argument);
}

int fcntl64(int fd, int command, ...) __attribute__((alias("fcntl")));
// NOLINTEND(*-inconsistent-declaration-parameter-name, misc-unused-parameters)
