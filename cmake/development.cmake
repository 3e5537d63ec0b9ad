# Settings for Perch's own build. None of them reaches a project that includes Perch.
if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "The type of build" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_INSTALL_RPATH $ORIGIN/../${CMAKE_INSTALL_LIBDIR})
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

set(warnings -Wall -Wextra -Wconversion -Wsign-conversion -Wshadow -Wold-style-cast -Wpedantic)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX,HIP>:${warnings}>")
# The host code that nvcc generates is not clean under the stricter ones.
add_compile_options("$<$<COMPILE_LANGUAGE:CUDA>:-Xcompiler=-Wall,-Wextra>")

set(PERCH_SANITIZERS "" CACHE STRING "What to pass to -fsanitize=, on the reference backend")
if(PERCH_SANITIZERS)
  if(NOT PERCH_BACKEND STREQUAL kokkos)
    message(FATAL_ERROR "PERCH_SANITIZERS is for the kokkos backend, and this is ${PERCH_BACKEND}")
  endif()
  add_compile_options(-fsanitize=${PERCH_SANITIZERS} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  # Under sanitizers GCC finds uninitialised values inside std::variant that are not there.
  add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
  add_link_options(-fsanitize=${PERCH_SANITIZERS})
endif()

# CI only compiles the CUDA kernels, so it optimises none of them except the ones that the benchmarks measure. Targets
# with those kernels set the property PERCH_BENCHMARKED, and fail to compile on a spill. Their device code is as it ships,
# because nvcc's -O applies only to host code.
option(PERCH_CUDA_COMPILE_CHECK "Optimise only the benchmarks' CUDA kernels, and fail if they spill registers" OFF)
if(PERCH_CUDA_COMPILE_CHECK)
  set(shipped -DNDEBUG -Xptxas=--warn-on-spills -Xptxas=--warning-as-error)
  set(CMAKE_CUDA_FLAGS_RELEASE -O0)
  add_compile_options(
    "$<$<COMPILE_LANGUAGE:CUDA>:$<IF:$<BOOL:$<TARGET_PROPERTY:PERCH_BENCHMARKED>>,${shipped},--Ofast-compile=max>>")
endif()

# Without a GPU nothing runs these programs, so CI gives their sources to .ci/compile-rest, which is far less work.
option(PERCH_MINIMAL_BUILD "Leave the examples, the tools, the benchmarks and most conformance cases out of `all`" OFF)

function(_perch_finish_development_settings)
  get_directory_property(folders SUBDIRECTORIES)
  list(FILTER folders INCLUDE REGEX "/(bench|examples|tools)$")
  foreach(folder IN LISTS folders)
    set_property(DIRECTORY ${folder} PROPERTY EXCLUDE_FROM_ALL ${PERCH_MINIMAL_BUILD})
  endforeach()
  # CMake's unity files hold absolute paths. Outside its depend mode ccache compares the preprocessed text, so it finds
  # these two large objects from another copy of the tree, or from a backend that differs only in its include path.
  foreach(target IN ITEMS perch perch-conformance-runner)
    if(TARGET ${target} AND CMAKE_CXX_COMPILER_LAUNCHER MATCHES "ccache$")
      set_property(TARGET ${target} PROPERTY CXX_COMPILER_LAUNCHER env -u CCACHE_DEPEND ${CMAKE_CXX_COMPILER_LAUNCHER})
    endif()
  endforeach()
endfunction()
cmake_language(DEFER CALL _perch_finish_development_settings)
