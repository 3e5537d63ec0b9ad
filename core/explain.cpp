// Turns the status of a send, a receive or a call into an Error that says what to do about it.
#include <string>
#include <string_view>

#include "core/actor.hpp"
#include "core/raise.hpp"
#include "core/runtime.hpp"
#include "core/waiter.hpp"

namespace perch::detail {
namespace {

std::string explain(const Actor& actor, Progress why, Consignment refused) {
  const LaunchOptions& options = actor.options();
  const std::uint32_t max_bytes = actor.postal().layout.max_run_bytes;
  const std::string waited = concat(" for ", patience.count(), " s");
  if (actor.station() != nullptr && (why.status == Status::InputFull || why.status == Status::OutputFull)) {
    const Trouble trouble = exchange().trouble(*actor.station(), true, false);
    if (!trouble.cause.empty()) return concat("its queue is full, and ", trouble.cause);
  }
  switch (why.status) {
    case Status::InputFull:
      return concat("its input queue is full, at input_queue_capacity ", options.input_queue_capacity,
                    ", and it has not been active", waited, "; activate it, or use send_for");
    case Status::OutputFull:
      return concat("its output queue is full, at output_queue_capacity ", options.output_queue_capacity,
                    ", and no reply was taken", waited,
                    "; receive replies and get futures, or raise the capacity");
    case Status::Inactive: return concat("it has not been active", waited, "; activate it first");
    case Status::Terminated: return "it was terminated, so it takes no messages and sends no more replies";
    case Status::HandlerFailed: return concat("its handler failed the message with code ", why.handler_code);
    case Status::MessageTooLarge:
      return concat("the message has ", refused.bytes, " bytes, but max_message_size is ", max_bytes,
                    "; split it, or raise that to at most ", wire::max_message_bytes);
    case Status::ReplyTooLarge:
      return concat("its handler returned a run longer than max_message_size, which is ", max_bytes,
                    " bytes");
    case Status::WrongType:
      return "its next reply has another type, and stays queued; receive that type, or receive() a variant";
    case Status::NoRoute:
    case Status::TooManySends:
      return concat("a handler could not forward the message: its send got ", why.status);
    case Status::InvalidState:
      return "its handler forwarded a message whose reply is owed to the output queue, or is longer than 64 "
             "bytes; use call or call_async";
    case Status::Deadlock:
    case Status::Blocked: {
      const Trouble trouble = exchange().trouble(*actor.station(), true, true);
      return trouble.cause.empty() ? "other kernels held it up, but no longer do" : trouble.cause;
    }
    case Status::Timeout: {
      if (actor.station() == nullptr) break;
      const Trouble trouble = exchange().trouble(*actor.station(), false, true);
      if (trouble.status == Status::Timeout) return trouble.cause;
      break;
    }
    default: break;
  }
  if (actor.state() != KernelState::Failed) return std::string(to_string(why.status));
  const std::string_view cause = actor.failure().what();
  return concat("it has failed: ", cause.substr(cause.find(' ') + 1));
}

}  // namespace

void throw_status(const Actor& actor, Progress why, Consignment refused) {
  std::string message = concat("perch: kernel '", actor.name(), "': ", explain(actor, why, refused));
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
