// Spreads a wide range over all idle blocks in one hop. The worker that spawns it keeps the first part, puts
// the rest in its block's RangeOffer, and announces that in one word which every scheduler warp polls. A
// block that has an idle worker draws a ticket for one part. The owner soon takes back whatever is left.
//
// Invariants
//  1. `SchedulerShared::offer` gives the block's RangeOffer to one worker, and then to the scheduler warp.
//  2. The worker releases the range before it stores the tickets. Whoever draws valid tickets acquires,
//  copies
//     those parts, and then releases `copied`. The offer is free again only when that counts every part, so a
//     valid ticket always belongs to the range that is there.
//  3. A block stays active while its offer is open, and a block activates itself before it releases `copied`.
//  4. An announcement is only a hint. If another overwrites it, the owner takes its parts back.
//  5. Nobody waits at any step. An offer stays open across the end of an epoch.
#pragma once

#include "perch/detail/kernel/sched/work_queue.hpp"

namespace perch::detail {

// One thread makes each call.
template <class Payload>
class RangeOffers {
  using Entry = WorkEntry<Payload>;

 public:
  struct Claim {
    Entry entry = Entry::none();
    std::uint32_t block = 0, parts = 0;
  };

  PERCH_DEVICE explicit RangeOffers(const PriorityDeques<Payload>& deques) : deques_(deques) {}

  // A worker calls this with a range of more than `widest_kept` items. It returns how many it has offered,
  // from the end of the range. That is none if the block has other work waiting, or an open offer.
  [[nodiscard]] PERCH_DEVICE std::uint32_t offer(const Entry& entry) const {
    const wire::QueueSummary summary = deques_.summary();
    std::uint32_t expected = free;
    if (summary.nonempty != 0 || summary.stops != 0 ||
        !state().compare_exchange(expected, writing, std::memory_order::acquire))
      return 0;
    // A part is an equal share of the batches. If a block has the workers, it is one batch more, so that the
    // range does not have to wait for the blocks that are slowest to look.
    const std::uint32_t share = (entry.count - 1) / (params().group_items * grid_blocks()) + 1;
    const std::uint32_t part = (share < params().groups ? share + 1 : share) * params().group_items;
    const std::uint32_t parts = (entry.count - 1) / part;
    wire::RangeOffer& offer = deques_.own_offer();
    range_in(offer) = {entry.payload, entry.index + part, entry.count - part};
    offer.part = part;
    AtomicRef(offer.copied).store(0);
    const auto serial = static_cast<std::uint16_t>(++shared().offers_made);
    fence(std::memory_order::release);
    AtomicRef(offer.tickets).store(wire::Tickets::make(serial, parts).bits);
    AtomicRef(params().global->announcement).store(wire::Announcement::make(own_block(), serial).bits);
    shared().offer_due = backend::ticks() + params().offer_ticks;
    state().store(writing + parts, std::memory_order::release);
    return entry.count - part;
  }

  [[nodiscard]] PERCH_DEVICE bool is_open() const { return state().load() != free; }

  // ---- Lane 0 of the scheduler warp makes these calls. ----

  [[nodiscard]] PERCH_DEVICE std::uint32_t read_announcement() const {
    return AtomicRef(params().global->announcement).load();
  }
  // Keeps an announcement for `claim`, and returns whether it is new.
  PERCH_DEVICE bool note(std::uint32_t announcement) const {  // NOLINT(modernize-use-nodiscard)
    shared().counters.announced = announcement;
    return has_news();
  }
  [[nodiscard]] PERCH_DEVICE bool has_news() const {
    return shared().counters.announced != shared().counters.answered;
  }

  // Takes one part of a new offer if a worker is idle, or what is left of the block's own once that is due.
  // If the claim has any parts, the caller queues its entry, and then calls `finish`.
  [[nodiscard]] PERCH_DEVICE Claim claim() const {
    const wire::Announcement news{shared().counters.announced};
    const bool is_own = must_take_back();
    if (!is_own && !has_news()) return {};
    const wire::QueueSummary summary = deques_.summary();
    if (!is_own && (summary.nonempty != 0 || summary.stops != 0 || summary.busy == params().groups)) {
      shared().counters.answered = news.bits;
      return {};
    }
    const std::uint32_t block = is_own ? own_block() : news.block();
    const std::uint32_t wanted = is_own ? grid_blocks() : 1;
    wire::RangeOffer& offer = deques_.range_offer(block);
    const wire::Tickets tickets{AtomicRef(offer.tickets).fetch_add(wanted, std::memory_order::acquire)};
    // The announcement can overtake the tickets, and then the block tries again.
    if (!is_own && tickets.serial() != static_cast<std::uint16_t>(news.serial() - 1))
      shared().counters.answered = news.bits;
    if (tickets.next() >= tickets.parts()) return {};
    Entry entry = range_in(offer);
    const std::uint32_t skipped = tickets.next() * offer.part;
    entry.index += skipped;
    entry.count = least(entry.count - skipped, is_own ? ~0U : offer.part);
    return {entry, block, least(wanted, tickets.parts() - tickets.next())};
  }

  PERCH_DEVICE void finish(std::uint32_t block, std::uint32_t parts) const {
    AtomicRef(deques_.range_offer(block).copied).fetch_add(parts, std::memory_order::release);
  }

 private:
  // The values of `SchedulerShared::offer`. An open offer adds its number of parts to `writing`.
  static constexpr std::uint32_t free = 0;
  static constexpr std::uint32_t writing = 1;

  [[nodiscard]] PERCH_DEVICE static Entry& range_in(wire::RangeOffer& offer) {
    return *reinterpret_cast<Entry*>(&offer + 1);
  }
  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerShared& shared() const { return deques_.shared(); }
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> state() const {
    return BlockRef<std::uint32_t>(shared().offer);
  }

  // Frees the block's own offer once every part is copied. Otherwise it returns true once, when that is due.
  [[nodiscard]] PERCH_DEVICE bool must_take_back() const {
    const std::uint32_t found = state().load(std::memory_order::acquire);
    if (found <= writing) return false;
    if (AtomicRef(deques_.own_offer().copied).load() == found - writing) {
      fence(std::memory_order::acquire);
      state().store(free, std::memory_order::release);
      return false;
    }
    if (backend::ticks() < shared().offer_due) return false;
    shared().offer_due = ~std::uint64_t{0};
    return true;
  }

  PriorityDeques<Payload> deques_;
};

}  // namespace perch::detail
