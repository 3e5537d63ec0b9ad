// The queues between the host and one block, in coherent host memory: a doorbell, an input ring, an output
// ring and a completion slot for each call in flight. docs/architecture.md has a picture.
//
// The host writes every message to the input ring, which is a plain SPSC ring, and then advances the ring's
// tail in the doorbell. If a message is sent alone, the host also copies it into the doorbell as an LL
// packet, so the read that detects the message has already fetched it. If only one block of a kernel polls,
// it can afford a long packet, whose extension lies outside the doorbell and is polled along with it. The
// packet of a still longer message holds only the header, and the block reads the body in the ring.
//
// Invariants
//  1. Each atomic word has one writer. The host writes the Doorbell, the block writes its BlockStatus, and
//     whoever holds a call's ReplyToken writes its completion slot. None needs a read-modify-write across the
//     bus.
//  2. A slot of the input ring belongs to the block from the release of the tail that covers it, until the
//     release of `BlockStatus::handled` that covers it. Without K2K, the block can also give it back by
//     completing a call. The block releases only after a barrier that follows its last read of the slot.
//  3. The host reserves the space for a reply before it publishes the message, so the block never waits for
//     the host.
//  4. The doorbell's packet and the extension each follow the rules in flagged_word.hpp. Their flag is the
//  low
//     16 bits of the tail. The host writes neither more than `flag_period` messages ahead of `handled`, so a
//     later packet cannot be mistaken for the expected one either.
//  5. In the output ring, the block writes an Outcome only if it is not zero, and the host clears it. But if
//     the handler returns spans, the block writes every Outcome and the host clears none.
#pragma once

#include <array>

#include "perch/detail/protocol/block_status.hpp"
#include "perch/detail/protocol/reply_token.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_capacity = 1U << 20U;
inline constexpr std::uint32_t max_packet_words = packet_words(max_packet_bytes);
inline constexpr std::uint32_t max_long_packet_bytes = 512;
// A warp reads a long packet's extension in rows of this many words, one word for each lane.
inline constexpr std::uint32_t extension_row_words = 32;
// Up to this size, a message or reply is staged in shared memory, which coalesces its accesses to the bus.
inline constexpr std::uint32_t max_staged_bytes = 256;

// Returns the distance between slots, which keeps each aligned for any type that fits it and for wide copies.
constexpr std::uint32_t stride_for(std::uint32_t bytes) {
  if (bytes <= 4) return round_up(bytes, 4U);
  return bytes < max_alignment ? std::bit_ceil(bytes) : round_up(bytes, max_alignment);
}

// Advances a ring index by `count`, which must not take it past the end of the ring.
constexpr std::uint32_t slot_after(std::uint32_t slot, std::size_t count, std::uint32_t capacity) {
  return slot + count == capacity ? 0 : static_cast<std::uint32_t>(slot + count);
}

// How the reply to a message returns to the host.
enum class ReplyMode : std::uint8_t {
  None,         // The message is a send that has no reply.
  OutputRing,   // The message is a send, and its reply goes to a slot of the output ring.
  Completion,   // The message is a call, and its reply, if any, is the body of its completion slot.
  PayloadSlot,  // The call's reply is long. It goes to the payload slot that follows the completion slot.
};

// The header of a message from the host. It has 48 bits, so that it fits one flagged word.
struct Header {
  // These masks test the reply mode without extracting it. OutputRing and PayloadSlot share the last one.
  static constexpr std::uint64_t reply_mode_bits = std::uint64_t{3} << 43U;
  static constexpr std::uint64_t plain_call = std::uint64_t{2} << 43U;
  static constexpr std::uint64_t replies_to_slot = std::uint64_t{1} << 43U;
  // In the doorbell, these say that the body goes on in the extension, or that it is only in the ring.
  static constexpr std::uint64_t extended = std::uint64_t{1} << 46U;
  static constexpr std::uint64_t in_ring = std::uint64_t{1} << 47U;

  std::uint64_t bits;

  static constexpr Header make(std::uint32_t type, std::uint32_t bytes, ReplyMode mode) {
    return {std::uint64_t{bytes} << 20U | std::uint64_t{type} << 37U |
            std::uint64_t{static_cast<std::uint8_t>(mode)} << 43U};
  }
  // Adds the slot for the reply, and for a call the flag that its completion must carry.
  [[nodiscard]] constexpr Header to(std::uint32_t slot, std::uint32_t flag = 0) const {
    return {bits | slot | std::uint64_t{flag} << 45U};
  }

  [[nodiscard]] constexpr std::uint32_t reply_slot() const { return field(0, 20); }
  [[nodiscard]] constexpr std::uint32_t bytes() const { return field(20, 17); }
  [[nodiscard]] constexpr std::uint32_t type() const { return field(37, 6); }
  [[nodiscard]] constexpr ReplyMode reply_mode() const { return static_cast<ReplyMode>(field(43, 2)); }
  [[nodiscard]] constexpr std::uint32_t completion_flag() const { return field(45, 1); }
  [[nodiscard]] constexpr bool is_call() const { return reply_mode() >= ReplyMode::Completion; }
  [[nodiscard]] constexpr bool is_in_ring() const { return (bits & in_ring) != 0; }

 private:
  [[nodiscard]] constexpr std::uint32_t field(std::uint32_t at, std::uint32_t width) const {
    return static_cast<std::uint32_t>(bits >> at) & ((1U << width) - 1);
  }
};

// Everything that an idle block polls. One 128-byte read fetches it all.
struct alignas(128) Doorbell {
  static constexpr std::uint32_t control_word = 0;
  static constexpr std::uint32_t tail_word = 1;
  static constexpr std::uint32_t packet_word = 2;

  std::array<std::uint64_t, packet_word + max_packet_words> words;
  std::uint64_t wake_word;  // The backend owns this word; see `backend::wait_on`.
};

// The tail word counts the messages that the host has published, and says whether the packet is a copy of the
// last one.
constexpr std::uint64_t tail_value(std::uint64_t published, bool with_packet) {
  return published << 1U | (with_packet ? 1U : 0U);
}
constexpr std::uint64_t published_by(std::uint64_t tail) { return tail >> 1U; }

// The control word only grows, and these are the values that end an epoch. An epoch is one launch of the
// kernel, counted from 1. kernel/lease.hpp says how a block obeys them.
constexpr std::uint64_t leave(std::uint64_t epoch) { return 2 * epoch; }
constexpr std::uint64_t halt(std::uint64_t epoch) { return 2 * epoch + 1; }

// The Doorbell comes first, then the BlockStatus, and then the completion slots, so a block that has no long
// replies finds all three at constant offsets.
inline constexpr std::size_t completions_offset = sizeof(Doorbell) + sizeof(BlockStatus);

// The offsets of the rest of one block's queues from its Doorbell, and their sizes.
struct QueueLayout {
  std::size_t headers, messages;  // The input ring.
  std::size_t outcomes, replies;  // The output ring.
  std::size_t completions;
  std::size_t extension;  // The words of a long packet that do not fit the Doorbell.
  std::size_t bytes;
  std::uint32_t input_capacity, output_capacity;
  std::uint32_t message_stride, reply_stride;
  std::uint32_t completion_stride;  // In words. This includes the payload slot.
  std::uint32_t extension_words;    // This is zero if the kernel has no long packets.
  std::uint32_t max_span_bytes;
};

}  // namespace perch::detail::wire
