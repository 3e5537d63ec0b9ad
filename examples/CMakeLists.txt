# Builds the examples.
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(PNG REQUIRED)

foreach(name IN ITEMS hello latency pipeline)
  add_executable(perch-example-${name})
  perch_kernel_sources(perch-example-${name} ${name}.cpp)
endforeach()

# An example's kernels are in a library, so that the benchmarks can link them too.
function(add_example name kernels)
  add_library(perch-${name} STATIC ${ARGN})
  perch_kernel_sources(perch-${name} ${kernels})
  add_executable(perch-example-${name} ${name}/main.cpp)
  target_link_libraries(perch-example-${name} PRIVATE perch-${name} perch::perch CLI11::CLI11 fmt::fmt)
endfunction()

add_example(fir fir/filter.cpp)
add_example(lstm lstm/service.cpp lstm/cell.cpp lstm/model.cpp)
add_example(select select/selector.cpp select/problem.cpp)
if(TARGET perch::chrome_trace)
  add_example(serve serve/server.cpp)
  target_link_libraries(perch-example-serve PRIVATE perch::chrome_trace)
endif()
add_example(sssp sssp/search.cpp sssp/grid.cpp)
add_example(uts uts/search.cpp)
add_example(wave wave/solver.cpp wave/standing_wave.cpp)
target_link_libraries(perch-example-wave PRIVATE PNG::PNG)
if(TARGET perch::mpi)
  target_link_libraries(perch-example-wave PRIVATE perch::mpi)
  target_compile_definitions(perch-example-wave PRIVATE WAVE_HAS_MPI)
endif()

if(PERCH_BACKEND MATCHES "cuda|nvidia")
  add_library(perch-example-pytorch MODULE)
  perch_kernel_sources(perch-example-pytorch pytorch/service.cpp)
  set_target_properties(perch-example-pytorch PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endif()

# tests/check-package builds this as a separate project. Building it here too gives it Perch's warnings and lint.
add_executable(perch-example-consumer consumer/main.cpp)
perch_kernel_sources(perch-example-consumer consumer/counter.cpp consumer/squares.cpp)

# This is a separate project too. The reference backend has a Kokkos at hand, so it also builds it here.
if(TARGET perch-kokkos)
  add_executable(perch-example-kokkos)
  perch_kernel_sources(perch-example-kokkos kokkos/main.cpp)
  target_link_libraries(perch-example-kokkos PRIVATE perch-kokkos)
endif()
