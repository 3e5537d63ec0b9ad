# Adds the HIP backend's conformance runs and its own tests.
set(here ${CMAKE_CURRENT_LIST_DIR})
perch_kernel_sources(perch-conformance ${here}/conformance/foreign.hip)
target_link_options(perch-conformance PRIVATE LINKER:--wrap=hipMalloc,--wrap=hipExtMallocWithFlags,--wrap=hipFree)
add_conformance_run(conformance)
add_conformance_run(conformance.serialised HIP_LAUNCH_BLOCKING=1 GPU_MAX_HW_QUEUES=1)
add_no_device_test(HIP_VISIBLE_DEVICES AMD)

add_executable(perch-test-ranges ${here}/tests/ranges.cpp)
target_include_directories(perch-test-ranges PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-test-ranges PRIVATE perch::perch)
set_target_properties(perch-test-ranges PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME ranges COMMAND perch-test-ranges)

add_executable(perch-test-amd-driver ${here}/tests/driver.cpp)
target_include_directories(perch-test-amd-driver PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-test-amd-driver PRIVATE perch::perch hip::host)
set_target_properties(perch-test-amd-driver PROPERTIES ENABLE_EXPORTS ON)
add_test(NAME amd-driver COMMAND perch-test-amd-driver)

separate_arguments(flags UNIX_COMMAND "${CMAKE_HIP_FLAGS}")
if(NOT ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include IN_LIST CMAKE_HIP_IMPLICIT_INCLUDE_DIRECTORIES)
  list(APPEND flags -isystem ${CMAKE_HIP_COMPILER_ROCM_ROOT}/include)
endif()
add_test(NAME amd-scopes COMMAND ${here}/tests/check-scopes ${CMAKE_HIP_COMPILER} ${flags})
add_test(NAME amd-atomics COMMAND ${here}/tests/check-atomics ${CMAKE_HIP_COMPILER} ${flags})
# These only compile, and CI gives them only the processor time that the timing-sensitive tests leave.
set_tests_properties(amd-scopes amd-atomics PROPERTIES TIMEOUT 1200)
add_test(NAME amd-targets COMMAND ${CMAKE_COMMAND} -DCMAKE_HIP_COMPILER=${CMAKE_HIP_COMPILER}
         "-DCMAKE_HIP_FLAGS=${CMAKE_HIP_FLAGS}" -DWORK=${CMAKE_CURRENT_BINARY_DIR}/amd-targets -P ${here}/tests/targets.cmake)
