find_package(CLI11 CONFIG REQUIRED)
find_package(nlohmann_json CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS h5stream/*.cpp)
add_executable(h5stream ${sources})
target_link_libraries(h5stream PRIVATE vol_stream_connector vol_stream_hdf5_version CLI11::CLI11 nlohmann_json::nlohmann_json)
file(RELATIVE_PATH to_plugin /prefix/${CMAKE_INSTALL_BINDIR} /prefix/${VOL_STREAM_PLUGIN_DIR})
target_compile_definitions(h5stream PRIVATE VOL_STREAM_VERSION="${PROJECT_VERSION}" PLUGIN_FROM_PROGRAM="${to_plugin}")
add_dependencies(h5stream vol_stream_plugin)
