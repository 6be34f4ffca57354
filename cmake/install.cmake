include(CMakePackageConfigHelpers)

install(TARGETS vol_stream EXPORT vol_stream)
install(TARGETS vol_stream_plugin LIBRARY DESTINATION ${VOL_STREAM_PLUGIN_DIR})
install(TARGETS h5stream)
install(DIRECTORY include/ TYPE INCLUDE)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/vol_stream)
install(EXPORT vol_stream NAMESPACE vol_stream:: FILE vol_stream-targets.cmake DESTINATION ${package_dir})
string(REGEX MATCH "^[0-9]+[.][0-9]+" hdf5_series ${HDF5_VERSION})
configure_package_config_file(cmake/vol_stream-config.cmake.in vol_stream-config.cmake
                              INSTALL_DESTINATION ${package_dir} PATH_VARS VOL_STREAM_PLUGIN_DIR)
write_basic_package_version_file(vol_stream-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES ${PROJECT_BINARY_DIR}/vol_stream-config.cmake ${PROJECT_BINARY_DIR}/vol_stream-config-version.cmake
              cmake/parallel_hdf5.cmake
        DESTINATION ${package_dir})

file(RELATIVE_PATH prefix_from_pkgconfig /prefix/${CMAKE_INSTALL_LIBDIR}/pkgconfig /prefix)
# So that a program runs with no LD_LIBRARY_PATH.
set(hdf5_rpath)
foreach(library IN LISTS HDF5_LIBRARIES)
  if(TARGET ${library})
    get_target_property(library ${library} LOCATION)
  endif()
  if(library MATCHES "^(.*)/libhdf5[^/]*$")
    set(hdf5_rpath -Wl,-rpath,${CMAKE_MATCH_1})
  endif()
endforeach()
# An HDF5 that was built with Autotools has no file for pkg-config.
find_file(HDF5_PKG_CONFIG hdf5.pc HINTS ${HDF5_C_INCLUDE_DIRS} PATH_SUFFIXES ../lib/pkgconfig NO_DEFAULT_PATH)
if(HDF5_PKG_CONFIG OR HDF5_DIR)
  set(hdf5_requires hdf5)
else()
  list(JOIN HDF5_C_LIBRARIES " " hdf5_libs)
  list(TRANSFORM HDF5_C_INCLUDE_DIRS PREPEND -I OUTPUT_VARIABLE hdf5_cflags)
  list(JOIN hdf5_cflags " " hdf5_cflags)
endif()
configure_file(cmake/vol_stream.pc.in vol_stream.pc @ONLY)
install(FILES ${PROJECT_BINARY_DIR}/vol_stream.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
