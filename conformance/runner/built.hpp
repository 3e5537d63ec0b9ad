// What the build puts into the program, so that it needs no source tree.
#pragma once

#include <string_view>

namespace conformance::built {

extern const std::string_view specification;  // docs/specification.md
extern const std::string_view version;
extern const std::string_view commit;

}  // namespace conformance::built
