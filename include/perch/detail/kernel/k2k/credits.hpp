// Credit-based flow control for a block's K2K sends. protocol/link.hpp has the invariants.
//
// A block keeps one number, `K2kShared::credit`: every one of its tx endpoints has at least that many free
// slots. A handler runs only if that covers its `max_sends`, which is then its SendQuota, so a send never has
// to wait. Each send lowers the number to what its own endpoint has left. Only when the number runs short
// does the block read the receivers' progress, and raise it again.
#pragma once

#include "perch/detail/kernel/k2k/view.hpp"
#include "perch/handler.hpp"

namespace perch::detail {

// What a send finds in its SendQuota.
struct Reservation {
  // This bit of the count says that the message being handled has failed. It also exceeds every limit, so
  // only the slow path of a send has to look at it.
  static constexpr std::uint32_t failed = 1U << 30U;

  std::uint32_t count;  // The sends before this one.
  std::uint32_t limit;

  [[nodiscard]] constexpr bool allows_fast_path() const { return count < limit; }
  [[nodiscard]] constexpr bool is_within_quota() const { return (count & ~failed) < limit; }
  [[nodiscard]] constexpr bool has_failed() const { return (count & failed) != 0; }
};

// The sends that one call of a handler may make. Its threads share one count in shared memory, but a single
// thread keeps it in a register.
template <Scope Who>
struct SendQuota {
  std::uint32_t* shared_count = nullptr;
  std::uint32_t own_count = 0;
  std::uint32_t limit = 0;

  // Counts one more send, and returns the earlier count. The caller refunds the send if it does not make it.
  [[nodiscard]] PERCH_DEVICE std::uint32_t reserve() { return add(1); }
  PERCH_DEVICE void refund() { add(0 - 1U); }

  // Tells later sends that the message has failed. It returns true to only one thread of the group, once.
  [[nodiscard]] PERCH_DEVICE bool mark_failed() {
    const std::uint32_t before =
        is_one_thread(Who) ? own_count : BlockRef<std::uint32_t>(*shared_count).fetch_or(Reservation::failed);
    own_count |= Reservation::failed;
    return (before & Reservation::failed) == 0;
  }

 private:
  PERCH_DEVICE std::uint32_t add(std::uint32_t more) {
    if constexpr (is_one_thread(Who))
      return (own_count += more) - more;
    else
      return BlockRef<std::uint32_t>(*shared_count).fetch_add(more);
  }
};

// The sender calls this for each slot that it has claimed on a tx endpoint.
PERCH_DEVICE inline void consume_credit(const K2kView& k2k, const wire::Endpoint& tx,
                                        std::uint32_t position) {
  BlockRef<std::int32_t>(k2k.unaggregated(k2k.shared().credit))
      .fetch_min(static_cast<std::int32_t>(tx.limit - position - 1));
}

// The block's credit, as the first warp sees it between batches. Every lane has its own copy. `Cost` is the
// most that one handler may send.
template <std::int32_t Cost>
class Credits {
 public:
  PERCH_DEVICE explicit Credits(const K2kView& k2k) : k2k_(k2k), available_(k2k.shared().credit) {}

  [[nodiscard]] PERCH_DEVICE bool covers(std::int32_t handlers) const {
    return handlers * Cost <= available_;
  }
  // Returns how many of `wanted` handlers the credit covers.
  [[nodiscard]] PERCH_DEVICE std::int32_t clamp(std::int32_t wanted) const {
    if constexpr (Cost > 0) wanted = least(wanted, available_ / Cost);
    return wanted;
  }

  // Every lane calls this. It reads each receiver's progress, sets every tx endpoint's limit, and returns
  // which endpoint to another block has the least credit. The block's own two links each get half of the
  // credit that is not reserved for handling their own messages.
  PERCH_DEVICE std::uint32_t refresh(const LaunchContext& thread) {
    std::uint32_t own = k2k_.tx()[wire::self_link].shape.capacity();
    for (std::uint32_t link = 0; link < wire::own_links; ++link)
      own -= k2k_.tx()[link].position - k2k_.rx()[link].position;
    on_own_links_ = static_cast<std::int32_t>(own);

    // One minimum finds both the least credit, in the high bits, and its endpoint.
    constexpr std::uint32_t index_bits = 13;
    constexpr std::uint32_t unlimited = 1U << 17U;
    std::uint32_t tightest = unlimited << index_bits;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = thread.lane(); at < k2k_.counts().tx_endpoints; at += thread.lane_count()) {
      wire::Endpoint& tx = k2k_.tx()[at];
      if (at < wire::own_links) {
        tx.limit = tx.position + static_cast<std::uint32_t>((on_own_links_ - Cost) >> 1U);
      } else {
        tx.limit = SystemRef<std::uint32_t>(*as<std::uint32_t>(tx.ring)).load() + tx.shape.capacity();
        tightest = least(tightest, (tx.limit - tx.position) << index_bits | at);
      }
    }
    fence<MemoryScope::System>(std::memory_order::acquire);
    tightest = thread.warp_reduce(tightest, [](std::uint32_t a, std::uint32_t b) { return least(a, b); });
    on_other_links_ = static_cast<std::int32_t>(tightest >> index_bits);
    available_ = least(on_other_links_, on_own_links_ - Cost);
    return tightest % (1U << index_bits);
  }

  // After `refresh`, this returns whether a link to another block has too little credit for one handler.
  [[nodiscard]] PERCH_DEVICE bool awaits_receiver() const { return on_other_links_ < Cost; }

  // After `refresh`, this reserves the credit for one handler, and returns whether there was enough. A
  // message that came on one of the block's own links may use the credit that is kept for those.
  [[nodiscard]] PERCH_DEVICE bool reserve(bool is_own_link) {
    if (on_other_links_ < Cost || on_own_links_ < (is_own_link ? Cost : 2 * Cost)) return false;
    on_other_links_ -= Cost;
    on_own_links_ -= Cost;
    return true;
  }

  // One lane calls this. Reservations last only for the next batch, whose sends lower the stored number.
  PERCH_DEVICE void store() const { k2k_.shared().credit = available_; }

 private:
  K2kView k2k_;
  std::int32_t available_;
  std::int32_t on_other_links_ = 0;
  std::int32_t on_own_links_ = 0;
};

}  // namespace perch::detail
