// The state that a block with K2K keeps in shared memory. The host needs only its size.
#pragma once

#include <array>

#include "perch/detail/protocol/block_memory.hpp"
#include "perch/detail/protocol/link.hpp"

namespace perch::detail::wire {

// The most K2K messages that a block takes in one batch. A mask with a bit for each fits one word.
inline constexpr std::uint32_t max_pollers = 32;
inline constexpr std::uint32_t max_pollers_at_thread_scope = 64;

// A received message. The poller stores its packet's data from `header` on, so the message directly follows
// this struct. A buffer for the reply follows the message.
struct alignas(max_alignment) RxSlot {
  Outcome outcome;
  const std::byte* payload;  // The message's payload slot, if the ring has those.
  std::uint32_t padding;
  PacketHeader header;
  ReplyToken token;
};

// How many lanes poll one link, and the layout of their RxSlot.
struct PollerLayout {
  std::uint32_t log2_lanes;
  std::uint32_t pair_count;  // As in the links' RingShape.
  std::uint32_t reply;       // The offset of the buffer for a short reply in an RxSlot.
  std::uint32_t stride;      // The distance between RxSlots.
};

constexpr PollerLayout poller_layout(std::uint32_t pairs, bool has_reply) {
  const auto reply =
      round_up(static_cast<std::uint32_t>(sizeof(RxSlot) + (pairs - 1) * sizeof(Payload12)), max_alignment);
  return {static_cast<std::uint32_t>(std::bit_width(pairs - 1)), pairs, reply,
          has_reply ? round_up(reply + reply_buffer_bytes, max_alignment) : reply};
}

// What the Arbiter tells the block to do next.
struct Decision {
  enum class Source : std::uint8_t { Links, Host };

  std::uint64_t taken;              // For Links: the pollers whose messages the block handles.
  std::uint32_t start, next_start;  // The first poller's rx endpoint in this round, and in the next.
  std::uint32_t backlog;            // For Host: how many messages to take, or zero to end the epoch.
  Source source;
};

// What the whole block learns from one round of polling, at the barrier that follows it.
struct alignas(max_alignment) PollResult {
  std::int32_t credit;  // The credit for this batch. It is negative if the Arbiter must run first.
  // A bit for each poller that has a message. Shared memory has native atomics only for 32 bits.
  std::array<std::uint32_t, 2> ready;
};

inline constexpr std::uint8_t max_host_recency = 4;

// What the Arbiter remembers during an epoch. Times are in ticks.
struct alignas(max_alignment) ArbiterState {
  std::uint64_t now;         // The start of this round.
  std::uint64_t last_batch;  // How long the last batch took.
  std::uint64_t idle_since;
  std::uint64_t busy_until, idle_until;  // When the Arbiter must next run, if the block is busy or idle.
  std::uint64_t lease_ends;
  std::uint64_t published_at;  // When the block last published its progress.
  std::uint64_t handled;
  std::uint64_t control, tail;   // As last read from the Doorbell.
  std::uint64_t refused_before;  // Refused sends in earlier epochs.
  std::uint64_t blocked_reports;
  std::uint32_t empty_polls;  // How many rx endpoints have had nothing to run since the last batch.
  std::uint32_t other_start;  // The saved position of the scan that is not in use; see `Arbiter::choose`.
  std::uint32_t tightest_tx;  // The tx endpoint to another block that has the least credit.
  bool has_run_batch;         // A batch has run since the Arbiter last did.
  bool is_sweeping;           // The block is looking only for messages that need no credit.
  bool lacks_credit;          // `tightest_tx` has too little credit for one handler.
  bool host_waits;            // The host had the last batch that had credit, so the links get the next.
  std::uint8_t host_recency;  // The host's messages set this to the maximum, and the links' lower it.
  bool is_blocked;            // A message is waiting for credit.
  bool has_progressed;        // A batch has run in this epoch.
  bool has_news;              // A batch has run since the block last published its progress.
  bool reported_stall;        // The block has published a stall since the last batch.
  bool may_seem_stalled;      // The K2kStatus shows a stall, or may show one from an earlier epoch.
  bool refuses_reply;         // The message that is waiting for credit is a reply.
  // These two are for the host's messages of a type in NoSends, while there is no credit.
  bool host_needs_credit;  // The host's next message is known to be of another type.
  bool host_yields;        // The host had the last such batch, so the links get the next.

  // Whether the last message came from the host. The block then keeps reading the doorbell.
  [[nodiscard]] constexpr bool follows_host() const { return host_recency == max_host_recency; }
};

// The asynchronous copies of the doorbell, of which at most one is in flight or unread. Times are the low 32
// bits of a number of ticks.
struct alignas(max_alignment) DoorbellCopies {
  std::uint32_t started, done;
  std::uint32_t started_at;     // When the latest was started.
  std::uint32_t busy_interval;  // How long after that a busy block starts the next.
};

// The state of the FastLoop. It lies in `BlockShared::reply`, for which a kernel with K2K has no other use.
struct alignas(max_alignment) FastLoopShared {
  std::array<std::uint64_t, sizeof(Doorbell) / sizeof(std::uint64_t)> doorbell;  // An asynchronous copy.
  DoorbellCopies copies;
  std::uint64_t copy_barrier;
  std::uint64_t next_host_message;
  std::uint32_t next_host_slot;
  std::uint32_t hot;        // The rx endpoint whose whole packet the loop polls.
  std::uint32_t start;      // The first of the rx endpoints that it watches.
  bool is_idle;             // The block has had no message since it published a stall.
  bool is_window_unpolled;  // The host's current message came between a slide of `start` and the next poll.
  bool is_in_ring;          // The body of the host's current message is only in the ring.
};
static_assert(sizeof(FastLoopShared) <= sizeof(BlockShared::reply));

// No destination has this generation; see kernel/k2k/cached_route.hpp.
inline constexpr std::uint64_t no_cached_route = 0xffff'ffff;

// The start of a block's K2K state in shared memory. An RxSlot for each poller follows it.
struct alignas(max_alignment) K2kShared {
  std::int32_t credit;         // Every tx endpoint has at least this much; see kernel/k2k/credits.hpp.
  std::uint32_t refused;       // Refused sends in this epoch.
  std::uint64_t cached_route;  // A recent destination, and its tx endpoint.
  PollResult poll;
  Decision decision;
  ArbiterState arbiter;
  std::array<std::array<std::uint32_t, 32>, 2> sends;  // See SendCounters.
};

}  // namespace perch::detail::wire
