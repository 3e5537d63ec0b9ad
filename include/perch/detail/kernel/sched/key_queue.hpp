// A block's queue for WorkOrder::LowestKeyFirst. It has the interface of a WorkQueue, and uses the memory of
// its only level as one array: first the ring, and then the pool.
//
// The array holds a binary min-heap for each lane, interleaved, so position p is in the heap of lane
// p % warp_size. The lanes sift at once, and a full warp of items costs as much to pop as a single one.
//
// Invariants
//  1. The entries fill the positions from 0 up, so the heaps differ in size by at most one.
//  2. While nobody holds the lock, every heap is in order. The lowest key is therefore at one of the roots.
#pragma once

#include "perch/detail/kernel/sched/work_queue.hpp"
#include "perch/detail/meta/work_types.hpp"

namespace perch::detail {

// Maps a number to an unsigned integer that is ordered in the same way.
template <class Key>
constexpr auto ordered_bits(Key key) {
  using Bits = std::conditional_t<sizeof(Key) <= 4, std::uint32_t, std::uint64_t>;
  constexpr Bits sign = Bits{1} << (8 * sizeof(Bits) - 1);
  if constexpr (std::is_floating_point_v<Key>) {
    const auto bits = std::bit_cast<Bits>(key);
    return (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return std::is_signed_v<Key> ? static_cast<Bits>(key) ^ sign : static_cast<Bits>(key);
  }
}

template <class Handler>
class KeyQueue : public QueueLock {
  using Payload = WorkPayload<Handler>;
  using Entry = WorkEntry<Payload>;
  using Taken = TakenEntries<Payload>;

 public:
  PERCH_DEVICE KeyQueue(const LaunchContext& thread, const PriorityDeques<Payload>& deques)
      : QueueLock(thread, deques.shared()),
        deques_(deques),
        size_(shared_.deques[0].top + shared_.deques[0].pooled),
        ordered_(size_) {}

  PERCH_DEVICE void unlock() {
    sift_up_new_entries();
    unlock_after([&] {
      const std::uint32_t in_shared = least(size_, params().ring_capacity);
      shared_.deques[0] = {0, in_shared, 0, size_ - in_shared};
      BlockRef<std::uint64_t>(shared_.low_key).store(size_ > 0 ? key_of(deques_.in_ring(0)) : 0);
    });
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t intake_space(std::uint32_t /*level*/) const {
    return summary.stops != 0 ? 0 : params().intake_limit - least(size_, params().intake_limit);
  }

  PERCH_DEVICE void push(const Entry& entry, std::uint32_t /*priority*/,
                         std::uint32_t longest_expanded = PushOffsets::longest_expanded) {
    push_at(0, entry, PushOffsets::of(thread_, entry.count, longest_expanded));
  }

  PERCH_DEVICE void push_at(std::uint32_t /*level*/, Entry entry, PushOffsets offsets) {
    if (offsets.entries == 0) return;
    const std::uint32_t capacity = params().ring_capacity + params().pool_capacity;
    // If expanded ranges would exhaust the pool, they stay whole.
    if (size_ + offsets.entries > capacity) [[unlikely]]
      offsets = PushOffsets::of(thread_, entry.count, 1);
    if (offsets.own > 1) entry.count = 1;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t done = 0; done < offsets.own; ++done, ++entry.index)
      at(size_ + offsets.before + done) = entry;
    size_ += offsets.entries;
    if (size_ > capacity) summary.stops |= wire::QueueSummary::failed;
    waiting += offsets.items;
    summary.nonempty = 1;
  }

  // Takes up to `most` items, one for each lane. The lowest key is among them if `most` is 1 or a full warp.
  [[nodiscard]] PERCH_DEVICE Taken pop(std::uint32_t most) {
    return take(most, most).one_for_each_lane(thread_);
  }
  [[nodiscard]] PERCH_DEVICE Taken pop_for_transfer(std::uint32_t most_items, std::uint32_t most_entries) {
    return take(most_items, least(most_items, most_entries));
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t urgent_items() const {
    return static_cast<std::uint32_t>(least<std::uint64_t>(waiting, wire::LoadHint::most_load));
  }

 private:
  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE static auto key_of(const Entry& entry) {
    typename KeyOf<Handler>::type key{};
    if constexpr (WorkTypes<Handler>::is_mixed) {
      WorkTypes<Handler>::visit(entry.payload.type(), [&]<class Message>(std::type_identity<Message>) {
        if constexpr (IsWorkItem<Message>)
          key = Handler::key_of(entry.payload.template as<decltype(Message::payload)>());
      });
    } else {
      key = Handler::key_of(entry.payload);
    }
    return ordered_bits(key);
  }
  [[nodiscard]] PERCH_DEVICE Entry& at(std::uint32_t position) const {
    return position < params().ring_capacity ? deques_.in_ring(position)
                                             : deques_.pool()[position - params().ring_capacity];
  }

  // Pushes only append, so that several of them share this pass. Each lane takes the entries in its own heap.
  PERCH_DEVICE void sift_up_new_entries() {
    if (ordered_ == size_) return;
    const std::uint32_t lanes = thread_.warp_size();
    thread_.sync_warp();
    PERCH_DETAIL_ROLLED
    for (std::uint32_t next = ordered_ + (thread_.lane() - ordered_) % lanes; next < size_; next += lanes) {
      const Entry entry = at(next);
      std::uint32_t hole = next;
      PERCH_DETAIL_ROLLED
      while (hole >= lanes) {
        const std::uint32_t parent = (hole / lanes - 1) / 2 * lanes + thread_.lane();
        const Entry above = at(parent);
        if (key_of(above) <= key_of(entry)) break;
        at(hole) = above;
        hole = parent;
      }
      at(hole) = entry;
    }
    ordered_ = size_;
    thread_.sync_warp();
  }

  // Replaces the root of a heap.
  PERCH_DEVICE void sift_down(std::uint32_t root, const Entry& entry) const {
    const std::uint32_t lanes = thread_.warp_size();
    std::uint32_t hole = root;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t left = root + lanes; left < size_; left = 2 * hole - root + lanes) {
      const std::uint32_t right = left + lanes < size_ ? left + lanes : left;
      const std::uint32_t child = key_of(at(right)) < key_of(at(left)) ? right : left;
      const Entry below = at(child);
      if (key_of(entry) <= key_of(below)) break;
      at(hole) = below;
      hole = child;
    }
    at(hole) = entry;
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t lowest_root(std::uint32_t roots) const {
    const auto own = key_of(at(least(thread_.lane(), roots - 1)));
    const auto lowest = thread_.warp_reduce(own, [](auto a, auto b) { return least(a, b); });
    return first_lane(thread_.ballot(own == lowest));
  }

  // Pops the roots of the heaps that hold the last positions, which keeps the array compact. If only one
  // entry is wanted, or one of those roots is a range, it takes the lowest root alone. The queue must not be
  // empty.
  [[nodiscard]] PERCH_DEVICE Taken take(std::uint32_t most_items, std::uint32_t most_entries) {
    sift_up_new_entries();
    const std::uint32_t roots = least(size_, thread_.warp_size());
    std::uint32_t count = least(roots, most_entries);
    std::uint32_t last = size_ - 1 - least(thread_.lane(), count - 1);
    std::uint32_t root = last % thread_.warp_size();
    Entry entry = at(root);
    if (count == 1 || thread_.warp_any(entry.count > 1)) {
      count = 1;
      last = size_ - 1;
      root = lowest_root(roots);
      entry = at(root);
    }
    const Entry moved = at(last);
    thread_.sync_warp();
    if (entry.count > most_items) [[unlikely]] {
      if (thread_.lane() == 0) at(root) = {entry.payload, entry.index + most_items, entry.count - most_items};
      entry.count = most_items;
    } else {
      ordered_ = size_ -= count;
      if (thread_.lane() < count && root < size_) sift_down(root, moved);
    }
    const std::uint32_t items = count == 1 ? entry.count : count;
    waiting -= items;
    if (size_ == 0) summary.nonempty = 0;
    return {entry, count, 0, items};
  }

  PriorityDeques<Payload> deques_;
  std::uint32_t size_;
  std::uint32_t ordered_;  // The entries from this position on have not been sifted up yet.
};

// The queue that a handler's WorkOrder asks for.
template <class Handler, bool MayHaveLevels = true>
using QueueOf = std::conditional_t<HasKeys<Handler>, KeyQueue<Handler>,
                                   WorkQueue<WorkPayload<Handler>, work_order_of<Handler>(), MayHaveLevels>>;

}  // namespace perch::detail
