// Everything that a block reports to the host. These structs are in coherent host memory, so the host reads
// them without a driver call. The block is the only writer of each word, except `K2kStatus::version`.
#pragma once

#include <cstdint>

namespace perch::detail::wire {

// Where a handler called Context::trap. If several did, it is one of them.
struct TrapSite {
  // Each of these includes what the one before it says.
  enum class Knowledge : std::uint8_t {
    None,
    Block,     // The block and the message's type are known.
    Progress,  // Past `handled`, at most `started` messages from the host have started.
    Message,   // The message is the host's, and comes `offset` after `handled`.
  };

  std::uint64_t bits;

  static constexpr TrapSite make(Knowledge knowledge, std::uint32_t block, std::uint32_t type,
                                 std::uint32_t offset, std::uint32_t started) {
    return {std::uint64_t{block} << 34U | std::uint64_t{started} << 22U | offset << 10U | type << 2U |
            static_cast<std::uint8_t>(knowledge)};
  }
  [[nodiscard]] constexpr Knowledge knowledge() const { return static_cast<Knowledge>(bits & 3U); }
  [[nodiscard]] constexpr std::uint32_t type() const { return bits >> 2U & 0xffU; }
  [[nodiscard]] constexpr std::uint32_t offset() const { return bits >> 10U & 0xfffU; }
  [[nodiscard]] constexpr std::uint32_t started() const { return bits >> 22U & 0xfffU; }
  [[nodiscard]] constexpr std::uint32_t block() const { return static_cast<std::uint32_t>(bits >> 34U); }
};

// Every block that has queues reports this.
struct alignas(128) BlockStatus {
  std::uint64_t handled;  // This many messages from the host are finished, and their replies are visible.
  std::uint64_t trap;     // A TrapSite. At grid scope any block may write it.
  // The rest changes seldom, and stays off the cache line on which receivers spin.
  alignas(64) std::uint64_t entered;  // The last epoch that started.
  std::uint64_t left;                 // The last epoch that ended.
  std::uint64_t failures;
  std::uint64_t last_handler_code;
  std::uint64_t overruns;
  std::uint64_t ticks_away;  // The total time between epochs.
  // The low 32 bits of the clock when the block last left, in the high half, and when it came back.
  std::uint64_t absence;
  std::uint64_t incomplete;  // This is not zero once an epoch has failed the co-residency check.
};

// A block with K2K also reports this, and restores its counts from here in the next epoch. The block's
// routing table follows it in memory. link.hpp says in which order the host must read it.
struct alignas(128) K2kStatus {
  std::uint64_t settled;  // Handled messages from the host, all of whose sends the tx mirrors already count.
  std::uint64_t handled;  // K2K messages.
  std::uint64_t refused;  // Sends that returned an error.
  std::uint64_t stalled_epoch;    // The epoch, if the block has polled every source and can run nothing.
  std::uint64_t blocked_on;       // One more than the tx endpoint whose lack of credit blocks it, or zero.
  std::uint64_t blocked_reports;  // How often it has reported that, which shows that it is still polling.
  // These two keep arbitration fair across epochs: the next rx endpoint, and whether the links go before the
  // host.
  std::uint64_t next_rx;
  std::uint64_t host_waits;
  alignas(64) std::uint64_t version;  // The seqlock of the routing table, which the host writes.
};

// A block with the scheduler also reports this. work_queue.hpp says how `taken` and `finished` show that it
// is idle.
struct alignas(128) SchedulerStatus {
  std::uint64_t taken, finished;
  std::uint64_t run, stolen, shared, idle_ticks;   // As in perch::WorkMetrics.
  std::uint64_t spawns_refused, has_dropped_work;  // As in SchedulerShared.
  std::uint64_t fault;        // This is a Fault plus one, once the block has stopped for good.
  std::uint64_t join_report;  // A JoinReport, which `finished` releases.
};

}  // namespace perch::detail::wire
