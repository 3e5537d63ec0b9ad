// Decides when a scheduler warp reads its doorbell. Each read stalls that warp for over a microsecond, so a
// busy block reads less often than an idle one.
//
// A read across the bus also holds up the fences of nearby multiprocessors, and every arrival at a join has a
// fence. So with joins, a block counts as busy while any other is. All then read at the same times, and one
// that is running items first waits a while for a gap between them.
#pragma once

#include "perch/detail/kernel/codegen.hpp"
#include "perch/detail/kernel/sched/deques.hpp"
#include "perch/detail/meta/work_types.hpp"

namespace perch::detail {

// A busy block reads its doorbell, and reports its progress, this many times less often than an idle one.
inline constexpr std::uint64_t busy_scheduler_intervals = 8;

// Every lane of the scheduler warp makes each call.
template <class Handler>
class DoorbellSchedule {
  using Deques = PriorityDeques<WorkPayload<Handler>>;

 public:
  // This starts a round, so that its load overlaps the Balancer's.
  PERCH_DEVICE void load_counts(const Deques& deques) {
    if constexpr (HasJoins<Handler>) counts_ = {AtomicRef(deques.params().global->counts).load()};
  }

  // If this returns true, the caller reads the doorbell.
  [[nodiscard]] PERCH_DEVICE bool take_turn(const LaunchContext& thread, const Deques& deques,
                                            std::uint64_t now, bool is_active) {
    if (now < earliest_) return false;
    const wire::SchedulerParams& params = deques.params();
    if constexpr (HasJoins<Handler>) {
      const std::uint64_t delay = deques.summary().running > 0 ? params.busy_period_ticks / 2 : 0;
      const std::uint64_t period_began = (now - delay) & ~(params.busy_period_ticks - 1);
      if (thread.warp_any(counts_.active() > 0 && period_began < earliest_)) return false;
    }
    earliest_ = now + (is_active && !HasJoins<Handler> ? busy_scheduler_intervals : 1) * params.publish_ticks;
    return true;
  }

  // More messages are likely after one has been taken in.
  PERCH_DEVICE void read_again_at_once() { earliest_ = 0; }

 private:
  std::uint64_t earliest_ = 0;
  wire::SchedulerCounts counts_{};
};

}  // namespace perch::detail
