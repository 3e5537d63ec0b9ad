// A seat is the few lanes of one warp that watch an inlet, one lane for each duo of its packets. So the read
// that finds a letter has fetched it, and every warp of the block can have such reads in flight.
// perch/detail/link.hpp has the invariants.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "perch/device/office.hpp"
#include "perch/device/queues.hpp"

namespace perch::detail {

// Some of a block's seats.
template <Scope Who>
struct Seats {
  static constexpr std::uint32_t most =
      Who == Scope::Thread ? wire::max_seats_at_thread_scope : wire::max_seats;
  using Bits = std::conditional_t<most == 64, std::uint64_t, std::uint32_t>;

  Bits bits;

  static constexpr Seats of(std::uint64_t bits) { return {static_cast<Bits>(bits)}; }

  [[nodiscard]] constexpr bool is_empty() const { return bits == 0; }
  [[nodiscard]] constexpr bool has(std::uint32_t seat) const {
    return seat < most && (bits >> seat & 1U) != 0;
  }
  [[nodiscard]] constexpr Seats from(std::uint32_t seat) const {
    return {seat < most ? bits >> seat << seat : 0};
  }
  [[nodiscard]] constexpr Seats without_first() const { return {bits & (bits - 1)}; }
  [[nodiscard]] constexpr Seats without(Seats others) const { return {bits & ~others.bits}; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t count() const { return backend::count_bits(bits); }
  [[nodiscard]] PERCH_DEVICE std::uint32_t first() const {
    const auto lower = static_cast<std::uint32_t>(bits);
    return most == 32 || lower != 0 ? backend::lowest_bit(lower) : 32 + backend::lowest_bit(upper());
  }

  [[nodiscard]] static constexpr Seats on(const wire::Roll& roll) {
    return of(std::uint64_t{roll.seats[1]} << 32U | roll.seats[0]);
  }
  PERCH_DEVICE void toggle_on(wire::Roll& roll) const {
    BlockRef<std::uint32_t>(roll.seats[0]).fetch_xor(static_cast<std::uint32_t>(bits));
    if constexpr (most > 32) BlockRef<std::uint32_t>(roll.seats[1]).fetch_xor(upper());
  }

 private:
  [[nodiscard]] constexpr std::uint32_t upper() const {
    return static_cast<std::uint32_t>(std::uint64_t{bits} >> 32U);
  }
};

// One thread's part in a seat. Every thread of the block has one, and makes each call.
template <class Handler>
class Seat {
  using Protocol = detail::Protocol<Handler>;
  using Seats = detail::Seats<Protocol::scope>;

  static constexpr bool is_ordered = Protocol::ordering == Ordering::ReleaseAcquire;
  static constexpr std::uint32_t no_tag = 2;

 public:
  // Only a run leaves these two to be settled at run time.
  [[nodiscard]] PERCH_DEVICE static wire::SeatShape shape(const Office& office) {
    constexpr wire::SeatShape fixed =
        wire::seat_shape(wire::duos_for(Protocol::extents.letter_bytes), Protocol::extents.reply_bytes > 0);
    return Protocol::extents.accepts_run ? office.post().seat : fixed;
  }
  [[nodiscard]] PERCH_DEVICE static bool has_parcels(const Office& office) {
    return Protocol::extents.accepts_run ? office.post().has_parcels : Protocol::parcel_types() != 0;
  }
  // The handler's number for a letter's message, or wire::max_types for a lost answer that it does not take.
  [[nodiscard]] static constexpr std::uint32_t type_of(wire::Label label) {
    return label.type() == wire::Label::lost ? Protocol::template find<Unanswered>() : label.type();
  }

  PERCH_DEVICE Seat(const LaunchContext& thread, const Office& office) : thread_(thread), office_(office) {}

  [[nodiscard]] PERCH_DEVICE std::uint32_t index() const {
    return thread_.thread_rank() >> shape().log2_lanes;
  }

  PERCH_DEVICE void clear() const {
    if (index() < office_.post().seats && place() == 0) letter().outcome = {};
  }

  // Polls the inlet's next slot until some seat of this warp has a letter, or `polls` times. Returns those
  // that have one, counted from the warp's first.
  [[nodiscard]] PERCH_DEVICE std::uint64_t watch(std::uint32_t inlet, bool is_wanted,
                                                 std::uint32_t polls) const {
    if (!is_wanted) inlet = 0;
    const wire::End end = office_.inlets()[inlet];
    // A block knows when its own links are empty.
    const std::uint32_t own_sent = office_.outlets()[least(inlet, wire::own_links - 1)].position;
    const bool is_watching = is_wanted && (inlet >= wire::own_links || end.position != own_sent);
    const std::uint32_t own_duo = least(place(), shape().duos - 1);
    WordPair* const packet = as<WordPair>(end.ring + end.shape.packet_at(end.position));
    std::uint32_t tag = is_watching ? end.shape.tag(end.position) : no_tag;
    if (has_parcels(office_) && is_watching && place() == 0)
      letter().parcel = end.ring + end.shape.parcel_at(end.position);
    if (thread_.block_size() < shape().duos) [[unlikely]]
      tag = has_rest(is_watching, packet, tag) ? tag : no_tag;

    // The warp's first lanes each judge one seat.
    const std::uint32_t judged = thread_.lane() << shape().log2_lanes;
    const bool is_judge = judged < thread_.lane_count();
    const std::uint64_t judged_lanes = is_judge ? ~std::uint64_t{0} >> (64 - lanes()) << judged : 0;
    std::uint64_t whole = 0;
    WordPair duo{};
    do {
      backend::load_pair(is_watching, packet + own_duo, duo);
      const std::uint64_t missing = thread_.ballot(!wire::Triple::is_tagged(duo, tag));
      if (is_watching) triples()[own_duo] = wire::Triple::in(duo);
      whole = thread_.ballot(is_judge && (missing & judged_lanes) == 0);
    } while (whole == 0 && --polls > 0);
    if ((is_ordered || has_parcels(office_)) && whole != 0) fence(std::memory_order::acquire);
    return whole;
  }

  // After the handlers and a barrier: answers the letter if it was taken, and gives its slot back.
  PERCH_DEVICE void finish(std::uint32_t inlet, Seats taken, wire::Ledge& ledge) const {
    const bool is_taken = taken.has(index());
    wire::Letter& letter = office_.letter(is_taken ? index() : 0, shape());
    wire::Outcome outcome{};
    if (is_taken) {
      outcome = letter.outcome;
      if (letter.errand.is_owed() && !outcome.is_forwarded()) answer(letter.errand, outcome);
    }
    thread_.sync_warp();
    if (is_taken && place() == 0) {
      wire::End& end = office_.inlets()[inlet];
      const AtomicRef freed(*as<std::uint32_t>(end.ring));
      // A packet was all read before the barrier, but the handler may have left reads of a parcel in flight.
      if (has_parcels(office_)) fence(std::memory_order::release);
      freed.store(++end.position);
      letter.outcome = {};
      if (outcome.failed() && !outcome.is_forwarded()) [[unlikely]]
        count_failure(outcome, ledge);
    }
    thread_.sync_warp();
  }

 private:
  [[nodiscard]] PERCH_DEVICE wire::SeatShape shape() const { return shape(office_); }
  [[nodiscard]] PERCH_DEVICE std::uint32_t lanes() const { return 1U << shape().log2_lanes; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t place() const { return thread_.thread_rank() & (lanes() - 1); }
  // A block may have fewer threads than a seat has lanes.
  [[nodiscard]] PERCH_DEVICE std::uint32_t lanes_present() const {
    return least(lanes(), thread_.block_size());
  }
  [[nodiscard]] PERCH_DEVICE wire::Letter& letter() const { return office_.letter(index(), shape()); }
  [[nodiscard]] PERCH_DEVICE wire::Triple* triples() const {
    return as<wire::Triple>(reinterpret_cast<std::byte*>(&letter()) + offsetof(wire::Letter, label));
  }

  // Fetches the duos of lanes that the block lacks, if they have come.
  [[nodiscard]] PERCH_DEVICE bool has_rest(bool is_watching, WordPair* packet, std::uint32_t tag) const {
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = place() + lanes_present(); at < shape().duos; at += lanes_present()) {
      WordPair duo{};
      backend::load_pair(is_watching, packet + at, duo);
      if (!wire::Triple::is_tagged(duo, tag)) return false;
      triples()[at] = wire::Triple::in(duo);
    }
    return true;
  }

  PERCH_DEVICE void answer(wire::Errand errand, wire::Outcome outcome) const {
    if constexpr (is_ordered) release_to(errand.is_on_host());
    auto* const to = reinterpret_cast<std::byte*>(errand.address());  // NOLINT(performance-no-int-to-ptr)
    const std::byte* const reply = reinterpret_cast<std::byte*>(&letter()) + shape().reply;
    constexpr std::uint32_t reply_bytes = Protocol::extents.reply_bytes > 0 ? wire::max_reply_room : 0;
    PERCH_DETAIL_ROLLED
    for (std::uint32_t at = place(); at < errand.length(); at += lanes_present()) {
      // What the asker has room for past the reply's end is of no account.
      if (errand.is_on_host()) {
        const std::uint64_t data = at == 0                              ? outcome.bits
                                   : at * sizeof(Sextet) <= reply_bytes ? as<Sextet>(reply)[at - 1].word()
                                                                        : 0;
        SystemRef<std::uint64_t>(as<std::uint64_t>(to)[at]).store(wire::tagged(data, errand.tag()));
      } else {
        const bool is_reply = at > 0 && at * sizeof(wire::Triple) <= reply_bytes;
        backend::store_pair(as<WordPair>(to) + at,
                            wire::answer_duo(errand, outcome, at,
                                             is_reply ? as<wire::Triple>(reply)[at - 1] : wire::Triple()));
      }
    }
  }

  const LaunchContext& thread_;
  Office office_;
};

}  // namespace perch::detail
