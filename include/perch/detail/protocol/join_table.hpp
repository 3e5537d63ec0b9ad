// The table in device memory that holds a scheduled kernel's open joins, and the items that are on their way
// to a block that they name. Each is a record: a JoinHeader, and then the entry that is to run.
//
// Invariants
//  1. A record is free while its `state` is zero. A thread claims it by an acquiring compare-exchange, and
//     writes the rest before it returns the Join. Whoever has the Join therefore sees the record.
//  2. Each arrival reads the record, releases, and then decrements the count. The one that reaches zero
//     acquires, and owns the record. It frees it by subtracting the tag, which continues the release sequence
//     of all arrivals, and commutes with the undoing of an arrival too many.
//  3. If the record names a block, the last arrival instead pushes it on that block's stack. It exchanges the
//     head, and then releases `link`. The block takes the whole stack at once, and leaves a record that has
//     no link yet for later, so nobody waits. Until it is taken, such a record is in the active count.
//  4. `SchedulerCounts` has the number of records in use. A worker that takes it past the capacity stops its
//     block, and the table has room for all that one more batch of each worker may open. So a search for a
//     free record always ends, and nothing is dropped.
//  5. A block that finds the active count at zero reports the open joins in the same word, which no item can
//     complete. It draws the report's number first, so the highest number is on the latest count.
#pragma once

#include <cstdint>

#include "perch/detail/abi/limits.hpp"

namespace perch::detail::wire {

inline constexpr std::uint32_t max_join_capacity = 1U << 22U;

// The tag tells a join from the earlier ones in the same record, and is never zero.
struct JoinState {
  std::uint64_t bits;

  static constexpr JoinState make(std::uint32_t tag, std::uint32_t missing) {
    return {std::uint64_t{tag} << 32U | missing};
  }
  [[nodiscard]] constexpr std::uint32_t missing() const { return static_cast<std::uint32_t>(bits); }
  [[nodiscard]] constexpr bool awaits(std::uint32_t tag) const { return bits >> 32U == tag && missing() > 0; }
};

// Where and how urgently a record's entry runs. If it names no block, `block` is the one that opened it.
struct JoinTarget {
  std::uint32_t bits;

  static constexpr JoinTarget make(std::uint32_t block, bool is_named, std::uint8_t priority) {
    return {block << 9U | (is_named ? 1U << 8U : 0U) | priority};
  }
  [[nodiscard]] constexpr std::uint32_t block() const { return bits >> 9U; }
  [[nodiscard]] constexpr bool is_named() const { return (bits >> 8U & 1U) != 0; }
  [[nodiscard]] constexpr std::uint8_t priority() const { return static_cast<std::uint8_t>(bits); }
};

// The head of a stack is its first record plus one, or zero if it is empty.
struct alignas(max_alignment) JoinHeader {
  std::uint64_t state;  // A JoinState.
  // While the join is open, this is the generation of the job that opened it. On a stack it is the head of
  // the rest plus one, or zero until that is known.
  std::uint32_t link;
  JoinTarget target;
};

// A later report is a greater number.
struct JoinReport {
  static constexpr std::uint32_t count_bits = 24;

  std::uint64_t bits;

  static constexpr JoinReport make(std::uint64_t number, std::uint32_t open) {
    return {number << count_bits | least(open, (1U << count_bits) - 1)};
  }
  [[nodiscard]] constexpr std::uint64_t open() const { return bits & ((1U << count_bits) - 1); }
};

}  // namespace perch::detail::wire
