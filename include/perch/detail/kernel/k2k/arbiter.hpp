// The slow path of a block with K2K. The first warp runs it when credit is short or a deadline is due. It
// publishes progress, reads the doorbell, refreshes the credit, and decides whether the next batch comes from
// the links or from the host, or whether the epoch ends. protocol/link.hpp has the invariants.
//
// Every lane works on its own copy of the ArbiterState, and reaches the same decisions.
#pragma once

#include "perch/detail/kernel/k2k/fast_loop.hpp"
#include "perch/detail/kernel/lease.hpp"

namespace perch::detail {

template <class Handler>
class Arbiter {
  using Traits = HandlerTraits<Handler>;
  using Mask = PollerMask<Traits::scope>;
  using Source = wire::Decision::Source;
  using Method = typename DoorbellWatcher<Handler>::Method;

  // Each message whose handler may send costs the most that any handler may.
  static constexpr std::int32_t cost = Traits::max_sends;
  static constexpr bool has_no_sends = cost > 0 &&
                                       std::popcount(Traits::types_that_send()) < int{Traits::count};
  // Publishing costs a read across the bus and a fence, so a busy block does it this many times less often.
  static constexpr std::uint64_t busy_intervals = 32;

 public:
  PERCH_DEVICE explicit Arbiter(const Block<Handler>& block)
      : block_(block),
        thread_(block.thread),
        k2k_(block.k2k),
        state_(PERCH_DETAIL_TO_REGISTERS(k2k_.shared().arbiter)),
        credits_(k2k_) {}

  // One thread calls this. In this class, `next` is the number of the host's next message.
  PERCH_DEVICE static void begin_epoch(const Block<Handler>& block, const Lease& lease, std::uint64_t next) {
    const K2kView& k2k = block.k2k;
    const std::uint32_t endpoints = k2k.counts().rx_endpoints;
    wire::ArbiterState& state = k2k.shared().arbiter;
    state.handled = read_back(k2k.status().handled);
    state.refused_before = read_back(k2k.status().refused);
    state.blocked_reports = read_back(k2k.status().blocked_reports);
    state.host_waits = read_back(k2k.status().host_waits) != 0;
    // These two are not saved. So that epochs of only one batch starve nobody, the links go first in every
    // other one, and each such epoch starts its sweep at the next endpoint.
    if constexpr (has_no_sends) state.host_yields = k2k.epoch() % 2 == 0;
    state.other_start = static_cast<std::uint32_t>(k2k.epoch() / (has_no_sends ? 2 : 1) % endpoints);
    state.tail = next;
    state.now = state.idle_since = block.thread.ticks();
    state.lease_ends = lease.ends_at();
    state.may_seem_stalled = true;
    k2k.shared().decision.next_start =
        static_cast<std::uint32_t>(read_back(k2k.status().next_rx) % endpoints);
  }

  // Stores a Decision in shared memory. `ready` has the pollers with a message, in the window from `start`.
  PERCH_DEVICE void decide(Mask ready, std::uint32_t start, RingCursor cursor) {
    const std::uint64_t next = cursor.next;
    if (state_.has_run_batch) account_for_batches();
    const wire::Decision decision = choose(ready, start, cursor);
    const bool is_idle = decision.source == Source::Links && decision.taken == 0;
    // `wait_on` sleeps only on a backend that shares the host's cores. Another block cannot wake it, so the
    // sleep has a limit, which grows with the idle time.
    const std::uint64_t interval = k2k_.params().publish_ticks;
    const std::uint64_t idle_for = state_.now - state_.idle_since;
    const std::uint64_t backoff = is_drained(k2k_, state_) ? least(idle_for / 8, 128 * interval) : 0;
    const bool slept = is_idle && backend::wait_on(block_.queue.doorbell().wake_word,
                                                   least(state_.now + backoff, state_.lease_ends));

    const Method method = FastLoop<Handler>::is_usable(block_)
                              ? DoorbellWatcher<Handler>::method_for(block_, state_.follows_host())
                              : Method::None;
    const bool runs_every_round = state_.is_sweeping || (state_.follows_host() && method == Method::None) ||
                                  state_.tail != next || lease().is_over(state_.control, state_.now);
    state_.busy_until = runs_every_round ? 0 : least(busy_deadline(), state_.lease_ends);
    state_.idle_until = slept ? 0 : idle_deadline(method);
    thread_.sync_warp();
    if (thread_.lane() != 0) return;
    // The next batch is timed from here, so that a sleep or a read across the bus never counts as an overrun.
    state_.now = thread_.ticks();
    k2k_.shared().arbiter = state_;
    k2k_.shared().decision = PERCH_DETAIL_TO_REGISTERS(decision);
    credits_.store();
  }

  PERCH_DEVICE void end_epoch(std::uint64_t next) {
    state_.has_news = true;
    publish_progress(block_, state_, next);
    if (thread_.lane() != 0) return;
    publish(k2k_.status().next_rx,
            state_.is_sweeping ? state_.other_start : k2k_.shared().decision.next_start);
    publish(k2k_.status().host_waits, state_.host_waits ? 1 : 0);
  }

 private:
  [[nodiscard]] PERCH_DEVICE Lease lease() const { return {block_.params, state_.lease_ends}; }

  // Returns when a busy block next publishes. All blocks do so at the same times, so a chain of them stops
  // once for that, and not once for each.
  [[nodiscard]] PERCH_DEVICE std::uint64_t busy_deadline() const {
    const auto period = static_cast<std::uint32_t>(busy_intervals * k2k_.params().publish_ticks);
    return state_.published_at + (period - static_cast<std::uint32_t>(state_.published_at) % period);
  }

  // Returns when the Arbiter must next run if no message comes. Once the host knows that the block has
  // stalled, a block that reads the doorbell without the Arbiter has nothing more to do.
  [[nodiscard]] PERCH_DEVICE std::uint64_t idle_deadline(Method method) const {
    if (method != Method::None && state_.reported_stall && !state_.is_blocked)
      return lease().idle_deadline(state_.idle_since);
    const std::uint64_t pause = FastLoop<Handler>::idle_ticks(k2k_, method);
    return (state_.now - state_.idle_since >= pause ? state_.published_at : state_.idle_since) + pause;
  }

  PERCH_DEVICE void account_for_batches() {
    if (thread_.lane() == 0) lease().count_overrun(state_.last_batch, block_.checkpoint());
    state_.has_progressed = state_.has_news = true;
    state_.has_run_batch = state_.is_blocked = state_.refuses_reply = state_.reported_stall =
        state_.may_seem_stalled = false;
  }

  // The window follows one of two scans of the rx endpoints. While there is credit it follows a fair one, in
  // which the first message that is refused stays first. While there is none it follows a sweep, which moves
  // on past refused messages to find those that need no credit.
  [[nodiscard]] PERCH_DEVICE wire::Decision choose(Mask ready, std::uint32_t start, RingCursor cursor) {
    sync_with_host(cursor.next);
    if (lease().must_exit(
            {state_.control, state_.now, state_.idle_since, state_.has_progressed, is_drained(k2k_, state_)}))
      return {0, start, start, 0, Source::Host};

    const auto backlog = static_cast<std::int32_t>(state_.tail - cursor.next);
    const std::int32_t wanted = static_cast<std::int32_t>(ready.count()) + least(backlog, 32);
    if (cost > 0 && (!credits_.covers(1) || !credits_.covers(wanted))) {
      state_.tightest_tx = credits_.refresh(thread_);
      state_.lacks_credit = credits_.awaits_receiver();
    }
    const bool has_credit = credits_.covers(1);
    if constexpr (has_no_sends) {
      const std::uint32_t count = backlog > 0 && !has_credit ? admit_without_credit(backlog, cursor.slot) : 0;
      if (count > 0) return choose_host(count, start);
      if (has_credit) state_.host_needs_credit = false;
    } else if (backlog > 0 && !has_credit) {
      state_.is_blocked = true;
    }
    if (backlog > 0 && has_credit && !state_.host_waits) {
      state_.host_waits = true;
      return choose_host(static_cast<std::uint32_t>(credits_.clamp(backlog)), start);
    }
    if (state_.is_sweeping == has_credit) {
      state_.is_sweeping = !has_credit;
      state_.empty_polls = 0;
      const std::uint32_t other = state_.other_start;
      state_.other_start = start;
      return {0, start, other, 0, Source::Links};
    }

    const PollWindow window(k2k_);
    const Mask taken = admit(ready, window, start);
    const Mask refused = ready.without(taken);
    if (has_credit) state_.host_waits = false;
    if constexpr (has_no_sends) state_.host_yields = false;
    const std::uint32_t next_start = window.after(start, refused.is_empty() ? window.size
                                                         : has_credit       ? refused.first()
                                                         : taken.is_empty() ? window.size
                                                                            : taken.first() + 1);
    if (taken.is_empty()) {
      state_.is_blocked |= !refused.is_empty();
      state_.refuses_reply |= refused.has(window.after(wire::reply_link, window.endpoints - start));
      state_.empty_polls = least(state_.empty_polls + window.size, window.endpoints + 1);
    } else {
      state_.host_recency = 0;
    }
    return {taken.bits, start, next_start, 0, Source::Links};
  }

  // Returns how many of the host's messages the next batch takes while there is no credit, or zero if the
  // links go first. The ring is consumed in order, so those are only the ones in front of the first that may
  // send.
  [[nodiscard]] PERCH_DEVICE std::uint32_t admit_without_credit(std::int32_t backlog, std::uint32_t slot) {
    if (state_.host_needs_credit) {
      state_.is_blocked = true;
      return 0;
    }
    if (state_.host_yields) return 0;
    const std::uint32_t contiguous =
        least(static_cast<std::uint32_t>(backlog), block_.params.queue.input_capacity - slot);
    fence<MemoryScope::System>(std::memory_order::acquire);
    thread_.sync_warp();
    const std::uint32_t lane = thread_.lane();
    const std::uint64_t no_sends =
        thread_.ballot(lane < contiguous && !Traits::is_among(Traits::types_that_send(),
                                                              block_.queue.header_at(slot + lane).type()));
    const std::uint32_t count = backend::count_bits(no_sends & ~(no_sends + 1));
    state_.host_yields = count > 0;
    state_.host_needs_credit = count == 0;
    state_.is_blocked |= count == 0;
    return count;
  }

  [[nodiscard]] PERCH_DEVICE wire::Decision choose_host(std::uint32_t count, std::uint32_t start) {
    if (thread_.lane() == 0) {
      block_.shared().batch_ends = state_.now + block_.params.batch_ticks;
      if (state_.may_seem_stalled) retract_stall(k2k_);
      DoorbellWatcher<Handler>::note_host_message(block_);
    }
    fence<MemoryScope::System>(std::memory_order::acquire);
    state_.host_recency = wire::max_host_recency;
    return {0, start, start, count, Source::Host};
  }

  // Returns the ready messages for which there is credit, or whose handlers send nothing.
  [[nodiscard]] PERCH_DEVICE Mask admit(Mask ready, const PollWindow& window, std::uint32_t start) {
    if (credits_.covers(static_cast<std::int32_t>(ready.count()))) return ready;
    Mask taken = ready;
    PERCH_DETAIL_ROLLED
    for (Mask rest = ready; !rest.is_empty(); rest = rest.without_first()) {
      const std::uint32_t poller = rest.first();
      if (Traits::is_among(Traits::types_that_send(), RxSlotView<Handler>(k2k_, poller).type()) &&
          !credits_.reserve(window.after(start, poller) < wire::own_links))
        taken = taken.without(Mask::of(std::uint64_t{1} << poller));
    }
    return taken;
  }

  // Publishes progress and reads the doorbell, if it is time to.
  PERCH_DEVICE void sync_with_host(std::uint64_t next) {
    const std::uint64_t interval = k2k_.params().publish_ticks;
    const bool is_idle = state_.now - state_.idle_since >= interval;
    const bool is_due =
        state_.now >= busy_deadline() || (is_idle && state_.now >= state_.published_at + interval);
    if (!is_due && (!state_.follows_host() || state_.tail != next)) return;
    const DoorbellState doorbell = block_.queue.read_doorbell(thread_, [&] {
      if (is_due) publish_progress(block_, state_, next);
    });
    state_.control = doorbell.control;
    state_.tail = doorbell.tail;
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  K2kView k2k_;
  wire::ArbiterState state_;
  Credits<cost> credits_;
};

}  // namespace perch::detail
