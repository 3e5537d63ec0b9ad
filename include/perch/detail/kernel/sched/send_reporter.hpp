// Tells the host what a scheduled handler has sent, and whether its block is waiting for credit. The host
// needs that to wake receivers, to time-slice kernels and to find deadlocks. kernel/k2k/progress.hpp does the
// same for the other executor.
#pragma once

#include "perch/detail/kernel/k2k/progress.hpp"
#include "perch/detail/kernel/sched/send_credit.hpp"

namespace perch::detail {

// Every lane of the scheduler warp makes each call.
template <class Handler>
class SendReporter {
 public:
  PERCH_DEVICE explicit SendReporter(const Block<Handler>& block)
      : thread_(block.thread), k2k_(block.k2k), credit_(block) {}

  PERCH_DEVICE void begin_epoch() const {
    if (thread_.lane() != 0) return;
    state().refused_before = read_back(k2k_.status().refused);
    state().blocked_reports = read_back(k2k_.status().blocked_reports);
  }

  // The caller releases afterwards.
  PERCH_DEVICE void report_sends() const {
    credit_.mirror_positions();
    if (thread_.lane() == 0) {
      publish(k2k_.status().refused,
              state().refused_before + BlockRef<std::uint32_t>(k2k_.shared().refused).load());
    }
    thread_.sync_warp();
  }

  // A block is stalled if it runs nothing and can start nothing, and blocked if it has work all the same.
  PERCH_DEVICE void report_stall(bool is_running, bool has_work) const {
    const auto [items, tx] = credit_.tightest();
    const bool is_blocked = !is_running && has_work && items == 0;
    fence<MemoryScope::System>(std::memory_order::release);
    if (thread_.lane() != 0) return;
    publish(k2k_.status().stalled_epoch, is_blocked || (!is_running && !has_work) ? k2k_.epoch() : 0);
    publish(k2k_.status().blocked_on, is_blocked ? 1 + tx : 0);
    publish(k2k_.status().blocked_reports, state().blocked_reports += is_blocked ? 1 : 0);
  }

 private:
  [[nodiscard]] PERCH_DEVICE wire::ArbiterState& state() const { return k2k_.shared().arbiter; }

  const LaunchContext& thread_;
  K2kView k2k_;
  SendCredit<Handler> credit_;
};

}  // namespace perch::detail
