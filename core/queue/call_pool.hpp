// The host's end of the ServerCalls of one type to one kernel. perch/detail/protocol/call_slot.hpp has the
// invariants that it shares with the device.
//
// Invariants among host threads
//  1. `lock` guards everything, and nothing else is locked under it.
//  2. A slot is Free, Owned by the holder of a ticket, or Draining until the device has finished with it.
//  3. While a slot is Owned, only its owner changes its generation, position and deadline. So the owner polls
//     with `may_have_result`, which takes no lock.
#pragma once

#include <vector>

#include "core/device/runtime.hpp"
#include "core/support/spin_lock.hpp"
#include "perch/detail/abi/messaging.hpp"
#include "perch/detail/protocol/call_slot.hpp"

namespace perch::detail {

class CallPool : Noncopyable {
 public:
  struct Config {
    Runtime* runtime;
    std::uint32_t slots;
    std::uint32_t item_bytes;
    std::uint16_t log2_capacity;
    bool is_stream;

    friend bool operator==(const Config&, const Config&) = default;
    // Returns the host memory that a slot and its items take.
    [[nodiscard]] std::size_t slot_bytes() const;
  };

  explicit CallPool(const Config& config);

  [[nodiscard]] const Config& config() const { return config_; }
  [[nodiscard]] std::size_t bytes() const { return memory_.bytes().size(); }

  // ---- Starting a call ----

  // Takes a slot. With OutputFull, the result's count is a number that changes whenever one is freed.
  Progress open(Clock::time_point deadline, std::uint32_t& index, wire::CallHandle& handle);
  // Frees a slot whose handle was never sent.
  void undo_open(std::uint32_t index);

  // ---- By the owner of a slot ----

  // Whether `has_result` can be true, unless the kernel has ended.
  [[nodiscard]] bool may_have_result(std::uint32_t index) const;
  // Returns the id of the K2K kernel that the call was last sent to, or zero.
  [[nodiscard]] std::uint32_t holder(std::uint32_t index) const {
    const wire::Versioned held{std::atomic_ref(slot(index).holder).load(std::memory_order::relaxed)};
    return held.value_for(calls_[index].generation);
  }
  [[nodiscard]] bool has_result(std::uint32_t index);
  // Takes the reply, the next item or the end. It gives the slot up if the call is then over.
  Progress take(std::uint32_t index, Drain drain);
  // Ends the call with this status, unless it has ended or the device is just ending it.
  void stop(std::uint32_t index, Status why);
  // Gives the slot up. That cancels a stream.
  void abandon(std::uint32_t index);

  // ---- From any thread ----

  // Stops the calls whose deadlines have passed, and returns the next deadline.
  [[nodiscard]] Clock::time_point stop_late_calls();
  void stop_all(Status why);
  // Stops with Terminated the calls that were last sent to this K2K kernel. Returns whether there were any.
  [[nodiscard]] bool stop_lost(std::uint32_t kernel);
  // Whether the device has finished with every slot, and no ticket is left.
  [[nodiscard]] bool is_unused();
  // Ends in the device's place the calls that `stop_all` or `stop_lost` has found, so that their slots can be
  // used again. No message-driven kernel may be resident. This enters the driver.
  void close_stopped();

  SpinLock lock;

 private:
  enum class State : std::uint8_t { Free, Owned, Draining };
  struct Call {
    Clock::time_point deadline = Clock::time_point::max();
    std::uint32_t generation = 0;
    std::uint32_t position = 0;  // This is the next item to read.
    State state = State::Free;
    std::atomic<Status> stop = Status::Ok;
    bool has_stop_won = false;  // The device was not yet ending the call when it was stopped.
    bool is_lost = false;       // No handler may be left that would end the call.
  };

  [[nodiscard]] wire::CallSlot& slot(std::uint32_t index) const {
    return *reinterpret_cast<wire::CallSlot*>(&memory_.bytes()[index * slot_bytes_]);
  }
  [[nodiscard]] wire::CallCounters* counters(std::uint32_t index) const {
    return reinterpret_cast<wire::CallCounters*>(counters_.bytes().data()) + index;
  }
  [[nodiscard]] std::span<std::uint64_t> item(std::uint32_t index, std::uint32_t position) const;
  [[nodiscard]] bool has_item(std::uint32_t index, std::uint32_t position) const;
  // Returns `closing` or `outcome`, if the slot's current call has written it.
  [[nodiscard]] std::optional<std::uint64_t> read_end(std::uint32_t index,
                                                      std::uint64_t wire::CallSlot::* word) const;
  [[nodiscard]] bool is_late(std::uint32_t index) const;

  // These need the lock.
  [[nodiscard]] Progress peek(std::uint32_t index);
  void stop_locked(std::uint32_t index, Status why);
  void give_up(std::uint32_t index);
  [[nodiscard]] bool try_free(std::uint32_t index);
  void free_drained();

  Config config_;
  std::size_t slot_bytes_ = config_.slot_bytes();
  Allocation memory_;
  Allocation counters_;
  std::vector<Call> calls_;
  std::vector<std::uint32_t> free_;  // The slot that was freed last is used first, because it is cached.
  std::vector<std::uint32_t> draining_;
  std::size_t frees_ = 0;
};

}  // namespace perch::detail
