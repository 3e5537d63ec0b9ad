// The loop in which a block with K2K waits for one message at a time, from a link or from the host. It is the
// block's state whenever it is idle or has one busy sender, so it sets the latency of a hop and of a call.
//
// Only the first warp polls, and it works out every address before it does. It reads the whole next packet of
// one link, the hot link, which is the last that had a message. It reads only the first word of the others'
// packets, one in each lane, and makes a link hot when that word arrives. The loop ends if several links have
// messages, because a round handles those together, or if the Arbiter has to run.
//
// Whatever stays in registers is kept across the handler, and a thread may have only 64 registers. So all
// that a run of messages on the hot link does not need is in shared memory. The loop *prepares* when it
// leaves that path: it reads the clock, checks the credit and works out the addresses again.
//
// Invariants
//  1. The first warp changes the credit, the endpoints and RxSlot 0 only while the other warps wait at the
//     barrier before the handler.
//  2. The links are polled first after each of the host's messages, and the host first when the loop prepares
//     after or before a link's message. So neither starves the other.
//  3. The window of watched links slides only after it has been polled.
#pragma once

#include "perch/detail/kernel/k2k/doorbell_watcher.hpp"
#include "perch/detail/kernel/k2k/fast_clock.hpp"
#include "perch/detail/kernel/k2k/link_watcher.hpp"
#include "perch/detail/kernel/k2k/progress.hpp"
#include "perch/detail/kernel/k2k/rx_dispatch.hpp"

namespace perch::detail {

// Every thread of the block makes each call.
template <class Handler>
class FastLoop {
  using Traits = HandlerTraits<Handler>;
  using Slot = RxSlotView<Handler>;
  using Doorbell = DoorbellWatcher<Handler>;

  static constexpr std::int32_t cost = Traits::max_sends;
  static constexpr bool is_grid = Block<Handler>::is_grid;
  static constexpr bool prepares_slot = cost == 1 && !is_grid;

 public:
  // A kernel with channels spends its time inside its handler, which the loop's registers would make spill.
  static constexpr bool is_compiled = !HasChannels<Handler>;

  // The first warp needs a lane for each pair of a packet.
  [[nodiscard]] PERCH_DEVICE static bool is_usable(const Block<Handler>& block) {
    return is_compiled && block.thread.block_size() >= 1U << Slot::layout(block.k2k).log2_lanes;
  }

  // Returns how long the block stays in this loop without a message before it publishes its progress. That
  // takes some microseconds, so a block that needs no Arbiter to read the doorbell puts it off.
  [[nodiscard]] PERCH_DEVICE static std::uint64_t idle_ticks(const K2kView& k2k,
                                                             typename Doorbell::Method method) {
    return (method == Doorbell::Method::None ? 1 : 3) * k2k.params().publish_ticks;
  }

  // One thread calls this before the barrier that precedes the loop. `start` is the first rx endpoint to
  // watch.
  PERCH_DEVICE static void begin(const Block<Handler>& block, std::uint32_t start, RingCursor cursor) {
    block.fast_loop().start = start;
    block.fast_loop().is_window_unpolled = false;
    Doorbell::begin_loop(block, cursor);
  }

  PERCH_DEVICE FastLoop(const Block<Handler>& block, std::uint32_t rank)
      : block_(block),
        thread_(block.thread),
        k2k_(block.k2k),
        rank_(rank),
        others_(block, rank),
        poller_(block, rank & ((1U << Slot::layout(k2k_).log2_lanes) - 1), block.fast_loop().hot, true),
        doorbell_(block, rank) {}

  // When this returns, the FastLoopShared has the next values of `start` and `cursor`.
  PERCH_DEVICE void run(SendCounters<Traits::scope>& send_counters) {
    const bool is_first_warp = uniform(thread_, rank_) == 0;
    const bool is_first_group = Dispatcher<Handler>(block_).group_rank() == 0;
    StallRetraction stall(block_, rank_);
    for (Source source = Source::None;;) {
      SendState<Traits::scope> sends = is_first_group ? send_counters.next() : SendState<Traits::scope>();
      sends.prepared = prepares_slot ? &prepared_ : nullptr;
      const bool retracts = stall.is_due(thread_);
      if (is_first_warp) source = await_message(source);
      thread_.sync_block();
      // The first type costs one branch. Its own load keeps the compiler from making a jump table. At grid
      // scope all types share one broadcast.
      const wire::PacketHeader header{BlockRef<std::uint32_t>(slot().header().header.bits).load()};
      if (!is_grid && Slot::type_of(header) == 0) {
        stall.before_batch(retracts);
        if (is_first_group) dispatch_slot<Handler, 0, 1>(block_, slot(), 0, sends);
      } else if (const std::uint32_t type = slot().type(); type != end_of_loop) {
        stall.before_batch(retracts);
        if constexpr (is_grid || slot_types<Handler> > 1) {
          if (is_first_group) dispatch_slot<Handler, 1>(block_, slot(), type, sends);
        }
      } else {
        break;
      }
      thread_.sync_block();
    }
    if (rank_ == 0) shared().hot = poller_.rx();
  }

 private:
  enum class Source : std::uint32_t { None, Link, Host };  // NOLINT(performance-enum-size)
  using Found = typename Doorbell::Found;

  static constexpr std::uint32_t end_of_loop = wire::max_types + 1;  // No message has this type.

  // Preparing takes longer than a hop, so the loop does it less often while messages keep coming on one link.
  // Each value is the number of messages after which it does.
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Mode : std::uint32_t { Single = 1, Burst = 16, Streaming = 256 };

  // Why the first warp has left the path from one message to the next.
  // NOLINTNEXTLINE(performance-enum-size)
  enum class Event : std::uint32_t {
    None,
    Entered,
    HostMessage,
    LinkMessage,
    DoorbellReady,
    ForArbiter,  // The doorbell shows a backlog or a new control word.
    OtherLinks,
    NoMessage
  };

  // Finishes the last message, if there was one, and waits for the next. It returns None to end the loop. The
  // slow cases come first, so that a message on the hot link takes no branch on its way to the handler.
  // NOLINTNEXTLINE(readability-function-cognitive-complexity)
  [[nodiscard]] PERCH_DEVICE Source await_message(Source last) {
    const std::uint32_t began_at = now_;
    std::uint32_t watchers = 0;
    std::uint32_t polls_left = k2k_.params().polls;
    if constexpr (prepares_slot) prepared_ = PreparedSlot(k2k_, Slot::is_ordered);
    for (Event event = finish(last);;) {
      if (event != Event::None) [[unlikely]] {
        if (event != Event::DoorbellReady) {
          if (!account(event, began_at) || !choose_link(event, watchers) || !has_credit_after_refresh())
            return end();
          polls_left = prepare(event);
        }
        if (reads_doorbell_after(event)) {
          const Found found = doorbell_.read(slot(), polls_left);
          if (found == Found::Packet) return take_from_host(event);
          event = Event::ForArbiter;
          if (found == Found::Other) continue;
        }
      }

      const auto target = poller_.prepare();
      if (thread_.warp_any(is_streaming()) ? poll<false>(target, polls_left, watchers)
                                           : poll<true>(target, polls_left, watchers)) [[likely]]
        return take_from_link();
      event = watchers != 0 ? Event::OtherLinks : polls_left > 0 ? Event::DoorbellReady : Event::NoMessage;
    }
  }

  // Polls until something arrives or no polls are left, and returns whether only the hot link has a packet.
  // Otherwise it sets the bits of `watchers` whose lanes have found a message. The loads of one poll are in
  // flight together.
  template <bool WatchesDoorbell>
  [[nodiscard]] PERCH_DEVICE bool poll(const typename LinkPoller<Handler>::Target& target,
                                       std::uint32_t& polls_left, std::uint32_t& watchers) const {
    WordPair pair = wire::Payload12{}.pair(target.flag ^ 1U);
    // The compiler keeps a vote's result in a predicate register. A link streams only while it is live.
    const bool is_live = !WatchesDoorbell || thread_.warp_any(others_.is_hot_link_live());
    for (;;) {
      if (is_live) pair = backend::load_pair(target.from);
      const bool has_word = others_.poll();
      const bool must_end = either(has_word, WatchesDoorbell && doorbell_.is_ready(), --polls_left == 0);
      const bool has_pair = target.accept(pair);
      const bool is_only_hot = !thread_.warp_any(either(!has_pair, has_word));
      const bool ends = thread_.warp_any(must_end);
      if (is_only_hot) return true;
      if (!ends) continue;
      // If the hot link has a message too, then several links have.
      watchers = thread_.warp_all(has_pair) ? ~0U : static_cast<std::uint32_t>(thread_.ballot(has_word));
      return false;
    }
  }

  // Returns whether messages keep coming on the hot link. Checking for the doorbell's copy would lengthen
  // each poll, so the loop then does that only between messages.
  [[nodiscard]] PERCH_DEVICE bool is_streaming() const { return mode_ == Mode::Streaming; }

  // Links that always have a message must not keep the host waiting. A load across the bus is too slow to go
  // ahead of a message that has already arrived.
  [[nodiscard]] PERCH_DEVICE bool reads_doorbell_after(Event event) const {
    return event == Event::DoorbellReady || event == Event::LinkMessage ||
           (event == Event::OtherLinks && doorbell_.method() == Doorbell::Method::Copy);
  }

  [[nodiscard]] PERCH_DEVICE Event finish(Source last) {
    if (last == Source::None) return Event::Entered;
    if (last == Source::Host) {
      doorbell_.finish(slot());
      now_ = static_cast<std::uint32_t>(thread_.ticks());
      return Event::HostMessage;
    }
    poller_.finish({rank_, thread_.lane_count()});
    thread_.sync_warp();
    now_ = static_cast<std::uint32_t>(thread_.ticks());
    // The loads overlap, and nothing branches before the vote.
    const bool must_prepare =
        either(FastClock::has_passed(now_, busy_until_), k2k_.shared().credit < cost, others_.has_changed(),
               ++unaccounted_ >= static_cast<std::uint32_t>(mode_));
    if (!thread_.warp_any(either(must_prepare, doorbell_.is_busy_poll_due(now_)))) [[likely]]
      return Event::None;
    if (thread_.warp_any(must_prepare) || doorbell_.poll_while_busy()) return Event::LinkMessage;
    return Event::None;
  }

  // Adds the messages and the empty polls since the last call to the ArbiterState. It returns false if the
  // Arbiter is due, and every end of the loop follows it. The loop polls once even if the block has been idle
  // for long, or it would never start on a backend whose idle blocks sleep.
  [[nodiscard]] PERCH_DEVICE bool account(Event event, std::uint32_t began_at) {
    thread_.sync_warp();
    FastClock clock(thread_, k2k_);
    // After a link's message, a block without copies stops reading the doorbell.
    const auto method =
        unaccounted_ > 0 && !backend::has_async_copy() ? Doorbell::Method::None : doorbell_.method();
    if (event == Event::HostMessage || unaccounted_ > 0)
      clock.count_batch(unaccounted_, began_at, now_, idle_ticks(k2k_, method));
    if (event == Event::NoMessage) clock.count_empty_polls(others_.window().size);
    const bool is_due = clock.is_due(event == Event::Entered) || event == Event::ForArbiter;
    now_ = clock.now();
    busy_until_ = clock.busy_until();
    thread_.sync_warp();
    if (rank_ == 0) {
      clock.flush();
      if (unaccounted_ > 0) doorbell_.note_link_message();
    }
    unaccounted_ = 0;
    return !thread_.warp_any(is_due);
  }

  // Makes another link hot, or slides the window. It returns false if several links have messages.
  [[nodiscard]] PERCH_DEVICE bool choose_link(Event event, std::uint32_t watchers) {
    if (event == Event::OtherLinks) {
      if (backend::count_bits(watchers) > 1) return false;
      poller_.move_to(others_.link_of(backend::lowest_bit(watchers)), true);
    } else if (event != Event::Entered && rank_ == 0) {
      if (!std::exchange(shared().is_window_unpolled, false)) others_.slide();
    }
    thread_.sync_warp();
    return true;
  }

  // Works out every address, and returns how many polls may follow before the clock is read again.
  [[nodiscard]] PERCH_DEVICE std::uint32_t prepare(Event event) {
    others_.prepare(poller_.rx(), poller_.position());
    // A window that slides does so after each message, and after two polls. The last never reads the
    // doorbell.
    const bool slides = thread_.warp_any(others_.slides());
    const bool streams = event == Event::LinkMessage && others_.is_hot_link_live();
    mode_ = slides || doorbell_.expects_host() ? Mode::Single : streams ? Mode::Streaming : Mode::Burst;
    doorbell_.prepare(either(!is_streaming(), doorbell_.is_busy_poll_due(now_)));
    return slides ? 2 : k2k_.params().polls;
  }

  // The other warps learn of the end from the word that they read anyway, so a message costs no further
  // branch.
  [[nodiscard]] PERCH_DEVICE Source end() const {
    thread_.sync_warp();
    if (rank_ == 0) slot().header().header = wire::PacketHeader::make(end_of_loop, 0);
    return Source::None;
  }

  [[nodiscard]] PERCH_DEVICE Source take_from_link() const {
    poller_.acquire();
    return Source::Link;
  }

  [[nodiscard]] PERCH_DEVICE Source take_from_host(Event event) const {
    if (rank_ == 0) shared().is_window_unpolled = event == Event::LinkMessage;
    return Source::Host;
  }

  // A send that uses up the credit makes the loop prepare at once, before a reply to it can be waiting.
  [[nodiscard]] PERCH_DEVICE bool has_credit_after_refresh() const {
    if constexpr (cost > 0) {
      Credits<cost> credits(k2k_);
      if (thread_.warp_all(credits.covers(1))) [[likely]]
        return true;
      credits.refresh(thread_);
      thread_.sync_warp();
      if (rank_ == 0) credits.store();
      thread_.sync_warp();
      return credits.covers(1);
    }
    return true;
  }

  [[nodiscard]] PERCH_DEVICE wire::FastLoopShared& shared() const { return block_.fast_loop(); }
  [[nodiscard]] PERCH_DEVICE Slot slot() const { return {k2k_, 0}; }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  K2kView k2k_;
  std::uint32_t rank_;
  LinkWatcher<Handler> others_;
  LinkPoller<Handler> poller_;  // If the warp has lanes to spare, they repeat this poller's loads.
  Doorbell doorbell_;
  PreparedSlot prepared_;
  // These are the low halves of the time of the last clock read, and of `ArbiterState::busy_until`.
  std::uint32_t now_ = 0;
  std::uint32_t busy_until_ = 0;
  std::uint32_t unaccounted_ = 0;  // The links' messages since the last `account`.
  Mode mode_ = Mode::Single;
};

}  // namespace perch::detail
