// The kernel arguments of ordinary launches. Stream builds one around the user's object, and the library
// fills in the parameters.
#pragma once

#include "perch/detail/abi/channel_params.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/index_range.hpp"
#include "perch/launch_extent.hpp"

namespace perch::detail {

struct GridWorkspace;
struct LaunchErrorSlot;

// The parameters of a plain launch, which every other kind has too.
struct LaunchParams {
  std::uint64_t extent = 0;
  std::uint32_t shared_bytes = 0;
};

// Where a launch reports that it did not run, and which kernel it names.
struct ErrorSink {
  // The extra indirection lets a graph report to whichever stream replays it.
  LaunchErrorSlot* const* error_slot = nullptr;
  const Entry* entry = nullptr;
};

// The parameters of a grid-stride launch, whose kernel derives a logical grid from the extent and loops over
// its blocks.
struct GridStrideParams {
  LaunchParams launch{};
  LaunchExtent extent = LaunchExtent::exact(0);
  std::uint32_t height = 1, depth = 1;  // The y and z of the logical grid.
  ErrorSink error_sink{};

  [[nodiscard]] PERCH_DEVICE std::uint64_t live() const { return extent.live(); }
  [[nodiscard]] constexpr std::uint64_t ceiling() const { return extent.bound_; }
  [[nodiscard]] constexpr std::uint64_t extent_at(std::uint64_t live) const {
    return extent.derived_from(live);
  }
};

struct CooperativeParams {
  LaunchParams launch{};
  GridWorkspace* workspace = nullptr;
  std::uint64_t coresidency_ticks = 0;  // The timeout of the co-residency check, or zero to skip the check.
  ErrorSink error_sink{};
  ChannelParams channels{};
};

// The parameters of a loop or a reduction.
struct LoopParams {
  LoopRange range{};
  ErrorSink error_sink{};
  GridWorkspace* workspace = nullptr;  // Only a reduction of more than one block has one.
  bool is_serial = false;              // See driver::Launch::serial.

  [[nodiscard]] PERCH_DEVICE std::uint64_t live() const { return range.extent.live(); }
  [[nodiscard]] constexpr std::uint64_t ceiling() const { return range.extent.bound_; }
  [[nodiscard]] constexpr std::uint64_t end_at(std::uint64_t live) const {
    return range.extent.derived_from(live);
  }
};

// The user's part of a reduction's argument.
template <class T, class Combine, class Body>
struct Reduction {
  Body body;
  Combine combine;
  T identity;
  T* result;
};

inline constexpr std::size_t max_body_bytes = 3840;
inline constexpr std::size_t max_argument_bytes = 4096;
static_assert(max_body_bytes + sizeof(GridStrideParams) <= max_argument_bytes &&
              max_body_bytes + sizeof(CooperativeParams) <= max_argument_bytes &&
              max_body_bytes + sizeof(LoopParams) <= max_argument_bytes);

// The one argument of a kernel.
template <class Body, class Params>
struct Argument {
  Body body;
  Params params;
};

// A launch that is not cooperative, type-erased. If it needs the grid-stride kernel, the library builds that
// kernel's larger argument from this one.
struct LaunchRequest {
  Entry& plain;
  Entry* grid_stride = nullptr;         // This is null if the launch cannot need it.
  const std::byte* argument = nullptr;  // This points to an Argument<Body, LaunchParams>.
  LaunchParams& params;                 // This is the part of `argument` that the library fills in.
  bool is_overlapped = false;           // `plain` is an OverlappedEntry.
};
static_assert(alignof(GridStrideParams) == alignof(LaunchParams), "both follow the body at the same offset");

}  // namespace perch::detail
