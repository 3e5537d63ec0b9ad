// Runs this program again, under a watchdog.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace conformance::runner {

using Seconds = std::chrono::duration<double>;
using Environment = std::map<std::string, std::string>;

struct Ending {
  enum class Kind : std::uint8_t { Exited, Signalled, TimedOut, Interrupted };

  Kind kind = Kind::Exited;
  int code = 0;          // The exit status, or the signal.
  std::string output{};  // The end of its standard output and error.
  std::string answer{};  // What it passed to `answer_parent`.
  Seconds length{};
};

// The child has this process's environment, and those variables. Whatever it started ends with it.
[[nodiscard]] Ending run_self(const std::vector<std::string>& arguments, const Environment& variables,
                              Seconds limit);
void answer_parent(std::string_view answer);

[[nodiscard]] std::string own_path();

// From here on, SIGINT and SIGTERM end the child at hand and any later one, and leave this process running.
void catch_interrupts();

}  // namespace conformance::runner
