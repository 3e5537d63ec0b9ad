// Declares DeviceClock, which converts between the host's clock and a device's.
#pragma once

#include <chrono>
#include <cstdint>

#include "perch/detail/abi/clock.hpp"
#include "perch/device.hpp"

namespace perch {

/// One measurement of how `LaunchContext::ticks` relates to `std::chrono::steady_clock`. It is a plain value.
/// The two clocks drift apart, so measure again when `max_error` has grown too large.
class DeviceClock {
 public:
  /// Runs a short kernel of one thread, and waits for it. This is a launch, so its file needs the device
  /// compiler.
  template <int = 0>
  [[nodiscard]] static DeviceClock measure(const Device& device);

  /// The device's clock at that time on the host. A time outside the clock's range gives its nearest end.
  [[nodiscard]] std::uint64_t to_ticks(std::chrono::steady_clock::time_point time) const;
  /// The time on the host at which the device's clock has that value. It saturates too.
  [[nodiscard]] std::chrono::steady_clock::time_point to_time(std::uint64_t ticks) const;
  /// The most by which a conversion of that time is wrong. It is the error of the measurement, and 500 parts
  /// in a million of the time between the two, which is the most by which Linux corrects its clock's rate.
  [[nodiscard]] std::chrono::nanoseconds max_error(std::chrono::steady_clock::time_point time) const;

 private:
  explicit DeviceClock(const detail::ClockSample& sample) : sample_(sample) {}

  detail::ClockSample sample_;
};

}  // namespace perch

#if PERCH_COMPILING_KERNELS
#include "perch/detail/kernel/launch/clock_probe.hpp"

/// @cond
template <int Unused>
perch::DeviceClock perch::DeviceClock::measure(const Device& device) {
  return DeviceClock(detail::sample_clock(device, &detail::ClockProbe<Unused>::launch));
}
/// @endcond
#endif
