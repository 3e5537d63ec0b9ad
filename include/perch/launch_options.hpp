// Declares LaunchOptions, the plain value that says how a message-driven kernel is launched.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>

#include "perch/detail/meta/with.hpp"
#include "perch/launch_config.hpp"
#include "perch/scheduler.hpp"
#include "perch/timeout.hpp"
#include "perch/wait_policy.hpp"

namespace perch {

/// When a kernel is resident on the GPU.
enum class KernelMode : std::uint8_t {
  Persistent,   ///< Whenever it is active, so a message costs only the bus.
  EventDriven,  ///< From when a message arrives until it is idle again.
};

/// The options of `Device::spawn`, which checks them.
struct LaunchOptions {
  KernelMode mode = KernelMode::Persistent;  ///< Whether it stays resident while it is idle.
  std::size_t grid_size = 1;     ///< Blocks, or `fill_device`. Each has its own copy of the state.
  std::size_t block_size = 256;  ///< Threads in a block.
  /// Messages that a block can have accepted and not yet handled: 1 to 2²⁰.
  std::size_t input_queue_capacity = 1024;
  /// Replies that a block can have pending or unread: 1 to 2²⁰. As many calls can be outstanding besides,
  /// and in the whole kernel as many of each ServerCall type.
  std::size_t output_queue_capacity = 1024;
  std::size_t shared_memory_size = 0;  ///< Bytes for the handler's own use, in each block.
  bool auto_activate = true;           ///< Whether the kernel starts without a call to `activate`.
  /// Whether each lease starts all blocks together. `Scope::Grid` sets it, and only at that scope may a
  /// handler wait for another block.
  bool cooperative = false;
  std::size_t cluster_size = 1;  ///< Blocks that can reach one another's shared memory.
  bool enable_k2k = false;  ///< Whether it has a routing table and inboxes. A handler's `MaxSends` sets it.
  /// Messages that can be in flight from one block to one block of this kernel: a power of two, from
  /// twice `MaxSends` to 65,536.
  std::size_t inbox_capacity = 64;
  /// The other blocks that a block can send to, and as many that it can receive from: up to 4,096. Unset is
  /// 64 more than the device has multiprocessors.
  std::optional<std::size_t> max_peers{};
  /// 0 is the device's lowest stream priority and 255 its highest. Unset is the vendor's default.
  std::optional<std::uint8_t> priority{};
  /// Bytes in the longest message, and in the longest span that a handler returns: up to 64 KiB. Unset is the
  /// largest accepted type; a span counts as 1 KiB.
  std::optional<std::size_t> max_message_size{};
  /// How long the kernel stays resident before it leaves the GPU and is relaunched, or `forever`.
  std::chrono::nanoseconds lease = std::chrono::milliseconds(5);
  /// For a handler that declares `MaxSpawns`, and no other.
  SchedulerWarpConfig scheduler = SchedulerWarpConfig::disabled();
  /// How long an untimed wait on the kernel goes on with no progress at all, if only another host thread
  /// could end it, before it gives up. With `forever` it never gives up.
  std::chrono::nanoseconds stall_timeout = std::chrono::seconds(2);
  /// How long an event-driven kernel stays resident after its last message. Unset is 200 µs, or with K2K
  /// 500 µs.
  std::optional<std::chrono::nanoseconds> idle_timeout{};
  WaitPolicy wait_policy = WaitPolicy::Adaptive;  ///< How a host thread waits for this kernel.
  /// Items that each ReplyStream can have unread: a power of two, up to 65,536. Unset is 64. It is for a
  /// handler that streams a reply, and no other.
  std::optional<std::size_t> reply_stream_capacity{};
  /// Records that each block keeps, of 64 bytes of host memory each: a power of two, up to 2²⁰. Unset is
  /// 4,096. It is for a handler that has `Tracing::On`, and no other.
  std::optional<std::size_t> trace_capacity{};

  ///@{
  /// The defaults, with one block or `blocks` of them, each of `threads` threads.
  [[nodiscard]] static constexpr LaunchOptions single_block(std::size_t threads) {
    return {.block_size = threads};
  }
  [[nodiscard]] static constexpr LaunchOptions multi_block(std::size_t blocks, std::size_t threads) {
    return {.grid_size = blocks, .block_size = threads};
  }
  ///@}

  ///@{
  /// Each builder returns a copy with its field changed. `with_queue_capacity` sets both queues.
  [[nodiscard]] constexpr LaunchOptions with_mode(KernelMode value) const {
    return detail::with(*this, &LaunchOptions::mode, value);
  }
  [[nodiscard]] constexpr LaunchOptions with_grid_size(std::size_t blocks) const {
    return detail::with(*this, &LaunchOptions::grid_size, blocks);
  }
  [[nodiscard]] constexpr LaunchOptions with_block_size(std::size_t threads) const {
    return detail::with(*this, &LaunchOptions::block_size, threads);
  }
  [[nodiscard]] constexpr LaunchOptions with_queue_capacity(std::size_t messages) const {
    return with_input_queue_capacity(messages).with_output_queue_capacity(messages);
  }
  [[nodiscard]] constexpr LaunchOptions with_input_queue_capacity(std::size_t messages) const {
    return detail::with(*this, &LaunchOptions::input_queue_capacity, messages);
  }
  [[nodiscard]] constexpr LaunchOptions with_output_queue_capacity(std::size_t messages) const {
    return detail::with(*this, &LaunchOptions::output_queue_capacity, messages);
  }
  [[nodiscard]] constexpr LaunchOptions with_shared_memory(std::size_t bytes) const {
    return detail::with(*this, &LaunchOptions::shared_memory_size, bytes);
  }
  [[nodiscard]] constexpr LaunchOptions without_auto_activate() const {
    return detail::with(*this, &LaunchOptions::auto_activate, false);
  }
  [[nodiscard]] constexpr LaunchOptions with_cooperative(bool value = true) const {
    return detail::with(*this, &LaunchOptions::cooperative, value);
  }
  [[nodiscard]] constexpr LaunchOptions with_cluster_size(std::size_t blocks) const {
    return detail::with(*this, &LaunchOptions::cluster_size, blocks);
  }
  [[nodiscard]] constexpr LaunchOptions with_k2k(bool value = true) const {
    return detail::with(*this, &LaunchOptions::enable_k2k, value);
  }
  [[nodiscard]] constexpr LaunchOptions with_inbox_capacity(std::size_t messages) const {
    return detail::with(*this, &LaunchOptions::inbox_capacity, messages);
  }
  [[nodiscard]] constexpr LaunchOptions with_max_peers(std::size_t blocks) const {
    return detail::with(*this, &LaunchOptions::max_peers, std::optional(blocks));
  }
  [[nodiscard]] constexpr LaunchOptions with_priority(std::uint8_t value) const {
    return detail::with(*this, &LaunchOptions::priority, std::optional(value));
  }
  [[nodiscard]] constexpr LaunchOptions with_max_message_size(std::size_t bytes) const {
    return detail::with(*this, &LaunchOptions::max_message_size, std::optional(bytes));
  }
  [[nodiscard]] constexpr LaunchOptions with_lease(Timeout length) const {
    return detail::with(*this, &LaunchOptions::lease, length.duration());
  }
  [[nodiscard]] constexpr LaunchOptions with_scheduler(const SchedulerWarpConfig& config = {}) const {
    return detail::with(*this, &LaunchOptions::scheduler, config);
  }
  [[nodiscard]] constexpr LaunchOptions with_stall_timeout(Timeout length) const {
    return detail::with(*this, &LaunchOptions::stall_timeout, length.duration());
  }
  [[nodiscard]] constexpr LaunchOptions with_idle_timeout(Timeout length) const {
    return detail::with(*this, &LaunchOptions::idle_timeout, std::optional(length.duration()));
  }
  [[nodiscard]] constexpr LaunchOptions with_wait_policy(WaitPolicy value) const {
    return detail::with(*this, &LaunchOptions::wait_policy, value);
  }
  [[nodiscard]] constexpr LaunchOptions with_reply_stream_capacity(std::size_t items) const {
    return detail::with(*this, &LaunchOptions::reply_stream_capacity, std::optional(items));
  }
  [[nodiscard]] constexpr LaunchOptions with_trace_capacity(std::size_t records) const {
    return detail::with(*this, &LaunchOptions::trace_capacity, std::optional(records));
  }
  ///@}

  /// Compares every field. One that is unset differs from the value that it stands for.
  friend constexpr bool operator==(const LaunchOptions&, const LaunchOptions&) = default;
};

///@{
/// Prints the value on one line, for people to read.
std::ostream& operator<<(std::ostream& out, KernelMode mode);
std::ostream& operator<<(std::ostream& out, const LaunchOptions& options);
///@}

}  // namespace perch
