// Runs a handler of grid scope. Block 0 leads: it alone talks to the host and to other kernels, and it
// broadcasts each message to the other blocks, which follow. If the grid is one cluster and all its messages
// are short, the followers copy a message from block 0's shared memory. Otherwise they read it in the
// GridWorkspace.
//
// Invariants
//  1. A handler runs between two grid barriers. Block 0 writes the header and the message before the first,
//     and reads the outcome after the second. Between them, any thread reads the message, and records an
//     outcome by an atomic maximum.
//  2. Between messages the followers only wait at the first barrier, so block 0 decides for all when to exit.
//  3. The barriers release and acquire at device scope. Block 0's system-scope fences lie outside them, and
//     therefore order every block's accesses with the host's.
//  4. A message-only cluster without K2K is the exception, because the release is most of a barrier's cost.
//     There, a block still releases one handler's stores before the next handler begins, but it may do so
//     after the reply: block 0 in `release_deferred` after a packet, and the followers at the next first
//     barrier. `Context::fail` releases its own outcome. `pull` ends in stores to shared memory, so its reads
//     of block 0 are over before the second barrier.
//  5. The outcome in block 0's BlockShared is zero between messages.
#pragma once

#include "perch/detail/kernel/dispatch.hpp"
#include "perch/device/grid_context.hpp"

namespace perch::detail {

template <class Handler>
class GridBroadcast {
 public:
  PERCH_DEVICE explicit GridBroadcast(const Block<Handler>& block)
      : block_(block),
        grid_(block.thread, block.params.workspace),
        uses_cluster_(all_are_short && grid_.cluster_size() == grid_.grid_size()) {}

  // Block 0 calls this to make the whole grid handle one staged message. A block barrier must follow.
  PERCH_DEVICE void lead(const Stage& stage, std::uint32_t index, bool is_packet,
                         SendState<Scope::Grid> sends) const {
    const std::byte* const staged = stage.messages + std::size_t{index} * block_.params.queue.message_stride;
    // In a cluster, a packet already lies where the followers look for it.
    if (!uses_cluster_ || !is_packet) put(stage.headers[index], staged);
    wire::Outcome& outcome = uses_cluster_ ? block_.shared().outcome : slot().outcome;
    if (!uses_cluster_ && grid_.thread_rank() == 0) outcome = {};
    if (shares_long_reply && grid_.thread_rank() == 0) slot().long_reply = stage.long_reply;
    barrier(is_packet);
    sends.staged_outcome = &stage.outcomes[index];
    Dispatcher<Handler>(block_).handle(
        {&stage.headers[index], &outcome, uses_cluster_ ? staged : workspace_message(),
         stage.replies + std::size_t{index} * HostQueue<Handler>::staged_reply_stride, stage.long_reply},
        0, sends);
    barrier(is_packet);
    if (grid_.thread_rank() != 0) return;
    // For a packet, the stage's outcome is the one in BlockShared, and the ReplyWriter clears it.
    const wire::Outcome recorded = outcome;
    block_.shared().outcome = {};
    if constexpr (HasK2k<Handler>) {
      // With K2K, the caller counts only the refusals of messages that were not forwarded.
      const bool was_forwarded = stage.outcomes[index].is_forwarded();
      if (was_forwarded || recorded.kind() == wire::Outcome::Kind::Failed)
        count_failure(recorded, block_.checkpoint());
      if (was_forwarded) return;
    }
    stage.outcomes[index] = recorded;
  }

  // One warp of block 0 calls this after it has replied to a packet.
  PERCH_DEVICE void release_deferred() const {
    if (defers_release()) fence(std::memory_order::release);
  }

  // Block 0 calls this to make `follow` return in the other blocks.
  PERCH_DEVICE void stop_followers() const {
    put_header({stop_header});
    grid_.sync_grid();
  }

  // A follower needs no reply buffer, because the reply is the result of the grid's first thread.
  PERCH_DEVICE void follow() const {
    wire::BlockShared& shared = block_.shared();
    Stage stage = uses_cluster_
                      ? Stage{&shared.header, in_leader(&shared.outcome), block_.packet_message(), nullptr}
                      : Stage{&slot().header, &slot().outcome, workspace_message(), nullptr};
    for (;;) {
      grid_.sync_grid();
      if (uses_cluster_) pull();
      if (stage.headers->bits == stop_header) return;
      if constexpr (shares_long_reply) stage.long_reply = slot().long_reply;
      Dispatcher<Handler>(block_).handle(stage, 0, {block_.k2k});
      barrier(true);
    }
  }

 private:
  // The contents of `GridWorkspace::broadcast`.
  struct Slot {
    wire::Header header;
    wire::Outcome outcome;
    std::byte* long_reply;
  };

  static constexpr bool all_are_short = sizes_for<Handler>.all_fit_a_long_packet();
  // Every block may write to a span reply. That lies in host memory, so those stores must precede the reply.
  static constexpr bool may_defer_release =
      ordering_of<Handler>() == Ordering::MessageOnly && !sizes_for<Handler>.returns_span && !HasK2k<Handler>;
  static constexpr bool shares_long_reply = HasK2k<Handler> && sizes_for<Handler>.returns_span;
  static constexpr std::uint64_t stop_header = ~std::uint64_t{0};  // No real header has all these bits.

  [[nodiscard]] PERCH_DEVICE bool defers_release() const { return may_defer_release && uses_cluster_; }

  PERCH_DEVICE void barrier(bool may_skip_release) const {
    if (may_skip_release && defers_release())
      backend::sync_cluster_shared_only();
    else
      grid_.sync_grid();
  }

  // Block 0 puts a message where the followers look for it.
  PERCH_DEVICE void put(wire::Header header, const std::byte* staged) const {
    put_header(header);
    // In a cluster the target may be the first slot of the staging buffer, whose own message has been
    // handled.
    std::byte* const target = uses_cluster_ ? block_.packet_message() : workspace_message();
    if (staged == target) return;
    // An RxSlot can be shorter than the stride, and the header of a short reply does not give its size.
    if (uses_cluster_ && !HasK2k<Handler>) return copy_short(staged);
    constexpr std::uint32_t longest_reply =
        HasK2k<Handler> ? least(sizes_for<Handler>.inline_bytes, wire::max_packet_bytes) : 0;
    const std::uint32_t unit = least(block_.params.queue.message_stride, std::uint32_t{sizeof(Vec16)});
    block_.threads().copy(staged, target, wire::round_up(greatest(header.bytes(), longest_reply), unit));
  }

  PERCH_DEVICE void put_header(wire::Header header) const {
    if (grid_.thread_rank() == 0) (uses_cluster_ ? block_.shared().header : slot().header) = header;
  }

  // A follower copies the message from block 0, with the loads of the header and the body in flight together.
  PERCH_DEVICE void pull() const {
    const wire::Header header = *in_leader(&block_.shared().header);
    copy_short(in_leader(block_.packet_message()));
    put_header(header);
    grid_.sync_block();
  }

  PERCH_DEVICE void copy_short(const std::byte* from) const {
    constexpr std::uint32_t bytes = HostQueue<Handler>::fixed_message_stride;
    using Piece = Unit<bytes>;
    block_.threads().template copy_units<1>(as<Piece>(from), as<Piece>(block_.packet_message()),
                                            bytes / sizeof(Piece));
  }

  // Maps an address in this block's shared memory to the same place in block 0's.
  template <class T>
  [[nodiscard]] static PERCH_DEVICE T* in_leader(T* own) {
    return as<T>(backend::map_shared(reinterpret_cast<std::byte*>(own), 0));
  }
  [[nodiscard]] PERCH_DEVICE Slot& slot() const {
    return *as<Slot>(block_.params.workspace->broadcast.data());
  }
  [[nodiscard]] PERCH_DEVICE std::byte* workspace_message() const {
    return reinterpret_cast<std::byte*>(block_.params.workspace) +
           GridWorkspace::bytes_for(grid_.grid_size());
  }

  const Block<Handler>& block_;
  GridContext grid_;
  bool uses_cluster_;
};

}  // namespace perch::detail
