# Builds the unit tests of core/ and of the wire format as one program, with one file for each subject.
add_executable(perch-test-internals)
perch_kernel_sources(perch-test-internals spawn.cpp termination.cpp)
target_sources(perch-test-internals PRIVATE
  clock_history.cpp
  k2k_diagnosis.cpp
  k2k_message_types.cpp
  k2k_table_builder.cpp
  launch.cpp
  layout.cpp
  lifecycle.cpp
  pacing.cpp
  peers.cpp
  residency_eviction.cpp
  residency_manager.cpp
  residency_policy.cpp
  residency_sharing.cpp
  wire.cpp)
if(TARGET perch::chrome_trace)
  find_package(nlohmann_json REQUIRED)
  target_sources(perch-test-internals PRIVATE chrome_trace.cpp)
  target_link_libraries(perch-test-internals PRIVATE perch::chrome_trace nlohmann_json::nlohmann_json)
endif()
# Most of each file's compile time goes on the same headers.
set_target_properties(perch-test-internals PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_include_directories(perch-test-internals PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-test-internals PRIVATE GTest::gtest_main)
# These tests take far longer to optimise than to run.
target_compile_options(perch-test-internals PRIVATE -O0)
add_test(NAME internals COMMAND perch-test-internals --gtest_brief=1)
