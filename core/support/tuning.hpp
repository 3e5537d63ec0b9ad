// Says how the host and the blocks wait for each other. On a GPU both sides spin. The reference backend runs
// its blocks on the host's cores, where one side's spinning takes the time that the other side needs. This is
// the only place above the driver interface that tells the two apart.
#pragma once

#include "core/driver.hpp"

namespace perch::detail {

struct Tuning {
  bool host_spins = true;
  // The blocks sleep while they are idle, so the host calls `driver::wake` after it writes a doorbell.
  bool wakes_blocks = false;
  // Reading the clock delays a block's next poll, so it polls this many times first, for a few microseconds.
  // It is at least 2, because the FastLoop's last poll ignores the doorbell.
  std::uint32_t polls_per_clock_read = 48;
  // An idle warp that sleeps frees issue slots for a busy one, but takes a while to wake.
  std::uint32_t polls_before_sleep = 256;
  std::uint32_t warp_sleep_ns = 200;
  // The most by which an idle warp lengthens its pause between polls.
  std::chrono::microseconds max_backoff{0};
  // How much later than usual a queued launch may start although no other work is in its way.
  std::chrono::microseconds launch_jitter{9};

  [[nodiscard]] static Tuning of(const driver::Properties& device) {
    if (!device.shares_host_cores) return {};
    return {.host_spins = false,
            .wakes_blocks = true,
            .polls_per_clock_read = 2,
            .polls_before_sleep = 0,
            .warp_sleep_ns = 200'000,
            .max_backoff = std::chrono::microseconds(500),
            .launch_jitter = std::chrono::milliseconds(10)};
  }
};

}  // namespace perch::detail
