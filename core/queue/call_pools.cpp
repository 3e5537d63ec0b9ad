// Lends call pools to kernels, and stops the calls whose deadlines pass. The host's clock alone judges a
// deadline, so the device's may drift.
//
// Invariants of the timer
//  1. The timer sets `wake_at_` to the end of time, then looks at the pools, and then lowers `wake_at_` to
//     the next deadline that it found. Any other thread only lowers it. All changes are made under `mutex_`.
//  2. A caller opens its call and then reads `wake_at_`. If that is no later than its deadline, a look at the
//     pools begins by then, so it need not take the mutex.
#include "core/queue/call_pools.hpp"

#include <condition_variable>

#include "core/support/no_destructor.hpp"

namespace perch::detail {
namespace {

// Returns false, having done nothing, while a handler overruns its lease.
bool close_stopped_calls(std::span<CallPool* const> pools) {
  const QuiesceGuard quiesce;
  if (!QuiesceGuard::await_all_left()) return false;
  for (CallPool* const pool : pools) pool->close_stopped();
  return true;
}

void close_after_overrun(const std::vector<CallPool*>& pools) try {
  for (;;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    const DriverUse use;
    if (close_stopped_calls(pools)) return;
  }
} catch (const Error&) {  // NOLINT(bugprone-empty-catch): the process is exiting, or the device is lost.
}

class CallPools {
 public:
  [[nodiscard]] CallPool* borrow(const CallPool::Config& config) {
    start_timer();
    if (BorrowedCallPool pool{take_returned(config)};
        pool && (pool->is_unused() || (close_stopped_calls(std::array{pool.get()}) && pool->is_unused())))
      return pool.release();
    auto pool = std::make_unique<CallPool>(config);
    const std::scoped_lock lock(mutex_);
    returned_.reserve(pools_.size() + 1);
    pools_.push_back(pool.get());
    return pool.release();
  }

  void give_back(CallPool* pool) {
    const std::scoped_lock lock(mutex_);
    returned_.push_back(pool);
  }

  [[nodiscard]] std::vector<CallPool*> all() {
    const std::scoped_lock lock(mutex_);
    return pools_;
  }

  void watch(Clock::time_point deadline) {
    if (deadline >= wake_at_.load()) return;
    const std::scoped_lock lock(mutex_);
    wake_at_ = std::min(wake_at_.load(), deadline);
    wakes_timer_.notify_one();
  }

 private:
  [[nodiscard]] CallPool* take_returned(const CallPool::Config& config) {
    const std::scoped_lock lock(mutex_);
    const auto found = std::ranges::find(returned_, config, &CallPool::config);
    if (found == returned_.end()) return nullptr;
    CallPool* const pool = *found;
    returned_.erase(found);
    return pool;
  }

  void start_timer() {
    // This runs before the driver's own exit handlers, which unmap the slots.
    [[maybe_unused]] static const int registered = std::atexit([] {
      if (!is_forked_child) no_destructor<CallPools>().stop_timer();
    });
    const std::scoped_lock lock(mutex_);
    if (!is_stopped_ && !timer_.joinable()) timer_ = std::thread([this] { run_timer(); });
  }

  void stop_timer() {
    std::unique_lock lock(mutex_);
    is_stopped_ = true;
    wakes_timer_.notify_one();
    lock.unlock();
    if (timer_.joinable()) timer_.join();
  }

  void run_timer() {
    for (std::unique_lock lock(mutex_); !is_stopped_;) {
      if (const Clock::time_point due = wake_at_; Clock::now() < due) {
        due == Clock::time_point::max() ? wakes_timer_.wait(lock) : void(wakes_timer_.wait_until(lock, due));
        continue;
      }
      wake_at_ = Clock::time_point::max();
      // NOLINTNEXTLINE(modernize-loop-convert): the vector can grow while the mutex is released.
      for (std::size_t at = 0; at < pools_.size(); ++at) {
        CallPool& pool = *pools_[at];
        lock.unlock();
        const Clock::time_point next = pool.stop_late_calls();
        lock.lock();
        wake_at_ = std::min(wake_at_.load(), next);
      }
    }
  }

  std::mutex mutex_;
  std::vector<CallPool*> pools_;
  std::vector<CallPool*> returned_;
  std::atomic<Clock::time_point> wake_at_ = Clock::time_point::max();
  std::condition_variable wakes_timer_;
  bool is_stopped_ = false;
  std::thread timer_;
};

}  // namespace

void ReturnCallPool::operator()(CallPool* pool) const noexcept {
  const CleanupGuard cleanup(*pool->config().runtime);
  if (!cleanup) return;
  pool->stop_all(Status::Terminated);
  no_destructor<CallPools>().give_back(pool);
}

BorrowedCallPool borrow_call_pool(const CallPool::Config& config) {
  return BorrowedCallPool(no_destructor<CallPools>().borrow(config));
}

void watch_deadline(Clock::time_point deadline) { no_destructor<CallPools>().watch(deadline); }

void end_lost_calls(Runtime& runtime, std::uint32_t holder) {
  std::vector<CallPool*> pools = no_destructor<CallPools>().all();
  std::erase_if(
      pools, [&](CallPool* pool) { return pool->config().runtime != &runtime || !pool->stop_lost(holder); });
  if (!pools.empty() && !close_stopped_calls(pools)) std::thread(close_after_overrun, pools).detach();
}

}  // namespace perch::detail
