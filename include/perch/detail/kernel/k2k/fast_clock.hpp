// Tells the receive loop when the Arbiter is due to run, and collects the batches' times and counts until
// then. It stays in registers, and uses only the low 32 bits of the clock. That is enough because it never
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

  // One of these two reads the clock before each round of polling. This follows a round that found nothing.
  [[nodiscard]] PERCH_DEVICE bool is_due_while_idle(bool ignores_idle_time = false) {
    now_ = static_cast<std::uint32_t>(thread_.ticks());
    return has_passed(ignores_idle_time ? busy_until_ : due_at_);
  }
  // This follows a batch, which had that many messages from links. The Arbiter is then due after `idle_ticks`
  // with no message.
  [[nodiscard]] PERCH_DEVICE bool is_due_after(std::uint32_t handled, std::uint64_t idle_ticks) {
    const std::uint32_t before = now_;
    now_ = static_cast<std::uint32_t>(thread_.ticks());
    has_run_batch_ = true;
    handled_ += handled;
    empty_polls_ = 0;
    last_batch_ = now_ - before;
    idle_since_ = now_;
    due_at_ = now_ + static_cast<std::uint32_t>(idle_ticks);
    return has_passed(busy_until_);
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

  // A deadline is never as much as 2²⁴ ticks ahead, so one that seems to be is in the past.
  [[nodiscard]] PERCH_DEVICE bool has_passed(std::uint32_t time) const {
    return time - now_ - 1 >= 1U << 24U;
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
