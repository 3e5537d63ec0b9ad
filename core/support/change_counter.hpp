// Lets threads sleep until something has changed, or for a limited time. A thread reads the count, looks at
// what it waits for, and then sleeps only while the count is the same, so no wake-up is lost.
#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>

#include "core/support/stall_timer.hpp"

namespace perch::detail {

class ChangeCounter {
 public:
  [[nodiscard]] std::uint32_t count() const { return count_.load(); }

  // This takes no lock unless a thread is asleep.
  void advance() {
    ++count_;
    if (sleepers_.load() == 0) return;
    const std::scoped_lock lock(mutex_);
    changed_.notify_all();
  }

  void sleep_while(std::uint32_t seen, Clock::duration limit = std::chrono::hours(1)) {
    std::unique_lock lock(mutex_);
    ++sleepers_;
    changed_.wait_for(lock, limit, [&] { return count() != seen; });
    --sleepers_;
  }

 private:
  std::atomic<std::uint32_t> count_ = 0;
  std::atomic<std::uint32_t> sleepers_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
};

}  // namespace perch::detail
