// Tests which kernels the residency policy evicts, prefetches and watches on a crowded device.
#include <gtest/gtest.h>

#include <algorithm>
#include <string>

#include "tests/unit/residency_snapshots.hpp"

namespace perch::detail::snapshots {
namespace {

// Returns a chain on a device that holds `capacity` kernels. Each letter is a kernel that is `i`dle, `b`usy,
// `s`talled, `l`eaving, `w`aiting, or absent (`-`). The further down a resident one is, the later it was
// used.
Snapshot chain_of(std::string_view letters, std::uint32_t capacity) {
  Snapshot snapshot = snapshot_of({});
  snapshot.limits.max_resident_kernels = capacity;
  for (std::size_t index = 0; index < letters.size(); ++index) {
    const char letter = letters[index];
    const bool is_absent = letter == 'w' || letter == '-';
    KernelSnapshot& kernel = snapshot.kernels.emplace_back(is_absent       ? absent(0.001)
                                                           : letter == 'l' ? leaving(10us, 0.001)
                                                                           : resident(0us, 0.001));
    kernel.has_work = letter == 'w' || letter == 'b' || letter == 's';
    kernel.is_stalled = letter == 's';
    kernel.history.was_evicted = is_absent || letter == 'l';
    kernel.history.busy_at = is_absent ? now - 2ms : now - 1ms + 1us * static_cast<int>(index);
    kernel.traits.has_peers = true;
    kernel.traits.identity = identity_of(index);
    if (index > 0) kernel.senders = {true, identity_of(index - 1)};
  }
  return snapshot;
}

Snapshot without_routes(Snapshot snapshot) {
  for (KernelSnapshot& kernel : snapshot.kernels) kernel.senders = {};
  return snapshot;
}

// Returns a letter for each kernel: `L` to launch it, `E` to have it leave, or a dot.
std::string letters_for(const Snapshot& snapshot) {
  std::string letters;
  for (const Action action : actions_for(snapshot))
    letters += action == Action::Launch ? 'L' : action == Action::Leave ? 'E' : '.';
  return letters;
}

// Carries out a plan as if every kernel left and started at once.
void run_round(Snapshot& snapshot, std::size_t& launches) {
  const Plan plan = plan_for(snapshot);
  for (std::size_t index = 0; index < snapshot.kernels.size(); ++index) {
    KernelSnapshot& kernel = snapshot.kernels[index];
    const Decision& decision = plan.decisions[index];
    kernel.history = decision.history;
    if (decision.action == Action::None) continue;
    kernel.is_resident = kernel.has_entered = decision.action == Action::Launch;
    launches += kernel.is_resident ? 1 : 0;
  }
  snapshot.now += 1ns;
}

TEST(Eviction, OnlyAsManyKernelsLeaveAsAreNeeded) {
  EXPECT_EQ(letters_for(chain_of("iiiwi", 4)), "..E..");
  EXPECT_EQ(letters_for(chain_of("iilwi", 4)), ".....");
  EXPECT_EQ(letters_for(chain_of("ii-wi", 4)), "...L.");
  EXPECT_EQ(letters_for(chain_of("iii-i", 4)), ".....");
}

TEST(Eviction, AKernelThatIsSlowToLeaveDoesNotKeepAnotherWaiting) {
  Snapshot snapshot = chain_of("iilwi", 4);
  snapshot.kernels[2].asked_at = now - 2ms;
  EXPECT_EQ(letters_for(snapshot), ".E...");
}

TEST(Eviction, IdleKernelsLeaveBeforeStalledOnesWhichTakeTurns) {
  EXPECT_EQ(letters_for(chain_of("sbswi", 4)), "....E");
  EXPECT_EQ(letters_for(chain_of("bsswb", 4)), ".E...");
}

TEST(Eviction, TheKernelThatIsFurthestDownstreamLeavesIfNoneIsUpstream) {
  EXPECT_EQ(letters_for(chain_of("wiiii", 4)), "....E");
}

TEST(Eviction, AKernelThatIsColderThanTheWaitingOneLeavesFirst) {
  Snapshot snapshot = without_routes(chain_of("iiiiw", 4));
  EXPECT_EQ(letters_for(snapshot), "...E.");
  snapshot.kernels[1].history.busy_at = now - 4ms;
  snapshot.kernels[2].history.busy_at = now - 3ms;
  EXPECT_EQ(letters_for(snapshot), ".E...");
}

TEST(Eviction, OnlyAKernelThatHoldsWhatIsShortLeaves) {
  Snapshot snapshot = without_routes(chain_of("iiiw", 8));
  snapshot.kernels[0].traits.share.cooperative = snapshot.kernels[3].traits.share.cooperative = true;
  EXPECT_EQ(letters_for(snapshot), "E...");
}

TEST(Eviction, PersistentKernelsDownstreamOfAWaitingOneArePrefetched) {
  EXPECT_EQ(letters_for(chain_of("iiiwi-", 4)), ".EE...");
  EXPECT_EQ(letters_for(chain_of("w-----", 4)), "LLLL..");
  Snapshot snapshot = chain_of("w-----", 4);
  snapshot.kernels[1].traits.is_event_driven = true;
  snapshot.kernels[2].has_run = false;
  EXPECT_EQ(letters_for(snapshot), "L..LLL");
}

TEST(Eviction, NothingIsPrefetchedPastABranch) {
  Snapshot snapshot = chain_of("w-----", 4);
  snapshot.kernels[3].senders.only = identity_of(1);
  EXPECT_EQ(letters_for(snapshot), "LL....");
}

TEST(Eviction, APrefetchedKernelGetsTheSpaceThatIsFreedAfterTheWaitingOneHasStarted) {
  Snapshot snapshot = chain_of("i-lw-i", 4);
  ASSERT_EQ(letters_for(snapshot), "...L..");
  std::size_t launches = 0;
  run_round(snapshot, launches);
  snapshot.kernels[2].is_resident = false;
  EXPECT_EQ(letters_for(snapshot), "....L.");
}

TEST(Eviction, ABusyKernelKeepsALongLeaseOnlyWhileAnIdleOneCanMakeWay) {
  Snapshot snapshot = chain_of("biw", 2);
  snapshot.kernels[0].traits.lease = 1h;
  snapshot.kernels[0].launched_at = now - LaunchOptions{}.lease;
  EXPECT_EQ(letters_for(snapshot), ".E.");
  snapshot.kernels[1].has_work = true;
  EXPECT_EQ(letters_for(snapshot), "E..");
}

TEST(Eviction, EveryIdleKernelLeavesIfItIsUnknownWhichIsInTheWay) {
  Snapshot snapshot = chain_of("iiiwi", 4);
  snapshot.state.crowded_until = now + 1ms;
  EXPECT_EQ(letters_for(snapshot), "EEE.E");
  snapshot = chain_of("iiiwi", 4);
  snapshot.shares_hardware_queues = true;
  EXPECT_EQ(letters_for(snapshot), "EEE.E");
}

TEST(Eviction, TheManagerWatchesOnlyWhileMessagesFlowAndAnIdleChainLeaves) {
  Snapshot snapshot = chain_of("isi-i", 4);
  EXPECT_EQ(plan_for(snapshot).next_round, now + 500us);
  ++snapshot.kernels[0].traffic;
  EXPECT_EQ(plan_for(snapshot).next_round, now);
  EXPECT_TRUE(plan_for(snapshot).is_watching);
  EXPECT_EQ(plan_for(without_routes(snapshot)).next_round, now + 500us);

  snapshot = chain_of("iii-i", 4);
  snapshot.checked_at = snapshot.now = now + 100ms;
  ASSERT_EQ(letters_for(snapshot), "EEE.E");
  std::size_t launches = 0;
  run_round(snapshot, launches);
  EXPECT_EQ(letters_for(snapshot), ".....");
  EXPECT_EQ(plan_for(snapshot).next_round, snapshot.checked_at + 100ms);
}

TEST(Eviction, LaunchesGrowWithTheKernelsThatDoNotFit) {
  constexpr std::uint32_t capacity = 32;
  constexpr std::size_t calls = 40;
  for (const std::size_t excess : {1U, 2U, 8U}) {
    for (const bool has_routes : {true, false}) {
      Snapshot snapshot = chain_of(std::string(capacity, 'i') + std::string(excess, '-'), capacity);
      if (!has_routes) snapshot = without_routes(snapshot);
      std::size_t launches = 0;
      std::size_t misses = 0;
      for (std::size_t hop = 0; hop < calls * snapshot.kernels.size(); ++hop) {
        KernelSnapshot& kernel = snapshot.kernels[hop % snapshot.kernels.size()];
        misses += kernel.is_resident ? 0 : 1;
        kernel.has_work = true;
        for (int round = 0; round < 2 && !kernel.is_resident; ++round) run_round(snapshot, launches);
        ASSERT_TRUE(kernel.is_resident);
        kernel.has_work = false;
        ++kernel.traffic;
        run_round(snapshot, launches);
      }
      EXPECT_LE(launches, calls * excess * 3 / 2) << excess << " " << has_routes;
      EXPECT_TRUE(!has_routes || misses <= calls * 3 / 2) << excess << " " << misses;
    }
  }
}

}  // namespace
}  // namespace perch::detail::snapshots
