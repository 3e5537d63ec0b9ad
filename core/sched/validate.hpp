// Checks a kernel's scheduler settings against its handler and the device. This is a pure function.
#pragma once

#include "core/support/checker.hpp"
#include "perch/detail/abi/descriptor.hpp"
#include "perch/detail/protocol/join_table.hpp"
#include "perch/detail/protocol/work_queue.hpp"
#include "perch/launch_options.hpp"

namespace perch::detail {

// The handler and the options must agree on using the scheduler, and each setting must be in range.
inline void validate_scheduler(std::string_view kernel, const LaunchOptions& options,
                               const KernelDescriptor& descriptor, std::size_t warp_size) {
  constexpr std::uint64_t max_pool_capacity = 1U << 28U;
  constexpr std::uint64_t max_poll_interval_ns = 1'000'000;
  const Checker check{kernel};
  const SchedulerWarpConfig& config = options.scheduler;
  if (config.is_enabled() != (descriptor.entry_bytes > 0)) {
    check.refuse(Status::InvalidArgument,
                 config.is_enabled()
                     ? "the scheduler is enabled, but the handler does not declare max_spawns; add "
                       "perch::MaxSpawns{n} to its PERCH_TRAITS, where n may be 0, and accept a WorkItem"
                     : "the handler declares max_spawns or MaxSpawns, but the scheduler is disabled; spawn "
                       "it with_scheduler, and choose the Static strategy if no work should move");
  }
  if (!config.is_enabled()) return;
  if (options.block_size < 2 * warp_size || options.block_size % warp_size != 0) {
    check.refuse(Status::InvalidArgument, "block_size is ", options.block_size,
                 ", but must be whole warps of ", warp_size, ", and at least ", 2 * warp_size,
                 ": a scheduler warp and a worker warp");
  }
  const SchedulerConfig& policy = config.scheduler;
  check.range("scheduler_warp_id", config.scheduler_warp_id, 0, options.block_size / warp_size - 1,
              ", a warp of the block");
  check.range("strategy", static_cast<std::size_t>(policy.strategy), 0,
              static_cast<std::size_t>(SchedulingStrategy::Hybrid));
  check.range("priority_levels", policy.priority_levels, 1, wire::max_levels);
  if (descriptor.work_order == WorkOrder::LowestKeyFirst)
    check.range("priority_levels", policy.priority_levels, 1, 1,
                " with LowestKeyFirst; make the priority part of the key");
  check.range("work_queue_capacity", config.work_queue_capacity, policy.priority_levels, wire::max_capacity,
              " entries, at least one for each level");
  check.power_of_two("work_queue_capacity", config.work_queue_capacity);
  check.range("pool_capacity", config.pool_capacity, 0, max_pool_capacity, " entries");
  check.range("join_capacity", config.join_capacity, 1, wire::max_join_capacity, " joins");
  if (!descriptor.has_joins && config.join_capacity != SchedulerWarpConfig().join_capacity) {
    check.refuse(
        Status::InvalidArgument,
        "join_capacity is set, but the handler opens no joins; add perch::Joins{} to its PERCH_TRAITS");
  }
  check.range("poll_interval_ns", config.poll_interval_ns, 0, max_poll_interval_ns);
  check.range("steal_threshold", policy.steal_threshold, 1, wire::max_capacity, " items");
  check.range("share_threshold", policy.share_threshold, 0, wire::max_capacity, " items");
  check.range("max_steal_batch", policy.max_steal_batch, 1, wire::max_batch, " entries");
  check.range("steal_neighborhood", policy.steal_neighborhood, 1, wire::max_neighbours, " blocks");
}

}  // namespace perch::detail
