// Describes a device as JSON, for perch-info and for the conformance report. docs/backends.md has the format.
#pragma once

#include <nlohmann/json.hpp>
#include <perch/device.hpp>

namespace tools {

using Json = nlohmann::ordered_json;

inline Json describe(const perch::Dim3& dim) { return {dim.x, dim.y, dim.z}; }

inline Json describe(const perch::Device& device) {
  const perch::DeviceInfo& info = device.info();
  const perch::Capabilities& capabilities = device.capabilities();
  const perch::Limits& limits = device.limits();
  return {{"index", device.index()},
          {"info",
           {{"name", info.name},
            {"architecture", info.architecture},
            {"memory_bytes", info.memory_bytes},
            {"multiprocessors", info.multiprocessors},
            {"warp_size", info.warp_size},
            {"ticks_per_second", info.ticks_per_second}}},
          {"capabilities",
           {{"independent_lanes", capabilities.independent_lanes},
            {"stream_priorities", capabilities.stream_priorities},
            {"host_atomics", capabilities.host_atomics},
            {"clusters", capabilities.clusters},
            {"cooperative", capabilities.cooperative},
            {"cooperative_capture", capabilities.cooperative_capture},
            {"unlimited_leases", capabilities.unlimited_leases}}},
          {"limits",
           {{"max_grid_dim", describe(limits.max_grid_dim)},
            {"max_block_dim", describe(limits.max_block_dim)},
            {"max_threads_per_dim", limits.max_threads_per_dim},
            {"max_threads_per_block", limits.max_threads_per_block},
            {"max_shared_memory_per_block", limits.max_shared_memory_per_block},
            {"max_resident_kernels", limits.max_resident_kernels},
            {"max_cooperative_kernels", limits.max_cooperative_kernels},
            {"max_cluster_size", limits.max_cluster_size}}}};
}

}  // namespace tools
