// Finds a block's deques and the rest of its scheduler memory, and saves and restores them between epochs.
// protocol/work_queue.hpp describes that memory.
#pragma once

#include "perch/detail/kernel/thread_group.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/work_queue.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

// A resident grid has one dimension.
PERCH_DEVICE inline std::uint32_t own_block() { return static_cast<std::uint32_t>(backend::block_idx().x); }
PERCH_DEVICE inline std::uint32_t grid_blocks() { return static_cast<std::uint32_t>(backend::grid_dim().x); }

// A WorkItem as a deque holds it. A count of zero stands for no entry.
template <class Payload>
struct alignas(wire::max_alignment) WorkEntry {
  Payload payload;
  std::uint32_t index, count;

  static constexpr WorkEntry of(const WorkItem<Payload>& item) {
    return {item.payload, item.index, item.count};
  }
  // This goes through bytes, because a payload need not have a default constructor.
  static constexpr WorkEntry none() {
    return std::bit_cast<WorkEntry>(std::array<Vec16, sizeof(WorkEntry) / sizeof(Vec16)>{});
  }
};

template <class Payload>
class PriorityDeques {
 public:
  using Entry = WorkEntry<Payload>;

  PERCH_DEVICE PriorityDeques(const wire::SchedulerParams& params, std::byte* shared)
      : params_(&params), shared_(shared) {}

  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return *params_; }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerShared& shared() const {
    return *as<wire::SchedulerShared>(shared_);
  }
  // At block scope, this is the entry that the workers are running.
  [[nodiscard]] PERCH_DEVICE Entry& current() const {
    return *as<Entry>(shared_ + sizeof(wire::SchedulerShared));
  }
  [[nodiscard]] PERCH_DEVICE Entry& in_ring(std::uint32_t position) const {
    return as<Entry>(shared_ + layout().ring())[ring_index(position)];
  }
  [[nodiscard]] PERCH_DEVICE Entry* warp_cache(std::uint32_t worker) const {
    return as<Entry>(shared_ + layout().pool()) + worker * params().cache_capacity;
  }
  // A kernel has either these or warp caches.
  [[nodiscard]] PERCH_DEVICE Entry& hand_off_slot(std::uint32_t worker) const {
    return as<Entry>(shared_ + layout().pool())[worker];
  }
  [[nodiscard]] PERCH_DEVICE Entry* pool() const { return as<Entry>(shared().pool); }
  [[nodiscard]] PERCH_DEVICE wire::TransferSlot& transfer_slot(std::uint32_t block) const {
    return *as<wire::TransferSlot>(params().regions + block * params().region_bytes);
  }
  [[nodiscard]] PERCH_DEVICE wire::RangeOffer& range_offer(std::uint32_t block) const {
    return *as<wire::RangeOffer>(params().regions + block * params().region_bytes + layout().offer());
  }
  [[nodiscard]] PERCH_DEVICE wire::TransferSlot& own_slot() const {
    return *as<wire::TransferSlot>(shared().region);
  }
  [[nodiscard]] PERCH_DEVICE wire::RangeOffer& own_offer() const {
    return *as<wire::RangeOffer>(shared().region + layout().offer());
  }
  [[nodiscard]] PERCH_DEVICE static Entry* batch_in(wire::TransferSlot& slot) {
    return reinterpret_cast<Entry*>(&slot + 1);
  }

  // This takes no lock, so the result may already be out of date.
  [[nodiscard]] PERCH_DEVICE wire::QueueSummary summary() const {
    return std::bit_cast<wire::QueueSummary>(BlockRef<std::uint64_t>(shared().summary).load());
  }

  // The whole block calls these two, between barriers.
  PERCH_DEVICE void restore(ThreadGroup threads) const {
    if (threads.rank == 0) {
      shared().region = reinterpret_cast<std::byte*>(&transfer_slot(own_block()));
      shared().pool = saved() + layout().pool();
      shared().pages = reinterpret_cast<wire::PageRow*>(pool() + params().pool_stride);
    }
    copy(threads, saved(), shared_);
  }
  PERCH_DEVICE void save(ThreadGroup threads) const { copy(threads, shared_, saved()); }

 private:
  [[nodiscard]] PERCH_DEVICE wire::SchedulerLayout layout() const {
    return {sizeof(Entry), params().ring_capacity};
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t ring_index(std::uint32_t position) const {
    return position & (params().ring_capacity - 1);
  }
  [[nodiscard]] PERCH_DEVICE std::byte* saved() const {
    return params().regions + backend::block_idx().x * params().region_bytes + layout().saved_shared();
  }

  // Copies the SchedulerShared, and only the occupied part of the ring.
  PERCH_DEVICE void copy(ThreadGroup threads, const std::byte* from, std::byte* to) const {
    threads.copy_units(as<Vec16>(from), as<Vec16>(to), offsetof(wire::SchedulerShared, pool) / sizeof(Vec16));
    PERCH_DETAIL_ROLLED
    for (std::uint32_t level = 0; level < params().levels; ++level) {
      const wire::Deque deque = as<wire::SchedulerShared>(from)->deques[level];
      PERCH_DETAIL_ROLLED
      for (std::uint32_t at = threads.rank; at < deque.in_shared(); at += threads.size) {
        const std::uint32_t index = ring_index(deque.bottom + at);
        as<Entry>(to + layout().ring())[index] = as<Entry>(from + layout().ring())[index];
      }
    }
  }

  const wire::SchedulerParams* params_;
  std::byte* shared_;
};

}  // namespace perch::detail
