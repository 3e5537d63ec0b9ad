// Applies a kernel's lifecycle events, and takes a Terminating kernel through its steps.
#include "core/kernel/lifecycle.hpp"

#include <set>

#include "core/kernel/instance.hpp"
#include "core/support/log.hpp"
#include "core/support/no_destructor.hpp"

namespace perch::detail {
namespace {

// Finishes the terminations whose callers have timed out. Its thread exists only while there is one, and
// never enters the driver. It owns no kernel, because destroying one does enter the driver.
class TerminationService {
 public:
  void adopt(Lifecycle& lifecycle) noexcept try {
    // This runs before the driver's own exit handlers, which unmap the queues that `advance` reads.
    [[maybe_unused]] static const int registered = std::atexit([] {
      if (!is_forked_child) no_destructor<TerminationService>().stop();
    });
    const std::scoped_lock lock(mutex_);
    terminating_.insert(&lifecycle);
    if (!is_running_) std::thread([this] { run(); }).detach();
    is_running_ = true;
  } catch (const std::exception& error) {
    report("a kernel stays Terminating until terminate is called again: ", error.what());
  }

  void forget(Lifecycle& lifecycle) {
    const std::scoped_lock lock(mutex_);
    terminating_.erase(&lifecycle);
  }

 private:
  void stop() {
    const std::scoped_lock lock(mutex_);
    is_stopped_ = true;
  }

  void run() {
    wait_until([&] {
      const std::scoped_lock lock(mutex_);
      std::erase_if(terminating_, [&](Lifecycle* lifecycle) { return is_stopped_ || lifecycle->advance(); });
      is_running_ = !terminating_.empty();
      return !is_running_;
    });
  }

  std::mutex mutex_;
  std::set<Lifecycle*> terminating_;
  bool is_running_ = false;
  bool is_stopped_ = false;
};

}  // namespace

void Lifecycle::detach() { no_destructor<TerminationService>().forget(*this); }

// The manager's mutex serialises the calls, and nobody reads `failure_` before the state is Failed.
void Lifecycle::fail(const Error& error) {
  if (kernel_.has_ended()) return;
  failure_ = std::make_unique<Error>(error);
  apply(LifecycleEvent::Fail);
}

void Lifecycle::require_live() const {
  if (state() >= KernelState::Terminating) throw_status(kernel_, {kernel_.ended_status()});
}

void Lifecycle::activate() {
  const std::scoped_lock lock(mutex_);
  require_live();
  apply(LifecycleEvent::Activate);
  kernel_.runtime().residency().set_wanted(kernel_, true);
}

bool Lifecycle::deactivate(Timeout timeout) {
  ResidencyManager& residency = kernel_.runtime().residency();
  {
    const std::scoped_lock lock(mutex_);
    require_live();
    apply(LifecycleEvent::Deactivate);
    residency.set_wanted(kernel_, false);
  }
  return wait_until(kernel_.waiter(Wait::up_to(timeout)),
                    [&] { return state() != KernelState::Deactivated || !residency.is_resident(kernel_); });
}

bool Lifecycle::terminate(bool finish_queued, Timeout timeout, Clock::duration running_time) {
  ResidencyManager& residency = kernel_.runtime().residency();
  {
    const std::scoped_lock lock(mutex_);
    drains_ &= finish_queued;
    // The kernel is halted first, or it could handle messages that it should hand back. A YieldGuard lets a
    // Terminating kernel run, and sealing it unblocks senders that wait for credit.
    if (!drains_ && !kernel_.has_ended()) residency.set_wanted(kernel_, false);
    apply(LifecycleEvent::Terminate);
    if (residency.is_yielding()) residency.wake();
  }
  // A kernel that failed, or that was ended by process exit, has skipped the steps of `advance`.
  bool is_done = false;
  StallTimer running;
  static_cast<void>(wait_until(kernel_.waiter(Wait::up_to(timeout)), [&] {
    is_done = advance() && try_seal() && !residency.is_resident(kernel_);
    return is_done || running.stalled_for(0) >= running_time;
  }));
  if (is_done) return true;
  if (state() == KernelState::Terminating) no_destructor<TerminationService>().adopt(*this);
  return false;
}

bool Lifecycle::advance() {
  const std::scoped_lock lock(mutex_);
  if (state() != KernelState::Terminating) return kernel_.has_ended();
  ResidencyManager& residency = kernel_.runtime().residency();
  is_sealed_ = is_sealed_ || try_seal();
  // An epoch's last report can show more work, so this is read before the work is.
  const bool was_resident = residency.is_resident(kernel_);
  if (is_sealed_ && drains_ && has_stalled_too_long()) drains_ = false;
  const bool keeps_running =
      drains_ && !Runtime::is_exiting() && (!is_sealed_ || kernel_.has_work() || kernel_.has_open_call());
  residency.set_wanted(kernel_, keeps_running);
  if (!keeps_running && is_sealed_ && !was_resident && !residency.is_resident(kernel_))
    apply(LifecycleEvent::Finish);
  return kernel_.has_ended();
}

// A sender that took its lock before the state changed may still add a message.
bool Lifecycle::try_seal() {
  return (kernel_.peers() == nullptr || kernel_.peers()->close()) && !kernel_.has_sender();
}

bool Lifecycle::has_stalled_too_long() {
  PeerFeature* const peers = kernel_.peers();
  if (peers == nullptr) return false;
  if (!sealed_epoch_) sealed_epoch_ = kernel_.runtime().residency().end_epoch(kernel_);
  const bool for_call = kernel_.has_open_call();
  Activity activity = peers->activity(for_call);
  activity.is_busy |= kernel_.has_work() && !peers->is_stalled(*sealed_epoch_ + 1);
  const Clock::duration stalled = stall_.stalled_for(activity);
  return stalled >= kernel_.options().stall_timeout ||
         (stalled >= Waiter::suspect_after && peers->diagnose(false, for_call).status == Status::Deadlock);
}

}  // namespace perch::detail
