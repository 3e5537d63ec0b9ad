// Declares the two ways to make resident kernels give way to other GPU code before their leases end.
#pragma once

#include <string>

#include "perch/device.hpp"

namespace perch {

/// Keeps a device's message-driven kernels off the GPU while it exists, including those spawned meanwhile.
/// They stay `Active`, and their messages queue. Only a kernel that is terminating still runs.
///
/// Guards nest, in any order and in any threads, and the kernels return when the last one ends. An untimed
/// wait on such a kernel throws after its `stall_timeout`, and loses nothing.
class YieldGuard {
 public:
  /// Waits until the kernels have left, but only 100 ms for one that is in a long handler.
  [[nodiscard]] explicit YieldGuard(const Device& device);
  ///@{
  /// A guard cannot be copied or moved. Keep it in a `std::optional` or a `std::unique_ptr` to end it
  /// elsewhere.
  YieldGuard(const YieldGuard&) = delete;
  YieldGuard& operator=(const YieldGuard&) = delete;
  ///@}
  /// Never waits.
  ~YieldGuard();

  /// Whether no message-driven kernel is on the device now.
  [[nodiscard]] bool all_yielded() const;

 private:
  Device device_;
};

/// What `set_leave_on_demand` did.
struct LeaveOnDemandResult {
  bool is_on = false;     ///< Whether resident kernels now leave on demand.
  std::string refusal{};  ///< Why they do not, if that was asked for. Otherwise it is empty.
};

/// While this is on, the resident kernels of all devices leave as soon as any code in the process starts a
/// driver call that would wait for them, and return when it ends. They also stay resident while other code
/// pins host memory. It is off at first, and any thread may switch it at any time.
///
/// On CUDA it takes the process's only CUPTI subscription, which a profiler needs. If that is missing or
/// taken, or the backend has nothing like it, the result says so, and leases end such calls as before.
LeaveOnDemandResult set_leave_on_demand(bool on);

}  // namespace perch
