// Tests the memory that a link gets when its sender's device can have no more peers.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "core/device/runtime.hpp"

namespace perch::detail {
namespace {

// The reference's fourth device has that many. The list of devices is read once, so this needs a new process.
[[noreturn]] void allocate_for_the_fourth_device() {
  setenv("PERCH_DEVICES", "2,3", 1);  // NOLINT(concurrency-mt-unsafe)
  const Allocation ring = Allocation::for_peer(Access::runtime(Device(0)), Access::runtime(Device(1)), 128);
  std::_Exit(ring.bytes().data() != nullptr && std::ranges::count(ring.bytes(), std::byte{0}) == 128 ? 0 : 1);
}

TEST(Peers, ADeviceThatHasTooManyStillGetsARing) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(allocate_for_the_fourth_device(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace perch::detail
