# Adds the reference backend to the library.
set(here ${CMAKE_CURRENT_LIST_DIR})
target_sources(perch PRIVATE
  ${here}/block.cpp
  ${here}/blocking_calls.cpp
  ${here}/driver.cpp
  ${here}/fiber.cpp
  ${here}/host_space.cpp
  ${here}/kernel_launch.cpp
  ${here}/machine.cpp
  ${here}/module_registration.cpp
  ${here}/ordering.cpp
  ${here}/primitives.cpp
  ${here}/wake_word.cpp)
# A sanitized run would spend most of its time switching a block's fibers, all of which are on one OS thread.
# ThreadSanitizer must also not see the order that these files add, because a GPU does not have it.
set(switching ${here}/block.cpp ${here}/fiber.cpp ${here}/ordering.cpp ${here}/primitives.cpp)
set_source_files_properties(${switching} PROPERTIES COMPILE_OPTIONS -fno-sanitize=thread)
if(PERCH_SANITIZERS)
  set_property(SOURCE ${switching} APPEND PROPERTY COMPILE_OPTIONS -O2)
endif()
target_include_directories(perch PUBLIC $<BUILD_INTERFACE:${here}/include>)
target_link_libraries(perch PRIVATE perch-kokkos Boost::context)
set_target_properties(perch PROPERTIES PERCH_KERNEL_LANGUAGE CXX)
