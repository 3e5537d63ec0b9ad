find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(PNG REQUIRED)

add_executable(perch-example-hello)
perch_kernel_sources(perch-example-hello hello.cpp)

add_executable(perch-example-latency)
perch_kernel_sources(perch-example-latency latency.cpp)

add_executable(perch-example-fir fir/main.cpp)
perch_kernel_sources(perch-example-fir fir/filter.cpp)
target_link_libraries(perch-example-fir PRIVATE CLI11::CLI11 fmt::fmt)

add_executable(perch-example-select select/main.cpp select/problem.cpp)
perch_kernel_sources(perch-example-select select/selector.cpp)
target_link_libraries(perch-example-select PRIVATE CLI11::CLI11 fmt::fmt)

add_executable(perch-example-pipeline)
perch_kernel_sources(perch-example-pipeline pipeline.cpp)

add_executable(perch-example-uts uts/main.cpp)
perch_kernel_sources(perch-example-uts uts/search.cpp)
target_link_libraries(perch-example-uts PRIVATE CLI11::CLI11 fmt::fmt)

add_executable(perch-example-wave wave/main.cpp wave/standing_wave.cpp)
perch_kernel_sources(perch-example-wave wave/pond.cpp)
target_link_libraries(perch-example-wave PRIVATE CLI11::CLI11 fmt::fmt PNG::PNG)
