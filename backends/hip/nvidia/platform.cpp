// Implements platform.hpp for NVIDIA GPUs, where HIP is a thin layer over CUDA.
#include "backends/hip/platform.hpp"

#include "backends/cuda/nvidia_peers.hpp"
#include "backends/cuda/nvidia_properties.hpp"
#include "backends/cuda/nvidia_streams.hpp"

namespace perch::detail::driver {

std::string_view name() { return "hip-nvidia"; }
std::string_view platform::vendor() { return "NVIDIA"; }

hipError_t from_cuda(cudaError_t error) { return hipCUDAErrorTohipError(error); }

bool shares_memory(int device, int peer) { return nvidia_shares_memory(device, peer); }
bool try_enable_peer(int peer) { return nvidia_enable_peer(peer); }

std::optional<std::uint32_t> inspect_stream(int device, hipStream_t stream) {
  return inspect_nvidia_stream(device, stream);
}

std::uint64_t id_of(Stream& stream) { return id_of_nvidia_stream(stream); }

bool is_destroyed(Stream& /*stream*/) { return false; }

// HIP's DeviceGuard restores a device and not a context, so the primary context must be current already.
bool may_try_launch(int device) noexcept try {
  if (cudaPeekAtLastError() != cudaSuccess) return false;
  static auto* const current_context = look_up<CUresult(CUcontext*)>("cuCtxGetCurrent");
  CUcontext current = nullptr;
  return current_context(&current) == CUDA_SUCCESS && current == primary_context(device);
} catch (const std::exception&) {
  return false;
}

void platform::describe(int device, const hipDeviceProp_t& /*gpu*/, Properties& properties) {
  describe_nvidia_gpu(device, properties);
}

unsigned platform::guaranteed_blocks(int /*device*/, unsigned /*block_size*/) {
  return std::numeric_limits<unsigned>::max();
}

void platform::after_resident_launch(Stream& /*stream*/) {}

hipError_t platform::allocate_fine_grained(void*& memory, std::size_t bytes) {
  return hipMalloc(&memory, bytes);
}

void platform::allow_all_shared_memory(int device, const void* kernel, std::size_t static_bytes) {
  check(hipFuncSetAttribute(kernel, hipFuncAttributeMaxDynamicSharedMemorySize,
                            nvidia_attribute(device, cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                                static_cast<int>(static_bytes)),
        "raising a kernel's limit on shared memory");
}

}  // namespace perch::detail::driver
