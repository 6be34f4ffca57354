/* Preloaded, it makes the coarse clock move only when the test says so. */
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static long milliseconds = 0;

void pass_milliseconds(int count) { milliseconds += count; }

int clock_gettime(clockid_t clock, struct timespec* now) {
  if (clock != CLOCK_MONOTONIC_COARSE) return (int)syscall(SYS_clock_gettime, clock, now);
  *now = (struct timespec){milliseconds / 1000, milliseconds % 1000 * 1000000};
  return 0;
}
