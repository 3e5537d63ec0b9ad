// Declares ServerCall and Responder, with which a handler replies later, streams its reply, and learns that a
// call was cancelled. Host-only code can include this to name a handler's type.
#pragma once

#include <cstdint>
#include <span>
#include <type_traits>

#include "perch/backend/macros.hpp"
#include "perch/detail/abi/call_handle.hpp"
#include "perch/detail/abi/limits.hpp"
#include "perch/error.hpp"

namespace perch {

template <class Item>
class ReplyStream;

namespace detail {

template <class Item>
class CallWriter;

template <class T>
inline constexpr bool is_span = false;
template <class T, std::size_t Extent>
inline constexpr bool is_span<std::span<T, Extent>> = true;

// The values that answer a call with this type of reply.
template <class Reply>
struct ItemOf : std::type_identity<Reply> {
  static constexpr bool is_stream = false;
};
template <class Item>
struct ItemOf<ReplyStream<Item>> : std::type_identity<Item> {
  static_assert(!std::is_void_v<Item>, "perch: a ReplyStream's items are not void");
  static constexpr bool is_stream = true;
};

}  // namespace detail

/// The means to answer one call. It is a small plain value, which a handler can keep in its state, or send to
/// any kernel of the same device. Any one thread of a handler or a hook can then use any copy. `Reply` is a
/// trivially copyable type of up to 1 KiB, `void`, or a `ReplyStream` of such a type.
///
/// No member waits. Each returns one of these, and after the last two the call needs nothing more:
///
/// - `Ok`.
/// - `OutputFull`, from `emit` only.
/// - `Cancelled`, `DeadlineExceeded` or `Terminated`, with which the call has now ended for the caller too.
/// - `InvalidState`, because the call had ended before, or this is a default responder.
///
/// Until one of its responders has ended it, a call counts against `LaunchOptions::output_queue_capacity`.
template <class Reply>
class Responder {
  using Item = typename detail::ItemOf<Reply>::type;
  using Value = detail::Stored<Item>;
  using Writer = detail::CallWriter<Item>;
  static constexpr bool is_stream = detail::ItemOf<Reply>::is_stream;

  static_assert(
      std::is_trivially_copyable_v<Value> && !detail::is_span<Value> &&
          sizeof(Value) <= detail::wire::max_item_bytes && alignof(Value) <= detail::wire::max_alignment,
      "perch: a Responder's reply or item is a trivially copyable value of at most 1 KiB, not a span");

 public:
  // NOLINTBEGIN(modernize-use-nodiscard): a handler that is done with a call need not care how that ended.

  ///@{
  /// Ends the call with its reply, or ends its stream. The caller then sees this thread's earlier stores.
  PERCH_DEVICE Status complete(const Value& reply) const
    requires(!is_stream && !std::is_void_v<Item>)
  {
    return Writer(handle_).complete(reply);
  }
  PERCH_DEVICE Status complete() const
    requires(is_stream || std::is_void_v<Item>)
  {
    return Writer(handle_).complete();
  }
  ///@}
  /// Ends the call with `Status::HandlerFailed` and this code, which follow the items emitted so far.
  PERCH_DEVICE Status fail(std::uint32_t code) const { return Writer(handle_).fail(code); }
  // NOLINTEND(modernize-use-nodiscard)

  /// Adds an item to the stream, and releases this thread's earlier stores. While the caller has
  /// `LaunchOptions::reply_stream_capacity` items unread, it adds nothing and returns `Status::OutputFull`,
  /// so try again in a later handler. It notices a cancellation or a deadline only once in that many items.
  [[nodiscard]] PERCH_DEVICE Status emit(const Value& item) const
    requires is_stream
  {
    return Writer(handle_).emit(item);
  }

  /// Returns `Status::Ok` if the caller still waits. This reads host memory, so it costs a trip across the
  /// bus.
  [[nodiscard]] PERCH_DEVICE Status status() const { return Writer(handle_).status(); }

 private:
  template <class Any>
  friend class detail::CallWriter;

  detail::wire::CallHandle handle_;
};

/// A call as its handler gets it. A handler that accepts this type, and returns `void` for it, is called with
/// a plain `Message`, and answers through the responder. Such a call can be cancelled and can have a
/// deadline. The handler does not run for one that has already ended. `Message` is a value, and not a span.
///
/// A handler passes the call on by sending or forwarding a ServerCall that has the same responder. The call
/// ends with `Status::Terminated` if the kernel that the host called is terminated first, or the last kernel
/// that it was sent to as a ServerCall.
template <class Message, class Reply>
struct ServerCall {
  static_assert(!detail::is_span<Message>, "perch: a ServerCall's message is a value, not a span");

  Responder<Reply> responder;  ///< Answers the call.
  Message message;             ///< What the caller passed.
};

namespace detail {

template <class T>
inline constexpr bool is_server_call = false;
template <class Message, class Reply>
inline constexpr bool is_server_call<ServerCall<Message, Reply>> = true;

template <class T>
inline constexpr wire::CallShape call_shape_of{};
template <class Message, class Reply>
inline constexpr wire::CallShape call_shape_of<ServerCall<Message, Reply>>{
    ItemOf<Reply>::is_stream ? wire::CallShape::Kind::Stream : wire::CallShape::Kind::OneReply,
    std::is_void_v<Reply> ? 0 : std::uint32_t{sizeof(Stored<typename ItemOf<Reply>::type>)}};

}  // namespace detail
}  // namespace perch
