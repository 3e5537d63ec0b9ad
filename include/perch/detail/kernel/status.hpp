// Counts a block's failures, and publishes its BlockStatus to the host. Nothing else writes that struct.
#pragma once

#include "perch/detail/protocol/block_memory.hpp"
#include "perch/device/atomic.hpp"

namespace perch::detail {

// These access a word in host memory that only this block writes.
PERCH_DEVICE inline void publish(std::uint64_t& word, std::uint64_t value,
                                 std::memory_order order = std::memory_order::relaxed) {
  SystemRef<std::uint64_t>(word).store(value, order);
}
[[nodiscard]] PERCH_DEVICE inline std::uint64_t read_back(std::uint64_t& word) {
  return SystemRef<std::uint64_t>(word).load();
}

// Any thread may call this, with the outcome of a message or a work item. If `Context::fail` has counted its
// failures already, this only stores the code that won.
template <bool FailHasCounted = false>
PERCH_DEVICE void count_failure(wire::Outcome outcome, wire::BlockCheckpoint& checkpoint) {
  if (FailHasCounted ? outcome.kind() == wire::Outcome::Kind::Refused
                     : outcome.failed() && !outcome.is_forwarded())
    BlockRef<std::uint64_t>(checkpoint.failures).fetch_add(1);
  if (outcome.kind() == wire::Outcome::Kind::Failed)
    BlockRef<std::uint32_t>(checkpoint.last_handler_code).store(outcome.value());
}

// One thread makes each call.
class StatusWriter {
 public:
  PERCH_DEVICE explicit StatusWriter(wire::BlockStatus& status) : status_(status) {}

  PERCH_DEVICE void entered(std::uint64_t epoch, std::uint64_t left_at, std::uint64_t now) const {
    publish(status_.absence, left_at << 32U | static_cast<std::uint32_t>(now));
    publish(status_.entered, epoch);
  }

  // The caller first releases the replies to these messages.
  PERCH_DEVICE void handled(std::uint64_t count) const { publish(status_.handled, count); }

  // The caller does this before it releases the progress that covers the failures, so that a host that sees
  // the progress sees them too.
  PERCH_DEVICE void failures(const wire::BlockCheckpoint& checkpoint) const {
    publish(status_.failures, checkpoint.failures);
    publish(status_.last_handler_code, checkpoint.last_handler_code);
  }

  // This is the last store of an epoch, and it releases all the earlier ones.
  PERCH_DEVICE void left(std::uint64_t epoch, const wire::BlockCheckpoint& checkpoint) const {
    publish(status_.overruns, checkpoint.overruns);
    publish(status_.ticks_away, checkpoint.ticks_away);
    publish(status_.left, epoch, std::memory_order::release);
  }

  // This releases the progress that the site refers to.
  PERCH_DEVICE void trapped(wire::TrapSite site) const {
    publish(status_.trap, site.bits, std::memory_order::release);
  }

  // This ends an epoch that never started, because the grid failed the co-residency check.
  PERCH_DEVICE void incomplete(std::uint64_t epoch) const {
    publish(status_.incomplete, 1);
    publish(status_.left, epoch, std::memory_order::release);
  }

 private:
  wire::BlockStatus& status_;
};

}  // namespace perch::detail
