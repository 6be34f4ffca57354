# Needs the targets vol_stream and HDF5::HDF5 from the enclosing project.
if(HDF5_IS_PARALLEL)
  find_package(MPI REQUIRED COMPONENTS CXX)
endif()
find_package(ADIOS2 2.12 REQUIRED COMPONENTS CXX)
find_package(CLI11 REQUIRED)

# launch.py expects this beside the program.
add_library(vol_stream_bench_sockets SHARED src/sockets.cpp)

if(HDF5_IS_PARALLEL)
  set(transports src/mpi_counts.cpp src/mpi_transports.cpp)
  set(adios adios2::cxx_mpi)
else()
  set(transports src/adios.cpp src/forms.cpp src/hdf5_datasets.cpp src/hdf5_native.cpp src/shared_memory.cpp
                 src/tcp.cpp src/transports.cpp src/vol_stream.cpp)
  set(adios adios2::cxx)
endif()
add_executable(vol_stream_bench src/main.cpp src/rendezvous.cpp src/roles.cpp src/workload.cpp ${transports})
target_compile_features(vol_stream_bench PRIVATE cxx_std_20)
target_link_libraries(vol_stream_bench PRIVATE
  vol_stream_bench_sockets vol_stream HDF5::HDF5 ${adios} CLI11::CLI11 zlib-ng::zlib)
set_target_properties(vol_stream_bench_sockets PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "$<TARGET_FILE_DIR:vol_stream_bench>")

set_target_properties(vol_stream_bench PROPERTIES ENABLE_EXPORTS "${HDF5_IS_PARALLEL}")

# It must not be linked with vol-stream.
if(NOT HDF5_IS_PARALLEL)
  add_executable(vol_stream_bench_plain src/forms.cpp src/hdf5_datasets.cpp src/plain_program.cpp src/workload.cpp)
  target_link_libraries(vol_stream_bench_plain PRIVATE HDF5::HDF5 CLI11::CLI11 zlib-ng::zlib)
endif()

# A slow check of the data would pull every ratio towards 1, whatever the build type.
set_source_files_properties(src/forms.cpp src/workload.cpp PROPERTIES COMPILE_OPTIONS -O3)
