# Builds perch-bench-mpi, perch-bench-reference and perch-bench.
if(TARGET perch::mpi)
  find_package(fmt REQUIRED)
  add_executable(perch-bench-mpi bridge.cpp)
  perch_kernel_sources(perch-bench-mpi rank_hop.cpp)
  target_include_directories(perch-bench-mpi PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(perch-bench-mpi PRIVATE perch::mpi fmt::fmt)
endif()

if(PERCH_BACKEND STREQUAL kokkos)
  add_executable(perch-bench-reference)
  perch_kernel_sources(perch-bench-reference reference_loops.cpp)
endif()

# The other baselines are raw CUDA, so those benchmarks exist only where kernels are compiled by nvcc.
get_target_property(language perch PERCH_KERNEL_LANGUAGE)
if(NOT language STREQUAL CUDA)
  return()
endif()

if(NOT PERCH_BUILD_EXAMPLES)
  message(FATAL_ERROR "PERCH_BUILD_BENCHMARKS needs PERCH_BUILD_EXAMPLES, whose kernels it measures")
endif()

find_package(benchmark REQUIRED)
add_executable(perch-bench main.cpp ceiling.cpp)
perch_kernel_sources(perch-bench alloc.cu costs.cpp grid_sync.cu k2k.cu launch.cu lstm.cu round_trip.cu scheduler.cu
                     sharing.cu stream.cu turns.cu wave.cu)
perch_kernel_sources(perch-bench block_reduce.cu joins.cu loops.cu overlap.cu serving.cpp spmv.cu sssp.cu)
target_include_directories(perch-bench PRIVATE ${PROJECT_SOURCE_DIR})
set(examples perch-lstm perch-select perch-sssp perch-uts perch-wave)
target_link_libraries(perch-bench PRIVATE benchmark::benchmark ${examples})
set_target_properties(perch-bench ${examples} PROPERTIES PERCH_BENCHMARKED ON)
