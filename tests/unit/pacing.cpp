// Tests how long a polling thread sleeps.
#include <gtest/gtest.h>

#include "core/support/polling_budget.hpp"
#include "core/support/waiter.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// Returns the sleep after a thousand polls of this cost, on a host that counts processor time in these steps.
Clock::duration settled_sleep(PollingBudget& budget, Clock::duration cost, Clock::duration step = 1ns) {
  Clock::duration sleep{};
  for (int polls = 0; polls <= 1000; ++polls)
    sleep = budget.shorten(20ms, [&] { return 7s + polls * cost / step * step; });
  return sleep;
}

TEST(PollingBudget, SleepsLongerOnlyWhereAPollIsCostly) {
  for (const auto& [cost, sleep] : {std::pair(3us, 2ms), {20us, 4ms}, {70us, 14ms}, {5000us, 20ms}}) {
    PollingBudget budget;
    EXPECT_EQ(settled_sleep(budget, cost), sleep);
  }
}

TEST(PollingBudget, SeesTheCostThroughACoarseClock) {
  PollingBudget budget;
  EXPECT_EQ(settled_sleep(budget, 70us, 10ms), 14ms);
}

TEST(PollingBudget, AShortSleepIsKeptAndStartsANewMeasurement) {
  PollingBudget budget;
  ASSERT_EQ(settled_sleep(budget, 70us), 14ms);
  EXPECT_EQ(budget.shorten(50us, [] { return Clock::duration(1h); }), 50us);
  EXPECT_EQ(settled_sleep(budget, 20us), 4ms);
}

TEST(PollingBudget, TheThreadsProcessorTimeLeavesOutItsSleep) {
  const Clock::duration before = thread_cpu_time();
  while (thread_cpu_time() == before) {
  }
  std::this_thread::sleep_for(100ms);
  EXPECT_LT(thread_cpu_time() - before, 100ms);
}

TEST(Waiter, NoSleepOutlastsTheLimit) {
  const Clock::time_point start = Clock::now();
  Waiter waiter(Wait::up_to(61min), {{}, {}, 1, 1h});
  ASSERT_FALSE(waiter.is_over(start - 1h));
  Clock::duration asked{};
  ASSERT_TRUE(waiter.pause_by([&](Clock::duration length) { asked = length; }));
  EXPECT_GT(asked, 0min);
  EXPECT_LE(asked, 1min);
}

}  // namespace
}  // namespace perch::detail
