# Adds the reference backend's conformance runs and its own tests.
set(here ${CMAKE_CURRENT_LIST_DIR})
target_sources(perch-conformance PRIVATE ${here}/conformance/device_bytes.cpp ${here}/conformance/foreign.cpp)
set_source_files_properties(${here}/conformance/foreign.cpp TARGET_DIRECTORY perch-conformance
                            PROPERTIES INCLUDE_DIRECTORIES ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-conformance PRIVATE perch-kokkos)
# These cases repeat one path until its tags wrap, which takes a minute under a sanitizer.
set(tag_cases Tags.* *OutlastEveryTag)
if(PERCH_SANITIZERS MATCHES thread)
  # Fibers are very slow under ThreadSanitizer, and the excluded cases start or switch the most.
  add_conformance_run(conformance.nvidia.shuffled PERCH_PROFILE=nvidia PERCH_CHECK_ORDERING=1 TSAN_OPTIONS=atexit_sleep_ms=0
                      OPTIONS --seed 2 --exclude */OneAtATime Residency.KernelsThatEachFill* ${tag_cases})
elseif(PERCH_SANITIZERS)
  # Clang turns this check on by default, and it then maps a second stack for every fiber, which is very slow.
  add_conformance_run(conformance.nvidia PERCH_PROFILE=nvidia ASAN_OPTIONS=detect_stack_use_after_return=0
                      OPTIONS --exclude ${tag_cases})
else()
  option(PERCH_TEST_BOTH_PROFILES "Also run the cases under the nvidia profile, as both sanitized presets do" ON)
  if(PERCH_TEST_BOTH_PROFILES)
    add_conformance_run(conformance.nvidia PERCH_PROFILE=nvidia)
  endif()
  add_conformance_run(conformance.amd.shuffled PERCH_PROFILE=amd OPTIONS --seed 1)
endif()

add_executable(perch-test-reference ${here}/tests/ordering.cpp ${here}/tests/reference.cpp)
target_include_directories(perch-test-reference PRIVATE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/conformance)
target_link_libraries(perch-test-reference PRIVATE perch::perch perch-kokkos GTest::gtest_main)
add_test(NAME reference COMMAND perch-test-reference --gtest_brief=1 --gtest_death_test_style=threadsafe)
set(excluded WithThreadSanitizer.*)
if(PERCH_SANITIZERS MATCHES thread)
  set(excluded WithoutThreadSanitizer.*)
endif()
if(PERCH_SANITIZERS)
  string(APPEND excluded :*.Slowly*)
endif()
set_tests_properties(reference PROPERTIES
  ENVIRONMENT "GTEST_FILTER=-${excluded};TSAN_OPTIONS=atexit_sleep_ms=0;ASAN_OPTIONS=detect_stack_use_after_return=0")
