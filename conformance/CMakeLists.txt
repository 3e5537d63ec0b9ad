# The one suite, for every backend. It sees only the public API. What a backend must supply for it, the foreign
# calls of foreign.hpp, is added by that backend's tests.cmake.
add_executable(perch-conformance main.cpp values.cpp)
target_include_directories(perch-conformance PRIVATE .)
target_link_libraries(perch-conformance PRIVATE GTest::gtest)

# Most of the time for one of these goes on headers, so they are compiled in as few files as there are cores.
set(cases handlers messaging leases lifecycle launches refusals ordering faults atomics streams
          cooperative clusters grid_scope extents graphs k2k k2k_flow k2k_routes scheduler
          scheduler_settings)
cmake_host_system_information(RESULT cores QUERY NUMBER_OF_LOGICAL_CORES)
set(parts "")
foreach(case IN LISTS cases)
  list(FIND cases ${case} index)
  math(EXPR part "${index} % ${cores}")
  list(APPEND parts ${part})
  string(APPEND includes_${part} "#include \"${case}.cpp\"\n")
endforeach()
list(REMOVE_DUPLICATES parts)
foreach(part IN LISTS parts)
  file(CONFIGURE OUTPUT part_${part}.cpp CONTENT "${includes_${part}}")
  perch_kernel_sources(perch-conformance ${CMAKE_CURRENT_BINARY_DIR}/part_${part}.cpp)
endforeach()
