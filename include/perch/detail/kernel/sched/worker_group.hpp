// The worker warps of a block, which are all its warps except the scheduler's, and a barrier and scans among
// them.
#pragma once

#include "perch/detail/protocol/work_queue.hpp"
#include "perch/device/atomic.hpp"
#include "perch/device/launch_context.hpp"

namespace perch::detail {

class WorkerGroup {
 public:
  PERCH_DEVICE WorkerGroup(const LaunchContext& thread, std::uint32_t scheduler_warp,
                           wire::SchedulerShared& shared)
      : shared_(&shared),
        rank_(thread.thread_rank() - (thread.warp_rank() > scheduler_warp ? thread.warp_size() : 0)),
        size_(thread.block_size() - thread.warp_size()) {}

  // These count threads.
  [[nodiscard]] PERCH_DEVICE std::uint32_t rank() const { return rank_; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t size() const { return size_; }

  // AMD GPUs have no barrier for a subset of warps, so this one is built in shared memory. The last warp to
  // arrive zeroes the count and then releases the next generation, on which one lane of each other warp
  // spins.
  PERCH_DEVICE void sync(const LaunchContext& thread) const {
    thread.sync_warp();
    const BlockRef<std::uint32_t> arrived(shared_->arrived);
    const BlockRef<std::uint32_t> generation(shared_->generation);
    const bool is_lane_0 = thread.lane() == 0;
    const std::uint32_t current = generation.load();
    if (is_lane_0 &&
        arrived.fetch_add(thread.warp_size(), std::memory_order::acq_rel) + thread.warp_size() == size_) {
      arrived.store(0);
      generation.store(current + 1, std::memory_order::release);
    }
    while (thread.warp_any(is_lane_0 && generation.load(std::memory_order::acquire) == current)) {
    }
    thread.sync_warp();
  }

  // Combines the values of the workers up to this one, in their order, or with `OfAll` those of all workers.
  template <bool OfAll, class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T scan(const LaunchContext& thread, const T& value,
                                    const Combine& combine) const {
    static_assert(sizeof(T) <= max_reduced_bytes && alignof(T) <= 16,
                  "perch: a block or a grid reduces values of at most 32 bytes, aligned to at most 16");
    constexpr std::size_t most_warps = 32;
    T* const totals = as<T>(backend::block_scratch<most_warps * max_reduced_bytes>());
    const std::uint32_t warp = rank_ / thread.warp_size();
    const T own = thread.warp_scan(value, combine);
    if (thread.lane() + 1 == thread.warp_size()) totals[warp] = own;
    sync(thread);
    T earlier = totals[0];
    for (std::uint32_t at = 1; at < (OfAll ? size_ / thread.warp_size() : warp); ++at)
      earlier = combine(earlier, totals[at]);
    sync(thread);
    if (OfAll) return earlier;
    if (warp == 0) return own;
    return combine(earlier, own);
  }

 private:
  wire::SchedulerShared* shared_;
  std::uint32_t rank_;
  std::uint32_t size_;
};

}  // namespace perch::detail
