// Declares the type-erased send, receive and call that Port and Future use. core/kernel/messaging.cpp defines
// them.
#pragma once

#include <span>

#include "perch/detail/meta/function_ref.hpp"
#include "perch/error.hpp"
#include "perch/timeout.hpp"

namespace perch::detail {

class CallPool;
class KernelInstance;

// How long an operation waits.
struct Wait {
  std::chrono::nanoseconds limit;
  // An untimed wait still fails if it depends on another host thread, and no thread acts within the stall
  // timeout.
  bool gives_up;

  static constexpr Wait never() { return {std::chrono::nanoseconds(-1), false}; }
  static constexpr Wait up_to(Timeout timeout) { return {timeout.duration(), false}; }
  static constexpr Wait untimed() { return {forever, true}; }
  static constexpr Wait of(std::optional<Timeout> timeout) { return timeout ? up_to(*timeout) : untimed(); }
};

inline constexpr std::uint32_t any_block = ~0U;

// The kernel that an operation is for, and one of its blocks or `any_block`.
struct Target {
  KernelInstance* instance;
  std::uint32_t block;
};

// Adjacent ring slots that hold values of one message type.
template <class Byte>
struct Slots {
  Byte* first;
  std::size_t stride;
  std::size_t count;
  std::size_t bytes;  // The size of each value.
  std::uint32_t type;

  [[nodiscard]] std::span<Byte> operator[](std::size_t index) const {
    return {first + index * stride, bytes};
  }
};

// Describes `count` messages of one type and length.
struct BatchDesc {
  std::uint32_t type = 0;
  std::size_t bytes = 0;
  std::size_t count = 1;
};

// Writes messages into the slots. The second argument is the index in the batch of the first one.
using Fill = FunctionRef<void(Slots<std::byte>, std::size_t)>;
// Reads replies from the slots.
using Drain = FunctionRef<void(Slots<const std::byte>)>;

Progress send(Target target, BatchDesc batch, Fill fill, Wait wait);
// `types` has a bit for each message type whose reply the caller can take.
Progress receive(Target target, std::uint64_t types, std::size_t most, Drain drain, Wait wait);
Progress call(Target target, std::uint32_t type, std::span<const std::byte> message, Drain drain, Wait wait);

// Identifies a call that has been queued, and the completion slot that is reserved for its reply.
struct Ticket {
  std::uint64_t message = 0;
  std::uint32_t block = 0;
  std::uint32_t slot = 0;
  std::uint32_t type = 0;
  bool is_stream = false;
  CallPool* pool = nullptr;  // For a ServerCall, the slot is one of this pool's.
};

Status begin_call(Target target, std::uint32_t type, std::span<const std::byte> message, Wait wait,
                  Ticket& ticket);
// These two are for a ServerCall, whose bytes are the message. The library fills in its responder.
Status begin_server_call(Target target, std::uint32_t type, std::span<const std::byte> message,
                         std::chrono::steady_clock::time_point deadline, Wait wait, Ticket& ticket);
Progress server_call(Target target, std::uint32_t type, std::span<const std::byte> message, Drain drain,
                     Wait wait);
// The first throws unless the ticket is for a ServerCall, and the second needs it to be.
void require_cancellable(const KernelInstance& instance, const Ticket& ticket);
void cancel_call(KernelInstance& instance, const Ticket& ticket);

// Frees the slot, unless the call `goes_on_after` the status that this returns.
Progress finish_call(KernelInstance& instance, const Ticket& ticket, Drain drain, Wait wait);
[[nodiscard]] bool is_complete(const KernelInstance& instance, const Ticket& ticket);
void abandon_call(KernelInstance& instance, const Ticket& ticket) noexcept;

// Whether the reply to a call can still arrive after a wait for it has ended with this status.
constexpr bool is_pending(Status status) {
  return status == Status::NoReply || status == Status::Timeout || status == Status::Inactive ||
         status == Status::Deadlock || status == Status::Blocked;
}

constexpr bool goes_on_after(const Ticket& ticket, Status status) {
  return is_pending(status) || (ticket.is_stream && status == Status::Ok);
}

// Returns a message for a status, which names the kernel and its limits. The second throws an Error with
// that.
[[nodiscard]] std::string explain_status(const KernelInstance& instance, Progress why,
                                         BatchDesc refused = {});
[[noreturn]] void throw_status(const KernelInstance& instance, Progress why, BatchDesc refused = {});
// Throws for a handle that is empty or was moved from.
[[noreturn]] void throw_empty(std::string_view what);

}  // namespace perch::detail
