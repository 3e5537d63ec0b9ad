// Gives an item straight to an idle worker of the same block, at warp scope. Through the queue, every idle
// worker would wake and wait for the lock, and each continuation of a join would start after the one before.
//
// Invariants
//  1. `SchedulerShared::idle_workers` has a bit for each worker that is listed as idle. It changes only under
//     the block's lock. A worker lists itself when it finds no item, unless the block is stopping.
//  2. To hand an item over, a worker writes the receiver's slot, counts the item as running, and clears the
//     receiver's bit with a release.
//  3. A listed worker that finds its bit clear therefore has an item to run. Before it takes any other, or
//     exits, it takes itself off the list under the lock. So no slot is full at the end of an epoch.
#pragma once

#include "perch/detail/kernel/sched/work_queue.hpp"

namespace perch::detail {

// Every lane of a worker makes each call.
template <class Payload>
class HandOff {
 public:
  PERCH_DEVICE HandOff(const LaunchContext& thread, const PriorityDeques<Payload>& deques,
                       std::uint32_t worker)
      : thread_(thread), deques_(deques), worker_(worker) {}

  [[nodiscard]] PERCH_DEVICE WorkEntry<Payload>& own_slot() const { return deques_.hand_off_slot(worker_); }
  [[nodiscard]] PERCH_DEVICE bool is_listed() const {
    return thread_.warp_any((word().load(std::memory_order::acquire) >> worker_ & 1U) != 0);
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t idle_workers() const { return backend::count_bits(word().load()); }

  // The caller holds the lock. This releases too, because a receiver may read this store instead of the
  // giver's.
  PERCH_DEVICE void set_listed(bool is_listed) const {
    const std::uint32_t own = 1U << worker_;
    if (thread_.lane() == 0)
      word().store(is_listed ? word().load() | own : word().load() & ~own, std::memory_order::release);
  }

  // Calls `fill(n, slot)` for the slot of each of `count` idle workers, and starts those. It returns false if
  // there are too few.
  [[nodiscard]] PERCH_DEVICE bool give(std::uint32_t count, const auto& fill) const {
    QueueLock queue(thread_, deques_.shared());
    std::uint32_t idle = word().load();
    const bool has_enough = backend::count_bits(idle) >= count;
    if (has_enough) {
      PERCH_DETAIL_ROLLED
      for (std::uint32_t at = 0; at < count; ++at, idle &= idle - 1)
        fill(at, deques_.hand_off_slot(backend::lowest_bit(idle)));
      queue.summary.count_as_running(count, count);
      thread_.sync_warp();
      if (thread_.lane() == 0) word().store(idle, std::memory_order::release);
    }
    queue.unlock();
    return has_enough;
  }

 private:
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> word() const {
    return BlockRef<std::uint32_t>(deques_.shared().idle_workers);
  }

  const LaunchContext& thread_;
  const PriorityDeques<Payload>& deques_;
  std::uint32_t worker_;
};

}  // namespace perch::detail
