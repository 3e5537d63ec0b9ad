// The state that every resident block has: in shared memory during an epoch, and in device memory between
// epochs. The host needs these types to size the launch and to copy the handler's state in and out.
#pragma once

#include "perch/detail/protocol/host_queue.hpp"

namespace perch::detail::wire {

// What a block saves when an epoch ends. In device memory, the handler object follows it.
struct alignas(max_alignment) BlockCheckpoint {
  std::uint64_t next;  // The number of the next message from the host.
  std::uint64_t failures;
  std::uint64_t overruns;
  std::uint64_t ticks_away;
  std::uint64_t left_at;  // The time at which the last epoch ended.
  std::uint32_t last_handler_code;
  std::uint32_t slot;  // The next message's slot in the input ring.
};

constexpr std::size_t checkpoint_stride(std::size_t state_bytes) {
  return sizeof(BlockCheckpoint) + round_up(state_bytes, std::size_t{max_alignment});
}

// The start of a block's shared memory. The handler object follows it.
struct BlockShared {
  static constexpr std::size_t message_bytes = round_up(max_packet_words * bytes_per_word, max_alignment);

  BlockCheckpoint checkpoint;
  std::uint64_t batch_ends;  // The time at which the current batch stops taking messages.
  std::uint32_t backlog;     // How many messages to take from the input ring, or zero to end the epoch.
  Header header;             // This, `outcome`, `message` and `reply` are for the doorbell's packet.
  Outcome outcome;           // A scheduled kernel of block scope uses it for the item that is running.
  const std::byte* span;     // The leader publishes a span reply here, so that the whole block can copy it.
  std::size_t span_bytes;
  alignas(max_alignment) std::array<std::byte, message_bytes> message;
  alignas(max_alignment) std::array<std::byte, max_staged_bytes> reply;
};

// Returns the offset of the K2kShared, which follows the handler object, so a kernel knows it at compile
// time.
constexpr std::size_t after_state(std::size_t state_bytes) {
  return sizeof(BlockShared) + round_up(state_bytes, std::size_t{max_alignment});
}

// The offsets of the rest of a block's shared memory.
struct SharedLayout {
  std::uint32_t user, user_bytes;                      // What LaunchContext::shared returns.
  std::uint32_t work;                                  // The SchedulerShared.
  std::uint32_t headers, outcomes, messages, replies;  // The staging buffers for part of the input ring.
  std::uint32_t packet;  // The body of the doorbell's packet, if the handler accepts long messages.
  std::uint32_t stage_capacity;
  std::uint32_t bytes;
};

}  // namespace perch::detail::wire
