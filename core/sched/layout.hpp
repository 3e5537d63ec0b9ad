// Lays out the memory of a scheduled kernel. These are pure functions of options that have been validated.
#pragma once

#include "core/kernel/layout.hpp"
#include "perch/detail/meta/work_types.hpp"
#include "perch/detail/protocol/job_table.hpp"
#include "perch/detail/protocol/join_table.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/work_queue.hpp"

namespace perch::detail {

// The entries in a block's shared memory.
struct SharedEntries {
  std::size_t ring;
  std::size_t cached;  // The entries that a warp cache holds for each thread.
};

// Cached work runs newest first and is not distributed, so a kernel that needs another order, or RoundRobin,
// has no cache. A kernel with several levels is only promised an equal ring for each. If it needs much shared
// memory, it gets no more than those would take, so that it still fits wherever they would.
inline SharedEntries shared_entries(const KernelDescriptor& descriptor, const LaunchOptions& options) {
  constexpr std::size_t plentiful_bytes = 32 * std::size_t{1024};
  const SchedulerConfig& config = options.scheduler.scheduler;
  const bool has_cache =
      can_cache(descriptor.scope, descriptor.max_spawns, descriptor.max_sends, descriptor.work_order) &&
      config.strategy != SchedulingStrategy::RoundRobin;
  const SharedEntries wanted{options.scheduler.work_queue_capacity, has_cache ? 3U : 0U};
  const std::size_t bytes =
      (wanted.ring + wanted.cached * options.block_size) * wire::entry_stride(descriptor.entry_bytes) +
      descriptor.state_bytes + options.shared_memory_size;
  const std::size_t levels = config.priority_levels;
  if (levels == 1 || bytes <= plentiful_bytes) return wanted;
  const std::size_t promised = levels * std::bit_floor(wanted.ring / levels);
  const std::size_t cached = 4 * wanted.cached * options.block_size <= 3 * promised ? wanted.cached : 0;
  return {std::bit_floor(promised - cached * options.block_size), cached};
}

inline wire::SchedulerLayout region_layout(const KernelDescriptor& descriptor, const LaunchOptions& options) {
  return {wire::entry_stride(descriptor.entry_bytes), narrow(shared_entries(descriptor, options).ring)};
}

// Returns the shared memory that a block's ring takes, with its warp caches or hand-off slots.
inline std::size_t shared_bytes_for_scheduler(const KernelDescriptor& descriptor,
                                              const LaunchOptions& options) {
  const wire::SchedulerLayout region = region_layout(descriptor, options);
  constexpr std::size_t narrowest_warp = 32;
  const bool hands_off = can_hand_off(descriptor.scope, descriptor.has_joins, descriptor.max_sends,
                                      options.scheduler.scheduler.priority_levels > 1);
  const std::size_t entries = hands_off ? options.block_size / narrowest_warp
                                        : shared_entries(descriptor, options).cached * options.block_size;
  return region.pool() + entries * region.stride;
}

// Returns the records in the table of joins. It stays half empty, apart from what running handlers may open.
inline std::size_t join_records(const KernelDescriptor& descriptor, const LaunchOptions& options) {
  if (!descriptor.has_joins) return 0;
  return std::bit_ceil(2 * options.scheduler.join_capacity +
                       options.grid_size * options.block_size * descriptor.max_spawns);
}
inline std::size_t join_record_bytes(const KernelDescriptor& descriptor) {
  return sizeof(wire::JoinHeader) + wire::entry_stride(descriptor.entry_bytes);
}

inline std::size_t job_table_bytes(const KernelDescriptor& descriptor, const LaunchOptions& options) {
  return descriptor.has_jobs ? options.grid_size * wire::jobs_per_block * sizeof(wire::JobRecord) : 0;
}

// Returns all the device memory: the SchedulerGlobal, each block's region, and the tables of jobs and joins.
inline std::size_t scheduler_bytes(const KernelDescriptor& descriptor, const LaunchOptions& options,
                                   const wire::SchedulerParams& params) {
  return sizeof(wire::SchedulerGlobal) + options.grid_size * params.region_bytes +
         job_table_bytes(descriptor, options) +
         join_records(descriptor, options) * join_record_bytes(descriptor);
}

// Returns the widest range that a worker does not offer to all blocks. An offer is a form of stealing, and
// has no priority. A range that one block can start at once gains nothing from it.
inline std::uint32_t widest_kept(const wire::SchedulerParams& params, std::size_t blocks) {
  using enum SchedulingStrategy;
  const bool steals =
      params.strategy == WorkStealing || params.strategy == Priority || params.strategy == Hybrid;
  if (!steals || params.levels > 1 || blocks == 1 || blocks > wire::Announcement::most_blocks) return ~0U;
  return greatest(params.groups * params.group_items, params.steal_threshold);
}

// Fills in all but the addresses and the timing.
inline wire::SchedulerParams lay_out_scheduler(const KernelDescriptor& descriptor,
                                               const LaunchOptions& options, std::size_t warp_size) {
  const SchedulerWarpConfig& config = options.scheduler;
  const wire::SchedulerLayout region = region_layout(descriptor, options);
  const std::size_t levels = config.scheduler.priority_levels;
  // The ring holds one level, so the pool must be able to stand in for it.
  const std::size_t pool = config.pool_capacity + (levels > 1 ? config.work_queue_capacity : 0);
  const std::size_t cached = shared_entries(descriptor, options).cached;
  wire::SchedulerParams params{};
  params.scheduler_warp = narrow(config.scheduler_warp_id);
  params.levels = narrow(levels);
  params.ring_capacity = region.ring_capacity;
  params.intake_limit = narrow(((config.work_queue_capacity + config.pool_capacity) / levels + 1) / 2);
  // When an epoch ends, the workers put back the items that they hold. That must not count as an overflow.
  params.pool_capacity = narrow(pool + (descriptor.max_spawns > 0 ? options.block_size * (1 + cached) : 0));
  // The reserve is for what the workers may still spawn, and for one batch that the scheduler warp takes in.
  const std::size_t reserve = options.block_size * (descriptor.max_spawns + cached) + warp_size;
  // Each level can have a page at both ends that is partly empty.
  const std::size_t pages = div_ceil(params.pool_capacity + reserve, wire::page_entries) + 2 * levels;
  params.pool_stride = narrow(pages * wire::page_entries);
  params.cache_capacity = narrow(cached * warp_size);
  const std::size_t pool_bytes =
      std::size_t{params.pool_stride} * region.stride + (levels > 1 ? pages * sizeof(wire::PageRow) : 0);
  params.region_bytes =
      wire::round_up(region.saved_shared() + region.pool() + pool_bytes, sizeof(wire::TransferSlot));
  params.steal_threshold = narrow(config.scheduler.steal_threshold);
  params.share_threshold = narrow(config.scheduler.share_threshold);
  params.max_batch = std::min(narrow(config.scheduler.max_steal_batch), params.intake_limit);
  params.neighbours = narrow(config.scheduler.steal_neighborhood);
  params.strategy = config.scheduler.strategy;
  params.groups = narrow(descriptor.scope == Scope::Block ? 1 : options.block_size / warp_size - 1);
  params.group_items = narrow(descriptor.scope == Scope::Thread ? warp_size : 1);
  params.widest_kept = widest_kept(params, options.grid_size);
  params.join_capacity = narrow(config.join_capacity);
  params.join_mask = narrow(join_records(descriptor, options) - 1);
  return params;
}

}  // namespace perch::detail
