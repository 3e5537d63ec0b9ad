// A worker is an OS thread that runs tasks in the order of their submission.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

namespace perch::detail::reference {

class Worker {
 public:
  // The destructor waits for the remaining tasks.
  ~Worker() { submit(nullptr); }

  // The task must not throw.
  void submit(std::function<void()> task) {
    const std::scoped_lock lock(mutex_);
    tasks_.push_back(std::move(task));
    ++submitted_;
    has_task_.notify_one();
  }

  [[nodiscard]] bool is_idle() {
    const std::scoped_lock lock(mutex_);
    return finished_ == submitted_;
  }

  using Deadline = std::optional<std::chrono::steady_clock::time_point>;

  // Waits for the tasks submitted so far, and not for later ones.
  void wait(Deadline deadline = {}) {
    std::unique_lock lock(mutex_);
    const auto is_done = [this, submitted = submitted_] { return finished_ >= submitted; };
    deadline ? void(has_finished_.wait_until(lock, *deadline, is_done)) : has_finished_.wait(lock, is_done);
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    for (;;) {
      has_task_.wait(lock, [this] { return !tasks_.empty(); });
      std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      if (!task) return;
      lock.unlock();
      std::exchange(task, nullptr)();
      lock.lock();
      ++finished_;
      has_finished_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable has_task_;
  std::condition_variable has_finished_;
  std::deque<std::function<void()>> tasks_;
  std::uint64_t submitted_ = 0;
  std::uint64_t finished_ = 0;
  std::jthread thread_{[this] { run(); }};
};

}  // namespace perch::detail::reference
