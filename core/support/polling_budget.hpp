// Keeps a thread that polls for a long time to a small share of a core. What one poll costs depends on how
// many places it reads, and on the host: waking from a sleep takes a few microseconds on some, and 70 in some
// virtual machines. So this measures the cost.
#pragma once

#include <ctime>

#include "core/support/stall_timer.hpp"

namespace perch::detail {

[[nodiscard]] inline Clock::duration thread_cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return std::chrono::seconds(used.tv_sec) + std::chrono::nanoseconds(used.tv_nsec);
}

// It belongs to one wait of one thread.
class PollingBudget {
 public:
  // No sleep is cut to less than this.
  static constexpr Clock::duration usual_sleep = std::chrono::milliseconds(2);

  // Returns the shortest sleep, of up to `longest`, with which the thread takes half a percent of a core. The
  // cost is the mean since `longest` was last short, because some hosts count processor time in coarse steps.
  [[nodiscard]] Clock::duration shorten(Clock::duration longest, const auto& read_cpu_time) {
    if (longest <= usual_sleep) {
      polls_ = 0;
      return longest;
    }
    const Clock::duration used = read_cpu_time();
    if (polls_ == 0) used_before_ = used;
    const Clock::duration cost = (used - used_before_) / std::max<std::int64_t>(polls_++, 1);
    return std::clamp(200 * cost, usual_sleep, longest);
  }

 private:
  Clock::duration used_before_{};
  std::int64_t polls_ = 0;
};

}  // namespace perch::detail
