// Declares the sink through which Perch reports what it cannot throw, such as a loss in a destructor.
#pragma once

#include <functional>
#include <string_view>

namespace perch {

/// Takes one report, which starts with "perch: " and has no final newline.
using LogSink = std::function<void(std::string_view)>;

/// Sends every later report of the process to `sink`, and returns the previous sink, which is no longer
/// running. An empty one stands for standard error, which is the default.
///
/// Any thread may call the sink, but only one at a time. The sink must not use Perch, whose locks may be
/// held. If it throws, the report goes to standard error.
LogSink set_log_sink(LogSink sink);

}  // namespace perch
