// The part of the residency policy that makes room for the kernels that have work and are not resident. It
// evicts only as many idle kernels as that takes, and treats the device as a cache with read-ahead.
#pragma once

#include "core/residency/policy.hpp"

namespace perch::detail {

enum class SpaceChange : std::uint8_t {
  None,
  Evict,     // It is idle or stalled, and its space is needed.
  Prefetch,  // It is not resident and has no work yet, but a waiting kernel's messages lead to it.
};

// Returns a change for each kernel of the snapshot, in the same order. Returns nothing if the waiting
// kernels do not all fit beside the busy ones.
[[nodiscard]] std::optional<std::vector<SpaceChange>> make_room(const Snapshot& snapshot);

}  // namespace perch::detail
