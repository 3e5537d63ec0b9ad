// Declares the export of a Trace as JSON. It is the component perch::chrome_trace, which is linked
// separately.
#pragma once

#include <iosfwd>

#include "perch/trace.hpp"

namespace perch {

/// Writes the trace in Chrome's Trace Event Format, which Perfetto opens. A kernel is a process, and a block,
/// or one of its groups, is a thread. An arrow follows each hop whose cause is known. A byte of a name that
/// is not valid UTF-8 becomes U+FFFD. Times count from the earliest in the trace.
///
/// Throws `Status::InvalidArgument`, having written nothing, if an index in the trace is out of range. The
/// stream's own state tells whether writing failed.
void write_chrome_trace(const Trace& trace, std::ostream& out);

}  // namespace perch
