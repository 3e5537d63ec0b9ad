// The schedules on which a polling host thread goes from spinning to yielding to sleeping.
#pragma once

#include "perch/timeout.hpp"
#include "perch/wait_policy.hpp"

namespace perch::detail {

// Each time counts from when the wait last saw progress. `may_spin` is Tuning::host_spins.
struct Pacing {
  std::chrono::nanoseconds spin_until;
  std::chrono::nanoseconds yield_until;
  int sleep_divisor;  // A sleep lasts the time so far divided by this.
  std::chrono::nanoseconds max_sleep = std::chrono::microseconds(500);

  // This is for the library's own waits, where being a little late costs nothing.
  [[nodiscard]] static constexpr Pacing internal(bool may_spin) {
    return {std::chrono::microseconds(may_spin ? 100 : 0), std::chrono::microseconds(500), 16};
  }

  // Even the shortest sleep lasts over 50 µs, so the adaptive policy stays awake while that would be a large
  // part of the wait. Where the blocks need the host's cores, staying awake would only delay them.
  [[nodiscard]] static constexpr Pacing of(WaitPolicy policy, bool may_spin) {
    if (policy == WaitPolicy::Sleep) return {{}, {}, 16};
    if (policy == WaitPolicy::Spin) return {may_spin ? forever : std::chrono::nanoseconds(), forever, 1};
    if (!may_spin) return internal(false);
    return {std::chrono::microseconds(100), std::chrono::milliseconds(2), 32};
  }

  // A completion queue can wait for hours, so it comes to wake less often. It sleeps this long only if its
  // PollingBudget needs that.
  [[nodiscard]] static constexpr Pacing of_queue(WaitPolicy policy, bool may_spin) {
    Pacing pacing = of(policy, may_spin);
    pacing.max_sleep = std::chrono::milliseconds(20);
    return pacing;
  }
};

}  // namespace perch::detail
