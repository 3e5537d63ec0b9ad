// The reference backend's streams: their handles, which it reuses as a GPU's driver does, and their threads,
// which it lists for the calls that wait for the whole device.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "backends/kokkos/blocking_calls.hpp"
#include "backends/kokkos/machine.hpp"
#include "backends/kokkos/worker.hpp"
#include "core/driver.hpp"
#include "core/support/no_destructor.hpp"
#include "perch/detail/meta/function_ref.hpp"

namespace perch::detail {

namespace reference {

// Runs a stream's work. It outlives the stream's handle if the stream is destroyed with work pending.
struct StreamThread {
  HardwareQueue* queue = nullptr;
  std::atomic<const Entry*> resident = nullptr;  // The last resident kernel launched here has this code.
  std::deque<Worker> block_threads;              // They run co-scheduled blocks. Only `worker` uses them.
  Worker worker;
};

}  // namespace reference

// A handle. It is never freed, so that using it after the stream is destroyed gives an error.
class driver::Stream {
 public:
  std::atomic<std::uint64_t> id = 0;  // This is zero while the handle names no stream.
  int device = 0;
  std::optional<std::uint32_t> multiprocessors;
  std::shared_ptr<reference::StreamThread> thread;
  std::atomic<Graph*> capture = nullptr;
  std::uint64_t capture_number = 0;
};

namespace reference {

class StreamTable {
 public:
  [[nodiscard]] static StreamTable& get() { return no_destructor<StreamTable>(); }

  [[nodiscard]] driver::Stream* add(int device, HardwareQueue* queue) {
    const std::scoped_lock lock(mutex_);
    if (unused_.empty()) unused_.push_back(&handles_.emplace_back());
    driver::Stream* const stream = unused_.back();
    stream->thread = threads_.emplace_back(std::make_shared<StreamThread>());
    unused_.pop_back();
    stream->thread->queue = queue;
    stream->device = device;
    stream->multiprocessors.reset();
    stream->id = ++created_;
    return stream;
  }

  void remove(driver::Stream* stream) {
    Threads finished;  // These are joined after the lock has been released.
    const std::scoped_lock lock(mutex_);
    stream->id = 0;
    finishing_.push_back(std::move(stream->thread));
    unused_.push_back(stream);
    std::ranges::copy_if(finishing_, std::back_inserter(finished),
                         [](const auto& thread) { return thread->worker.is_idle(); });
    for (const auto& thread : finished) {
      std::erase(finishing_, thread);
      std::erase(threads_, thread);
    }
  }

  [[nodiscard]] std::size_t size() {
    const std::scoped_lock lock(mutex_);
    return handles_.size() - unused_.size();
  }

  [[nodiscard]] bool is_idle() {
    return std::ranges::all_of(threads(), [](const auto& thread) { return thread->worker.is_idle(); });
  }

  // Waits for the streams for whose `resident` the predicate holds.
  void wait_for(FunctionRef<bool(const Entry*)> is_chosen, Worker::Deadline deadline = {}) {
    for (const auto& thread : threads()) {
      if (is_chosen(thread->resident)) thread->worker.wait(deadline);
    }
  }

  void wait_for_ordinary() {
    wait_for([](const Entry* resident) { return resident == nullptr; });
  }

  // NVIDIA's driver waits for the resident kernels when it makes the 33rd stream or graph. This waits
  // likewise whenever `existing` of them are a multiple of 32.
  void wait_if_full(std::size_t existing) {
    if (existing == 0 || existing % 32 != 0) return;
    const ReportedCall waiting({driver::BlockingCall::Kind::MayWait});
    wait_for([](const Entry* resident) { return resident != nullptr; });
  }

 private:
  using Threads = std::vector<std::shared_ptr<StreamThread>>;

  [[nodiscard]] Threads threads() {
    const std::scoped_lock lock(mutex_);
    return threads_;
  }

  std::mutex mutex_;
  std::uint64_t created_ = 0;
  std::deque<driver::Stream> handles_;
  std::vector<driver::Stream*> unused_;
  Threads threads_;
  Threads finishing_;  // The streams of these threads have been destroyed.
};

}  // namespace reference
}  // namespace perch::detail
