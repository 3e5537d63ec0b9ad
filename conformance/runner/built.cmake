# A script that writes the definitions of built.hpp to `output`. It runs at every build, and leaves the file alone if
# nothing has changed.
file(READ ${source}/docs/specification.md specification)
execute_process(COMMAND git --git-dir=${source}/.git --work-tree=${source} describe --always --dirty --abbrev=12 --exclude=*
                OUTPUT_VARIABLE commit OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
if(NOT commit)
  set(commit unknown)
endif()
file(CONFIGURE OUTPUT ${output} @ONLY CONTENT [[
#include "runner/built.hpp"

const std::string_view conformance::built::specification = R"page(@specification@)page";
const std::string_view conformance::built::version = "@version@";
const std::string_view conformance::built::commit = "@commit@";
]])
