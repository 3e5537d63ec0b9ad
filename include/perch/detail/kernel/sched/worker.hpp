// A warp that runs a scheduled kernel's handlers. Each time that it takes the block's lock, it pushes what
// its last items spawned, and pops its next items. That takes as long as a short handler, and only one warp
// can do it at a time. So at thread scope, each warp also has a warp cache: a private stack in shared memory,
// which needs no lock. protocol/work_queue.hpp has the invariants.
#pragma once

#include <utility>

#include "perch/detail/kernel/sched/hand_off.hpp"
#include "perch/detail/kernel/sched/item_dispatch.hpp"
#include "perch/detail/kernel/sched/key_queue.hpp"
#include "perch/detail/kernel/sched/range_offers.hpp"
#include "perch/detail/kernel/sched/send_credit.hpp"

namespace perch::detail {

// `HasLevels` says whether the kernel has more than one priority level.
template <class Handler, bool HasLevels>
class Worker {
  using Payload = WorkPayload<Handler>;
  using Entry = WorkEntry<Payload>;
  using Queue = QueueOf<Handler, HasLevels>;
  using Taken = TakenEntries<Payload>;
  using SpawnBuffer = typename ItemInvocation<Handler>::SpawnBuffer;

  static constexpr Scope scope = scope_of<Handler>();
  static constexpr std::uint32_t max_spawns = max_spawns_of<Handler>();

 public:
  PERCH_DEVICE Worker(const Block<Handler>& block, const PriorityDeques<Payload>& deques)
      : block_(block),
        thread_(block.thread),
        deques_(deques),
        workers_(thread_, deques.params().scheduler_warp, deques.shared()) {}

  // Runs items until the scheduler warp ends the epoch, or the kernel fails.
  PERCH_DEVICE void run() {
    for (SpawnBuffer spawned{};;) {
      Taken taken;
      if constexpr (scope == Scope::Block)
        taken = take_for_block(spawned);
      else
        taken = take(spawned);
      if (taken.count == 0) return;
      has_started_ = true;
      if constexpr (HasLevels) level_ = taken.level;
      do {
        // This is the hot loop. It runs items from the warp cache for as long as it can.
        do {
          spawned = ItemDispatcher<Handler>(block_, deques_, workers_).run(taken);
          if (!ItemDispatcher<Handler>::is_message(taken)) finished_ += taken.count;
        } while (has_cache && exchange_with_cache(spawned, taken));
        if constexpr (has_offers) offer_wide_range(spawned);
      } while (hands_off && start_without_queue(spawned, taken));
    }
  }

 private:
  enum class Found : std::uint8_t { Stop, NeedsLock, HandedItem, Part };

  static constexpr bool has_cache =
      can_cache(scope, max_spawns, HandlerTraits<Handler>::max_sends, work_order_of<Handler>());
  static constexpr bool has_offers = MayOfferRanges<Handler> && !HasLevels;
  static constexpr bool sends = SendCredit<Handler>::is_needed;
  static constexpr bool hands_off =
      can_hand_off(scope, HasJoins<Handler>, HandlerTraits<Handler>::max_sends, HasLevels);
  // While other workers are running, one looks for offers only after this many polls. Each look is a trip to
  // device memory, during which it would miss what they spawn.
  static constexpr std::uint32_t polls_before_offers = 32;

  // Of a thread's wide ranges, only the first is offered.
  PERCH_DEVICE void offer_wide_range(SpawnBuffer& spawned) const {
    // The first bound is a constant, so a handler that spawns only short ranges has none of this code.
    const std::uint32_t widest = greatest(wire::longest_expanded, deques_.params().widest_kept);
    Entry range = Entry::none();
    for (const auto& each : spawned) {
      if (range.count <= widest) range = each.entry;
    }
    if (range.count <= widest) [[likely]]
      return;
    std::uint32_t offered = offers().offer(range);
    for (auto& each : spawned) {
      if (each.entry.count > widest) each.entry.count -= std::exchange(offered, 0);
    }
  }

  // Pushes the warp cache and then the spawned items, in a loop that has the only copy of a push's long code.
  // Indexing would put the buffer in local memory, so a small one moves up by one place each time.
  PERCH_DEVICE void push_all(Queue& queue, SpawnBuffer spawned) {
    constexpr bool shifts = sizeof(SpawnBuffer) <= 128;
    if constexpr (max_spawns > 0) {
      std::uint32_t flushed = 0;
      PERCH_DETAIL_ROLLED
      for (std::uint32_t pushed = 0; pushed < max_spawns;) {
        auto next = spawned[shifts ? 0 : pushed];
        if (has_cache && flushed < cached_) {
          next = {cached_entry(flushed), wire::priority_of(level_, deques_.params().levels)};
          flushed += thread_.warp_size();
        } else {
          for (std::uint32_t at = 1; shifts && at < max_spawns; ++at) spawned[at - 1] = spawned[at];
          ++pushed;
        }
        queue.push(next.entry, next.priority);
      }
      cached_ = 0;
    }
  }

  // At block scope, the first worker warp takes each item for all of them. It counts the previous item as
  // finished only after every warp has pushed what it spawned.
  [[nodiscard]] PERCH_DEVICE Taken take_for_block(const SpawnBuffer& spawned) {
    if (max_spawns > 0 && thread_.warp_any(has_any(spawned))) {
      Queue queue(thread_, deques_);
      stop_on_fault(queue);
      push_all(queue, spawned);
      queue.unlock();
    }
    workers_.sync(thread_);
    if (wire::Outcome& outcome = block_.shared().outcome; workers_.rank() == 0 && outcome.failed()) {
      count_failure(outcome, block_.checkpoint());
      outcome = {};
    }
    std::uint32_t& current_level = deques_.shared().current_level;
    if (workers_.rank() < thread_.warp_size()) {
      const Taken taken = take({});
      if (workers_.rank() == 0) {
        deques_.current() = taken.entry;
        current_level = taken.count > 0 ? taken.level + 1 : 0;
      }
    }
    workers_.sync(thread_);
    return {deques_.current(), current_level > 0 ? 1U : 0U, current_level - 1};
  }

  // Pushes the spawned items to the warp cache, and pops the next items from it. It does nothing, and returns
  // false, if the block's deque needs the items or has work for lanes that would be idle. The cache holds one
  // level, so it also does that if an item is for another, or if more urgent work waits.
  [[nodiscard]] PERCH_DEVICE bool exchange_with_cache(const SpawnBuffer& spawned, Taken& taken) {
    const std::uint32_t lanes = thread_.warp_size();
    const wire::QueueSummary summary = deques_.summary();
    std::array<PushOffsets, max_spawns> offsets{};
    std::uint32_t size = cached_;
    bool is_uncacheable = false;
    for (std::uint32_t at = 0; at < spawned.size(); ++at) {
      offsets[at] = PushOffsets::of_short(thread_, spawned[at].entry.count);
      size += offsets[at].entries;
      const bool is_same_level =
          !HasLevels || wire::level_of(spawned[at].priority, deques_.params().levels) == level_;
      is_uncacheable |= spawned[at].entry.count > (is_same_level ? PushOffsets::longest_expanded : 0);
    }
    const bool has_waiting = (summary.nonempty & 1U << level_) != 0;
    const bool must_leave = must_take_lock(summary);
    const bool must_share =
        size > cached_ && size > (has_waiting ? deques_.params().cache_capacity
                                              : least(lanes, deques_.params().cache_capacity));
    const bool has_idle_lanes = size <= (has_waiting && summary.busy == worker_warps() ? lanes / 2 : 0);
    if (thread_.warp_any(is_uncacheable || must_share || has_idle_lanes || must_leave)) return false;

    Entry* const cache = this->cache();
    for (std::uint32_t at = 0; at < spawned.size(); ++at) {
      offsets[at].scatter(spawned[at].entry,
                          [&](std::uint32_t place) -> Entry& { return cache[cached_ + place]; });
      cached_ += offsets[at].entries;
    }
    thread_.sync_warp();
    taken.count = least(size, lanes);
    cached_ = size - taken.count;
    taken.entry = cache[cached_ + least(thread_.lane(), taken.count - 1)];
    return true;
  }

  // Runs one spawned item next, and hands the others to idle workers. It does nothing, and returns false,
  // if one is a range, if there are too few such workers, or if anything else waits in the block.
  [[nodiscard]] PERCH_DEVICE bool start_without_queue(const SpawnBuffer& spawned, Taken& taken) const {
    std::array<std::uint32_t, max_spawns> ranks{};
    std::uint32_t items = 0;
    bool has_range = false;
    for (std::uint32_t at = 0; at < spawned.size(); ++at) {
      const std::uint64_t lanes = thread_.ballot(spawned[at].entry.count > 0);
      ranks[at] = spawned[at].entry.count > 0
                      ? items + backend::count_bits(lanes & lanes_below(thread_.lane()))
                      : ~0U;
      items += backend::count_bits(lanes);
      has_range |= spawned[at].entry.count > 1;
    }
    // A handed item can start after later ones, which only the default order allows.
    if (items == 0 || (items > 1 && work_order_of<Handler>() != WorkOrder::NewestFirst)) return false;
    const wire::QueueSummary summary = deques_.summary();
    if (thread_.warp_any(either(has_range, summary.nonempty != 0, must_take_lock(summary),
                                hand_off().idle_workers() < items - 1)))
      return false;
    const auto store = [&](std::uint32_t rank, Entry& slot) {
      for (std::uint32_t at = 0; at != spawned.size(); ++at) {
        if (ranks[at] == rank) slot = spawned[at].entry;
      }
    };
    thread_.sync_warp();
    store(items - 1, hand_off().own_slot());
    if (items > 1 && !hand_off().give(items - 1, store)) return false;
    thread_.sync_warp();
    taken.entry = hand_off().own_slot();
    return true;
  }

  [[nodiscard]] PERCH_DEVICE bool must_take_lock(wire::QueueSummary summary) const {
    return summary.has_stop_or_level_before(level_) || has_message() || has_named() ||
           (HasJoins<Handler> && table().has_fault());
  }

  // Waits until there are items to run. It returns none only if the worker must stop.
  [[nodiscard]] PERCH_DEVICE Taken take(SpawnBuffer spawned) {
    for (bool has_claim = false;;) {
      Taken taken = exchange_with_deques(spawned);
      if (has_claim) offers().confirm_claim();
      Entry part = Entry::none();
      if (taken.count > 0) return taken;
      const Found found = await_work(part);
      if (found == Found::Stop) return {};
      if (found == Found::HandedItem) return take_handed_item();
      spawned = {};
      if constexpr (has_offers) {
        has_claim = part.count > 0;
        if (!sends && found == Found::Part && start_claimed(uniform(thread_, part), taken)) return taken;
        spawned[0].entry = part;
      }
    }
  }

  // Makes a part that lane 0 has claimed this warp's batch, if it can, which is quicker than queuing it.
  [[nodiscard]] PERCH_DEVICE bool start_claimed(const Entry& part, Taken& taken) {
    if (part.count > items_in_batch()) return false;
    QueueLock queue(thread_, deques_.shared());
    const bool is_free = leave_idle_list();
    if (is_free) count_as_running(part.count, queue.summary);
    queue.unlock();
    if (!is_free) return false;
    if (thread_.lane() == 0) offers().confirm_claim();
    taken = Taken{part, 1, 0, part.count}.one_for_each_lane(thread_);
    return true;
  }

  // The caller holds the lock. This returns false if the worker has been handed an item.
  [[nodiscard]] PERCH_DEVICE bool leave_idle_list() {
    if (!hands_off || !is_idle_) return true;
    if (!hand_off().is_listed()) return false;
    hand_off().set_listed(is_idle_ = false);
    return true;
  }

  [[nodiscard]] PERCH_DEVICE Taken take_handed_item() {
    is_idle_ = false;
    running_ = 1;
    return {hand_off().own_slot(), 1, 0, 1};
  }

  PERCH_DEVICE void count_as_running(std::uint32_t items, wire::QueueSummary& summary) {
    running_ = items;
    summary.count_as_running(items, least(items, 1U));
  }

  // Under the lock, pushes the warp cache and the spawned items, and pops the next items unless the block
  // is stopping.
  [[nodiscard]] PERCH_DEVICE Taken exchange_with_deques(const SpawnBuffer& spawned) {
    // With one level, the prefix sums can be done before the lock is taken.
    std::array<PushOffsets, max_spawns> offsets{};
    for (std::uint32_t at = 0; !HasLevels && at < spawned.size(); ++at)
      offsets[at] = PushOffsets::of(thread_, spawned[at].entry.count);

    Queue queue(thread_, deques_);
    // This comes first, so that its registers are free during the pushes.
    wire::QueueSummary& summary = queue.summary;
    summary.running = static_cast<std::uint16_t>(summary.running - running_);
    summary.busy = static_cast<std::uint16_t>(summary.busy - least(running_, 1U));
    std::uint64_t& items_run = deques_.shared().items_run;
    if (thread_.lane() == 0) BlockRef<std::uint64_t>(items_run).store(items_run + finished_);
    finished_ = 0;
    stop_on_fault(queue);
    if constexpr (HasLevels) {
      push_all(queue, spawned);
    } else {
      if (has_cache && cached_ > 0) [[unlikely]]
        flush_cache(queue);
      for (std::uint32_t at = 0; at < spawned.size(); ++at) queue.push_at(0, spawned[at].entry, offsets[at]);
    }
    if (!leave_idle_list()) {
      queue.unlock();
      return take_handed_item();
    }
    // The first pop ignores the end of the lease, so that even the shortest lease makes progress.
    const bool may_start = summary.stops <= (has_started_ ? 0 : wire::QueueSummary::lease_is_over);
    const std::uint32_t most = may_start ? allowed(items_in_batch(), summary) : 0;
    Taken taken;
    if constexpr (WorkTypes<Handler>::has_messages) {
      if (const MessageSlot slot(deques_.shared()); may_start && slot.take(thread_))
        taken = {{{{}, slot.type()}, 0, 1}, 1};
    }
    if (HasJoins<Handler> && taken.count == 0 && most > 0) taken = table().take_named(thread_, most);
    if (taken.count == 0 && summary.nonempty != 0 && most > 0) taken = queue.pop(batch_size(queue, most));
    count_as_running(taken.count, summary);
    if (hands_off && taken.count == 0 && summary.stops == 0) hand_off().set_listed(is_idle_ = true);
    queue.unlock();
    return taken;
  }

  PERCH_DEVICE void stop_on_fault(Queue& queue) const {
    if (HasJoins<Handler> && thread_.warp_any(table().has_fault()))
      queue.summary.stops |= wire::QueueSummary::failed;
  }

  // If there are too many items for one warp and too few for two, this warp takes half, so that neither soon
  // has too many again.
  [[nodiscard]] PERCH_DEVICE std::uint32_t batch_size(const Queue& queue, std::uint32_t lanes) const {
    const bool halves = has_cache && queue.waiting > lanes && queue.waiting < std::uint64_t{2} * lanes &&
                        queue.summary.busy + 1U < worker_warps();
    return halves ? static_cast<std::uint32_t>(queue.waiting + 1) / 2 : lanes;
  }

  PERCH_DEVICE void flush_cache(Queue& queue) {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t first = 0; first < cached_; first += thread_.warp_size()) {
      const std::uint32_t count = least(cached_ - first, thread_.warp_size());
      queue.push_at(0, cached_entry(first), {thread_.lane() < count ? 1U : 0U, thread_.lane(), count, count});
    }
    cached_ = 0;
  }

  // Returns this lane's entry of the cache, counting from `first`.
  [[nodiscard]] PERCH_DEVICE Entry cached_entry(std::uint32_t first) const {
    return first + thread_.lane() < cached_ ? cache()[first + thread_.lane()] : Entry::none();
  }

  // Polls the summary without the lock. If it finds a part of an offer, lane 0 has that in `part`.
  [[nodiscard]] PERCH_DEVICE Found await_work(Entry& part) const {
    const bool is_listed = hands_off && is_idle_;
    for (std::uint32_t polls = 0;;) {
      const wire::QueueSummary summary = deques_.summary();
      if (is_listed && !hand_off().is_listed()) return Found::HandedItem;
      const bool has_items = allowed(1, summary) > 0 && (summary.nonempty != 0 || has_named());
      if (thread_.warp_any(summary.stops != 0 || has_items || has_message()))
        return is_listed || !thread_.warp_any(summary.stops != 0) ? Found::NeedsLock : Found::Stop;
      const bool sleeps = polls == deques_.params().polls_before_sleep;
      if (has_offers && deques_.params().widest_kept != ~0U &&
          thread_.warp_all(summary.nonempty == 0 &&
                           (summary.running == 0 || sleeps || polls >= polls_before_offers))) {
        if (thread_.lane() == 0) part = offers().claim();
        if (thread_.warp_any(part.count > 0)) return Found::Part;
      }
      if (!sleeps)
        ++polls;
      else if (thread_.lane() == 0)
        backend::sleep(deques_.params().worker_sleep_ns);
    }
  }

  // Returns how many of `wanted` items the block's credit lets this warp start.
  [[nodiscard]] PERCH_DEVICE std::uint32_t allowed(std::uint32_t wanted, wire::QueueSummary summary) const {
    if constexpr (sends && WorkTypes<Handler>::has_messages) {
      if (thread_.warp_any(MessageSlot(deques_.shared()).holds_items())) return 0;
    }
    return SendCredit<Handler>(block_).clamp(wanted, summary.running);
  }

  // An ordinary message, or an item that names this block, goes before the queue.
  [[nodiscard]] PERCH_DEVICE bool has_message() const {
    return WorkTypes<Handler>::has_messages && MessageSlot(deques_.shared()).is_posted();
  }
  [[nodiscard]] PERCH_DEVICE bool has_named() const { return HasJoins<Handler> && table().has_named(); }
  [[nodiscard]] PERCH_DEVICE JoinTable<Payload> table() const { return JoinTable<Payload>(deques_); }
  [[nodiscard]] PERCH_DEVICE HandOff<Payload> hand_off() const {
    return {thread_, deques_, workers_.rank() / thread_.warp_size()};
  }
  [[nodiscard]] PERCH_DEVICE RangeOffers<Payload> offers() const { return RangeOffers<Payload>(deques_); }
  [[nodiscard]] PERCH_DEVICE std::uint32_t items_in_batch() const {
    return scope == Scope::Thread ? thread_.warp_size() : 1;
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t worker_warps() const {
    return workers_.size() / thread_.warp_size();
  }
  [[nodiscard]] PERCH_DEVICE Entry* cache() const {
    return deques_.warp_cache(workers_.rank() / thread_.warp_size());
  }

  [[nodiscard]] PERCH_DEVICE static bool has_any(const SpawnBuffer& spawned) {
    bool any = false;
    for (const auto& each : spawned) any |= each.entry.count > 0;
    return any;
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  PriorityDeques<Payload> deques_;
  WorkerGroup workers_;
  std::uint32_t running_ = 0;   // This warp's part of `QueueSummary::running`.
  std::uint64_t finished_ = 0;  // The items that it has run since it last held the lock.
  std::uint32_t cached_ = 0;    // The entries in its warp cache.
  std::uint32_t level_ = 0;     // Their level, which is that of the items that it is running.
  bool has_started_ = false;
  bool is_idle_ = false;  // It has listed itself for a HandOff, and has taken no item since.
};

}  // namespace perch::detail
