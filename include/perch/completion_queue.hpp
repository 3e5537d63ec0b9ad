// Declares CompletionQueue, through which one thread or an event loop waits for many calls and subscriptions.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "perch/detail/abi/completion.hpp"
#include "perch/future.hpp"
#include "perch/reply_stream.hpp"
#include "perch/router.hpp"
#include "perch/wait_policy.hpp"

namespace perch {

/// One result from a CompletionQueue: the end of a call, an item of a stream, or a subscription's message.
class Completion {
 public:
  /// The tag that was given to `CompletionQueue::add`.
  [[nodiscard]] std::uint64_t tag() const noexcept { return record_.tag; }
  /// `Status::Ok`, or why there is no value.
  [[nodiscard]] Status status() const noexcept { return record_.progress.status; }
  /// What the handler passed to `fail`, if the status is `Status::HandlerFailed`.
  [[nodiscard]] std::uint32_t handler_code() const noexcept { return record_.progress.handler_code; }
  /// Whether its call or subscription has now left the queue, and so gives no further completion.
  [[nodiscard]] bool is_last() const noexcept { return record_.is_last; }

  /// A copy of the reply, item or message. A span arrives as a `std::vector`. Throws an Error with this
  /// status if there is no value, and `Status::WrongType` if the value is no `T`.
  template <class T>
  [[nodiscard]] T value() const {
    return detail::OwnedTraits<T>::own(detail::value_of(record_, detail::type_id<T>));
  }

 private:
  friend class CompletionQueue;

  explicit Completion(detail::CompletionRecord&& record) : record_(std::move(record)) {}

  detail::CompletionRecord record_;
};

namespace detail {

// The result of CompletionQueue::wait. It takes any coroutine handle, so it needs no <coroutine>.
template <class Reply>
class Awaiter {
 public:
  Awaiter(const std::shared_ptr<CompletionState>& queue, Future<Reply>&& call)
      : queue_(queue), call_(std::move(call)) {}
  Awaiter(const Awaiter&) = delete;
  Awaiter& operator=(const Awaiter&) = delete;
  ~Awaiter() {
    if (!continuation_.resume) return;
    if (const std::shared_ptr<CompletionState> queue = queue_.lock()) forget(*queue, continuation_);
  }

  [[nodiscard]] bool await_ready() const noexcept { return false; }

  // Another thread may resume and destroy the coroutine as soon as the queue has it.
  template <class Handle>
  void await_suspend(Handle handle) {
    const std::shared_ptr<CompletionState> queue = queue_.lock();
    if (!queue) throw_empty("this CompletionQueue was moved from or destroyed");
    Future<Reply> call = std::move(call_);
    continuation_.resume = [handle] { handle.resume(); };
    call.hand_over([&](const auto& kernel, const Ticket& ticket) {
      add(*queue, {&type_id<Reply>, kernel, ticket}, continuation_);
    });
  }

  [[nodiscard]] Result<Reply> await_resume() const {
    const CompletionRecord& record = continuation_.result;
    std::optional<Stored<Reply>> reply;
    if (record.progress.status == Status::Ok) reply.emplace(OwnedTraits<Reply>::own(record.value.view()));
    return result_of<Reply>(record.progress, std::move(reply));
  }

 private:
  std::weak_ptr<CompletionState> queue_;
  Future<Reply> call_;
  Continuation continuation_;
};

}  // namespace detail

/// Collects the results of calls and subscriptions, from any kernels of any devices, each with the caller's
/// tag. Every member but moving and destruction is safe from several threads. The results of one source come
/// in order, and the sources take turns.
class CompletionQueue {
 public:
  /// Makes an empty queue. The policy is that of `next`, `next_for` and the thread behind `fd`.
  explicit CompletionQueue(WaitPolicy policy = WaitPolicy::Adaptive);
  ///@{
  /// A queue is move-only, and using one that was moved from throws `Status::InvalidState`. Destroying it
  /// drops all that it holds, and never resumes a coroutine that waits in it.
  CompletionQueue(const CompletionQueue&) = delete;
  CompletionQueue(CompletionQueue&&) noexcept = default;
  CompletionQueue& operator=(const CompletionQueue&) = delete;
  CompletionQueue& operator=(CompletionQueue&&) noexcept = default;
  ~CompletionQueue() = default;
  ///@}

  /// Takes over a call, which gives one completion. Throws `Status::InvalidState` unless it is `valid`. Tags
  /// need not be unique.
  template <class Reply>
  void add(Future<Reply>&& call, std::uint64_t tag) const {  // NOLINT(*-rvalue-reference-param-not-moved)
    call.hand_over([&](const auto& kernel, const detail::Ticket& ticket) {
      detail::add(state_.get(), {&detail::type_id<Reply>, kernel, ticket}, tag);
    });
  }
  /// Takes over a stream, which gives a completion for each item. Its last has no value, and its status is
  /// `Status::EndOfStream` or why the call failed.
  template <class Item>
  void add(ReplyStream<Item>&& stream,
           std::uint64_t tag) const {  // NOLINT(*-rvalue-reference-param-not-moved)
    add(std::move(stream.call_), tag);
  }
  /// Shares a subscription, which gives a completion for each message until it is cancelled or its device is
  /// lost. The queue takes a message only when it is asked for one, so a slow reader still holds the
  /// publishers up.
  template <class Message>
  void add(const Subscription<Message>& subscription, std::uint64_t tag) const {
    if (!subscription.listener_) detail::throw_empty("this Subscription was moved from");
    detail::add(state_.get(),
                {.type = &detail::type_id<detail::Owned<Message>>, .subscriber = subscription.listener_},
                tag);
  }

  /// `co_await queue.async_wait(std::move(call))` suspends a coroutine of any library, and gives the call's
  /// `Result`. The thread that is in `next`, `next_for` or `try_next` when the call has ended resumes it.
  template <class Reply>
  [[nodiscard]] detail::Awaiter<Reply> async_wait(Future<Reply>&& call) const {
    return {state_, std::move(call)};
  }

  /// Cancels everything that has this tag, and returns how many that is. Each still gives its last
  /// completion, which for a subscription is `Status::Cancelled`. Throws as `Future::cancel` does.
  std::size_t cancel(std::uint64_t tag) const;  // NOLINT(modernize-use-nodiscard)

  ///@{
  /// Takes the next completion, and resumes on the way the coroutines whose calls have ended. `next` returns
  /// nothing only if the queue is empty, and never gives up on a kernel that is not active. `next_for`
  /// returns nothing when its time is up, or once a coroutine that it has resumed leaves the queue empty.
  /// `try_next` never waits.
  [[nodiscard]] std::optional<Completion> next() const { return take(detail::Wait::untimed()); }
  [[nodiscard]] std::optional<Completion> next_for(Timeout timeout) const {
    return take(detail::Wait::up_to(timeout));
  }
  [[nodiscard]] std::optional<Completion> try_next() const { return take(detail::Wait::never()); }
  ///@}

  /// How many calls and subscriptions have yet to give their last completion, including those of coroutines.
  [[nodiscard]] std::size_t size() const;

  /// A file descriptor for `poll` or `epoll`. It becomes readable when a result is ready, and stays so until
  /// `try_next` has found nothing. The queue owns it, so neither read nor close it. The first call starts a
  /// thread, which polls for the descriptor and runs none of the application's code. Throws
  /// `Status::OutOfMemory` if the process can have no more descriptors or threads.
  [[nodiscard]] int fd() const;

 private:
  [[nodiscard]] std::optional<Completion> take(detail::Wait wait) const;

  std::shared_ptr<detail::CompletionState> state_;
};

}  // namespace perch
