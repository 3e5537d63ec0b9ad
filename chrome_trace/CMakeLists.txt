# perch::chrome_trace. It is host code, and the same for every backend. Its JSON library is only headers, so an
# application that links to it does not need that.
add_library(perch-chrome-trace chrome_trace.cpp)
add_library(perch::chrome_trace ALIAS perch-chrome-trace)
set_target_properties(perch-chrome-trace PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_link_libraries(perch-chrome-trace PUBLIC perch::perch PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)
