// The kernels that run a user's object as an ordinary launch: plain, grid-stride, overlapped and cooperative.
#pragma once

#include "perch/detail/abi/launch.hpp"
#include "perch/detail/kernel/entry.hpp"
#include "perch/detail/kernel/grid/coresidency.hpp"
#include "perch/detail/kernel/launch/body.hpp"
#include "perch/detail/protocol/launch_error.hpp"
#include "perch/device/grid_context.hpp"

namespace perch::detail {

// One thread calls this to tell the host that its launch did not run. protocol/launch_error.hpp has the
// invariants.
PERCH_DEVICE inline void report_error(const ErrorSink& sink, LaunchErrorSlot::Cause cause,
                                      std::uint64_t value, std::uint64_t limit) {
  LaunchErrorSlot& slot = **sink.error_slot;
  const std::uint64_t reported = SystemRef<std::uint64_t>(slot.reported).load();
  if (SystemRef<std::uint64_t>(slot.consumed).load(std::memory_order::acquire) == reported)
    slot.details = {reported + 1, sink.entry, value, limit, cause};
  SystemRef<std::uint64_t>(slot.reported).store(reported + 1, std::memory_order::release);
}

// Returns a context in which the block has the index that the hardware gave it.
PERCH_DEVICE inline LaunchContext physical_context(const LaunchParams& launch, ChannelParams channels = {}) {
  return LaunchContext({backend::block_idx(),
                        backend::grid_dim(),
                        launch.extent,
                        {backend::shared_memory(), launch.shared_bytes},
                        false,
                        channels});
}

// The physical grid is one row of blocks, which loops over the logical grid. A launch with clusters does not
// loop: its physical grid is sized for the ceiling, and the clusters past the live extent return at once.
template <class Body>
struct GridStrideEntry : EntryOf<GridStrideEntry<Body>, Body, Argument<Body, GridStrideParams>> {
  PERCH_DEVICE static void run(const detail::Argument<Body, GridStrideParams>& argument) {
    const GridStrideParams& params = argument.params;
    const LaunchContext physical = physical_context(params.launch);
    const std::uint64_t live = params.live();
    if (live > params.ceiling()) {
      if (physical.global_rank() == 0)
        report_error(params.error_sink, LaunchErrorSlot::Cause::PastCeiling, live, params.ceiling());
      return;
    }

    const std::uint64_t extent = params.extent_at(live);
    const Dim3 grid(grid_width(extent, physical.block_dim(), physical.cluster_dim()), params.height,
                    params.depth);
    const Dim3 start = physical.block_idx();
    const bool is_clustered = physical.cluster_size() > 1;
    if (is_clustered && start.x >= grid.x) return;
    const std::uint64_t blocks = grid.volume();
    const std::uint64_t stride = is_clustered ? blocks : physical.grid_dim().x;
    const bool is_row = params.height == 1 && params.depth == 1;

    for (std::uint64_t rank = rank_of(start, grid); rank < blocks;) {
      LaunchContext context({is_row ? Dim3(rank, 0, 0) : position_of(rank, grid),
                             grid,
                             extent,
                             {backend::shared_memory(), params.launch.shared_bytes},
                             false});
      argument.body(context);
      if (blocks - rank <= stride) return;
      rank += stride;
      // The next logical block reuses this one's shared memory.
      physical.sync_block();
    }
  }
};

template <class Body>
struct PlainEntry : EntryOf<PlainEntry<Body>, Body, Argument<Body, LaunchParams>> {
  static_assert(check_body<Body>());
  static_assert(!HasChannels<Body>, "perch: a kernel with Channels needs launch_cooperative");
  static_assert(HasChannels<Body> || RunsWith<Body, LaunchContext> || RunsWith<Body, GridContext>,
                "perch: a kernel needs `PERCH_DEVICE void operator()(perch::LaunchContext&) const`, or is a "
                "lambda `[=] PERCH_DEVICE(perch::LaunchContext&) {}` that is not mutable");
  static_assert(RunsWith<Body, LaunchContext> || !RunsWith<Body, GridContext>,
                "perch: a kernel that takes a GridContext needs launch_cooperative");

  PERCH_DEVICE static void run(const detail::Argument<Body, LaunchParams>& argument) {
    LaunchContext context = physical_context(argument.params);
    argument.body(context);
  }

  // Returns the kernel for a grid that is too large for the device. A backend that can start any valid grid
  // needs none, so the body is compiled only once there.
  static Entry* fallback() {
    if constexpr (backend::limits_threads_per_dim)
      return &GridStrideEntry<Body>::get();
    else
      return nullptr;
  }
};

// Later work waits only for this launch, so it must not end before the previous one, even if the body never
// waits for that.
template <class Body>
struct OverlappedEntry : EntryOf<OverlappedEntry<Body>, Body, Argument<Body, LaunchParams>> {
  PERCH_DEVICE static void run(const detail::Argument<Body, LaunchParams>& argument) {
    PlainEntry<Body>::run(argument);
    backend::wait_for_previous_launch();
  }
};

template <class Body>
struct CooperativeEntry : EntryOf<CooperativeEntry<Body>, Body, Argument<Body, CooperativeParams>> {
  using Context = std::conditional_t<HasChannels<Body>, ChannelContext<Body>, GridContext>;
  static_assert(check_body<Body>());
  static_assert(
      RunsWith<Body, Context>,
      "perch: a cooperative kernel needs `PERCH_DEVICE void operator()(perch::GridContext&) const`; it can "
      "take a perch::ChannelContext<Kernel>& if its PERCH_TRAITS list Channels");

  PERCH_DEVICE static void run(const detail::Argument<Body, CooperativeParams>& argument) {
    const CooperativeParams& params = argument.params;
    Context context(physical_context(params.launch, params.channels), params.workspace);
    const auto report = [&] {
      report_error(params.error_sink, LaunchErrorSlot::Cause::GridIncomplete, context.grid_size(), 0);
    };
    if (params.coresidency_ticks == 0 ||
        check_coresidency(context, *params.workspace, params.coresidency_ticks, report)) {
      if constexpr (HasChannels<Body>) ChannelMemory<Body>(context).begin_launch(context);
      argument.body(context);
      if constexpr (HasChannels<Body>) ChannelMemory<Body>(context).end_launch();
    }
  }
};

}  // namespace perch::detail
