// Preloaded into a process, it makes that process seem to run under another kernel.
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) FILE* fopen(const char* path, const char* mode) {
  const int is_boot_id = strcmp(path, "/proc/sys/kernel/random/boot_id") == 0;
  return ((__typeof__(&fopen))dlsym(RTLD_NEXT, "fopen"))(is_boot_id ? "/proc/sys/kernel/ostype" : path, mode);
}
