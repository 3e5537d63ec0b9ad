// Runs one block of a kernel on the calling OS thread. The block's threads are fibers, which yield to one
// another at barriers, at warp operations and when they spin. Whatever would hang a GPU faults the machine
// instead, with a message that names the kernel, block and thread.
#pragma once

#include <functional>
#include <memory>
#include <random>

#include "backends/kokkos/coscheduled.hpp"
#include "backends/kokkos/fiber.hpp"
#include "backends/kokkos/spin_detector.hpp"
#include "core/driver.hpp"
#include "core/support/noncopyable.hpp"
#include "perch/detail/meta/function_ref.hpp"

namespace perch::detail::reference {

// Describes a launch. It holds a copy of the argument, so that a stream's thread can run it later, and more
// than once.
struct Grid {
  void (*body)(const std::byte* argument);
  std::vector<Chunk<max_argument_alignment>> argument;
  LaunchConfig config;
  std::string name;
  bool resident;
  bool cooperative;
  int device = 0;
  bool needs_fibers = true;  // This is false for a serial launch.
  std::uint64_t serial = 0;  // It gives each run a different shuffled schedule.
};

// The operations in which threads wait for one another, from the widest group to the narrowest.
enum class SyncPoint : std::uint8_t {
  None,
  SyncGrid,
  SyncCluster,
  SyncBlock,
  BlockAny,
  SyncWarp,
  Ballot,
  Shuffle
};

struct PolledSlot {
  std::string_view channel;
  std::uint32_t index = 0;
};

class Block : Noncopyable {
 public:
  // Without clusters, one Block can run many blocks of its grid, one after another. `cooperative` is null
  // unless the grid is.
  Block(const Grid& grid, Cluster& cluster, CooperativeGrid* cooperative);

  void run(Dim3 index);

  // ---- Called by the running thread ----

  [[nodiscard]] static Block& current();
  [[nodiscard]] const LaunchConfig& config() const { return grid_.config; }
  [[nodiscard]] Dim3 block_idx() const { return block_idx_; }
  [[nodiscard]] Dim3 thread_idx() const { return thread_->index; }
  [[nodiscard]] unsigned warp_size() const { return warp_size_; }
  [[nodiscard]] std::byte* shared_memory() const { return reinterpret_cast<std::byte*>(shared_.data()); }
  [[nodiscard]] std::byte* scratch(std::size_t bytes);
  [[nodiscard]] unsigned rank_in_cluster() const { return rank_in_cluster_; }
  // Translates an address in this block's shared memory to the same offset in another block of the cluster.
  [[nodiscard]] std::byte* map_shared(const std::byte* own, unsigned rank);

  // Returns whether any thread voted.
  bool sync_in_block(SyncPoint sync_point, bool vote);
  // Returns the ballot of the values, or for a shuffle the value of lane `source`.
  std::uint64_t sync_in_warp(SyncPoint sync_point, std::uint32_t value, unsigned source = 0);
  void observe_atomic(const void* word, std::uint64_t found, bool changed);
  void observe_swap();
  void poll_channel(PolledSlot slot, FunctionRef<bool()> poll);
  void sleep(std::chrono::nanoseconds length);
  // Returns whether every other warp waits at a barrier, in which case the OS thread may block.
  [[nodiscard]] bool is_only_runnable_warp() const;
  [[noreturn]] void fault(std::string_view cause);

 private:
  using Clock = SpinDetector::Clock;

  struct Thread {
    Dim3 index;
    unsigned rank = 0;
    std::unique_ptr<Fiber> fiber;  // It exists from the thread's first run until its end.
    bool ended = false;
    SyncPoint sync_point = SyncPoint::None;
    std::uint32_t value = 0;
    unsigned source = 0;
    std::uint64_t result = 0;
    SpinDetector spin;
    std::optional<PolledSlot> polled_slot;  // This is set while the thread waits for a channel.
  };

  struct Warp {
    // These masks hold the lanes that exist, those that can run, and those that wait in a warp operation.
    std::uint64_t lanes = 0;
    std::uint64_t ready = 0;
    std::uint64_t arrived = 0;
    SyncPoint sync_point = SyncPoint::None;
    // If lanes are not independent, a lane that spins is the only one of its warp to run.
    Thread* spinner = nullptr;
    // Once a lane has spun for `starvation_timeout`, the others run after all, to find out whether it is
    // waiting for them.
    Thread* long_spinner = nullptr;
  };

  struct Aborted {};

  void reset(Dim3 index);
  void poison_shared_memory();
  void wait_for_other_blocks(SyncPoint sync_point);
  void schedule();
  [[nodiscard]] bool run_warp(Warp& warp);
  [[nodiscard]] Thread* next_lane(Warp& warp);
  void resume(Thread& thread);
  void fiber_body();
  void run_body();
  void suspend();
  void yield();
  void back_off(std::uint64_t version);
  void release_warp(Warp& warp);
  void check_for_starvation(const void* changed_word);
  [[nodiscard]] bool is_deadlocked_on_shared_memory(Clock::time_point now) const;
  void check_for_channel_deadlock(std::uint64_t version);
  void report_stuck();
  void report(const Thread& thread, std::string_view cause);

  [[nodiscard]] Warp& warp_of(const Thread& thread) { return warps_[thread.rank / warp_size_]; }
  [[nodiscard]] std::uint64_t bit_of(const Thread& thread) const {
    return std::uint64_t{1} << thread.rank % warp_size_;
  }
  [[nodiscard]] Thread& lane_of(const Warp& warp, unsigned lane) {
    return threads_[static_cast<std::size_t>(&warp - warps_.data()) * warp_size_ + lane];
  }

  const Grid& grid_;
  Cluster& cluster_;
  CooperativeGrid* cooperative_;
  Machine& machine_ = Machine::get();
  unsigned warp_size_ = machine_.profile.warp_size;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::span<SharedChunk> shared_;
  std::vector<SharedChunk> scratch_;
  std::optional<std::minstd_rand> random_;
  std::function<void()> body_ = [this] { fiber_body(); };

  Dim3 block_idx_;
  unsigned rank_in_cluster_ = 0;
  Thread* thread_ = nullptr;
  std::uint64_t lanes_to_run_ = 0;  // These lanes of the current warp have yet to run in this round.
  std::size_t live_threads_ = 0;
  std::size_t at_barrier_ = 0;
  SyncPoint barrier_ = SyncPoint::None;
  bool any_vote_ = false;
  bool barrier_result_ = false;
  bool progressed_ = false;  // Some thread did more than spin or sleep in this round.
  DeadlockDetector::Reporter reporter_;
  unsigned idle_rounds_ = 0;
  unsigned atomics_ = 0;
};

}  // namespace perch::detail::reference
