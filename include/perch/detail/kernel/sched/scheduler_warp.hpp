// The one warp of a scheduled kernel that runs no handler. It moves items from the host's ring and the
// block's links to the deques, runs the Balancer, tells the host when all work is done, and ends the epoch.
// Every lane holds the same values, and reaches the same decisions. protocol/work_queue.hpp has the
// invariants.
#pragma once

#include "perch/detail/kernel/k2k/link_poller.hpp"
#include "perch/detail/kernel/lease.hpp"
#include "perch/detail/kernel/sched/balancer.hpp"
#include "perch/detail/kernel/sched/doorbell_schedule.hpp"
#include "perch/detail/kernel/sched/job_table.hpp"
#include "perch/detail/kernel/sched/join_table.hpp"
#include "perch/detail/kernel/sched/message_slot.hpp"
#include "perch/detail/kernel/sched/send_reporter.hpp"

namespace perch::detail {

template <class Handler>
class SchedulerWarp {
  using Types = WorkTypes<Handler>;
  using Payload = WorkPayload<Handler>;
  using Item = WorkItem<Payload>;
  using Entry = WorkEntry<Payload>;

  static constexpr bool sends = SendCredit<Handler>::is_needed;

 public:
  PERCH_DEVICE SchedulerWarp(const Block<Handler>& block, const PriorityDeques<Payload>& deques)
      : block_(block), thread_(block.thread), deques_(deques) {}

  // Runs until the epoch is over, and then tells the workers to stop. A push needs most of the registers that
  // a thread of a full block has, so whatever this loop seldom uses stays in shared memory.
  PERCH_DEVICE void run(std::uint64_t lease_ends) {
    if (thread_.lane() == 0) deques_.shared().lease_ends = lease_ends;
    thread_.sync_warp();
    wire::SchedulerState state = PERCH_DETAIL_TO_REGISTERS(deques_.shared().state);
    Balancer<Handler> balancer(thread_, deques_, state);
    std::uint64_t busy_at = clock();
    if (thread_.lane() == 0) counters().polled_at = busy_at;
    for (DoorbellSchedule<Handler> doorbell;;) {
      doorbell.load_counts(deques_);
      if constexpr (sends) credit().refresh();
      const std::uint32_t most_running = credit().clamp(~0U, 0);
      bool has_moved = balancer.balance(most_running);
      if (MayOfferRanges<Handler> && thread_.warp_any(thread_.lane() == 0 && offers().has_claim()))
        settle_claim(state);
      if constexpr (HasJoins<Handler>) has_moved |= collect_named(state);
      const std::uint64_t now = clock();
      if (doorbell.take_turn(thread_, deques_, now, state.is_active)) read_from_host();
      if (!lease().is_halted(control_) && take_in(state)) {
        has_moved = true;
        doorbell.read_again_at_once();
      }

      const wire::QueueSummary summary = uniform(thread_, deques_.summary());
      const bool has_work = !summary.is_idle() || has_unqueued_work();
      const bool is_running = has_moved || summary.running > 0;
      if constexpr (sends) report_progress(now, is_running, has_work);
      // A block that waits for credit is idle as far as its lease goes, so that its receivers get to run.
      if (is_running || (has_work && most_running > 0))
        busy_at = now;
      else if (!has_work)
        note_idle(state, now, busy_at);
      if (thread_.lane() == 0) counters().polled_at = now;
      // The workers always start what they first find, so this warp need not wait for progress.
      if (summary.stops != 0 || lease().must_exit({control_, now, busy_at, true, true})) break;
      if (!has_moved) pause(now, now - busy_at);
    }
    balancer.withdraw();
    QueueLock queue(thread_, deques_.shared());
    queue.summary.stops |= wire::QueueSummary::lease_is_over;
    queue.unlock();
    // Copying the whole struct would keep its padding in registers for the whole loop.
    if (thread_.lane() == 0)
      deques_.shared().state = {state.next_block, state.next_rx, state.is_active, state.host_went_last};
  }

  // These two come before the workers start, and after they have stopped.
  PERCH_DEVICE void begin_sends() const {
    SendReporter<Handler>(block_).begin_epoch();
    credit().refresh();
  }
  PERCH_DEVICE void end_sends() const {
    SendReporter<Handler>(block_).report_sends();
    fence<MemoryScope::System>(std::memory_order::release);
    thread_.sync_warp();
  }

  // One thread calls this, once the workers have stopped.
  PERCH_DEVICE void end_epoch() const {
    if (MayOfferRanges<Handler> && offers().has_claim()) settle_claim(deques_.shared().state);
    wire::QueueSummary summary = deques_.summary();
    summary.stops &= wire::QueueSummary::failed;
    deques_.shared().summary = std::bit_cast<std::uint64_t>(summary);
    // Nobody times the handlers, so the overrun is the time that they kept the block after its lease. The
    // scheduler warp's pause is not part of that, and counts twice because a GPU's sleep can last twice as
    // long as asked.
    const std::uint64_t due = lease().ends_at() + 2 * params().poll_ticks;
    if (const std::uint64_t now = thread_.ticks(); now > due)
      lease().count_overrun(now - due, block_.checkpoint());
    publish_counts();
    publish(status().fault, summary.stops != 0 ? deques_.shared().fault + 1 : 0);
  }

 private:
  // The host's ring is consumed in order, but each link is separate.
  enum class Admit : std::uint8_t { InOrder, Any };

  [[nodiscard]] PERCH_DEVICE const wire::SchedulerParams& params() const { return deques_.params(); }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerStatus& status() const {
    return params().statuses[thread_.block_rank()];
  }
  [[nodiscard]] PERCH_DEVICE wire::SchedulerCounters& counters() const { return deques_.shared().counters; }
  [[nodiscard]] PERCH_DEVICE Lease lease() const { return {block_.params, deques_.shared().lease_ends}; }
  [[nodiscard]] PERCH_DEVICE std::uint64_t clock() const { return uniform(thread_, thread_.ticks()); }

  [[nodiscard]] PERCH_DEVICE SendCredit<Handler> credit() const { return SendCredit<Handler>(block_); }

  [[nodiscard]] PERCH_DEVICE RangeOffers<Payload> offers() const { return RangeOffers<Payload>(deques_); }

  // Whether the block holds work that its summary does not show.
  [[nodiscard]] PERCH_DEVICE bool has_unqueued_work() const {
    constexpr bool can_have_any = MayOfferRanges<Handler> || HasJoins<Handler>;
    return can_have_any && thread_.warp_any(offers().is_open() ||
                                            (HasJoins<Handler> && JoinTable<Payload>(deques_).has_named()));
  }

  // Lane 0 polls this while the warp pauses.
  [[nodiscard]] PERCH_DEVICE bool has_news() const {
    return (MayOfferRanges<Handler> && offers().has_claim()) ||
           (HasJoins<Handler> && JoinTable<Payload>(deques_).can_collect_named());
  }

  // The pause grows with the idle time only on a backend that shares the host's cores.
  PERCH_DEVICE void pause(std::uint64_t now, std::uint64_t idle_for) const {
    const std::uint64_t until =
        least(now + params().poll_ticks + least(idle_for / 8, params().max_backoff_ticks), lease().ends_at());
    while (until > now && thread_.lane() == 0 && thread_.ticks() < until && !has_news())
      backend::sleep(params().sleep_ns);
    thread_.sync_warp();
  }

  PERCH_DEVICE void read_from_host() {
    const DoorbellState doorbell = block_.queue.read_doorbell(thread_);
    control_ = doorbell.control;
    backlog_ = static_cast<std::uint32_t>(doorbell.tail - block_.checkpoint().next);
    if constexpr (Types::has_jobs) JobOf<Handler>::note_stops(thread_, params());
  }

  PERCH_DEVICE void settle_claim(wire::SchedulerState& state) const {
    ActiveCount<Handler>(thread_, params(), state).activate_block();
    if (thread_.lane() == 0) offers().settle_claim();
  }

  // ---- Intake. Each of these returns whether it took any item. ----

  [[nodiscard]] PERCH_DEVICE bool collect_named(wire::SchedulerState& state) const {
    const JoinTable<Payload> table(deques_);
    if (!thread_.warp_any(thread_.lane() == 0 && table.can_collect_named())) return false;
    ActiveCount<Handler>(thread_, params(), state).activate_block();
    if (thread_.lane() == 0) table.collect_named();
    return true;
  }

  // The host and the links alternate, so that neither gets all of the space.
  [[nodiscard]] PERCH_DEVICE bool take_in(wire::SchedulerState& state) {
    const bool has_backlog = backlog_ > 0;
    if constexpr (HasK2k<Handler>) {
      const bool host_goes_first = has_backlog && !state.host_went_last;
      state.host_went_last = host_goes_first && take_from_host(state);
      if (state.host_went_last || take_from_links(state)) return true;
      return state.host_went_last = has_backlog && !host_goes_first && take_from_host(state);
    }
    return has_backlog && take_from_host(state);
  }

  [[nodiscard]] PERCH_DEVICE bool take_from_host(wire::SchedulerState& state) {
    const HostQueue<Handler>& queue = block_.queue;
    const wire::BlockCheckpoint& checkpoint = block_.checkpoint();
    const std::uint32_t available =
        least(least(thread_.warp_size(), block_.params.queue.input_capacity - checkpoint.slot), backlog_);
    const std::uint32_t slot = checkpoint.slot + least(thread_.lane(), available - 1);
    fence<MemoryScope::System>(std::memory_order::acquire);
    thread_.sync_warp();
    const wire::Header header = queue.header_at(slot);
    const bool is_item = !Types::is_mixed || Types::is_item(header.type());
    if constexpr (Types::is_mixed) {
      if (!uniform(thread_, is_item))
        return take_other_from_host(state, uniform(thread_, header),
                                    queue.message_at(uniform(thread_, slot)));
    }
    const std::uint32_t count =
        backend::count_bits(enqueue(state, item_at(header.type(), queue.message_at(slot)),
                                    thread_.lane() < available && is_item, Admit::InOrder));
    if (count == 0) return false;
    // A call to a scheduled kernel is complete once its item is queued.
    if (thread_.lane() < count && header.is_call()) complete(queue.token_of(header), {}, {}, {0, 1});
    consume_from_host(count);
    return true;
  }

  // Starts the job, or runs the ordinary message, that is first in the host's ring.
  [[nodiscard]] PERCH_DEVICE bool take_other_from_host(wire::SchedulerState& state, wire::Header header,
                                                       const std::byte* message) {
    if (Types::is_job(header.type())) return start_job(state, message, [&] { consume_from_host(1); });
    if (!run_message(state, header.type(), {message, header.bytes()}, false)) return false;
    const wire::Outcome outcome = MessageSlot(deques_.shared()).outcome();
    const HostQueue<Handler>& queue = block_.queue;
    const std::byte* const reply = block_.shared().reply.data();
    if (header.reply_mode() == wire::ReplyMode::OutputRing) {
      block_.warp().copy(reply, queue.reply_slot(header), HostQueue<Handler>::staged_reply_stride);
      if (thread_.lane() == 0 && outcome.failed()) queue.outcome_slot(header) = outcome;
    }
    if (thread_.lane() == 0 && outcome.failed()) {
      count_failure(outcome, block_.checkpoint());
      publish_failures();
    }
    thread_.sync_warp();
    fence<MemoryScope::System>(std::memory_order::release);
    if (header.is_call())
      complete(queue.token_of(header), outcome, {reply, wire::reply_buffer_bytes}, block_.warp());
    consume_from_host(1);
    return true;
  }

  // The request waits in its ring while the block has no free record, or no space for its item. `consume`
  // comes before the job can end, so that its caller finds the request counted as handled.
  [[nodiscard]] PERCH_DEVICE bool start_job(wire::SchedulerState& state, const std::byte* message,
                                            const auto& consume) {
    if constexpr (Types::has_jobs) {
      const auto& request = *as<typename Types::JobType>(message);
      const CallWriter<void> call(request.responder);
      if (thread_.warp_any(thread_.lane() == 0 && call.status() != Status::Ok)) {
        count_taken(state, 1);
        consume();
        return true;
      }
      const JobOf<Handler> job = JobOf<Handler>::find_free(thread_, params());
      if (job.id() == 0) return false;
      Item item = Types::queued(request.message.item);
      item.payload.set_job(job.id());
      if (thread_.lane() == 0) job.open(request);
      const bool is_queued = enqueue(state, item, thread_.lane() == 0, Admit::InOrder) != 0;
      if (is_queued) consume();
      if (thread_.lane() == 0) is_queued ? job.finish_item(0) : job.close();
      thread_.sync_warp();
      return is_queued;
    }
    return false;
  }

  // Has the workers handle an ordinary message. Whatever that spawns is the block's work, as an item would
  // be.
  [[nodiscard]] PERCH_DEVICE bool run_message(wire::SchedulerState& state, std::uint32_t type,
                                              std::span<const std::byte> message, bool is_from_self) const {
    const MessageSlot slot(deques_.shared());
    if constexpr (sends) {
      const QueueLock queue(thread_, deques_.shared());
      if (thread_.lane() == 0) slot.hold_items(true);
      const bool has_credit = credit().tightest(is_from_self).items > queue.summary.running;
      queue.unlock();
      if (!has_credit) return false;
      // The handler may be a long one.
      if (thread_.lane() == 0) retract_stall(block_.k2k);
    }
    ActiveCount<Handler>(thread_, params(), state).activate_block();
    if (!slot.run(thread_, type, message, [&] { return deques_.summary().stops != 0; })) return false;
    count_taken(state, 1);
    return true;
  }

  // Returns the message as the queues hold it, or if it is no item, an empty range.
  [[nodiscard]] PERCH_DEVICE static Item item_at(std::uint32_t type, const std::byte* message) {
    if constexpr (Types::is_mixed) {
      Item item{.payload = {}, .count = 0};
      Types::visit(type, [&]<class Message>(std::type_identity<Message>) {
        if constexpr (IsWorkItem<Message>) item = Types::queued(*as<Message>(message));
      });
      return item;
    } else {
      return *as<Item>(message);
    }
  }

  PERCH_DEVICE void consume_from_host(std::uint32_t count) {
    wire::BlockCheckpoint& checkpoint = block_.checkpoint();
    backlog_ -= count;
    if (thread_.lane() == 0) {
      const RingCursor cursor = block_.queue.advanced({checkpoint.next, checkpoint.slot}, count);
      checkpoint.next = cursor.next;
      checkpoint.slot = cursor.slot;
      block_.status().handled(cursor.next);
      if constexpr (HasK2k<Handler>) publish(block_.k2k.status().settled, cursor.next);
    }
    thread_.sync_warp();
  }

  [[nodiscard]] PERCH_DEVICE bool take_from_links(wire::SchedulerState& state) {
    const K2kView& k2k = block_.k2k;
    const wire::PollerLayout layout = RxSlotView<Handler>::layout(k2k);
    PollWindow window(k2k);
    window.size = least(window.size, thread_.warp_size() >> layout.log2_lanes);
    const std::uint32_t index = thread_.lane() >> layout.log2_lanes;
    const std::uint32_t start = state.next_rx < window.endpoints ? state.next_rx : 0;
    state.next_rx = window.after(start, window.size);
    const std::uint32_t rx = window.after(start, index);
    LinkPoller<Handler> poller(block_, thread_.lane(), rx, index < window.size);
    const std::uint64_t ready = poller.poll();
    if (ready == 0) return false;
    thread_.sync_warp();
    const std::uint32_t leader = index << layout.log2_lanes;  // The first lane of this poller.
    const bool has_message = (ready >> index & 1U) != 0;
    const RxSlotView<Handler> first(k2k, first_lane(ready));
    std::uint64_t taken = 0;
    if (!Types::is_mixed || Types::is_item(first.type())) {
      const RxSlotView<Handler> own = has_message ? RxSlotView<Handler>(k2k, index) : first;
      const bool has_item =
          has_message && thread_.lane() == leader && (!Types::is_mixed || Types::is_item(own.type()));
      taken = enqueue(state, item_at(own.type(), body_in(own)), has_item, Admit::Any);
    } else if (take_other_from_link(state, first, window.after(start, first_lane(ready)))) {
      taken = std::uint64_t{1} << (first_lane(ready) << layout.log2_lanes);
    }
    if (taken == 0) {
      // A message that cannot start must not keep the other links waiting.
      if constexpr (Types::is_mixed) state.next_rx = window.after(start, first_lane(ready) + 1);
      return false;
    }
    const bool is_taken = (taken >> leader & 1U) != 0;
    // If space is short, the sender that was served first goes last next time.
    if (thread_.warp_any(has_message && !is_taken))
      state.next_rx = window.after(start, (first_lane(taken) >> layout.log2_lanes) + 1);
    if (is_taken) poller.finish();
    if (is_taken && thread_.lane() == leader)
      SystemRef<std::uint32_t>(*k2k.rx()[rx].mirror).store(k2k.rx()[rx].position);
    if (thread_.lane() == 0) publish(k2k.status().handled, counters().taken - block_.checkpoint().next);
    thread_.sync_warp();
    return true;
  }

  [[nodiscard]] PERCH_DEVICE static const std::byte* body_in(RxSlotView<Handler> slot) {
    return slot.is_in_payload_slot(slot.type()) ? slot.header().payload : slot.inline_message();
  }

  // Starts a job, or runs an ordinary message and leaves its outcome and its reply in the RxSlot.
  [[nodiscard]] PERCH_DEVICE bool take_other_from_link(wire::SchedulerState& state, RxSlotView<Handler> slot,
                                                       std::uint32_t rx) {
    if (Types::is_job(slot.type())) return start_job(state, body_in(slot), [] {});
    if (!run_message(state, slot.type(), {body_in(slot), slot.header().header.bytes()},
                     rx == wire::self_link))
      return false;
    block_.warp().copy(block_.shared().reply.data(), slot.short_reply(),
                       HostQueue<Handler>::staged_reply_stride);
    if (thread_.lane() == 0) {
      slot.header().outcome = MessageSlot(deques_.shared()).outcome();
      count_failure(slot.header().outcome, block_.checkpoint());
    }
    thread_.sync_warp();
    return true;
  }

  // Pushes the items of the lanes that have one, as far as there is space, and releases `taken` to the host.
  // It returns the lanes whose items it pushed.
  [[nodiscard]] PERCH_DEVICE std::uint64_t enqueue(wire::SchedulerState& state, const Item item,
                                                   bool has_item, Admit admit) const {
    ActiveCount<Handler>(thread_, params(), state).activate_block();
    QueueOf<Handler> queue(thread_, deques_);
    const std::uint32_t space =
        has_item ? queue.intake_space(wire::level_of(item.priority, params().levels)) : 0;
    // Each lane assumes, to be safe, that the earlier lanes' items all go to its own level.
    const std::uint64_t earlier = thread_.ballot(space > 0) & lanes_below(thread_.lane());
    std::uint64_t taken = thread_.ballot(backend::count_bits(earlier) < space);
    if (admit == Admit::InOrder) taken &= ~(taken + 1);
    queue.push((taken >> thread_.lane() & 1U) != 0 ? Entry::of(item) : Entry::none(), item.priority, 1);
    queue.unlock();
    if (taken != 0) count_taken(state, backend::count_bits(taken));
    return taken;
  }

  PERCH_DEVICE void count_taken(wire::SchedulerState& state, std::uint32_t messages) const {
    if constexpr (Types::is_mixed) ActiveCount<Handler>(thread_, params(), state).activate_block();
    if (thread_.lane() == 0) publish(status().taken, counters().taken += messages);
    thread_.sync_warp();
    fence<MemoryScope::System>(std::memory_order::release);
  }

  // ---- Reporting to the host ----

  PERCH_DEVICE void report_progress(std::uint64_t now, bool is_running, bool has_work) {
    if (now < reports_at_) return;
    reports_at_ = now + (is_running ? busy_scheduler_intervals : 1) * params().publish_ticks;
    const SendReporter<Handler> reporter(block_);
    reporter.report_sends();
    if (thread_.lane() == 0)
      publish(status().run, BlockRef<std::uint64_t>(deques_.shared().items_run).load());
    reporter.report_stall(is_running,
                          has_work || thread_.warp_any(MessageSlot(deques_.shared()).holds_items()));
  }

  // Joins leave short gaps between a block's items. A report in each would keep this warp from the next.
  PERCH_DEVICE void note_idle(wire::SchedulerState& state, std::uint64_t now, std::uint64_t busy_at) const {
    if (thread_.lane() == 0) counters().idle_ticks += now - counters().polled_at;
    if (!HasJoins<Handler> || now - busy_at >= params().publish_ticks ||
        lease().must_exit({control_, now, busy_at, true, true}))
      report_idle(state);
  }

  // The block has no work. Once no other block has any either, it reports its senders' items as finished.
  PERCH_DEVICE void report_idle(wire::SchedulerState& state) const {
    const ActiveCount<Handler> active_count(thread_, params(), state);
    if (state.is_active) {
      // Taking the lock orders the handlers' stores before the release. It also shows a worker that has
      // taken a named item since the summary was read.
      const QueueLock queue(thread_, deques_.shared());
      // A block that has failed stays active, so that no wait ends before the failure is published.
      const bool is_idle = queue.summary.is_idle() && queue.summary.stops == 0 && !has_unqueued_work();
      queue.unlock();
      if (!is_idle) return;
      if constexpr (sends) end_sends();
      if (thread_.lane() == 0) {
        publish_counts();
        fence<MemoryScope::System>(std::memory_order::release);
      }
      active_count.deactivate_block();
    }
    if (thread_.lane() == 0 && counters().finished != counters().taken) report_finished(active_count);
    thread_.sync_warp();
  }

  PERCH_DEVICE void report_finished(const ActiveCount<Handler>& active_count) const {
    if (active_count.read().active() != 0) return;
    if constexpr (HasJoins<Handler>) {
      const std::uint64_t number =
          AtomicRef(params().global->reports).fetch_add(1, std::memory_order::acq_rel) + 1;
      const wire::SchedulerCounts counts = active_count.read();
      if (counts.active() != 0) return;
      publish(status().join_report, wire::JoinReport::make(number, counts.open_joins()).bits);
    }
    publish(status().finished, counters().finished = counters().taken, std::memory_order::release);
  }

  // Workers may be counting failures meanwhile.
  PERCH_DEVICE void publish_failures() const {
    wire::BlockCheckpoint counts{};
    counts.failures = BlockRef<std::uint64_t>(block_.checkpoint().failures).load();
    counts.last_handler_code = BlockRef<std::uint32_t>(block_.checkpoint().last_handler_code).load();
    block_.status().failures(counts);
  }

  // One thread calls this while no handler is running.
  PERCH_DEVICE void publish_counts() const {
    publish(status().run, BlockRef<std::uint64_t>(deques_.shared().items_run).load());
    publish(status().stolen, counters().stolen);
    publish(status().shared, counters().shared);
    publish(status().idle_ticks, counters().idle_ticks);
    publish_failures();
    publish(status().spawns_refused, BlockRef<std::uint64_t>(deques_.shared().spawns_refused).load());
    publish(status().has_dropped_work, BlockRef<std::uint32_t>(deques_.shared().has_dropped_work).load());
  }

  const Block<Handler>& block_;
  const LaunchContext& thread_;
  PriorityDeques<Payload> deques_;
  std::uint64_t control_ = 0;     // As last read from the doorbell.
  std::uint32_t backlog_ = 0;     // The messages that are known to wait in the host's ring.
  std::uint64_t reports_at_ = 0;  // This is for a handler that sends.
};

}  // namespace perch::detail
