// Answers other threads' requests to the residency manager.
#include <cmath>

#include "core/residency/manager.hpp"
#include "core/support/checker.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// How long another thread waits for the manager's next round, because the manager may be stuck in the driver.
constexpr auto round_timeout = 10ms;
// A call that only sometimes waits for the kernels is taken to be waiting after this long.
constexpr auto quick_call = 200us;
// A call has noted what it waits for well within this time. It may go on to wait for work that needs a reply,
// so the kernels then return if the driver lets them.
constexpr auto longest_suspension = 1ms;

}  // namespace

// ---- One kernel ----

void ResidencyManager::admit(Resident& kernel) {
  Lock lock(mutex_);
  wakes_others_.wait(lock, [&] { return !replay_.is_replaying(); });
  require_admissible(kernel);
  if (!thread_.joinable()) thread_ = std::thread([this] { run(); });
  replay_.add(kernel);
  entries_.push_front({{.traits = kernel.traits()}, &kernel});
  notify();
}

void ResidencyManager::require_admissible(const Resident& kernel) const {
  if (stopping_)
    raise(Status::InvalidState, "kernel '", kernel.name(), "' was spawned while the process is exiting");
  OccupancyBudget live(device_.limits);
  live.add(kernel.traits().share);
  const Resident* unlimited = kernel.traits().lease == forever ? &kernel : nullptr;
  for (const ResidencyEntry& entry : entries_) {
    if (!entry.is_live()) continue;
    if (entry.kernel->name() == kernel.name()) {
      raise(Status::DuplicateName, "a kernel named '", kernel.name(),
            "' is already live on this device; choose another name, or terminate that one first");
    }
    live.add(entry.traits.share);
    if (unlimited == nullptr && entry.traits.lease == forever) unlimited = entry.kernel;
  }
  if (unlimited == nullptr) return;
  const Checker check{kernel.name()};
  if (!device_.capabilities.unlimited_leases) {
    check.refuse(Status::Unsupported,
                 "its lease is unlimited, but this GPU has a display watchdog, which would kill it and lose "
                 "the device; give it a finite lease, or use a GPU that drives no display");
  }
  if (device_.launches_block) {
    check.refuse(Status::DoesNotFit,
                 "its lease is unlimited, but launches are blocking here, so kernels take turns; give it a "
                 "finite lease");
  }
  if (live.has_too_many_cooperative()) {
    check.refuse(Status::DoesNotFit, "the device runs ", device_.limits.max_cooperative_kernels,
                 " cooperative kernel(s) at once, so with it they would take turns, but the lease of '",
                 unlimited->name(), "' is unlimited; give that a finite lease");
  }
  if (live.is_overfull()) {
    check.refuse(Status::DoesNotFit, "with it, ", live.kernels(), " kernels would need ",
                 std::ceil(100 * live.share()), "% of a device that holds ",
                 device_.limits.max_resident_kernels, ", so they would take turns, but the lease of '",
                 unlimited->name(),
                 "' is unlimited; give that a finite lease, or use fewer or smaller kernels");
  }
}

void ResidencyManager::evict(const Resident& kernel) noexcept {
  Lock lock(mutex_);
  wakes_others_.wait(lock, [&] {
    const auto entry = find(&kernel);
    return (entry == entries_.end() || entry->driver_calls == 0) && !replay_.is_replaying();
  });
  replay_.remove(kernel);
  entries_.remove_if([&](const ResidencyEntry& entry) { return entry.kernel == &kernel; });
  notify();
}

void ResidencyManager::set_wanted(const Resident& kernel, bool wanted) {
  const std::scoped_lock lock(mutex_);
  ResidencyEntry& entry = *find(&kernel);
  wanted = wanted && entry.is_live() && !entry.failure;
  if (wanted == std::exchange(entry.is_wanted, wanted)) return;
  if (!wanted) entry.halt();
  notify();
}

bool ResidencyManager::is_resident(const Resident& kernel) {
  const std::scoped_lock lock(mutex_);
  ResidencyEntry& entry = *find(&kernel);
  entry.observe();
  return entry.is_resident;
}

void ResidencyManager::add_metrics(const Resident& kernel, Metrics& metrics) {
  const std::scoped_lock lock(mutex_);
  ResidencyEntry& entry = *find(&kernel);
  entry.observe();
  metrics.leases = entry.epoch;
  const auto lease = entry.traits.lease == forever ? LaunchOptions{}.lease : entry.traits.lease;
  metrics.overdue = entry.asked_at && Clock::now() - *entry.asked_at > lease;
}

std::uint64_t ResidencyManager::end_epoch(const Resident& kernel) {
  const std::scoped_lock lock(mutex_);
  const auto entry = find(&kernel);
  if (entry == entries_.end()) return 0;
  entry->ask_to_leave();
  notify();
  return entry->epoch;
}

void ResidencyManager::launch_or_wake(const Resident& kernel) {
  Lock lock(mutex_);
  ResidencyEntry& entry = *find(&kernel);
  entry.refresh();
  // An error may be this thread's alone, as it is inside a stream's callback. So the manager tries again.
  if (may_launch_out_of_turn(entry)) static_cast<void>(launch(lock, entry));
  notify();
}

// This leaves to the policy every case in which kernels compete, and every launch that may wait in the
// driver.
bool ResidencyManager::may_launch_out_of_turn(const ResidencyEntry& entry) const {
  if (!may_launch(entry) || entry.is_resident || !entry.has_work || !entry.has_run) return false;
  if (device_.launches_block || plan_.state.is_crowded || blocking_calls_ > 0) return false;
  if (entry.traits.is_elevated && plan_.state.elevated_since) return false;
  OccupancyBudget budget(device_.limits);
  for (const ResidencyEntry& each : entries_) {
    if (each.is_resident || (each.is_wanted && (each.has_work || !each.traits.is_event_driven)))
      budget.add(each.traits.share);
  }
  return !budget.is_overfull() && std::ranges::count(launches_, entry.kernel) == 0;
}

// ---- All kernels ----

void ResidencyManager::suspend() {
  Lock lock(mutex_);
  // The kernels get to run between two suspensions, so that a loop of frees cannot starve them.
  wakes_others_.wait_for(lock, round_timeout, [&] { return !owes_round_; });
  suspended_ = true;
  ask_all_to_leave();
}

void ResidencyManager::resume() {
  const std::scoped_lock lock(mutex_);
  suspended_ = false;
  owes_round_ = !stopping_ && has_wanted();
  notify();
}

bool ResidencyManager::await_all_left() {
  return await_left([](const ResidencyEntry&) { return true; });
}

bool ResidencyManager::await_left(FunctionRef<bool(const ResidencyEntry&)> counts) {
  const auto stays = [&](const ResidencyEntry& entry) { return entry.is_resident && counts(entry); };
  const auto overruns = [](const ResidencyEntry& entry) { return entry.is_overrunning(Clock::now()); };
  for (Waiter waiter(Wait::up_to(forever), Tuning::of(device_).host_spins);;
       static_cast<void>(waiter.pause())) {
    const std::scoped_lock lock(mutex_);
    if (have_all_left() || std::ranges::none_of(entries_, stays)) return true;
    if (std::ranges::any_of(entries_, overruns)) return false;
  }
}

void ResidencyManager::begin_yield() {
  // A loop of guards starves neither the calls that the last one held back nor, as in `suspend`, the kernels.
  static_cast<void>(wait_until(Waiter(Wait::up_to(round_timeout), Tuning::of(device_).host_spins),
                               [&] { return held_calls_ == 0 || is_yielding(); }));
  {
    Lock lock(mutex_);
    wakes_others_.wait_for(lock, round_timeout, [&] { return !owes_round_ || suspended_ || is_yielding(); });
    ++yields_;
    if (stopping_) return;
    ask_all_to_leave();
  }
  static_cast<void>(await_left([&](const ResidencyEntry& entry) { return is_yielded(entry); }));
}

void ResidencyManager::end_yield() {
  const std::scoped_lock lock(mutex_);
  if (--yields_ > 0) return;
  owes_round_ = !stopping_ && has_wanted();
  notify();
}

void ResidencyManager::begin_blocking_call(bool is_certain) {
  const std::scoped_lock lock(mutex_);
  const Clock::time_point now = Clock::now();
  ++blocking_calls_;
  calls_.waiting_since = now;
  if (is_certain) ++certain_calls_;
  if (stopping_ || !has_wanted()) return;
  // Only a round starts this time afresh, so a loop of calls cannot starve the kernels.
  if (is_certain && suspended_until_ == Clock::time_point()) suspended_until_ = now + longest_suspension;
  // A manager that is in the driver may be stuck there before it can ask the kernels to leave.
  const auto is_in_driver = [](const ResidencyEntry& entry) { return entry.driver_calls > 0; };
  if (is_certain || std::ranges::any_of(entries_, is_in_driver))
    ask_all_to_leave();
  else
    leave_by_ = leave_by_.value_or(now + quick_call);
  notify();
}

void ResidencyManager::end_blocking_call(bool is_certain) {
  const std::scoped_lock lock(mutex_);
  if (is_certain && --certain_calls_ == 0 && has_wanted()) notify();
  if (--blocking_calls_ > 0) return;
  calls_.waiting_since.reset();
  leave_by_.reset();
}

void ResidencyManager::begin_extension(Clock::duration length) {
  Lock lock(mutex_);
  ++extensions_;
  const Clock::time_point until = Clock::now() + length;
  calls_.blocks_launches_until = std::max(calls_.blocks_launches_until, until);
  if (stopping_ || !has_wanted()) return;
  notify();
  wakes_others_.wait_for(lock, round_timeout, [&] { return extended_until_ >= until; });
}

// A successor's launch could be blocked by a free that waits for the long epoch. So that epoch is asked to
// leave here, and not by the manager.
void ResidencyManager::end_extension() {
  const std::scoped_lock lock(mutex_);
  if (--extensions_ > 0) return;
  calls_.blocks_launches_until = extended_until_ = {};
  if (stopping_) return;
  for (ResidencyEntry& entry : entries_) {
    if (entry.lease > entry.traits.lease) entry.ask_to_leave();
  }
  notify();
}

void ResidencyManager::prepare_for_unload(const Entry& code) noexcept {
  const Clock::time_point deadline = Clock::now() + 1s;
  Lock lock(mutex_);
  for (ResidencyEntry& entry : entries_) {
    if (entry.traits.entry != &code) continue;
    entry.may_be_unloaded = true;
    entry.traits.is_event_driven = true;
    entry.traits.idle_timeout = 0ns;
    // Unloading waits for a running epoch.
    entry.traits.lease = std::min(entry.traits.lease, LaunchOptions{}.lease);
    entry.ask_to_leave();
    notify();
  }
  const auto has_yet_to_leave = [&](ResidencyEntry& entry) {
    if (entry.traits.entry != &code) return false;
    // The thread that launches it reads `code`, however long the driver takes.
    if (entry.is_launching) return true;
    entry.observe();
    return (entry.is_resident || std::ranges::count(launches_, entry.kernel) != 0) &&
           !entry.kernel->has_work() && !entry.is_overrunning(Clock::now());
  };
  while (std::ranges::any_of(entries_, has_yet_to_leave) && Clock::now() < deadline)
    wakes_others_.wait_for(lock, residency_poll_interval);
}

void ResidencyManager::shut_down() noexcept {
  const Clock::time_point deadline = Clock::now() + 1s;
  Lock lock(mutex_);
  stopping_ = true;
  notify();
  if (!thread_.joinable()) return;
  for (ResidencyEntry& entry : entries_) {
    entry.halt();
    entry.kernel->mark_terminating();
  }
  while (!(have_all_left() && stopped_) && Clock::now() < deadline) wakes_others_.wait_for(lock, 100us);
  // A kernel that is still running is abandoned. No thread polls it after this, so its waiters are released.
  for (const ResidencyEntry& entry : entries_) entry.kernel->mark_terminated();
  if (stopped_)
    thread_.join();
  else
    thread_.detach();
}

bool ResidencyManager::have_all_left() {
  std::ranges::for_each(entries_, &ResidencyEntry::observe);
  return std::ranges::none_of(entries_, &ResidencyEntry::is_resident);
}

}  // namespace perch::detail
