# perch::mpi. It is host code, and the same for every backend.
add_library(perch-mpi bridge.cpp control_thread.cpp finalize_hook.cpp handshake.cpp progress_engine.cpp transport.cpp)
add_library(perch::mpi ALIAS perch-mpi)
set_target_properties(perch-mpi PROPERTIES POSITION_INDEPENDENT_CODE ON UNITY_BUILD ON)
target_include_directories(perch-mpi PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(perch-mpi PUBLIC perch::perch MPI::MPI_CXX PRIVATE ${CMAKE_DL_LIBS})
