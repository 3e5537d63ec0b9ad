// Runs the residency manager's rounds, and launches the kernels.
#include "core/residency/manager.hpp"

#include "core/support/tuning.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// A launch has reached the device this long after the call returns. Where a gap is measured, the running
// epoch stays for this long, so that the gap does not include the launch.
constexpr auto launch_latency = 15us;

// A manager that watches for a message frees its mutex for this long between rounds. The mutex is not fair,
// so another thread would seldom get it otherwise.
constexpr auto watch_pause = 5us;

constinit thread_local bool in_own_call = false;

}  // namespace

// ---- One kernel's epochs ----

void ResidencyManager::ResidencyEntry::observe() {
  if (is_resident && kernel->has_left(epoch)) is_resident = false;
  if (!failure && is_live()) {
    failure = kernel->reported_failure(is_resident);
    if (failure) halt();
  }
  // The kernel fails only once it has left. A running epoch could still handle a message whose caller had
  // been told that it never would.
  if (failure && !is_resident) kernel->fail(*failure);
  if (asked_at && (!is_resident || kernel->has_left(asked_epoch))) {
    asked_at.reset();
    // Its successor may have been asked to end meanwhile, and is timed from here.
    if (control >= wire::leave(epoch)) signal(control);
  }
}

void ResidencyManager::ResidencyEntry::refresh() {
  observe();
  state = kernel->state();
  has_run = may_be_unloaded || kernel->has_run();
  is_leaving = control >= wire::leave(epoch);
  has_entered = is_resident && (has_entered || kernel->has_entered(epoch));
  waits_for_space = is_resident && !has_entered && !is_launching && kernel->has_left(epoch - 1);
  has_work = is_wanted && !is_resident && kernel->has_work();
}

void ResidencyManager::ResidencyEntry::signal(std::uint64_t new_control) {
  if (new_control > control) {
    control = new_control;
    kernel->set_control(control);
  }
  if (!asked_at && is_resident) {
    asked_at = Clock::now();
    asked_epoch = control / 2;
  }
}

// ---- The manager's thread ----

void ResidencyManager::run() {
  Lock lock(mutex_);
  while (!stopping_) {
    notified_ = false;
    const Clock::time_point next_event_poll = poll_events(lock);
    take_snapshot();
    plan_round(snapshot_, plan_);
    Clock::time_point next = std::min({apply_plan(), next_event_poll, signal_due_epochs()});
    if (snapshot_.is_suspended && !suspended_) next = std::min(next, suspended_until_);
    if (!plan_.is_extending && extended_until_ < calls_.blocks_launches_until) {
      extended_until_ = calls_.blocks_launches_until;
      wakes_others_.notify_all();
    }
    launch_planned(lock);
    if (owes_round_ && !snapshot_.is_suspended && !notified_) {
      owes_round_ = false;
      wakes_others_.notify_all();
    }
    check_health(lock);
    if (!launches_.empty() || next <= Clock::now()) {
      const Clock::time_point until =
          Clock::now() + (plan_.is_watching && launches_.empty() ? watch_pause : 0us);
      lock.unlock();
      std::this_thread::yield();
      while (Clock::now() < until) std::this_thread::yield();
      lock.lock();
    } else if (next == Clock::time_point::max()) {
      wakes_manager_.wait(lock, [&] { return notified_; });
    } else {
      wakes_manager_.wait_until(lock, next, [&] { return notified_; });
    }
  }
  stopped_ = true;
  wakes_others_.notify_all();
}

void ResidencyManager::take_snapshot() {
  snapshot_.limits = device_.limits;
  snapshot_.launches_block = device_.launches_block;
  snapshot_.shares_hardware_queues = device_.shares_hardware_queues;
  snapshot_.host_spins = Tuning::of(device_).host_spins;
  snapshot_.launch_jitter = Tuning::of(device_).launch_jitter;
  // The clock is read first, so that a delay of this thread cannot make a kernel look late.
  snapshot_.now = Clock::now();
  snapshot_.state = plan_.state;
  snapshot_.is_suspended = is_suspended(snapshot_.now);
  if (!snapshot_.is_suspended) suspended_until_ = {};
  snapshot_.calls = calls_;
  snapshot_.host_is_waiting = was_polled_.exchange(false) || host_waits_ > 0;
  std::ranges::for_each(entries_, &ResidencyEntry::refresh);
  snapshot_.kernels.clear();
  // The policy plans nothing for a kernel that is yielded, or that another thread is launching.
  for (const ResidencyEntry& entry : entries_)
    snapshot_.kernels.emplace_back(entry).is_wanted &= !is_yielded(entry) && !entry.is_launching;
  const Contention contention = contention_in(snapshot_);
  auto facts = snapshot_.kernels.begin();
  for (const ResidencyEntry& entry : entries_) {
    entry.kernel->probe(probes_for(*facts, snapshot_, contention), *facts);
    ++facts;
  }
}

// The mutex has been held since the snapshot, so the decisions are in the order of `entries_`.
Clock::time_point ResidencyManager::apply_plan() {
  Clock::time_point next = plan_.next_round;
  launches_.clear();
  auto decision = plan_.decisions.begin();
  for (ResidencyEntry& entry : entries_) {
    const auto& [history, action, parking] = *decision++;
    entry.history = history;
    if (parking == Decision::Parking::Unpark) entry.kernel->unpark();
    // A message may have arrived since the snapshot, from a sender that saw no reason to wake this thread.
    const ParkResult found = parking == Decision::Parking::Park ? entry.kernel->park() : ParkResult::Idle;
    if (found == ParkResult::Sending) next = std::min(next, snapshot_.now + residency_poll_interval);
    if (found == ParkResult::HasWork)
      next = snapshot_.now;
    else if (action == Decision::Action::Leave)
      entry.ask_to_leave();
    else if (action == Decision::Action::Launch)
      launches_.push_back(entry.kernel);
  }
  return next;
}

void ResidencyManager::launch_planned(Lock& lock) {
  for (const Resident* const kernel : launches_) {
    // The mutex was released during the previous launch, so this kernel may have been stopped or evicted.
    const auto entry = find(kernel);
    if (entry == entries_.end() || !may_launch(*entry)) continue;
    entries_.splice(entries_.end(), entries_, entry);
    if (replay_.try_begin(*kernel)) {
      report(*entry, launch(lock, *entry));
      signal_due_epochs();
    } else if (replay_.is_blocked(*kernel)) {
      fail(*entry,
           {Status::Blocked, concat("perch: kernel '", kernel->name(),
                                    "' cannot be launched under a profiler while an in-place callback or a "
                                    "computed batch is running; do not wait for a kernel inside one")});
    }
    if (const Clock::duration pause = replay_.end(); pause > 0ns)
      wakes_manager_.wait_for(lock, pause, [&] { return stopping_; });
  }
}

std::optional<Error> ResidencyManager::launch(Lock& lock, ResidencyEntry& entry) {
  // The driver may wait for an idle device during a kernel's first launch. A QuiesceGuard would wait for
  // this very thread, so the kernels are only asked to leave.
  if (!entry.kernel->has_run() || leave_by_) ask_all_to_leave();
  // The epoch counts as resident from here, so a thread that stops the kernel during the launch stops it too.
  const bool is_successor = std::exchange(entry.is_resident, true);
  const std::uint64_t epoch = ++entry.epoch;
  const auto predecessor_runs = [&] { return is_successor && !entry.kernel->has_left(epoch - 1); };
  const bool began_in_time = predecessor_runs();
  const Clock::time_point began_at = entry.launched_at = Clock::now();
  const Clock::duration lease = entry.lease = lease_for(entry.traits, plan_.state, calls_, began_at);
  entry.history.due_at.reset();
  entry.has_entered = false;
  entry.is_launching = true;
  std::optional<Error> failure = call_driver(lock, entry, [&] { entry.kernel->launch(epoch, lease); });
  entry.is_launching = false;
  // A launch can block for a long time, and the lease does not run meanwhile.
  entry.launched_at = Clock::now();
  if (failure) --entry.epoch;
  if (failure || !predecessor_runs()) entry.history.timed_epoch = 0;
  if (!is_successor) return failure;
  if (began_in_time && !predecessor_runs()) entry.history.blocked_for = entry.launched_at - began_at;
  // The previous epoch has started, which it could not have done on a lost device.
  snapshot_.checked_at = entry.launched_at;
  if (entry.history.timed_epoch == epoch && snapshot_.host_spins)
    entry.hand_over_at = entry.launched_at + launch_latency;
  else
    entry.signal(wire::leave(epoch - 1));
  return failure;
}

Clock::time_point ResidencyManager::signal_due_epochs() {
  const Clock::time_point now = Clock::now();
  if (leave_by_ && *leave_by_ <= now) ask_all_to_leave();
  Clock::time_point next = leave_by_.value_or(Clock::time_point::max());
  for (ResidencyEntry& entry : entries_) {
    if (!entry.hand_over_at) continue;
    if (now < *entry.hand_over_at) {
      // No sleep is that short.
      next = now;
    } else {
      entry.hand_over_at.reset();
      entry.signal(wire::leave(entry.epoch - 1));
    }
  }
  return next;
}

Clock::time_point ResidencyManager::poll_events(Lock& lock) {
  Clock::time_point next = Clock::time_point::max();
  // The iterator stays valid, because `evict` waits for a driver call on its kernel.
  for (ResidencyEntry& entry : entries_) {
    if (stopping_ || !entry.kernel->awaits_event() || !entry.is_live()) continue;
    Clock::duration pause{};
    report(entry, call_driver(lock, entry, [&] { pause = entry.kernel->poll_events(); }));
    if (entry.kernel->awaits_event()) next = std::min(next, Clock::now() + pause);
  }
  return next;
}

// A fault kills the whole context, so any one stream reports it.
void ResidencyManager::check_health(Lock& lock) {
  const Clock::time_point now = Clock::now();
  // The check would end the epochs, for a call that is about to return or to end them anyway.
  if (now - snapshot_.checked_at < health_interval / 2 || leave_by_) return;
  snapshot_.checked_at = now;
  auto entry = std::ranges::find_if(entries_, &ResidencyEntry::is_resident);
  if (entry == entries_.end()) entry = std::ranges::find_if(entries_, &ResidencyEntry::is_live);
  if (entry == entries_.end()) return;
  const std::uint64_t epoch = entry->epoch;
  const bool was_running = !entry->kernel->has_left(epoch);
  std::optional<Error> failure = call_driver(lock, *entry, [&] { entry->kernel->check_health(); });
  // Whatever the error is, the kernels may never report that they have left, so nobody must wait for that.
  if (failure && failure->code() != Status::DeviceLost)
    failure = Error(Status::DeviceLost, concat(failure->what(), "; the device is lost to this process"));
  report(*entry, failure);
  // During a long lease a pending free blocks this call, before it can block a launch.
  if (!was_running || !entry->kernel->has_left(epoch)) return;
  entry->history.blocked_for = Clock::now() - now;
  notified_ = true;
}

bool ResidencyManager::is_in_own_call() { return in_own_call; }

std::optional<Error> ResidencyManager::call_driver(Lock& lock, ResidencyEntry& entry,
                                                   FunctionRef<void()> call) {
  // This thread could be stuck behind a call that waits for the kernels.
  if (leave_by_) ask_all_to_leave();
  ++entry.driver_calls;
  lock.unlock();
  in_own_call = true;
  std::optional<Error> failure;
  try {
    call();
  } catch (const Error& error) {
    failure = error;
  } catch (const std::exception& error) {
    failure = Error(Status::DriverError, concat("perch: ", error.what()));
  }
  in_own_call = false;
  lock.lock();
  --entry.driver_calls;
  wakes_others_.notify_all();
  return failure;
}

void ResidencyManager::report(ResidencyEntry& entry, const std::optional<Error>& failure) {
  if (!failure) return;
  if (failure->code() != Status::DeviceLost) return fail(entry, *failure);
  lost_ = true;
  std::string cause = failure->what();
  for (const ResidencyEntry& each : entries_) {
    if (!each.may_be_unloaded) cause += each.kernel->describe_trap();
  }
  for (ResidencyEntry& each : entries_) {
    // A lost device runs nothing, and reports nothing either.
    each.is_resident = false;
    fail(each, {Status::DeviceLost, cause});
  }
}

void ResidencyManager::fail(ResidencyEntry& entry, const Error& error) {
  entry.failure = error;
  entry.halt();
  entry.observe();
  notified_ = true;
}

}  // namespace perch::detail
