find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

add_library(test_support STATIC support/simulated_disk.cpp)
target_include_directories(test_support PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(test_support PUBLIC vol_stream_store)

function(add_test_folder name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE test_support GTest::gtest_main GTest::gmock ${ARGN})
  gtest_discover_tests(${name}_test DISCOVERY_MODE PRE_TEST NO_PRETTY_VALUES PROPERTIES TIMEOUT 300)
endfunction()

add_test_folder(store)
add_test_folder(arena vol_stream_arena)

if(NOT VOL_STREAM_SANITIZE)
  add_test_folder(api vol_stream)
  # The work is done in the libraries, and optimising this many assertions is slow.
  target_compile_options(api_test PRIVATE -O0)
  target_compile_definitions(api_test PRIVATE H5STREAM="$<TARGET_FILE:h5stream>")
  add_dependencies(api_test h5stream)
  foreach(scheme tcp tls ofi+tcp)
    add_test(NAME "readers over ${scheme}" COMMAND api_test --gtest_filter=Subscribers*:Selections*:*Writes*:Moves*:Refresh*)
    set_tests_properties("readers over ${scheme}" PROPERTIES ENVIRONMENT TEST_RELAY_SCHEME=${scheme} TIMEOUT 300)
  endforeach()
endif()

add_library(no_locks MODULE dropin/no_locks.c)
target_compile_definitions(no_locks PRIVATE _GNU_SOURCE)
target_link_libraries(no_locks PRIVATE ${CMAKE_DL_LIBS})

add_library(faults MODULE history/faults.c)
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(faults PRIVATE _GNU_SOURCE)

add_library(other_host MODULE swmr/other_host.c)
target_link_libraries(other_host PRIVATE ${CMAKE_DL_LIBS})
target_compile_definitions(other_host PRIVATE _GNU_SOURCE)
