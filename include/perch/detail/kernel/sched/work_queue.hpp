// Pushes to and pops from a block's deques, a warp at a time, under the block's lock. Every lane of the warp
// makes each call, and holds the same values except for its own entry. protocol/work_queue.hpp has the
// invariants.
#pragma once

#include "perch/detail/kernel/sched/deques.hpp"
#include "perch/detail/kernel/sched/pool_pages.hpp"
#include "perch/detail/kernel/sched/queue_lock.hpp"
#include "perch/handler.hpp"

namespace perch::detail {

constexpr std::uint64_t lanes_below(std::uint32_t lane) { return (std::uint64_t{1} << lane) - 1; }
PERCH_DEVICE inline std::uint32_t first_lane(std::uint64_t lanes) {
  return backend::count_bits(~lanes & (lanes - 1));
}

// A prefix sum over the warp, which says where each lane's entries go in one push. A short range is expanded
// to an entry for each item, so that it can fill a warp together with others. A long range stays one entry.
struct PushOffsets {
  static constexpr std::uint32_t longest_expanded = wire::longest_expanded;

  // `count` is the number of items in this lane's range.
  PERCH_DEVICE static PushOffsets of(const LaunchContext& thread, std::uint32_t count,
                                     std::uint32_t longest = longest_expanded) {
    PushOffsets offsets = of_short(thread, count <= longest ? count : 1);
    if (thread.warp_any(count > longest)) [[unlikely]]
      offsets.items =
          butterfly(thread, std::uint64_t{count}, [](std::uint64_t a, std::uint64_t b) { return a + b; });
    return offsets;
  }

  // This sums by a ballot for each bit of the count, so its result is valid only if no range is long.
  PERCH_DEVICE static PushOffsets of_short(const LaunchContext& thread, std::uint32_t count) {
    PushOffsets offsets{count};
    const std::uint64_t earlier_lanes = lanes_below(thread.lane());
    for (std::uint32_t bit = 1; bit <= longest_expanded; bit *= 2) {
      const std::uint64_t lanes = thread.ballot((count & bit) != 0);
      offsets.before += bit * backend::count_bits(lanes & earlier_lanes);
      offsets.entries += bit * backend::count_bits(lanes);
    }
    offsets.items = offsets.entries;
    return offsets;
  }

  // Writes this lane's entries. `place` maps an offset from the warp's first entry to a reference.
  PERCH_DEVICE void scatter(auto entry, const auto& place) const {
    if (own > 1) entry.count = 1;
    for (std::uint32_t at = 0; at < longest_expanded; ++at, ++entry.index) {
      if (at < own) place(before + at) = entry;
    }
  }

  std::uint32_t own, before = 0, entries = 0;  // The entries of this lane, of earlier lanes, and of all.
  std::uint64_t items = 0;
};

// Entries from one level. Each of the first `count` lanes has its own, and the other lanes repeat the last.
template <class Payload>
struct TakenEntries {
  WorkEntry<Payload> entry = WorkEntry<Payload>::none();
  std::uint32_t count = 0;
  std::uint32_t level = 0;
  std::uint32_t items = 0;

  // If this is a range, the result has an item of it for each lane.
  [[nodiscard]] PERCH_DEVICE TakenEntries one_for_each_lane(const LaunchContext& thread) const {
    TakenEntries taken = *this;
    if (entry.count > 1) [[unlikely]] {
      taken.count = items;
      taken.entry.index += least(thread.lane(), items - 1);
    }
    return taken;
  }
};

// The time for which workers hold the lock limits a block's rate. So a caller that knows that there is one
// level clears `MayHaveLevels`, and gets none of the code for several.
template <class Payload, WorkOrder Order, bool MayHaveLevels>
class WorkQueue : public QueueLock {
  using Entry = WorkEntry<Payload>;
  using Taken = TakenEntries<Payload>;

 public:
  PERCH_DEVICE WorkQueue(const LaunchContext& thread, const PriorityDeques<Payload>& deques)
      : QueueLock(thread, deques.shared()), deques_(deques), deque_(shared_.deques[0]) {}

  PERCH_DEVICE void unlock() const {
    unlock_after([&] { shared().deques[level_] = deque_; });
  }

  // Returns how many entries from outside the block a level can take. It is valid only before any push or
  // pop, and each lane may ask about a different level.
  [[nodiscard]] PERCH_DEVICE std::uint32_t intake_space(std::uint32_t level) const {
    const wire::Deque deque = shared().deques[level];
    return summary.stops != 0
               ? 0
               : params().intake_limit - least(deque.in_shared() + deque.pooled, params().intake_limit);
  }

  // Pushes each lane's entry at that lane's priority.
  PERCH_DEVICE void push(const Entry& entry, std::uint32_t priority,
                         std::uint32_t longest_expanded = PushOffsets::longest_expanded) {
    const std::uint32_t own = MayHaveLevels ? wire::level_of(priority, params().levels) : 0;
    PERCH_DETAIL_ROLLED
    for (std::uint64_t rest = thread_.ballot(entry.count > 0); rest != 0;) {
      const std::uint32_t level = thread_.shuffle(own, first_lane(rest));
      Entry part = entry;
      if (own != level) part.count = 0;
      push_at(level, part, PushOffsets::of(thread_, part.count, longest_expanded));
      rest &= ~thread_.ballot(own == level);
    }
  }

  // Pushes every lane's entry at one level.
  PERCH_DEVICE void push_at(std::uint32_t level, const Entry& entry, PushOffsets offsets) {
    if (offsets.entries == 0) return;
    waiting += offsets.items;
    summary.nonempty |= static_cast<std::uint16_t>(1U << level);
    select(level);
    if (offsets.entries > ring_space()) [[unlikely]]
      make_room_for(level);
    if (offsets.entries <= ring_space()) [[likely]] {
      offsets.scatter(entry, [&](std::uint32_t at) -> Entry& { return deques_.in_ring(deque_.top + at); });
      deque_.top += offsets.entries;
    } else {
      push_past_ring(entry, offsets);
    }
    thread_.sync_warp();
  }

  // Takes up to `most` items of the best level, one for each lane.
  [[nodiscard]] PERCH_DEVICE Taken pop(std::uint32_t most) {
    return take<Order == WorkOrder::OldestFirst>(most, most).one_for_each_lane(thread_);
  }

  // Takes the oldest items of the best level, for another block. Those are likely to spawn the most work.
  [[nodiscard]] PERCH_DEVICE Taken pop_for_transfer(std::uint32_t most_items, std::uint32_t most_entries) {
    return take<true>(most_items, least(most_items, most_entries));
  }

  // Returns a lower bound on the items at the best level.
  [[nodiscard]] PERCH_DEVICE std::uint32_t urgent_items() {
    select(backend::lowest_bit(summary.nonempty));
    const std::uint32_t entries = deque_.in_shared() + deque_.pooled;
    const std::uint32_t oldest = (deque_.pooled > 0 ? in_pool(0) : deques_.in_ring(deque_.bottom)).count;
    return entries > oldest ? entries : oldest;
  }

 private:
  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerShared& shared() const { return shared_; }

  // Makes `deque_` the copy of this level's deque.
  PERCH_DEVICE void select(std::uint32_t level) {
    if (!MayHaveLevels || level == level_) [[likely]]
      return;
    thread_.sync_warp();
    if (thread_.lane() == 0) shared().deques[level_] = deque_;
    thread_.sync_warp();
    level_ = level;
    deque_ = shared().deques[level];
  }

  [[nodiscard]] PERCH_DEVICE bool has_levels() const { return MayHaveLevels && params().levels > 1; }
  // Returns the entries that all levels have in the pool.
  [[nodiscard]] PERCH_DEVICE std::uint32_t pooled() const {
    return has_levels() ? shared().pooled : deque_.pooled;
  }
  [[nodiscard]] PERCH_DEVICE PoolPages pages() const { return {params(), shared(), level_}; }
  [[nodiscard]] PERCH_DEVICE Entry& in_pool(std::uint32_t distance) const {
    const std::uint32_t place = deque_.in_pool(distance, params().pool_stride);
    return deques_.pool()[has_levels() ? pages().index_of(place) : place];
  }
  // Makes room for this many entries after the level's newest in the pool.
  PERCH_DEVICE void grow_pool(std::uint32_t count) const {
    if (!has_levels()) return;
    thread_.sync_warp();
    if (thread_.lane() == 0) pages().add_newest(deque_, count);
    thread_.sync_warp();
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t ring_space() const {
    return !MayHaveLevels || level_ == summary.ring_level ? params().ring_capacity - deque_.in_shared() : 0;
  }

  // Moves entries from the ring to the pool, as far as that has space. The ring's own level loses its older
  // half. A more urgent level evicts them all and takes the ring over, as any level does if it is empty.
  PERCH_DEVICE void make_room_for(std::uint32_t level) {
    select(summary.ring_level);
    const std::uint32_t wanted = !MayHaveLevels || level == level_ ? deque_.in_shared() / 2
                                 : level < level_                  ? deque_.in_shared()
                                                                   : 0;
    spill(least(wanted, params().pool_capacity - least(pooled(), params().pool_capacity)));
    if (MayHaveLevels && deque_.in_shared() == 0) summary.ring_level = static_cast<std::uint8_t>(level);
    select(level);
  }

  PERCH_DEVICE void spill(std::uint32_t count) {
    grow_pool(count);
    // Unrolled, this rare loop needs more registers than the rest of the kernel, and makes ptxas spill them.
    PERCH_DETAIL_ROLLED
    for (std::uint32_t rest = count; rest > 0;) {
      const std::uint32_t step = least(rest, thread_.warp_size());
      if (thread_.lane() < step)
        in_pool(deque_.pooled + thread_.lane()) = deques_.in_ring(deque_.bottom + thread_.lane());
      deque_.bottom += step;
      deque_.pooled += step;
      rest -= step;
    }
    thread_.sync_warp();
  }

  // Fills the ring, and puts the rest in the pool. If expanded ranges would exhaust that, they stay whole.
  PERCH_DEVICE void push_past_ring(Entry entry, PushOffsets offsets) {
    std::uint32_t space = ring_space();
    if (pooled() + offsets.entries - space > params().pool_capacity)
      offsets = PushOffsets::of(thread_, entry.count, 1);
    space = least(space, offsets.entries);
    grow_pool(offsets.entries - space);
    // This is `scatter`, but unrolling it on this rare path would make the whole kernel spill registers.
    if (offsets.own > 1) entry.count = 1;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = offsets.before; at < offsets.before + offsets.own; ++at, ++entry.index)
      (at < space ? deques_.in_ring(deque_.top + at) : in_pool(deque_.pooled + at - space)) = entry;
    deque_.top += space;
    deque_.pooled += offsets.entries - space;
    if (pooled() > params().pool_capacity) summary.stops |= wire::QueueSummary::failed;
  }

  // Takes single items up to the first range, or if the range comes first, a part of that range alone. Some
  // level must have an entry.
  template <bool Oldest>
  [[nodiscard]] PERCH_DEVICE Taken take(std::uint32_t most_items, std::uint32_t most_entries) {
    select(backend::lowest_bit(summary.nonempty));
    const bool from_pool = Oldest ? deque_.pooled > 0 : deque_.in_shared() == 0;
    const auto in_ring = [&](std::uint32_t at) -> Entry& {
      return deques_.in_ring(Oldest ? deque_.bottom + at : deque_.top - 1 - at);
    };
    const auto in_pool = [&](std::uint32_t at) -> Entry& {
      return this->in_pool(Oldest ? at : deque_.pooled - 1 - at);
    };
    const auto read = [&](std::uint32_t count) {
      const std::uint32_t at = least(thread_.lane(), count - 1);
      if (from_pool) [[unlikely]]
        return in_pool(at);
      return in_ring(at);
    };

    const std::uint32_t found = least(from_pool ? deque_.pooled : deque_.in_shared(), most_entries);
    Taken taken{read(found), found, level_, found};
    std::uint32_t removed = found;
    if (const std::uint64_t ranges = thread_.ballot(taken.entry.count > 1); ranges != 0) [[unlikely]] {
      const std::uint32_t singles = first_lane(ranges);
      taken.count = taken.items = removed = singles > 0 ? singles : 1;
      taken.entry = read(taken.count);
      if (singles == 0) {
        taken.items = least(taken.entry.count, most_items);
        const Entry rest{taken.entry.payload, taken.entry.index + taken.items,
                         taken.entry.count - taken.items};
        thread_.sync_warp();
        if (thread_.lane() == 0) (from_pool ? in_pool(0) : in_ring(0)) = rest;
        taken.entry.count = taken.items;
        if (rest.count > 0) removed = 0;
      }
    }
    if (from_pool && has_levels()) [[unlikely]] {
      thread_.sync_warp();
      if (thread_.lane() == 0) pages().template remove<Oldest>(deque_, removed);
    }
    if (from_pool && Oldest) deque_.pool_bottom = deque_.in_pool(removed, params().pool_stride);
    if (from_pool)
      deque_.pooled -= removed;
    else if (Oldest)
      deque_.bottom += removed;
    else
      deque_.top -= removed;
    waiting -= taken.items;
    if (deque_.in_shared() + deque_.pooled == 0)
      summary.nonempty &= static_cast<std::uint16_t>(summary.nonempty - 1);
    return taken;
  }

  PriorityDeques<Payload> deques_;
  std::uint32_t level_ = 0;
  wire::Deque deque_;
};

}  // namespace perch::detail
