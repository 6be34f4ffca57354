#include "hdf5_version.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* Every build of HDF5, static or shared, has this before its version, for H5check_version. */
static const char kText[] = "HDF5 library version: ";

struct hdf5_version hdf5_version_in(const char* path) {
  struct hdf5_version found = {0};
  const int fd = open(path, O_RDONLY | O_CLOEXEC);
  if (fd < 0) return found;
  const size_t size = (size_t)lseek(fd, 0, SEEK_END);
  char* const begin = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, 0);
  close(fd);
  if (begin == MAP_FAILED) return found;
  const char* const end = begin + size;
  for (const char* at = begin; (at = memmem(at, (size_t)(end - at), kText, strlen(kText))) != NULL;) {
    at += strlen(kText);
    char digits[16] = {0};
    memcpy(digits, at, end - at < (long)sizeof digits ? (size_t)(end - at) : sizeof digits - 1);
    /* NOLINTNEXTLINE(*-string-to-number-*): three digits cannot overflow */
    if (sscanf(digits, "%3d.%3d.%3d", &found.major, &found.minor, &found.release) == 3) break;
    found.major = 0;
  }
  munmap(begin, size);
  return found;
}

int hdf5_is_too_old(struct hdf5_version version) { return version.major == 1 && version.minor < 12; }
