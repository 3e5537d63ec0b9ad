// What the host and the device share about one ServerCall: a CallSlot in coherent host memory, which a ring
// of items follows, and CallCounters in device memory. A slot serves one call after another, and a generation
// numbers them. A call's one reply is an item in a ring of one.
//
// Invariants
//  1. Each word has one writing side, so nothing needs a read-modify-write across the bus.
//  2. `CallCounters::state` holds the generation of the call that has yet to end, and how many items the slot
//     has ever had. A thread claims an item's position, or the right to end the call, by a compare-and-swap
//     of it. So a call ends once, and a handle of an earlier generation writes nothing.
//  3. An item is a packet of flagged words, whose flag is the parity of its lap. Its position is claimed only
//     while that is less than the ring's capacity ahead of `consumed`: credit-based flow control.
//  4. The host asks a call to stop by writing `stop` and then reading `closing`. The device ends it by
//     writing `closing` and then reading `stop`. Both are sequentially consistent, as in Dekker's algorithm.
//     If the host sees no `closing`, the device will see `stop`, so the host ends the call at once. Otherwise
//     it waits for `outcome`, which the device writes next. Both sides therefore agree on how the call ended.
//  5. The host uses a slot again only once `outcome` has arrived, and every item that `closing` counts.
//  6. This memory is never freed, because a handler's state can keep a handle for any length of time.
//  7. The host may end a call in the device's place, but only while no message-driven kernel is resident.
#pragma once

#include "perch/detail/abi/call_handle.hpp"
#include "perch/detail/protocol/reply_token.hpp"

namespace perch::detail::wire {

// A 32-bit value, and the generation of the call that it belongs to.
struct Versioned {
  std::uint64_t bits;

  static constexpr Versioned make(std::uint32_t generation, std::uint32_t value) {
    return {std::uint64_t{generation} << 32U | value};
  }
  [[nodiscard]] constexpr std::uint32_t generation() const { return static_cast<std::uint32_t>(bits >> 32U); }
  [[nodiscard]] constexpr std::uint32_t value() const { return static_cast<std::uint32_t>(bits); }
  // Returns zero if the value is another call's.
  [[nodiscard]] constexpr std::uint32_t value_for(std::uint32_t call) const {
    return generation() == call ? value() : 0;
  }
};

struct alignas(64) CallSlot {
  // The host writes these two.
  std::uint64_t stop;      // A Versioned Status, which says why the call must end.
  std::uint32_t consumed;  // The position of the next item that the host will read.
  // The device writes these. The first two are flagged words, with the call's `end_flag`.
  alignas(64) std::uint64_t closing;  // The position after the call's last item.
  std::uint64_t outcome;
  std::uint64_t holder;  // The Versioned K2K id of the last kernel that the call was sent to.
};

struct alignas(16) CallCounters {
  std::uint64_t state;     // A Versioned position.
  std::uint32_t consumed;  // This is an earlier value of `CallSlot::consumed`, which saves reads of the bus.
};

constexpr std::uint64_t end_flag(std::uint32_t generation) { return (generation + 1) % flag_period; }
constexpr std::uint64_t item_flag(std::uint32_t position, std::uint32_t log2_capacity) {
  return (position >> log2_capacity & 1U) ^ 1U;
}
constexpr std::uint32_t item_words(std::uint32_t item_bytes) { return packet_words(item_bytes) - 1; }

// Returns the first word of an item.
PERCH_HOST_DEVICE inline std::uint64_t* item_at(CallSlot* slot, std::uint32_t position,
                                                std::uint32_t log2_capacity, std::uint32_t words) {
  return reinterpret_cast<std::uint64_t*>(slot + 1) +
         std::size_t{position & ((1U << log2_capacity) - 1)} * words;
}

}  // namespace perch::detail::wire
