// How a block with K2K waits, and handles letters. perch/detail/link.hpp has the invariants of the links.
//
// In a round every seat polls its inlet, and then the block meets. Usually it goes straight on to handle all
// that came. Only if room is short or something is due does it consult the Courier, in the first warp.
//
// Invariants
//  1. Every round has at least two barriers. The roll and its `room` are written before the first, and read
//     before the second. The credit changes only between the first and the last, and is read outside them.
//  2. An inlet's position is moved by its seat after the turn. A barrier follows if the seats change inlets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perch/device/courier.hpp"
#include "perch/device/dispatch.hpp"
#include "perch/device/seat.hpp"

namespace perch::detail {

// Every thread of the block makes each call.
template <class Handler>
class LetterLoop {
  using Protocol = detail::Protocol<Handler>;
  using Seat = detail::Seat<Handler>;
  using Seats = detail::Seats<Protocol::scope>;

  static constexpr std::int32_t charge = Protocol::max_sends;

 public:
  PERCH_DEVICE LetterLoop(const LaunchContext& thread, const Office& office, const Queues<Handler>& queues,
                          wire::Desk& desk, const Dispatcher<Handler>& dispatcher,
                          Mailer<Protocol::scope>& mailer)
      : thread_(thread),
        office_(office),
        queues_(queues),
        desk_(desk),
        dispatcher_(dispatcher),
        mailer_(mailer) {}

  PERCH_DEVICE void sign_on(std::uint64_t next, std::uint64_t began) const {
    Seat(thread_, office_).clear();
    if (thread_.thread_rank() == 0) courier().sign_on(next, began);
    thread_.sync_block();
  }

  // Returns how many messages to take from the host, or zero to leave.
  [[nodiscard]] PERCH_DEVICE std::uint32_t serve(std::uint64_t next) const {
    for (;;) {
      const Report report = follow_routine();
      if (first_thread() == 0) courier().decide(Seats::on(counter().roll), report, next);
      thread_.sync_block();
      if (thread_.thread_rank() == 0) counter().roll = {};
      if (counter().verdict.turn == wire::Verdict::Turn::Host) return counter().verdict.backlog;
    }
  }

  PERCH_DEVICE void sign_off(std::uint64_t next) const {
    if (first_thread() == 0) courier().sign_off(next);
  }

 private:
  // Reading the clock and voting on it costs as much as a short handler. A slow turn makes a check-in due,
  // and the turn after that reads the clock on every pass.
  static constexpr std::uint32_t passes_between_looks = 4;

  // Carries out the last verdict, and goes on with rounds until one needs the Courier. That is outside this
  // loop, so that the loop has the registers to itself.
  [[nodiscard]] PERCH_DEVICE Report follow_routine() const {
    const Window window(office_);
    const Seat seat(thread_, office_);
    const std::uint32_t first_seat = first_thread() >> shape().log2_lanes;
    const bool has_inlets = first_seat < window.size;
    const bool has_all_inlets = first_seat == 0 && window.size == window.inlets &&
                                thread_.block_size() >= shape().duos &&
                                window.size << shape().log2_lanes <= thread_.warp_size();
    bool must_deny_stall =
        thread_.thread_rank() + 1 == thread_.block_size() && counter().books.may_seem_stalled;
    Report report{counter().verdict.start};
    std::uint32_t next_start = counter().verdict.next_start;
    Seats taken = Seats::of(counter().verdict.taken);
    Seats on_roll{};
    for (std::uint32_t patience = 1;; patience = passes_between_looks) {
      bool had_turn = patience == 1 && counter().verdict.backlog > 0;
      if (taken.is_empty()) {
        thread_.sync_block();
        if (patience != 1) report.looked_at += window.size;
      } else {
        if (must_deny_stall) [[unlikely]]
          courier().deny_stall();
        must_deny_stall = false;
        if (const Seats rest = handle(taken, patience); !rest.is_empty()) [[unlikely]] {
          taken = taken.without(rest);
          next_start = window.after(report.start, rest.first());
        }
        if (has_inlets) seat.finish(window.after(report.start, seat.index()), taken, desk_.ledge);
        if (next_start != report.start) thread_.sync_block();
        report.letters += taken.count();
        report.looked_at = 0;
        had_turn = true;
      }
      report.start = next_start;
      next_start = window.after(next_start, window.size);

      const std::int32_t room = first_seat == 0 ? count_room(had_turn) : -1;
      // Such a warp need not come to the barrier after each poll, nor wait to read the roll.
      const bool knows_all = has_all_inlets && room >= static_cast<std::int32_t>(window.size) * charge;
      if (has_inlets) {
        taken = Seats::of(seat.watch(window.after(report.start, seat.index()), seat.index() < window.size,
                                     knows_all ? office_.post().polls : 1)
                          << first_seat);
        if (thread_.lane() == 0)
          Seats{taken.bits ^ on_roll.bits}.toggle_on(office_.scattered(counter().roll));
        on_roll = taken;
      }
      thread_.sync_block();
      if (knows_all) continue;
      const wire::Roll roll = counter().roll;
      taken = Seats::on(roll);
      if (static_cast<std::int32_t>(taken.count()) * charge > roll.room) return report;
    }
  }

  // The first warp keeps the time. Returns Roll::room, which it has set.
  [[nodiscard]] PERCH_DEVICE std::int32_t count_room(bool had_turn) const {
    wire::Books& books = counter().books;
    std::int32_t room = 0;
    if (thread_.lane() == 0) {
      const std::uint64_t now = thread_.ticks();
      const std::int32_t credit = counter().credit;
      if (had_turn) {
        books.turn_began = books.now;
        books.idle_since = now;
        books.idle_until = now + office_.post().check_in_ticks;
      }
      books.now = now;
      const bool is_due = now >= books.busy_until || (!had_turn && now >= books.idle_until);
      counter().roll.room = room = is_due || credit < charge ? -1 : credit;
    }
    return thread_.shuffle(room, 0);
  }

  // Ends with a barrier. Returns those that it did not get to before the turn was over.
  [[nodiscard]] PERCH_DEVICE Seats handle(Seats rest, std::uint32_t patience) const {
    for (std::uint32_t passes = 1;; ++passes) {
      const std::uint32_t first = rest.first();
      const std::uint32_t seat = first + dispatcher_.group_rank();
      if (Protocol::scope == Scope::Block || rest.has(seat)) handle(office_.letter(seat, shape()));
      rest = Protocol::scope == Scope::Block ? rest.without_first()
                                             : rest.from(first + dispatcher_.group_count());
      if (rest.is_empty()) break;
      if ((passes & (patience - 1)) != 0)
        thread_.sync_block();
      else if (thread_.block_any(thread_.thread_rank() == 0 &&
                                 thread_.ticks() - counter().books.now >= office_.term().turn_ticks))
        return rest;
    }
    thread_.sync_block();
    return rest;
  }

  PERCH_DEVICE void handle(wire::Letter& letter) const {
    // Only a handler that may send can have asked, and lost the answer.
    constexpr bool drops_losses = charge > 0 && Protocol::template find<Unanswered>() == wire::max_types;
    const std::uint32_t type = Seat::type_of(letter.label);
    wire::Header header = wire::Header::make(0, letter.label.bytes(), wire::Answer::Receipt);
    const bool in_parcel = Seat::has_parcels(office_) && Protocol::is_among(Protocol::parcel_types(), type);
    auto* const front = reinterpret_cast<std::byte*>(&letter);
    dispatcher_.template handle_one_of<Protocol::count + (drops_losses ? 1 : 0)>(
        type,
        {&header, &letter.outcome, in_parcel ? letter.parcel : front + sizeof letter, front + shape().reply},
        0, mailer_.next(letter.errand));
  }

  // Of this warp. A compiler knows that a shuffle gives every lane the same, and so that none strays.
  [[nodiscard]] PERCH_DEVICE std::uint32_t first_thread() const {
    return thread_.shuffle(thread_.thread_rank(), 0);
  }
  [[nodiscard]] PERCH_DEVICE wire::SeatShape shape() const { return Seat::shape(office_); }
  [[nodiscard]] PERCH_DEVICE wire::Counter& counter() const { return office_.counter(); }
  [[nodiscard]] PERCH_DEVICE Courier<Handler> courier() const { return {thread_, office_, queues_, desk_}; }

  const LaunchContext& thread_;
  Office office_;
  const Queues<Handler>& queues_;
  wire::Desk& desk_;
  Dispatcher<Handler> dispatcher_;
  Mailer<Protocol::scope>& mailer_;
};

}  // namespace perch::detail
