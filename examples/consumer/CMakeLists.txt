# An application outside Perch's tree. It uses an installed Perch, or with -DPERCH_GIT_URL=... builds its own.
cmake_minimum_required(VERSION 3.25)
project(consumer LANGUAGES CXX)

if(PERCH_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(perch GIT_REPOSITORY ${PERCH_GIT_URL} GIT_TAG origin/HEAD)
  FetchContent_MakeAvailable(perch)
else()
  find_package(perch REQUIRED)
endif()

# It is shared with -DBUILD_SHARED_LIBS=ON, which needs a shared Perch.
add_library(counter)
perch_kernel_sources(counter counter.cpp)

add_executable(consumer main.cpp)
perch_kernel_sources(consumer squares.cpp)
target_link_libraries(consumer PRIVATE counter)
