// Tests the conversion of a trace's ticks to the host's clock.
#include <gtest/gtest.h>

#include "core/kernel/trace_recorder.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// A tick is a microsecond here.
ClockSample reading(Clock::duration time, std::uint64_t ticks, Clock::duration error) {
  return {Clock::time_point(time), ticks, 1'000'000, error};
}

TEST(ClockHistory, TakesOutASteadyDrift) {
  ClockHistory clock;
  clock.add(reading(1s, 0, 2us));
  clock.add(reading(2s + 100us, 1'000'000, 2us));
  EXPECT_EQ(clock.to_time(500'000), Clock::time_point(1500ms + 50us));
}

TEST(ClockHistory, APoorReadingDoesNotMakeTimeRunBackwards) {
  for (const bool is_first_poor : {false, true}) {
    ClockHistory clock;
    clock.add(is_first_poor ? reading(1s + 3ms, 0, 4ms) : reading(1s, 0, 2us));
    clock.add(is_first_poor ? reading(1s + 2ms, 2000, 2us) : reading(1s - 1ms, 2000, 4ms));
    EXPECT_EQ(clock.to_time(500), Clock::time_point(1s + 500us));
    EXPECT_EQ(clock.to_time(1500), Clock::time_point(1s + 1500us));
  }
}

}  // namespace
}  // namespace perch::detail
