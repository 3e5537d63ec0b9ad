// The memory that the host and one block share, and the rules by which they use it. docs/architecture.md
// has the picture.
//
// The host puts every message in a plain ring and then counts it on the doorbell. A small message that
// travels alone is also copied into the doorbell itself, so the read that finds it has already fetched it.
// A grid has only one block that polls, and so can afford a long packet, whose tail is polled with the
// doorbell.
//
// Invariants
//  1. Each atomic word has one writing side. The host writes the Doorbell; the block writes the Report and
//     the receipts. Neither needs a read-modify-write across the bus.
//  2. A ring slot belongs to the block from the release of `bell` that counts it until the release of
//     `handled`, or of a receipt, that covers it. The block releases only after a barrier behind its last
//     read.
//  3. The host reserves a reply's place before it publishes the message, so the block never waits for the
//     host.
//  4. Tagged words are never used untagged, and a packet is always written whole, tail and all, under a tag
//     that differs from the one before. So a stale word carries the previous tag, however short the message
//     and however often tags wrap. The doorbell's tag is the low 16 bits of the count, and the host writes no
//     packet more than `tag_period` messages ahead of `handled`, so no later packet can match either.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "perch/error.hpp"
#include "perch/scheduler.hpp"

namespace perch::detail {
struct Commons;
}

namespace perch::detail::wire {

inline constexpr std::uint32_t max_message_bytes = 64 * 1024;
inline constexpr std::uint32_t max_capacity = 1U << 20U;
inline constexpr std::uint32_t max_types = 64;
inline constexpr std::uint32_t max_alignment = 16;
// Up to this size a message or reply passes through shared memory, which makes its bus traffic coalesced.
inline constexpr std::uint32_t max_staged_bytes = 256;

template <class Integer>
constexpr Integer round_up(Integer value, Integer multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

// The distance between slots: every slot is aligned for any type that fits it, and for wide copies.
constexpr std::uint32_t stride_for(std::uint32_t bytes) {
  if (bytes <= 4) return round_up(bytes, 4U);
  return bytes < max_alignment ? std::bit_ceil(bytes) : round_up(bytes, max_alignment);
}

// No step crosses the end of a ring.
constexpr std::uint32_t slot_after(std::uint32_t slot, std::size_t count, std::uint32_t capacity) {
  return slot + count == capacity ? 0 : static_cast<std::uint32_t>(slot + count);
}

// ---- Packets: a head and a short body, in words that each prove their own arrival ----

inline constexpr std::uint32_t max_packet_bytes = 64;
inline constexpr std::uint32_t max_long_packet_bytes = 512;
inline constexpr std::uint32_t bytes_per_word = 6;
inline constexpr std::uint32_t tag_shift = 8 * bytes_per_word;
inline constexpr std::uint64_t tag_period = 1U << 16U;
inline constexpr std::uint64_t data_mask = (std::uint64_t{1} << tag_shift) - 1;

constexpr std::uint32_t packet_words(std::uint32_t body_bytes) {
  return 1 + (body_bytes + bytes_per_word - 1) / bytes_per_word;
}
inline constexpr std::uint32_t max_packet_words = packet_words(max_packet_bytes);

// The tag shares a word with the data, so a reader that sees the tag has the data: no fence, no second read.
constexpr std::uint64_t tagged(std::uint64_t data, std::uint64_t tag) {
  return (data & data_mask) | tag << tag_shift;
}
constexpr std::uint64_t tag_of(std::uint64_t word) { return word >> tag_shift; }

// Where the answer to a message goes.
enum class Answer : std::uint8_t {
  None,     // A send with no reply.
  Queue,    // A send: the reply goes to a slot of the output ring.
  Receipt,  // A call: the reply, if any, is the body of the call's receipt.
  Parcel,   // A call whose reply is too long for that: it goes to the call's parcel, and the receipt follows.
};

// The head of a message: 46 bits, so that it fits one tagged word.
struct Header {
  // For testing the answer in place. Answer::Queue and Answer::Parcel share one bit.
  static constexpr std::uint64_t answer_bits = std::uint64_t{3} << 43U;
  static constexpr std::uint64_t plain_call = std::uint64_t{2} << 43U;
  static constexpr std::uint64_t replies_to_slot = std::uint64_t{1} << 43U;

  std::uint64_t bits;

  static constexpr Header make(std::uint32_t type, std::uint32_t bytes, Answer answer) {
    return {std::uint64_t{bytes} << 20U | std::uint64_t{type} << 37U |
            std::uint64_t{static_cast<std::uint8_t>(answer)} << 43U};
  }
  [[nodiscard]] constexpr Header to(std::uint32_t slot, std::uint32_t tag = 0) const {
    return {bits | slot | std::uint64_t{tag} << 45U};
  }

  [[nodiscard]] constexpr std::uint32_t reply_slot() const { return field(0, 20); }
  [[nodiscard]] constexpr std::uint32_t bytes() const { return field(20, 17); }
  [[nodiscard]] constexpr std::uint32_t type() const { return field(37, 6); }
  [[nodiscard]] constexpr Answer answer() const { return static_cast<Answer>(field(43, 2)); }
  [[nodiscard]] constexpr std::uint32_t receipt_tag() const { return field(45, 1); }
  [[nodiscard]] constexpr bool is_call() const { return answer() >= Answer::Receipt; }

 private:
  [[nodiscard]] constexpr std::uint32_t field(std::uint32_t at, std::uint32_t width) const {
    return static_cast<std::uint32_t>(bits >> at) & ((1U << width) - 1);
  }
};

// The head of a reply. Zero is the usual case, a success of the expected size. In the output ring the block
// writes only the others, and the host clears them; but a kernel that returns runs writes all, and the host
// none. Threads combine outcomes by taking the greatest, so a failure outranks a length. A message
// that was forwarded has no reply here at all.
struct Outcome {
  enum class Kind : std::uint8_t { Replied, Refused, Failed, Forwarded };

  std::uint64_t bits;

  static constexpr Outcome make(Kind kind, std::uint32_t value) {
    return {std::uint64_t{static_cast<std::uint8_t>(kind)} << 32U | value};
  }
  static constexpr Outcome refusal(Status why) { return make(Kind::Refused, static_cast<std::uint8_t>(why)); }
  [[nodiscard]] constexpr Kind kind() const { return static_cast<Kind>(bits >> 32U & 3U); }
  [[nodiscard]] constexpr bool failed() const { return kind() != Kind::Replied; }
  [[nodiscard]] constexpr bool is_forwarded() const { return kind() == Kind::Forwarded; }
  // Of one that failed.
  [[nodiscard]] constexpr Progress why() const {
    return kind() == Kind::Refused ? Progress{static_cast<Status>(value())}
                                   : Progress{Status::HandlerFailed, value()};
  }
  // The bytes in a run, the Status of a refusal, or the handler's code.
  [[nodiscard]] constexpr std::uint32_t value() const { return static_cast<std::uint32_t>(bits); }
};

// ---- The two control blocks, in coherent host memory ----

// All that an idle block polls, in one read of 128 bytes.
struct alignas(128) Doorbell {
  static constexpr std::uint32_t control_word = 0;
  static constexpr std::uint32_t bell_word = 1;
  static constexpr std::uint32_t packet_word = 2;

  std::array<std::uint64_t, packet_word + max_packet_words> words;
  std::uint64_t alarm;  // The backend's own: how a block that shares the host's cores sleeps until the bell.
};

// The bell: how many messages the host has published, and whether the packet is a copy of the last.
constexpr std::uint64_t bell(std::uint64_t published, bool with_packet) {
  return published << 1U | (with_packet ? 1U : 0U);
}
constexpr std::uint64_t published_by(std::uint64_t bell) { return bell >> 1U; }

// The control word only grows. A term is one launch of the kernel, counted from 1.
// Asked to leave, a term still takes one turn, so the shortest lease makes progress. Halted, it takes none,
// unless it has the scheduler, whose workers run until their block has seen the word.
constexpr std::uint64_t leave(std::uint64_t term) { return 2 * term; }
constexpr std::uint64_t halt(std::uint64_t term) { return 2 * term + 1; }

struct alignas(128) Report {
  std::uint64_t handled;  // Messages before this one are done with, and their replies are visible.
  // The rest changes seldom, and stays off the line that receivers spin on.
  alignas(64) std::uint64_t entered;  // The last term that started, and
  std::uint64_t left;                 // the last that ended.
  std::uint64_t failures;
  std::uint64_t last_handler_code;
  std::uint64_t overruns;
  std::uint64_t ticks_away;
  std::uint64_t incomplete;  // Not zero if a term found that the device does not hold its whole grid.
};

// ---- What the kernel is told ----

// What a block remembers from one term to the next, in device memory. The handler's state follows it.
struct alignas(max_alignment) Ledge {
  std::uint64_t next;  // The number of the next message.
  std::uint64_t failures;
  std::uint64_t overruns;
  std::uint64_t ticks_away;
  std::uint64_t left_at;
  std::uint32_t last_handler_code;
  std::uint32_t slot;  // The next message's place in the ring.
};

// The receipts come first, where the block finds them with no arithmetic to speak of.
inline constexpr std::size_t receipts_offset = sizeof(Doorbell) + sizeof(Report);

// The rest of one block's queues, as offsets from its Doorbell.
struct QueueLayout {
  std::size_t headers, messages;  // The input ring.
  std::size_t outcomes, replies;  // The output ring.
  std::size_t parcels;            // A place for each call's reply.
  std::size_t tail;               // The words of a long packet that the Doorbell has no room for.
  std::size_t bytes;
  std::uint32_t input_capacity, output_capacity;
  std::uint32_t message_stride, reply_stride;
  std::uint32_t max_run_bytes;
};

// The front of a block's shared memory: its bookkeeping, and room for a message that came by the doorbell.
struct Desk {
  Ledge ledge;
  std::uint64_t turn_ends;  // Ticks.
  std::uint32_t backlog;    // How many messages to take from the ring, or zero to leave.
  Header header;
  Outcome outcome;
  const std::byte* run;  // The leader's reply, for the rest of the block to copy.
  std::size_t run_bytes;
  alignas(
      max_alignment) std::array<std::byte, round_up(max_packet_words* bytes_per_word, max_alignment)> message;
  alignas(max_alignment) std::array<std::byte, max_staged_bytes> reply;
};

// The rest of it, as offsets. The handler's state follows the Desk directly.
struct SharedLayout {
  std::uint32_t user, user_bytes;
  std::uint32_t work;
  std::uint32_t headers, outcomes, messages, replies;  // The stage: a stretch of the ring, brought on chip.
  std::uint32_t stage_capacity;
  std::uint32_t bytes;
};

// Offsets in a block's routing table, and the most that it holds. perch/detail/link.hpp has its parts.
struct TableLayout {
  std::uint32_t peers, legs, outlets, inlets, bytes;
  std::uint32_t max_legs, max_ends;
};

// The lanes that read one packet, and the shared memory to which they bring it.
struct SeatShape {
  std::uint32_t log2_lanes, duos, ring_stride;
  std::uint32_t reply, stride;  // From the start of a Letter.
};

// Where a kernel with K2K finds its part of that.
struct Post {
  std::byte* bulletins;  // For each block a Bulletin and its table, in coherent memory.
  std::byte* own_rings;  // For each block the rings from its cluster's blocks, and then that of its answers.
  std::size_t own_ring_bytes;
  TableLayout layout;
  std::uint32_t table, rings;        // In shared memory.
  std::uint32_t ring_bytes_on_chip;  // Zero if the cluster's rings do not fit there.
  std::uint32_t generation, slot;    // Of the kernel's own Name.
  SeatShape seat;
  std::uint32_t seats;
  std::uint32_t max_bytes, log2_capacity;  // As in its inlets' RingShape.
  std::uint32_t polls;                     // Between two looks at the clock, in a vigil.
  bool has_parcels;
  std::uint64_t check_in_ticks;
};

struct Timesheet;

// What a scheduled kernel goes by. perch/detail/work.hpp has its memory.
struct Shop {
  std::byte* yards;  // Each block's device memory.
  std::size_t yard_bytes;
  std::uint32_t* tokens;
  Timesheet* timesheets;
  std::uint64_t check_in_ticks, poll_ticks, longest_nap_ticks;
  std::uint32_t nap_ns;
  std::uint32_t looks_before_napping, worker_nap_ns;
  std::uint32_t scheduler_warp;
  std::uint32_t levels;
  std::uint32_t ring_capacity, pool_capacity, pool_stride, intake_limit;  // For each level, in entries.
  std::uint32_t pocket_capacity;                                          // For each worker.
  std::uint32_t steal_threshold, share_threshold, max_batch, neighbours;
  SchedulingStrategy strategy;
};

// The kernel's argument.
struct Term {
  std::byte* queues;  // Block 0's Doorbell.
  std::byte* ledges;
  QueueLayout queue;
  SharedLayout shared;
  std::uint64_t number;
  std::uint64_t lease_ticks;
  std::uint64_t idle_ticks;  // How long to wait for a message before leaving.
  std::uint64_t turn_ticks;  // How long to work through a backlog before reporting.
  // At grid scope, as in a Gathering.
  Commons* commons;
  std::uint64_t roll_call_ticks;
  Post post;
  Shop shop;
};

inline constexpr std::uint64_t unlimited_ticks = std::uint64_t{1} << 62U;

// Where the K2K memory starts, which a kernel then knows at compile time.
constexpr std::size_t after_state(std::size_t state_bytes) {
  return sizeof(Desk) + round_up(state_bytes, std::size_t{max_alignment});
}

constexpr std::size_t ledge_stride(std::size_t state_bytes) {
  return sizeof(Ledge) + round_up(state_bytes, std::size_t{max_alignment});
}

}  // namespace perch::detail::wire
