/* Which HDF5 a program or a library has inside it. In C, for the plugin; `h5stream run` uses it too. */
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

struct hdf5_version {
  int major; /* 0 if the file has no HDF5 in it, or cannot be read */
  int minor;
  int release;
};

struct hdf5_version hdf5_version_in(const char* path);

/* Connectors came with HDF5 1.12. */
int hdf5_is_too_old(struct hdf5_version version);

#ifdef __cplusplus
}
#endif
