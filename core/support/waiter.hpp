// Paces a host thread that polls memory: it spins, then yields, then sleeps. It never enters the driver.
#pragma once

#include <algorithm>
#include <thread>

#include "core/support/pacing.hpp"
#include "core/support/stall_timer.hpp"
#include "perch/detail/abi/messaging.hpp"

namespace perch::detail {

class Waiter {
 public:
  static constexpr std::chrono::milliseconds suspect_after{50};

  Waiter(Wait wait, const Pacing& pacing)
      : wait_(wait), pacing_(pacing), spins_left_(pacing.spin_until.count() > 0 ? spins : 0) {}
  Waiter(Wait wait, bool may_spin) : Waiter(wait, Pacing::internal(may_spin)) {}

  [[nodiscard]] bool is_untimed() const { return wait_.gives_up; }
  [[nodiscard]] bool never_waits() const { return wait_.limit.count() <= 0; }

  // Returns true while the caller should simply poll again. `polls` is how many places it has just read. A
  // reply usually arrives before this first returns false, so the common wait never reads the clock.
  [[nodiscard]] bool spin(std::uint32_t polls) {
    if (spins_left_ < polls || never_waits()) return false;
    spins_left_ -= polls;
    return true;
  }

  // Whether the wait's limit is reached. The time counts from the first call of this or of `pause`.
  [[nodiscard]] bool is_over(Clock::time_point now = Clock::now()) {
    if (began_ == Clock::time_point()) began_ = quiet_since_ = now;
    return now - began_ >= wait_.limit;
  }

  // Lets some time pass. Returns false at once if the wait's limit is reached.
  [[nodiscard, gnu::noinline]] bool pause() {
    return pause_by([](Clock::duration length) { std::this_thread::sleep_for(length); });
  }
  // Does the same with a sleep that another thread can cut short.
  [[nodiscard]] bool pause_by(const auto& sleep) {
    if (never_waits()) return false;
    const Clock::time_point now = Clock::now();
    if (is_over(now)) return false;
    if (std::exchange(progressed_, false)) quiet_since_ = now;
    paused_at_ = now;

    const Clock::duration quiet = now - quiet_since_;
    if (quiet < pacing_.spin_until) {
      spins_left_ = spins;
    } else if (quiet < pacing_.yield_until) {
      std::this_thread::yield();
    } else {
      const Clock::duration length = std::min(quiet / pacing_.sleep_divisor, wait_.limit - (now - began_));
      sleep(std::clamp<Clock::duration>(length, min_sleep, pacing_.max_sleep));
    }
    return true;
  }

  // Returns the status of a wait for a reply that is over.
  [[nodiscard]] Status why_over() const {
    return wait_.limit.count() < 0 ? Status::NoReply : wait_.gives_up ? Status::Inactive : Status::Timeout;
  }

  // Whether nothing has moved for so long that the caller should look for a cause.
  [[nodiscard]] bool suspects_stall() const { return paused_at_ - quiet_since_ >= suspect_after; }

  // Notes that the queue has moved, so it is likely to move again soon.
  void progressed() { progressed_ = true; }

 private:
  static constexpr std::uint32_t spins = 2048;
  static constexpr std::chrono::microseconds min_sleep{10};

  Wait wait_;
  Pacing pacing_;
  bool progressed_ = false;
  std::uint32_t spins_left_;
  Clock::time_point began_;  // This is zero until the first pause.
  Clock::time_point quiet_since_;
  Clock::time_point paused_at_;
};

// Polls `holds` until it is true. Returns false if the waiter's time is up first.
template <class Condition>
[[nodiscard]] bool wait_until(Waiter waiter, const Condition& holds) {
  while (!holds()) {
    if (!waiter.pause()) return false;
  }
  return true;
}

// Does the same with no limit, and without spinning.
template <class Condition>
void wait_until(const Condition& holds) {
  static_cast<void>(wait_until(Waiter(Wait::up_to(forever), false), holds));
}

}  // namespace perch::detail
