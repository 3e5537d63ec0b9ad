// The steps of a ServerCall on the host. It is queued like a send that has no reply, and its answer comes
// through a slot of the kernel's CallPool.
#pragma once

#include "core/kernel/kernel_waiter.hpp"

namespace perch::detail {

// A call whose deadline passes before it is queued has a ticket, but no slot.
inline constexpr std::uint32_t no_call_slot = ~0U;
[[nodiscard]] inline bool was_never_queued(const Ticket& ticket) { return ticket.slot == no_call_slot; }

// The caller holds the mailbox's `senders`, and has set the ticket's type and block.
Progress enqueue_server_call(KernelInstance& instance, Mailbox& mailbox, std::span<const std::byte> message,
                             Clock::time_point deadline, Ticket& ticket);
// If giving up drops the reply, this waits for the other thread which has paused the kernel.
Progress await_server_call(KernelInstance& instance, const Ticket& ticket, Drain drain, KernelWaiter& waiter,
                           bool drops_reply);
[[nodiscard]] bool has_result(const KernelInstance& instance, const Ticket& ticket);
void abandon_server_call(KernelInstance& instance, const Ticket& ticket) noexcept;

}  // namespace perch::detail
