// Lets the priority levels of a block share its pool. Each level sees a ring as large as the whole pool, and
// a page table maps the occupied part of that ring to pages. With one level there is no table. The caller
// holds the block's lock.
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
    return params_.levels == 1 ? place : mapping(place / page) * page + place % page;
  }

  // One lane calls these, with the deque as it is before the change.
  PERCH_DEVICE void add_newest(wire::Deque deque, std::uint32_t count) const {
    shared_.pooled += count;
    if (params_.levels == 1) return;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = end_page(deque, deque.pooled); at < end_page(deque, deque.pooled + count); ++at) {
      const std::uint32_t position = shared_.pages_used++;
      mapping(wrapped(at)) = shared_.pages[position] ^ position;
    }
  }
  template <bool Oldest>
  PERCH_DEVICE void remove(wire::Deque deque, std::uint32_t count) const {
    shared_.pooled -= count;
    if (params_.levels == 1) return;
    const std::uint32_t end = Oldest ? (deque.pool_bottom + count) / page : end_page(deque, deque.pooled);
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = Oldest ? deque.pool_bottom / page : end_page(deque, deque.pooled - count);
         at < end; ++at) {
      const std::uint32_t position = --shared_.pages_used;
      shared_.pages[position] = mapping(wrapped(at)) ^ position;
    }
  }

 private:
  static constexpr std::uint32_t page = wire::page_entries;

  [[nodiscard]] static constexpr std::uint32_t end_page(wire::Deque deque, std::uint32_t pooled) {
    return (deque.pool_bottom + pooled + page - 1) / page;
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t page_count() const { return params_.pool_stride / page; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t wrapped(std::uint32_t at) const {
    return at < page_count() ? at : at - page_count();
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t& mapping(std::uint32_t at) const {
    return shared_.pages[wire::page_table_of(level_, params_.pool_stride) + at];
  }

  const wire::SchedulerParams& params_;
  wire::SchedulerShared& shared_;
  std::uint32_t level_;
};

}  // namespace perch::detail
