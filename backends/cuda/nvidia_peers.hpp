// Decides whether two NVIDIA GPUs can share a link's ring, whether CUDA or HIP drives them.
#pragma once

#include "backends/cuda/nvidia_streams.hpp"

namespace perch::detail::driver {

// In libcu++'s memory model, a system-scope atomic on a peer's memory is atomic only if the pair of GPUs has
// native atomics. NVLink has them, and most PCIe paths do not.
inline bool nvidia_shares_memory(int device, int peer) {
  int can_access = 0;
  check(from_cuda(cudaDeviceCanAccessPeer(&can_access, device, peer)), "asking for peer access");
  if (can_access == 0) return false;
  int has_atomics = 0;
  check(from_cuda(cudaDeviceGetP2PAttribute(&has_atomics, cudaDevP2PAttrNativeAtomicSupported, device, peer)),
        "asking for peer atomics");
  return has_atomics != 0;
}

// HIP has no name for the error that says that a GPU has as many peers as it can, so this calls CUDA.
inline bool nvidia_enable_peer(int peer) {
  const cudaError_t result = cudaDeviceEnablePeerAccess(peer, 0);
  const bool is_expected = result == cudaErrorPeerAccessAlreadyEnabled || result == cudaErrorTooManyPeers;
  is_expected ? ignore(from_cuda(result)) : check(from_cuda(result), "enabling peer access");
  return result != cudaErrorTooManyPeers;
}

}  // namespace perch::detail::driver
