/* What HDF5 loads from HDF5_PLUGIN_PATH. It only points at the library, so a program that also links that has
 * one copy of the connector.
 *
 * Any copy of HDF5 may load it, and one that is not the library's own would crash in the connector, or carry
 * on without it. So this file links nothing but libc, and finds out who is calling. */
#include <H5PLextern.h>
#include <H5VLstream.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#include "hdf5_version.h"

/* NOLINTBEGIN(concurrency-mt-unsafe): HDF5 reads the environment and loads libraries in the same calls */

#define SPELLED(number) AS_TEXT(number)
#define AS_TEXT(number) #number

/* As env and timeout say that they failed, rather than the program. */
enum { kCannotRunUnderConnector = 125 };

/* Every HDF5 with connectors has this, and no profiler wraps it. */
static const char kProbe[] = "H5VLrestore_lib_state";

/* For an HDF5 that only came across the plugin: no filter or connector that anyone could be looking for. */
static const H5VL_class_t kNothing = {.value = -1, .name = ""};

static Dl_info object_at(const void* address) {
  Dl_info object = {0};
  if (dladdr(address, &object) == 0) object = (Dl_info){0};
  return object;
}

/* The library stays loaded. Null if it cannot be, and dlerror() says why. */
static void* library(void) { return dlopen(VOL_STREAM_LIBRARY, RTLD_NOW | RTLD_LOCAL); }

static bool is_own_hdf5(Dl_info caller) {
  void* loaded = library();
  return loaded != NULL && caller.dli_fbase != NULL &&
         object_at(dlsym(loaded, kProbe)).dli_fbase == caller.dli_fbase;
}

static bool is_asked_for(void) {
  const char* variable = getenv("HDF5_VOL_CONNECTOR");
  if (variable == NULL) return false;
  const char* name = variable + strspn(variable, " \t\n\r");
  const size_t length = strcspn(name, " \t\n\r");
  return (length == strlen(H5VL_STREAM_NAME) && strncmp(name, H5VL_STREAM_NAME, length) == 0) ||
         strtol(name, NULL, 10) == H5VL_STREAM_VALUE ||
         strstr(name, "under_vol=" SPELLED(H5VL_STREAM_VALUE) ";") != NULL;
}

static bool is_program(Dl_info object) {
  /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
  return object.dli_fbase == object_at((const void*)getauxval(AT_ENTRY)).dli_fbase;
}

/* An empty entry in its list of files tells `h5stream run` that an HDF5 has come for the connector. */
static void tell_supervisor(void) {
  const char* list = getenv("VOL_STREAM_RUN_LIST");
  const int fd = list != NULL ? open(list, O_WRONLY | O_APPEND | O_CLOEXEC) : -1;
  if (fd < 0) return;
  if (write(fd, "", 1) < 0) perror("vol-stream: cannot write to VOL_STREAM_RUN_LIST");
  close(fd);
}

/* The caller is starting up, so it has no file open yet. Its exit handler would find it half made. */
static _Noreturn void stop(Dl_info caller, struct hdf5_version version) {
  void* loaded = library();
  if (loaded == NULL) {
    dprintf(STDERR_FILENO, "vol-stream: the connector cannot be loaded into '%s': %s\n",
            program_invocation_name, dlerror());
  }
  dprintf(STDERR_FILENO, "vol-stream: '%s' has been stopped. It uses HDF5", program_invocation_name);
  if (version.major != 0) dprintf(STDERR_FILENO, " %d.%d.%d", version.major, version.minor, version.release);
  if (is_program(caller)) {
    dprintf(STDERR_FILENO, ", linked into it statically");
  } else {
    dprintf(STDERR_FILENO, " in '%s'", caller.dli_fname);
  }
  const char* own = loaded != NULL ? object_at(dlsym(loaded, kProbe)).dli_fname : NULL;
  dprintf(STDERR_FILENO, ", and the connector was built for HDF5 %d.%d.%d", H5_VERS_MAJOR, H5_VERS_MINOR,
          H5_VERS_RELEASE);
  if (own != NULL) dprintf(STDERR_FILENO, " in '%s'", own);
  dprintf(STDERR_FILENO,
          ".\nvol-stream: the two must share one libhdf5. Build vol-stream against the program's, or use a "
          "build of "
          "the program that links vol-stream's; PyPI wheels such as h5py's carry a private copy, and "
          "conda-forge's "
          "packages do not. To run it without steps or crash safety, unset HDF5_VOL_CONNECTOR for it.\n");
  _exit(kCannotRunUnderConnector);
}

H5PL_type_t H5PLget_plugin_type(void) {
  return is_asked_for() || is_own_hdf5(object_at(__builtin_return_address(0))) ? H5PL_TYPE_VOL
                                                                               : H5PL_TYPE_FILTER;
}

const void* H5PLget_plugin_info(void) {
  const Dl_info caller = object_at(__builtin_return_address(0));
  if (is_own_hdf5(caller)) {
    if (is_asked_for()) {
      tell_supervisor();
      /* Else PyTables opens the file by itself for Blosc2 chunks, and misses what is still in the journal. */
      setenv("BLOSC2_FILTER", "1", 1);
    }
    const void* (*connector_class)(void) = (const void* (*)(void))dlsym(library(), "H5VL_stream_class");
    return connector_class();
  }
  if (!is_asked_for()) return &kNothing;
  const struct hdf5_version version =
      hdf5_version_in(is_program(caller) ? "/proc/self/exe" : caller.dli_fname);
  /* That one is only looking for a filter, and has files open. */
  if (hdf5_is_too_old(version)) return &kNothing;
  tell_supervisor();
  stop(caller, version);
}

/* NOLINTEND(concurrency-mt-unsafe) */
