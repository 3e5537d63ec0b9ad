// Prints what perch/detail/meta/slips.hpp has found in a kernel's type.
#include "perch/detail/meta/slips.hpp"

#include "core/support/log.hpp"

namespace perch::detail {

void print_slip(std::string_view type, std::string_view member) {
  report("'", type, "' has ", member,
         ", which Perch ignores; declare the trait with PERCH_TRAITS, or rename the member");
}

}  // namespace perch::detail
