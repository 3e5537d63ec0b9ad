// Declares Port, through which the host sends to a kernel, receives from it and calls it.
#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <new>
#include <optional>
#include <span>
#include <utility>

#include "perch/future.hpp"
#include "perch/reply_stream.hpp"

namespace perch {

template <class Handler>
class Kernel;

namespace detail {
struct K2kHandle;

template <class Range>
concept Indexable = std::ranges::random_access_range<const Range> && std::ranges::sized_range<const Range>;

template <class Reply>
using CallInFlight = std::conditional_t<ItemOf<Reply>::is_stream, Reply, Future<Reply>>;
}  // namespace detail

/// The messaging half of a kernel's handle, for all of its blocks or, from `Kernel::block`, for one. It is
/// safe to share between threads, and must not outlive the Kernel.
///
/// Most operations have three forms. The plain one waits, and throws Error. If it needs another host thread
/// to act, such as by receiving or activating, it gives up after `LaunchOptions::stall_timeout` with no
/// progress. The `_for` one waits for a limited time, and the `try_` one not at all; both return a status. A
/// message that was refused was not queued.
template <class Handler>
class Port {
  using Traits = detail::HandlerTraits<Handler>;
  using Wait = detail::Wait;

  template <class Message>
  static constexpr std::uint32_t type_of = Traits::template index_of<Message>();
  template <class Message>
  using Accepted = typename Traits::template Message<type_of<Message>>;
  template <class Message>
  static constexpr bool is_server_call = detail::is_server_call<Accepted<Message>>;

 public:
  /// The reply to a message of this type. A span arrives as a `std::vector`. For a ServerCall it is the
  /// one that that declares.
  template <class Message>
  using ReplyTo = typename detail::AnswerTo<Handler, Accepted<Message>>::type;
  /// The handler's one reply type, or a `std::variant` if it has several.
  using Reply = typename Traits::AnyReply;

  ///@{
  /// A port does not own its kernel, so it cannot be made from a handle that is about to go.
  Port(Kernel<Handler>&&) = delete;
  Port& operator=(Kernel<Handler>&&) = delete;
  ///@}

  ///@{
  /// Queues a message: an accepted type, or a contiguous range for a span. Its reply, if any, goes to
  /// `receive`. If no room comes in time, the status is `InputFull` or `OutputFull`.
  template <class Message>
  void send(const Message& message) const {
    require({send_one(message, Wait::untimed())}, batch_of(message));
  }
  template <class Message>
  [[nodiscard]] Status send_for(const Message& message, Timeout timeout) const {
    return send_one(message, Wait::up_to(timeout));
  }
  template <class Message>
  [[nodiscard]] Status try_send(const Message& message) const {
    return send_one(message, Wait::never());
  }
  ///@}

  ///@{
  /// Queues each element of a range as a message of its own, in order, far faster than one by one.
  /// Where it stops short, the first `count` were queued. A view that computes its elements writes them
  /// straight into the queue; as with `send_in_place`, it must not use this kernel.
  template <detail::Indexable Batch>
  void send_batch(const Batch& batch) const {
    require(send_each(batch, Wait::untimed()), {0, 0, std::ranges::size(batch)});
  }
  template <detail::Indexable Batch>
  Progress send_batch_for(const Batch& batch, Timeout timeout) const {
    return send_each(batch, Wait::up_to(timeout));
  }
  template <detail::Indexable Batch>
  Progress try_send_batch(const Batch& batch) const {
    return send_each(batch, Wait::never());
  }
  ///@}

  ///@{
  /// Queues a span of `length` elements, which `write(std::span<T>)` writes straight into the queue. Other
  /// senders to that block wait meanwhile, so `write` must not use this kernel. If it throws, nothing is
  /// sent.
  template <class T, std::invocable<std::span<T>> Write>
  void send_in_place(std::size_t length, Write write) const {
    require({send_written<T>(length, write, Wait::untimed())}, span_of<T>(length));
  }
  template <class T, std::invocable<std::span<T>> Write>
  [[nodiscard]] Status send_in_place_for(std::size_t length, Write write, Timeout timeout) const {
    return send_written<T>(length, write, Wait::up_to(timeout));
  }
  template <class T, std::invocable<std::span<T>> Write>
  [[nodiscard]] Status try_send_in_place(std::size_t length, Write write) const {
    return send_written<T>(length, write, Wait::never());
  }
  ///@}

  ///@{
  /// Takes the next reply to a `send`. Each block's replies come in the order of its messages, and one that
  /// is no `As` stays queued, with `Status::WrongType`. If none comes in time, the status is `Timeout`, or
  /// `NoReply` from the `try_` form. With no reply pending, the plain form does not give up: it waits for
  /// another thread's `send`, or for `terminate`.
  template <class As = Reply>
  As receive() const {  // NOLINT(modernize-use-nodiscard): a reply may be taken only to make room.
    return detail::value_or_throw(instance(), take_one<As>(Wait::untimed()));
  }
  template <class As = Reply>
  Result<As> receive_for(Timeout timeout) const {
    return take_one<As>(Wait::up_to(timeout));
  }
  template <class As = Reply>
  Result<As> try_receive() const {
    return take_one<As>(Wait::never());
  }
  ///@}

  ///@{
  /// Waits for one reply, then takes as many as are ready and fit `batch`, and tells how many. It stops
  /// before a failed message, which the next receive reports.
  template <std::ranges::contiguous_range Batch>
  [[nodiscard]] std::size_t receive_batch(Batch&& batch) const {  // NOLINT(*-missing-std-forward)
    return count_of(take_batch(std::span(batch), Wait::untimed()));
  }
  template <std::ranges::contiguous_range Batch>
  Progress receive_batch_for(Batch&& batch, Timeout timeout) const {  // NOLINT(*-missing-std-forward)
    return take_batch(std::span(batch), Wait::up_to(timeout));
  }
  template <std::ranges::contiguous_range Batch>
  Progress try_receive_batch(Batch&& batch) const {  // NOLINT(*-missing-std-forward)
    return take_batch(std::span(batch), Wait::never());
  }
  ///@}

  ///@{
  /// Takes a batch of up to `most` replies, each of which `read(const As&)` reads straight from the queue. It
  /// must be `noexcept`, and as with `receive_in_place` must not use this kernel.
  template <class As = Reply, std::invocable<const As&> Read>
  std::size_t receive_batch(std::size_t most, Read read) const {  // NOLINT(modernize-use-nodiscard)
    return count_of(take_each<As>(most, read, Wait::untimed()));
  }
  template <class As = Reply, std::invocable<const As&> Read>
  Progress receive_batch_for(std::size_t most, Read read, Timeout timeout) const {
    return take_each<As>(most, read, Wait::up_to(timeout));
  }
  template <class As = Reply, std::invocable<const As&> Read>
  Progress try_receive_batch(std::size_t most, Read read) const {
    return take_each<As>(most, read, Wait::never());
  }
  ///@}

  ///@{
  /// Takes the next reply, a span, which `read(std::span<const T>)` reads straight from the queue.
  /// Other receivers from that block wait meanwhile, so `read` must not use this kernel. If it
  /// throws, the reply stays.
  template <class T, std::invocable<std::span<const T>> Read>
  void receive_in_place(Read read) const {
    require(take_in_place<T>(read, Wait::untimed()));
  }
  template <class T, std::invocable<std::span<const T>> Read>
  Result<void> receive_in_place_for(Read read, Timeout timeout) const {
    return outcome_of(take_in_place<T>(read, Wait::up_to(timeout)));
  }
  template <class T, std::invocable<std::span<const T>> Read>
  Result<void> try_receive_in_place(Read read) const {
    return outcome_of(take_in_place<T>(read, Wait::never()));
  }
  ///@}

  /// Sends a message and waits for its own reply, which never passes through the output queue.
  template <class Message>
  ReplyTo<Message> call(const Message& message) const {  // NOLINT(modernize-use-nodiscard)
    return detail::value_or_throw(instance(), call_and_wait(message, Wait::untimed()), batch_of(message));
  }
  /// Calls, and waits for a limited time. After `InputFull`, `OutputFull` or `Inactive` the message was not
  /// queued. After `Timeout` or `Deadlock` it was, and only its reply is dropped.
  template <class Message>
  Result<ReplyTo<Message>> call_for(const Message& message, Timeout timeout) const {
    return call_and_wait(message, Wait::up_to(timeout));
  }

  ///@{
  /// Sends a message whose reply goes only to the Future, and returns as soon as it is queued. Unlike `call`,
  /// it does not wait for the kernel to be active. If no room comes in time, the status is `InputFull`, or
  /// `OutputFull` if `output_queue_capacity` calls are outstanding. If the reply is a ReplyStream, they give
  /// that in place of a Future.
  template <class Message>
  [[nodiscard]] detail::CallInFlight<ReplyTo<Message>> call_async(const Message& message) const {
    return detail::value_or_throw(instance(), start_call(message, Wait::untimed()), batch_of(message));
  }
  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> call_async_for(const Message& message,
                                                                Timeout timeout) const {
    return start_call(message, Wait::up_to(timeout));
  }
  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> try_call_async(const Message& message) const {
    return start_call(message, Wait::never());
  }
  ///@}

  ///@{
  /// Starts a ServerCall that ends with `Status::DeadlineExceeded` unless it has ended by `deadline`. If that
  /// passes before the call is queued, the result is a call that has ended so.
  template <class Message>
  [[nodiscard]] detail::CallInFlight<ReplyTo<Message>> call_async(
      const Message& message, std::chrono::steady_clock::time_point deadline) const {
    return detail::value_or_throw(instance(), start_call(message, deadline, Wait::untimed()));
  }
  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> call_async_for(
      const Message& message, std::chrono::steady_clock::time_point deadline, Timeout timeout) const {
    return start_call(message, deadline, Wait::up_to(timeout));
  }
  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> try_call_async(
      const Message& message, std::chrono::steady_clock::time_point deadline) const {
    return start_call(message, deadline, Wait::never());
  }
  ///@}

  /// @cond
  template <class Message, class Rep, class Period>
  void call_async(const Message& /*message*/, std::chrono::duration<Rep, Period> /*length*/) const {
    static_assert(sizeof(Message) == 0,
                  "perch: a deadline is a time, such as std::chrono::steady_clock::now() + 5ms");
  }
  /// @endcond

 private:
  friend class Kernel<Handler>;
  friend struct detail::K2kHandle;

  explicit Port(detail::Target target) : target_(target) {}

  [[nodiscard]] detail::Target target() const {
    if (target_.instance == nullptr) detail::throw_empty("this Kernel was moved from");
    return target_;
  }
  [[nodiscard]] detail::KernelInstance& instance() const { return *target().instance; }

  void require(Progress progress, detail::BatchDesc refused = {}) const {
    if (progress.status != Status::Ok) detail::throw_status(instance(), progress, refused);
  }

  static Result<void> outcome_of(Progress progress) {
    return detail::result_of<void>(
        progress, progress.status == Status::Ok ? std::optional(detail::Nothing{}) : std::nullopt);
  }

  [[nodiscard]] std::size_t count_of(Progress progress) const {
    require(progress);
    return progress.count;
  }

  template <class Message>
  static std::span<const std::byte> bytes_of(const Message& message) {
    if constexpr (Traits::signatures[type_of<Message>].message.is_span) {
      return std::as_bytes(std::span(message));
    } else {
      return std::as_bytes(std::span(std::addressof(message), 1));
    }
  }

  template <class Message>
  static detail::BatchDesc batch_of(const Message& message) {
    return {type_of<Message>, bytes_of(message).size()};
  }

  template <class T>
  static detail::BatchDesc span_of(std::size_t length) {
    constexpr std::size_t longest = std::numeric_limits<std::size_t>::max() / sizeof(T);
    return {type_of<std::span<const T>>, detail::least(length, longest) * sizeof(T)};
  }

  template <class Message>
  [[nodiscard]] Status send_one(const Message& message, Wait wait) const {
    static_assert(!is_server_call<Message>, "perch: a ServerCall needs call or call_async, not send");
    const auto fill = [&](detail::Slots<std::byte> slots, std::size_t) {
      const std::span<const std::byte> bytes = bytes_of(message);
      if (!bytes.empty()) std::memcpy(slots.first, bytes.data(), bytes.size());
    };
    return detail::send(target(), batch_of(message), fill, wait).status;
  }

  template <class Batch>
  Progress send_each(const Batch& batch, Wait wait) const {
    using Message = std::ranges::range_value_t<Batch>;
    static_assert(!is_server_call<Message>, "perch: a ServerCall needs call or call_async, not send");
    static_assert(!Traits::signatures[type_of<Message>].message.is_span,
                  "perch: a batch holds messages of fixed size; send spans one by one");
    const auto fill = [&](detail::Slots<std::byte> slots, std::size_t done) {
      auto message =
          std::ranges::begin(batch) + static_cast<std::ranges::range_difference_t<const Batch>>(done);
      for (std::size_t index = 0; index < slots.count; ++index, ++message)
        new (slots[index].data()) Message(*message);
    };
    return detail::send(target(), {type_of<Message>, sizeof(Message), std::ranges::size(batch)}, fill, wait);
  }

  template <class T, class Write>
  Status send_written(std::size_t length, Write& write, Wait wait) const {
    const auto fill = [&](detail::Slots<std::byte> slots, std::size_t) {
      write(std::span(reinterpret_cast<T*>(slots.first), length));
    };
    return detail::send(target(), span_of<T>(length), fill, wait).status;
  }

  template <std::size_t Type, class As>
  static constexpr bool replies_as =
      !std::is_void_v<typename Traits::template Reply<Type>> &&
      (std::same_as<As, Reply> || std::same_as<As, detail::Owned<typename Traits::template Reply<Type>>>);

  // Returns a bit for each message type whose reply can be received as an `As`.
  template <class As, std::size_t... Types>
  static constexpr std::uint64_t types_replying(std::index_sequence<Types...> /*types*/) {
    static_assert((replies_as<Types, As> || ...), "perch: the handler returns no reply of this type");
    return ((std::uint64_t{replies_as<Types, As>} << Types) | ...);
  }

  template <class As>
  Progress take(std::size_t most, detail::Drain drain, Wait wait) const {
    constexpr std::uint64_t types = types_replying<As>(std::make_index_sequence<Traits::count>{});
    return detail::receive(target(), types, most, drain, wait);
  }

  template <class As>
  Result<As> take_one(Wait wait) const {
    std::optional<As> reply;
    const auto keep = [&](detail::Slots<const std::byte> slots) {
      Traits::visit(slots.type, [&]<std::size_t Type>(std::integral_constant<std::size_t, Type>) {
        if constexpr (replies_as<Type, As>) {
          reply.emplace(detail::MessageTraits<typename Traits::template Reply<Type>>::own(slots[0]));
        }
      });
    };
    const Progress progress = take<As>(1, keep, wait);
    return detail::result_of<As>(progress, std::move(reply));
  }

  template <class As, class Read>
  Progress take_each(std::size_t most, Read& read, Wait wait) const {
    static_assert(Traits::template returns_value<As>,
                  "perch: a batch holds one of the handler's reply types of fixed size");
    static_assert(std::is_nothrow_invocable_v<Read&, const As&>,
                  "perch: the function that reads a batch must be noexcept, or a reply could be read twice");
    const auto pass = [&](detail::Slots<const std::byte> slots) {
      for (std::size_t index = 0; index < slots.count; ++index)
        read(*reinterpret_cast<const As*>(slots[index].data()));
    };
    return take<As>(most, pass, wait);
  }

  template <class As, std::size_t Extent>
  Progress take_batch(std::span<As, Extent> batch, Wait wait) const {
    auto keep = [next = batch.begin()](const As& reply) mutable noexcept { *next++ = reply; };
    return take_each<As>(batch.size(), keep, wait);
  }

  template <class T, class Read>
  Progress take_in_place(Read& read, Wait wait) const {
    const auto pass = [&](detail::Slots<const std::byte> slots) {
      read(detail::MessageTraits<std::span<const T>>::view(slots[0]));
    };
    return take<std::vector<T>>(1, pass, wait);
  }

  template <class Message>
  Result<ReplyTo<Message>> call_and_wait(const Message& message, Wait wait) const {
    static_assert(!detail::ItemOf<ReplyTo<Message>>::is_stream,
                  "perch: a call whose reply is a ReplyStream needs call_async");
    return detail::collect<ReplyTo<Message>>([&](detail::Drain keep) {
      if constexpr (is_server_call<Message>) {
        const Accepted<Message> whole{{}, message};
        return detail::server_call(target(), type_of<Message>, std::as_bytes(std::span(&whole, 1)), keep,
                                   wait);
      } else {
        return detail::call(target(), type_of<Message>, bytes_of(message), keep, wait);
      }
    });
  }

  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> start_call(const Message& message, Wait wait) const {
    if constexpr (is_server_call<Message>) {
      return start_call(message, std::chrono::steady_clock::time_point::max(), wait);
    } else {
      detail::Ticket ticket{};
      const Status status = detail::begin_call(target(), type_of<Message>, bytes_of(message), wait, ticket);
      return in_flight<Message>(status, ticket);
    }
  }

  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> start_call(const Message& message,
                                                            std::chrono::steady_clock::time_point deadline,
                                                            Wait wait) const {
    static_assert(is_server_call<Message>,
                  "perch: only a message that is accepted as a ServerCall can have a deadline");
    const Accepted<Message> whole{{}, message};
    detail::Ticket ticket{};
    const Status status = detail::begin_server_call(
        target(), type_of<Message>, std::as_bytes(std::span(&whole, 1)), deadline, wait, ticket);
    return in_flight<Message>(status, ticket);
  }

  template <class Message>
  Result<detail::CallInFlight<ReplyTo<Message>>> in_flight(Status status,
                                                           const detail::Ticket& ticket) const {
    using Call = detail::CallInFlight<ReplyTo<Message>>;
    if (status != Status::Ok) return detail::result_of<Call>({status}, std::nullopt);
    return detail::result_of<Call>({}, Call(detail::share(instance()), ticket));
  }

  detail::Target target_;
};

}  // namespace perch
