// Lets the priority levels of a block share its pool. Each level sees a ring as large as the whole pool, and
// a page table maps the occupied part of that ring to pages. A kernel with one level does not use this. The
// caller holds the block's lock.
//
// Invariants
//  1. A level has the pages from the one that holds its `pool_bottom` to the one that holds its newest entry.
//  2. The free pages are a stack, from position `pages_used` up. Each is stored XORed with its position, so
//     zeroed memory is a full stack.
#pragma once

#include "perch/detail/kernel/thread_group.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/work_queue.hpp"

namespace perch::detail {

class PoolPages {
 public:
  PERCH_DEVICE PoolPages(const wire::SchedulerParams& params, wire::SchedulerShared& shared,
                         std::uint32_t level)
      : params_(params), shared_(shared), level_(level) {}

  // Returns the index in the pool of a place in the level's ring.
  [[nodiscard]] PERCH_DEVICE std::uint32_t index_of(std::uint32_t place) const {
    return shared_.pages[place / page].of_level[level_] * page + place % page;
  }

  // One lane calls these, with the deque as it is before the change.
  PERCH_DEVICE void add_newest(wire::Deque deque, std::uint32_t count) const {
    shared_.pooled += count;
    const std::uint32_t end = deque.pool_bottom + deque.pooled;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t place = wire::round_up(end, page); place < end + count; place += page) {
      const std::uint32_t position = shared_.pages_used++;
      const std::uint32_t free_page = shared_.pages[position].free ^ position;
      mapping(place) = free_page;
    }
  }
  template <bool Oldest>
  PERCH_DEVICE void remove(wire::Deque deque, std::uint32_t count) const {
    shared_.pooled -= count;
    // At the old end a page is free once its last place is, and at the new end once its first is.
    const std::uint32_t first = deque.pool_bottom + (Oldest ? 0 : deque.pooled - count);
    PERCH_DETAIL_ROLLED
    for (std::uint32_t place = Oldest ? first | (page - 1) : wire::round_up(first, page);
         place < first + count; place += page) {
      const std::uint32_t freed = mapping(place);
      const std::uint32_t position = --shared_.pages_used;
      shared_.pages[position].free = freed ^ position;
    }
  }

 private:
  static constexpr std::uint32_t page = wire::page_entries;

  // The place may be up to one lap past the end of the ring.
  [[nodiscard]] PERCH_DEVICE std::uint32_t& mapping(std::uint32_t place) const {
    return shared_.pages[least(place, place - params_.pool_stride) / page].of_level[level_];
  }

  const wire::SchedulerParams& params_;
  wire::SchedulerShared& shared_;
  std::uint32_t level_;
};

}  // namespace perch::detail
