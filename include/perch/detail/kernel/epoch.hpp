// The body of every resident kernel. One launch is an epoch: each block restores its checkpoint, runs the
// `on_enter` hook, handles messages until its lease is over, runs the `on_leave` hook, and saves its
// checkpoint.
//
// Messages come from the host's queue and, with K2K, from the block's links. An executor polls those sources
// and runs the handlers. Nothing waits for the host or for another kernel past the lease. A block waits for
// another only within its cluster, at both ends of the epoch, and at grid scope.
#pragma once

#include "perch/detail/kernel/entry.hpp"
#include "perch/detail/kernel/grid/channel_memory.hpp"
#include "perch/detail/kernel/grid/coresidency.hpp"
#include "perch/detail/kernel/inline_executor.hpp"
#include "perch/detail/kernel/launch/clock_probe.hpp"
#include "perch/detail/kernel/sched/pool_executor.hpp"

namespace perch::detail {

template <class Handler>
class Epoch {
  using Executor = std::conditional_t<Scheduled<Handler>, PoolExecutor<Handler>, InlineExecutor<Handler>>;

 public:
  PERCH_DEVICE explicit Epoch(const Block<Handler>& block) : block_(block), thread_(block.thread) {}

  // Every thread of the grid calls this.
  PERCH_DEVICE void run() const {
    Executor executor(block_);
    if constexpr (is_grid) {
      if (!is_coresident()) return;
    }
    const Lease lease(params(), thread_.ticks() + params().lease_ticks);
    if (block_.has_links()) block_.k2k.load_rings(block_.threads());
    if constexpr (Scheduled<Handler>) executor.restore();
    RingCursor cursor = begin();
    if (!block_.has_links() || block_.k2k.load_table(thread_))
      executor.run(lease, cursor);
    else if constexpr (is_grid)
      GridBroadcast<Handler>(block_).stop_followers();
    end(cursor);
  }

 private:
  static constexpr bool is_grid = Block<Handler>::is_grid;
  static constexpr std::uint32_t state_units = (sizeof(Handler) + sizeof(Vec16) - 1) / sizeof(Vec16);

  [[nodiscard]] PERCH_DEVICE bool is_coresident() const {
    const auto report = [&] { block_.status().incomplete(params().epoch); };
    return params().coresidency_ticks == 0 ||
           check_coresidency(thread_, *params().workspace, params().coresidency_ticks, report);
  }

  [[nodiscard]] PERCH_DEVICE RingCursor begin() const {
    if (thread_.thread_rank() == 0 && block_.has_queues())
      block_.status().entered(params().epoch, saved_checkpoint().left_at, thread_.ticks());
    const wire::BlockCheckpoint& saved = saved_checkpoint();
    const RingCursor cursor{saved.next, saved.slot};
    if (thread_.thread_rank() == 0) {
      block_.checkpoint() = saved;
      block_.shared().outcome = {};
      if (saved.left_at != 0) block_.checkpoint().ticks_away += thread_.ticks() - saved.left_at;
      if (Traced<Handler> && block_.has_queues()) Tracer<Handler>(block_).enter(saved.left_at);
    }
    block_.threads().copy_units(saved_state(), live_state(), state_units);
    if constexpr (HasChannels<Handler>) ChannelMemory<Handler>(thread_).load();
    sync_cluster();
    if constexpr (HasEnterHook<Handler>) {
      HookContext<Handler> context = hook_context();
      block_.state().on_enter(context);
      sync_cluster();
    }
    return cursor;
  }

  PERCH_DEVICE void end(RingCursor cursor) const {
    sync_cluster();
    if (block_.has_links()) block_.k2k.save_rings(block_.threads());
    if constexpr (HasChannels<Handler>) ChannelMemory<Handler>(thread_).save();
    if constexpr (HasLeaveHook<Handler>) {
      HookContext<Handler> context = hook_context();
      block_.state().on_leave(context);
      sync_cluster();
    }
    block_.threads().copy_units(live_state(), saved_state(), state_units);
    if constexpr (is_grid)
      hook_context().sync_grid();
    else
      thread_.sync_block();
    if (thread_.thread_rank() != 0 || !block_.has_queues()) return;
    wire::BlockCheckpoint checkpoint = block_.checkpoint();
    checkpoint.next = cursor.next;
    checkpoint.slot = cursor.slot;
    checkpoint.left_at = thread_.ticks();
    saved_checkpoint() = checkpoint;
    Tracer<Handler>(block_).leave();
    block_.status().left(params().epoch, checkpoint);
  }

  // These barriers keep every block out of a neighbour's shared memory until that has been restored, and
  // again once it is being saved.
  PERCH_DEVICE void sync_cluster() const {
    thread_.cluster_size() > 1 ? thread_.sync_cluster() : thread_.sync_block();
  }

  [[nodiscard]] PERCH_DEVICE HookContext<Handler> hook_context() const {
    if constexpr (is_grid)
      return {thread_, params().workspace};
    else
      return thread_;
  }

  [[nodiscard]] PERCH_DEVICE const wire::KernelParams& params() const { return block_.params; }
  [[nodiscard]] PERCH_DEVICE wire::BlockCheckpoint& saved_checkpoint() const {
    return *as<wire::BlockCheckpoint>(params().checkpoints +
                                      thread_.block_rank() * wire::checkpoint_stride(sizeof(Handler)));
  }
  [[nodiscard]] PERCH_DEVICE Vec16* saved_state() const {
    return reinterpret_cast<Vec16*>(&saved_checkpoint() + 1);
  }
  [[nodiscard]] PERCH_DEVICE Vec16* live_state() const {
    return reinterpret_cast<Vec16*>(&block_.shared() + 1);
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
};

// nvcc gives the host's compiler `void` in place of a device function's deduced return type, so the two sides
// could disagree about a reply. It also spells out each kernel's template arguments for that compiler, as the
// device sees them. The host therefore instantiates this with the device's `TypesThatReply`, and can compare.
template <class Handler, std::uint64_t TypesThatReply>
struct ResidentKernel : EntryOf<ResidentKernel<Handler, TypesThatReply>, Handler, wire::KernelParams> {
  static_assert(TypesThatReply == HandlerTraits<Handler>::types_that_reply(),
                "perch: nvcc hides a handler's deduced return type from the host; write the reply's type in "
                "place of `auto`, or make the operator constexpr");

  PERCH_DEVICE static void run(const wire::KernelParams& params) {
    const Block<Handler> block(params);
    Epoch<Handler>(block).run();
  }
};

template <class Handler>
struct ResidentEntry : ResidentKernel<Handler, HandlerTraits<Handler>::types_that_reply()> {};

}  // namespace perch::detail
