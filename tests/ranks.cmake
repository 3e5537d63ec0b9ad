# Adds the tests that run under mpirun. The variables in open-mpi.env tell Open MPI to allow more ranks than cores, to run
# as any user, and to use only shared memory.
file(STRINGS open-mpi.env on_this_machine)
function(add_ranks_test name)
  add_test(NAME ${name} COMMAND ${ARGN})
  set_tests_properties(${name} PROPERTIES ENVIRONMENT "${on_this_machine}" LABELS device RUN_SERIAL ON)
endfunction()

set(launch ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG})
set(suite $<TARGET_FILE:perch-conformance-mpi>)
add_ranks_test(ranks.2 ${launch} 2 ${suite})
if(PERCH_BACKEND STREQUAL kokkos)
  add_ranks_test(ranks.4 ${launch} 4 env PERCH_PROFILE=amd PERCH_SEED=3 ${suite})
endif()
foreach(case IN ITEMS MpiMustHaveStartedWithThreads ARankThatLosesItsDeviceFailsOpenRequests FinalizeShutsDown)
  add_ranks_test(ranks.${case} ${launch} 2 ${suite} --gtest_filter=OwnMpiInit.${case})
endforeach()
if(TARGET perch-example-wave)
  add_ranks_test(ranks.wave ${CMAKE_CURRENT_SOURCE_DIR}/check-wave-on-ranks $<TARGET_FILE:perch-example-wave> ${launch})
endif()

add_test(NAME ranks.requirements WORKING_DIRECTORY ${PROJECT_SOURCE_DIR} COMMAND bash -c
  [[diff <(grep -o 'MPI-[0-9]*' docs/specification.md | sort -u) <(grep -o 'MPI-[0-9]*' conformance/ranks/cases.cpp | sort -u)]])
