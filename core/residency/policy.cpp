// Applies the rules of residency to a snapshot of one device's kernels.
#include "core/residency/policy.hpp"

#include "core/residency/eviction.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// How often the manager looks for messages from peers to a kernel that is not resident.
constexpr auto peer_poll_interval = 500us;
// How long a kernel that runs on demand stays after its last message. One with peers stays longer, because a
// busy block reports their messages only every 256 microseconds.
constexpr auto linger = 200us;
constexpr auto linger_with_peers = 500us;
// A persistent kernel on a crowded device stays this long after its last message, unless it is evicted.
constexpr auto linger_when_crowded = 100ms;
// An event-driven kernel that has had a message this recently is resident while launches are blocked.
constexpr auto recent_use = 1s;
// A busy kernel that reports nothing for this long is in a long handler.
constexpr auto long_handler = 200us;
// A kernel usually ends within this time of being asked to, so the manager does not sleep before then.
constexpr auto prompt_exit = 40us;
constexpr auto prompt_exit_with_features = 300us;
// How often the device is checked for a fault while no kernel is resident.
constexpr auto idle_health_interval = 100ms;
// An epoch that has not started this long after its launch is waiting for space that the budget counted on.
constexpr auto late_start = 2ms;
constexpr auto crowded_after_late_start = 100ms;
// How long an epoch lasts just after other work has been seen to wait.
constexpr auto shortest_epoch = 200us;
// It lasts at least this long for each resident kernel, so that the manager keeps up with the launches.
constexpr auto epoch_per_kernel = 50us;
// With more kernels than a GPU has hardware queues, successors wait for one another, and not only for other
// work.
constexpr std::size_t most_timed_kernels = 8;
// A lease that is not the kernel's own outlasts its epoch by this much, in case the manager wakes late.
constexpr auto lease_margin = LaunchOptions{}.lease / 16;
// The usual gap is taken to be within these bounds, whatever has been measured.
constexpr Clock::duration least_usual_gap = 4us;
constexpr Clock::duration greatest_usual_gap = 50us;
// A launch or a health check that takes this long was blocked by another thread's driver call.
constexpr auto blocked_call = 150us;
// A successor that has not started this long after its launch is behind other work.
constexpr auto late_successor = 500us;

// ---- The length of an epoch ----

// Much more than a century would overflow the clock.
bool is_unlimited(Clock::duration lease) { return lease > std::chrono::years(100); }

// An epoch lasts as long as the calm before it, so the lengths double once nothing waits any more.
Clock::duration length_after(Clock::time_point disturbance, Clock::time_point start) {
  return std::max<Clock::duration>(shortest_epoch, start - disturbance);
}

// An unlimited lease and a raised priority both say that the kernel comes before other work.
Clock::duration adapted_length(const ResidentTraits& kernel, const PolicyState& state,
                               Clock::time_point start) {
  if (!state.contended_at || is_unlimited(kernel.lease) || kernel.is_elevated) return forever;
  return std::max<Clock::duration>(length_after(*state.contended_at, start),
                                   static_cast<std::int64_t>(state.resident_kernels) * epoch_per_kernel);
}

// Kernels that take turns cannot all stay, and a call that waits for them comes first.
bool must_stay(const DriverCalls& calls, bool is_crowded, Clock::time_point now) {
  return now < calls.blocks_launches_until && !is_crowded && !calls.waiting_since;
}

bool outlasts_blocked_launches(const KernelSnapshot& kernel, const DriverCalls& calls) {
  return kernel.lease >= calls.blocks_launches_until - kernel.launched_at;
}

// Returns how long an epoch may last. That is a little less than its lease, in case the manager wakes late.
Clock::duration epoch_length(const KernelSnapshot& kernel, const Snapshot& snapshot,
                             const Contention& contention) {
  if (must_stay(snapshot.calls, contention.is_crowded, snapshot.now))
    return outlasts_blocked_launches(kernel, snapshot.calls) ? forever : 0ns;
  Clock::duration lease = kernel.traits.lease;
  if (contention.is_saturated || !contention.trusts_budget || snapshot.host_is_waiting)
    lease = std::min<Clock::duration>(lease, LaunchOptions{}.lease);
  Clock::duration length = is_unlimited(lease) ? forever : lease - lease / 16;
  if (kernel.lease < kernel.traits.lease) length = std::min(length, kernel.lease - lease_margin);
  return std::min(length, adapted_length(kernel.traits, snapshot.state, kernel.launched_at));
}

// An epoch counts as due in its last quarter, so that one wake-up of the manager relaunches many kernels.
bool is_due(Clock::duration age, Clock::duration length) {
  return length != forever && age >= length - length / 4;
}

// ---- What a kernel needs ----

// Whether the kernel is resident only while it has work.
bool runs_on_demand(const KernelSnapshot& kernel, const Contention& contention) {
  return kernel.traits.is_event_driven || contention.is_crowded || kernel.state == KernelState::Terminating;
}

// Whether a kernel that is not resident has to be.
bool needs_launch(const KernelSnapshot& kernel, const Contention& contention) {
  return kernel.has_work || !runs_on_demand(kernel, contention);
}

// These two tell whether the gap before the latest epoch is being measured, and whether it can be read.
bool is_timed(const KernelSnapshot& kernel) {
  return kernel.epoch != 0 && kernel.history.timed_epoch == kernel.epoch;
}
bool has_gap(const KernelSnapshot& kernel) {
  return is_timed(kernel) && (kernel.has_entered || !kernel.is_resident);
}

// A successor may be queued only behind an epoch that has started, and only if no other kernel should get the
// space first.
bool may_queue_successor(const KernelSnapshot& kernel, const Contention& contention) {
  return kernel.has_entered && !contention.is_saturated && !kernel.traits.is_elevated;
}

class Planner {
 public:
  Planner(const Snapshot& snapshot, Plan& plan) : snapshot_(snapshot), plan_(plan) {}

  void run() {
    plan_.decisions.clear();
    plan_.state = snapshot_.state;
    plan_.state.crowded_until = contention_.crowded_until;
    plan_.state.is_crowded = contention_.is_crowded;
    plan_.is_extending = plan_.is_watching = false;
    plan_.next_round = Clock::time_point::max();
    if (now_ < contention_.crowded_until) wake_by(contention_.crowded_until);
    for (const KernelSnapshot& kernel : snapshot_.kernels) survey(kernel);
    plan_.state.resident_kernels = resident_.kernels();
    if (snapshot_.is_suspended) return;
    if (contention_.has_queue && !contention_.is_saturated) place_kernels();
    yield_elevated();
    for (std::size_t index = 0; index < snapshot_.kernels.size(); ++index) {
      const KernelSnapshot& kernel = snapshot_.kernels[index];
      if (!kernel.is_wanted) continue;
      if (kernel.is_resident)
        plan_resident(kernel, change_for(index), plan_.decisions[index]);
      else if (needs_launch(kernel, contention_))
        plan_launch(kernel, plan_.decisions[index]);
    }
    // The kernels that have no work get only the space that the others leave.
    for (std::size_t index = 0; index < snapshot_.kernels.size(); ++index) {
      const KernelSnapshot& kernel = snapshot_.kernels[index];
      if (kernel.is_wanted && !kernel.is_resident && !needs_launch(kernel, contention_))
        plan_idle(kernel, change_for(index), plan_.decisions[index]);
    }
    if (must_stay(snapshot_.calls, contention_.is_crowded, now_)) watch_extension();
  }

 private:
  void survey(const KernelSnapshot& kernel) {
    plan_.decisions.push_back({kernel.history});
    if (shows_waiting_work(kernel, plan_.decisions.back().history)) note_waiting_work();
    has_overrun_ |= kernel.is_overrunning(now_);
    if (kernel.state < KernelState::Terminated) wake_by(snapshot_.checked_at + idle_health_interval);
    if (!kernel.is_resident) return;
    wake_by(snapshot_.checked_at + health_interval);
    resident_.add(kernel.traits.share);
    has_resident_peer_ |= kernel.traits.has_peers;
    coverage_ += kernel.traits.coverage;
  }

  void place_kernels() {
    std::optional<std::vector<SpaceChange>> changes = make_room(snapshot_);
    contention_.is_saturated = !changes;
    if (changes) changes_ = std::move(*changes);
  }

  // Work that waits for the end of a lease leaves one of two traces. A kernel runs in the gap, which delays a
  // successor that was already queued. A driver call blocks the manager's own calls.
  [[nodiscard]] bool shows_waiting_work(const KernelSnapshot& kernel, KernelHistory& history) const {
    const Clock::duration jitter = snapshot_.launch_jitter;
    if (std::exchange(history.blocked_for, {}) > blocked_call + jitter) return true;
    if (!has_gap(kernel))
      return is_timed(kernel) && kernel.waits_for_space &&
             now_ - kernel.launched_at > late_successor + jitter;
    history.timed_epoch = 0;
    const Clock::duration usual = std::min(history.usual_gap, greatest_usual_gap);
    // The estimate rises slowly, so a device whose gaps have all grown does not keep short leases for good.
    history.usual_gap = std::max(std::min(kernel.gap, usual + usual / 1024), least_usual_gap);
    // A kernel in the gap adds its own length, however long the usual gap is.
    return kernel.gap > usual + usual / 4 + jitter;
  }

  // The running epochs get shorter too, which the next round sees.
  void note_waiting_work() {
    plan_.state.contended_at = now_;
    if (!snapshot_.is_suspended) wake_by(now_ + residency_poll_interval);
  }

  void watch_extension() {
    wake_by(snapshot_.calls.blocks_launches_until);
    for (std::size_t index = 0; index < snapshot_.kernels.size(); ++index) {
      const KernelSnapshot& kernel = snapshot_.kernels[index];
      const bool ends_early = kernel.is_leaving || !outlasts_blocked_launches(kernel, snapshot_.calls);
      plan_.is_extending |= plan_.decisions[index].action == Decision::Action::Launch ||
                            (kernel.is_wanted && kernel.is_resident && ends_early);
    }
  }

  // An elevated successor would go ahead of foreign work that waits for an empty device, and that work would
  // never run. So elevated kernels leave together, and none is launched until all have left.
  void yield_elevated() {
    const auto takes_part = [&](const KernelSnapshot& kernel) {
      return kernel.is_resident && kernel.traits.is_elevated && length_of(kernel) != forever;
    };
    std::optional<Clock::time_point>& since = plan_.state.elevated_since;
    if (std::ranges::none_of(snapshot_.kernels, takes_part)) return since.reset();
    const Clock::time_point start = since.value_or(now_);
    since = start;
    const auto is_over = [&](const KernelSnapshot& kernel) {
      return takes_part(kernel) && check_due(start, kernel);
    };
    if (std::ranges::none_of(snapshot_.kernels, is_over)) return;
    for (std::size_t index = 0; index < snapshot_.kernels.size(); ++index) {
      const KernelSnapshot& kernel = snapshot_.kernels[index];
      if (!takes_part(kernel)) continue;
      plan_.decisions[index].action = Decision::Action::Leave;
      // A kernel that overruns does not keep the others out.
      elevated_are_yielding_ |=
          time_leaving(kernel) < std::max<Clock::duration>(length_of(kernel), late_start);
    }
    if (!elevated_are_yielding_) since = now_;
  }

  void plan_resident(const KernelSnapshot& kernel, SpaceChange change, Decision& decision) {
    if (!kernel.is_leaving && decision.action == Decision::Action::None) {
      decision.action = action_for_running(kernel, change, decision);
      if (decision.action != Decision::Action::Leave) return;
    }
    poll_after(time_leaving(kernel), kernel.traits.has_features ? prompt_exit_with_features : prompt_exit);
  }

  // Polls for something that usually happens within `prompt`, and backs off if it has not.
  void poll_after(Clock::duration waited, Clock::duration prompt) {
    const bool spins = waited < prompt && snapshot_.host_spins;
    wake_by(spins ? now_ : now_ + std::clamp<Clock::duration>(waited / 8, residency_poll_interval, 1ms));
  }

  Decision::Action action_for_running(const KernelSnapshot& kernel, SpaceChange change, Decision& decision) {
    KernelHistory& history = decision.history;
    // A kernel that only waits for its peers makes way for them.
    history.was_evicted =
        change == SpaceChange::Evict || (contention_.is_saturated && (!kernel.has_work || kernel.is_stalled));
    bool is_needed = true;
    if (runs_on_demand(kernel, contention_)) {
      const std::optional<Clock::duration> chosen = chosen_linger(kernel);
      const Clock::duration stay = chosen.value_or(kernel.traits.has_peers ? linger_with_peers : linger);
      const Clock::duration pause = chosen ? usual_linger(kernel).value_or(0ns) / 4 : 0ns;
      wake_by(now_ + std::clamp<Clock::duration>(pause, residency_poll_interval, health_interval));
      if (kernel.has_work || kernel.traffic != history.traffic) history.busy_at = now_;
      if (std::exchange(history.traffic, kernel.traffic) != kernel.traffic) history.traffic_at = now_;
      is_needed = kernel.has_work || (now_ - history.busy_at < stay && !history.was_evicted);
      if (kernel.traits.has_peers) peer_traffic_at_ = std::max(peer_traffic_at_, history.traffic_at);
    }
    decision.parking = is_needed ? Decision::Parking::Unpark : Decision::Parking::Park;
    if (!is_needed || history.was_evicted) return Decision::Action::Leave;
    if (is_timed(kernel) && !kernel.has_entered) {
      poll_after(now_ - kernel.launched_at, prompt_exit);
      return Decision::Action::None;
    }
    return check_due(kernel.launched_at, kernel) ? action_for_due(kernel, history) : Decision::Action::None;
  }

  // A successor that waited behind a long handler would block other streams of its hardware queue.
  Decision::Action action_for_due(const KernelSnapshot& kernel, KernelHistory& history) {
    if (!may_queue_successor(kernel, contention_) || kernel.has_unreported_work)
      return Decision::Action::Leave;
    if (kernel.is_between_handlers) {
      // Beside kernels that leave most multiprocessors empty, other work runs without waiting for them. It
      // still lengthens the gaps, and shorter leases would only add more of those.
      if (coverage_ >= 0.5 && plan_.state.resident_kernels <= most_timed_kernels)
        history.timed_epoch = kernel.epoch + 1;
      return Decision::Action::Launch;
    }
    history.due_at = history.due_at.value_or(now_);
    if (now_ - *history.due_at >= long_handler) return Decision::Action::Leave;
    wake_by(now_ + residency_poll_interval);
    return Decision::Action::None;
  }

  // Plans for a kernel that runs on demand, is not resident and has no work.
  void plan_idle(const KernelSnapshot& kernel, SpaceChange change, Decision& decision) {
    KernelHistory& history = decision.history;
    // The space may become free only in a later round, in which the kernel is launched because it lingers.
    if (change == SpaceChange::Prefetch) {
      history.busy_at = now_;
      history.was_evicted = false;
    }
    // An idle timeout can span many leases, but a kernel that has no work never waits for space.
    const bool lingers = (kernel.epoch != 0 || !kernel.traits.is_event_driven) && !history.was_evicted &&
                         now_ - history.busy_at < chosen_linger(kernel).value_or(0ns);
    if (lingers && !is_space_reserved_ && resident_.fits(kernel.traits.share))
      return plan_launch(kernel, decision);
    decision.parking = Decision::Parking::Park;
    if (!kernel.traits.has_peers) return;
    if (has_resident_peer_ || kernel.has_off_device_senders) wake_by(now_ + peer_poll_interval);
    watch_for_message(kernel);
  }

  // A kernel cannot wake the manager, and a sleep takes as long as a hundred hops. So while messages flow,
  // the manager polls for one to a kernel that would be resident if there were room.
  void watch_for_message(const KernelSnapshot& kernel) {
    if (is_watched_ || !contention_.is_crowded || kernel.traits.is_event_driven) return;
    const auto may_send = [&](const KernelSnapshot& sender) {
      return sender.is_resident && sender.traits.has_peers &&
             (kernel.senders.only == nullptr || kernel.senders.only == sender.traits.identity);
    };
    is_watched_ =
        has_resident_peer_ && kernel.senders.exist && std::ranges::any_of(snapshot_.kernels, may_send);
    if (!is_watched_) return;
    plan_.is_watching = snapshot_.host_spins && now_ - peer_traffic_at_ < linger_with_peers;
    poll_after(now_ - peer_traffic_at_, linger_with_peers);
  }

  void plan_launch(const KernelSnapshot& kernel, Decision& decision) {
    decision.parking = Decision::Parking::Unpark;
    if (!kernel.has_run && has_overrun_) {
      // A first launch could wait in the driver for the overrunning kernel, and block all other launches.
      wake_by(now_ + health_interval);
    } else if (elevated_are_yielding_ && kernel.traits.is_elevated) {
      wake_by(now_ + residency_poll_interval);
    } else if (is_space_reserved_ || !resident_.fits(kernel.traits.share)) {
      // Reserving space that an overrunning kernel may never release would starve the kernels that do fit.
      is_space_reserved_ = !has_overrun_;
      wake_by(now_ + residency_poll_interval);
    } else {
      resident_.add(kernel.traits.share);
      decision.action = Decision::Action::Launch;
      decision.history.was_evicted = false;
      // While a kernel waits, `make_room` reads when it was used before.
      if (kernel.has_work) decision.history.busy_at = now_;
    }
  }

  // Whether an epoch that began at `start` is due. If it is not, the manager wakes when it ends.
  bool check_due(Clock::time_point start, const KernelSnapshot& kernel) {
    const Clock::duration length = length_of(kernel);
    if (is_due(now_ - start, length)) return true;
    if (length != forever) wake_by(start + length);
    return false;
  }

  // Returns for how long a kernel that runs on demand stays after its last message, if that is not the
  // default.
  [[nodiscard]] std::optional<Clock::duration> chosen_linger(const KernelSnapshot& kernel) const {
    if (contention_.is_saturated || !contention_.trusts_budget || kernel.state == KernelState::Terminating)
      return std::nullopt;
    if (!must_stay(snapshot_.calls, contention_.is_crowded, now_)) return usual_linger(kernel);
    return std::max<Clock::duration>(recent_use, kernel.traits.idle_timeout.value_or(0ns));
  }
  [[nodiscard]] static std::optional<Clock::duration> usual_linger(const KernelSnapshot& kernel) {
    if (kernel.traits.is_event_driven) return kernel.traits.idle_timeout;
    return linger_when_crowded;
  }
  [[nodiscard]] SpaceChange change_for(std::size_t index) const {
    return changes_.empty() ? SpaceChange::None : changes_[index];
  }
  [[nodiscard]] Clock::duration length_of(const KernelSnapshot& kernel) const {
    return epoch_length(kernel, snapshot_, contention_);
  }
  [[nodiscard]] Clock::duration time_leaving(const KernelSnapshot& kernel) const {
    return now_ - kernel.asked_at.value_or(now_);
  }
  void wake_by(Clock::time_point time) { plan_.next_round = std::min(plan_.next_round, time); }

  const Snapshot& snapshot_;
  Plan& plan_;
  Clock::time_point now_ = snapshot_.now;
  Contention contention_ = contention_in(snapshot_);
  OccupancyBudget resident_{snapshot_.limits};
  std::vector<SpaceChange> changes_;     // This is empty unless room is being made.
  Clock::time_point peer_traffic_at_{};  // A running kernel that has peers last had a message then.
  bool is_watched_ = false;              // `watch_for_message` has found a kernel to watch.
  double coverage_ = 0;                  // This is the sum over the resident kernels.
  bool has_overrun_ = false;
  bool has_resident_peer_ = false;  // A resident kernel could send to one that is not.
  bool elevated_are_yielding_ = false;
  bool is_space_reserved_ = false;  // An earlier kernel did not fit, and smaller ones may not overtake it.
};

}  // namespace

Contention contention_in(const Snapshot& snapshot) {
  OccupancyBudget wanted(snapshot.limits);
  Clock::time_point crowded_until = snapshot.state.crowded_until;
  bool is_any_waiting = false;
  for (const KernelSnapshot& kernel : snapshot.kernels) {
    if (kernel.waits_for_space && snapshot.now - kernel.launched_at > late_start)
      crowded_until = snapshot.now + crowded_after_late_start;
    if (!kernel.is_wanted) continue;
    const bool is_waiting = !kernel.is_resident && kernel.has_work;
    if (is_waiting || kernel.is_resident || !kernel.traits.is_event_driven) wanted.add(kernel.traits.share);
    is_any_waiting |= is_waiting;
  }
  // Nothing tells which of the resident kernels has the hardware queue that another one needs.
  const bool lacks_queues =
      snapshot.shares_hardware_queues && wanted.kernels() > snapshot.limits.max_resident_kernels;
  const bool trusts_budget = !snapshot.launches_block && !lacks_queues && snapshot.now >= crowded_until;
  const bool is_crowded = wanted.is_overfull() || !trusts_budget;
  return {.is_crowded = is_crowded,
          .has_queue = is_crowded && is_any_waiting,
          .trusts_budget = trusts_budget,
          .is_saturated = is_any_waiting && !trusts_budget,
          .crowded_until = crowded_until};
}

Probes probes_for(const KernelSnapshot& kernel, const Snapshot& snapshot, const Contention& contention) {
  const bool gap = has_gap(kernel);
  if (snapshot.is_suspended || !kernel.is_wanted) return {.gap = gap};
  const bool senders = !kernel.is_resident || contention.has_queue;
  if (!kernel.is_resident || kernel.is_leaving) return {.senders = senders, .gap = gap};
  return {.activity = runs_on_demand(kernel, contention),
          .stall = contention.has_queue,
          .handlers = may_queue_successor(kernel, contention) &&
                      is_due(snapshot.now - kernel.launched_at, epoch_length(kernel, snapshot, contention)),
          .senders = senders,
          .gap = gap};
}

Clock::duration lease_for(const ResidentTraits& kernel, const PolicyState& state, const DriverCalls& calls,
                          Clock::time_point now) {
  if (must_stay(calls, state.is_crowded, now))
    return std::max<Clock::duration>(kernel.lease, calls.blocks_launches_until - now + lease_margin);
  Clock::duration length = adapted_length(kernel, state, now);
  if (calls.waiting_since) {
    length = std::min<Clock::duration>(
        {length, length_after(*calls.waiting_since, now), LaunchOptions{}.lease - lease_margin});
  }
  return length < kernel.lease - lease_margin ? length + lease_margin : kernel.lease;
}

void plan_round(const Snapshot& snapshot, Plan& plan) { Planner(snapshot, plan).run(); }

}  // namespace perch::detail
