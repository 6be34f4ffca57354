/* Writes ten steps to run.h5, each with a new value of "/field". */
#include <H5VLstream.h>

int main(void) {
  const hid_t access = H5Pcreate(H5P_FILE_ACCESS);
  H5Pset_fapl_stream(access, NULL);
  const hid_t file = H5Fcreate("run.h5", H5F_ACC_TRUNC, H5P_DEFAULT, access);
  const hsize_t length = 4;
  const hid_t space = H5Screate_simple(1, &length, NULL);
  const hid_t field =
      H5Dcreate2(file, "field", H5T_NATIVE_DOUBLE, space, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT);

  for (int step = 0; step < 10; ++step) {
    const double values[4] = {step, step, step, step};
    if (H5Fbegin_step(file, 0, NULL, 0) < 0) return 1;
    if (H5Dwrite(field, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values) < 0) return 1;
    if (H5Fend_step(file) < 0) return 1; /* whole, crash-proof and delivered */
  }
  H5Dclose(field);
  H5Sclose(space);
  H5Pclose(access);
  return H5Fclose(file) < 0;
}
