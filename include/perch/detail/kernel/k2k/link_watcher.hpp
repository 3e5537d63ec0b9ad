// Watches all of a block's links but the hot one, for the FastLoop. Each lane of the first warp polls the
// first word of one link's next packet. If there are more links than lanes, the window slides along them.
//
// A block's own two links are polled only while it has sent on them, because a load from L2 would slow the
// polling of a cluster's shared memory, and the reply link can be in host memory.
#pragma once

#include "perch/detail/kernel/k2k/link_poller.hpp"

namespace perch::detail {

template <class Handler>
class LinkWatcher {
 public:
  PERCH_DEVICE LinkWatcher(const Block<Handler>& block, std::uint32_t lane)
      : block_(block), k2k_(block.k2k), lane_(lane) {}

  [[nodiscard]] PERCH_DEVICE PollWindow window() const {
    return {k2k_, least(block_.thread.lane_count(), wire::max_pollers)};
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t link_of(std::uint32_t lane) const {
    return window().after(block_.fast_loop().start, lane);
  }
  [[nodiscard]] PERCH_DEVICE bool slides() const { return window().size < window().endpoints; }
  // One lane calls this, between two warp barriers.
  PERCH_DEVICE void slide() const { block_.fast_loop().start = link_of(window().size); }

  PERCH_DEVICE void prepare(std::uint32_t hot, std::uint32_t hot_position) {
    const bool is_used = lane_ < window().size;
    const std::uint32_t rx = is_used ? link_of(lane_) : wire::self_link;
    const wire::Endpoint& link = k2k_.rx()[rx];
    const wire::RingShape ring = RxSlotView<Handler>::ring_shape(k2k_);
    is_watching_ = is_used && rx != hot && k2k_.may_have_message(rx, link.position);
    word_ = as<std::uint64_t>(link.ring + ring.packet_at(link.position));
    flag_ = ring.flag(link.position);
    is_hot_link_live_ = k2k_.may_have_message(hot, hot_position);
    // A send on an own link that is hot and live changes nothing, so then every lane checks the other one.
    const std::uint32_t own = is_hot_link_live_ && hot < wire::own_links ? hot ^ 1U : lane_ % wire::own_links;
    own_sent_ = &k2k_.tx()[own].position;
    own_sent_before_ = *own_sent_;
  }

  // If this is true in any lane, `prepare` must be called again before the next poll.
  [[nodiscard]] PERCH_DEVICE bool has_changed() const { return *own_sent_ != own_sent_before_; }
  [[nodiscard]] PERCH_DEVICE bool is_hot_link_live() const { return is_hot_link_live_; }

  // Returns whether a message has begun to arrive on this lane's link.
  [[nodiscard]] PERCH_DEVICE bool poll() const {
    std::uint64_t word = wire::flagged(0, flag_ ^ 1U);
    if (is_watching_) word = SystemRef<std::uint64_t>(*word_).load();
    return static_cast<std::uint32_t>(wire::flag_of(word)) == flag_;
  }

 private:
  const Block<Handler>& block_;
  K2kView k2k_;
  std::uint32_t lane_;
  std::uint64_t* word_ = nullptr;
  std::uint32_t flag_ = 0;
  bool is_watching_ = false;
  bool is_hot_link_live_ = false;
  const std::uint32_t* own_sent_ = &k2k_.tx()->position;  // The tx position of one of the block's own links.
  std::uint32_t own_sent_before_ = 0;
};

}  // namespace perch::detail
