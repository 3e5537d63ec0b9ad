// One thread's view of a resident block: the launch's parameters, and where the block's state and queues are.
// Every part of the device runtime holds a reference to it. After inlining it is only a few registers.
#pragma once

#include "perch/detail/kernel/host/queue.hpp"
#include "perch/detail/kernel/k2k/view.hpp"
#include "perch/detail/kernel/status.hpp"

namespace perch::detail {

template <class Handler>
class Block {
 public:
  static constexpr bool is_grid = scope_of<Handler>() == Scope::Grid;

  // Every thread of the block calls this together.
  PERCH_DEVICE explicit Block(const wire::KernelParams& kernel_params)
      : params(kernel_params),
        thread({{backend::block_idx().x, 0, 0},
                backend::grid_dim().x,
                backend::grid_dim().x * backend::block_dim().x,
                {backend::shared_memory() + params.shared.user, params.shared.user_bytes},
                true,
                params.channels}),
        queue(params, is_grid ? 0 : thread.block_rank()),
        shared_base(backend::shared_memory() + (Scheduled<Handler> ? 0 : sizeof(Vec16) * opaque(thread, 0U))),
        uniform_base(backend::shared_memory() +
                     (HasK2k<Handler> || Scheduled<Handler> ? sizeof(Vec16) * uniform(thread, 0U) : 0)),
        k2k(params, uniform_base, sizeof(Handler), {HasK2k<Handler> ? opaque(thread, 0U) : 0}) {}

  [[nodiscard]] PERCH_DEVICE wire::BlockShared& shared() const { return *as<wire::BlockShared>(shared_base); }
  // The working copy of the checkpoint, in shared memory.
  [[nodiscard]] PERCH_DEVICE wire::BlockCheckpoint& checkpoint() const { return shared().checkpoint; }
  [[nodiscard]] PERCH_DEVICE Handler& state() const {
    return *as<Handler>(shared_base + sizeof(wire::BlockShared));
  }
  [[nodiscard]] PERCH_DEVICE wire::FastLoopShared& fast_loop() const {
    return *as<wire::FastLoopShared>(uniform_base + offsetof(wire::BlockShared, reply));
  }
  [[nodiscard]] PERCH_DEVICE StatusWriter status() const { return StatusWriter(queue.status()); }

  // Returns where the message of the doorbell's packet goes.
  [[nodiscard]] PERCH_DEVICE std::byte* packet_message() const {
    return sizes_for<Handler>.has_long_messages ? backend::shared_memory() + params.shared.packet
                                                : shared().message.data();
  }

  // At grid scope, only block 0 has queues and links.
  [[nodiscard]] PERCH_DEVICE bool has_queues() const { return !is_grid || thread.block_rank() == 0; }
  [[nodiscard]] PERCH_DEVICE bool has_links() const { return HasK2k<Handler> && has_queues(); }
  [[nodiscard]] PERCH_DEVICE ThreadGroup threads() const {
    return {thread.thread_rank(), thread.block_size()};
  }
  [[nodiscard]] PERCH_DEVICE ThreadGroup warp() const { return {thread.lane(), thread.lane_count()}; }

  const wire::KernelParams& params;
  LaunchContext thread;
  HostQueue<Handler> queue;
  // Both of these are the start of shared memory; see codegen.hpp.
  std::byte* shared_base;
  std::byte* uniform_base;
  K2kView k2k;
};

}  // namespace perch::detail
