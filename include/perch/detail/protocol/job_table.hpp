// The records in device memory of a scheduled kernel's open jobs. Each block has its own, for the jobs that
// are sent to it. An item carries its job, which is the record's number plus one, wherever it runs.
//
// Invariants
//  1. Only the owner's scheduler warp opens a record, after it has acquired `is_open` as zero.
//  2. `pending` counts the job's items that are queued or running, and one more until the scheduler warp has
//     told the sender that it has the request. An item is added before any other warp can know of it.
//  3. Whatever lowers `pending` releases and acquires. An item that does not lower it has spawned one that
//     sees its stores. So the thread that reaches zero sees all that the job wrote. It ends the call, and
//     then releases `is_open` as zero.
//  4. A join can outlast the job that opened it, so it names that by the record and its generation.
#pragma once

#include <array>

#include "perch/detail/protocol/call_slot.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t jobs_per_block = 64;

struct alignas(128) JobRecord {  // NOLINT(cppcoreguidelines-pro-type-member-init): it is never constructed.
  alignas(max_alignment) std::array<std::byte, reply_buffer_bytes> result;
  std::uint64_t pending;
  std::uint64_t outcome;  // The greatest Outcome of its items.
  CallHandle call;
  std::uint64_t open_joins;  // The Versioned number of the joins that its items opened, and that are open.
  std::uint32_t is_open;
  std::uint32_t is_stopped;  // The owner's scheduler warp has seen that the caller no longer waits.
};

}  // namespace perch::detail::wire
