// Termination detection for a scheduled kernel: one counter of the blocks and batches that are active.
// Invariant 4 of protocol/work_queue.hpp has the rules.
#pragma once

#include "perch/detail/meta/declarations.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/work_queue.hpp"
#include "perch/device/atomic.hpp"
#include "perch/device/launch_context.hpp"

namespace perch::detail {

// Every lane of the scheduler warp makes each call, except `read`.
template <class Handler>
class ActiveCount {
  // A 64-bit atomic is much more code, so the count has one only where it must share a word with the joins'.
  using Word = std::conditional_t<HasJoins<Handler>, std::uint64_t, std::uint32_t>;

 public:
  PERCH_DEVICE ActiveCount(const LaunchContext& thread, const wire::SchedulerParams& params,
                           wire::SchedulerState& state)
      : count_(word_in(*params.global)), state_(state), is_lane_0_(thread.lane() == 0) {}

  PERCH_DEVICE void activate_block() const {
    if (!state_.is_active) add(1);
    state_.is_active = true;
  }
  // The caller first releases what the block's work wrote.
  PERCH_DEVICE void deactivate_block() const {
    add(minus_one);
    state_.is_active = false;
  }

  // A batch counts while it is in a TransferSlot. Its receiver takes that count over, unless it is active
  // already.
  PERCH_DEVICE void send_batch() const { add(1); }
  PERCH_DEVICE void receive_batch() const {
    if (state_.is_active) add(minus_one);
    state_.is_active = true;
  }

  [[nodiscard]] PERCH_DEVICE wire::SchedulerCounts read() const {
    return {count_.load(std::memory_order::acquire)};
  }

 private:
  static constexpr Word minus_one = ~Word{0};

  [[nodiscard]] PERCH_DEVICE static Word& word_in(wire::SchedulerGlobal& global) {
    if constexpr (HasJoins<Handler>)
      return global.counts;
    else
      return global.active;
  }
  PERCH_DEVICE void add(Word more) const {
    if (is_lane_0_) count_.fetch_add(more);
  }

  AtomicRef<Word> count_;
  wire::SchedulerState& state_;
  bool is_lane_0_;
};

}  // namespace perch::detail
