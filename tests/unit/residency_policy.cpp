// Tests the occupancy budget and each rule of the residency policy, on snapshots that are made by hand or at
// random.
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "tests/unit/residency_snapshots.hpp"

namespace perch::detail::snapshots {
namespace {

TEST(OccupancyBudget, SharesThatSumToOneFitDespiteRounding) {
  OccupancyBudget budget({.max_resident_kernels = 100});
  for (int kernel = 0; kernel < 49; ++kernel) {
    ASSERT_TRUE(budget.fits({1.0 / 49}));
    budget.add({1.0 / 49});
  }
  EXPECT_FALSE(budget.is_overfull());
  EXPECT_FALSE(budget.fits({1.0 / 4224}));
}

TEST(OccupancyBudget, CooperativeKernelsHaveTheirOwnLimit) {
  OccupancyBudget budget({.max_resident_kernels = 4, .max_cooperative_kernels = 1});
  budget.add({0.1, true});
  EXPECT_TRUE(budget.fits({0.1, false}));
  EXPECT_FALSE(budget.fits({0.1, true}));
}

TEST(ResidencyPolicy, ASuccessorIsQueuedAtFifteenSixteenthsOfTheLease) {
  EXPECT_EQ(action_for(resident(0us)), Action::None);
  EXPECT_EQ(plan_for(snapshot_of({resident(0us)})).next_round, now + 1500us);
  EXPECT_EQ(action_for(resident(1500us)), Action::Launch);
  // One wake-up also relaunches the kernels that are in the last quarter of their epochs.
  EXPECT_EQ(actions_for(snapshot_of({resident(1500us), resident(1125us), resident(1124us)})),
            (Actions{Action::Launch, Action::Launch, Action::None}));
}

TEST(ResidencyPolicy, NoSuccessorIsQueuedBehindAnEpochThatHasNotStarted) {
  KernelSnapshot kernel = resident(lease);
  kernel.has_entered = false;
  EXPECT_EQ(action_for(kernel), Action::Leave);
}

TEST(ResidencyPolicy, AKernelThatLeftByItselfWhileTheManagerWasLateIsLaunchedAtOnce) {
  KernelSnapshot kernel = absent();
  kernel.launched_at = now - 1s;
  EXPECT_EQ(action_for(kernel), Action::Launch);
  kernel.is_wanted = false;
  EXPECT_EQ(action_for(kernel), Action::None);
}

TEST(ResidencyPolicy, AKernelInALongHandlerLeavesBeforeItIsLaunchedAgain) {
  Snapshot snapshot = snapshot_of({resident(lease)});
  snapshot.kernels[0].is_between_handlers = false;
  const Plan first = plan_for(snapshot);
  EXPECT_EQ(first.decisions[0].action, Action::None);
  EXPECT_EQ(first.next_round, now + 50us);
  snapshot.kernels[0].history = first.decisions[0].history;
  snapshot.now = now + 199us;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::None});
  snapshot.now = now + 200us;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::Leave});
  EXPECT_EQ(action_for(leaving(1s)), Action::None);
}

TEST(ResidencyPolicy, TheManagerBacksOffWhileAKernelLeaves) {
  EXPECT_EQ(plan_for(snapshot_of({leaving(39us)})).next_round, now);
  EXPECT_EQ(plan_for(snapshot_of({leaving(40us)})).next_round, now + 50us);
  EXPECT_EQ(plan_for(snapshot_of({leaving(4ms)})).next_round, now + 500us);
  EXPECT_EQ(plan_for(snapshot_of({leaving(1s)})).next_round, now + 1ms);
  Snapshot on_host_cores = snapshot_of({leaving(0us)});
  on_host_cores.host_spins = false;
  EXPECT_EQ(plan_for(on_host_cores).next_round, now + 50us);
}

TEST(ResidencyPolicy, ElevatedKernelsLeaveTogetherAndReturnOnlyWhenAllHaveLeft) {
  Snapshot snapshot = snapshot_of({elevated(resident(lease)), elevated(resident(0us)), resident(0us)});
  snapshot.state.elevated_since = now - lease;
  EXPECT_EQ(actions_for(snapshot), (Actions{Action::Leave, Action::Leave, Action::None}));
  snapshot.kernels = {elevated(absent()), elevated(leaving(100us)), absent()};
  EXPECT_EQ(actions_for(snapshot), (Actions{Action::None, Action::Leave, Action::Launch}));
  snapshot.kernels[1] = elevated(absent());
  EXPECT_EQ(actions_for(snapshot), Actions(3, Action::Launch));
  EXPECT_FALSE(plan_for(snapshot).state.elevated_since);
  // A kernel that overruns does not keep the others out.
  snapshot.kernels[1] = elevated(leaving(2ms));
  EXPECT_EQ(actions_for(snapshot)[0], Action::Launch);
}

TEST(ResidencyPolicy, AnIdleEventDrivenKernelLingersAndIsThenParked) {
  EXPECT_EQ(action_for(event_driven(resident(199us))), Action::None);
  KernelSnapshot kernel = event_driven(resident(200us));
  const Decision idle = plan_for(snapshot_of({kernel})).decisions[0];
  EXPECT_EQ(idle.action, Action::Leave);
  EXPECT_EQ(idle.parking, Parking::Park);
  EXPECT_EQ(action_for(with(&ResidentTraits::has_peers, kernel)), Action::None);
  ++kernel.traffic;
  EXPECT_EQ(action_for(kernel), Action::None);

  const Plan parked = plan_for(snapshot_of({event_driven(absent())}));
  EXPECT_EQ(parked.decisions[0].parking, Parking::Park);
  EXPECT_EQ(parked.next_round, now + 100ms);
  const Decision woken = plan_for(snapshot_of({event_driven(waiting())})).decisions[0];
  EXPECT_EQ(woken.action, Action::Launch);
  EXPECT_EQ(woken.parking, Parking::Unpark);
}

TEST(ResidencyPolicy, AParkedKernelIsPolledOnlyIfAPeerCouldSendToIt) {
  KernelSnapshot receiver = with(&ResidentTraits::has_peers, event_driven(absent()));
  EXPECT_EQ(plan_for(snapshot_of({receiver})).next_round, now + 100ms);
  EXPECT_EQ(plan_for(snapshot_of({receiver, with(&ResidentTraits::has_peers, resident(0us))})).next_round,
            now + 500us);
  receiver.has_off_device_senders = true;
  EXPECT_EQ(plan_for(snapshot_of({receiver})).next_round, now + 500us);
}

TEST(ResidencyPolicy, KernelsThatDoNotAllFitRunOnDemandAndInOrder) {
  EXPECT_EQ(actions_for(snapshot_of({absent(0.6), waiting(0.6), waiting(0.6), waiting(0.1)})),
            (Actions{Action::None, Action::Launch, Action::None, Action::None}));
  // An idle kernel makes way at once. A busy one keeps its epoch unless it is stalled, but gets no successor.
  KernelSnapshot busy = resident(0us, 0.6);
  const auto action_with_queue = [&] { return actions_for(snapshot_of({waiting(0.6), busy}))[1]; };
  EXPECT_EQ(action_with_queue(), Action::Leave);
  busy.has_work = true;
  EXPECT_EQ(action_with_queue(), Action::None);
  busy.is_stalled = true;
  EXPECT_EQ(action_with_queue(), Action::Leave);
  busy.is_stalled = false;
  busy.launched_at = now - lease;
  EXPECT_EQ(action_with_queue(), Action::Leave);
}

TEST(ResidencyPolicy, ALateStartMakesTheDeviceCountAsFull) {
  KernelSnapshot late = resident(2001us);
  late.has_entered = false;
  late.waits_for_space = true;
  const Plan plan = plan_for(snapshot_of({absent(), late}));
  EXPECT_EQ(plan.decisions[0].parking, Parking::Park);
  Snapshot later = snapshot_of({absent()});
  later.state = plan.state;
  later.checked_at = later.now = now + 99ms;
  EXPECT_EQ(actions_for(later), Actions{Action::None});
  EXPECT_EQ(plan_for(later).next_round, now + 100ms);
  later.now = now + 100ms;
  EXPECT_EQ(actions_for(later), Actions{Action::Launch});
}

// A profiler that replays launches makes them block too, so this is also the policy under such a profiler.
TEST(ResidencyPolicy, BlockingLaunchesRunOneKernelAtATimeOnDemand) {
  Snapshot snapshot = snapshot_of({absent()});
  snapshot.launches_block = true;
  snapshot.limits.max_resident_kernels = 1;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::None});
  snapshot.kernels = {absent(), waiting(), waiting()};
  EXPECT_EQ(actions_for(snapshot), (Actions{Action::None, Action::Launch, Action::None}));
}

TEST(ResidencyPolicy, AnOverrunDelaysFirstLaunchesButReservesNoSpace) {
  KernelSnapshot first = waiting();
  first.has_run = false;
  EXPECT_EQ(actions_for(snapshot_of({waiting(0.6), first, waiting(), leaving(101ms, 0.6)})),
            (Actions{Action::None, Action::None, Action::Launch, Action::None}));
}

TEST(ResidencyPolicy, AWaitingHostCapsAnUnlimitedLease) {
  Snapshot snapshot = snapshot_of({resident(LaunchOptions{}.lease)});
  snapshot.kernels[0].traits.lease = forever;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::None});
  snapshot.host_is_waiting = true;
  EXPECT_EQ(actions_for(snapshot), Actions{Action::Launch});
}

TEST(ResidencyPolicy, NoSuccessorIsQueuedBehindK2kOrScheduledWork) {
  KernelSnapshot kernel = resident(lease);
  kernel.has_unreported_work = true;
  EXPECT_EQ(action_for(kernel), Action::Leave);
}

class RandomSnapshots {
 public:
  Snapshot next() {
    Snapshot snapshot = snapshot_of({});
    snapshot.launches_block = one_in(10);
    snapshot.is_suspended = one_in(10);
    snapshot.host_is_waiting = one_in(4);
    snapshot.state.crowded_until = one_in(8) ? now + age() : now - age();
    if (one_in(2)) snapshot.state.elevated_since = now - age();
    if (one_in(3)) snapshot.state.contended_at = now - age();
    if (one_in(5)) snapshot.calls.waiting_since = now - age();
    if (one_in(5)) snapshot.calls.blocks_launches_until = now + age();
    snapshot.kernels.resize(random_() % 7);
    for (std::size_t index = 0; index < snapshot.kernels.size(); ++index) {
      snapshot.kernels[index] = next_kernel();
      snapshot.kernels[index].traits.identity = identity_of(index);
    }
    return snapshot;
  }

 private:
  bool one_in(unsigned count) { return random_() % count == 0; }
  Clock::duration age() { return std::chrono::microseconds(random_() % (1U << (random_() % 19))); }

  KernelSnapshot next_kernel() {
    KernelSnapshot kernel = one_in(3) ? absent() : one_in(4) ? leaving(age()) : resident(age());
    kernel.traits = {one_in(8) ? forever : 1us + age(),
                     {static_cast<double>(1 + random_() % 40) / 100, one_in(8)},
                     one_in(3),
                     one_in(5),
                     one_in(3)};
    kernel.traits.coverage = static_cast<double>(random_() % 100) / 100;
    if (one_in(4)) kernel.traits.idle_timeout = one_in(4) ? forever : age();
    kernel.lease = one_in(4) ? 1ms + age() : kernel.traits.lease;
    kernel.epoch = random_() % 3;
    kernel.history.timed_epoch = random_() % 3;
    kernel.gap = age();
    kernel.has_unreported_work = one_in(4);
    if (one_in(8)) kernel.state = KernelState::Terminating;
    if (one_in(4)) kernel.history.due_at = now - age();
    kernel.is_wanted = !one_in(8);
    kernel.has_run = !one_in(8);
    kernel.has_entered = kernel.is_resident && !one_in(8);
    kernel.waits_for_space = kernel.is_resident && !kernel.has_entered && one_in(2);
    kernel.has_work = one_in(2);
    kernel.traffic = random_() % 2;
    kernel.is_stalled = one_in(3);
    kernel.is_between_handlers = one_in(2);
    kernel.has_off_device_senders = one_in(2);
    if (one_in(2)) kernel.senders = {true, one_in(4) ? nullptr : identity_of(random_() % 7)};
    kernel.history.was_evicted = one_in(4);
    return kernel;
  }

  std::mt19937 random_{6};
};

TEST(ResidencyPolicy, ARandomPlanFitsTheDeviceAndStrandsNoKernel) {
  RandomSnapshots snapshots;
  for (int round = 0; round < 20'000; ++round) {
    const Snapshot snapshot = snapshots.next();
    const Plan plan = plan_for(snapshot);
    ASSERT_EQ(plan.decisions.size(), snapshot.kernels.size());
    ASSERT_GE(plan.next_round, now);
    OccupancyBudget budget(snapshot.limits);
    for (const KernelSnapshot& kernel : snapshot.kernels) {
      if (kernel.is_resident) budget.add(kernel.traits.share);
    }
    for (std::size_t index = 0; index < plan.decisions.size(); ++index) {
      const KernelSnapshot& kernel = snapshot.kernels[index];
      const auto& [history, action, parking] = plan.decisions[index];
      ASSERT_TRUE(action != Action::Leave || kernel.is_resident) << round;
      ASSERT_TRUE(parking != Parking::Park || (!kernel.has_work && action != Action::Launch)) << round;
      ASSERT_TRUE(!kernel.is_resident || plan.next_round <= now + health_interval) << round;
      if (action == Action::Launch) {
        ASSERT_TRUE(kernel.is_wanted && !snapshot.is_suspended) << round;
        ASSERT_TRUE(kernel.is_resident
                        ? kernel.has_entered && !kernel.is_leaving && !kernel.traits.is_elevated
                        : budget.fits(kernel.traits.share))
            << round;
        if (!kernel.is_resident) budget.add(kernel.traits.share);
      } else if (kernel.is_wanted && !kernel.is_resident && !snapshot.is_suspended) {
        // Either a sender wakes the manager, or the manager soon wakes by itself.
        ASSERT_TRUE(parking == Parking::Park || plan.next_round <= now + health_interval) << round;
      }
    }
  }
}

TEST(ResidencyPolicy, ARandomPlanDependsOnlyOnTheFactsThatWereProbed) {
  RandomSnapshots snapshots;
  for (int round = 0; round < 20'000; ++round) {
    const Snapshot snapshot = snapshots.next();
    Snapshot changed = snapshot;
    for (KernelSnapshot& kernel : changed.kernels) {
      const Probes probes = probes_for(kernel, snapshot, contention_in(snapshot));
      if (!probes.activity) ++kernel.traffic;
      if (!probes.activity && (kernel.is_resident || !kernel.is_wanted)) kernel.has_work = !kernel.has_work;
      if (!probes.stall) kernel.is_stalled = !kernel.is_stalled;
      if (!probes.handlers) kernel.is_between_handlers = !kernel.is_between_handlers;
      if (!probes.handlers) kernel.has_unreported_work = !kernel.has_unreported_work;
      if (!probes.gap) kernel.gap += 1s;
      if (!probes.senders) kernel.has_off_device_senders = !kernel.has_off_device_senders;
      if (!probes.senders) kernel.senders = {true, identity_of(0)};
    }
    const Plan plan = plan_for(snapshot);
    const Plan other = plan_for(changed);
    const auto outcome = [](const Decision& each) {
      return std::tuple(each.action, each.parking, each.history.traffic, each.history.busy_at,
                        each.history.due_at, each.history.timed_epoch, each.history.usual_gap,
                        each.history.traffic_at, each.history.was_evicted);
    };
    ASSERT_TRUE(std::ranges::equal(plan.decisions, other.decisions, {}, outcome, outcome)) << round;
    ASSERT_EQ(plan.next_round, other.next_round) << round;
    ASSERT_EQ(plan.state.contended_at, other.state.contended_at) << round;
  }
}

}  // namespace
}  // namespace perch::detail::snapshots
