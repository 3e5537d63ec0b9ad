// Declares Future, through which a caller waits for the reply to an asynchronous call.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "perch/detail/abi/lifecycle.hpp"
#include "perch/detail/meta/handler_traits.hpp"
#include "perch/memory.hpp"

namespace perch {

template <class Handler>
class Port;
class CompletionQueue;
template <class Item>
class ReplyStream;

namespace detail {

template <class Reply>
class Awaiter;

// Runs `operation` with a Drain that copies the reply out, and returns that reply or the status.
template <class Reply, class Operation>
Result<Reply> collect(const Operation& operation) {
  std::optional<Stored<Reply>> reply;
  const Progress progress =
      operation([&](Slots<const std::byte> slots) { reply.emplace(OwnedTraits<Reply>::own(slots[0])); });
  return result_of<Reply>(progress, std::move(reply));
}

template <class Reply>
Reply value_or_throw(const KernelInstance& instance, Result<Reply>&& result, BatchDesc refused = {}) {
  if (!result) throw_status(instance, {result.status(), result.handler_code()}, refused);
  return std::move(result).value();
}

}  // namespace detail

/// A call in flight, from `call_async`. It may outlive its kernel's handle. If it is destroyed first, the
/// message is still handled and the reply is dropped. One thread uses it at a time.
template <class Reply>
class Future {
 public:
  /// Makes a future that is not `valid`. Its `ready`, `get` and `get_for` throw `Status::InvalidState`.
  Future() = default;
  ///@{
  /// A future is move-only. A move leaves its source not `valid`. Destroying it or assigning to it
  /// never waits for the reply.
  Future(const Future&) = delete;
  Future(Future&& other) noexcept { swap(other); }
  Future& operator=(const Future&) = delete;
  Future& operator=(Future&& other) noexcept {
    Future(std::move(other)).swap(*this);
    return *this;
  }
  ~Future() {
    if (valid_) detail::abandon_call(*instance_, ticket_);
  }
  ///@}

  /// Whether there is still a reply, or an error, to get.
  [[nodiscard]] bool valid() const noexcept { return valid_; }
  /// Whether `get` would return or throw at once.
  [[nodiscard]] bool ready() const { return detail::is_complete(instance(), ticket_); }

  /// Waits for the reply, and throws Error if there is none. The future stays valid after `Status::Inactive`,
  /// `Deadlock`, `Blocked` or `Timeout`.
  Reply get() {
    const detail::KernelInstance& callee = instance();
    return detail::value_or_throw(callee, finish(detail::Wait::untimed()));
  }
  /// Waits for a limited time, after which the status is `Timeout` and the future stays valid.
  Result<Reply> get_for(Timeout timeout) { return finish(detail::Wait::up_to(timeout)); }

  /// Ends the call with `Status::Cancelled`, unless a handler has ended it first. `get` tells which. It does
  /// not wait for the kernel, and a handler that has not started never runs. Throws `Status::InvalidState`
  /// unless the handler accepts the message as a ServerCall. It does nothing once the result has been taken.
  void cancel() {
    if (instance_ && !valid_) return detail::require_cancellable(*instance_, ticket_);
    detail::require_cancellable(instance(), ticket_);
    detail::cancel_call(instance(), ticket_);
  }

 private:
  template <class Handler>
  friend class Port;
  friend class CompletionQueue;
  friend class ReplyStream<Reply>;
  friend class detail::Awaiter<Reply>;

  Future(std::shared_ptr<detail::KernelInstance> instance, detail::Ticket ticket)
      : instance_(std::move(instance)), ticket_(ticket), valid_(true) {}

  void swap(Future& other) noexcept {
    std::swap(instance_, other.instance_);
    std::swap(ticket_, other.ticket_);
    std::swap(valid_, other.valid_);
  }

  [[nodiscard]] detail::KernelInstance& instance() const {
    if (!valid_)
      detail::throw_empty(ticket_.is_stream
                              ? "this ReplyStream has no call: its end was received, or it was moved from"
                              : "this Future has no call: its reply was taken, or it was moved from");
    return *instance_;
  }

  // Gives the call to `take`, and keeps it if that throws.
  template <class Take>
  void hand_over(const Take& take) {
    static_cast<void>(instance());
    take(instance_, ticket_);
    instance_.reset();
    valid_ = false;
  }

  Result<Reply> finish(detail::Wait wait) {
    Result<Reply> result = detail::collect<Reply>(
        [&](detail::Drain keep) { return detail::finish_call(instance(), ticket_, keep, wait); });
    valid_ = detail::goes_on_after(ticket_, result.status());
    return result;
  }

  // This is kept after the reply is taken, because dropping the last reference to a kernel can enter the
  // driver, which a timed wait must not do.
  std::shared_ptr<detail::KernelInstance> instance_;
  detail::Ticket ticket_{};
  bool valid_ = false;
};

}  // namespace perch
