// Declares the scheduler's settings, work items and metrics, which are all plain values.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iosfwd>

#include "perch/detail/meta/with.hpp"

#include "perch/server_call.hpp"

namespace perch {

/// The work of a handler that declares `MaxSpawns`: a payload to run the handler on, once for
/// each index from `index` to `index + count - 1`. The handler gets them one at a time, with a `count` of 1.
template <class Payload>
struct WorkItem {
  Payload payload;            ///< Trivially copyable, and at most 128 bytes.
  std::uint32_t index = 0;    ///< The first index, or in a handler the one to run.
  std::uint32_t count = 1;    ///< How many indices. A range takes one entry, however long.
  std::uint8_t priority = 0;  ///< Higher runs first, and can starve lower. It is clamped to the levels.

  /// Compares every field, if the payload can be compared.
  friend constexpr bool operator==(const WorkItem&, const WorkItem&) = default;
};

/// Starts a JobCall. The host passes one to `call` or `call_async`, and the reply is the job's
/// `Context::job_result` once its last item has run.
template <class Payload, class Reply>
struct JobRequest {
  WorkItem<Payload> item;  ///< The job's first item, or range of items.
  Reply initial{};         ///< What the result starts as. It is trivially copyable, and at most 64 bytes.
};

/// An item and all that it spawns. A scheduled handler lists this in its `Accepts`, beside the
/// `WorkItem<Payload>`, and has no overload for it. Like any ServerCall, it can be cancelled and can have a
/// deadline.
template <class Payload, class Reply>
using JobCall = ServerCall<JobRequest<Payload, Reply>, Reply>;

/// How work moves between blocks.
enum class SchedulingStrategy : std::uint8_t {
  Static,        ///< It runs in the block that it was sent to, or spawned in.
  RoundRobin,    ///< Each block distributes its new work round-robin over all blocks.
  Priority,      ///< As `WorkStealing`, and urgent work also goes to a block that has only less urgent work.
  WorkStealing,  ///< A block that is short of work gets it from a neighbour that has some waiting.
  WorkSharing,   ///< A block with too much work gives it to the neighbour that has least.
  Hybrid,        ///< Both `WorkStealing` and `WorkSharing`.
};

/// A strategy, and its parameters.
struct SchedulerConfig {
  SchedulingStrategy strategy = SchedulingStrategy::WorkStealing;  ///< How work moves between blocks.
  /// A block steals while fewer items than this wait in it, from one in which at least as many do. With
  /// `Joins`, an idle block steals from one in which any wait.
  std::size_t steal_threshold = 4;
  std::size_t share_threshold = 64;     ///< A block shares the items that wait in it beyond this many.
  std::size_t max_steal_batch = 32;     ///< Queue entries that move at once, by any strategy: 1 to 32.
  std::size_t steal_neighborhood = 16;  ///< Blocks to which one block can move queued work: 1 to 32.
  std::size_t priority_levels = 1;      ///< 1 to 16. They share the queue and the pool.

  /// Compares every field, whether or not the strategy uses it.
  friend constexpr bool operator==(const SchedulerConfig&, const SchedulerConfig&) = default;
};

/// The argument of `LaunchOptions::with_scheduler`. `Device::spawn` checks it.
class SchedulerWarpConfig {
 public:
  ///@{
  /// An enabled scheduler, with the default strategy or the one given.
  constexpr SchedulerWarpConfig() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  constexpr SchedulerWarpConfig(const SchedulerConfig& config) : scheduler(config) {}
  ///@}

  /// No scheduler warp, as in a default LaunchOptions. No builder enables it again.
  [[nodiscard]] static constexpr SchedulerWarpConfig disabled() {
    return detail::with(SchedulerWarpConfig(), &SchedulerWarpConfig::is_enabled_, false);
  }
  /// False only for one that came from `disabled`.
  [[nodiscard]] constexpr bool is_enabled() const { return is_enabled_; }

  ///@{
  /// Each builder returns a copy with its field changed.
  [[nodiscard]] constexpr SchedulerWarpConfig with_scheduler_warp(std::size_t id) const {
    return detail::with(*this, &SchedulerWarpConfig::scheduler_warp_id, id);
  }
  [[nodiscard]] constexpr SchedulerWarpConfig with_work_queue_capacity(std::size_t entries) const {
    return detail::with(*this, &SchedulerWarpConfig::work_queue_capacity, entries);
  }
  [[nodiscard]] constexpr SchedulerWarpConfig with_pool_capacity(std::size_t entries) const {
    return detail::with(*this, &SchedulerWarpConfig::pool_capacity, entries);
  }
  [[nodiscard]] constexpr SchedulerWarpConfig with_poll_interval_ns(std::size_t nanoseconds) const {
    return detail::with(*this, &SchedulerWarpConfig::poll_interval_ns, nanoseconds);
  }
  [[nodiscard]] constexpr SchedulerWarpConfig with_join_capacity(std::size_t joins) const {
    return detail::with(*this, &SchedulerWarpConfig::join_capacity, joins);
  }
  ///@}

  /// Compares every field, and `is_enabled`.
  friend constexpr bool operator==(const SchedulerWarpConfig&, const SchedulerWarpConfig&) = default;

  std::size_t scheduler_warp_id = 0;       ///< The warp of each block that runs no handler.
  SchedulerConfig scheduler{};             ///< The strategy, and its parameters.
  std::size_t work_queue_capacity = 1024;  ///< Entries in each block's shared memory: a power of two.
  /// Entries that each block's queue can overflow by, in device memory.
  std::size_t pool_capacity = 16'384;
  /// The scheduler's pause when it has found nothing to move: 0 to 1 ms.
  std::size_t poll_interval_ns = 1000;
  /// Joins that can be open at once in the whole kernel, if its handler declares `Joins`: 1 to 4,194,304.
  std::size_t join_capacity = 65'536;

 private:
  bool is_enabled_ = true;
};

/// One block's totals since its kernel was spawned, as of when it last ran out of work or ended a lease. So
/// the counts are exact after `Kernel::wait_idle`.
struct WorkMetrics {
  std::uint64_t run = 0;                 ///< Items whose handler it has run.
  std::uint64_t stolen = 0;              ///< Items that it got from other blocks by stealing.
  std::uint64_t shared = 0;              ///< Items that it gave to other blocks in any other way.
  std::chrono::nanoseconds idle_time{};  ///< Time resident with no item waiting or running.
};

///@{
/// Prints the value on one line, for people to read.
std::ostream& operator<<(std::ostream& out, SchedulingStrategy strategy);
std::ostream& operator<<(std::ostream& out, const SchedulerConfig& config);
std::ostream& operator<<(std::ostream& out, const SchedulerWarpConfig& config);
///@}

}  // namespace perch
