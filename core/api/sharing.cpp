// Implements YieldGuard, and leaving on demand, which holds a guard for each driver call that the backend
// reports.
#include "perch/sharing.hpp"

#include <cstdlib>
#include <map>

#include "core/device/runtime.hpp"
#include "core/support/blocking_calls.hpp"
#include "core/support/no_destructor.hpp"
#include "core/support/process.hpp"

namespace perch::detail {
namespace {

// Holds a guard for each thread that is in a reported call. The guards are not thread-local, because the end
// of a call is not reported once the subscription has ended.
class ReportedCalls {
 public:
  void begin(driver::BlockingCall call) {
    using Kind = driver::BlockingCall::Kind;
    // A guard may wait for a manager, so none is made or destroyed under the mutex.
    auto guards = std::make_unique<Guards>();
    if (call.kind == Kind::Pins)
      guards->stay.emplace(call.pinned_bytes);
    else
      guards->leave.emplace(call.kind == Kind::Waits);
    const std::scoped_lock lock(mutex_);
    if (is_on_) open_[std::this_thread::get_id()].swap(guards);
  }

  void end() {
    OpenCalls::node_type ended;
    const std::scoped_lock lock(mutex_);
    ended = open_.extract(std::this_thread::get_id());
  }

  void set_on(bool on) {
    OpenCalls ended;
    const std::scoped_lock lock(mutex_);
    is_on_ = on;
    ended.swap(open_);
  }

 private:
  struct Guards {
    std::optional<BlockingCallGuard> leave;
    std::optional<LeaseExtensionGuard> stay;
  };
  using OpenCalls = std::map<std::thread::id, std::unique_ptr<Guards>>;

  std::mutex mutex_;
  OpenCalls open_;
  bool is_on_ = false;
};

void begin_reported_call(driver::BlockingCall call) noexcept try {
  // A manager has already asked the kernels to leave if its own call needs that.
  if (!is_process_ending() && !ResidencyManager::is_in_own_call()) no_destructor<ReportedCalls>().begin(call);
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): the leases end this call instead.
}

void end_reported_call() noexcept {
  if (!is_process_ending()) no_destructor<ReportedCalls>().end();
}

class BlockingCallSubscription {
 public:
  void set_on(bool on) {
    static constexpr driver::BlockingCallListener listener{begin_reported_call, end_reported_call};
    const std::scoped_lock lock(mutex_);
    if (on == is_on_) return;
    auto& calls = no_destructor<ReportedCalls>();
    on ? driver::subscribe(listener) : driver::unsubscribe();
    calls.set_on(is_on_ = on);
    // The backend must not call into a library that has been unloaded.
    [[maybe_unused]] static const int registered = std::atexit([] {
      if (!is_forked_child) no_destructor<BlockingCallSubscription>().set_on(false);
    });
  }

 private:
  std::mutex mutex_;
  bool is_on_ = false;
};

}  // namespace
}  // namespace perch::detail

namespace perch {

YieldGuard::YieldGuard(const Device& device) : device_(device) {
  detail::Access::runtime(device_).residency().begin_yield();
}

YieldGuard::~YieldGuard() {
  if (!detail::is_forked_child) detail::Access::runtime(device_).residency().end_yield();
}

bool YieldGuard::all_yielded() const {
  return detail::Access::runtime(device_).residency().is_device_empty();
}

LeaveOnDemandResult set_leave_on_demand(bool on) {
  const detail::DriverUse use;
  detail::watch_for_forks();
  try {
    detail::no_destructor<detail::BlockingCallSubscription>().set_on(on);
  } catch (const Error& error) {
    return {.refusal = error.what()};
  }
  return {.is_on = on};
}

}  // namespace perch
