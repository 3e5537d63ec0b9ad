// The state behind a scheduled handler's Context, in one thread. It collects what the handler spawns and the
// joins that it arrives at, and the ItemDispatcher acts on those after the handler has returned.
#pragma once

#include "perch/detail/kernel/invocation.hpp"
#include "perch/detail/kernel/sched/job_table.hpp"
#include "perch/detail/kernel/sched/join_table.hpp"
#include "perch/detail/kernel/sched/spawn_status.hpp"
#include "perch/detail/kernel/sched/worker_group.hpp"
#include "perch/detail/meta/handler_traits.hpp"

namespace perch::detail {

template <class Handler>
struct ItemInvocation {  // NOLINT(cppcoreguidelines-pro-type-member-init): it has no default value.
  using Payload = WorkPayload<Handler>;
  using Item = std::conditional_t<WorkTypes<Handler>::is_mixed, AnyWorkItem<Handler>, WorkItem<Payload>>;
  using Entry = WorkEntry<Payload>;
  using Table = JoinTable<Payload>;
  static constexpr std::uint32_t max_spawns = max_spawns_of<Handler>();

  struct Spawned {
    Entry entry = Entry::none();
    std::uint32_t priority = 0;
  };
  using SpawnBuffer = std::array<Spawned, max_spawns>;

  PERCH_DEVICE void fail(wire::Outcome failure) { outcome.bits = greatest(outcome.bits, failure.bits); }

  template <class Message, class Senders = OneThread>
  PERCH_DEVICE Status send(DestinationId to, const Message& message, SendMode mode, Senders senders = {}) {
    static_assert(HandlerTraits<Handler>::max_sends > 0,
                  "perch: to send to kernels, a scheduled handler has perch::MaxSends{n}, with n at least 1");
    return sender.send(to, message, mode, senders);
  }

  PERCH_DEVICE SpawnStatus spawn(const Item& item) {
    if (spawns == max_spawns) return refusals.add(item.count > 0);
    // The loop gives the buffer constant indices, so that it stays in registers.
    for (std::uint32_t at = 0; at + 1 <= max_spawns; ++at) {
      if (at == spawns) spawned[at] = {in_job(Entry::of(item)), item.priority};
    }
    ++spawns;
    return refusals.none();
  }

  // An item that names its block is a join whose one arrival is this item's.
  PERCH_DEVICE SpawnStatus spawn(const Item& item, OnBlock block) {
    if (spawns == max_spawns || item.count == 0) return spawn(item);
    return arrive(open(1, item, table.target_of(item.priority, block)));
  }

  // `block` is an OnBlock, or nothing. Nobody can read the status of a refusal here.
  PERCH_DEVICE Join join(std::uint32_t count, const Item& item, auto... block) {
    if (spawns == max_spawns) {
      refusals.add(true);
    } else if (count == 0) {
      spawn(item, block...);
    } else {
      ++spawns;
      return open(count, item, table.target_of(item.priority, block...));
    }
    return {};
  }

  // An arrival takes a place in the buffer, because it may have to queue the continuation.
  PERCH_DEVICE SpawnStatus arrive(Join join) {
    if (spawns == max_spawns) return refusals.add(join != Join());
    for (std::uint32_t at = 0; at + 1 <= arrivals.size(); ++at) {
      if (at == spawns) arrivals[at].join = join;
    }
    ++spawns;
    return refusals.none();
  }

  // Counts the arrivals, and puts the continuations that they complete among the spawned items. The group's
  // barrier comes first, so that the release covers all its threads.
  PERCH_DEVICE void count_arrivals() {
    const auto for_each = [&](const auto& step) {
      bool has_any = false;
      for (std::uint32_t at = 0; at + 1 <= arrivals.size(); ++at) {
        if (arrivals[at].join != Join()) has_any |= step(arrivals[at], spawned[at]);
      }
      return has_any;
    };
    using Arrival = typename Table::Arrival;
    const bool arrives = for_each([&](Arrival& arrival, Spawned& next) {
      next.entry = table.prepare(arrival);
      return true;
    });
    if (!arrives) return;
    fence(std::memory_order::release);
    const bool is_last = for_each([&](Arrival& arrival, Spawned& /*next*/) {
      table.count(arrival);
      return arrival.is_last();
    });
    if (is_last) fence(std::memory_order::acquire);
    for_each([&](const Arrival& arrival, Spawned& next) {
      next.priority = arrival.target.priority();
      if (arrival.is_last()) next.entry.count = arrival.items;
      if (arrival.is_last() && !fire(arrival, next.entry)) next.entry.count = 0;
      return false;
    });
  }

  [[nodiscard]] PERCH_DEVICE Entry in_job(Entry entry) const {
    if constexpr (WorkTypes<Handler>::has_jobs) entry.payload.set_job(job.id());
    return entry;
  }

  [[nodiscard]] PERCH_DEVICE Join open(std::uint32_t count, const Item& item, wire::JoinTarget target) const {
    return table.open(count, in_job(Entry::of(item)), target, job.add_join());
  }

  // A continuation belongs to the job of the last item to arrive. One that leaves for its block is counted
  // now.
  [[nodiscard]] PERCH_DEVICE bool fire(const typename Table::Arrival& arrival, Entry& entry) const {
    if constexpr (WorkTypes<Handler>::has_jobs)
      JobOf<Handler>(table.params(), entry.payload.job()).remove_join(arrival.job_generation, job);
    entry = in_job(entry);
    if (arrival.target.is_named()) job.add_items(entry.count);
    return table.fire(arrival, entry);
  }

  WorkerGroup workers;
  Table table;
  JobOf<Handler> job{};
  wire::Outcome outcome{};
  SpawnRefusals refusals{};
  std::uint32_t spawns = 0;
  SpawnBuffer spawned{};
  Invocation<Handler> sender{};  // Only its sends are used.
  std::array<typename Table::Arrival, HasJoins<Handler> ? max_spawns : 0> arrivals{};
};

template <class Handler>
using InvocationOf = std::conditional_t<Scheduled<Handler>, ItemInvocation<Handler>, Invocation<Handler>>;

}  // namespace perch::detail
