// Writes the results of the host's messages back across the bus: replies to the output ring, completions to
// callers, and the count of handled messages. protocol/host_queue.hpp has the invariants.
#pragma once

#include "perch/detail/kernel/block.hpp"
#include "perch/detail/kernel/reply.hpp"

namespace perch::detail {

template <class Handler>
class ReplyWriter {
  static constexpr std::uint32_t completion_words = HostQueue<Handler>::completion_words;
  static constexpr std::uint32_t reply_stride = HostQueue<Handler>::staged_reply_stride;
  static constexpr std::uint64_t staged_types = sizes_for<Handler>.staged_reply_types;
  static constexpr bool returns_span = sizes_for<Handler>.returns_span;
  // The bits of a header that say that the handler may access a payload slot or the ring, and so must
  // release.
  static constexpr std::uint64_t uses_slots =
      (sizes_for<Handler>.has_long_replies ? wire::Header::replies_to_slot : 0) |
      (sizes_for<Handler>.has_long_messages ? wire::Header::in_ring : 0);

 public:
  // Every thread of the block calls this together.
  PERCH_DEVICE explicit ReplyWriter(const Block<Handler>& block)
      : block_(block),
        thread_(block.thread),
        word_source_(opaque(thread_, word_source(thread_.lane()))),
        word_target_(opaque(thread_, block.queue.completion_slot({}) + thread_.lane())) {}

  // The first warp calls this after the handler of the doorbell's packet, with a lane for each word of a
  // completion slot. A call that succeeded takes the fast path, which is `complete` with every address worked
  // out in advance: each lane loads one word and stores it.
  PERCH_DEVICE void finish_packet(const Stage& stage, std::uint64_t handled) {
    const unsigned lane = thread_.lane();
    const wire::Header header = block_.shared().header;
    const wire::Outcome outcome = block_.shared().outcome;
    const wire::Payload6 data = *as<wire::Payload6>(block_.shared_base + word_source_);
    // This keeps the three loads together. A compiler would otherwise put two of them behind the branch.
    thread_.sync_warp();
    const bool is_fast = is_plain_success(header, outcome);
    if (is_fast && lane < completion_words) {
      if (ordering_of<Handler>() == Ordering::ReleaseAcquire || (header.bits & uses_slots) != 0)
        fence<MemoryScope::System>(std::memory_order::release);
      publish(word_target_[block_.queue.completion_index(header)],
              wire::flagged(data.word(), header.completion_flag()));
    }
    thread_.sync_warp();
    if (is_fast) {
      if (lane == 0) block_.status().handled(handled);
      if (returns_span && lane == 0) block_.shared().outcome = {};
    } else {
      store(block_.warp(), stage, 1);
      thread_.sync_warp();
      finish_batch(stage, 1, handled);
      if (lane == 0) block_.shared().outcome = {};
    }
  }

  // Writes the replies and outcomes of the first `count` staged messages, except those that go in completion
  // slots, and counts their failures.
  PERCH_DEVICE void store(ThreadGroup group, const Stage& stage, std::uint32_t count) const {
    if constexpr (reply_stride > 0) store_replies(group, stage, count);
    for (std::uint32_t index = group.rank; index < count; index += group.size) {
      const wire::Outcome outcome = stage.outcomes[index];
      if (outcome.bits == 0 && !returns_span) continue;
      if (const wire::Header header = stage.headers[index];
          header.reply_mode() == wire::ReplyMode::OutputRing)
        block_.queue.outcome_slot(header) = outcome;
      count_failure<HasK2k<Handler>>(outcome, block_.checkpoint());
    }
  }

  // The first warp calls this after a barrier. It releases everything that the batch wrote, completes the
  // calls among the first `count` staged messages, and tells the host. It would not help to let another warp
  // poll meanwhile, because a fence waits for every read that its multiprocessor has in flight.
  PERCH_DEVICE void finish_batch(const Stage& stage, std::uint32_t count, std::uint64_t handled) {
    if (thread_.lane() == 0 && failures() != failures_published_) {
      failures_published_ = failures();
      block_.status().failures(block_.checkpoint());
    }
    thread_.sync_warp();
    fence<MemoryScope::System>(std::memory_order::release);
    complete_calls(stage, count);
    if (thread_.lane() == 0) block_.status().handled(handled);
    thread_.sync_warp();
  }

  // One thread that is about to trap calls this, in place of the block's `store` and `finish_batch`.
  PERCH_DEVICE static void finish_alone(const Block<Handler>& block, const Stage& stage, std::uint32_t count,
                                        std::uint64_t handled) {
    constexpr ThreadGroup alone{0, 1};
    ReplyWriter(block, 0, nullptr).store(alone, stage, count);
    fence<MemoryScope::System>(std::memory_order::release);
    for (std::uint32_t index = 0; index < count; ++index) {
      if (!stage.headers[index].is_call() || stage.outcomes[index].is_forwarded()) continue;
      complete(block.queue.token_of(stage.headers[index]), stage.outcomes[index],
               {stage.replies + std::size_t{index} * reply_stride,
                (completion_words - 1) * sizeof(wire::Payload6)},
               alone);
    }
    block.status().handled(handled);
  }

 private:
  PERCH_DEVICE ReplyWriter(const Block<Handler>& block, std::uint32_t source, std::uint64_t* target)
      : block_(block), thread_(block.thread), word_source_(source), word_target_(target) {}

  // Whether this is a call that has succeeded, and whose reply is either short or already in its payload
  // slot.
  [[nodiscard]] static constexpr bool is_plain_success(wire::Header header, wire::Outcome outcome) {
    if constexpr (sizes_for<Handler>.has_long_replies) {
      const bool is_staged = (staged_types >> header.type() & 1U) != 0;
      return header.is_call() && !outcome.failed() &&
             (!is_staged || header.reply_mode() == wire::ReplyMode::Completion);
    }
    return (outcome.bits | (header.bits & wire::Header::reply_mode_bits)) == wire::Header::plain_call;
  }

  // The low half shows any change that one batch can make, and a block of 1,024 has no register to spare.
  [[nodiscard]] PERCH_DEVICE std::uint32_t failures() const {
    return static_cast<std::uint32_t>(block_.checkpoint().failures);
  }

  // Returns the offset in shared memory of the data for one word of a packet's completion.
  static constexpr std::uint32_t word_source(std::uint32_t word) {
    // NOLINTNEXTLINE(misc-redundant-expression): it is redundant only if a completion has no body.
    const bool is_body = word > 0 && word < completion_words;
    return static_cast<std::uint32_t>(is_body ? offsetof(wire::BlockShared, reply) +
                                                    (word - 1) * sizeof(wire::Payload6)
                                              : offsetof(wire::BlockShared, outcome));
  }

  PERCH_DEVICE void store_replies(ThreadGroup group, const Stage& stage, std::uint32_t count) const {
    using Piece = Unit<reply_stride>;
    constexpr std::uint32_t pieces = reply_stride / sizeof(Piece);
    for (std::uint32_t at = group.rank; at < count * pieces; at += group.size) {
      const wire::Header header = stage.headers[at / pieces];
      if (HasK2k<Handler> && stage.outcomes[at / pieces].is_forwarded()) continue;
      if ((staged_types >> header.type() & 1U) != 0 && header.reply_mode() != wire::ReplyMode::Completion)
        as<Piece>(block_.queue.reply_slot(header))[at % pieces] = as<Piece>(stage.replies)[at];
    }
  }

  // Each lane takes one word at a time, of whichever call. The words past a short reply's end carry whatever
  // follows it in the staging buffer, which the host ignores.
  PERCH_DEVICE void complete_calls(const Stage& stage, std::uint32_t count) const {
    for (std::uint32_t at = thread_.lane(); at < count * completion_words; at += thread_.lane_count()) {
      const std::uint32_t index = at / completion_words;
      const wire::Header header = stage.headers[index];
      const wire::Outcome outcome = stage.outcomes[index];
      if (!header.is_call() || (HasK2k<Handler> && outcome.is_forwarded())) continue;
      complete(block_.queue.token_of(header), outcome,
               {stage.replies + std::size_t{index} * reply_stride,
                (completion_words - 1) * sizeof(wire::Payload6)},
               {at % completion_words, completion_words});
    }
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  std::uint32_t word_source_;   // Where this lane's word of a packet's completion comes from.
  std::uint64_t* word_target_;  // Where that word goes in completion slot 0.
  std::uint32_t failures_published_ = 0;
};

}  // namespace perch::detail
