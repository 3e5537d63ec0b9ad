# The baselines are raw CUDA, so the benchmarks exist only where kernels are compiled by nvcc.
get_target_property(language perch PERCH_KERNEL_LANGUAGE)
if(NOT language STREQUAL CUDA)
  return()
endif()

find_package(benchmark REQUIRED)
add_executable(perch-bench main.cpp ceiling.cpp ../examples/select/problem.cpp ../examples/wave/standing_wave.cpp)
perch_kernel_sources(perch-bench costs.cpp grid_sync.cu k2k.cu launch.cu round_trip.cu scheduler.cu stream.cu
                     wave.cu ../examples/select/selector.cpp ../examples/uts/search.cpp ../examples/wave/pond.cpp)
target_include_directories(perch-bench PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-bench PRIVATE benchmark::benchmark)
