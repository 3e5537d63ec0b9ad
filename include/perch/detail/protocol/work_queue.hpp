// The memory in which a scheduled kernel keeps its work, and the rules by which warps and blocks use it.
// docs/architecture.md has a picture.
//
// A block has a deque for each priority level. The newest entries of one level, the most urgent that was
// pushed to, are in a ring in shared memory. All others are in the pool, in device memory, whose pages the
// levels share. Work moves between blocks one batch at a time, through the
// receiver's TransferSlot. Termination is detected by counting the blocks and batches that are active.
//
// Invariants
//  1. Only a block's own warps touch its deques, each while it holds the block's lock, which lane 0 takes for
//     the warp. A warp that holds the lock runs no handler, and waits for no other block and not for the
//     host.
//  2. Once a pool is past its capacity, nothing is popped or taken in, and each worker runs at most one more
//     batch. Each pool has spare room for all that those may spawn, so nothing is ever dropped. An item from
//     outside the block waits where it is while its level has half of an equal share, so only spawning can
//     exhaust a pool.
//  3. A sender claims a free TransferSlot by compare-exchange, writes the batch, and releases `state` as
//     full. The owner acquires that, and releases it as free once it has the batch. Nobody waits at either
//     step, and a block whose epoch ends finds the batch in its next epoch.
//  4. The active count covers the full TransferSlots, and the blocks that may have an item waiting or
//     running. A block increments it before any other block can know of its work, unless the owner of a
//     RangeOffer still covers that work. It decrements it, with a release, after that work. At zero,
//     therefore, all the work that was taken in earlier has run.
//  5. A block releases `taken` before it tells a sender that it has the item. It copies `taken` to `finished`
//     only after it has seen the active count at zero. A host that finds every sender's items gone, and then
//     the two equal in every block, therefore knows that those items have run, with all that they spawned.
#pragma once

#include <array>
#include <bit>
#include <cstddef>

#include "perch/detail/abi/limits.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_levels = 16;
inline constexpr std::uint32_t max_batch = 32;
inline constexpr std::uint32_t max_neighbours = 32;
// A range of up to this many items is queued as an entry for each.
inline constexpr std::uint32_t longest_expanded = 8;
inline constexpr std::uint32_t page_entries = 64;

// One row of each level's page table, and of the stack of free pages. kernel/sched/pool_pages.hpp has the
// invariants.
struct PageRow {
  std::array<std::uint32_t, max_levels> of_level;
  std::uint32_t free;
};

// Returns the distance between entries. An entry is a WorkItem without its priority, which its level implies.
constexpr std::uint32_t entry_stride(std::uint32_t entry_bytes) {
  return round_up(entry_bytes, max_alignment);
}

// These convert between a priority and a level. Level 0 has the highest priority.
constexpr std::uint32_t level_of(std::uint32_t priority, std::uint32_t levels) {
  return priority < levels ? levels - 1 - priority : 0;
}
constexpr std::uint8_t priority_of(std::uint32_t level, std::uint32_t levels) {
  return static_cast<std::uint8_t>(levels - 1 - level);
}

struct alignas(max_alignment) Deque {
  std::uint32_t bottom, top;          // Positions in the shared-memory ring. The top is the newest.
  std::uint32_t pool_bottom, pooled;  // The index of the pool's oldest entry, and how many it holds.

  [[nodiscard]] constexpr std::uint32_t in_shared() const { return top - bottom; }
  // Returns the index of the entry at `distance` from the oldest, in a pool with room for `places`.
  [[nodiscard]] constexpr std::uint32_t in_pool(std::uint32_t distance, std::uint32_t places) const {
    return pool_bottom + distance < places ? pool_bottom + distance : pool_bottom + distance - places;
  }
};

// Everything that a warp needs to know without the lock. It fits one atomic word.
struct QueueSummary {
  static constexpr std::uint8_t lease_is_over = 1;
  static constexpr std::uint8_t failed = 2;

  std::uint16_t nonempty;   // A bit for each level that has an entry.
  std::uint8_t stops;       // The reasons above for which workers must stop.
  std::uint8_t ring_level;  // No other level has entries in shared memory.
  std::uint16_t running;    // The items that worker groups last took from the queue, claimed or were handed.
  std::uint16_t busy;       // The groups that took any. Such a group may have more in its warp cache.

  constexpr void count_as_running(std::uint32_t items, std::uint32_t groups) {
    running = static_cast<std::uint16_t>(running + items);
    busy = static_cast<std::uint16_t>(busy + groups);
  }

  [[nodiscard]] constexpr bool is_idle() const { return nonempty == 0 && running == 0; }
  // This is one test of the first word, because the hot loop makes it.
  [[nodiscard]] constexpr bool has_stop_or_level_before(std::uint32_t level) const {
    const QueueSummary mask{static_cast<std::uint16_t>((1U << level) - 1), 0xff, 0, 0, 0};
    return (std::bit_cast<std::uint64_t>(*this) & std::bit_cast<std::uint64_t>(mask)) != 0;
  }
};

// Why a block has stopped for good. It stores no code for an exhausted pool.
enum class Fault : std::uint8_t { PoolExhausted, JoinsExhausted, ArrivalTooMany, NoSuchBlock };

// The active count, and the number of open joins. They share a word, so that one read sees both.
struct SchedulerCounts {
  static constexpr std::uint64_t one_join = std::uint64_t{1} << 32U;

  std::uint64_t bits;

  [[nodiscard]] constexpr std::uint32_t active() const { return static_cast<std::uint32_t>(bits); }
  [[nodiscard]] constexpr std::uint32_t open_joins() const { return static_cast<std::uint32_t>(bits >> 32U); }
};

// The device memory that all blocks share. Their regions follow it.
struct alignas(128) SchedulerGlobal {
  std::uint64_t counts;   // A SchedulerCounts.
  std::uint64_t reports;  // The number of the last JoinReport.
  std::uint32_t active;   // This is the active count of a kernel that has no joins.
  alignas(128) std::uint32_t announcement;
};

// Says which block made the latest RangeOffer. kernel/sched/range_offers.hpp has the invariants.
struct Announcement {
  static constexpr std::uint32_t most_blocks = 0xffff;

  std::uint32_t bits;

  static constexpr Announcement make(std::uint32_t block, std::uint16_t serial) {
    return {block << 16U | serial};
  }
  [[nodiscard]] constexpr std::uint32_t block() const { return bits >> 16U; }
  [[nodiscard]] constexpr std::uint16_t serial() const { return static_cast<std::uint16_t>(bits); }
};

// A block draws a ticket by adding one. Those below `parts` are valid.
struct Tickets {
  std::uint64_t bits;

  static constexpr Tickets make(std::uint16_t serial, std::uint32_t parts) {
    return {std::uint64_t{serial} << 48U | std::uint64_t{parts} << 32U};
  }
  [[nodiscard]] constexpr std::uint16_t serial() const { return static_cast<std::uint16_t>(bits >> 48U); }
  [[nodiscard]] constexpr std::uint32_t parts() const { return static_cast<std::uint16_t>(bits >> 32U); }
  [[nodiscard]] constexpr std::uint32_t next() const { return static_cast<std::uint32_t>(bits); }
};

// A range that any block may take a part of. Its entry follows.
struct alignas(max_alignment) RangeOffer {
  std::uint64_t tickets;  // A Tickets.
  std::uint32_t copied;   // The parts that some active block has.
  std::uint32_t part;     // The items in each part but the last.
};

// The state of the scheduler warp that every lane needs. During an epoch, each lane has a copy in registers.
struct SchedulerState {
  std::uint32_t next_block;  // For RoundRobin: the last block that got a chunk, counted from this one.
  std::uint32_t next_rx;
  bool is_active;       // The active count includes this block.
  bool host_went_last;  // The links go first next time.
};

// The rest of that warp's state, for which it has no registers. Only its lane 0 touches this while it runs.
struct SchedulerCounters {
  std::uint64_t taken, finished;  // These count messages from the host and from kernels; see invariant 5.
  std::uint64_t stolen, shared, idle_ticks;
  std::uint64_t polled_at;    // The time of its last iteration.
  std::uint64_t distributed;  // For RoundRobin: the items that this block received, or chose to keep.
};

// The part of a RangeOffer that one of the block's workers has taken, until the scheduler warp has told its
// owner.
struct OfferClaim {
  std::uint32_t state;
  std::uint32_t block, items;
  std::uint32_t exhausted;  // The last Announcement that had no part left.
};

// An ordinary message that waits for a worker. kernel/sched/message_slot.hpp has the invariants.
struct PostedMessage {
  const std::byte* data;
  std::uint64_t outcome;  // An Outcome.
  std::uint32_t bytes, type;
  std::uint32_t state;
  std::uint32_t holds_items;  // A message waits for credit, or for a worker. The block's lock guards changes.
};

// The start of the scheduler's shared memory. One entry follows it, then the ring, and then the warp
// caches or hand-off slots. Between epochs those are empty, and the rest is saved in device memory, where the
// pool and its page tables follow.
struct alignas(max_alignment) SchedulerShared {
  std::uint64_t summary;             // A QueueSummary.
  std::uint64_t waiting;             // The items in the deques.
  std::uint64_t items_run;           // This is as of when each worker last held the lock.
  std::uint32_t lock;                // The QueueLock.
  std::uint32_t pooled, pages_used;  // With several levels, the entries and the pages that are in the pool.
  // At block scope, the entry that follows is the item being run. This is its level plus one, or zero to
  // stop.
  std::uint32_t current_level;
  std::array<Deque, max_levels> deques;
  std::uint32_t arrived, generation;  // The barrier of the worker warps.
  std::uint64_t lease_ends;
  SchedulerCounters counters;
  SchedulerState state;
  std::uint32_t has_dropped_work;  // A spawn was refused, and the handler was not seen to read its status.
  std::uint64_t spawns_refused;
  std::uint32_t offer, offers_made;  // The state of the block's RangeOffer, and its serial number.
  std::uint64_t offer_due;           // The time at which the block takes the rest of it back.
  OfferClaim claim;
  std::uint32_t idle_workers;  // See kernel/sched/hand_off.hpp.
  std::uint32_t join_probes;   // The records that the block has tried to claim.
  std::uint32_t named;         // The head of the stack of named items that the workers are emptying.
  std::uint32_t fault;         // A Fault.
  PostedMessage message;
  std::uint64_t low_key;  // In a KeyQueue, this is the key of the first root, which stands for all of them.
  // These are not saved. If the rare paths that need them computed them, nvcc would hold them in registers,
  // and spill.
  alignas(max_alignment) std::byte* pool;
  PageRow* pages;
  std::byte* region;  // The block's own TransferSlot is here.
};

// The load that a block advertises to the blocks that might send it work.
struct LoadHint {
  static constexpr std::uint32_t most_load = (1U << 24U) - 1;

  std::uint32_t bits;  // This is zero while the block is not resident.

  // `urgency` grows with the priority of the best waiting item, and is zero if none waits. A block `is_short`
  // of work if it is below the steal threshold.
  static constexpr LoadHint make(std::uint32_t load, std::uint32_t urgency, bool is_short) {
    return {load << 8U | urgency << 2U | (is_short ? 3U : 1U)};
  }
  [[nodiscard]] constexpr bool is_present() const { return bits != 0; }
  [[nodiscard]] constexpr bool is_short() const { return (bits & 2U) != 0; }
  [[nodiscard]] constexpr std::uint32_t urgency() const { return bits >> 2U & 63U; }
  [[nodiscard]] constexpr std::uint32_t load() const { return bits >> 8U; }
};

// A TransferSlot is free, claimed by a sender, or full.
struct TransferState {
  static constexpr std::uint32_t free = 0;
  static constexpr std::uint32_t claimed = 1;

  std::uint32_t bits;

  static constexpr TransferState full(std::uint32_t entries, std::uint32_t level, bool is_stolen) {
    return {entries << 8U | level << 1U | (is_stolen ? 1U : 0U)};
  }
  [[nodiscard]] constexpr std::uint32_t entries() const { return bits >> 8U; }
  [[nodiscard]] constexpr std::uint32_t level() const { return bits >> 1U & 15U; }
  [[nodiscard]] constexpr bool is_stolen() const { return (bits & 1U) != 0; }
};

// The start of a block's device memory. The entries of one batch follow it, then a RangeOffer, and then the
// saved SchedulerShared.
struct alignas(128) TransferSlot {
  std::uint32_t hint;  // A LoadHint, which only the owner writes.
  std::uint32_t state;
  std::uint64_t low_key;  // The owner's `SchedulerShared::low_key`, which is part of its hint.
  std::uint32_t named;    // The head of the stack of records that name this block; see join_table.hpp.
};

// Computes offsets in a block's scheduler memory.
struct SchedulerLayout {
  std::uint32_t stride;  // The distance between entries.
  std::uint32_t ring_capacity;

  // These three are offsets from the TransferSlot.
  [[nodiscard]] static constexpr std::uint32_t batch() { return sizeof(TransferSlot); }
  [[nodiscard]] constexpr std::uint32_t offer() const { return batch() + max_batch * stride; }
  [[nodiscard]] constexpr std::uint32_t saved_shared() const {
    return offer() + std::uint32_t{sizeof(RangeOffer)} + stride;
  }
  // These two are offsets from the SchedulerShared. In shared memory, the warp caches or hand-off slots are
  // at `pool`.
  [[nodiscard]] constexpr std::uint32_t ring() const {
    return std::uint32_t{sizeof(SchedulerShared)} + stride;
  }
  [[nodiscard]] constexpr std::size_t pool() const { return ring() + std::size_t{ring_capacity} * stride; }
};

}  // namespace perch::detail::wire
