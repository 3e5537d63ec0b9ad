// Queues, waits for, cancels and abandons ServerCalls.
#include "core/kernel/server_calls.hpp"

namespace perch::detail {
namespace {

// This takes no lock unless the kernel has ended, in which case it also stops the call.
bool may_have_result(const KernelInstance& instance, const Ticket& ticket) {
  if (instance.has_ended()) {
    const bool is_lost = instance.runtime().residency().has_lost_device();
    ticket.pool->stop(ticket.slot, instance.ended_status());
    // Another kernel may have been ending the call.
    if (is_lost) ticket.pool->stop(ticket.slot, Status::DeviceLost);
  }
  return ticket.pool->may_have_result(ticket.slot);
}

}  // namespace

Progress enqueue_server_call(KernelInstance& instance, Mailbox& mailbox, std::span<const std::byte> message,
                             Clock::time_point deadline, Ticket& ticket) {
  CallPool& pool = *instance.call_pools()[ticket.type];
  ticket.pool = &pool;
  ticket.is_stream = pool.config().is_stream;
  if (deadline != Clock::time_point::max() && Clock::now() >= deadline) {
    ticket.slot = no_call_slot;
    return {};
  }
  wire::CallHandle handle;
  if (const Progress opened = pool.open(deadline, ticket.slot, handle); opened.status != Status::Ok)
    return opened;
  const auto fill = [&](Slots<std::byte> slots, std::size_t) {
    std::ranges::copy(message, slots.first);
    std::memcpy(slots.first, &handle, sizeof handle);
  };
  const Progress progress = mailbox.enqueue({ticket.type, message.size()}, 0, fill);
  if (progress.status != Status::Ok) pool.undo_open(ticket.slot);
  return progress;
}

Progress await_server_call(KernelInstance& instance, const Ticket& ticket, Drain drain, KernelWaiter& waiter,
                           bool drops_reply) {
  if (was_never_queued(ticket)) return {Status::DeadlineExceeded};
  for (StallTimer holder_stall;;) {
    if (may_have_result(instance, ticket)) {
      if (const Progress progress = ticket.pool->take(ticket.slot, drain); progress.status != Status::NoReply)
        return progress;
    }
    if (waiter.spin(4)) continue;
    const std::uint32_t holder = ticket.pool->holder(ticket.slot);
    const bool needs_activation = !drops_reply && holder == 0 && instance.is_paused();
    if (!waiter.pause(needs_activation ? Awaited::Activation : Awaited::Kernel)) return {waiter.why_over()};
    const Status blocked = waiter.diagnose_server_call(holder, holder_stall, drops_reply);
    if (blocked != Status::Ok) return {blocked};
  }
}

bool has_result(const KernelInstance& instance, const Ticket& ticket) {
  return was_never_queued(ticket) ||
         (may_have_result(instance, ticket) && ticket.pool->has_result(ticket.slot));
}

void abandon_server_call(KernelInstance& instance, const Ticket& ticket) noexcept {
  // A future of static lifetime can outlast the mapping of the pool's memory.
  if (was_never_queued(ticket) || (instance.has_ended() && !CleanupGuard(instance.runtime()))) return;
  if (ticket.is_stream) instance.mailbox(ticket.block).withdraw_packet();
  ticket.pool->abandon(ticket.slot);
}

void require_cancellable(const KernelInstance& instance, const Ticket& ticket) {
  require_not_forked();
  if (ticket.pool != nullptr) return;
  raise(Status::InvalidState, "kernel '", instance.name(), "': a call of ",
        instance.descriptor().type_ids[ticket.type].message->name,
        " cannot be cancelled; have the handler accept it as a perch::ServerCall",
        instance.descriptor().entry_bytes > 0 ? ", or start the work as a perch::JobCall" : "");
}

// A block does not ask whether the doorbell's packet was cancelled, so that is withdrawn first.
void cancel_call(KernelInstance& instance, const Ticket& ticket) {
  if (was_never_queued(ticket)) return;
  instance.mailbox(ticket.block).withdraw_packet();
  ticket.pool->stop(ticket.slot, instance.has_ended() ? instance.ended_status() : Status::Cancelled);
}

}  // namespace perch::detail
