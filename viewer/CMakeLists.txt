# The page of `h5stream view`. npm works on a copy in the build folder, so the source stays as it is.
set(page ${PROJECT_BINARY_DIR}/${VOL_STREAM_PAGE_DIR})
install(DIRECTORY ${page}/ DESTINATION ${VOL_STREAM_PAGE_DIR})

# A source package has the page built already.
if(EXISTS ${PROJECT_SOURCE_DIR}/PKG-INFO AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/dist/index.html)
  add_custom_target(viewer ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/dist ${page})
  return()
endif()

find_program(NPM_PROGRAM npm)
if(NOT NPM_PROGRAM)
  message(FATAL_ERROR "The page of `h5stream view` is built with npm, which is not on PATH. Install Node.js 20 or later, "
                      "or leave the page out: cmake -DVOL_STREAM_VIEWER=OFF, or pip -C cmake.define.VOL_STREAM_VIEWER=OFF.")
endif()

set(packages .npmrc package.json package-lock.json)
list(TRANSFORM packages PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
add_custom_command(OUTPUT node_modules/.package-lock.json DEPENDS ${packages} COMMENT "Installing the viewer's npm packages"
                   COMMAND ${CMAKE_COMMAND} -E copy ${packages} .
                   COMMAND ${NPM_PROGRAM} ci --omit=dev --loglevel=error VERBATIM)

file(GLOB sources CONFIGURE_DEPENDS src/*)
add_custom_command(OUTPUT ${page}/index.html COMMENT "Bundling the viewer"
                   DEPENDS ${CMAKE_CURRENT_BINARY_DIR}/node_modules/.package-lock.json bundle.js ${sources}
                   COMMAND ${CMAKE_COMMAND} -E rm -rf src
                   COMMAND ${CMAKE_COMMAND} -E copy_directory ${CMAKE_CURRENT_SOURCE_DIR}/src src
                   COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_CURRENT_SOURCE_DIR}/bundle.js .
                   COMMAND ${NPM_PROGRAM} run --silent bundle -- ${page} VERBATIM)
add_custom_target(viewer DEPENDS ${page}/index.html)
