// The memory in which a scheduled kernel keeps its work, and the rules by which its warps and blocks use it.
// docs/architecture.md has the picture.
//
// A block has a shelf for each priority level: a ring on chip, and behind it one in device memory, the
// pool. Work goes from block to block a batch at a time, through the receiver's Hatch.
//
// Invariants
//  1. Only a block's own warps touch its shelves, each while it holds the block's lock. No warp runs a
//     handler, or waits for another block or the host, while it does. Lane 0 takes the lock for its warp.
//  2. Once a pool is past its capacity no item starts and none is taken in. Behind each lies room for all
//     that the handlers then running may spawn, so nothing is ever dropped. What comes from outside the block
//     waits there while its shelf is half full, so only spawning can exhaust a pool.
//  3. A giver claims a free Hatch by compare-exchange, writes the batch, and releases `door` as full. Its
//     owner acquires that, and releases it as free once it has the batch. Nobody waits at either step, and a
//     block that leaves finds the batch in its next term.
//  4. `tokens` counts the full Hatches, and the blocks that may have an item waiting or running. A block
//     takes one before any other can know of its work, and releases it after. So at zero, all the work that
//     was taken in before has run.
//  5. A block releases `taken` before it tells a sender that it has the item. It copies that to `finished`
//     only after it has seen no tokens. So a host that finds every sender's items gone, and then the two
//     equal in every block, knows that they have run, with all that they spawned.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "perch/detail/wire.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_levels = 16;
inline constexpr std::uint32_t max_batch = 32;
inline constexpr std::uint32_t max_neighbours = 32;
inline constexpr std::uint32_t max_spawns = 16;
inline constexpr std::uint32_t max_payload_bytes = 128;

// An entry is a WorkItem up to its priority, which its shelf implies. This is the distance between two.
constexpr std::uint32_t entry_stride(std::uint32_t entry_bytes) {
  return round_up(entry_bytes, max_alignment);
}

// The most urgent shelf is the first.
constexpr std::uint32_t shelf_of(std::uint32_t priority, std::uint32_t levels) {
  return priority < levels ? levels - 1 - priority : 0;
}
constexpr std::uint8_t priority_on(std::uint32_t shelf, std::uint32_t levels) {
  return static_cast<std::uint8_t>(levels - 1 - shelf);
}

struct alignas(max_alignment) Shelf {
  std::uint32_t bottom, top;          // Positions in the ring. Workers take from the top.
  std::uint32_t pool_bottom, pooled;  // The pool is a ring too, of older entries.

  [[nodiscard]] constexpr std::uint32_t on_chip() const { return top - bottom; }
  // The place of an entry that is so far from the oldest, in a pool with `places` in all.
  [[nodiscard]] constexpr std::uint32_t in_pool(std::uint32_t distance, std::uint32_t places) const {
    return pool_bottom + distance < places ? pool_bottom + distance : pool_bottom + distance - places;
  }
};

// All that a warp needs to know without the lock, in one word.
struct Outlook {
  static constexpr std::uint16_t lease_is_over = 1;
  static constexpr std::uint16_t overflowed = 2;

  std::uint16_t stocked;  // A bit for each shelf that has an entry.
  std::uint16_t stops;
  std::uint16_t running;  // Items that groups took at their last visits,
  std::uint16_t busy;     // and those groups. One that has some may have more in its pocket.

  [[nodiscard]] constexpr bool is_idle() const { return stocked == 0 && running == 0; }
};

// What only the scheduler warp remembers.
struct Logbook {
  std::uint64_t taken, finished;  // Messages from the host and from kernels.
  std::uint64_t stolen, shared;
  std::uint64_t dealt_with;  // For dealing: the items that it was given, or kept of its own.
  std::uint64_t idle_ticks;
  std::uint32_t next_block;  // To deal to, counted from this one.
  std::uint32_t next_inlet;
  bool has_token;
  bool host_had_turn;  // So the inlets have the next.
};

// The front of a block's work memory on chip. Room for an entry follows it, the rings, and the workers'
// pockets. Between terms those are empty, and the rest is in device memory, where the pools follow.
struct alignas(max_alignment) Workbench {
  std::uint64_t outlook;
  std::uint64_t waiting;   // Items on the shelves.
  std::uint64_t finished;  // Those run, as of each worker's last visit.
  std::uint32_t lock;
  std::uint32_t in_hand;  // At block scope: the shelf of the entry that follows, plus one. Zero is to stop.
  std::array<Shelf, max_levels> shelves;
  std::uint32_t arrived, generation;  // The workers' barrier.
  Logbook logbook;
};

// What a block says of itself to those that might give it work.
struct Sign {
  static constexpr std::uint32_t most_load = (1U << 24U) - 1;

  std::uint32_t bits;  // Zero while it is off the card.

  // `urgency` is zero if nothing waits.
  static constexpr Sign make(std::uint32_t load, std::uint32_t urgency, bool is_short) {
    return {load << 8U | urgency << 2U | (is_short ? 3U : 1U)};
  }
  [[nodiscard]] constexpr bool is_present() const { return bits != 0; }
  [[nodiscard]] constexpr bool is_short() const { return (bits & 2U) != 0; }
  [[nodiscard]] constexpr std::uint32_t urgency() const { return bits >> 2U & 63U; }
  [[nodiscard]] constexpr std::uint32_t load() const { return bits >> 8U; }
};

struct Door {
  static constexpr std::uint32_t free = 0;
  static constexpr std::uint32_t claimed = 1;

  std::uint32_t bits;

  static constexpr Door full(std::uint32_t entries, std::uint32_t shelf, bool is_stolen) {
    return {entries << 8U | shelf << 1U | (is_stolen ? 1U : 0U)};
  }
  [[nodiscard]] constexpr std::uint32_t entries() const { return bits >> 8U; }
  [[nodiscard]] constexpr std::uint32_t shelf() const { return bits >> 1U & 15U; }
  [[nodiscard]] constexpr bool is_stolen() const { return (bits & 1U) != 0; }
};

// The front of a block's device memory. A batch's entries follow it, and then the Workbench.
struct alignas(128) Hatch {
  std::uint32_t sign;  // Only the owner writes this.
  std::uint32_t door;
};

// What a block tells the host, in coherent memory.
struct alignas(128) Timesheet {
  std::uint64_t taken, finished;
  std::uint64_t run, stolen, shared, idle_ticks;
  std::uint64_t overflowed;
};

// Offsets in a block's device memory.
struct Yard {
  std::uint32_t stride;  // Of entries.
  std::uint32_t levels, ring_capacity;

  [[nodiscard]] static constexpr std::uint32_t batch() { return sizeof(Hatch); }
  [[nodiscard]] constexpr std::uint32_t workbench() const { return batch() + max_batch * stride; }
  // These two are from the Workbench.
  [[nodiscard]] constexpr std::uint32_t rings() const { return std::uint32_t{sizeof(Workbench)} + stride; }
  [[nodiscard]] constexpr std::size_t pools() const {
    return rings() + std::size_t{levels} * ring_capacity * stride;
  }
};

}  // namespace perch::detail::wire
