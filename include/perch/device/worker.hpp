// A warp that runs a scheduled kernel's handlers. In one visit to the shelves it leaves what the last items
// spawned, and takes the next. perch/detail/work.hpp has the invariants.
#pragma once

#include <array>
#include <cstdint>

#include "perch/device/work_context.hpp"

namespace perch::detail {

template <class Handler>
class Worker {
  using Payload = typename PayloadOf<typename Handler::Accepts>::type;
  using Queue = WorkQueue<Payload>;
  using Taken = typename Queue::Taken;
  using Brood = typename Context<Handler>::Brood;

  static constexpr Scope scope = scope_of<Handler>();

 public:
  PERCH_DEVICE Worker(const LaunchContext& thread, const Shelves<Payload>& shelves, wire::Ledge& ledge,
                      Handler& state)
      : thread_(thread),
        shelves_(shelves),
        workers_(thread, shelves.shop().scheduler_warp, shelves.bench()),
        ledge_(ledge),
        state_(state) {}

  // Asked to leave, a term still starts what it first finds, so the shortest lease makes progress.
  PERCH_DEVICE void work() const {
    if constexpr (scope == Scope::Block) {
      work_together();
    } else {
      for (Taken taken = await(visit({}, 0, wire::Outlook::overflowed)); taken.count > 0;)
        taken = await(visit(run(taken), taken.count, any_stop));
    }
  }

 private:
  static constexpr std::uint16_t any_stop = wire::Outlook::overflowed | wire::Outlook::lease_is_over;
  // Sleeping frees the issue slots that a busy warp beside this one could use, but takes a while to end.
  static constexpr std::uint32_t looks_before_sleeping = 256;
  static constexpr std::uint32_t nap_ns = 200;

  // The first worker takes each item for all, and gives it up only when all have left what they spawned.
  PERCH_DEVICE void work_together() const {
    std::uint32_t& in_hand = shelves_.bench().in_hand;
    for (std::uint32_t running = 0;; running = 1) {
      if (workers_.rank() < thread_.warp_size()) {
        const Taken taken = await(visit({}, running, running == 0 ? wire::Outlook::overflowed : any_stop));
        if (workers_.rank() == 0) {
          shelves_.in_hand() = taken.entry;
          in_hand = taken.count > 0 ? taken.shelf + 1 : 0;
        }
      }
      workers_.sync(thread_);
      if (in_hand == 0) return;
      const Brood brood = run({shelves_.in_hand(), thread_.warp_size(), in_hand - 1});
      if (Handler::max_spawns > 0 && thread_.warp_any(has_any(brood))) {
        Queue queue(thread_, shelves_);
        for (const auto& [entry, priority] : brood) queue.push(entry, priority);
        queue.unlock();
      }
      workers_.sync(thread_);
    }
  }

  [[nodiscard]] PERCH_DEVICE Brood run(const Taken& taken) const {
    Context<Handler> context(thread_, workers_, ledge_);
    const WorkItem<Payload> item{taken.entry.payload, taken.entry.index, 1,
                                 wire::priority_on(taken.shelf, shelves_.shop().levels)};
    if (scope != Scope::Thread || thread_.lane() < taken.count) state_(context, item);
    return context.spawned_;
  }

  [[nodiscard]] PERCH_DEVICE Taken visit(const Brood& brood, std::uint32_t finished,
                                         std::uint16_t stops) const {
    // With one level, the lock is not held for this.
    const bool has_levels = shelves_.shop().levels > 1;
    std::array<Spread, Handler::max_spawns> spreads{};
    for (std::uint32_t at = 0; at < brood.size(); ++at)
      spreads[at] = Spread::of(thread_, brood[at].entry.count);

    Queue queue(thread_, shelves_);
    for (std::uint32_t at = 0; at < brood.size(); ++at) {
      if (has_levels) [[unlikely]]
        queue.push(brood[at].entry, brood[at].priority);
      else
        queue.push_on(0, brood[at].entry, spreads[at]);
    }
    Taken taken;
    if (queue.outlook.stocked != 0 && (queue.outlook.stops & stops) == 0)
      taken = queue.pop(scope == Scope::Thread ? thread_.warp_size() : 1);
    queue.started += taken.count;
    queue.outlook.running = static_cast<std::uint16_t>(queue.outlook.running + taken.count - finished);
    queue.outlook.busy =
        static_cast<std::uint16_t>(queue.outlook.busy + least(taken.count, 1U) - least(finished, 1U));
    queue.unlock();
    return taken;
  }

  // Returns nothing only if the term is over.
  [[nodiscard]] PERCH_DEVICE Taken await(Taken taken) const {
    while (taken.count == 0) {
      wire::Outlook outlook{};
      for (std::uint32_t looks = 0; thread_.lane() == 0; looks = least(looks + 1, +looks_before_sleeping)) {
        outlook = shelves_.outlook();
        if (outlook.stocked != 0 || outlook.stops != 0) break;
        if (looks == looks_before_sleeping) backend::sleep(nap_ns);
      }
      if (thread_.warp_any(outlook.stops != 0)) break;
      taken = visit({}, 0, any_stop);
    }
    return taken;
  }

  [[nodiscard]] PERCH_DEVICE static bool has_any(const Brood& brood) {
    bool any = false;
    for (const auto& spawned : brood) any |= spawned.entry.count > 0;
    return any;
  }

  const LaunchContext& thread_;
  Shelves<Payload> shelves_;
  Workers workers_;
  wire::Ledge& ledge_;
  StateOf<Handler>& state_;
};

}  // namespace perch::detail
