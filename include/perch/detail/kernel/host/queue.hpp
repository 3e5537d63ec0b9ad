// Finds the parts of a block's queues in host memory. protocol/host_queue.hpp describes them.
#pragma once

#include "perch/detail/kernel/codegen.hpp"
#include "perch/detail/meta/handler_traits.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/sizes.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

template <class Handler>
inline constexpr ProtocolSizes sizes_for{HandlerTraits<Handler>::signatures};

// The messages that the block is handling, and the shared memory that collects their outcomes and replies.
struct Stage {
  wire::Header* headers;
  wire::Outcome* outcomes;
  const std::byte* messages;  // These are in shared memory, or still in the ring if they are large.
  std::byte* replies;
  // Where the long reply to a message in an RxSlot goes. For other messages, the header says where.
  std::byte* long_reply = nullptr;
};

// A block's position in its input ring. Every thread keeps its own copy, in registers.
struct RingCursor {
  std::uint64_t next;  // The number of the next message.
  std::uint32_t slot;  // That message's index in the ring.
};

struct DoorbellState {
  std::uint64_t control;
  std::uint64_t tail;  // How many messages the host has published.
};

template <class Handler>
class HostQueue {
 public:
  static constexpr std::uint32_t completion_words = sizes_for<Handler>.completion_words;
  static constexpr std::uint32_t fixed_message_stride = wire::stride_for(sizes_for<Handler>.message_bytes);
  static constexpr std::uint32_t staged_reply_stride =
      wire::stride_for(sizes_for<Handler>.staged_reply_bytes);

  PERCH_DEVICE HostQueue(const wire::KernelParams& params, std::uint64_t block)
      : layout_(params.queue), base_(params.queues + block * params.queue.bytes) {}

  [[nodiscard]] PERCH_DEVICE wire::Doorbell& doorbell() const { return *as<wire::Doorbell>(base_); }
  [[nodiscard]] PERCH_DEVICE std::uint64_t* extension() const {
    return as<std::uint64_t>(base_ + layout_.extension);
  }
  [[nodiscard]] PERCH_DEVICE wire::BlockStatus& status() const {
    return *as<wire::BlockStatus>(base_ + sizeof(wire::Doorbell));
  }

  // Reads the doorbell without its packet, and calls `meanwhile` while that load is in flight. Every lane of
  // a warp calls this, and gets the same result.
  [[nodiscard]] PERCH_DEVICE DoorbellState read_doorbell(const LaunchContext& thread,
                                                         const auto& meanwhile) const {
    static_assert(wire::Doorbell::control_word == 0 && wire::Doorbell::tail_word == 1);
    const auto [control, tail] = backend::load_pair(reinterpret_cast<WordPair*>(&doorbell()));
    meanwhile();
    return uniform(thread, DoorbellState{control, wire::published_by(tail)});
  }
  [[nodiscard]] PERCH_DEVICE DoorbellState read_doorbell(const LaunchContext& thread) const {
    return read_doorbell(thread, [] {});
  }

  // ---- The input ring ----

  // Messages have the same stride in the ring and when staged. It is a constant unless one can be a span.
  [[nodiscard]] PERCH_DEVICE std::uint32_t message_stride() const {
    return accepts_span ? layout_.message_stride : fixed_message_stride;
  }
  // A handler reads a message that is not staged straight from the ring.
  [[nodiscard]] PERCH_DEVICE bool stages_messages() const {
    return message_stride() <= longest_staged_message(scope_of<Handler>());
  }
  [[nodiscard]] PERCH_DEVICE wire::Header header_at(std::uint32_t slot) const {
    return as<wire::Header>(base_ + layout_.headers)[slot];
  }
  [[nodiscard]] PERCH_DEVICE const std::byte* message_at(std::uint32_t slot) const {
    return base_ + layout_.messages + std::size_t{slot} * message_stride();
  }
  [[nodiscard]] PERCH_DEVICE RingCursor advanced(RingCursor cursor, std::uint32_t count) const {
    return {cursor.next + count, wire::slot_after(cursor.slot, count, layout_.input_capacity)};
  }

  // ---- Where the reply to a message goes ----

  // Returns a send's slot in the output ring, or a call's payload slot.
  [[nodiscard]] PERCH_DEVICE std::byte* reply_slot(wire::Header header) const {
    if (has_long_replies && header.is_call())
      return reinterpret_cast<std::byte*>(completion_slot(header)) + wire::payload_offset(completion_words);
    return base_ + layout_.replies + std::size_t{header.reply_slot()} * layout_.reply_stride;
  }
  [[nodiscard]] PERCH_DEVICE wire::Outcome& outcome_slot(wire::Header send) const {
    return as<wire::Outcome>(base_ + layout_.outcomes)[send.reply_slot()];
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t* completion_slot(wire::Header call) const {
    return as<std::uint64_t>(base_ + (has_long_replies ? layout_.completions : wire::completions_offset)) +
           completion_index(call);
  }
  // Returns the index of a completion slot's first word, counted from that of slot 0.
  [[nodiscard]] PERCH_DEVICE auto completion_index(wire::Header call) const {
    if constexpr (has_long_replies)
      return std::size_t{call.reply_slot()} * layout_.completion_stride;
    else
      return call.reply_slot() * completion_words;
  }
  [[nodiscard]] PERCH_DEVICE wire::ReplyToken token_of(wire::Header call) const {
    return wire::ReplyToken::make(reinterpret_cast<std::uintptr_t>(completion_slot(call)), completion_words,
                                  call.completion_flag(), 0, wire::ReplyToken::Place::Completion,
                                  has_long_replies && (call.bits & wire::Header::replies_to_slot) != 0);
  }

 private:
  static constexpr bool accepts_span = sizes_for<Handler>.accepts_span;
  static constexpr bool has_long_replies = sizes_for<Handler>.has_long_replies;

  const wire::QueueLayout& layout_;
  std::byte* base_;
};

}  // namespace perch::detail
