// The reference uses the portable form of all the arithmetic that docs/porting.md lists.
#pragma once

#include "perch/backend/macros.hpp"

namespace perch::detail::backend {

struct MathInstructions {};

}  // namespace perch::detail::backend
