// Moves work between blocks. Every lane of the scheduler warp makes each call, and reaches the same
// decisions. protocol/work_queue.hpp has the invariants.
//
// The block that has the work always pushes it, to the receiver's TransferSlot, and the strategies differ
// only in when it does so and to whom. A block steals by advertising in its LoadHint that it is short of
// work, so new work reaches it in one hop.
#pragma once

#include "perch/detail/kernel/codegen.hpp"
#include "perch/detail/kernel/sched/key_queue.hpp"
#include "perch/detail/kernel/sched/range_offers.hpp"
#include "perch/detail/kernel/sched/send_credit.hpp"
#include "perch/detail/kernel/sched/termination.hpp"

namespace perch::detail {

template <class Handler>
class Balancer {
  using Payload = WorkPayload<Handler>;
  using Entry = WorkEntry<Payload>;
  using Queue = QueueOf<Handler>;

  static constexpr bool has_keys = HasKeys<Handler>;

 public:
  PERCH_DEVICE Balancer(const LaunchContext& thread, const PriorityDeques<Payload>& deques,
                        wire::SchedulerState& state)
      : thread_(thread), deques_(deques), state_(state) {}

  // Receives or sends at most one batch, and returns whether it did.
  // The block can have at most `most_running` items running.
  [[nodiscard]] PERCH_DEVICE bool balance(std::uint32_t most_running) {
    if (params().strategy == SchedulingStrategy::Static || grid_blocks() == 1) return false;
    // Each lane reads a neighbour's slot along with the block's own. Waiting until there is work to spare
    // would put that read on the critical path.
    const std::uint32_t peer = neighbour();
    const wire::LoadHint hint{AtomicRef(deques_.transfer_slot(peer).hint).load()};
    const bool can_receive =
        AtomicRef(deques_.transfer_slot(peer).state).load() == wire::TransferState::free &&
        hint.is_present() && peer != own_block();
    const bool has_later_keys = has_keys && AtomicRef(deques_.transfer_slot(peer).low_key).load() > low_key();
    const wire::TransferState incoming{
        uniform(thread_, AtomicRef(deques_.transfer_slot(own_block()).state).load())};
    const bool has_offer = MayOfferRanges<Handler> && thread_.warp_any(offers().is_open());
    if ((incoming.entries() > 0 || has_offer) && receive(incoming, has_offer)) return true;

    const LocalLoad local = local_load();
    advertise(local.hint);
    if (local.waiting == 0) return false;
    return params().strategy == SchedulingStrategy::RoundRobin
               ? distribute()
               : (local.is_all_busy || (SendCredit<Handler>::is_needed && local.running >= most_running)) &&
                     offer(local, peer, can_receive ? hint : wire::LoadHint(), has_later_keys);
  }

  // Tells the other blocks to send nothing, because this one is about to leave the GPU.
  PERCH_DEVICE void withdraw() { advertise({}); }

 private:
  struct LocalLoad {
    std::uint32_t waiting, running;
    wire::LoadHint hint;
    bool is_all_busy;
  };
  enum class TransferReason : std::uint8_t { Stealing, Sharing, Priority };

  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerCounters& counters() const { return deques_.shared().counters; }
  [[nodiscard]] PERCH_DEVICE ActiveCount<Handler> active_count() const { return {thread_, params(), state_}; }
  [[nodiscard]] PERCH_DEVICE RangeOffers<Payload> offers() const { return RangeOffers<Payload>(deques_); }
  [[nodiscard]] PERCH_DEVICE std::uint32_t after_own(std::uint32_t steps) const {
    return own_block() + steps < grid_blocks() ? own_block() + steps : own_block() + steps - grid_blocks();
  }
  // Returns this lane's neighbour, or the block itself if the lane has none. Each is in its own equal section
  // of the grid, starting with the next block. Their places in the sections differ, because equal steps would
  // take up to 18 hops to reach every one of 304 blocks, where these take 4.
  [[nodiscard]] PERCH_DEVICE std::uint32_t neighbour() const {
    const std::uint32_t others = grid_blocks() - 1;
    const std::uint32_t count = least(params().neighbours, others);
    const std::uint32_t lane = thread_.lane();
    return lane < count ? after_own(1 + lane * others / count + lane * (lane - 1) / 2 % (others / count))
                        : own_block();
  }

  [[nodiscard]] PERCH_DEVICE std::uint64_t low_key() const {
    return BlockRef<std::uint64_t>(deques_.shared().low_key).load();
  }
  [[nodiscard]] PERCH_DEVICE LocalLoad local_load() const {
    const wire::QueueSummary summary = deques_.summary();
    const auto waiting = static_cast<std::uint32_t>(
        least<std::uint64_t>(BlockRef<std::uint64_t>(deques_.shared().waiting).load(),
                             wire::LoadHint::most_load - summary.running));
    const std::uint32_t urgency =
        summary.nonempty == 0 ? 0 : wire::max_levels - backend::lowest_bit(summary.nonempty);
    const wire::LoadHint hint =
        wire::LoadHint::make(waiting + summary.running, urgency, waiting < params().steal_threshold);
    return uniform(thread_, LocalLoad{waiting, summary.running, hint, summary.busy == params().groups});
  }

  PERCH_DEVICE void advertise(wire::LoadHint hint) {
    if (hint.bits != advertised_.bits && thread_.lane() == 0)
      AtomicRef(deques_.own_slot().hint).store(hint.bits);
    advertised_ = hint;
    if (has_keys && thread_.lane() == 0) AtomicRef(deques_.own_slot().low_key).store(low_key());
  }

  // Queues what is left of the block's offer, or else the batch in its TransferSlot. It returns false if
  // there is neither, or the batch must wait for space. The two share one push, because a push is long.
  PERCH_DEVICE bool receive(wire::TransferState batch, bool has_offer) {
    wire::TransferSlot& slot = deques_.own_slot();
    typename RangeOffers<Payload>::Parts parts;
    if (has_offer && thread_.lane() == 0) parts = offers().take_back();
    const bool takes_back = MayOfferRanges<Handler> && thread_.warp_any(parts.count > 0);
    if (takes_back) {
      batch = {};
    } else {
      if (batch.entries() == 0) return false;
      fence(std::memory_order::acquire);
      thread_.sync_warp();
      if (thread_.lane() < batch.entries()) parts.entry = deques_.batch_in(slot)[thread_.lane()];
    }
    const PushOffsets offsets = PushOffsets::of(thread_, parts.entry.count, 1);
    Queue queue(thread_, deques_);
    const bool fits = thread_.warp_all(batch.entries() <= queue.intake_space(batch.level()));
    if (fits) queue.push_at(batch.level(), parts.entry, offsets);
    queue.unlock();
    if (!fits) return false;
    if (takes_back) {
      if (thread_.lane() == 0) offers().finish_taking_back(parts.count);
      return true;
    }
    active_count().receive_batch();
    advertise(local_load().hint);
    if (thread_.lane() == 0) {
      AtomicRef(slot.state).store(wire::TransferState::free, std::memory_order::release);
      counters().distributed += offsets.items;
      if (batch.is_stolen()) counters().stolen += offsets.items;
    }
    return true;
  }

  // Each lane works out how much the strategy would send to its neighbour. Of the neighbours that would get
  // any, the one with the least work does.
  [[nodiscard]] PERCH_DEVICE bool offer(LocalLoad local, std::uint32_t peer, wire::LoadHint theirs,
                                        bool has_later_keys) {
    const SchedulingStrategy strategy = params().strategy;
    const std::uint32_t load = local.hint.load();
    std::uint32_t items = theirs.is_present() && load > theirs.load() ? (load - theirs.load()) / 2 : 0;
    TransferReason reason = TransferReason::Stealing;
    // With joins, even one waiting item may hold up many others, so an idle block gets it.
    const bool can_spare = !local.hint.is_short() || (HasJoins<Handler> && theirs.load() == 0);
    if (strategy == SchedulingStrategy::WorkSharing || !theirs.is_short() || !can_spare || items == 0) {
      if (strategy == SchedulingStrategy::Priority) {
        reason = TransferReason::Priority;
        const bool is_less_urgent = has_keys ? has_later_keys : theirs.urgency() < local.hint.urgency();
        items = theirs.is_present() && theirs.urgency() > 0 && is_less_urgent ? local.waiting / 2 : 0;
      } else {
        reason = TransferReason::Sharing;
        const bool shares =
            strategy != SchedulingStrategy::WorkStealing && local.waiting > params().share_threshold;
        items = shares ? least(items, local.waiting - params().share_threshold) : 0;
      }
    }
    if (!thread_.warp_any(items > 0)) return false;
    const std::uint32_t key = items > 0 ? theirs.load() << 8U | thread_.lane() : ~0U;
    const std::uint32_t best =
        butterfly(thread_, key, [](std::uint32_t a, std::uint32_t b) { return least(a, b); }) & 255U;
    return send(thread_.shuffle(peer, best), thread_.shuffle(items, best), thread_.shuffle(reason, best)) > 0;
  }

  // RoundRobin: new work is split into equal chunks, one for each block including this one. Work that came
  // from another block is not distributed again.
  [[nodiscard]] PERCH_DEVICE bool distribute() {
    const QueueLock queue(thread_, deques_.shared());
    std::uint64_t fresh = 0;
    if (thread_.lane() == 0) {
      const std::uint64_t total = deques_.shared().items_run + queue.summary.running + queue.waiting;
      fresh = least(total - counters().distributed, queue.waiting);
      counters().distributed = total - fresh;
    }
    queue.unlock();
    fresh = uniform(thread_, fresh);
    if (fresh == 0) return false;
    const std::uint32_t steps = state_.next_block + 1 < grid_blocks() ? state_.next_block + 1 : 0;
    const std::uint32_t chunks = steps == 0 ? grid_blocks() : grid_blocks() + 1 - steps;
    const auto chunk =
        static_cast<std::uint32_t>(least<std::uint64_t>(div_ceil(fresh, chunks), wire::LoadHint::most_load));
    state_.next_block = steps;
    if (steps == 0) {
      if (thread_.lane() == 0) counters().distributed += least(chunk, params().max_batch);
      return true;
    }
    const std::uint32_t peer = after_own(steps);
    return thread_.warp_any(AtomicRef(deques_.transfer_slot(peer).hint).load() != 0) &&
           send(peer, chunk, TransferReason::Sharing) > 0;
  }

  // Sends up to `items` of the oldest items to a block, if its slot is free, and returns how many it sent.
  [[nodiscard]] PERCH_DEVICE std::uint32_t send(std::uint32_t peer, std::uint32_t items,
                                                TransferReason reason) {
    wire::TransferSlot& slot = deques_.transfer_slot(peer);
    const AtomicRef state(slot.state);
    std::uint32_t expected = wire::TransferState::free;
    if (!thread_.warp_any(
            thread_.lane() == 0 &&
            state.compare_exchange(expected, wire::TransferState::claimed, std::memory_order::acquire)))
      return 0;

    Queue queue(thread_, deques_);
    // Half of the urgent work stays here, or two blocks would pass it back and forth.
    if (reason == TransferReason::Priority && queue.summary.nonempty != 0)
      items = least(items, queue.urgent_items() / 2);
    TakenEntries<Payload> batch;
    if (queue.summary.nonempty != 0 && queue.summary.stops == 0 && items > 0)
      batch = queue.pop_for_transfer(items, params().max_batch);
    queue.unlock();
    if (thread_.lane() < batch.count) deques_.batch_in(slot)[thread_.lane()] = batch.entry;
    if (batch.count > 0) active_count().send_batch();
    thread_.sync_warp();
    if (thread_.lane() == 0) {
      const auto full =
          wire::TransferState::full(batch.count, batch.level, reason == TransferReason::Stealing);
      state.store(batch.count > 0 ? full.bits : wire::TransferState::free, std::memory_order::release);
      if (reason != TransferReason::Stealing) counters().shared += batch.items;
    }
    return batch.items;
  }

  const LaunchContext& thread_;
  PriorityDeques<Payload> deques_;
  wire::SchedulerState& state_;
  wire::LoadHint advertised_{};
};

}  // namespace perch::detail
