// All that the residency manager knows of a kernel. An epoch is one launch of the kernel, counted from 1.
#pragma once

#include "core/residency/policy.hpp"
#include "core/support/spin_lock.hpp"

namespace perch::detail {

// What `Resident::park` finds after it has set its flag.
enum class ParkResult : std::uint8_t {
  Idle,     // The next sender will wake the manager.
  Sending,  // A send is in progress that may not see the flag, so the manager has to poll.
  HasWork,
};

class Resident {
 public:
  virtual ~Resident() = default;

  // ---- The manager calls these with its mutex held. They touch only memory ----

  [[nodiscard]] virtual const std::string& name() const = 0;
  [[nodiscard]] virtual ResidentTraits traits() const = 0;
  [[nodiscard]] virtual KernelState state() const = 0;
  // Entry::has_run says why this matters.
  [[nodiscard]] virtual bool has_run() const = 0;
  // These two tell whether every block has started, or has ended, this epoch or a later one.
  [[nodiscard]] virtual bool has_entered(std::uint64_t epoch) const = 0;
  [[nodiscard]] virtual bool has_left(std::uint64_t epoch) const = 0;
  [[nodiscard]] virtual bool has_work() const = 0;
  // Fills in the costly facts that `probes` names.
  virtual void probe(Probes probes, KernelSnapshot& facts) = 0;
  // Whether messages are waiting for an event, so that `poll_events` has something to do.
  [[nodiscard]] virtual bool awaits_event() const = 0;
  // Returns the error that must end the kernel, if its blocks have reported one.
  [[nodiscard]] virtual std::optional<Error> reported_failure(bool is_resident) const = 0;
  // Returns a clause for the error of a lost device, or nothing unless a handler has said that it traps.
  [[nodiscard]] virtual std::string describe_trap() const = 0;
  // Returns the locks of both ends of every queue.
  [[nodiscard]] virtual std::vector<SpinLock*> queue_locks() const = 0;

  // Writes every block's control word; see wire::leave and wire::halt.
  virtual void set_control(std::uint64_t control) = 0;
  // Makes the next sender wake the manager, and only then looks for work, so that no wake-up is lost.
  [[nodiscard]] virtual ParkResult park() = 0;
  virtual void unpark() = 0;
  // These change the kernel's state, and do nothing if it has ended. The last two are for process exit.
  virtual void fail(const Error& error) = 0;
  virtual void mark_terminating() = 0;
  virtual void mark_terminated() = 0;

  // ---- These enter the driver, so the manager calls them with its mutex released ----

  // The epoch ends by itself after `lease`. A caller's thread may call this too, but never two threads at
  // once.
  virtual void launch(std::uint64_t epoch, Clock::duration lease) = 0;
  // Throws if the device is lost.
  virtual void check_health() const = 0;
  // Releases the messages whose events are done, and returns how long to wait before the next call.
  [[nodiscard]] virtual Clock::duration poll_events() = 0;
};

}  // namespace perch::detail
