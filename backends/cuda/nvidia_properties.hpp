// Fills in the properties that every NVIDIA GPU has, whether CUDA or HIP drives it.
#pragma once

#include <cstdlib>
#include <limits>

#include "backends/common/gpu_driver.hpp"

namespace perch::detail::driver {

// hipDeviceGetAttribute would link the driver's library, and then a program could not start on a machine with
// no driver and report that.
inline int nvidia_attribute(int device, cudaDeviceAttr which) {
  int value = 0;
  check(from_cuda(cudaDeviceGetAttribute(&value, which, device)), "reading the device's properties");
  return value;
}

inline void describe_nvidia_gpu(int device, Properties& properties) {
  const int major = nvidia_attribute(device, cudaDevAttrComputeCapabilityMajor);
  const int minor = nvidia_attribute(device, cudaDevAttrComputeCapabilityMinor);
  const int architecture = major * 10 + minor;
  if (architecture < 75) {
    raise(Status::Unsupported, properties.info.name, " has compute capability ", major, ".", minor,
          ", but Perch needs 7.5 or later");
  }
  const char* const blocking = std::getenv("CUDA_LAUNCH_BLOCKING");  // NOLINT(concurrency-mt-unsafe)
  // Nsight Compute sets this in the process that it starts.
  properties.replays_launches =
      std::getenv("NV_COMPUTE_PROFILER_PERFWORKS_DIR") != nullptr;  // NOLINT(*-mt-unsafe)
  properties.launches_block =
      properties.replays_launches || (blocking != nullptr && std::string_view(blocking) == "1");
  properties.info.architecture = concat("sm_", architecture);
  properties.info.ticks_per_second = 1'000'000'000;
  properties.capabilities.independent_lanes = true;
  properties.capabilities.host_atomics = nvidia_attribute(device, cudaDevAttrHostNativeAtomicSupported) != 0;
  properties.capabilities.unlimited_leases = nvidia_attribute(device, cudaDevAttrKernelExecTimeout) == 0;
  properties.limits.max_shared_memory_per_block =
      static_cast<std::size_t>(nvidia_attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin));
  properties.limits.max_threads_per_dim = std::numeric_limits<std::uint64_t>::max();
  properties.limits.max_resident_kernels = 128;
  properties.limits.max_cooperative_kernels =
      nvidia_attribute(device, cudaDevAttrCooperativeLaunch) != 0 ? 128 : 0;
}

}  // namespace perch::detail::driver
