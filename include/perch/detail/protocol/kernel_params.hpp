// The argument of a resident kernel. The host fills one in for each epoch, with one struct for each feature.
#pragma once

#include "perch/detail/abi/channel_params.hpp"
#include "perch/detail/protocol/block_memory.hpp"
#include "perch/detail/protocol/grid_workspace.hpp"
#include "perch/detail/protocol/k2k_shared.hpp"
#include "perch/detail/protocol/route_table.hpp"
#include "perch/detail/protocol/trace.hpp"
#include "perch/detail/protocol/work_queue.hpp"
#include "perch/scheduler.hpp"

namespace perch::detail::wire {

struct K2kParams {
  std::byte* k2k_statuses;  // Each block's K2kStatus and routing table, in coherent memory.
  std::byte* own_rings;     // Each block's rings from the blocks of its cluster, and then its reply ring.
  std::size_t own_ring_bytes;
  TableLayout layout;
  std::uint32_t table, rings;       // The offsets of the table and of the cluster's rings in shared memory.
  std::uint32_t shared_ring_bytes;  // This is zero if the cluster's rings do not fit there.
  std::uint32_t generation, slot;   // The kernel's own DestinationId.
  PollerLayout poller;
  std::uint32_t pollers;
  RingShape shape;      // Every rx endpoint has this shape, apart from its location.
  std::uint32_t polls;  // The FastLoop reads the clock once in this many polls.
  // Each poller has a buffer in device memory, for a long reply that has no payload slot to go to.
  std::uint32_t reply_buffer_bytes;
  std::byte* reply_buffers;
  std::uint64_t publish_ticks;  // The unit of the times at which a block publishes its progress.
};

// work_queue.hpp describes the memory.
struct SchedulerParams {
  std::byte* regions;  // Each block's device memory.
  std::size_t region_bytes;
  SchedulerGlobal* global;
  std::byte* jobs;                         // job_table.hpp describes these records.
  std::byte* joins;                        // join_table.hpp describes these records.
  std::uint32_t join_mask, join_capacity;  // The mask is one less than their number.
  std::uint64_t offer_ticks;               // How long a RangeOffer stays open.
  std::uint32_t widest_kept;               // A spawned range of more items is offered to all blocks.
  std::uint32_t groups, group_items;  // A block's groups of workers, and the items that each runs at once.
  SchedulerStatus* statuses;
  std::uint64_t publish_ticks;      // How often an idle block reads the doorbell.
  std::uint64_t busy_period_ticks;  // How often a busy kernel with joins does. It is a power of two.
  std::uint64_t poll_ticks, max_backoff_ticks;  // The scheduler warp's pause, and the most that it grows by.
  std::uint32_t sleep_ns;                       // The scheduler warp pauses in sleeps of this length.
  std::uint32_t polls_before_sleep, worker_sleep_ns;  // How an idle worker waits.
  std::uint32_t scheduler_warp;
  std::uint32_t levels;
  std::uint32_t ring_capacity, pool_capacity;  // In entries.
  std::uint32_t pool_stride;     // The entries that the pool has room for, including its reserve.
  std::uint32_t intake_limit;    // In entries, for each level.
  std::uint32_t cache_capacity;  // In entries, for each worker.
  std::uint32_t steal_threshold, share_threshold, max_batch, neighbours;  // As in perch::SchedulerConfig.
  SchedulingStrategy strategy;
};

inline constexpr std::uint64_t unlimited_ticks = std::uint64_t{1} << 62U;

struct KernelParams {
  std::byte* queues;  // Block 0's Doorbell.
  std::byte* checkpoints;
  QueueLayout queue;
  SharedLayout shared;
  std::uint64_t epoch;
  std::uint64_t lease_ticks;
  std::uint64_t overrun_ticks;  // This is the kernel's own lease, which an epoch's may differ from.
  std::uint64_t idle_ticks;     // A block that has been idle for this long ends the epoch.
  std::uint64_t batch_ticks;    // A block works through a backlog for this long before it reports.
  GridWorkspace* workspace;     // These two are for grid scope, and are as in CooperativeParams.
  std::uint64_t coresidency_ticks;
  K2kParams k2k;
  SchedulerParams scheduler;
  ChannelParams channels;
  TraceParams trace;
};

}  // namespace perch::detail::wire
