// What an ordinary launch tells its kernel besides the user's object, and the memory that Perch lends it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "perch/detail/entry.hpp"
#include "perch/detail/wire.hpp"
#include "perch/launch_extent.hpp"

namespace perch::detail {

// How a launch tells the host that it did not run, in coherent memory.
//
// Invariants
//  1. The launches that share a Notice run one after another, and one thread of each may post.
//  2. The host writes only `taken`, and `self` at first, and the device only the rest.
//  3. The device writes the details only while `taken == posted`, and then releases `posted`. The host reads
//     them only while the two differ, and then releases `taken`. So the details are those of the first
//     refusal, which is usually the cause of the others. One that posts just as the host takes the one before
//     leaves none, which their `number` shows.
struct alignas(64) Notice {
  enum class Cause : std::uint8_t { PastCeiling, GridIncomplete };

  struct Details {
    std::uint64_t number;  // Of the refusal, counted from 1.
    const Entry* entry;
    std::uint64_t value, limit;
    Cause cause;
  };

  std::uint64_t posted;
  std::uint64_t taken;
  Details details;
  Notice* self;  // For a Recourse to point to.
};

// The largest value that a block or a grid can reduce.
inline constexpr std::size_t max_reduced_bytes = 32;

// The front of a cooperative grid's workspace, in device memory. Two rows follow it, each with a place for
// every block's part of a reduction. A grid-scope kernel's message in hand comes after those.
struct alignas(128) Commons {
  std::uint32_t present, dismissed;  // See perch/device/roll_call.hpp.
  wire::Header header;               // These two: see perch/device/relay.hpp.
  wire::Outcome outcome;

  static constexpr std::size_t bytes_for(std::uint64_t blocks) {
    return sizeof(Commons) + 2 * blocks * max_reduced_bytes;
  }
};

// What every launch is told.
struct Plan {
  std::uint64_t extent = 0;
  std::uint32_t shared_bytes = 0;
};

// Where a launch posts a refusal, and in whose name.
struct Recourse {
  Notice* const* notice = nullptr;  // A graph has a word of its own, set as it moves from stream to stream.
  const Entry* entry = nullptr;
};

// A launch whose blocks are logical: the kernel works out its grid from the extent.
struct Fold {
  Plan plan{};
  LaunchExtent extent = LaunchExtent::exact(0);
  std::uint32_t height = 1, depth = 1;  // Of the logical grid.
  Recourse recourse{};

  [[nodiscard]] PERCH_DEVICE std::uint64_t live() const { return extent.live(); }
  [[nodiscard]] constexpr std::uint64_t ceiling() const { return extent.bound_; }
  [[nodiscard]] constexpr std::uint64_t extent_at(std::uint64_t live) const {
    return extent.derived_from(live);
  }
};

// A cooperative launch.
struct Gathering {
  Plan plan{};
  Commons* commons = nullptr;
  std::uint64_t roll_call_ticks = 0;  // Zero where the device is trusted to hold the grid.
  Recourse recourse{};
};

static_assert(sizeof(Fold) <= 256 && sizeof(Gathering) <= 256, "a whole argument has at most 4 KiB");

// A kernel's one argument. Fold and Gathering start with their Plan, so the bytes of an
// Argument<Body, Fold> begin with those of an Argument<Body, Plan>.
template <class Body, class Terms>
struct Argument {
  Body body;
  Terms terms;
};

}  // namespace perch::detail
