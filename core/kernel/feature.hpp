// The interfaces through which a kernel uses its optional parts without knowing them. core/api/spawn.cpp
// creates the features. A send or a call that does not have to wait calls none of these functions.
//
// Only `hand_back`, `enrol` and `withdraw` may enter the driver or wait, so that timeouts and termination
// work while the driver is stuck. The residency manager calls `has_work`, `failure`, `handled`, `is_stalled`,
// `has_off_device_senders` and `local_senders` with its mutex held, so those may take only locks under which
// nothing else is locked.
#pragma once

#include <functional>

#include "core/residency/policy.hpp"
#include "core/support/stall_timer.hpp"
#include "perch/detail/abi/allocation.hpp"
#include "perch/detail/abi/lifecycle.hpp"
#include "perch/detail/protocol/kernel_params.hpp"

namespace perch::detail {

// How often an idle block that has a feature reads its doorbell and publishes its progress.
inline constexpr std::chrono::microseconds publish_interval{8};

class Feature {
 public:
  virtual ~Feature() = default;

  // Fills in this feature's part of the kernel's argument.
  virtual void add_params(wire::KernelParams& params) const = 0;
  virtual void add_metrics(Metrics& metrics) const = 0;
  // Whether the feature holds work that the kernel has not finished. Work moves from the host's queues to the
  // features, in the order that they were added, so the caller asks in that order and misses none.
  [[nodiscard]] virtual bool has_work() const = 0;
  // Returns a number that grows as the feature gets work done.
  [[nodiscard]] virtual std::uint64_t progress() const { return 0; }
  // These two let `wait_idle` leave out later work. The first marks the work that the feature has accepted so
  // far, and the second tells whether that work is finished, with all that it led to.
  [[nodiscard]] virtual std::uint64_t mark_work() const { return 0; }
  [[nodiscard]] virtual bool has_finished(std::uint64_t /*mark*/) const { return !has_work(); }
  // Throws if the feature has dropped work, so that a `wait_idle` that finds the kernel idle still fails.
  virtual void require_no_dropped_work() const {}
  // Returns the error that must end the kernel, if its blocks have reported one.
  [[nodiscard]] virtual std::optional<Error> failure() const { return std::nullopt; }
  // Visits the work that a kernel which has ended did not handle.
  virtual void hand_back(FunctionRef<void(const UnhandledView&)> visit) = 0;
};

// Why a kernel makes no progress. The status is Ok if no cause is known.
struct Diagnosis {
  Status status = Status::Ok;
  std::string cause{};
};

// A feature that connects the kernel to other kernels, its peers, which can give it work and can block it. A
// kernel has at most one.
class PeerFeature : public Feature {
 public:
  // Makes the kernel known to its peers, once the residency manager has admitted it.
  virtual void enrol() = 0;
  // Stops the peers from sending to the kernel, and returns whether that has taken effect. Call it until it
  // has.
  [[nodiscard]] virtual bool close() = 0;
  // Forgets a kernel that is being destroyed, if it was enrolled. `queues` is empty unless a peer may still
  // complete a call in that memory, in which case the feature keeps it until none can.
  virtual void withdraw(Allocation queues) noexcept = 0;

  // Counts the messages from peers that the kernel has handled.
  [[nodiscard]] virtual std::uint64_t handled() const = 0;
  // Whether every block has found nothing that it can run, in this epoch or a later one.
  [[nodiscard]] virtual bool is_stalled(std::uint64_t epoch) const = 0;
  // Whether a message can arrive while no kernel is resident on this device.
  [[nodiscard]] virtual bool has_off_device_senders() const = 0;
  [[nodiscard]] virtual LocalSenders local_senders() const = 0;
  // Returns a function that tells whether the whole kernel has finished the work that it has been given so
  // far. Unlike `has_work`, that is exact even if the blocks' reports lag.
  [[nodiscard]] virtual std::function<bool()> watch_earlier_work() = 0;
  // Describes the kernel, and the peers that can hold up a wait on it.
  [[nodiscard]] virtual Activity activity(bool for_call) = 0;
  // Returns a function that does the same for the calls that have been queued so far. Once the kernel has
  // forwarded those, its later messages no longer count.
  [[nodiscard]] virtual std::function<Activity()> watch_earlier_calls() = 0;
  // Looks for the reason why a wait on the kernel is not ending. A cause that another host thread could still
  // remove counts only if `past_stall_timeout`.
  [[nodiscard]] virtual Diagnosis diagnose(bool past_stall_timeout, bool for_call) = 0;
  // Does the same for a ServerCall that was sent on to the kernel with this id. `stall` times that kernel.
  [[nodiscard]] virtual Diagnosis diagnose_holder(std::uint32_t id, StallTimer& stall,
                                                  Clock::duration stall_timeout) = 0;
  // Returns the cause of the latest diagnosis that was Blocked or Deadlock.
  [[nodiscard]] virtual std::string last_blockage() = 0;
};

}  // namespace perch::detail
