// The loop in which a block with K2K waits for one message at a time, from a link or from the host. It is the
// block's state whenever it is idle or has one busy sender, so it sets the latency of a hop and of a call.
//
// Only the first warp polls, and it works out every address before it does. It reads the whole next packet of
// one link, the hot link, which is the last that had a message. It reads only the first word of the others'
// packets, one in each lane, and makes a link hot when that word arrives. The loop ends if several links have
// messages, because a round handles those together, or if the Arbiter has to run.
//
// Invariants
//  1. The other warps wait at the barrier before the handler. They read nothing but RxSlot 0 and the
//  handler's own state until the loop has ended, so the first warp may change the credit between messages.
//  2. A link goes before the host after each of the host's messages. The host goes first when the loop
//  prepares after a link's message.
#pragma once

#include <utility>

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
  static constexpr bool prepares_forward =
      cost == 1 && !Block<Handler>::is_grid && launch_bound_of<Handler>() <= 256;

 public:
  // The first warp needs a lane for each pair of a packet.
  [[nodiscard]] PERCH_DEVICE static bool is_usable(const Block<Handler>& block) {
    return block.thread.block_size() >= 1U << Slot::layout(block.k2k).log2_lanes;
  }

  // Returns how long the block stays in this loop without a message before it publishes its progress. That
  // takes some microseconds, so a block that needs no Arbiter to hear the host puts it off.
  [[nodiscard]] PERCH_DEVICE static std::uint64_t idle_ticks(const K2kView& k2k,
                                                             typename Doorbell::Method method) {
    return (method == Doorbell::Method::None ? 1 : 3) * k2k.params().publish_ticks;
  }

  // `start` is the first rx endpoint to watch. A barrier must come before this.
  PERCH_DEVICE FastLoop(const Block<Handler>& block, std::uint32_t rank, std::uint32_t start,
                        RingCursor cursor)
      : block_(block),
        thread_(block.thread),
        k2k_(block.k2k),
        rank_(rank),
        others_(block, rank, start),
        poller_(block, rank & ((1U << Slot::layout(k2k_).log2_lanes) - 1), block.fast_loop().hot, true),
        doorbell_(block, rank, cursor),
        forward_(thread_, k2k_, block.fast_loop(), rank),
        clock_(thread_, k2k_) {}

  // This ends with a barrier. The FastLoopShared then has the next values of `start` and `cursor`.
  PERCH_DEVICE void run(SendCounters<Traits::scope>& send_counters) {
    const bool is_first_warp = uniform(thread_, rank_) == 0;
    StallRetraction stall(block_, rank_);
    thread_.sync_block();
    for (Source source = Source::None;;) {
      if (is_first_warp) source = await_message(finish(source));
      thread_.sync_block();
      const std::uint32_t type = slot().type();
      if (type == end_of_loop) break;
      stall.before_batch();
      if (Dispatcher<Handler>(block_).group_rank() == 0)
        dispatch_slot(block_, slot(), type, send_counters, prepares_forward ? &forward_ : nullptr);
      if (prepares_forward && is_first_warp) forward_.template flush<Slot::is_ordered>();
      thread_.sync_block();
    }
    if (rank_ == 0) save();
    thread_.sync_block();
  }

 private:
  enum class Source : std::uint32_t { None, Link, Host };
  // What comes before the next poll.
  enum class Step : std::uint32_t { Poll, Prepare, PrepareFirst, End };

  static constexpr std::uint32_t end_of_loop = wire::max_types + 1;  // No message has this type.
  // Preparing takes longer than a hop, so a run of messages on one link does so only after this many.
  static constexpr std::int32_t messages_per_preparation = 32;

  // Finishes the last message, if there was one.
  [[nodiscard]] PERCH_DEVICE Step finish(Source last) {
    if (last == Source::Link) {
      poller_.finish({rank_, thread_.lane_count()});
      thread_.sync_warp();
      const bool is_due = clock_.is_due_after(1, idle_ticks_);
      // These are bitwise, so that their loads overlap and nothing branches before the vote.
      const bool must_prepare =
          (--unprepared_left_ <= 0) | (k2k_.shared().credit < cost) | others_.has_changed();
      if (!thread_.warp_any(is_due | must_prepare | (prepares_forward && forward_.has_changed()))) [[likely]]
        return Step::Poll;
      doorbell_.note_link_message();
      if (thread_.warp_any(is_due)) return Step::End;
      if (!thread_.warp_any(must_prepare)) {
        forward_.prepare();
        return Step::Poll;
      }
    } else if (last == Source::Host) {
      doorbell_.finish(slot());
      thread_.sync_warp();
      if (thread_.warp_any(clock_.is_due_after(0, idle_ticks_))) return Step::End;
    } else {
      return Step::PrepareFirst;
    }
    // A busy source must keep neither the window from reaching the other links, nor the host waiting.
    others_.slide();
    must_hear_host_ = last == Source::Link;
    return Step::Prepare;
  }

  // Returns None to end the loop.
  // NOLINTNEXTLINE(readability-function-cognitive-complexity)
  [[nodiscard]] PERCH_DEVICE Source await_message(Step step) {
    for (;; step = Step::Prepare) {
      if (step != Step::Poll) {
        if (step == Step::End || !prepare(step == Step::PrepareFirst)) return end();
        if (std::exchange(must_hear_host_, false) && doorbell_.has_news()) return take_from_host();
      }

      // The loads of one poll are in flight together, and one vote separates them from the handler.
      const auto target = poller_.prepare();
      std::uint32_t watchers = 0;
      bool has_pair = false;
      WordPair pair = wire::Payload12{}.pair(target.flag ^ 1U);
      std::uint32_t left = polls_;
      do {
        if (others_.is_hot_link_live()) pair = backend::load_pair(target.from);
        const bool has_word = others_.poll();
        const bool is_doorbell_ready = doorbell_.is_ready();
        has_pair = target.accept(pair);
        if (thread_.warp_all(has_pair && !has_word)) [[likely]]
          return take_from_link();
        if (thread_.warp_any(has_word | is_doorbell_ready)) {
          watchers = static_cast<std::uint32_t>(thread_.ballot(has_word));
          if (watchers != 0) break;
          if (doorbell_.has_news()) return take_from_host();
        }
      } while (--left > 0);

      if (backend::count_bits(watchers) > 1 || thread_.warp_all(has_pair)) return end();
      thread_.sync_warp();
      if (watchers != 0)
        poller_.move_to(others_.link_of(backend::lowest_bit(watchers)), true);
      else
        clock_.count_empty_polls(others_.slide());
    }
  }

  // Returns false if the Arbiter must run. The loop polls once even if the block has been idle for long, or
  // it would never start on a backend whose idle blocks sleep.
  [[nodiscard]] PERCH_DEVICE bool prepare(bool is_first) {
    if (!has_credit_after_refresh() || thread_.warp_any(clock_.is_due_while_idle(is_first))) return false;
    others_.prepare(poller_.rx(), poller_.position());
    if constexpr (prepares_forward) forward_.prepare();
    doorbell_.prepare();
    idle_ticks_ = static_cast<std::uint32_t>(idle_ticks(k2k_, doorbell_.method()));
    unprepared_left_ = others_.slides() || doorbell_.expects_host() ? 1 : messages_per_preparation;
    // A window that slides does so at each poll, and a load across the bus takes as long as several polls.
    const std::uint32_t polls = k2k_.params().polls;
    polls_ = uniform(thread_, others_.slides()                               ? 1
                              : doorbell_.method() == Doorbell::Method::Load ? polls / 8 + 1
                                                                             : polls);
    return true;
  }

  // The other warps learn of the end from the word that they read anyway, so a message costs no further
  // branch.
  [[nodiscard]] PERCH_DEVICE Source end() const {
    thread_.sync_warp();
    if (rank_ == 0) slot().header().header = wire::PacketHeader::make(end_of_loop, 0);
    return Source::None;
  }

  [[nodiscard]] PERCH_DEVICE Source take_from_host() { return doorbell_.take(slot()) ? Source::Host : end(); }
  [[nodiscard]] PERCH_DEVICE Source take_from_link() const {
    poller_.acquire();
    return Source::Link;
  }

  // This runs just after a send, when a reply to that is least likely to be waiting.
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

  PERCH_DEVICE void save() const {
    clock_.flush();
    doorbell_.save();
    shared().hot = poller_.rx();
    shared().start = others_.start();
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
  PreparedForward forward_;
  FastClock clock_;
  std::uint32_t polls_ = 0;  // The loop prepares again, and so reads the clock, after this many empty polls.
  std::int32_t unprepared_left_ = 0;  // It also does after this many messages.
  std::uint32_t idle_ticks_ = 0;
  bool must_hear_host_ = false;
};

}  // namespace perch::detail
