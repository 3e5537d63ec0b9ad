// The warp of a scheduled kernel that runs no handler. It takes items in from the host and from kernels, has
// the Balancer move them, tells the host when all are done, and ends the term. Every lane holds the same
// values, and comes to the same decisions. perch/detail/work.hpp has the invariants.
#pragma once

#include <cstdint>

#include "perch/device/balancer.hpp"
#include "perch/device/courier.hpp"
#include "perch/device/queues.hpp"

namespace perch::detail {

template <class Handler>
class SchedulerWarp {
  using Protocol = detail::Protocol<Handler>;
  using Payload = typename PayloadOf<typename Handler::Accepts>::type;
  using Item = WorkItem<Payload>;
  using Entry = WorkEntry<Payload>;
  using Word = SystemRef<std::uint64_t>;

 public:
  PERCH_DEVICE SchedulerWarp(const LaunchContext& thread, const wire::Term& term,
                             const Shelves<Payload>& shelves, const Queues<Handler>& queues,
                             const Office& office, wire::Ledge& ledge)
      : thread_(thread),
        term_(term),
        shelves_(shelves),
        queues_(queues),
        office_(office),
        ledge_(ledge),
        next_(ledge.next),
        published_(ledge.next),
        slot_(ledge.slot) {}

  PERCH_DEVICE void schedule(std::uint64_t began) {
    wire::Logbook logbook = shelves_.bench().logbook;
    Balancer<Payload> balancer(thread_, shelves_, logbook,
                               Protocol::scope == Scope::Block ? 1 : thread_.warp_count() - 1);
    const std::uint64_t lease_ends = thread_.shuffle(began, 0) + term_.lease_ticks;
    std::uint64_t busy_at = clock();
    for (std::uint64_t before = busy_at, reads_at = 0;;) {
      bool has_moved = balancer.balance();
      const std::uint64_t now = clock();
      const wire::Outlook outlook = thread_.shuffle(shelves_.outlook(), 0);
      if (now >= reads_at) {
        read_doorbell();
        reads_at = now + (logbook.has_token ? busy_intervals : 1) * shop().check_in_ticks;
      }
      if (outlook.stops == 0 && control_ < wire::halt(term_.number) && take_in(logbook)) {
        has_moved = true;
        reads_at = 0;
      }

      if (has_moved || !outlook.is_idle()) {
        busy_at = now;
      } else {
        logbook.idle_ticks += now - before;
        wind_down(logbook);
      }
      before = now;
      if (outlook.stops != 0 || control_ >= wire::leave(term_.number) || now >= lease_ends ||
          now - busy_at >= term_.idle_ticks)
        break;
      if (!has_moved) pause(now, now - busy_at, lease_ends);
    }
    balancer.take_sign_down();
    WorkQueue<Payload> queue(thread_, shelves_);
    queue.outlook.stops |= wire::Outlook::lease_is_over;
    queue.unlock();
    if (thread_.lane() != 0) return;
    shelves_.bench().logbook = logbook;
    ledge_.next = next_;
    ledge_.slot = slot_;
  }

  // One thread calls this, once the workers have stopped.
  PERCH_DEVICE void sign_off(std::uint64_t began) const {
    wire::Outlook outlook = shelves_.outlook();
    outlook.stops &= wire::Outlook::overflowed;
    shelves_.bench().outlook = std::bit_cast<std::uint64_t>(outlook);
    if ((thread_.ticks() - began) / 2 > term_.lease_ticks + shop().poll_ticks) ++ledge_.overruns;
    write_timesheet(shelves_.bench().logbook);
    Word(timesheet().overflowed).store(outlook.stops);
  }

 private:
  enum class Admit : std::uint8_t { InOrder, Any };

  // Reading the doorbell keeps the scheduler from its other work for over a microsecond.
  static constexpr std::uint64_t busy_intervals = 8;

  [[nodiscard]] PERCH_DEVICE const wire::Shop& shop() const { return shelves_.shop(); }
  [[nodiscard]] PERCH_DEVICE wire::Timesheet& timesheet() const {
    return shop().timesheets[thread_.block_rank()];
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t clock() const { return thread_.shuffle(thread_.ticks(), 0); }

  // A block that shares the host's cores looks ever less often.
  PERCH_DEVICE void pause(std::uint64_t now, std::uint64_t idle_for, std::uint64_t lease_ends) const {
    const std::uint64_t until =
        least(now + shop().poll_ticks + least(idle_for / 8, shop().longest_nap_ticks), lease_ends);
    while (until > now && thread_.lane() == 0 && thread_.ticks() < until) backend::sleep(shop().nap_ns);
    thread_.sync_warp();
  }

  // ---- Taking work in ----

  PERCH_DEVICE void read_doorbell() {
    const Summons summons = queues_.read_doorbell(thread_);
    control_ = summons.control;
    published_ = summons.published;
  }

  // The host and the kernels take turns at what room there is.
  [[nodiscard]] PERCH_DEVICE bool take_in(wire::Logbook& logbook) {
    const bool has_post = published_ != next_;
    if constexpr (Protocol::has_k2k) {
      const bool host_goes_first = has_post && !logbook.host_had_turn;
      logbook.host_had_turn = host_goes_first && take_from_host(logbook);
      if (logbook.host_had_turn || take_letters(logbook)) return true;
      return logbook.host_had_turn = has_post && !host_goes_first && take_from_host(logbook);
    }
    return has_post && take_from_host(logbook);
  }

  [[nodiscard]] PERCH_DEVICE bool take_from_host(wire::Logbook& logbook) {
    const auto sent = static_cast<std::uint32_t>(least<std::uint64_t>(
        least(thread_.warp_size(), term_.queue.input_capacity - slot_), published_ - next_));
    const std::uint32_t slot = slot_ + least(thread_.lane(), sent - 1);
    fence<MemoryScope::System>(std::memory_order::acquire);
    thread_.sync_warp();
    const wire::Header header = queues_.header_at(slot);
    const std::uint32_t count = backend::count_bits(
        shelve(logbook, *as<Item>(queues_.message_at(slot)), thread_.lane() < sent, Admit::InOrder));
    if (count == 0) return false;
    next_ += count;
    slot_ = wire::slot_after(slot_, count, term_.queue.input_capacity);
    if (thread_.lane() < count && header.is_call())
      Word(*queues_.receipt(header)).store(wire::tagged(0, header.receipt_tag()));
    if (thread_.lane() != 0) return true;
    Word(queues_.report().handled).store(next_);
    if constexpr (Protocol::has_k2k) Word(office_.bulletin().settled).store(next_);
    return true;
  }

  [[nodiscard]] PERCH_DEVICE bool take_letters(wire::Logbook& logbook) {
    const wire::SeatShape shape = Seat<Handler>::shape(office_);
    Window window(office_);
    window.size = least(window.size, thread_.warp_size() >> shape.log2_lanes);
    const std::uint32_t index = thread_.lane() >> shape.log2_lanes;
    const std::uint32_t start = logbook.next_inlet < window.inlets ? logbook.next_inlet : 0;
    logbook.next_inlet = window.after(start, window.size);
    const std::uint32_t inlet = window.after(start, index);
    Seat<Handler> seat(thread_, office_, thread_.lane(), inlet, index < window.size);
    const std::uint64_t arrived = seat.watch();
    if (arrived == 0) return false;
    thread_.sync_warp();
    const std::uint32_t head = index << shape.log2_lanes;
    const bool has_letter = (arrived >> index & 1U) != 0;
    const Item& item = *reinterpret_cast<const Item*>(&office_.letter(has_letter ? index : 0, shape) + 1);
    const std::uint64_t taken = shelve(logbook, item, has_letter && thread_.lane() == head, Admit::Any);
    if (taken == 0) return false;
    const bool is_taken = (taken >> head & 1U) != 0;
    // Where room is short, the sender that was served first goes to the back.
    if (thread_.warp_any(has_letter && !is_taken))
      logbook.next_inlet = window.after(start, (first_lane(taken) >> shape.log2_lanes) + 1);
    if (is_taken) seat.finish(ledge_);
    if (is_taken && thread_.lane() == head)
      SystemRef<std::uint32_t>(*office_.inlets()[inlet].copy).store(office_.inlets()[inlet].position);
    if (thread_.lane() == 0) Word(office_.bulletin().handled).store(logbook.taken - next_);
    thread_.sync_warp();
    return true;
  }

  // Returns the lanes whose items it took, after a release to the host.
  [[nodiscard]] PERCH_DEVICE std::uint64_t shelve(wire::Logbook& logbook, const Item item, bool has_one,
                                                  Admit admit) const {
    Token(thread_, shop(), logbook).take();
    WorkQueue<Payload> queue(thread_, shelves_);
    const std::uint32_t room =
        has_one ? queue.room_for_intake(wire::shelf_of(item.priority, shop().levels)) : 0;
    // Each counts the earlier lanes as if they were all for its own shelf.
    const std::uint64_t earlier = thread_.ballot(room > 0) & lanes_below(thread_.lane());
    std::uint64_t taken = thread_.ballot(backend::count_bits(earlier) < room);
    if (admit == Admit::InOrder) taken &= ~(taken + 1);
    queue.push((taken >> thread_.lane() & 1U) != 0 ? Entry::of(item) : Entry::none(), item.priority, 1);
    queue.unlock();
    if (taken == 0) return 0;
    logbook.taken += backend::count_bits(taken);
    if (thread_.lane() == 0) Word(timesheet().taken).store(logbook.taken);
    thread_.sync_warp();
    fence<MemoryScope::System>(std::memory_order::release);
    return taken;
  }

  // ---- Telling the host ----

  // For a block that was idle after the last work that came to it.
  PERCH_DEVICE void wind_down(wire::Logbook& logbook) const {
    const Token token(thread_, shop(), logbook);
    if (logbook.has_token) {
      // The lock orders the handlers' stores before the release.
      WorkQueue<Payload>(thread_, shelves_).unlock();
      if (thread_.lane() == 0) {
        write_timesheet(logbook);
        fence<MemoryScope::System>(std::memory_order::release);
      }
      token.give_up();
    }
    if (logbook.finished == logbook.taken || !token.are_all_gone(thread_)) return;
    logbook.finished = logbook.taken;
    if (thread_.lane() == 0) Word(timesheet().finished).store(logbook.finished, std::memory_order::release);
  }

  // No handler is running.
  PERCH_DEVICE void write_timesheet(const wire::Logbook& logbook) const {
    Word(timesheet().run).store(BlockRef<std::uint64_t>(shelves_.bench().finished).load());
    Word(timesheet().stolen).store(logbook.stolen);
    Word(timesheet().shared).store(logbook.shared);
    Word(timesheet().idle_ticks).store(logbook.idle_ticks);
    Word(queues_.report().failures).store(ledge_.failures);
    Word(queues_.report().last_handler_code).store(ledge_.last_handler_code);
  }

  const LaunchContext& thread_;
  const wire::Term& term_;
  Shelves<Payload> shelves_;
  const Queues<Handler>& queues_;
  Office office_;
  wire::Ledge& ledge_;
  std::uint64_t next_;
  std::uint64_t published_;
  std::uint32_t slot_;
  std::uint64_t control_ = 0;
};

}  // namespace perch::detail
