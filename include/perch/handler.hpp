// The types with which a handler declares its messages and its traits. Host-only code can include this to
// name a handler's type.
#pragma once

#include <cstdint>

#include "perch/backend/macros.hpp"

/// Declares the traits of a handler, or of an ordinary kernel, anywhere inside its type:
///
///     PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1}, perch::Hook::OnEnter);
///
/// The arguments are values of `Scope`, `Ordering`, `MaxBlockSize`, `MinBlocksPerMultiprocessor`, `MaxSends`,
/// `NoSends`, `MaxSpawns`, `WorkOrder`, `Joins`, `Channels`, `Hook` and `Tracing`, in any order. An ordinary
/// kernel can have `MaxBlockSize`, `MinBlocksPerMultiprocessor` and `Channels`. A trait that is misspelt,
/// repeated, out of range or of another type does not compile. The type stays an aggregate, and keeps its
/// size.
///
/// This is a macro because a member with a misspelt name, or a private one, would compile and have no effect.
#define PERCH_TRAITS(...)                     \
  friend struct ::perch::detail::TraitAccess; \
  using PerchDetailTraits = ::perch::detail::TraitList<__VA_ARGS__>

namespace perch {

/// The message types of a handler: `using Accepts = perch::Messages<float, std::span<const int>>;`.
/// Each is a trivially copyable type, or `std::span<const T>` for any number of them.
template <class... Types>
struct Messages {};

/// The threads that handle one message: `PERCH_TRAITS(perch::Scope::Warp);`.
enum class Scope : std::uint8_t {
  Thread,  ///< One thread. Handlers run at once, so the state is `const`.
  Warp,    ///< One warp. Handlers run at once, so the state is `const`.
  Block,   ///< The whole block, one message after another. This is the default.
  /// Every block of a cooperative grid, one message after another. The kernel has one pair of queues.
  Grid,
  // The attribute keeps Clang, and GCC 13 or later, from warning about a `switch` that has only the above.
  /// The block's first thread, one message after another. It changes the state as sequential code does.
  Serial [[maybe_unused]],
};

/// The memory ordering that a message provides: `PERCH_TRAITS(perch::Ordering::MessageOnly);`.
enum class Ordering : std::uint8_t {
  ReleaseAcquire,  ///< The receiver sees the sender's earlier stores to coherent memory. This is the default.
  MessageOnly,     ///< Only the message itself is ordered, which saves a fence on each call.
};

/// Whether a kernel records its messages for `Device::trace`: `PERCH_TRAITS(perch::Tracing::On);`. A
/// scheduled handler cannot.
enum class Tracing : std::uint8_t {
  Off,  ///< The kernel has no code for it. This is the default.
  On,   ///< Each block keeps its latest `LaunchOptions::trace_capacity` records.
};

// NOLINTBEGIN(performance-enum-size): a count that is out of range must reach the check that explains it.

/// The most threads in a block of this kernel, from 1 to 1,024: `PERCH_TRAITS(perch::MaxBlockSize{256});`. A
/// smaller block leaves more registers for each thread.
enum class MaxBlockSize : std::uint32_t {};

/// Has the compiler use so few registers that a multiprocessor holds this many blocks of `MaxBlockSize`, or
/// as many as the GPU has threads for: `PERCH_TRAITS(perch::MaxBlockSize{256},
/// perch::MinBlocksPerMultiprocessor{8});`. It is from 1 to 16, and the blocks have at most 2,048 threads in
/// all.
enum class MinBlocksPerMultiprocessor : std::uint32_t {};

/// Enables messages between kernels, and is the most that one call of the handler sends, up to 1,024:
/// `PERCH_TRAITS(perch::MaxSends{1});`. A handler that only receives declares 0.
enum class MaxSends : std::uint32_t {};

/// Makes the handler a scheduled one, and is the most items that each thread spawns while it runs one, up to
/// 16: `PERCH_TRAITS(perch::MaxSpawns{1});`.
enum class MaxSpawns : std::uint32_t {};

// NOLINTEND(performance-enum-size)

/// Which of its waiting items a block runs next: `PERCH_TRAITS(perch::MaxSpawns{4},
/// perch::WorkOrder::OldestFirst);`.
enum class WorkOrder : std::uint8_t {
  NewestFirst,  ///< The newest of the highest priority, which searches depth first. This is the default.
  OldestFirst,  ///< The oldest of the highest priority, which searches breadth first.
  /// The one with the lowest key. The handler has a static `key_of(const Payload&)`, which returns an integer
  /// or a floating-point number. The kernel has one priority level.
  LowestKeyFirst,
};

/// Lets a scheduled handler open joins, and name the block that runs an item:
/// `PERCH_TRAITS(perch::MaxSpawns{2}, perch::Joins{});`.
struct Joins {};

/// The accepted types whose handlers send nothing, and so never wait for space in an inbox:
/// `PERCH_TRAITS(perch::MaxSends{1}, perch::NoSends<Query>{});`.
template <class... Types>
struct NoSends {};

/// A public member function that the whole block runs, at every scope: `PERCH_TRAITS(perch::Hook::OnEnter);`.
/// It takes a `LaunchContext&`, or at grid scope a `GridContext&`.
enum class Hook : std::uint8_t {
  OnEnter,  ///< `on_enter` runs at the start of each lease.
  OnLeave,  ///< `on_leave` runs at the end of each lease.
};

class LaunchContext;
class GridContext;

template <class Handler>
class Context;

namespace detail {

struct TraitAccess;
template <auto... Listed>
struct TraitList;

// Whether a block handles one message after another, so that a handler may change its state.
constexpr bool handles_in_order(Scope scope) { return scope != Scope::Thread && scope != Scope::Warp; }
// Whether the group that handles a message is a single thread.
constexpr bool is_one_thread(Scope scope) { return scope == Scope::Thread || scope == Scope::Serial; }

}  // namespace detail
}  // namespace perch
