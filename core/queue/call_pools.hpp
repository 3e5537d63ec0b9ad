// Owns every CallPool of the process, and the thread that enforces their deadlines. A pool is never destroyed
// (invariant 6 of call_slot.hpp), so a later kernel borrows one that an earlier kernel has returned.
#pragma once

#include "core/queue/call_pool.hpp"

namespace perch::detail {

struct ReturnCallPool {
  void operator()(CallPool* pool) const noexcept;
};
using BorrowedCallPool = std::unique_ptr<CallPool, ReturnCallPool>;

// This enters the driver.
[[nodiscard]] BorrowedCallPool borrow_call_pool(const CallPool::Config& config);

// Makes the timer look at every pool by then. The call that has this deadline is already open.
void watch_deadline(Clock::time_point deadline);

// Ends with Terminated the calls that a K2K kernel has taken with it: those that it held, and those that were
// in its inboxes. This enters the driver if there are any.
void end_lost_calls(Runtime& runtime, std::uint32_t holder);

}  // namespace perch::detail
