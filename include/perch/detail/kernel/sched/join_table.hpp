// Opens joins, counts their arrivals, and takes items to the blocks that they name. protocol/join_table.hpp
// has the invariants.
#pragma once

#include "perch/detail/kernel/sched/work_queue.hpp"
#include "perch/detail/protocol/join_table.hpp"
#include "perch/join.hpp"

namespace perch::detail {

// One thread makes each call, except `take_named`.
template <class Payload>
class JoinTable {
  using Entry = WorkEntry<Payload>;

 public:
  // An arrival that is under way. Its steps are separate so that a thread's arrivals can share the fences.
  struct Arrival {
    Join join;
    wire::JoinState found{};
    wire::JoinTarget target{};
    std::uint32_t job_generation = 0;
    std::uint32_t items = 0;  // The count of the continuation.

    [[nodiscard]] constexpr bool is_last() const { return found.missing() == 1; }
  };

  PERCH_DEVICE explicit JoinTable(const PriorityDeques<Payload>& deques) : deques_(deques) {}

  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::JoinTarget target_of(std::uint8_t priority) const {
    return wire::JoinTarget::make(own_block(), false, priority);
  }
  [[nodiscard]] PERCH_DEVICE wire::JoinTarget target_of(std::uint8_t priority, OnBlock block) const {
    const auto rank = static_cast<std::uint32_t>(block);
    if (rank < grid_blocks()) return wire::JoinTarget::make(rank, true, priority);
    fail_kernel(wire::Fault::NoSuchBlock);
    return target_of(priority);
  }

  // `count` is not zero. Each block probes with a stride of its own, as in double hashing.
  [[nodiscard]] PERCH_DEVICE Join open(std::uint32_t count, const Entry& entry, wire::JoinTarget target,
                                       std::uint32_t job_generation) const {
    const wire::SchedulerCounts before{counts().fetch_add(wire::SchedulerCounts::one_join)};
    const std::uint32_t stride = (2 * own_block() + 1) * 2'654'435'761U;
    for (;;) {
      const std::uint32_t probe = BlockRef<std::uint32_t>(deques_.shared().join_probes).fetch_add(1) + 1;
      const std::uint32_t serial = probe * grid_blocks() + own_block();
      const Join join(probe * stride & params().join_mask, 2 * serial + 1);
      Record& record = record_at(join.record_);
      std::uint64_t expected = 0;
      if (!AtomicRef(record.header.state)
               .compare_exchange(expected, wire::JoinState::make(join.tag_, count).bits,
                                 std::memory_order::acquire))
        continue;
      AtomicRef(record.header.link).store(job_generation);
      record.header.target = target;
      record.entry = entry;
      if (before.open_joins() >= params().join_capacity) fail_kernel(wire::Fault::JoinsExhausted);
      return join;
    }
  }

  // Returns the continuation, with no items yet. Reading it now overlaps that read with the release fence,
  // which comes next. If the caller had the count, nvcc would wait for it before the fence.
  [[nodiscard]] PERCH_DEVICE Entry prepare(Arrival& arrival) const {
    Record& record = record_at(arrival.join.record_);
    arrival.found = {AtomicRef(record.header.state).load()};
    arrival.target = record.header.target;
    arrival.job_generation = AtomicRef(record.header.link).load();
    arrival.items = record.entry.count;
    return {record.entry.payload, record.entry.index, 0};
  }

  // An arrival too many leaves the record as it was, because that may belong to another join by now.
  PERCH_DEVICE void count(Arrival& arrival) const {
    const AtomicRef state(record_at(arrival.join.record_).header.state);
    if (arrival.found.awaits(arrival.join.tag_)) {
      arrival.found = {state.fetch_sub(1)};
      if (arrival.found.awaits(arrival.join.tag_)) return;
      state.fetch_add(1);
    }
    arrival.found = {};
    fail_kernel(wire::Fault::ArrivalTooMany);
  }

  // The last arrival calls this after an acquire fence. It returns whether the caller must queue the entry.
  [[nodiscard]] PERCH_DEVICE bool fire(const Arrival& arrival, const Entry& entry) const {
    Record& record = record_at(arrival.join.record_);
    if (!arrival.target.is_named() || entry.count == 0) {
      AtomicRef(record.header.state).fetch_sub(wire::JoinState::make(arrival.join.tag_, 0).bits);
      counts().fetch_sub(wire::SchedulerCounts::one_join);
      return true;
    }
    record.entry = entry;
    AtomicRef(record.header.link).store(0);
    counts().fetch_add(1);
    const std::uint32_t rest = AtomicRef(deques_.transfer_slot(arrival.target.block()).named)
                                   .exchange(arrival.join.record_ + 1, std::memory_order::acq_rel);
    AtomicRef(record.header.link).store(rest + 1, std::memory_order::release);
    return false;
  }

  // ---- The items that name this block ----

  [[nodiscard]] PERCH_DEVICE bool has_named() const { return named().load() != 0; }
  [[nodiscard]] PERCH_DEVICE bool can_collect_named() const { return !has_named() && incoming().load() != 0; }
  // The scheduler warp gives the block's stack to the workers, once they have emptied the last one.
  PERCH_DEVICE void collect_named() const {
    named().store(incoming().exchange(0, std::memory_order::acquire), std::memory_order::release);
  }

  // Every lane of a worker calls this under the block's lock. It takes up to `most` items of the first
  // record.
  [[nodiscard]] PERCH_DEVICE TakenEntries<Payload> take_named(const LaunchContext& thread,
                                                              std::uint32_t most) const {
    const std::uint32_t head = named().load(std::memory_order::acquire);
    if (thread.warp_any(head == 0)) return {};
    Record& record = record_at(head - 1);
    const std::uint32_t link = AtomicRef(record.header.link).load(std::memory_order::acquire);
    if (thread.warp_any(link == 0)) return {};
    const Entry entry = record.entry;
    const std::uint32_t level = wire::level_of(record.header.target.priority(), params().levels);
    const std::uint32_t items = least(entry.count, most);
    thread.sync_warp();
    if (thread.lane() == 0 && items < entry.count) {
      record.entry = {entry.payload, entry.index + items, entry.count - items};
    } else if (thread.lane() == 0) {
      named().store(link - 1);
      AtomicRef(record.header.state).store(0, std::memory_order::release);
      counts().fetch_sub(wire::SchedulerCounts::one_join + 1);
    }
    return TakenEntries<Payload>{{entry.payload, entry.index, items}, 1, level, items}.one_for_each_lane(
        thread);
  }

  // A worker that sees this stops the block when it next goes to the queue.
  [[nodiscard]] PERCH_DEVICE bool has_fault() const {
    return BlockRef<std::uint32_t>(deques_.shared().fault).load() != 0;
  }

 private:
  struct Record {
    wire::JoinHeader header;
    Entry entry;
  };

  // The mask keeps a Join from another kernel inside the table.
  [[nodiscard]] PERCH_DEVICE Record& record_at(std::uint32_t index) const {
    return as<Record>(params().joins)[index & params().join_mask];
  }
  [[nodiscard]] PERCH_DEVICE AtomicRef<std::uint64_t> counts() const {
    return AtomicRef(params().global->counts);
  }
  [[nodiscard]] PERCH_DEVICE AtomicRef<std::uint32_t> incoming() const {
    return AtomicRef(deques_.transfer_slot(own_block()).named);
  }
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> named() const {
    return BlockRef<std::uint32_t>(deques_.shared().named);
  }
  PERCH_DEVICE void fail_kernel(wire::Fault fault) const {
    BlockRef<std::uint32_t>(deques_.shared().fault).store(static_cast<std::uint32_t>(fault));
  }

  PriorityDeques<Payload> deques_;
};

}  // namespace perch::detail
