// Declares how Perch reports failure. The `try_` and timed forms return a Status, and everything else throws
// an Error.
#pragma once

#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

namespace perch {

/// The result of an operation. Later releases may add values.
enum class Status : std::uint8_t {
  Ok,                ///< It succeeded.
  InputFull,         ///< The kernel has as many unhandled messages as its input queue holds.
  OutputFull,        ///< As many replies are owed or unread as the output queue holds.
  NoReply,           ///< No reply is ready yet.
  Timeout,           ///< The time ran out.
  Inactive,          ///< The kernel is not active, and no thread activated it.
  Terminated,        ///< The kernel takes no more messages, and will send no more replies.
  HandlerFailed,     ///< The handler failed this message with a code of its own.
  MessageTooLarge,   ///< The message is longer than `max_message_size`.
  ReplyTooLarge,     ///< A span reply is longer than `max_message_size`, or could be longer than the asker's.
  WrongType,         ///< The next reply has another type than the one asked for. It stays queued.
  NoRoute,           ///< The block has no route to that address, or its kernel or topic is gone.
  TooManySends,      ///< The handler has already sent or spawned as many as it declared.
  Deadlock,          ///< Kernels wait for room in one another's inboxes, or a join has no item to wait for.
  Blocked,           ///< A kernel waits for room that only the host can make, and no thread has made any.
  InvalidArgument,   ///< An argument is outside its limits.
  InvalidState,      ///< The object is in no state for this operation.
  DuplicateName,     ///< A live kernel on this device has that name.
  DoesNotFit,        ///< The kernel cannot be resident as asked.
  PastCeiling,       ///< A launch found its live extent past its ceiling, and did not run.
  Unsupported,       ///< The device lacks the capability.
  OutOfMemory,       ///< An allocation failed.
  NoDevice,          ///< There is no GPU, or no driver for it.
  DriverError,       ///< The vendor's runtime refused a call. The device still works.
  DeviceLost,        ///< A fault killed the device's context, for the rest of the process.
  PoolExhausted,     ///< A scheduled kernel has more work waiting, or more joins open, than it has room for.
  Cancelled,         ///< The host cancelled it, or dropped its stream.
  DeadlineExceeded,  ///< The call's deadline passed before the call ended.
  EndOfStream,       ///< The handler has completed the stream, and the caller has read all its items.
};

///@{
/// The name of a status, as it is spelled in code.
[[nodiscard]] std::string_view to_string(Status status);
std::ostream& operator<<(std::ostream& out, Status status);
///@}

/// The one exception that Perch throws. Its message names the cause and, where there is one, the remedy.
class Error : public std::runtime_error {
 public:
  /// `what` returns the message as it is given here.
  Error(Status code, const std::string& message, std::uint32_t handler_code = 0)
      : std::runtime_error(message), code_(code), handler_code_(handler_code) {}

  /// What went wrong. Test this, and not the words of the message.
  [[nodiscard]] Status code() const noexcept { return code_; }
  /// What the handler passed to `Context::fail`, if the code is `Status::HandlerFailed`.
  [[nodiscard]] std::uint32_t handler_code() const noexcept { return handler_code_; }

 private:
  Status code_;
  std::uint32_t handler_code_;
};

/// Says how much of a batch was sent or received, and why it stopped.
struct [[nodiscard]] Progress {
  Status status = Status::Ok;      ///< Why it went no further, or `Ok`.
  std::uint32_t handler_code = 0;  ///< What the handler passed to `Context::fail`.
  std::size_t count = 0;           ///< Messages accepted, or replies delivered.
};

template <class T>
class Result;

namespace detail {

struct Nothing {};

// This is T, or an empty type if T is void.
template <class T>
using Stored = std::conditional_t<std::is_void_v<T>, Nothing, T>;

[[noreturn]] void throw_missing_value(Progress why);

template <class T>
Result<T> result_of(Progress why, std::optional<Stored<T>> value) {
  return {why, std::move(value)};
}

}  // namespace detail

/// Holds a reply, or the reason why there is none.
template <class T>
class [[nodiscard]] Result {
 public:
  /// `Status::Ok`, or why there is no reply.
  [[nodiscard]] Status status() const noexcept { return why_.status; }
  /// What the handler passed to `Context::fail`, if the status is `Status::HandlerFailed`.
  [[nodiscard]] std::uint32_t handler_code() const noexcept { return why_.handler_code; }
  /// Whether there is a reply, or for `void` whether the handler succeeded.
  explicit operator bool() const noexcept { return value_.has_value(); }

  ///@{
  /// The reply. Throws an Error with this status if there is none.
  [[nodiscard]] const detail::Stored<T>& value() const&
    requires(!std::is_void_v<T>)
  {
    if (!value_) detail::throw_missing_value(why_);
    return *value_;
  }
  T value() && {
    if (!value_) detail::throw_missing_value(why_);
    if constexpr (!std::is_void_v<T>) return std::move(*value_);
  }
  ///@}

 private:
  friend Result detail::result_of<T>(Progress why, std::optional<detail::Stored<T>> value);

  Result(Progress why, std::optional<detail::Stored<T>> value) : why_(why), value_(std::move(value)) {}

  Progress why_;
  std::optional<detail::Stored<T>> value_;
};

}  // namespace perch
