// The records in device memory of a scheduled kernel's open jobs. Each block has its own, for the jobs that
// the host sends to it. An item carries its job, which is the record's number plus one, wherever it runs.
//
// Invariants
//  1. Only the owner's scheduler warp opens a record, after it has acquired `is_open` as zero.
//  2. `pending` counts the job's items that are queued or running, and one more until the scheduler warp has
//  told
//     the host that it has the request. An item is added before any other warp can know of it.
//  3. Whatever lowers `pending` releases and acquires. An item that does not lower it has spawned one that
//  sees its
//     stores. So the thread that reaches zero sees all that the job wrote. It completes the token, and then
//     releases `is_open` as zero.
#pragma once

#include <array>

#include "perch/detail/protocol/reply_token.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t jobs_per_block = 64;

struct alignas(128) JobRecord {
  alignas(max_alignment) std::array<std::byte, reply_buffer_bytes> result;
  std::uint64_t pending;
  std::uint64_t outcome;  // The greatest Outcome of its items.
  ReplyToken token;
  std::int32_t open_joins;  // The joins that its items have opened, less those that they have completed.
  std::uint32_t is_open;
};

}  // namespace perch::detail::wire
