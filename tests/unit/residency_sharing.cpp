// Tests the rules by which the residency policy shares the device: leases that adapt, leases during other
// threads' driver calls, and idle timeouts.
#include <gtest/gtest.h>

#include "tests/unit/residency_snapshots.hpp"

namespace perch::detail::snapshots {
namespace {

constexpr Clock::duration default_lease = LaunchOptions{}.lease;
constexpr Clock::duration margin = default_lease / 16;
constexpr ResidentTraits default_traits{.lease = default_lease};

// Returns a kernel on every multiprocessor whose epoch has just started, after a gap that was measured.
KernelSnapshot after_gap(Clock::duration gap) {
  KernelSnapshot kernel = resident(0us);
  kernel.traits.coverage = 1;
  kernel.epoch = kernel.history.timed_epoch = 7;
  kernel.history.usual_gap = 4us;
  kernel.gap = gap;
  return kernel;
}

bool finds_waiting_work(const KernelSnapshot& kernel) {
  return plan_for(snapshot_of({kernel})).state.contended_at.has_value();
}

TEST(AdaptiveLeases, OnlyAGapWellAboveTheUsualOneShowsWaitingWork) {
  EXPECT_FALSE(finds_waiting_work(after_gap(14us)));
  EXPECT_TRUE(finds_waiting_work(after_gap(15us)));
  // A kernel of 20 microseconds also shows on a device whose gaps are longer than that.
  KernelSnapshot slow = after_gap(45us);
  slow.history.usual_gap = 25us;
  EXPECT_TRUE(finds_waiting_work(slow));
  // The manager was late, so the gap says nothing about other work.
  KernelSnapshot untimed = after_gap(1s);
  untimed.history.timed_epoch = 0;
  EXPECT_FALSE(finds_waiting_work(untimed));
}

TEST(AdaptiveLeases, ABlockedLaunchOrALateSuccessorShowsWaitingWork) {
  KernelSnapshot blocked = resident(0us);
  blocked.history.blocked_for = 100us;
  EXPECT_FALSE(finds_waiting_work(blocked));
  blocked.history.blocked_for = 250us;
  EXPECT_TRUE(finds_waiting_work(blocked));
  EXPECT_EQ(plan_for(snapshot_of({blocked})).decisions[0].history.blocked_for, 0us);

  KernelSnapshot late = after_gap(0us);
  late.has_entered = false;
  late.waits_for_space = true;
  EXPECT_FALSE(finds_waiting_work(late));
  late.launched_at = now - 1ms;
  EXPECT_TRUE(finds_waiting_work(late));
}

TEST(AdaptiveLeases, GapsThatHaveAllGrownBecomeTheUsualOnes) {
  KernelSnapshot kernel = after_gap(30us);
  int epochs = 0;
  for (; epochs < 10'000 && finds_waiting_work(kernel); ++epochs)
    kernel.history.usual_gap = plan_for(snapshot_of({kernel})).decisions[0].history.usual_gap;
  EXPECT_GT(epochs, 500);
  EXPECT_LT(epochs, 2000);
}

TEST(AdaptiveLeases, AGapIsMeasuredOnlyIfKernelsCoverHalfTheMultiprocessors) {
  KernelSnapshot kernel = resident(lease);
  kernel.epoch = 3;
  kernel.traits.coverage = 0.3;
  EXPECT_EQ(plan_for(snapshot_of({kernel})).decisions[0].history.timed_epoch, 0U);
  EXPECT_EQ(plan_for(snapshot_of({kernel, kernel})).decisions[0].history.timed_epoch, 4U);
}

TEST(AdaptiveLeases, ManyKernelsAreNeitherTimedNorRelaunchedFasterThanTheManagerCan) {
  KernelSnapshot kernel = resident(lease);
  kernel.epoch = 3;
  kernel.traits.coverage = 0.1;
  const auto plan_for_count = [&](std::size_t count) {
    Snapshot snapshot = snapshot_of(std::vector(count, kernel));
    snapshot.limits.max_resident_kernels = 128;
    snapshot.state.contended_at = now;
    return plan_for(snapshot);
  };
  EXPECT_EQ(plan_for_count(8).decisions[0].history.timed_epoch, 4U);
  EXPECT_EQ(plan_for_count(9).decisions[0].history.timed_epoch, 0U);
  EXPECT_EQ(lease_for(default_traits, plan_for_count(20).state, {}, now), 1ms + margin);
  EXPECT_EQ(lease_for(default_traits, plan_for_count(128).state, {}, now), default_lease);
}

TEST(AdaptiveLeases, TheRunningEpochIsCutShort) {
  Snapshot snapshot = snapshot_of({resident(200us)});
  EXPECT_EQ(actions_for(snapshot), Actions{Action::None});
  snapshot.state.contended_at = now;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::Launch});
}

TEST(AdaptiveLeases, LeasesDoubleUntilTheyAreTheKernelsOwn) {
  const PolicyState state{.contended_at = now};
  std::vector<Clock::duration> lengths;
  for (Clock::time_point start = now; lease_for(default_traits, state, {}, start) != default_lease;
       start += lengths.back())
    lengths.push_back(lease_for(default_traits, state, {}, start) - margin);
  EXPECT_EQ(lengths, (std::vector<Clock::duration>{200us, 200us, 400us, 800us, 1600us, 3200us}));
}

TEST(AdaptiveLeases, UndisturbedUnlimitedElevatedAndShortLeasesAreKept) {
  const PolicyState contended{.contended_at = now};
  EXPECT_EQ(lease_for(default_traits, {}, {}, now), default_lease);
  EXPECT_EQ(lease_for({.lease = forever}, contended, {}, now), forever);
  EXPECT_EQ(lease_for({.lease = default_lease, .is_elevated = true}, contended, {}, now), default_lease);
  EXPECT_EQ(lease_for({.lease = 1ns}, contended, {}, now), 1ns);
}

TEST(DriverCalls, EvenAnUnlimitedLeaseIsShortWhileACallMayBeWaiting) {
  EXPECT_EQ(lease_for({.lease = forever}, {}, {.waiting_since = now}, now), 200us + margin);
  EXPECT_EQ(lease_for({.lease = forever}, {}, {.waiting_since = now - 1h}, now), default_lease);
}

TEST(DriverCalls, AKernelGetsOneEpochThatOutlastsACallWhichBlocksLaunches) {
  Snapshot snapshot = snapshot_of({resident(0us)});
  snapshot.kernels[0].lease = lease;
  snapshot.calls.blocks_launches_until = now + 100ms;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::Launch});
  EXPECT_TRUE(plan_for(snapshot).is_extending);

  snapshot.kernels[0].lease = lease_for(snapshot.kernels[0].traits, {}, snapshot.calls, now);
  EXPECT_EQ(snapshot.kernels[0].lease, 100ms + margin);
  snapshot.checked_at = snapshot.now = now + 99ms;
  snapshot.host_is_waiting = true;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::None});
  EXPECT_FALSE(plan_for(snapshot).is_extending);
  snapshot.now = now + 100ms;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::Launch});
}

TEST(DriverCalls, NoLeaseIsExtendedWhileKernelsTakeTurnsOrACallWaitsForThem) {
  DriverCalls calls{.blocks_launches_until = now + 100ms};
  EXPECT_EQ(lease_for(default_traits, {.is_crowded = true}, calls, now), default_lease);
  calls.waiting_since = now;
  EXPECT_LT(lease_for(default_traits, {}, calls, now), default_lease);
}

// Returns an event-driven kernel that has run, has left, and had its last message `idle_for` ago.
KernelSnapshot parked(Clock::duration idle_for, double share = 0.1) {
  KernelSnapshot kernel = event_driven(absent(share));
  kernel.epoch = 1;
  kernel.history.busy_at = now - idle_for;
  return kernel;
}

TEST(DriverCalls, AnEventDrivenKernelInRecentUseIsResidentWhileLaunchesAreBlocked) {
  Snapshot snapshot = snapshot_of({parked(10ms), parked(1s), event_driven(resident(1ms))});
  snapshot.calls.blocks_launches_until = now + 100ms;
  EXPECT_EQ(actions_for(snapshot), (Actions{Action::Launch, Action::None, Action::None}));
}

TEST(IdleTimeout, AKernelStaysForItsTimeoutAcrossLeases) {
  KernelSnapshot kernel = event_driven(resident(0us));
  kernel.traits.idle_timeout = 0ns;
  EXPECT_EQ(action_for(kernel), Action::Leave);
  kernel.traits.idle_timeout = 20ms;
  kernel.history.busy_at = now - 19ms;
  EXPECT_EQ(action_for(kernel), Action::None);
  kernel.launched_at = now - lease;
  EXPECT_EQ(action_for(kernel), Action::Launch);
  kernel.history.busy_at = now - 20ms;
  EXPECT_EQ(action_for(kernel), Action::Leave);

  kernel = parked(19ms);
  kernel.traits.idle_timeout = 20ms;
  EXPECT_EQ(action_for(kernel), Action::Launch);
  kernel.history.busy_at = now - 20ms;
  EXPECT_EQ(action_for(kernel), Action::None);
}

TEST(IdleTimeout, AnIdleKernelNeverKeepsAnotherOut) {
  KernelSnapshot idle = parked(0us, 0.6);
  idle.traits.idle_timeout = forever;
  EXPECT_EQ(actions_for(snapshot_of({idle, waiting(), resident(0us, 0.6)})),
            (Actions{Action::None, Action::Launch, Action::None}));
  idle.is_resident = idle.has_entered = true;
  idle.launched_at = now;
  EXPECT_EQ(actions_for(snapshot_of({waiting(0.6), idle}))[1], Action::Leave);
}

}  // namespace
}  // namespace perch::detail::snapshots
