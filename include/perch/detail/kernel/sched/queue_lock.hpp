// The lock that guards a block's queue of work. It is a ticket lock, so warps get it in the order in which
// they asked.
//
// Invariants
//  1. The low half of the word counts the warps that hold the lock or wait for it, and the high half is the
//     ticket that is being served. A warp's ticket is the sum of the two when it arrives, so one atomic both
//     draws the ticket and takes a lock that is free. Unlocking releases, and the next holder acquires.
//  2. Lane 0 acts for its warp, and a warp barrier on each side extends the order to the other lanes.
#pragma once

#include "perch/detail/kernel/codegen.hpp"
#include "perch/detail/protocol/work_queue.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

// Holds the lock from construction until `unlock`, and works on register copies of what it guards. Every lane
// of the warp makes each call.
class QueueLock {
 public:
  PERCH_DEVICE QueueLock(const LaunchContext& thread, wire::SchedulerShared& shared)
      : thread_(thread), shared_(shared) {
    const bool is_lane_0 = thread.lane() == 0;
    std::uint32_t found = 0;
    if (is_lane_0) found = word().fetch_add(1, std::memory_order::acquire);
    const std::uint32_t ticket = found + found * one_served;
    // The whole warp spins. If lane 0 spun alone, the warp would reconverge slowly on NVIDIA GPUs.
    while (thread.warp_any((found ^ ticket) >= one_served)) {
      if (is_lane_0) found = BlockRef<std::uint32_t>(shared.lock).load(std::memory_order::acquire);
    }
    thread.sync_warp();
    summary = std::bit_cast<wire::QueueSummary>(shared.summary);
    waiting = shared.waiting;
  }
  QueueLock(const QueueLock&) = delete;
  QueueLock& operator=(const QueueLock&) = delete;
  ~QueueLock() = default;

  // The destructor cannot do this, because the reference backend ends a faulted kernel by unwinding its
  // threads, and a barrier must not run then.
  PERCH_DEVICE void unlock() const {
    unlock_after([] {});
  }

  // These are copies of the fields of SchedulerShared, which `unlock` writes back.
  wire::QueueSummary summary{};
  std::uint64_t waiting = 0;

 protected:
  // Lane 0 calls `write_back` once the other lanes have finished with the queue.
  PERCH_DEVICE void unlock_after(const auto& write_back) const {
    thread_.sync_warp();
    if (thread_.lane() == 0) {
      write_back();
      BlockRef<std::uint64_t>(shared_.waiting).store(waiting);
      BlockRef<std::uint64_t>(shared_.summary).store(std::bit_cast<std::uint64_t>(summary));
      word().fetch_add(one_served - 1, std::memory_order::release);
    }
    thread_.sync_warp();
  }

  const LaunchContext& thread_;
  wire::SchedulerShared& shared_;

 private:
  static constexpr std::uint32_t one_served = 1U << 16U;

  // A resident block has one dimension, so this index is a zero that costs no shuffle.
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> word() const {
    return BlockRef<std::uint32_t>(
        NoAggregation{static_cast<std::uint32_t>(backend::thread_idx().y)}(shared_.lock));
  }
};

}  // namespace perch::detail
