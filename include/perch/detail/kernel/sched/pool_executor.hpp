// The executor of a kernel with the scheduler. One warp takes messages in and balances the load, and the
// others run the handlers. They meet again only at the end of the epoch.
#pragma once

#include "perch/detail/kernel/sched/scheduler_warp.hpp"
#include "perch/detail/kernel/sched/worker.hpp"

namespace perch::detail {

// Every thread of the block makes each call.
template <class Handler>
class PoolExecutor {
 public:
  PERCH_DEVICE explicit PoolExecutor(const Block<Handler>& block)
      : block_(block), deques_(block.params.scheduler, block.uniform_base + block.params.shared.work) {}

  // A barrier must separate this from `run`.
  PERCH_DEVICE void restore() const { deques_.restore(block_.threads()); }

  PERCH_DEVICE void run(const Lease& lease, RingCursor& cursor) const {
    const LaunchContext& thread = block_.thread;
    constexpr bool sends = SendCredit<Handler>::is_needed;
    const bool is_scheduler = uniform(thread, thread.warp_rank()) == deques_.params().scheduler_warp;
    if constexpr (sends) {
      if (is_scheduler) SchedulerWarp<Handler>(block_, deques_).begin_sends();
      thread.sync_block();
    }
    if (is_scheduler)
      SchedulerWarp<Handler>(block_, deques_).run(lease.ends_at());
    else if (!HasKeys<Handler> && deques_.params().levels > 1)
      Worker<Handler, !HasKeys<Handler>>(block_, deques_).run();
    else
      Worker<Handler, false>(block_, deques_).run();
    thread.sync_block();
    if constexpr (sends) {
      if (is_scheduler) SchedulerWarp<Handler>(block_, deques_).end_sends();
    }
    if (thread.thread_rank() == 0) SchedulerWarp<Handler>(block_, deques_).end_epoch();
    thread.sync_block();
    deques_.save(block_.threads());
    cursor = {block_.checkpoint().next, block_.checkpoint().slot};
  }

 private:
  const Block<Handler>& block_;
  PriorityDeques<WorkPayload<Handler>> deques_;
};

}  // namespace perch::detail
