# One static library for each part. A part may include only the parts that it names here.
function(add_part name)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  add_library(vol_stream_${name} STATIC ${sources})
  target_include_directories(vol_stream_${name} PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
  list(TRANSFORM ARGN PREPEND vol_stream_)
  target_link_libraries(vol_stream_${name} PUBLIC ${ARGN})
endfunction()

add_part(base)
target_link_libraries(vol_stream_base PUBLIC Threads::Threads)
add_part(store base)
target_link_libraries(vol_stream_store PUBLIC zlib-ng::zlib)
target_include_directories(vol_stream_store SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
