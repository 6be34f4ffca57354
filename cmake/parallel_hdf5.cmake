# A parallel hdf5.h includes mpi.h, whose C++ bindings would need a library of their own.
if(HDF5_IS_PARALLEL)
  find_package(MPI REQUIRED COMPONENTS C)
  target_link_libraries(HDF5::HDF5 INTERFACE MPI::MPI_C)
  target_compile_definitions(HDF5::HDF5 INTERFACE MPICH_SKIP_MPICXX OMPI_SKIP_MPICXX)
endif()
