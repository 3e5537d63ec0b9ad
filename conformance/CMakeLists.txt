# Builds the conformance suite, which is the same for every backend and uses only the public API. Each backend's
# tests.cmake adds its implementation of foreign.hpp.
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

set(build_info ${CMAKE_CURRENT_BINARY_DIR}/build_info.cpp)
add_custom_target(perch-conformance-built BYPRODUCTS ${build_info}
  COMMAND ${CMAKE_COMMAND} -Dsource=${PROJECT_SOURCE_DIR} -Dversion=${PROJECT_VERSION} -Doutput=${build_info}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/runner/build_info.cmake)

set(runner runner/case_result.cpp runner/catalogue.cpp runner/main.cpp runner/process.cpp runner/report.cpp)
add_library(perch-conformance-runner STATIC ${runner} ${build_info})
set_source_files_properties(${runner} PROPERTIES UNITY_GROUP runner)
set_target_properties(perch-conformance-runner PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
# The runner only waits for other processes, and it is far slower to compile when optimised or instrumented.
target_compile_options(perch-conformance-runner PRIVATE -O0 -fno-sanitize=all)
target_include_directories(perch-conformance-runner PUBLIC . PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-conformance-runner PUBLIC perch::perch GTest::gtest
                      PRIVATE CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)

string(LENGTH "${PERCH_SANITIZERS}" sanitized)  # A generator expression cannot take the list, which has commas.
add_executable(perch-conformance preemption.cpp)
target_link_options(perch-conformance PRIVATE LINKER:--wrap=pthread_mutex_lock)
target_compile_definitions(perch-conformance PRIVATE PERCH_CONFORMANCE_SHARED=$<BOOL:${BUILD_SHARED_LIBS}>
                                                     PERCH_CONFORMANCE_SANITIZED=$<BOOL:${sanitized}>)
target_link_libraries(perch-conformance PRIVATE perch-conformance-runner)
target_include_directories(perch-conformance PRIVATE devices)
install(TARGETS perch-conformance COMPONENT conformance)

# Most of a case file's compile time goes on headers and handlers. The files are therefore combined into one translation
# unit for each core, and files that share handlers stay in the same unit.
set(groups k2k+k2k_flow+k2k_routes+multi_gpu+interop+sharing+accounting+traits+waits+k2k_resources+k2k_grid+k2k_calls+k2k_replies+completion+server_calls+server_call_model+tracing+scheduler_sends+turns+devices/cases
           scheduler+scheduler_settings+scheduler_order+scheduler_joins+scheduler_mixed+epochs handlers messaging+leases+lifecycle+refusals+faults+process+frees+model
           launches+atomics+streams+litmus grid_scope extents+graphs+borrowed_streams+stream_buffers+launch_overlap
           clusters+cooperative+channels
           ordering soak loops+arrays+block_order+numbers)
set(PERCH_CONFORMANCE_FILES "" CACHE STRING "If set, the only files under conformance/ whose cases perch-conformance has")
if(PERCH_CONFORMANCE_FILES)
  set(groups "")
  perch_kernel_sources(perch-conformance ${PERCH_CONFORMANCE_FILES})
else()
  target_sources(perch-conformance PRIVATE values.cpp)
endif()
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
set(PERCH_CONFORMANCE_UNITS ${cores} CACHE STRING "The most translation units into which the case files are combined")
set(parts "")
foreach(group IN LISTS groups)
  list(FIND groups ${group} index)
  math(EXPR part "${index} % ${PERCH_CONFORMANCE_UNITS}")
  # A minimal build keeps the cases that use the most of the vendor's instructions.
  if(PERCH_MINIMAL_BUILD AND NOT group MATCHES "atomics|cooperative")
    set(part left_out)
  endif()
  list(APPEND parts ${part})
  string(REGEX REPLACE "([a-z0-9_/]+)\\+?" "#include \"\\1.cpp\"\n" includes ${group})
  string(APPEND includes_${part} "${includes}")
endforeach()
list(REMOVE_DUPLICATES parts)
foreach(part IN LISTS parts)
  file(CONFIGURE OUTPUT part_${part}.cpp CONTENT "${includes_${part}}")
  set(target perch-conformance)
  if(part STREQUAL left_out)
    set(target perch-conformance-left-out)
    add_library(${target} OBJECT EXCLUDE_FROM_ALL)
    target_compile_definitions(${target} PRIVATE $<TARGET_PROPERTY:perch-conformance,COMPILE_DEFINITIONS>)
    target_include_directories(${target} PRIVATE $<TARGET_PROPERTY:perch-conformance,INCLUDE_DIRECTORIES>)
    target_link_libraries(${target} PRIVATE perch-conformance-runner)
  endif()
  perch_kernel_sources(${target} ${CMAKE_CURRENT_BINARY_DIR}/part_${part}.cpp)
endforeach()

if(TARGET perch::mpi)
  add_executable(perch-conformance-mpi ranks/main.cpp ranks/other_build.cpp)
  perch_kernel_sources(perch-conformance-mpi ranks/cases.cpp)
  target_include_directories(perch-conformance-mpi PRIVATE . ranks)
  target_link_libraries(perch-conformance-mpi PRIVATE perch::mpi GTest::gtest)
endif()
