// The loop in which a block with K2K polls its links and handles their messages. protocol/link.hpp has the
// invariants of the links.
//
// In one round, every poller polls its rx endpoint once, and then the block meets at a barrier. Usually it
// goes straight on to handle everything that arrived. Only if credit is short or a deadline is due does the
// first warp run the Arbiter.
//
// A round takes hundreds of instructions, and a warp issues one about every five cycles. So rounds are for
// throughput. A block that has found all its links empty, or that keeps finding one message on the same link,
// changes to the FastLoop.
//
// Invariants
//  1. Every round has at least two barriers. The PollResult is written before the first, and read before the
//     second. The credit changes only between the first and the last, and is read only outside them.
//  2. A poller advances its rx endpoint after the batch. A barrier separates that from any other use of it.
#pragma once

#include "perch/detail/kernel/k2k/arbiter.hpp"

namespace perch::detail {

// Every thread of the block makes each call. `next` and `cursor` refer to the host's next message.
template <class Handler>
class ReceiveLoop {
  using Traits = HandlerTraits<Handler>;
  using Poller = LinkPoller<Handler>;
  using Mask = PollerMask<Traits::scope>;

  static constexpr std::int32_t cost = Traits::max_sends;
  static constexpr bool in_order = handles_in_order(Traits::scope);

 public:
  PERCH_DEVICE ReceiveLoop(const Block<Handler>& block, SendCounters<Traits::scope>& send_counters)
      : block_(block),
        thread_(block.thread),
        k2k_(block.k2k),
        dispatcher_(block),
        send_counters_(send_counters) {}

  PERCH_DEVICE void begin_epoch(const Lease& lease, std::uint64_t next) const {
    if (thread_.thread_rank() == 0) {
      Arbiter<Handler>::begin_epoch(block_, lease, next);
      if constexpr (FastLoop<Handler>::is_compiled) DoorbellWatcher<Handler>::begin_epoch(block_);
      block_.fast_loop().hot =
          k2k_.counts().rx_endpoints > wire::own_links ? wire::own_links : wire::self_link;
    }
    thread_.sync_block();
  }

  // Handles K2K messages, and the host's that come alone, until the Arbiter chooses the host's ring. It
  // returns how many messages to take from there, or zero to end the epoch.
  [[nodiscard]] PERCH_DEVICE std::uint32_t serve(RingCursor& cursor) const {
    if (thread_.thread_rank() == 0 && shared().decision.backlog > 0)
      FastClock::record_host_batch(thread_, k2k_);
    Streak streak;
    for (wire::Decision decision{0, shared().decision.next_start, shared().decision.next_start, 0, {}};;) {
      thread_.sync_block();
      if (run_rounds(decision, streak)) {
        if (rank_ == 0) FastLoop<Handler>::begin(block_, decision.start, cursor);
        thread_.sync_block();
        FastLoop<Handler>(block_, rank_).run(send_counters_);
        const wire::FastLoopShared& left = block_.fast_loop();
        cursor = {left.next_host_message, left.next_host_slot};
        decision.start = decision.next_start = left.start;
        continue;
      }
      if (in_first_warp())
        Arbiter<Handler>(block_).decide(Mask::ready_in(shared().poll), decision.start, cursor);
      thread_.sync_block();
      decision = shared().decision;
      streak.allows_fast_loop = shared().arbiter.busy_until != 0;
      if (decision.source == wire::Decision::Source::Host) return decision.backlog;
    }
  }

  PERCH_DEVICE void end_epoch(std::uint64_t next) const {
    if (!in_first_warp()) return;
    Arbiter<Handler>(block_).end_epoch(next);
    if constexpr (FastLoop<Handler>::is_compiled) DoorbellWatcher<Handler>::end_epoch(block_);
  }

 private:
  // Reading the clock and voting on it costs as much as a short handler, so a batch does it only after this
  // many passes. A slow batch makes the Arbiter due, and the batch after that reads the clock on every pass.
  static constexpr std::uint32_t passes_between_clock_reads = 4;

  // What the latest rounds have found.
  struct Streak {
    Mask pollers{};                 // Those of the last batch.
    bool is_repeated = false;       // The batch before it had the same ones.
    bool allows_fast_loop = false;  // A batch or a run of the Arbiter separates two fast loops.
    std::uint32_t empty_polls = 0;  // Since the last batch.

    [[nodiscard]] constexpr bool wants_fast_loop(std::uint32_t endpoints) const {
      return allows_fast_loop &&
             (empty_polls >= endpoints || (is_repeated && pollers.without_first().is_empty()));
    }
  };

  // Carries out a decision, and then runs rounds. It returns true to switch to the FastLoop, or false
  // to run the Arbiter, and leaves the window's position in `decision.start`. Both of those are outside this
  // function, so that its loop has the registers to itself.
  // NOLINTNEXTLINE(readability-function-cognitive-complexity)
  [[nodiscard]] PERCH_DEVICE bool run_rounds(wire::Decision& decision, Streak& streak) const {
    const PollWindow window(k2k_);
    const std::uint32_t first_poller =
        uniform(thread_, rank_) >> layout().log2_lanes;  // The first in this warp.
    const bool warp_polls = first_poller < window.size;
    const std::uint32_t index = rank_ >> layout().log2_lanes;
    Poller poller(block_, rank_, window.after(decision.start, index), index < window.size);
    FastClock clock(thread_, k2k_);
    StallRetraction stall(block_, rank_);
    if (rank_ == 0) shared().poll = {};

    Mask taken = Mask::of(decision.taken);
    Mask reported{};  // This warp's bits in the PollResult, which it updates by toggling.
    std::uint32_t next_start = decision.next_start;
    bool wants_fast_loop = false;
    for (std::uint32_t clock_period = 1;; clock_period = passes_between_clock_reads) {
      if (taken.is_empty()) {
        thread_.sync_block();
      } else {
        stall.before_batch();
        if (const Mask rest = handle_batch(taken, clock_period, clock); !rest.is_empty()) [[unlikely]] {
          taken = taken.without(rest);
          next_start = window.after(decision.start, rest.first());
        }
        if (taken.has(index)) poller.finish();
        thread_.sync_warp();
        streak = {taken, taken.bits == streak.pollers.bits, true, 0};
        if (rank_ == 0) shared().arbiter.host_recency = 0;
      }
      const bool is_due =
          first_poller == 0 && (taken.is_empty() ? clock.is_due() : is_due_after(taken, clock));
      if (next_start != decision.start) {
        thread_.sync_block();
        poller.move_to(window.after(next_start, index), index < window.size);
        decision.start = next_start;
        streak.is_repeated = false;
      }
      next_start = window.after(next_start, window.size);
      wants_fast_loop = streak.wants_fast_loop(window.endpoints) && FastLoop<Handler>::is_usable(block_);
      if (wants_fast_loop) break;

      if (rank_ == 0) shared().poll.credit = is_due || shared().credit < cost ? -1 : shared().credit;
      if (warp_polls) {
        const Mask ready = Mask::of(poller.poll() << first_poller);
        if (rank_ % thread_.warp_size() == 0)
          Mask{ready.bits ^ reported.bits}.toggle_in(k2k_.unaggregated(shared().poll));
        reported = ready;
      }
      thread_.sync_block();
      const wire::PollResult result = shared().poll;
      taken = Mask::ready_in(result);
      streak.empty_polls = taken.is_empty() ? least(streak.empty_polls + window.size, window.endpoints) : 0;
      if (static_cast<std::int32_t>(taken.count()) * cost > result.credit) break;
      if (taken.is_empty()) clock.count_empty_polls(window.size);
    }
    if (rank_ == 0) clock.flush();
    thread_.sync_warp();
    streak.allows_fast_loop = false;
    decision = {0, decision.start, decision.start, 0, {}};
    return wants_fast_loop;
  }

  // Handles these pollers' messages in passes of one message for each group, and ends with a barrier. It
  // returns the pollers that it did not get to before the batch ran out of time.
  [[nodiscard]] PERCH_DEVICE Mask handle_batch(Mask rest, std::uint32_t clock_period,
                                               const FastClock& clock) const {
    for (std::uint32_t passes = 1;; ++passes) {
      const std::uint32_t first = rest.first();
      const std::uint32_t poller = first + dispatcher_.group_rank();
      const RxSlotView<Handler> slot(k2k_, poller);
      if (in_order || rest.has(poller)) dispatch_slot(block_, slot, slot.type(), send_counters_.next());
      rest = in_order ? rest.without_first() : rest.from(first + dispatcher_.group_count());
      if (rest.is_empty()) break;
      if ((passes & (clock_period - 1)) != 0)
        thread_.sync_block();
      else if (thread_.block_any(rank_ == 0 && clock.elapsed() >= block_.params.batch_ticks))
        return rest;
    }
    thread_.sync_block();
    return rest;
  }

  // The first warp calls this after a batch. The Arbiter is also due if the host has news for it.
  [[nodiscard]] PERCH_DEVICE bool is_due_after(Mask taken, FastClock& clock) const {
    const bool is_due = clock.is_due_after(taken.count());
    if constexpr (FastLoop<Handler>::is_compiled) {
      DoorbellWatcher<Handler> doorbell(block_, rank_);
      if (thread_.warp_any(doorbell.is_busy_poll_due(clock.now())) && doorbell.poll_while_busy()) {
        doorbell.pass_copy_to_arbiter();
        return true;
      }
    }
    return is_due;
  }

  [[nodiscard]] PERCH_DEVICE bool in_first_warp() const { return uniform(thread_, rank_) == 0; }
  [[nodiscard]] PERCH_DEVICE wire::PollerLayout layout() const { return RxSlotView<Handler>::layout(k2k_); }
  [[nodiscard]] PERCH_DEVICE wire::K2kShared& shared() const { return k2k_.shared(); }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  K2kView k2k_;
  Dispatcher<Handler> dispatcher_;
  SendCounters<Traits::scope>& send_counters_;
  std::uint32_t rank_ = opaque(thread_, thread_.thread_rank());
};

}  // namespace perch::detail
