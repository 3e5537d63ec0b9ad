// Workarounds that steer nvcc's code generation on the latency-critical paths. The ones that take a context
// are warp shuffles, so every lane of the warp must call them together.
#pragma once

#include "perch/device/launch_context.hpp"

namespace perch::detail {

// Returns `value`, but hides where it came from, so that it stays in a register. Otherwise nvcc recomputes it
// from special registers and constants, which are slow to read, between a message and its reply.
template <class T>
[[nodiscard]] PERCH_DEVICE T opaque(const LaunchContext& thread, T value) {
  return thread.shuffle(value, thread.lane());
}

// Returns lane 0's `value`. It is as opaque, but the compiler knows that every lane has the same result, so a
// branch on it needs no code for divergence.
template <class T>
[[nodiscard]] PERCH_DEVICE T uniform(const LaunchContext& thread, T value) {
  return thread.shuffle(value, 0);
}

// Reduces over a full warp with a commutative operation. It is a fifth of the code of `warp_reduce`, which
// keeps the lanes' order and allows a partial warp.
template <class T>
[[nodiscard]] PERCH_DEVICE T butterfly(const LaunchContext& thread, T value, const auto& combine) {
  for (std::uint32_t mask = 1; mask < thread.warp_size(); mask *= 2)
    value = combine(value, thread.shuffle(value, thread.lane() ^ mask));
  return value;
}

// This is `||` without its branches, each of which would wait for its own predicate.
[[nodiscard]] constexpr bool either(std::same_as<bool> auto... each) {
  return (static_cast<unsigned>(each) | ...) != 0;
}

// Keeps the values that follow an `if` from being computed ahead of it, where they would delay its body.
PERCH_DEVICE inline void end_basic_block() { asm volatile(""); }

// Where nvcc sees that all lanes apply an atomic to one address, it aggregates the operations of the warp
// first. That takes longer than the atomic if only one lane is active. Indexing by an opaque zero prevents
// it.
struct NoAggregation {
  std::uint32_t opaque_zero = 0;

  template <class T>
  [[nodiscard]] PERCH_DEVICE T& operator()(T& word) const {
    return (&word)[opaque_zero];
  }
};

}  // namespace perch::detail
