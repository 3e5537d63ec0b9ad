// Declares ReplyStream, through which a caller reads the items that a handler emits.
#pragma once

#include <optional>
#include <utility>

#include "perch/future.hpp"
#include "perch/server_call.hpp"

namespace perch {

/// A call in flight that has many replies, from `call_async` to a handler that accepts a
/// `ServerCall<Message, ReplyStream<Item>>`. It is move-only, and may outlive its kernel's handle. Destroying
/// it or assigning to it frees the producer, which gets `Status::Cancelled`. One thread uses it at a time.
template <class Item>
class ReplyStream {
 public:
  /// Makes a stream that is not `valid`. Its other members throw `Status::InvalidState`.
  ReplyStream() = default;

  /// Whether there is still an item, the end or an error to receive.
  [[nodiscard]] bool valid() const noexcept { return call_.valid(); }

  /// Waits for the next item, and returns nothing at the end of the stream. Throws Error if the call has
  /// ended in any other way. It stays valid after the same errors as a Future does.
  [[nodiscard]] std::optional<Item> receive() {
    const detail::KernelInstance& callee = call_.instance();
    Result<Item> item = call_.finish(detail::Wait::untimed());
    if (item.status() == Status::EndOfStream) return std::nullopt;
    return detail::value_or_throw(callee, std::move(item));
  }
  ///@{
  /// Takes the next item. If none comes in time, the status is `Timeout`, or `NoReply` from the `try_` form.
  /// After the last item it is `EndOfStream`, or why the call failed.
  Result<Item> receive_for(Timeout timeout) { return call_.finish(detail::Wait::up_to(timeout)); }
  Result<Item> try_receive() { return call_.finish(detail::Wait::never()); }
  ///@}

  /// Cancels the call as `Future::cancel` does. If that is in time, the unread items are dropped.
  void cancel() { call_.cancel(); }

 private:
  template <class Handler>
  friend class Port;
  friend class CompletionQueue;

  ReplyStream(std::shared_ptr<detail::KernelInstance> instance, detail::Ticket ticket)
      : call_(std::move(instance), ticket) {}

  Future<Item> call_;
};

}  // namespace perch
