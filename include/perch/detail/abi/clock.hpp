// Declares how the library reads a device's clock. It has no kernels of its own, so its caller supplies one.
//
// Invariants of ClockExchange
//  1. The host writes `asked`, and the kernel writes the other two words.
//  2. The kernel reads a new value of `asked`, waits until its clock advances, stores the clock in `ticks`,
//     and releases that value in `answered`. So the clock took that value between the host's question and its
//     sight of the answer, however coarse the clock is.
#pragma once

#include <chrono>
#include <cstdint>

namespace perch {
class Device;
class Stream;
}  // namespace perch

namespace perch::detail {

struct ClockExchange {
  static constexpr std::uint64_t questions = 32;

  alignas(128) std::uint64_t asked;
  alignas(128) std::uint64_t answered;
  std::uint64_t ticks;
};

// The device's clock took the value `ticks` within `error` of `time`.
struct ClockSample {
  std::chrono::steady_clock::time_point time;
  std::uint64_t ticks = 0;
  std::uint64_t ticks_per_second = 0;
  std::chrono::nanoseconds error{};

  [[nodiscard]] std::chrono::steady_clock::time_point to_time(std::uint64_t other_ticks) const;
};

template <int Unused>
struct ClockProbe;

// Launches a kernel that answers until the last question, or until none has come for `timeout_ticks`.
using LaunchClockProbe = void (*)(Stream& stream, ClockExchange& exchange, std::uint64_t timeout_ticks);

[[nodiscard]] ClockSample sample_clock(const Device& device, LaunchClockProbe launch);

}  // namespace perch::detail
