// Passes an ordinary message from the scheduler warp to one group of workers, and its outcome back. The
// message stays in the host's ring or its link meanwhile, so it keeps its place in their order, and is handed
// back like any other.
//
// Invariants
//  1. The scheduler warp writes the slot, and releases it as Posted. One worker makes it Taken by an
//     acquiring compare-exchange. Its leader releases it as Empty after the group's barrier, and with it the
//     outcome and the reply.
//  2. The scheduler warp waits for that, which is safe because workers outlast it. If the block has failed,
//     no worker will come, so it takes the message back unless one has it already.
#pragma once

#include <span>

#include "perch/detail/kernel/sched/deques.hpp"
#include "perch/device/launch_context.hpp"

namespace perch::detail {

class MessageSlot {
 public:
  PERCH_DEVICE explicit MessageSlot(wire::SchedulerShared& shared) : slot_(shared.message) {}

  // Every lane of the scheduler warp calls this, with lane 0's arguments. It returns whether the message was
  // handled.
  [[nodiscard]] PERCH_DEVICE bool run(const LaunchContext& thread, std::uint32_t type,
                                      std::span<const std::byte> message, const auto& has_failed) const {
    const bool is_lane_0 = thread.lane() == 0;
    thread.sync_warp();
    if (is_lane_0) {
      slot_.data = message.data();
      slot_.bytes = static_cast<std::uint32_t>(message.size());
      slot_.type = type;
      slot_.outcome = 0;
      state().store(posted, std::memory_order::release);
    }
    while (thread.warp_any(is_lane_0 && state().load(std::memory_order::acquire) != empty)) {
      if (thread.warp_any(is_lane_0 && has_failed() && change(posted, empty))) return false;
    }
    thread.sync_warp();
    return true;
  }
  [[nodiscard]] PERCH_DEVICE wire::Outcome outcome() const { return {slot_.outcome}; }

  // These are for a handler that sends; see invariant 3 of send_credit.hpp.
  [[nodiscard]] PERCH_DEVICE bool holds_items() const {
    return BlockRef<std::uint32_t>(slot_.holds_items).load() != 0;
  }
  PERCH_DEVICE void hold_items(bool holds) const {
    BlockRef<std::uint32_t>(slot_.holds_items).store(holds ? 1 : 0);
  }

  // ---- The workers' side ----

  [[nodiscard]] PERCH_DEVICE bool is_posted() const { return state().load() == posted; }
  // Every lane calls this.
  [[nodiscard]] PERCH_DEVICE bool take(const LaunchContext& thread) const {
    if (!thread.warp_any(thread.lane() == 0 && is_posted() && change(posted, taken))) return false;
    if (thread.lane() == 0) hold_items(false);
    thread.sync_warp();
    return true;
  }
  [[nodiscard]] PERCH_DEVICE std::uint32_t type() const { return slot_.type; }
  [[nodiscard]] PERCH_DEVICE std::span<const std::byte> message() const { return {slot_.data, slot_.bytes}; }
  PERCH_DEVICE void fail(wire::Outcome failure) const {
    BlockRef<std::uint64_t>(slot_.outcome).fetch_max(failure.bits);
  }
  PERCH_DEVICE void finish() const { state().store(empty, std::memory_order::release); }

 private:
  static constexpr std::uint32_t empty = 0;
  static constexpr std::uint32_t posted = 1;
  static constexpr std::uint32_t taken = 2;

  [[nodiscard]] PERCH_DEVICE BlockRef<std::uint32_t> state() const {
    return BlockRef<std::uint32_t>(slot_.state);
  }
  [[nodiscard]] PERCH_DEVICE bool change(std::uint32_t from, std::uint32_t to) const {
    return state().compare_exchange(from, to, std::memory_order::acquire);
  }

  wire::PostedMessage& slot_;
};

}  // namespace perch::detail
