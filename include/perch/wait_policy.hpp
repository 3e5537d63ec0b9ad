// Declares WaitPolicy, which says how a host thread passes the time until a kernel answers.
#pragma once

#include <cstdint>
#include <iosfwd>

namespace perch {

/// How a host thread waits. A kernel cannot wake a thread, so every policy polls memory.
enum class WaitPolicy : std::uint8_t {
  /// It spins for 100 µs and yields until 2 ms. It then sleeps for a 32nd of its wait so far at a time.
  Adaptive,
  Spin,   ///< It never sleeps, so it returns soonest and takes a whole core.
  Sleep,  ///< It sleeps between any two polls, so it is late by at least the system's shortest sleep.
};

/// Prints the name of the policy, as it is spelled in code.
std::ostream& operator<<(std::ostream& out, WaitPolicy policy);

}  // namespace perch
