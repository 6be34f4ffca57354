find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS h5stream/*.cpp)
add_executable(h5stream ${sources})
target_link_libraries(h5stream PRIVATE vol_stream_connector vol_stream_relay vol_stream_hdf5_version CLI11::CLI11 nlohmann_json::nlohmann_json)
file(RELATIVE_PATH to_plugin /prefix/${CMAKE_INSTALL_BINDIR} /prefix/${VOL_STREAM_PLUGIN_DIR})
target_compile_definitions(h5stream PRIVATE VOL_STREAM_VERSION="${PROJECT_VERSION}" PLUGIN_FROM_PROGRAM="${to_plugin}")
file(RELATIVE_PATH to_library /prefix/${CMAKE_INSTALL_BINDIR} /prefix/${CMAKE_INSTALL_LIBDIR})
set_target_properties(h5stream PROPERTIES BUILD_RPATH $ORIGIN/${to_library} INSTALL_RPATH $ORIGIN/${to_library})
add_dependencies(h5stream vol_stream_plugin)

file(RELATIVE_PATH to_page /prefix/${CMAKE_INSTALL_BINDIR} /prefix/${VOL_STREAM_PAGE_DIR})
target_compile_definitions(h5stream PRIVATE PAGE_FROM_PROGRAM="${to_page}")

# The server of `h5stream view`. Its time goes to HDF5 and to reduce.cpp, and the rest is slow to optimise.
file(GLOB sources CONFIGURE_DEPENDS h5stream/view/*.cpp)
add_library(h5stream_view OBJECT ${sources})
target_link_libraries(h5stream_view PRIVATE vol_stream_remote nlohmann_json::nlohmann_json)
find_path(HTTPLIB_INCLUDE_DIR httplib.h REQUIRED)
target_include_directories(h5stream_view SYSTEM PRIVATE ${HTTPLIB_INCLUDE_DIR})
target_compile_options(h5stream_view PRIVATE -Og)
set_source_files_properties(h5stream/view/reduce.cpp PROPERTIES COMPILE_OPTIONS "-O3;-fno-trapping-math")
target_link_libraries(h5stream PRIVATE h5stream_view)

if(VOL_STREAM_VIEWER)
  add_subdirectory(${PROJECT_SOURCE_DIR}/viewer ${PROJECT_BINARY_DIR}/viewer)
  add_dependencies(h5stream viewer)
endif()
