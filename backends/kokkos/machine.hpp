// Models the GPU that the reference backend simulates: its profile, its hardware queues and its fault state.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>

namespace perch::detail::reference {

struct Profile {
  std::string_view name;
  unsigned warp_size;
  bool independent_lanes;
  unsigned hardware_queues;  // Each priority has this many. Zero gives every stream its own.
  unsigned max_resident_kernels;
  std::size_t shared_bytes;  // A multiprocessor has this much, and one block may use it all.
  std::uint64_t max_threads_per_dim;
  unsigned max_cluster_size;
  // If set, cooperative kernels run one at a time, cannot be captured in a graph, and have their occupancy
  // overstated. They also run outside their stream's multiprocessors.
  bool has_cooperative_queue;
  // If set, streams have ids, and the work and the events of a stream outlive its handle.
  bool events_outlive_streams;
  // If set, a launch in a stream's host callback fails. Otherwise it is undefined, which is a fault here.
  bool refuses_launches_in_callbacks;
  bool has_async_copy;
};

// A ticket lock. Kernels on one hardware queue run one after another, in order of arrival.
class HardwareQueue {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    advanced_.wait(lock, [this, ticket = next_ticket_++] { return serving_ == ticket; });
  }

  void unlock() {
    const std::scoped_lock lock(mutex_);
    ++serving_;
    advanced_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable advanced_;
  std::uint64_t next_ticket_ = 0;
  std::uint64_t serving_ = 0;
};

// A FIFO counting semaphore for the threads that the device can hold, which co-scheduled blocks acquire. It
// also bounds the number of fiber stacks, each of which takes two of the process's memory mappings.
class ThreadBudget {
 public:
  explicit ThreadBudget(std::uint64_t count) : free_(count) {}

  void acquire(std::uint64_t count) {
    const std::scoped_lock in_order(fifo_);
    std::unique_lock lock(mutex_);
    freed_.wait(lock, [&] { return free_ >= count; });
    free_ -= count;
  }

  void release(std::uint64_t count) {
    const std::scoped_lock lock(mutex_);
    free_ += count;
    freed_.notify_one();
  }

 private:
  HardwareQueue fifo_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::uint64_t free_;
};

class Machine {
 public:
  // All devices share this one machine and its faults. Devices 0 and 1 have peer access, as do 2 and 3.
  static constexpr int devices = 4;
  static constexpr unsigned multiprocessors = 8;
  static constexpr unsigned threads_per_multiprocessor = 2048;
  static constexpr unsigned blocks_per_multiprocessor = 16;
  static constexpr int lowest_priority = 1;
  static constexpr int highest_priority = -1;

  // Reads PERCH_PROFILE, PERCH_SEED and PERCH_CHECK_ORDERING on first use, and throws if one is malformed.
  [[nodiscard]] static Machine& get();
  Machine();

  // Returns the queue for a new stream, or null if streams share none.
  [[nodiscard]] HardwareQueue* assign_queue(int priority);
  // Returns the queue that all cooperative kernels share, or null if there is none.
  [[nodiscard]] HardwareQueue* cooperative_queue() {
    return profile.has_cooperative_queue ? &cooperative_queue_ : nullptr;
  }

  const Profile& profile;
  const std::optional<std::uint64_t> seed;
  ThreadBudget thread_budget{std::uint64_t{multiprocessors} * threads_per_multiprocessor};
  // If set, a cooperative grid's first block starts only once the others have ended, as on a GPU that has
  // overstated its occupancy. The tests of the co-residency check set it.
  std::atomic<bool> starts_partial_grids = false;
  std::atomic<bool> has_watchdog = false;  // The tests set this before they open a device.
  std::atomic<bool> was_reset = false;     // The tests set this, in place of a vendor's device reset.

  // As on a GPU, the first fault stops every kernel and fails every later call.
  void fault(std::string cause);
  [[nodiscard]] bool is_lost() const { return lost_.load(std::memory_order::acquire); }
  void check() const;

 private:
  std::deque<HardwareQueue> queues_;
  HardwareQueue cooperative_queue_;
  std::atomic<unsigned> streams_ = 0;
  std::once_flag faulted_;
  std::string cause_;
  std::atomic<bool> lost_ = false;
};

}  // namespace perch::detail::reference
