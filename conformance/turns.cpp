// Cases for a chain of kernels that do not all fit. They count launches, and time nothing.
#include "k2k_support.hpp"

namespace conformance {
namespace {

// Runs calls round a ring that is one Stage longer than the device holds.
class Turns : public K2kFixture {
 protected:
  const std::uint32_t length = static_cast<std::uint32_t>(device.limits().max_resident_kernels) + 1;
  std::vector<perch::Kernel<Stage>> stages;

  void spawn(std::chrono::nanoseconds lease) {
    stages = spawn_ring(length, k2k_options.with_queue_capacity(2).with_lease(lease));
  }

  [[nodiscard]] std::uint64_t launches() const {
    std::uint64_t sum = 0;
    for (const auto& stage : stages) sum += stage.metrics().leases;
    return sum;
  }

  void call_through_all() const {
    std::uint32_t expected = 0;
    for (std::uint32_t position = 1; position <= length; ++position) expected = expected * 10 + position % 10;
    EXPECT_EQ(stages[0].call_for(Token{length - 1, 0}, long_timeout).value(), expected);
  }
};

CASE_F(Turns, ACallDownAChainThatDoesNotFitRelaunchesFewKernels, "LEA-18") {
  constexpr std::uint64_t calls = 3;
  // The lease is so long that only taking turns causes a launch.
  spawn(1h);
  call_through_all();
  // So low a limit comes from hardware queues or from blocking launches, where every idle kernel has to
  // leave.
  if (length <= 16) return;
  // On a busy host a kernel can start late, and all of them then take turns for a tenth of a second.
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = launches();
    for (std::uint64_t call = 0; call < calls; ++call) call_through_all();
    return launches() - before <= 3 * calls;
  }));
}

CASE_F(Turns, AChainThatDoesNotFitIsNotLaunchedWhileItIsIdle, "LEA-18") {
  spawn(5ms);
  call_through_all();
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = launches();
    std::this_thread::sleep_for(30ms);
    return launches() == before;
  }));
  call_through_all();
}

}  // namespace
}  // namespace conformance
