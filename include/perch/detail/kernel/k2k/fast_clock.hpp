// Tells the receive loop when the Arbiter is due to run, and collects the batches' times and counts until
// then. It is a local variable, and uses only the low 32 bits of the clock. That is enough because it never
// lives as long as those take to wrap, except during one long handler.
#pragma once

#include "perch/detail/kernel/k2k/view.hpp"

namespace perch::detail {

class FastClock {
 public:
  PERCH_DEVICE FastClock(const LaunchContext& thread, const K2kView& k2k) : thread_(thread), k2k_(k2k) {
    const wire::ArbiterState& state = k2k.shared().arbiter;
    const auto low_or_now = [&](std::uint64_t time) {
      return static_cast<std::uint32_t>(time > state.now ? time : state.now);
    };
    now_ = low_or_now(0);
    busy_until_ = low_or_now(state.busy_until);
    due_at_ = low_or_now(least(state.busy_until, state.idle_until));
  }

  // One thread calls this after a batch from the host, before it makes the next FastClock.
  PERCH_DEVICE static void record_host_batch(const LaunchContext& thread, const K2kView& k2k) {
    wire::ArbiterState& state = k2k.shared().arbiter;
    const std::uint64_t now = thread.ticks();
    record_batch(k2k, now - state.now, now, k2k.params().publish_ticks);
    state.now = now;
  }

  // A deadline is never as much as 2²⁴ ticks ahead, so one that seems to be is in the past.
  [[nodiscard]] static constexpr bool has_passed(std::uint32_t now, std::uint32_t time) {
    return time - now - 1 >= 1U << 24U;
  }

  [[nodiscard]] PERCH_DEVICE std::uint32_t now() const { return now_; }
  [[nodiscard]] PERCH_DEVICE std::uint32_t busy_until() const { return busy_until_; }

  // Reads the clock before a round of polling.
  [[nodiscard]] PERCH_DEVICE bool is_due(bool ignores_idle_time = false) {
    now_ = static_cast<std::uint32_t>(thread_.ticks());
    return has_passed(now_, busy_until_) || (!ignores_idle_time && has_passed(now_, due_at_));
  }
  // Does the same after a batch that had that many messages from links.
  [[nodiscard]] PERCH_DEVICE bool is_due_after(std::uint32_t handled) {
    const std::uint32_t began_at = now_;
    now_ = static_cast<std::uint32_t>(thread_.ticks());
    count_batch(handled, began_at, now_, k2k_.params().publish_ticks);
    return has_passed(now_, busy_until_);
  }

  // The Arbiter is due once `idle_ticks` have passed since the end of the batch with no other.
  PERCH_DEVICE void count_batch(std::uint32_t handled, std::uint32_t began_at, std::uint32_t ended_at,
                                std::uint64_t idle_ticks) {
    has_run_batch_ = true;
    handled_ += handled;
    empty_polls_ = 0;
    last_batch_ = ended_at - began_at;
    idle_since_ = ended_at;
    due_at_ = ended_at + static_cast<std::uint32_t>(idle_ticks);
  }
  PERCH_DEVICE void count_empty_polls(std::uint32_t endpoints) { empty_polls_ += endpoints; }

  // Returns the ticks since the clock was last read.
  [[nodiscard]] PERCH_DEVICE std::uint32_t elapsed() const {
    return static_cast<std::uint32_t>(thread_.ticks()) - now_;
  }

  // One thread calls this to add what it has collected to the ArbiterState.
  PERCH_DEVICE void flush() const {
    wire::ArbiterState& state = k2k_.shared().arbiter;
    const std::uint64_t now = thread_.ticks();
    // Only the last batch can have outlasted the low 32 bits.
    const std::uint64_t last_batch = last_batch_ + ((now - state.now) >> 32U << 32U);
    if (has_run_batch_) {
      record_batch(k2k_, last_batch, now - (static_cast<std::uint32_t>(now) - idle_since_),
                   due_at_ - idle_since_);
    }
    state.now = now;
    state.handled += handled_;
    state.empty_polls += empty_polls_;
  }

 private:
  // Only the last batch's length matters, because one that outlasts a lease makes the Arbiter due at once.
  PERCH_DEVICE static void record_batch(const K2kView& k2k, std::uint64_t length, std::uint64_t end,
                                        std::uint64_t idle_ticks) {
    wire::ArbiterState& state = k2k.shared().arbiter;
    state.has_run_batch = true;
    state.last_batch = length;
    state.idle_since = end;
    state.idle_until = end + idle_ticks;
    state.empty_polls = 0;
  }

  const LaunchContext& thread_;
  K2kView k2k_;
  std::uint32_t now_ = 0;
  std::uint32_t busy_until_ = 0;
  std::uint32_t due_at_ = 0;
  std::uint32_t idle_since_ = 0;
  std::uint32_t last_batch_ = 0;
  bool has_run_batch_ = false;
  std::uint32_t handled_ = 0;
  std::uint32_t empty_polls_ = 0;  // Since the last message.
};

}  // namespace perch::detail
