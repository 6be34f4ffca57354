find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(_core NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
target_compile_options(nanobind-static PRIVATE -w)
# It alone defines the table of NumPy's C API.
set_source_files_properties(bindings/module.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(_core PRIVATE vol_stream vol_stream_remote Python::NumPy)
target_compile_definitions(_core PRIVATE VOLSTREAM_VERSION="${PROJECT_VERSION}")
target_link_options(_core PRIVATE LINKER:--exclude-libs,ALL)

# With the build folder's "python" on PYTHONPATH, the package can be imported without installing it.
set(package ${PROJECT_BINARY_DIR}/python/volstream)
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${package})
file(MAKE_DIRECTORY ${package})
file(GLOB modules CONFIGURE_DEPENDS volstream/*.py volstream/*.pyi volstream/py.typed)
foreach(module IN LISTS modules)
  cmake_path(GET module FILENAME name)
  file(CREATE_LINK ${module} ${package}/${name} SYMBOLIC)
endforeach()

# A wheel has the whole installation inside the package.
if(SKBUILD)
  set(destination .)
else()
  set(destination ${CMAKE_INSTALL_LIBDIR}/python${Python_VERSION_MAJOR}.${Python_VERSION_MINOR}/site-packages/volstream)
  install(FILES ${modules} DESTINATION ${destination})
endif()
file(RELATIVE_PATH to_library /prefix/${destination} /prefix/${CMAKE_INSTALL_LIBDIR})
set_target_properties(_core PROPERTIES INSTALL_RPATH $ORIGIN/${to_library})
# In a conda environment it uses that environment's libraries, and elsewhere those that it was built with.
if(SKBUILD)
  set_property(TARGET _core APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../..)
  foreach(target h5stream vol_stream vol_stream_tcp vol_stream_fabric)
    if(TARGET ${target})
      set_property(TARGET ${target} APPEND PROPERTY INSTALL_RPATH $ORIGIN/../../../..)
    endif()
  endforeach()
endif()
install(TARGETS _core LIBRARY DESTINATION ${destination})
