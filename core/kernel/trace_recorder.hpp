// The host's part of one traced kernel: its blocks' rings, the reason for each gap, and the readings of the
// device's clock that put the records on the host's. perch/detail/protocol/trace.hpp has the invariants.
#pragma once

#include <atomic>
#include <mutex>
#include <vector>

#include "core/device/runtime.hpp"
#include "perch/detail/abi/clock.hpp"
#include "perch/detail/protocol/trace.hpp"
#include "perch/trace.hpp"

namespace perch::detail {

// Converts ticks by interpolation between readings of the clock, which takes out a steady drift.
class ClockHistory {
 public:
  void add(const ClockSample& sample);
  // It needs at least one sample.
  [[nodiscard]] Clock::time_point to_time(std::uint64_t ticks) const;

 private:
  std::vector<ClockSample> samples_;  // The ticks are in ascending order.
};

class TraceRecorder {
 public:
  // One block's records, oldest first.
  struct Contents {
    std::vector<wire::TraceRecord> records;
    std::uint64_t dropped = 0;
  };

  // This enters the driver. `shared` is the offset of the TraceShared.
  TraceRecorder(Runtime& runtime, LaunchClockProbe probe, std::size_t blocks, std::size_t capacity,
                std::uint32_t shared);

  // Returns the parameters of the next epoch, and starts to collect the reason for the gap after it.
  [[nodiscard]] wire::TraceParams begin_epoch();
  // The first reason for leaving counts, unless the application then keeps the kernel away.
  void note_gap(GapReason reason);

  [[nodiscard]] Contents read(std::size_t block) const;
  // Reads the device's clock, which enters the driver. A lost device gives nothing.
  [[nodiscard]] std::optional<ClockSample> sample_clock() const;
  // Adds a reading, if there is one, and returns all that are kept.
  [[nodiscard]] ClockHistory clock_with(const std::optional<ClockSample>& sample);

 private:
  Runtime& runtime_;
  LaunchClockProbe probe_;
  Allocation rings_;
  wire::TraceParams params_;
  std::mutex mutex_;  // This guards what follows, and nothing is locked under it.
  std::optional<GapReason> gap_reason_;
  ClockHistory clock_;
};

}  // namespace perch::detail
