// Heat spreading from a hot band in a plate, of which each rank has some rows. Usage: mpi_heat FILE STEPS
#include <H5VLstream.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 96, COLUMNS = 128, SWEEPS_PER_STEP = 20 };

// With a ghost row at each end.
static double plate[ROWS + 2][COLUMNS];
static double before[ROWS + 2][COLUMNS];

static hid_t checked(hid_t result) {
  if (result < 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return result;
}

static void sweep(int rank, int ranks, int rows) {
  const int up = (rank + ranks - 1) % ranks;
  const int down = (rank + 1) % ranks;
  MPI_Sendrecv(plate[1], COLUMNS, MPI_DOUBLE, up, 0, plate[rows + 1], COLUMNS, MPI_DOUBLE, down, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  MPI_Sendrecv(plate[rows], COLUMNS, MPI_DOUBLE, down, 0, plate[0], COLUMNS, MPI_DOUBLE, up, 0,
               MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  memcpy(before, plate, sizeof plate);
  for (int y = 1; y <= rows; ++y) {
    for (int x = 0; x < COLUMNS; ++x) {
      const double beside = before[y][(x + 1) % COLUMNS] + before[y][(x + COLUMNS - 1) % COLUMNS];
      plate[y][x] = 0.2 * (before[y][x] + before[y - 1][x] + before[y + 1][x] + beside);
    }
  }
}

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (argc != 3 || ranks > ROWS) {
    if (rank == 0)
      (void)fprintf(stderr, "usage: mpiexec -n RANKS mpi_heat FILE STEPS, with at most %d ranks\n", ROWS);
    MPI_Finalize();
    return 2;
  }
  const int first = ROWS * rank / ranks;
  const int rows = ROWS * (rank + 1) / ranks - first;
  for (int y = 0; y < rows; ++y) {
    for (int x = 48; x < 80; ++x) plate[y + 1][x] = first + y >= 32 && first + y < 64 ? 100 : 0;
  }

  const hid_t access = checked(H5Pcreate(H5P_FILE_ACCESS));
  checked(H5Pset_fapl_mpio(access, MPI_COMM_WORLD, MPI_INFO_NULL));
  checked(H5Pset_vol(access, H5VL_stream_register(), NULL));
  const hid_t file = checked(H5Fcreate(argv[1], H5F_ACC_TRUNC, H5P_DEFAULT, access));
  const hsize_t start[] = {(hsize_t)first, 0};
  const hsize_t count[] = {(hsize_t)rows, COLUMNS};
  const hid_t whole = checked(H5Screate_simple(2, (hsize_t[]){ROWS, COLUMNS}, NULL));
  const hid_t own = checked(H5Screate_simple(2, count, NULL));
  const hid_t field = checked(
      H5Dcreate2(file, "temperature", H5T_NATIVE_DOUBLE, whole, H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  checked(H5Sselect_hyperslab(whole, H5S_SELECT_SET, start, NULL, count, NULL));

  for (long left = strtol(argv[2], NULL, 10); left > 0; --left) {
    for (int each = 0; each < SWEEPS_PER_STEP; ++each) sweep(rank, ranks, rows);
    checked(H5Fbegin_step(file, 0, NULL, 0));
    checked(H5Dwrite(field, H5T_NATIVE_DOUBLE, own, whole, H5P_DEFAULT, plate[1]));
    checked(H5Fend_step(file));
  }

  checked(H5Dclose(field) | H5Sclose(own) | H5Sclose(whole) | H5Pclose(access) | H5Fclose(file));
  MPI_Finalize();
  return 0;
}
