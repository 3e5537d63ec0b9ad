// The plain values that describe a device. They are public through perch/device.hpp, and are kept apart from
// it so that a backend can fill them in without seeing the rest of the API.
#pragma once

#include <string>

#include "perch/launch_config.hpp"

namespace perch {

/// The description of a device.
struct DeviceInfo {
  std::string name;                    ///< The model, as its driver names it.
  std::string architecture;            ///< Such as `sm_90` or `gfx942`; on the reference, its profile.
  std::size_t memory_bytes = 0;        ///< All of its memory, free or not.
  std::uint32_t multiprocessors = 0;   ///< SMs, or on AMD compute units.
  std::uint32_t warp_size = 0;         ///< Lanes in a full warp: 32 or 64.
  std::uint64_t ticks_per_second = 0;  ///< The rate of `LaunchContext::ticks`.
};

/// The optional features of a device.
struct Capabilities {
  bool independent_lanes = false;  ///< A thread may wait for another thread of its own warp.
  bool stream_priorities = false;  ///< `LaunchOptions::priority` has more than one level to choose from.
  bool host_atomics = false;       ///< Read-modify-writes on coherent memory are atomic with the host's.
  bool clusters = false;           ///< A cluster may have more than one block.
  bool cooperative = false;        ///< Grids can be launched cooperatively.
  /// Such a launch also works inside the application's own stream capture.
  bool cooperative_capture = false;
  /// A lease can be `forever`. This is false under a display watchdog, which kills a kernel after seconds.
  bool unlimited_leases = true;
};

/// The limits of a device.
struct Limits {
  Dim3 max_grid_dim{};   ///< Blocks along each dimension of a grid.
  Dim3 max_block_dim{};  ///< Threads along each dimension of a block.
  /// Grid times block in any one dimension. A plain launch past this limit runs as a grid-stride loop.
  std::uint64_t max_threads_per_dim = 0;
  std::uint32_t max_threads_per_block = 0;      ///< A kernel's `max_block_size` can lower it.
  std::size_t max_shared_memory_per_block = 0;  ///< Bytes, static shared memory included.
  std::uint32_t max_resident_kernels = 0;       ///< More message-driven kernels than this take turns.
  std::uint32_t max_cooperative_kernels = 0;    ///< More cooperative kernels than this take turns.
  std::uint32_t max_cluster_size = 1;           ///< Blocks in a cluster.
};

}  // namespace perch
