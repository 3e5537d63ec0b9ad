// The GPU that the reference backend pretends to be: its profile, its hardware queues, and whether it has
// faulted.
#pragma once

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

namespace perch::detail::reference {

struct Profile {
  std::string_view name;
  unsigned warp_size;
  bool independent_lanes;
  unsigned hardware_queues;  // For each priority level. Zero if every stream has its own.
  unsigned max_resident_kernels;
  std::size_t shared_bytes;  // Of a multiprocessor, all of which one block may have.
  std::uint64_t max_threads_per_dim;
  unsigned max_cluster_size;
  // Cooperative kernels run one at a time, are lost in a graph, and have their occupancy overstated.
  bool has_cooperative_queue;
};

// Kernels on one hardware queue run one after another, in the order that they came.
class HardwareQueue {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::condition_variable turn_;
  std::uint64_t next_ticket_ = 0;
  std::uint64_t serving_ = 0;
};

// The threads that the card holds, for blocks that must run at the same time. They get them in the order that
// they asked. That also bounds the fibers' stacks, each of which takes two of the process's memory mappings.
class Seats {
 public:
  explicit Seats(std::uint64_t count) : free_(count) {}

  void take(std::uint64_t count);
  void give_back(std::uint64_t count);

 private:
  HardwareQueue line_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::uint64_t free_;
};

class Machine {
 public:
  // They share this one machine, faults included. The first two have peer access, as have the last two.
  static constexpr int devices = 4;
  static constexpr unsigned multiprocessors = 8;
  static constexpr unsigned threads_per_multiprocessor = 2048;
  static constexpr unsigned blocks_per_multiprocessor = 16;
  static constexpr int lowest_priority = 1;
  static constexpr int highest_priority = -1;

  // Reads PERCH_PROFILE and PERCH_SEED on first use, and throws if either is malformed.
  [[nodiscard]] static Machine& get();
  Machine();

  [[nodiscard]] const Profile& profile() const { return profile_; }
  [[nodiscard]] std::optional<std::uint64_t> seed() const { return seed_; }
  // The queue for a new stream, or none.
  [[nodiscard]] HardwareQueue* assign_queue(int priority);
  // The queue that all cooperative kernels share, or none.
  [[nodiscard]] HardwareQueue* cooperative_queue() {
    return profile_.has_cooperative_queue ? &cooperative_queue_ : nullptr;
  }

  [[nodiscard]] Seats& seats() { return seats_; }
  // Whether a cooperative grid's first block starts only once the others have ended, as on a card that has
  // overstated its room. The tests of the roll call set this.
  std::atomic<bool> starts_grids_in_part = false;

  // As on a GPU, the first fault stops every kernel and fails every later call.
  void fault(std::string cause);
  [[nodiscard]] bool is_lost() const { return lost_.load(std::memory_order::acquire); }
  void check() const;

 private:
  const Profile& profile_;
  std::optional<std::uint64_t> seed_;
  std::deque<HardwareQueue> queues_;
  HardwareQueue cooperative_queue_;
  Seats seats_{std::uint64_t{multiprocessors} * threads_per_multiprocessor};
  std::atomic<unsigned> streams_ = 0;
  std::once_flag faulted_;
  std::string cause_;
  std::atomic<bool> lost_ = false;
};

}  // namespace perch::detail::reference
