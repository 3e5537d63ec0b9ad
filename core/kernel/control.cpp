// Implements the operations of a Kernel handle that change the kernel's state, including its destructor.

#include "core/kernel/instance.hpp"
#include "core/launch/stream_state.hpp"
#include "core/support/log.hpp"
#include "core/support/no_destructor.hpp"

namespace perch::detail {
namespace {

// How long a handle's destructor lets the kernel drain its queue, and then how long it waits for it to leave.
constexpr std::chrono::seconds destructor_timeout{1};

[[noreturn]] void throw_still_resident(const KernelInstance& instance, std::string_view operation) {
  raise(Status::Timeout, "kernel '", instance.name(), "' has not left the card in the time given to ",
        operation,
        "; it may be in a long handler or behind a long foreign kernel, and will leave when it can");
}

// An in-place callback holds a sender's lock, and these operations wait for that lock.
void refuse_from_callback(const KernelInstance& instance) {
  for (const auto& mailbox : instance.mailboxes()) mailbox->senders.refuse_reentry();
}

// Drops and counts the work that the features hold. Whoever waits for a reply to it is told.
std::uint64_t drop_feature_work(KernelInstance& instance) noexcept {
  std::uint64_t count = 0;
  try {
    instance.hand_back_from_features([&](const UnhandledView&) { ++count; });
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a lost device reports itself at its next use.
  }
  return count;
}

void report_unhandled(const KernelInstance& instance, std::uint64_t count) {
  if (count == 0) return;
  report("kernel '", instance.name(), "' was destroyed with ", count,
         " message(s) not handled; terminate() finishes them or hands them back");
}

// Owns the kernels whose handles were destroyed while they were still running. They keep their memory until
// they have left the GPU.
struct Orphans {
  std::mutex mutex;
  std::vector<std::shared_ptr<KernelInstance>> kernels;

  void add(std::shared_ptr<KernelInstance> instance) {
    const std::scoped_lock lock(mutex);
    kernels.push_back(std::move(instance));
  }
  [[nodiscard]] std::vector<std::shared_ptr<KernelInstance>> take_all() {
    const std::scoped_lock lock(mutex);
    return std::exchange(kernels, {});
  }
};

}  // namespace

void activate(KernelInstance& instance) {
  require_not_forked();
  instance.lifecycle().activate();
}

void deactivate(KernelInstance& instance, Timeout timeout) {
  require_not_forked();
  if (!instance.lifecycle().deactivate(timeout)) throw_still_resident(instance, "deactivate");
}

void hold_until(KernelInstance& instance, const Event& event) {
  const DriverUse use;
  // This throws if the event was moved from.
  static_cast<void>(Access::handle(event));
  const int ours = instance.runtime().index();
  if (const int theirs = Access::stream(event).runtime().index(); theirs != ours) {
    raise(Status::InvalidArgument, "kernel '", instance.name(), "' is on device ", ours,
          ", but the event is from device ", theirs, "; have a stream of the kernel's device wait for it");
  }
  refuse_from_callback(instance);
  instance.lifecycle().require_live();
  instance.event_gate().hold_until(event);
}

void terminate(KernelInstance& instance, bool finish_queued, Timeout timeout,
               FunctionRef<void(const UnhandledView&)> hand_back) {
  require_not_forked();
  refuse_from_callback(instance);
  if (!instance.lifecycle().terminate(finish_queued, timeout)) throw_still_resident(instance, "terminate");
  instance.hand_back(hand_back);
}

void retire(std::shared_ptr<KernelInstance> instance) noexcept {
  if (!instance || is_forked_child) return;
  Lifecycle& lifecycle = instance->lifecycle();
  const bool is_running =
      lifecycle.state() == KernelState::Active || lifecycle.state() == KernelState::Terminating;
  const bool has_left = (is_running && lifecycle.terminate(true, forever, destructor_timeout)) ||
                        lifecycle.terminate(false, forever, destructor_timeout);
  if (!instance->has_handed_back())
    report_unhandled(*instance,
                     metrics_of(*instance).input_depth + (has_left ? drop_feature_work(*instance) : 0));
  if (has_left) return;
  report("kernel '", instance->name(), (instance->peers() != nullptr ? "', or one that sends to it," : "'"),
         " has not left the card, so it keeps its name and memory until it does");
  no_destructor<Orphans>().add(std::move(instance));
}

// Freeing a kernel enters the driver, so that happens without the mutex.
void reclaim_orphans() {
  for (std::shared_ptr<KernelInstance>& instance : no_destructor<Orphans>().take_all()) {
    if (!instance->lifecycle().terminate(false, std::chrono::seconds(0)))
      no_destructor<Orphans>().add(std::move(instance));
    else if (!instance->has_handed_back())
      report_unhandled(*instance, drop_feature_work(*instance));
  }
}

}  // namespace perch::detail
