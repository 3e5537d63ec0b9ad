# Adds the CUDA backend's conformance runs and its own tests.
perch_kernel_sources(perch-conformance ${CMAKE_CURRENT_LIST_DIR}/conformance/foreign.cu)
target_link_options(perch-conformance PRIVATE LINKER:--wrap=cudaMalloc,--wrap=cudaFree)
add_conformance_run(conformance)
add_conformance_run(conformance.serialised CUDA_LAUNCH_BLOCKING=1 CUDA_DEVICE_MAX_CONNECTIONS=1)

add_executable(perch-test-cuda)
perch_kernel_sources(perch-test-cuda ${CMAKE_CURRENT_LIST_DIR}/tests/interop.cu ${CMAKE_CURRENT_LIST_DIR}/tests/replay.cu)
perch_kernel_sources(perch-test-cuda ${CMAKE_CURRENT_LIST_DIR}/tests/streams.cu ${CMAKE_CURRENT_LIST_DIR}/tests/per_thread.cu)
set_property(SOURCE ${CMAKE_CURRENT_LIST_DIR}/tests/per_thread.cu APPEND PROPERTY COMPILE_OPTIONS --default-stream=per-thread)
target_link_libraries(perch-test-cuda PRIVATE GTest::gtest_main)
add_test(NAME cuda COMMAND perch-test-cuda --gtest_brief=1)
set_tests_properties(cuda PROPERTIES LABELS device)

if(TARGET CUDA::cupti)
  add_executable(perch-test-blocking-calls ${CMAKE_CURRENT_LIST_DIR}/tests/blocking_calls.cpp)
  target_include_directories(perch-test-blocking-calls PRIVATE ${PROJECT_SOURCE_DIR})
  target_include_directories(perch-test-blocking-calls SYSTEM
                             PRIVATE $<TARGET_PROPERTY:CUDA::cupti,INTERFACE_INCLUDE_DIRECTORIES>)
  target_link_libraries(perch-test-blocking-calls PRIVATE perch::perch GTest::gtest_main)
  set_target_properties(perch-test-blocking-calls PROPERTIES ENABLE_EXPORTS ON)
  add_test(NAME blocking-calls COMMAND perch-test-blocking-calls --gtest_brief=1)
endif()

# The linker cannot wrap the calls of a shared Perch.
if(NOT BUILD_SHARED_LIBS)
  add_executable(perch-test-peers ${CMAKE_CURRENT_LIST_DIR}/tests/peers.cpp)
  target_include_directories(perch-test-peers PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(perch-test-peers PRIVATE perch::perch CUDA::toolkit GTest::gtest_main)
  target_link_options(perch-test-peers PRIVATE
                      LINKER:--wrap=cudaDeviceCanAccessPeer,--wrap=cudaDeviceGetP2PAttribute,--wrap=cudaDeviceEnablePeerAccess)
  add_test(NAME peers COMMAND perch-test-peers --gtest_brief=1)
endif()

add_test(NAME cuda-architectures COMMAND ${CMAKE_COMMAND} -P ${CMAKE_CURRENT_LIST_DIR}/tests/architectures.cmake)

add_test(NAME deduced-reply COMMAND ${CMAKE_CUDA_COMPILER} -std=c++20 --expt-relaxed-constexpr -I ${PROJECT_SOURCE_DIR}/include
         -I ${CMAKE_CURRENT_LIST_DIR}/include -c ${CMAKE_CURRENT_LIST_DIR}/tests/deduced_reply.cu -o /dev/null)
set_tests_properties(deduced-reply PROPERTIES PASS_REGULAR_EXPRESSION "perch: nvcc hides a handler's deduced return type")

add_no_device_test(CUDA_VISIBLE_DEVICES NVIDIA)
