// Builds the snapshots on which the residency policy is tested.
#pragma once

#include <array>
#include <vector>

#include "core/residency/policy.hpp"

namespace perch::detail::snapshots {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)
using Action = Decision::Action;
using Parking = Decision::Parking;
using Actions = std::vector<Action>;

inline constexpr Clock::time_point now = Clock::time_point() + 1h;
inline constexpr Clock::duration lease = 1600us;

inline KernelSnapshot absent(double share = 0.1) { return {.traits = {lease, {share}}, .is_wanted = true}; }

inline KernelSnapshot waiting(double share = 0.1) {
  KernelSnapshot kernel = absent(share);
  kernel.has_work = true;
  return kernel;
}

// Returns an idle kernel whose epoch was launched `age` ago.
inline KernelSnapshot resident(Clock::duration age, double share = 0.1) {
  KernelSnapshot kernel = absent(share);
  kernel.is_resident = kernel.has_entered = kernel.is_between_handlers = true;
  kernel.launched_at = kernel.history.busy_at = now - age;
  return kernel;
}

inline KernelSnapshot leaving(Clock::duration asked_ago, double share = 0.1) {
  KernelSnapshot kernel = resident(asked_ago + lease, share);
  kernel.is_leaving = true;
  kernel.asked_at = now - asked_ago;
  return kernel;
}

inline KernelSnapshot with(bool ResidentTraits::* trait, KernelSnapshot kernel) {
  kernel.traits.*trait = true;
  return kernel;
}
inline KernelSnapshot event_driven(const KernelSnapshot& kernel) {
  return with(&ResidentTraits::is_event_driven, kernel);
}
inline KernelSnapshot elevated(const KernelSnapshot& kernel) {
  return with(&ResidentTraits::is_elevated, kernel);
}

// The policy only compares identities, so any distinct addresses will do.
inline const Resident* identity_of(std::size_t index) {
  static const std::array<std::max_align_t, 256> places{};
  return reinterpret_cast<const Resident*>(&places.at(index));
}

inline Snapshot snapshot_of(std::vector<KernelSnapshot> kernels) {
  return {.limits = {.max_resident_kernels = 8, .max_cooperative_kernels = 1},
          .now = now,
          .checked_at = now,
          .kernels = std::move(kernels)};
}

inline Plan plan_for(const Snapshot& snapshot) {
  Plan plan;
  plan_round(snapshot, plan);
  return plan;
}

inline Actions actions_for(const Snapshot& snapshot) {
  Actions actions;
  for (const Decision& decision : plan_for(snapshot).decisions) actions.push_back(decision.action);
  return actions;
}

inline Action action_for(const KernelSnapshot& kernel) { return actions_for(snapshot_of({kernel})).at(0); }

}  // namespace perch::detail::snapshots
