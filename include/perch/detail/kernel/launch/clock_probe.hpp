// The kernel that tells the host what the device's clock reads. abi/clock.hpp has the invariants.
#pragma once

#include "perch/detail/abi/clock.hpp"
#include "perch/device/atomic.hpp"
#include "perch/stream.hpp"

namespace perch::detail {

// This is a template, so that only a file that measures the clock has the kernel.
template <int Unused>
struct ClockProbe {
  ClockExchange* exchange;
  std::uint64_t timeout_ticks;

  static void launch(Stream& stream, ClockExchange& exchange, std::uint64_t timeout_ticks) {
    stream.launch(LaunchConfig{1, 1}, ClockProbe{&exchange, timeout_ticks});
  }

  PERCH_DEVICE void operator()(LaunchContext& thread) const {
    std::uint64_t answered_at = thread.ticks();
    for (std::uint64_t answered = 0; answered < ClockExchange::questions;) {
      const std::uint64_t asked = SystemRef<std::uint64_t>(exchange->asked).load(std::memory_order::acquire);
      const std::uint64_t now = thread.ticks();
      if (asked == answered) {
        if (now - answered_at > timeout_ticks) return;
        continue;
      }
      for (answered_at = now; answered_at == now;) answered_at = thread.ticks();
      SystemRef<std::uint64_t>(exchange->ticks).store(answered_at);
      SystemRef<std::uint64_t>(exchange->answered).store(answered = asked, std::memory_order::release);
    }
  }
};

}  // namespace perch::detail
