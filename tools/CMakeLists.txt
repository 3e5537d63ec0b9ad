# Builds and installs perch-info.
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)

add_executable(perch-info info.cpp)
target_link_libraries(perch-info PRIVATE perch::perch CLI11::CLI11 fmt::fmt-header-only nlohmann_json::nlohmann_json)
if(PERCH_INSTALL)
  install(TARGETS perch-info)
endif()
