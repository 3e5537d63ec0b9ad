// The residency policy: which kernels to launch, which to ask to leave, and when to decide again. It is a
// pure function of a snapshot, so it can be tested without a device, a thread or a clock.
// docs/architecture.md lists its rules.
//
// Some facts cost a read of every block's status, so the manager fills in a snapshot in two steps. It records
// the cheap facts, asks `probes_for` which others can matter in this round, and reads only those.
#pragma once

#include <vector>

#include "core/residency/budget.hpp"
#include "core/support/tuning.hpp"
#include "core/support/waiter.hpp"
#include "perch/launch_options.hpp"
#include "perch/metrics.hpp"

namespace perch::detail {

class Resident;

// How often the manager polls while a kernel is leaving, or stays resident only for as long as it is busy.
inline constexpr std::chrono::microseconds residency_poll_interval{50};
// How often the device is checked for a fault while a kernel is resident.
inline constexpr std::chrono::milliseconds health_interval{10};

// What does not change during a kernel's life, until its module is about to be unloaded.
struct ResidentTraits {
  std::chrono::nanoseconds lease{};
  OccupancyShare share{};
  bool is_event_driven = false;
  bool is_elevated = false;   // Its launches go ahead of work of the default priority.
  bool has_peers = false;     // Other kernels can send to it, and they cannot wake the manager.
  bool has_features = false;  // It has K2K or the scheduler, so a busy block reads its control word seldom.
  double coverage = 0;        // This is its blocks divided by the device's multiprocessors.
  std::optional<std::chrono::nanoseconds> idle_timeout{};
  std::chrono::nanoseconds stall_timeout = LaunchOptions{}.stall_timeout;
  const Entry* entry = nullptr;        // This only identifies the kernel's code.
  const Resident* identity = nullptr;  // LocalSenders names the kernel by this.
};

// The other kernels of its device that have a route to a kernel.
struct LocalSenders {
  bool exist = false;
  const Resident* only = nullptr;  // This is null unless there is just one. That kernel may be gone.
};

// What the policy remembers between rounds about the device.
struct PolicyState {
  Clock::time_point crowded_until{};  // A late start makes the device count as full until then.
  std::optional<Clock::time_point> elevated_since{};  // Some elevated kernel has been resident since then.
  std::optional<Clock::time_point> contended_at{};    // Other work was last seen to wait for a lease then.
  bool is_crowded = false;                            // This is a copy of Contention::is_crowded.
  std::size_t resident_kernels = 0;
};

// What is known about the driver calls that other threads are making.
struct DriverCalls {
  // The latest of the calls that may be waiting for the resident kernels began then.
  std::optional<Clock::time_point> waiting_since{};
  Clock::time_point blocks_launches_until{};  // A call may keep every launch waiting until then.
};

// What the policy remembers between rounds about one kernel. A *gap* is the time between two of its epochs.
struct KernelHistory {
  std::uint64_t traffic = 0;
  Clock::time_point traffic_at{};             // That number last changed then.
  Clock::time_point busy_at{};                // It last had traffic or work then.
  std::optional<Clock::time_point> due_at{};  // It was first seen in a handler at the end of its lease then.
  // The gap before this epoch is yet to be measured. The manager zeroes this unless it has queued the epoch
  // before its predecessor ended, so a late manager cannot lengthen a gap that is measured.
  std::uint64_t timed_epoch = 0;
  Clock::duration usual_gap = forever;  // This is about the shortest recent gap.
  // A driver call took this long, and the lease of the running epoch ended meanwhile. The manager sets it.
  Clock::duration blocked_for{};
  bool was_evicted = false;  // It has left for another kernel, so it does not come back only to linger.
};

struct KernelSnapshot {
  ResidentTraits traits{};
  KernelHistory history{};
  KernelState state = KernelState::Active;
  bool is_wanted = false;
  bool has_run = true;
  std::uint64_t epoch = 0;       // This is its latest epoch.
  bool is_resident = false;      // That epoch has been launched and has not ended.
  bool is_leaving = false;       // That epoch has been asked to end.
  bool has_entered = false;      // That epoch has started.
  bool waits_for_space = false;  // It has not started, although the epoch before it has ended.
  Clock::time_point launched_at{};
  Clock::duration lease = forever;              // That epoch ends by itself after this long; see `lease_for`.
  std::optional<Clock::time_point> asked_at{};  // An epoch that is still running was asked to end then.
  bool has_work = false;  // This is always read for a wanted kernel that is not resident.

  // These are read only as Probes says.
  std::uint64_t traffic = 0;  // This number changes with every message.
  bool is_stalled = false;    // It only waits for its peers, in this epoch.
  // Every block is idle, or has finished a message since the epoch fell due.
  bool is_between_handlers = false;
  // A block is at work on K2K messages or scheduled items, of which it does not report each one.
  bool has_unreported_work = false;
  Clock::duration gap{};  // This is the gap before the latest epoch that has started, by the device's clock.
  bool has_off_device_senders = false;  // A peer can send to it while no kernel is resident on this device.
  LocalSenders senders{};

  // Whether it has stayed for so long after it was asked to leave that nobody should wait for it.
  [[nodiscard]] bool is_overrunning(Clock::time_point now) const {
    return asked_at && now - *asked_at > std::chrono::milliseconds(100);
  }
};

struct Snapshot {
  Limits limits{};
  bool launches_block = false;
  bool shares_hardware_queues = false;
  bool host_spins = true;
  Clock::duration launch_jitter = Tuning{}.launch_jitter;
  Clock::time_point now{};
  PolicyState state{};
  Clock::time_point checked_at{};  // The device was last known to be healthy then.
  bool is_suspended = false;       // No kernel may be launched.
  bool host_is_waiting = false;    // A LeaseCapGuard exists, or a host thread has polled.
  DriverCalls calls{};
  std::vector<KernelSnapshot> kernels{};  // The least recently launched comes first.
};

// Whether the kernels compete for the device. This follows from the cheap facts.
struct Contention {
  bool is_crowded = false;  // The kernels do not all fit, so they have to share the device in time.
  bool has_queue = false;   // It is crowded, and a kernel that has work is waiting.
  // The budget says what fits. It does not after a late start, if launches block, or if there are more
  // kernels than hardware queues.
  bool trusts_budget = true;
  // It has a queue, and evicting some idle kernels is not known to make room. So every idle kernel leaves,
  // and the busy ones take turns. `plan_round` also sets this in its own copy, from the costly facts.
  bool is_saturated = false;
  Clock::time_point crowded_until{};
};
[[nodiscard]] Contention contention_in(const Snapshot& snapshot);

// The costly facts about a kernel that `plan_round` may read.
struct Probes {
  bool activity = false;  // This covers `has_work` and `traffic`.
  bool stall = false;     // This covers `is_stalled`.
  bool handlers = false;  // This covers `is_between_handlers` and `has_unreported_work`.
  bool senders = false;   // This covers `has_off_device_senders` and `senders`.
  bool gap = false;       // This covers `gap`.
};
[[nodiscard]] Probes probes_for(const KernelSnapshot& kernel, const Snapshot& snapshot,
                                const Contention& contention);

struct Decision {
  enum class Action : std::uint8_t {
    None,
    Launch,  // If the kernel is resident, the new epoch is queued behind the running one, which then ends.
    Leave,
  };
  enum class Parking : std::uint8_t { Keep, Park, Unpark };

  KernelHistory history{};
  Action action = Action::None;
  // A decision to park rests on a `has_work` that may be stale. If `Resident::park` then finds work, the
  // manager drops the action and plans again.
  Parking parking = Parking::Keep;
};

struct Plan {
  std::vector<Decision> decisions{};  // There is one for each kernel of the snapshot, in the same order.
  PolicyState state{};
  Clock::time_point next_round{};  // This is the clock's maximum if only another thread can change the plan.
  bool is_extending = false;       // A kernel has yet to get an epoch that outlasts `blocks_launches_until`.
  bool is_watching =
      false;  // The manager polls without sleeping for a message to a kernel that is not resident.
};

// Returns the lease of an epoch that is launched now. It is shorter than the kernel's own while other work
// waits for the device, and longer while a driver call would block the next launch.
[[nodiscard]] Clock::duration lease_for(const ResidentTraits& kernel, const PolicyState& state,
                                        const DriverCalls& calls, Clock::time_point now);

// Overwrites `plan`, which is a parameter so that a round allocates nothing unless it has to make room.
void plan_round(const Snapshot& snapshot, Plan& plan);

}  // namespace perch::detail
