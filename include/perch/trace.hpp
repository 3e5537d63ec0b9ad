// Declares what a traced kernel records: its messages, its hops and the gaps between its leases.
#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

namespace perch {

/// Why a kernel was off the GPU between two leases, as far as the host knows. Later releases may add values.
enum class GapReason : std::uint8_t {
  LeaseEnded,    ///< Its lease was at least half over, or it left by itself.
  Idle,          ///< It is event-driven, and had no message.
  Deactivated,   ///< `Kernel::deactivate` took it off.
  Yielded,       ///< A YieldGuard took it off.
  AskedToLeave,  ///< It was asked to leave early, as for another kernel, a driver call or a change of routes.
};

/// Prints the name of the reason, as it is spelled in code.
std::ostream& operator<<(std::ostream& out, GapReason reason);

/// What the traced kernels of one device have recorded most recently. All times are on the host's clock.
struct Trace {
  /// A time on the host's clock.
  using Time = std::chrono::steady_clock::time_point;

  /// One run of a handler.
  struct Message {
    std::size_t kernel = 0;        ///< An index into `kernels`.
    std::uint32_t block = 0;       ///< The block that ran it. At grid scope this is 0.
    std::uint32_t group = 0;       ///< The thread or warp that ran it, at those scopes. Otherwise this is 0.
    std::string type{};            ///< The name of the message's type.
    bool is_from_host = false;     ///< If not, it is a hop from a kernel.
    bool has_failed = false;       ///< The handler failed it, or could not forward it.
    std::optional<Time> queued{};  ///< When it was sent. A hop has this only if its sender's record is here.
    Time started{};                ///< When its handler started.
    Time finished{};               ///< When all its group had returned.
    /// For a hop, the index into `messages` of the one whose handler sent it, or returned it as a reply.
    std::optional<std::size_t> cause{};
  };

  /// A time in which one block was off the GPU.
  struct Gap {
    std::size_t kernel = 0;                    ///< An index into `kernels`.
    std::uint32_t block = 0;                   ///< At grid scope this is 0.
    Time left{};                               ///< When one lease ended.
    Time entered{};                            ///< When the next began.
    GapReason reason = GapReason::LeaseEnded;  ///< Why the first one ended.
  };

  /// One traced kernel.
  struct TracedKernel {
    std::string name;           ///< As from `Kernel::name`.
    std::uint64_t dropped = 0;  ///< The records that newer ones have replaced.
  };

  std::vector<TracedKernel> kernels;  ///< The oldest comes first.
  std::vector<Message> messages;  ///< These are grouped by kernel and block, in the order that they finished.
  std::vector<Gap> gaps;          ///< These are grouped likewise.
};

/// A summary of some lengths of time. Each percentile is one of them, by the nearest rank, or zero if there
/// are none.
struct Percentiles {
  std::size_t count = 0;           ///< How many lengths there are.
  std::chrono::nanoseconds p50{};  ///< The median.
  std::chrono::nanoseconds p90{};  ///< The 90th percentile.
  std::chrono::nanoseconds p99{};  ///< The 99th percentile.
  std::chrono::nanoseconds max{};  ///< The longest.
};

/// How long one kernel's messages took, among those that are still in its trace.
struct TraceMetrics {
  Percentiles waiting;   ///< From `queued` to `started`, for the messages that have both.
  Percentiles handling;  ///< From `started` to `finished`.
};

}  // namespace perch
