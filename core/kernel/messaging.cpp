// Implements send, receive and call. Each picks a block's mailbox, and waits if there is no space or no
// reply.

#include "core/kernel/kernel_waiter.hpp"
#include "core/kernel/server_calls.hpp"

namespace perch::detail {
namespace {

// The blocks that an operation may use, in the order that it tries them.
class BlockCursor {
 public:
  BlockCursor(Target target, std::atomic<std::uint32_t>& cursor)
      : blocks_(static_cast<std::uint32_t>(target.instance->mailboxes().size())),
        count_(target.block == any_block ? blocks_ : 1),
        first_(target.block != any_block ? target.block
               : blocks_ == 1            ? 0
                                         : cursor.fetch_add(1, std::memory_order::relaxed) % blocks_) {}

  [[nodiscard]] std::uint32_t count() const { return count_; }
  [[nodiscard]] std::uint32_t operator[](std::uint32_t index) const {
    return first_ + index < blocks_ ? first_ + index : first_ + index - blocks_;
  }

 private:
  std::uint32_t blocks_;
  std::uint32_t count_;
  std::uint32_t first_;
};

// Tries each allowed block until one accepts the message. `write` is called with that block's lock held.
template <class Write>
Progress try_enqueue(Target target, bool may_launch, const Write& write) {
  KernelInstance& instance = *target.instance;
  const BlockCursor blocks(target, instance.counters().next_to_send);
  Progress refusal{Status::OutputFull};
  for (std::uint32_t index = 0; index < blocks.count(); ++index) {
    // The check before the lock keeps late senders from delaying a termination. The check after it is the
    // handshake that instance.hpp describes.
    if (instance.state() >= KernelState::Terminating) return {instance.ended_status()};
    Mailbox& mailbox = instance.mailbox(blocks[index]);
    mailbox.prefetch_doorbell();
    std::unique_lock lock(mailbox.senders);
    if (instance.state() >= KernelState::Terminating) return {instance.ended_status()};
    const Progress progress = write(mailbox, blocks[index]);
    lock.unlock();
    if (progress.status == Status::Ok) {
      instance.wake_if_parked(may_launch);
      return progress;
    }
    // A full input queue drains by itself, so it is the better reason to report.
    if (progress.status == Status::InputFull) refusal.status = Status::InputFull;
    refusal.count += progress.count;
  }
  return refusal;
}

// A call either returns a Future, or waits for its reply.
enum class Operation : std::uint8_t { Send, AsyncCall, Call };

// Whether space for replies depends on a receiver, and not on a kernel that has yet to reply.
bool awaits_receiver(Target target, bool for_call) {
  const auto all = target.instance->mailboxes();
  return std::ranges::all_of(
      target.block == any_block ? all : all.subspan(target.block, 1), [&](const auto& mailbox) {
        return for_call ? !mailbox->has_open_call() : mailbox->may_have_reply() || !mailbox->has_work();
      });
}

// Retries for as long as the queues are full. It never spins, because each try takes a lock that others need.
// A call that was refused reports only the full queue, so any other status means that it was accepted.
template <class Write>
Progress enqueue_or_wait(Target target, KernelWaiter& waiter, Operation operation, const Write& write) {
  KernelInstance& instance = *target.instance;
  // A launch enters the driver, which only a caller that would wait for it anyway may do.
  const bool may_launch = operation == Operation::Call && waiter.is_untimed();
  Progress progress = try_enqueue(target, may_launch, write);
  const auto is_full = [&] {
    return progress.status == Status::InputFull || progress.status == Status::OutputFull;
  };
  if (is_full())
    ++(progress.status == Status::InputFull ? instance.counters().input_stalls
                                            : instance.counters().output_stalls);
  while (is_full()) {
    const bool for_call = operation != Operation::Send;
    const bool lacks_output = progress.status == Status::OutputFull;
    const Awaited awaited = lacks_output && awaits_receiver(target, for_call) ? Awaited::Receiver
                            : instance.is_paused()                            ? Awaited::Activation
                                                                              : Awaited::Kernel;
    if (!waiter.pause(awaited)) break;
    if (const Status blocked = waiter.diagnose(for_call && lacks_output); blocked != Status::Ok)
      return {for_call ? progress.status : blocked};
    const std::size_t freed = progress.count;
    progress = try_enqueue(target, may_launch, write);
    if (progress.count != freed) waiter.progressed();
  }
  return progress;
}

// Repeats `poll` until it returns something other than NoReply. `needs_activation` tells whether the reply
// waits for a host thread to let the kernel run.
template <class Poll, class NeedsActivation>
Progress await_reply(KernelInstance& instance, KernelWaiter& waiter, std::uint32_t mailboxes,
                     Operation operation, const Poll& poll, const NeedsActivation& needs_activation) {
  for (;;) {
    if (const Progress progress = poll(); progress.status != Status::NoReply) return progress;
    if (waiter.spin(mailboxes)) continue;
    if (instance.has_ended()) {
      // The kernel may have replied just before it ended.
      const Progress progress = poll();
      return progress.status != Status::NoReply ? progress : Progress{instance.ended_status()};
    }
    if (!waiter.pause(needs_activation() ? Awaited::Activation : Awaited::Kernel)) return {waiter.why_over()};
    const Status blocked = waiter.diagnose(operation != Operation::Send, operation == Operation::Call);
    if (blocked != Status::Ok) return {blocked};
  }
}

Status start_call(Target target, std::span<const std::byte> message, KernelWaiter& waiter,
                  Operation operation, Ticket& ticket) {
  if (message.size() > target.instance->mailbox_config().layout.max_span_bytes)
    return Status::MessageTooLarge;
  const auto write = [&](Mailbox& mailbox, std::uint32_t block) {
    ticket.block = block;
    return mailbox.enqueue_call(message, ticket);
  };
  return enqueue_or_wait(target, waiter, operation, write).status;
}

Status start_server_call(Target target, std::span<const std::byte> message, Clock::time_point deadline,
                         KernelWaiter& waiter, Operation operation, Ticket& ticket) {
  const auto write = [&](Mailbox& mailbox, std::uint32_t block) {
    ticket.block = block;
    return enqueue_server_call(*target.instance, mailbox, message, deadline, ticket);
  };
  const Status status = enqueue_or_wait(target, waiter, operation, write).status;
  if (status == Status::Ok && !was_never_queued(ticket)) watch_deadline(deadline);
  return status;
}

// core/residency/profiler_replay.hpp says why this is needed.
[[gnu::noinline]] Progress collect_locked(Mailbox& mailbox, const Ticket& ticket, Drain drain) {
  const std::unique_lock lock(mailbox.receivers, std::try_to_lock);
  return lock ? mailbox.collect(ticket, drain) : Progress{Status::NoReply};
}

// A timed call queues its message under a YieldGuard, since it may time out with the message queued anyway.
bool must_hold_back(const KernelInstance& instance, const KernelWaiter& waiter) {
  return is_inactive(instance.state()) || (waiter.is_untimed() && instance.is_yielded());
}

// Returns false if the wait is over before the kernel may run.
[[gnu::noinline]] bool await_activation(const KernelInstance& instance, KernelWaiter& waiter) {
  const auto pause = [&] { return waiter.pause(Awaited::Activation); };
  while (must_hold_back(instance, waiter)) {
    if (!(instance.is_yielded() ? instance.runtime().residency().pause_for_yield(pause) : pause()))
      return false;
  }
  return true;
}

// Giving up drops the reply to a Call, so that waits for the other thread which has paused the kernel.
Progress await_completion(KernelInstance& instance, const Ticket& ticket, Drain drain, KernelWaiter& waiter,
                          Operation operation) {
  Mailbox& mailbox = instance.mailbox(ticket.block);
  const bool needs_lock = completions_need_lock(instance.runtime().properties());
  const auto poll = [&] {
    return needs_lock ? collect_locked(mailbox, ticket, drain) : mailbox.collect(ticket, drain);
  };
  // A kernel that has no work has forwarded the call, and need not run again for its reply.
  const auto needs_activation = [&] {
    return operation != Operation::Call && instance.is_paused() && instance.has_work();
  };
  return await_reply(instance, waiter, 1, operation, poll, needs_activation);
}

}  // namespace

Progress send(Target target, BatchDesc batch, Fill fill, Wait wait) {
  require_not_forked();
  KernelInstance& instance = *target.instance;
  if (batch.bytes > instance.mailbox_config().layout.max_span_bytes) return {Status::MessageTooLarge};
  // A batch for any block is distributed round-robin, in equal chunks.
  const std::size_t blocks = target.block == any_block ? instance.mailboxes().size() : 1;
  const std::size_t chunk = blocks == 1 ? batch.count : (batch.count + blocks - 1) / blocks;
  KernelWaiter waiter(instance, wait);
  std::size_t done = 0;
  const auto write = [&](Mailbox& mailbox, std::uint32_t /*block*/) {
    return mailbox.enqueue({batch.type, batch.bytes, std::min(chunk, batch.count - done)}, done, fill);
  };
  while (done < batch.count) {
    const Progress progress = enqueue_or_wait(target, waiter, Operation::Send, write);
    if (progress.status != Status::Ok) return {progress.status, 0, done};
    done += progress.count;
    waiter.progressed();
  }
  return {Status::Ok, 0, done};
}

Progress receive(Target target, std::uint64_t types, std::size_t most, Drain drain, Wait wait) {
  require_not_forked();
  if (most == 0) return {};
  KernelInstance& instance = *target.instance;
  const BlockCursor blocks(target, instance.counters().next_to_receive);
  const auto poll = [&] {
    Progress total{Status::NoReply};
    for (std::uint32_t index = 0; index < blocks.count() && total.count < most; ++index) {
      Mailbox& mailbox = instance.mailbox(blocks[index]);
      if (!mailbox.may_have_reply()) continue;
      const std::scoped_lock lock(mailbox.receivers);
      while (total.count < most) {
        const Progress progress = mailbox.take(types, most - total.count, total.count == 0, drain);
        if (progress.status == Status::WrongType) total.status = Status::WrongType;
        if (progress.status == Status::WrongType || progress.status == Status::NoReply) break;
        if (progress.status != Status::Ok) return progress;
        total.count += progress.count;
      }
    }
    if (total.count > 0) total.status = Status::Ok;
    return total;
  };
  const auto needs_activation = [&] {
    if (!instance.is_paused()) return false;
    for (std::uint32_t index = 0; index < blocks.count(); ++index) {
      if (instance.mailbox(blocks[index]).pending_replies() > 0) return true;
    }
    return false;
  };
  KernelWaiter waiter(instance, wait);
  return await_reply(instance, waiter, blocks.count(), Operation::Send, poll, needs_activation);
}

[[gnu::flatten]] Progress call(Target target, std::uint32_t type, std::span<const std::byte> message,
                               Drain drain, Wait wait) {
  KernelInstance& instance = *target.instance;
  // If the block is already known, the prefetch can start here.
  if (instance.mailboxes().size() == 1) instance.mailbox(0).prefetch_doorbell();
  require_not_forked();
  KernelWaiter waiter(instance, wait);
  // Giving up after the message is queued would drop its reply, so a call waits for activation first.
  if (must_hold_back(instance, waiter) && !await_activation(instance, waiter)) return {Status::Inactive};
  Ticket ticket{.type = type};
  if (const Status status = start_call(target, message, waiter, Operation::Call, ticket);
      status != Status::Ok)
    return {status};
  waiter.progressed();
  try {
    Progress progress = await_completion(instance, ticket, drain, waiter, Operation::Call);
    if (is_pending(progress.status)) {
      abandon_call(instance, ticket);
      if (progress.status != Status::Deadlock && progress.status != Status::Blocked)
        progress.status = Status::Timeout;
    }
    return progress;
  } catch (...) {
    abandon_call(instance, ticket);
    throw;
  }
}

Status begin_call(Target target, std::uint32_t type, std::span<const std::byte> message, Wait wait,
                  Ticket& ticket) {
  require_not_forked();
  KernelWaiter waiter(*target.instance, wait);
  ticket.type = type;
  return start_call(target, message, waiter, Operation::AsyncCall, ticket);
}

Status begin_server_call(Target target, std::uint32_t type, std::span<const std::byte> message,
                         Clock::time_point deadline, Wait wait, Ticket& ticket) {
  require_not_forked();
  KernelWaiter waiter(*target.instance, wait);
  ticket.type = type;
  return start_server_call(target, message, deadline, waiter, Operation::AsyncCall, ticket);
}

Progress server_call(Target target, std::uint32_t type, std::span<const std::byte> message, Drain drain,
                     Wait wait) {
  require_not_forked();
  KernelInstance& instance = *target.instance;
  KernelWaiter waiter(instance, wait);
  if (!await_activation(instance, waiter)) return {Status::Inactive};
  Ticket ticket{.type = type};
  const Status status =
      start_server_call(target, message, Clock::time_point::max(), waiter, Operation::Call, ticket);
  if (status != Status::Ok) return {status};
  waiter.progressed();
  try {
    const Progress progress = await_server_call(instance, ticket, drain, waiter, true);
    if (!is_pending(progress.status)) return progress;
    abandon_call(instance, ticket);
    return progress;
  } catch (...) {
    abandon_call(instance, ticket);
    throw;
  }
}

Progress finish_call(KernelInstance& instance, const Ticket& ticket, Drain drain, Wait wait) {
  require_not_forked();
  KernelWaiter waiter(instance, wait);
  if (ticket.pool != nullptr) return await_server_call(instance, ticket, drain, waiter, false);
  return await_completion(instance, ticket, drain, waiter, Operation::AsyncCall);
}

bool is_complete(const KernelInstance& instance, const Ticket& ticket) {
  require_not_forked();
  if (ticket.pool != nullptr) return has_result(instance, ticket);
  return instance.mailbox(ticket.block).is_complete(ticket.slot) || instance.has_ended();
}

void abandon_call(KernelInstance& instance, const Ticket& ticket) noexcept {
  if (is_forked_child) return;
  if (ticket.pool != nullptr) return abandon_server_call(instance, ticket);
  instance.mailbox(ticket.block).abandon(ticket.slot);
}

}  // namespace perch::detail
