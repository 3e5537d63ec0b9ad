# Sets up what cuda and hip-nvidia share: nvcc for kernels, CUDA's device primitives, and NVTX ranges.
target_sources(perch PRIVATE ${CMAKE_CURRENT_LIST_DIR}/ranges.cpp)
target_include_directories(perch PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_LIST_DIR}/include>)
target_compile_options(perch PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>
                                    $<$<COMPILE_LANGUAGE:CUDA>:--extended-lambda>)
if(CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  target_compile_features(perch PUBLIC cuda_std_20)
else()
  # CMake before 3.25.2 does not know nvcc's flag for C++20.
  target_compile_options(perch PUBLIC $<$<COMPILE_LANGUAGE:CUDA>:-std=c++20>)
endif()
if(BUILD_SHARED_LIBS)
  target_link_libraries(perch PRIVATE CUDA::cudart)
  set_target_properties(perch PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
else()
  target_link_libraries(perch PRIVATE CUDA::cudart_static)
endif()
set_target_properties(perch PROPERTIES PERCH_KERNEL_LANGUAGE CUDA)
