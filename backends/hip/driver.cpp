// Implements the HIP-specific part of core/driver.hpp: device properties, allocation, and loading and
// launching kernels. platform.hpp covers what differs between HIP on AMD and HIP on NVIDIA.
#include <algorithm>

#include "backends/hip/platform.hpp"

namespace perch::detail::driver {

DeviceGuard::DeviceGuard(int device) noexcept {
  // hipGetDevice adds measurably to a launch, so a process with one device skips it. The first guard follows
  // a device_count that succeeded, so this one does not throw.
  static const bool has_choice = device_count() > 1;
  if (has_choice) ignore(hipGetDevice(&previous_));
  switched_ = previous_ != device;
  if (switched_) ignore(hipSetDevice(device));
}

DeviceGuard::~DeviceGuard() {
  if (switched_) ignore(hipSetDevice(previous_));
}

std::string wanted_gpu() { return concat(platform::vendor(), " GPU with a driver"); }

Properties open(int device) {
  return on_device(device, [&] {
    hipDeviceProp_t gpu{};
    check(hipGetDeviceProperties(&gpu, device), "reading the device's properties");
    Properties properties = properties_of(gpu);
    // HIP has no clusters, and its graphs may run a cooperative kernel as a plain one, so both capabilities
    // stay false.
    platform::describe(device, gpu, properties);
    return properties;
  });
}

void exchange_capture_modes(hipStreamCaptureMode& mode) noexcept {
  ignore(hipThreadExchangeStreamCaptureMode(&mode));
}

// HIP has no context ids.
bool was_reset(int /*device*/) noexcept { return false; }

// On AMD only fine-grained memory is coherent while a kernel runs, so it is requested explicitly.
hipError_t try_allocate(void*& memory, MemoryKind kind, std::size_t bytes, bool for_peer) {
  if (for_peer) return platform::allocate_fine_grained(memory, bytes);
  if (kind == MemoryKind::Device) return hipMalloc(&memory, bytes);
  constexpr unsigned pinned = hipHostMallocMapped | hipHostMallocPortable;
  constexpr unsigned coherent = pinned | hipHostMallocCoherent;
  return hipHostMalloc(&memory, bytes, kind == MemoryKind::Coherent ? coherent : pinned);
}

hipError_t try_allocate_async(void*& memory, std::size_t bytes, hipMemPool_t pool, Stream& stream) {
  return on_device(stream.device, [&] {
    const hipError_t result = hipMallocFromPoolAsync(&memory, bytes, pool, stream.handle);
    ignore(result);
    return result;
  });
}

void free_async(void* memory, Stream& stream) noexcept {
  on_device(stream.device, [&] { ignore(hipFreeAsync(memory, stream.handle)); });
}

EntryLimits load(int device, Entry& entry) {
  return on_device(device, [&]() -> EntryLimits {
    hipFuncAttributes attributes{};
    check(hipFuncGetAttributes(&attributes, address_of(entry)), concat("loading kernel '", entry.name, "'"));
    platform::allow_all_shared_memory(device, address_of(entry), attributes.sharedSizeBytes);
    const unsigned threads =
        std::min(static_cast<unsigned>(attributes.maxThreadsPerBlock), entry.max_block_size);
    return {.static_shared_bytes = static_cast<std::uint32_t>(attributes.sharedSizeBytes),
            .max_threads = static_cast<std::uint16_t>(threads)};
  });
}

unsigned occupancy(int device, const Entry& entry, unsigned block_size, std::size_t shared_bytes) {
  return on_device(device, [&] {
    int blocks = 0;
    check(hipOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, address_of(entry),
                                                       static_cast<int>(block_size), shared_bytes),
          "asking how many blocks fit");
    // HIP has been seen to report zero for a block that runs.
    return std::max(std::min(static_cast<unsigned>(blocks), platform::guaranteed_blocks(device, block_size)),
                    1U);
  });
}

unsigned cluster_occupancy(int /*device*/, const Entry& /*entry*/, const LaunchConfig& /*config*/) {
  return 0;
}

void launch(Stream& stream, const Launch& launch) {
  void* parameter = parameter_of(launch);
  const void* const kernel = address_of(*launch.entry);
  const auto grid = from_dim3(launch.config.grid_dim);
  const auto block = from_dim3(launch.config.block_dim);
  const auto shared = static_cast<unsigned>(launch.config.shared_mem);
  quickly_on_device<DeviceGuard>(stream.device, [&] {
    const hipError_t result =
        launch.cooperative
            ? hipLaunchCooperativeKernel(kernel, grid, block, &parameter, shared, stream.handle)
            : hipLaunchKernel(kernel, grid, block, &parameter, shared, stream.handle);
    if (result != hipSuccess) check(result, concat("launching kernel '", launch.name, "'"));
  });
  if (launch.resident) platform::after_resident_launch(stream);
}

// A launch in a HIP graph is never a cluster launch or a cooperative launch.
void set_node_attributes(hipGraphNode_t /*node*/, const Launch& /*launch*/, std::string_view /*what*/) {}

}  // namespace perch::detail::driver
