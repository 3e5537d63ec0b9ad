// Publishes a block's K2K progress: its endpoints' positions, and whether it is stalled or blocked. The host
// never reads the rings of a running kernel, so this is all that it has to detect work, idleness and
// deadlock.
#pragma once

#include "perch/detail/kernel/block.hpp"

namespace perch::detail {

// Returns whether the block has polled every rx endpoint since its last batch, and found nothing to run.
[[nodiscard]] PERCH_DEVICE inline bool is_drained(const K2kView& k2k, const wire::ArbiterState& state) {
  return state.empty_polls > k2k.counts().rx_endpoints;
}

// One thread calls this before a batch, which may be a long one, if the host may believe the block is
// stalled.
PERCH_DEVICE inline void retract_stall(const K2kView& k2k) { publish(k2k.status().stalled_epoch, 0); }

// Retracts a stall before a loop's first batch. The block's last warp does so, because it is the least likely
// to be on the critical path.
class StallRetraction {
 public:
  // Every thread of the block calls this together.
  template <class Handler>
  PERCH_DEVICE StallRetraction(const Block<Handler>& block, std::uint32_t rank) {
    const bool is_needed = (rank | (block.thread.warp_size() - 1)) + 1 >= block.thread.block_size() &&
                           block.k2k.shared().arbiter.may_seem_stalled;
    word_ = opaque(block.thread, is_needed ? &block.k2k.status().stalled_epoch : nullptr);
  }

  // A vote stays where it is written, so the FastLoop can decide this before the message arrives.
  [[nodiscard]] PERCH_DEVICE bool is_due(const LaunchContext& thread) const {
    return thread.warp_any(word_ != nullptr);
  }

  PERCH_DEVICE void before_batch() { before_batch(word_ != nullptr); }
  PERCH_DEVICE void before_batch(bool is_due) {
    if (is_due) publish(*word_, 0);
    word_ = nullptr;
  }

 private:
  std::uint64_t* word_ = nullptr;
};

PERCH_DEVICE inline void mirror_positions(ThreadGroup warp, const wire::Endpoint* endpoints,
                                          std::uint32_t count) {
  PERCH_DETAIL_ROLLED
  for (std::uint32_t at = warp.rank; at < count; at += warp.size)
    SystemRef<std::uint32_t>(*endpoints[at].mirror).store(endpoints[at].position);
}

// Every lane of the first warp calls this, with its own copy of the state and the number of the host's next
// message. The order of the stores is invariant 5 of protocol/link.hpp.
template <class Handler>
PERCH_DEVICE void publish_progress(const Block<Handler>& block, wire::ArbiterState& state,
                                   std::uint64_t next) {
  const K2kView& k2k = block.k2k;
  state.published_at = state.now;
  const bool is_stalled = is_drained(k2k, state);
  const bool is_blocked = is_stalled && state.is_blocked;
  if (!state.has_news && !is_blocked && (!is_stalled || state.reported_stall)) return;
  state.has_news = false;
  state.reported_stall = is_stalled;
  state.may_seem_stalled |= is_stalled;
  state.blocked_reports += is_blocked ? 1 : 0;

  mirror_positions(block.warp(), k2k.tx(), k2k.counts().tx_endpoints);
  if (block.thread.lane() == 0) {
    if constexpr (Block<Handler>::is_grid) k2k.shared().refused += k2k.followers_refused().exchange(0);
    publish(k2k.status().handled, state.handled);
    publish(k2k.status().refused, state.refused_before + k2k.shared().refused);
    block.status().failures(block.checkpoint());
  }
  block.thread.sync_warp();
  fence<MemoryScope::System>(std::memory_order::release);
  mirror_positions(block.warp(), k2k.rx(), k2k.counts().rx_endpoints);
  if (block.thread.lane() != 0) return;
  publish(k2k.status().settled, next);
  if (is_stalled) publish(k2k.status().stalled_epoch, k2k.epoch());
  const std::uint32_t own_link = state.refuses_reply ? wire::reply_link : wire::self_link;
  publish(k2k.status().blocked_on, !is_blocked ? 0 : 1 + (state.lacks_credit ? state.tightest_tx : own_link));
  publish(k2k.status().blocked_reports, state.blocked_reports);
}

}  // namespace perch::detail
