// The lock that guards one end of a queue for as long as it takes to copy a message. Its holder never waits
// for the kernel. A thread that finds it held spins briefly and then sleeps, because the holder has probably
// lost its core.
//
// Invariants
//  1. `holder_` alone gives mutual exclusion. A sleeper counts itself in `sleepers_`, and then sleeps for as
//     long as `holder_` is unchanged.
//  2. `unlock` has no fence between its store and its load, because every call would pay for one. So it can
//     miss a thread that is just falling asleep, and each sleep lasts at most a millisecond.
#pragma once

#include <atomic>
#include <thread>

#include "core/support/error.hpp"

namespace perch::detail {

// `try_lock` and `is_held` are sequentially consistent, as the handshakes in core/kernel/instance.hpp
// require.
class SpinLock {
 public:
  void lock() {
    if (!try_lock()) [[unlikely]]
      contend();
  }
  [[nodiscard]] bool try_lock() {
    std::thread::id nobody;
    return holder_.compare_exchange_strong(nobody, std::this_thread::get_id());
  }
  void unlock() {
    holder_.store({}, std::memory_order::release);
    if (sleepers_.load(std::memory_order::relaxed) > 0) [[unlikely]]
      wake_sleeper();
  }
  [[nodiscard]] bool is_held() const { return holder_.load() != std::thread::id(); }

  // An in-place callback of the user's runs under this lock, and could ask for the same lock again.
  void refuse_reentry() const {
    if (holder_.load(std::memory_order::relaxed) == std::this_thread::get_id()) {
      raise(Status::InvalidState,
            "a kernel was used from inside its own in-place callback, which would deadlock; "
            "use it after the callback has returned");
    }
  }

 private:
  [[gnu::noinline]] void contend();
  [[gnu::noinline]] void wake_sleeper();

  std::atomic<std::thread::id> holder_;
  std::atomic<std::uint32_t> sleepers_ = 0;
};

}  // namespace perch::detail
