// Writes reports to the application's sink. Nothing else in the library prints.
#pragma once

#include "core/support/error.hpp"

namespace perch::detail {

// The line already starts with "perch: ", as the message of an Error does.
void report_line(std::string_view line) noexcept;

template <class... Parts>
[[gnu::cold]] void report(const Parts&... parts) {
  report_line(concat("perch: ", parts...));
}

}  // namespace perch::detail
