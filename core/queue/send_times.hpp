// Remembers when the host queued its latest messages to one block of a traced kernel.
//
// Invariants
//  1. Only the holder of the mailbox's `senders` writes. Any thread may read.
//  2. Each entry is a seqlock, whose version is the message's number: a writer clears that, writes the time,
//     and then sets it. A reader that finds the number before and after the time has that message's time.
#pragma once

#include <atomic>
#include <vector>

#include "core/support/stall_timer.hpp"

namespace perch::detail {

class SendTimes {
 public:
  explicit SendTimes(std::size_t capacity) : entries_(capacity) {}

  // Notes that the messages before `end`, from `first` on, were queued now.
  [[gnu::noinline]] void note(std::uint64_t first, std::uint64_t end) {
    const Clock::time_point now = Clock::now();
    for (std::uint64_t message = first; message < end; ++message) {
      Entry& entry = entries_[message % entries_.size()];
      entry.message.store(none, std::memory_order::relaxed);
      entry.time.store(now, std::memory_order::release);
      entry.message.store(message, std::memory_order::release);
    }
  }

  [[nodiscard]] std::optional<Clock::time_point> find(std::uint64_t message) const {
    const Entry& entry = entries_[message % entries_.size()];
    if (entry.message.load() != message) return std::nullopt;
    const Clock::time_point time = entry.time.load();
    return entry.message.load() == message ? std::optional(time) : std::nullopt;
  }

 private:
  static constexpr std::uint64_t none = ~std::uint64_t{0};

  struct Entry {
    std::atomic<std::uint64_t> message = none;
    std::atomic<Clock::time_point> time;
  };

  std::vector<Entry> entries_;
};

}  // namespace perch::detail
