// The receive path of K2K. A poller is a few lanes of one warp that watch one rx endpoint, with a lane for
// each pair of words in a packet. The read that detects a message has therefore already fetched it, and every
// warp of the block can have such reads in flight. protocol/link.hpp has the invariants.
#pragma once

#include "perch/detail/kernel/k2k/rx_slot.hpp"
#include "perch/detail/kernel/tracer.hpp"

namespace perch::detail {

// The rx endpoints that a block's pollers watch in one round. They are consecutive, and wrap around, so a
// block with more endpoints than pollers slides the window along them.
struct PollWindow {
  PERCH_DEVICE PollWindow(const K2kView& k2k, std::uint32_t pollers)
      : endpoints(k2k.counts().rx_endpoints), size(least(endpoints, pollers)) {}
  PERCH_DEVICE explicit PollWindow(const K2kView& k2k) : PollWindow(k2k, k2k.params().pollers) {}

  [[nodiscard]] constexpr std::uint32_t after(std::uint32_t rx, std::uint32_t steps) const {
    return rx + steps < endpoints ? rx + steps : rx + steps - endpoints;
  }

  std::uint32_t endpoints;
  std::uint32_t size;
};

// A set of a block's pollers.
template <Scope Who>
struct PollerMask {
  static constexpr std::uint32_t most =
      Who == Scope::Thread ? wire::max_pollers_at_thread_scope : wire::max_pollers;
  using Bits = std::conditional_t<most == 64, std::uint64_t, std::uint32_t>;

  Bits bits;

  static constexpr PollerMask of(std::uint64_t bits) { return {static_cast<Bits>(bits)}; }

  [[nodiscard]] constexpr bool is_empty() const { return bits == 0; }
  [[nodiscard]] constexpr bool has(std::uint32_t poller) const {
    return poller < most && (bits >> poller & 1U) != 0;
  }
  [[nodiscard]] constexpr PollerMask from(std::uint32_t poller) const {
    return {poller < most ? bits >> poller << poller : 0};
  }
  [[nodiscard]] constexpr PollerMask without_first() const { return {bits & (bits - 1)}; }
  [[nodiscard]] constexpr PollerMask without(PollerMask others) const { return {bits & ~others.bits}; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t count() const { return backend::count_bits(bits); }
  [[nodiscard]] PERCH_DEVICE std::uint32_t first() const {
    const auto lower = static_cast<std::uint32_t>(bits);
    return most == 32 || lower != 0 ? backend::lowest_bit(lower) : 32 + backend::lowest_bit(upper());
  }

  [[nodiscard]] static constexpr PollerMask ready_in(const wire::PollResult& result) {
    return of(std::uint64_t{result.ready[1]} << 32U | result.ready[0]);
  }
  PERCH_DEVICE void toggle_in(wire::PollResult& result) const {
    BlockRef<std::uint32_t>(result.ready[0]).fetch_xor(static_cast<std::uint32_t>(bits));
    if constexpr (most > 32) BlockRef<std::uint32_t>(result.ready[1]).fetch_xor(upper());
  }

 private:
  [[nodiscard]] constexpr std::uint32_t upper() const {
    return static_cast<std::uint32_t>(std::uint64_t{bits} >> 32U);
  }
};

// One lane of a poller.
template <class Handler>
class LinkPoller {
  using Slot = RxSlotView<Handler>;

 public:
  // `rank` counts lanes from the first poller's first. A poller that is not in use never finds a message.
  PERCH_DEVICE LinkPoller(const Block<Handler>& block, std::uint32_t rank, std::uint32_t rx, bool is_used)
      : block_(block), thread_(block.thread), k2k_(block.k2k), rank_(rank) {
    move_to(rx, is_used);
  }

  PERCH_DEVICE void move_to(std::uint32_t rx, bool is_used) {
    is_used_ = is_used;
    rx_ = is_used ? rx : wire::self_link;
    const wire::Endpoint& endpoint = k2k_.rx()[rx_];
    ring_ = endpoint.ring;
    position_ = endpoint.position;
    is_system_ = endpoint.shape.location == wire::RingLocation::System;
  }

  // This lane's pair of the link's next packet, and where its data goes in the RxSlot.
  struct Target {
    WordPair* from;
    wire::Payload12* to;
    std::uint32_t flag;

    // Returns whether the pair has arrived. Until then it stores stale data, which nobody reads.
    [[nodiscard]] PERCH_DEVICE bool poll() const { return accept(backend::load_pair(from)); }
    [[nodiscard]] PERCH_DEVICE bool accept(WordPair pair) const {
      *to = wire::Payload12::in(pair);
      return wire::Payload12::has_flag(pair, flag);
    }
  };

  // Prepares the RxSlot for the link's next message, and returns what this lane must poll.
  [[nodiscard]] PERCH_DEVICE Target prepare() const {
    const wire::RingShape ring = Slot::ring_shape(k2k_);
    if (is_used_ && lane() == 0) {
      slot().header().outcome = {};
      if (ring.has_payload_slots()) slot().header().payload = ring_ + ring.payload_at(position_);
      Tracer<Handler>(block_).expect_from_link(slot().poller(), rx_, position_);
    }
    const std::uint32_t pair = least(lane(), layout().pair_count - 1);
    return {as<WordPair>(ring_ + ring.packet_at(position_)) + pair, slot().packet() + pair,
            ring.flag(position_)};
  }

  // The whole warp calls this to poll once. It returns a bit for each of the warp's pollers that has a
  // message.
  [[nodiscard]] PERCH_DEVICE std::uint64_t poll() const {
    // A scheduled kernel's workers can be sending meanwhile, so it cannot tell from its own position.
    const bool is_live = (Scheduled<Handler> && HandlerTraits<Handler>::max_sends > 0) ||
                         k2k_.may_have_message(rx_, position_);
    const Target target = prepare();
    bool has_arrived = is_used_ && is_live && target.poll();
    if (thread_.block_size() < layout().pair_count) [[unlikely]]
      has_arrived = has_arrived && poll_rest(target);
    // Lane n of the warp checks that all the lanes of the warp's poller n have their pairs.
    const std::uint32_t first_lane = rank_ % thread_.warp_size() << layout().log2_lanes;
    const std::uint64_t missing = thread_.ballot(!has_arrived);
    const std::uint64_t ready =
        thread_.ballot(first_lane < thread_.lane_count() && missing >> first_lane << (64 - lanes()) == 0);
    if (ready != 0) acquire();
    return ready;
  }

  PERCH_DEVICE void acquire() const {
    if (Slot::is_ordered || sizes_for<Handler>.has_long_replies || has_payload_slots())
      backend::fence_device_or_system(is_system_, std::memory_order::acquire);
  }

  // The poller calls this after the message's handler and a barrier. It replies, if anyone waits for that,
  // and returns the slot's credit to the sender. A warp barrier must follow.
  PERCH_DEVICE void finish() { finish({lane(), lanes_present()}); }
  // Lanes that repeat this poller's loads can join it in `group`.
  PERCH_DEVICE void finish(ThreadGroup group) {
    const wire::Outcome outcome = slot().header().outcome;
    const wire::ReplyToken token = slot().header().token;
    ++position_;
    if (!outcome.is_forwarded() && (token.is_owed() || outcome.failed())) {
      if (token.is_owed()) slot().reply(token, outcome, group);
      if (group.rank == 0) count_failure<true>(outcome, block_.checkpoint());
    }
    // The packet was read before the barrier, but the handler may have left reads of a payload slot in
    // flight.
    if (has_payload_slots()) backend::fence_device_or_system(is_system_, std::memory_order::release);
    if (group.rank != 0) return;
    k2k_.rx()[rx_].position = position_;
    SystemRef<std::uint32_t>(*as<std::uint32_t>(ring_)).store(position_);
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t rx() const { return rx_; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t position() const { return position_; }

 private:
  [[nodiscard]] PERCH_DEVICE wire::PollerLayout layout() const { return Slot::layout(k2k_); }
  [[nodiscard]] PERCH_DEVICE Slot slot() const { return {k2k_, rank_ >> layout().log2_lanes}; }
  [[nodiscard]] PERCH_DEVICE bool has_payload_slots() const {
    return Slot::ring_shape(k2k_).has_payload_slots();
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t lanes() const { return 1U << layout().log2_lanes; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t lane() const { return rank_ & (lanes() - 1); }
  // A small block may have fewer threads than a poller has lanes.
  [[nodiscard]] PERCH_DEVICE std::uint32_t lanes_present() const {
    return least(lanes(), thread_.block_size());
  }

  // Polls the pairs of the lanes that a small block lacks.
  [[nodiscard]] PERCH_DEVICE bool poll_rest(Target own) const {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t on = lanes_present(); lane() + on < layout().pair_count; on += lanes_present()) {
      if (!Target{own.from + on, own.to + on, own.flag}.poll()) return false;
    }
    return true;
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  K2kView k2k_;
  std::uint32_t rank_;
  bool is_used_ = false;
  bool is_system_ = false;
  std::uint32_t rx_ = 0;
  std::byte* ring_ = nullptr;
  std::uint32_t position_ = 0;
};

}  // namespace perch::detail
