// Keeps the application's sink, and passes reports to it.
#include "core/support/log.hpp"

#include <iostream>

#include "core/support/no_destructor.hpp"
#include "perch/log.hpp"

namespace perch {
namespace {

struct Log {
  std::mutex mutex;  // This is held while the sink runs.
  LogSink sink;
};

bool try_sink(std::string_view line) noexcept try {
  if (detail::is_forked_child) return false;
  Log& log = detail::no_destructor<Log>();
  const std::scoped_lock lock(log.mutex);
  if (log.sink) log.sink(line);
  return static_cast<bool>(log.sink);
} catch (...) {
  return false;
}

}  // namespace

LogSink set_log_sink(LogSink sink) {
  detail::require_not_forked();
  Log& log = detail::no_destructor<Log>();
  const std::scoped_lock lock(log.mutex);
  return std::exchange(log.sink, std::move(sink));
}

void detail::report_line(std::string_view line) noexcept {
  if (try_sink(line)) return;
  // A kernel may be spawned in a static initialiser, before the standard streams have been constructed.
  const std::ios_base::Init streams;
  std::cerr << concat(line, '\n');
}

}  // namespace perch
