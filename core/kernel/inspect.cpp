// Implements the operations of a Kernel handle that only read: its state, metrics, idleness and handler
// objects.

#include "core/kernel/earlier_work.hpp"
#include "core/kernel/kernel_waiter.hpp"

namespace perch::detail {

KernelState state_of(const KernelInstance& instance) {
  require_not_forked();
  return instance.state();
}

Metrics metrics_of(const KernelInstance& instance) {
  require_not_forked();
  Metrics metrics;
  std::uint64_t ticks_away = 0;
  for (const auto& mailbox : instance.mailboxes()) {
    metrics.handled += mailbox->handled();
    metrics.sent += mailbox->sent();
    metrics.received += mailbox->taken();
    metrics.output_depth += mailbox->unread();
    metrics.overruns += mailbox->read(&wire::BlockStatus::overruns);
    metrics.failed += mailbox->read(&wire::BlockStatus::failures);
    if (const std::uint64_t code = mailbox->read(&wire::BlockStatus::last_handler_code); narrow(code) != 0)
      metrics.last_handler_code = narrow(code);
    ticks_away = std::max(ticks_away, mailbox->read(&wire::BlockStatus::ticks_away));
  }
  metrics.input_depth = metrics.sent - metrics.handled;
  metrics.input_stalls = instance.counters().input_stalls;
  metrics.output_stalls = instance.counters().output_stalls;
  metrics.time_away = instance.runtime().from_ticks(ticks_away);
  for (const auto& feature : instance.features()) feature->add_metrics(metrics);
  metrics.queue_bytes = instance.mailboxes().size() * instance.mailbox(0).bytes();
  for (const BorrowedCallPool& pool : instance.call_pools()) metrics.queue_bytes += pool ? pool->bytes() : 0;
  instance.runtime().residency().add_metrics(instance, metrics);
  return metrics;
}

void wait_idle(KernelInstance& instance, Wait wait) {
  require_not_forked();
  const std::function<bool()> is_finished =
      instance.peers() != nullptr ? instance.peers()->watch_earlier_work()
                                  : [work = EarlierWork(instance)]() mutable { return work.is_finished(); };
  for (KernelWaiter waiter(instance, wait); !is_finished() && !instance.has_ended();) {
    if (!waiter.pause(instance.is_paused() ? Awaited::Activation : Awaited::Kernel)) {
      if (waiter.is_untimed()) throw_status(instance, {Status::Inactive});
      raise(Status::Timeout, "kernel '", instance.name(), "' is not idle after the time given to wait_idle");
    }
    if (const Status blocked = waiter.diagnose(false); blocked != Status::Ok)
      throw_status(instance, {blocked});
  }
  if (instance.state() == KernelState::Failed || (instance.has_ended() && instance.has_work()))
    instance.lifecycle().require_live();
  for (const auto& feature : instance.features()) feature->require_no_dropped_work();
}

void read_states(KernelInstance& instance, std::size_t first, std::size_t count,
                 FunctionRef<void(std::span<const std::byte>)> each) {
  require_not_forked();
  const KernelState state = instance.state();
  // A kernel whose pool was exhausted has saved its state, so it can be spawned again from it.
  if (state == KernelState::Failed && instance.failure().code() != Status::PoolExhausted)
    throw_status(instance, {instance.failure().code()});
  if (state == KernelState::Active || instance.runtime().residency().is_resident(instance) ||
      state == KernelState::Terminating) {
    raise(Status::InvalidState, "kernel '", instance.name(), "' is ", state,
          " and its state is on the GPU; deactivate or terminate it first");
  }
  instance.read_states(first, count, each);
}

std::uint32_t checked_block(const KernelInstance& instance, std::size_t block) {
  if (block >= instance.options().grid_size) {
    raise(Status::InvalidArgument, "kernel '", instance.name(), "': the block is ", block,
          ", but must be from 0 to ", instance.options().grid_size - 1);
  }
  return static_cast<std::uint32_t>(block);
}

std::uint32_t checked_port(const KernelInstance& instance, std::size_t block) {
  if (checked_block(instance, block) >= instance.mailboxes().size()) {
    raise(Status::InvalidArgument, "kernel '", instance.name(), "': the block is ", block,
          ", but at grid scope every message goes to all blocks; send to the kernel itself");
  }
  return static_cast<std::uint32_t>(block);
}

const std::string& name_of(const KernelInstance& instance) { return instance.name(); }
const LaunchOptions& options_of(const KernelInstance& instance) { return instance.options(); }
std::shared_ptr<KernelInstance> share(KernelInstance& instance) { return instance.shared_from_this(); }

}  // namespace perch::detail
