// Credit-based flow control for a scheduled handler that sends. Its workers start items at any time, so there
// is no moment between batches at which the block could count its credit, as kernel/k2k/credits.hpp does.
//
// Invariants
//  1. Only the scheduler warp raises a tx endpoint's limit, with a release that follows its acquiring read of
//     the receiver's progress.
//  2. A worker starts items under the block's lock, and only if every tx endpoint has credit for all that
//     they and the running items may send. What a running item has sent already counts twice, which is safe.
//  3. The scheduler warp makes that check for an ordinary message, also under the lock. No item starts from
//     then until a worker has taken a message, so items cannot take the credit first.
//  4. The last `cost` slots of the block's link to itself are for the messages that came on that link.
#pragma once

#include "perch/detail/kernel/block.hpp"

namespace perch::detail {

// Every lane of one warp makes each call.
template <class Handler>
class SendCredit {
  static constexpr std::uint32_t cost = HandlerTraits<Handler>::max_sends;

 public:
  static constexpr bool is_needed = cost > 0;

  PERCH_DEVICE explicit SendCredit(const Block<Handler>& block) : thread_(block.thread), k2k_(block.k2k) {}

  // The tx endpoint that has the least credit, and for how many items that is enough.
  struct Tightest {
    std::uint32_t items, tx;
  };

  [[nodiscard]] PERCH_DEVICE Tightest tightest(bool is_from_self = false) const {
    constexpr std::uint32_t index_bits = 13;
    std::uint32_t key = ~0U;
    for_each_endpoint([&](wire::Endpoint& tx, std::uint32_t at) {
      // Reading the position first keeps it from being past the limit.
      const std::uint32_t position = BlockRef<std::uint32_t>(tx.position).load(std::memory_order::acquire);
      const std::uint32_t limit = BlockRef<std::uint32_t>(tx.limit).load(std::memory_order::acquire);
      const std::uint32_t free = least(limit - position, tx.shape.capacity());
      const std::uint32_t reserved = at == wire::self_link && !is_from_self ? least(free, cost) : 0;
      key = least(key, (free - reserved) << index_bits | at);
    });
    key = butterfly(thread_, key, [](std::uint32_t a, std::uint32_t b) { return least(a, b); });
    thread_.sync_warp();
    return {(key >> index_bits) / greatest(cost, 1U), key % (1U << index_bits)};
  }

  // Returns how many of `wanted` items can start beside those that are running.
  [[nodiscard]] PERCH_DEVICE std::uint32_t clamp(std::uint32_t wanted, std::uint32_t running) const {
    if constexpr (is_needed) {
      const std::uint32_t items = tightest().items;
      return least(wanted, items - least(items, running));
    }
    return wanted;
  }

  // ---- The scheduler warp calls these ----

  PERCH_DEVICE void refresh() const {
    for_each_endpoint([](wire::Endpoint& tx, std::uint32_t /*at*/) {
      const std::uint32_t head =
          SystemRef<std::uint32_t>(*as<std::uint32_t>(tx.ring)).load(std::memory_order::acquire);
      BlockRef<std::uint32_t>(tx.limit).store(head + tx.shape.capacity(), std::memory_order::release);
    });
    thread_.sync_warp();
  }

  // Tells the host what has been sent. Invariant 5 of protocol/link.hpp needs a release after this.
  PERCH_DEVICE void mirror_positions() const {
    for_each_endpoint([](wire::Endpoint& tx, std::uint32_t /*at*/) {
      SystemRef<std::uint32_t>(*tx.mirror).store(BlockRef<std::uint32_t>(tx.position).load());
    });
    thread_.sync_warp();
  }

 private:
  // A scheduled handler cannot ask, so it never uses the reply link.
  PERCH_DEVICE void for_each_endpoint(const auto& visit) const {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = thread_.lane(); at < k2k_.counts().tx_endpoints; at += thread_.warp_size()) {
      if (at != wire::reply_link) visit(k2k_.tx()[at], at);
    }
  }

  const LaunchContext& thread_;
  K2kView k2k_;
};

}  // namespace perch::detail
