// The device memory that the blocks of one cooperative grid, or of one `parallel_reduce`, share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace perch::detail {

// The size of the largest value that a block or a grid can reduce.
inline constexpr std::size_t max_reduced_bytes = 32;

// Two buffers follow this struct, each with room for every block's partial result of a reduction. For a
// grid-scope kernel, the message that is being broadcast follows those, and for a cooperative launch, its
// channels do.
struct alignas(128) GridWorkspace {
  std::uint32_t started, decided;       // kernel/grid/coresidency.hpp uses both, and a reduction the first.
  std::array<std::byte, 24> broadcast;  // kernel/grid/broadcast.hpp uses this.
  std::uint32_t refused;                // K2kView::followers_refused uses this.
  // backend::sync_grid uses this. Every block polls it, so it has a cache line to itself.
  alignas(128) std::uint32_t arrivals;

  static constexpr std::size_t bytes_for(std::uint64_t blocks) {
    return sizeof(GridWorkspace) + 2 * blocks * max_reduced_bytes;
  }
};

}  // namespace perch::detail
