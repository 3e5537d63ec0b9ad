// Spreads a wide range over all idle blocks in one hop. The worker that spawns it keeps the first part, puts
// the rest in its block's RangeOffer, and announces that in one word. An idle worker of each block polls that
// word, and draws a ticket for one part. The owner soon takes back whatever is left.
//
// Invariants
//  1. `SchedulerShared::offer` gives the block's RangeOffer to one worker, and then to the scheduler warp.
//     `OfferClaim::state` does the same for the block's claim.
//  2. The worker releases the range before it stores the tickets. Whoever draws valid tickets acquires, and
//     copies those parts. That block's scheduler warp then releases `copied`. The offer is free again only
//     when that counts every part, so a valid ticket always belongs to the range that is there.
//  3. A block stays active while its offer is open. A worker shows its part in the block's summary before it
//     confirms the claim, and the scheduler warp activates the block before it releases `copied`. So the
//     owner's count covers a part until the claimant's does.
//  4. An announcement is only a hint. If another overwrites it, the owner takes its parts back.
//  5. Nobody waits at any step. An offer stays open across the end of an epoch, but a claim does not.
#pragma once

#include "perch/detail/kernel/sched/work_queue.hpp"
#include "perch/detail/meta/work_types.hpp"

namespace perch::detail {

template <class Handler>
concept MayOfferRanges = max_spawns_of<Handler>() > 0 && !HasKeys<Handler>;

// One thread makes each call.
template <class Payload>
class RangeOffers {
  using Entry = WorkEntry<Payload>;

 public:
  struct Parts {
    Entry entry = Entry::none();
    std::uint32_t count = 0;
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
    // A part is an equal share of the batches.
    const std::uint32_t part =
        ((entry.count - 1) / (params().group_items * grid_blocks()) + 1) * params().group_items;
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

  // An idle worker calls this. It returns one part of the latest offer, or no entry. If there is a part, the
  // caller queues it or counts it as running, and then calls `confirm_claim`.
  [[nodiscard]] PERCH_DEVICE Entry claim() const {
    std::uint32_t expected = free;
    if (claim_state().load() != free ||
        !claim_state().compare_exchange(expected, writing, std::memory_order::acquire))
      return Entry::none();
    wire::OfferClaim& claim = shared().claim;
    const wire::Announcement news{AtomicRef(params().global->announcement).load()};
    if (news.bits != claim.exhausted) {
      wire::RangeOffer& offer = deques_.range_offer(news.block());
      const wire::Tickets tickets = draw(offer, 1);
      if (tickets.next() < tickets.parts()) {
        Entry entry = rest_from(offer, tickets);
        claim.block = news.block();
        claim.items = entry.count = least(entry.count, offer.part);
        return entry;
      }
      // The announcement can overtake the tickets, and then the block tries again.
      if (tickets.serial() != static_cast<std::uint16_t>(news.serial() - 1)) claim.exhausted = news.bits;
    }
    claim_state().store(free, std::memory_order::release);
    return Entry::none();
  }
  PERCH_DEVICE void confirm_claim() const { claim_state().store(confirmed, std::memory_order::release); }

  // ---- Lane 0 of the scheduler warp makes these calls, or any thread once the workers have stopped. ----

  [[nodiscard]] PERCH_DEVICE bool has_claim() const {
    return claim_state().load(std::memory_order::acquire) == confirmed;
  }
  // Tells the owner of the claimed part that it has been copied. The block must be active.
  PERCH_DEVICE void settle_claim() const {
    const wire::OfferClaim& claim = shared().claim;
    if (claim.block != own_block()) shared().counters.stolen += claim.items;
    count_copied(deques_.range_offer(claim.block), 1);
    claim_state().store(free, std::memory_order::release);
  }

  // Returns what is left of the block's own offer, once that is due. If there are any parts, the caller
  // queues their entry, and then calls `finish_taking_back`.
  [[nodiscard]] PERCH_DEVICE Parts take_back() const {
    if (!must_take_back()) return {};
    const wire::Tickets tickets = draw(deques_.own_offer(), grid_blocks());
    if (tickets.next() >= tickets.parts()) return {};
    return {rest_from(deques_.own_offer(), tickets), tickets.parts() - tickets.next()};
  }
  PERCH_DEVICE void finish_taking_back(std::uint32_t parts) const {
    count_copied(deques_.own_offer(), parts);
  }

 private:
  // The states of the offer and of the claim. An open offer adds its number of parts to `writing`.
  static constexpr std::uint32_t free = 0;
  static constexpr std::uint32_t writing = 1;
  static constexpr std::uint32_t confirmed = 2;

  [[nodiscard]] PERCH_DEVICE static wire::Tickets draw(wire::RangeOffer& offer, std::uint32_t count) {
    return {AtomicRef(offer.tickets).fetch_add(count, std::memory_order::acquire)};
  }
  // Returns the range from the part of a valid ticket to the end.
  [[nodiscard]] PERCH_DEVICE static Entry rest_from(wire::RangeOffer& offer, wire::Tickets tickets) {
    const Entry range = range_in(offer);
    const std::uint32_t skipped = tickets.next() * offer.part;
    return {range.payload, range.index + skipped, range.count - skipped};
  }
  PERCH_DEVICE static void count_copied(wire::RangeOffer& offer, std::uint32_t parts) {
    AtomicRef(offer.copied).fetch_add(parts, std::memory_order::release);
  }
  [[nodiscard]] PERCH_DEVICE static Entry& range_in(wire::RangeOffer& offer) {
    return *reinterpret_cast<Entry*>(&offer + 1);
  }
  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerShared& shared() const { return deques_.shared(); }
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> state() const {
    return BlockRef<std::uint32_t>(shared().offer);
  }
  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> claim_state() const {
    return BlockRef<std::uint32_t>(shared().claim.state);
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
