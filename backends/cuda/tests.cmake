# What this backend adds to the tests.
perch_kernel_sources(perch-conformance ${CMAKE_CURRENT_LIST_DIR}/conformance/foreign.cu)
add_conformance_run(conformance)
add_conformance_run(conformance.serialised CUDA_LAUNCH_BLOCKING=1 CUDA_DEVICE_MAX_CONNECTIONS=1)

add_executable(perch-test-interop)
perch_kernel_sources(perch-test-interop ${CMAKE_CURRENT_LIST_DIR}/tests/interop.cu)
target_link_libraries(perch-test-interop PRIVATE GTest::gtest_main)
add_test(NAME interop COMMAND perch-test-interop --gtest_brief=1)
set_tests_properties(interop PROPERTIES LABELS device)

add_no_device_test(CUDA_VISIBLE_DEVICES NVIDIA)
