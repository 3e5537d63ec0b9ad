// A link: the SPSC ring through which one block sends K2K messages to one other, with credit-based flow
// control. docs/architecture.md has a picture.
//
// Each slot of the ring is an LL packet. If a message can be too long for a packet, a payload slot follows
// each packet. The sender holds the link's tx endpoint, and the receiver holds its rx endpoint.
//
// Invariants
//  1. Only the sender writes a ring's slots, and only the receiver writes its head, which is the ring's first
//     word. The threads of the sending block claim slots by an atomic add on the tx endpoint's position, in
//     their own shared memory. Only the sole sender of a batch may skip that; see
//     kernel/k2k/prepared_slot.hpp.
//  2. Packets follow the rules in flagged_word.hpp, and the flag is the parity of the lap. The sender
//     releases between writing a payload slot and writing its packet, and the receiver acquires after the
//     packet.
//  3. A handler runs only if every tx endpoint has credit for all that the handler may send. A send therefore
//     never waits and never overwrites, and a block that lacks credit stops taking messages that may send.
//  4. Link 0 goes from a block to itself, and link 1 brings it replies. An `ask` claims a slot of link 1, and
//     whoever ends up replying writes that one packet. The two links share one ring's worth of credit, and
//     the last `max_sends` of it are reserved for handling their own messages. Those messages therefore never
//     wait for that credit, provided that each of their handlers sends to itself or asks at most once.
//  5. Each endpoint mirrors its position in a word of host memory that only it writes. A block writes its tx
//     mirrors, then releases, and then writes its rx mirrors and `K2kStatus::settled`. A host that reads in
//     the opposite order therefore sees every message that was sent by a handler that it has seen finish. The
//     mirrors are exact between epochs.
//  6. A link with an endpoint outside this device is RingLocation::System, and its fences have system scope.
//     On a device that has such a link, every link 1 is in host memory, so that whoever receives a request
//     can write the reply.
#pragma once

#include "perch/detail/protocol/reply_token.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_inbox_capacity = 1U << 16U;

inline constexpr std::uint32_t self_link = 0;
inline constexpr std::uint32_t reply_link = 1;
inline constexpr std::uint32_t own_links = 2;

// The lanes of one warp read a packet together, one pair each, which bounds the message that it holds.
inline constexpr std::uint32_t max_packet_pairs = 32;
inline constexpr std::uint32_t max_inline_bytes = (max_packet_pairs - 1) * sizeof(Payload12);

enum class RingLocation : std::uint8_t {
  Device,  // The ring is in device memory, and both endpoints are on that device.
  System,  // The ring is in host memory, or in device memory that a peer device writes.
  Shared,  // The ring is in the receiver's shared memory, and the sender is in the same cluster.
};

// A ring is its head, and then its slots. A position counts all the messages that have ever passed, and the
// functions here turn one into a flag or an offset.
struct alignas(8) RingShape {
  static constexpr std::uint32_t front_bytes = 128;  // The head has a cache line to itself.

  std::uint32_t max_bytes : 24;  // The size of the longest message.
  RingLocation location : 8;
  std::uint16_t stride;     // The distance between slots, in pairs.
  std::uint8_t pair_count;  // The length of a packet.
  std::uint8_t log2_capacity;

  // `inline_bytes` is the size of the longest value that fits a packet. A short slot stays within one cache
  // line, and a long one starts on a 32-byte sector.
  static constexpr RingShape make(std::uint32_t max_bytes, std::uint32_t inline_bytes,
                                  std::uint32_t log2_capacity) {
    const bool has_payload = max_bytes > max_inline_bytes;
    const std::uint32_t pairs = packet_pairs(has_payload ? inline_bytes : max_bytes);
    const std::uint32_t slot = pairs + (has_payload ? round_up(max_bytes, 16U) / 16 : 0);
    return {max_bytes & 0xff'ffffU, RingLocation::Device,
            static_cast<std::uint16_t>(slot <= 8 ? std::bit_ceil(slot) : round_up(slot, 2U)),
            static_cast<std::uint8_t>(pairs), static_cast<std::uint8_t>(log2_capacity)};
  }

  [[nodiscard]] constexpr std::uint32_t capacity() const { return 1U << log2_capacity; }
  // If a ring has payload slots, every span goes through one, however short it is.
  [[nodiscard]] constexpr bool has_payload_slots() const { return max_bytes > max_inline_bytes; }
  // Memory starts as zeros, so the flag of the first lap is one.
  [[nodiscard]] constexpr std::uint32_t flag(std::uint32_t position) const {
    return ~position >> log2_capacity & 1U;
  }
  [[nodiscard]] constexpr std::size_t packet_at(std::uint32_t position) const {
    return slot_at(position & (capacity() - 1));
  }
  [[nodiscard]] constexpr std::size_t payload_at(std::uint32_t position) const {
    return packet_at(position) + payload_offset(2U * pair_count);
  }
  [[nodiscard]] constexpr std::size_t bytes() const {
    return round_up(slot_at(capacity()), std::size_t{front_bytes});
  }

 private:
  [[nodiscard]] constexpr std::size_t slot_at(std::uint32_t index) const {
    const std::uint32_t pairs = index * stride;
    return front_bytes + pairs * sizeof(WordPair);
  }
};
static_assert(sizeof(RingShape) == 8);

// One end of a link, as it appears in a block's routing table.
struct alignas(max_alignment) Endpoint {
  std::byte* ring;  // For RingLocation::Shared, the host gives the address of the copy kept between epochs.
  RingShape shape;
  std::uint32_t position;  // The messages ever sent, or ever handled. The block restores it from `mirror`.
  std::uint32_t limit;     // A tx endpoint has credit up to this position.
  std::uint32_t* mirror;
};

}  // namespace perch::detail::wire
