// The ring in coherent host memory to which one block of a traced kernel writes its records. It keeps the
// newest, and the block never waits for a reader. The host can read it at any time, even after a fault.
//
// Invariants
//  1. Only the block writes the ring. A thread takes a record's number from a counter in shared memory, which
//     the block saves in `TraceRing::count` between epochs.
//  2. A record is a packet of flagged words, whose flag counts the laps of the ring. The host ignores one
//     whose flags do not all match its number, so it never sees a record that is half overwritten.
//  3. A group's Handled record has a greater number than the Sent records of that handler, and a lesser one
//     than those of the group's next. That is how the host finds a hop's cause.
#pragma once

#include <array>

#include "perch/detail/protocol/flagged_word.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_trace_capacity = 1U << 20U;

// Identifies a message in the same way at both of its ends.
struct MessageOrigin {
  enum class Kind : std::uint32_t {  // NOLINT(performance-enum-size): a record has no padding.
    Host,                            // `key` is its number among the block's messages from the host.
    Link,                            // `key` is the address of this end's mirror of the link.
    Reply,                           // `key` is the address of its packet, and it has no position.
  };

  std::uint64_t key;
  std::uint32_t position;
  Kind kind;
};

struct TraceRecord {
  enum class Kind : std::uint8_t { Handled, Sent, Gap };

  std::uint64_t number;
  std::uint64_t began, ended;  // These are in ticks. A Sent record has only the first.
  MessageOrigin origin;
  std::uint32_t group;
  Kind kind;
  std::uint8_t type;
  std::uint8_t has_failed;
  std::uint8_t gap_reason;
};

inline constexpr std::uint32_t trace_record_pairs = 4;
static_assert(sizeof(TraceRecord) == trace_record_pairs * sizeof(Payload12));
using TraceSlot = std::array<WordPair, trace_record_pairs>;

// The slots follow this.
struct alignas(sizeof(TraceSlot)) TraceRing {
  std::uint64_t count;
};

constexpr std::size_t trace_ring_bytes(std::uint32_t log2_capacity) {
  return sizeof(TraceRing) + (sizeof(TraceSlot) << log2_capacity);
}
// The flag is never zero, as that of an unused slot is.
constexpr std::uint32_t trace_flag(std::uint64_t number, std::uint32_t log2_capacity) {
  return static_cast<std::uint32_t>((number >> log2_capacity) % (flag_period - 1) + 1);
}

// With K2K, a MessageOrigin for the message in each RxSlot follows this.
struct alignas(16) TraceShared {
  std::uint64_t count;
};

struct TraceParams {
  std::byte* rings;
  std::uint32_t shared;  // The offset of the TraceShared.
  std::uint32_t log2_capacity;
  std::uint8_t gap_reason;  // Why the previous epoch ended.
};

}  // namespace perch::detail::wire
