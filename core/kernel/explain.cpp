// Turns the status of a send, a receive or a call into an Error that says what to do about it.

#include "core/kernel/instance.hpp"

namespace perch::detail {
namespace {

constexpr std::string_view cannot_forward = "its handler, or one further on, could not forward the message: ";

std::string explain(const KernelInstance& instance, Progress why, BatchDesc refused) {
  const LaunchOptions& options = instance.options();
  const std::uint32_t max_bytes = instance.mailbox_config().layout.max_span_bytes;
  const std::string waited =
      concat(" for ", std::chrono::duration<double>(options.stall_timeout).count(), " s");
  const bool is_full = why.status == Status::InputFull || why.status == Status::OutputFull;
  if (instance.is_yielded() && (why.status == Status::InputFull || why.status == Status::Inactive)) {
    return concat(is_full ? "its input queue is full, and " : "", "a YieldGuard has kept it off the GPU",
                  waited, "; end the guard first, or raise stall_timeout");
  }
  if (instance.peers() != nullptr && is_full) {
    const bool for_call = why.status == Status::OutputFull && instance.has_open_call();
    const Diagnosis diagnosis = instance.peers()->diagnose(true, for_call);
    if (!diagnosis.cause.empty()) return concat("its queue is full, and ", diagnosis.cause);
  }
  switch (why.status) {
    case Status::InputFull:
      return concat("its input queue is full, at input_queue_capacity ", options.input_queue_capacity,
                    ", and it has not been active", waited, "; activate it, or raise stall_timeout");
    case Status::OutputFull:
      return concat(
          "its output queue is full, at output_queue_capacity ", options.output_queue_capacity,
          ", and no reply was taken", waited,
          "; receive replies and get futures, or raise the capacity or stall_timeout",
          instance.call_pools().empty() ? "" : "; a ServerCall also counts until its responder has ended it");
    case Status::Inactive:
      return concat("it has not been active", waited, "; activate it first, or raise stall_timeout");
    case Status::Terminated:
      return instance.state() < KernelState::Terminating
                 ? "it forwarded the call, and a kernel further on was terminated before it could reply"
                 : "it was terminated, so it takes no messages and sends no more replies";
    case Status::HandlerFailed:
      return concat("its handler failed the message with code ", why.handler_code,
                    instance.peers() != nullptr ? ", or forwarded it to a kernel that did" : "");
    case Status::MessageTooLarge:
      if (instance.peers() != nullptr && refused.bytes <= max_bytes) {
        return concat(cannot_forward,
                      "its span is longer than the next kernel's max_message_size; "
                      "give every kernel of the chain the same");
      }
      return concat("the message has ", refused.bytes, " bytes, but max_message_size is ", max_bytes,
                    "; split it, or raise that to at most ", wire::max_message_bytes);
    case Status::ReplyTooLarge:
      return concat(instance.peers() == nullptr
                        ? ""
                        : "either it forwarded the call, and some kernel's max_message_size exceeds that of "
                          "the kernel before it, so give every kernel of the chain the same; or ",
                    "its handler returned a span longer than max_message_size, which is ", max_bytes,
                    " bytes");
    case Status::WrongType:
      return "its next reply has another type, and stays queued; receive that type, or receive() a variant";
    case Status::NoRoute:
      return concat(cannot_forward,
                    "its send got NoRoute; set the address, call Router::route for each hop, "
                    "and keep the kernels alive");
    case Status::InvalidArgument:
      if (!instance.descriptor().has_jobs || instance.state() == KernelState::Failed) break;
      return "the job has no item left, and a join that it opened is still open; check each join's count";
    case Status::TooManySends:
      if (instance.descriptor().has_jobs)
        return "an item of the job made more than MaxSpawns calls of spawn, join and arrive, and ignored the "
               "refusal; raise MaxSpawns";
      return concat(cannot_forward,
                    "its send got TooManySends; MaxSends counts the sends of all its threads, so send from "
                    "the leader only, or raise it");
    case Status::InvalidState:
      return "its handler forwarded a send, whose reply must go to the output queue; use call or call_async";
    case Status::Cancelled: return "the call was cancelled";
    case Status::DeadlineExceeded: return "the call had not ended by its deadline";
    case Status::Deadlock:
    case Status::Blocked: {
      const Diagnosis diagnosis = instance.peers()->diagnose(true, true);
      // Other traffic can hide the cause for a moment, so the one that ended the wait is kept.
      return diagnosis.cause.empty() ? instance.peers()->last_blockage() : diagnosis.cause;
    }
    case Status::Timeout: {
      if (instance.peers() == nullptr) break;
      const Diagnosis diagnosis = instance.peers()->diagnose(false, true);
      if (diagnosis.status == Status::Timeout) return diagnosis.cause;
      break;
    }
    default: break;
  }
  if (instance.state() != KernelState::Failed) return std::string(to_string(why.status));
  const std::string_view cause = instance.failure().what();
  return concat("it has failed: ", cause.substr(cause.find(' ') + 1));
}

}  // namespace

std::string explain_status(const KernelInstance& instance, Progress why, BatchDesc refused) {
  return concat("kernel '", instance.name(), "': ", explain(instance, why, refused));
}

void throw_status(const KernelInstance& instance, Progress why, BatchDesc refused) {
  std::string message = "perch: " + explain_status(instance, why, refused);
  if (refused.count > 1)
    message += concat(" (the first ", why.count, " of ", refused.count, " messages were queued)");
  throw Error(why.status, message, why.handler_code);
}

void throw_missing_value(Progress why) {
  throw Error(why.status, concat("perch: this Result holds no reply: its status is ", why.status),
              why.handler_code);
}

void throw_empty(std::string_view what) { raise(Status::InvalidState, what); }

}  // namespace perch::detail
