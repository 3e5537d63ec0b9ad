# A Kokkos application that uses an installed Perch. It builds against whichever Kokkos CMake finds.
cmake_minimum_required(VERSION 3.25)
project(kokkos-app LANGUAGES CXX)
set(CMAKE_CXX_EXTENSIONS OFF)

find_package(perch REQUIRED)
find_package(Kokkos REQUIRED)

add_executable(kokkos-app)
perch_kernel_sources(kokkos-app main.cpp)
if(Kokkos_INCLUDE_DIRS MATCHES trilinos)
  # Debian 12's Kokkos has no working Kokkos::kokkos target.
  target_include_directories(kokkos-app SYSTEM PRIVATE ${Kokkos_INCLUDE_DIRS})
  target_link_libraries(kokkos-app PRIVATE ${Kokkos_LIBRARIES})
else()
  target_link_libraries(kokkos-app PRIVATE Kokkos::kokkos)
endif()
