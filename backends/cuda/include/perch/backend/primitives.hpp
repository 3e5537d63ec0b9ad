// Defines the kernel entry and the device primitives for NVIDIA GPUs. atomics.hpp has the atomics and fences.
// docs/porting.md says what each must do.
#pragma once

#include "perch/backend/atomics.hpp"
#include "perch/backend/macros.hpp"
#include "perch/detail/meta/type_name.hpp"
#include "perch/launch_config.hpp"

namespace perch::detail::backend {

// ptxas ignores a number of blocks that its target has no threads for, so this lowers it to what fits.
template <class Kernel>
constexpr unsigned min_blocks_on_target() {
#if __CUDA_ARCH__ == 750
  constexpr unsigned warps = 32;
#elif __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000 || __CUDA_ARCH__ == 1030
  constexpr unsigned warps = 64;
#else
  constexpr unsigned warps = 48;
#endif
  constexpr unsigned fitting = warps / ((Kernel::max_block_size + 31) / 32);
  return Kernel::min_blocks < fitting ? Kernel::min_blocks : fitting;
}

// __grid_constant__ lets the kernel take its argument's address without copying it to local memory.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::max_block_size, min_blocks_on_target<Kernel>())
    perch_kernel(const __grid_constant__ typename Kernel::Argument argument) {  // NOLINT(*-value-param)
  Kernel::run(argument);
}

inline constexpr bool limits_threads_per_dim = false;
inline constexpr bool has_serial_loops = false;

// For the host's compiler, nvcc replaces a device lambda with a placeholder that has the same layout, but
// another call operator and copy constructor. Only the name tells the two apart, because nvcc's own traits
// are true of both.
template <class T>
inline constexpr bool has_placeholder = raw_type_name<T>().find("dl_wrapper_t<") != std::string_view::npos;

__device__ inline Dim3 thread_idx() { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
__device__ inline Dim3 block_idx() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
__device__ inline Dim3 block_dim() { return {blockDim.x, blockDim.y, blockDim.z}; }
__device__ inline Dim3 grid_dim() { return {gridDim.x, gridDim.y, gridDim.z}; }
__device__ constexpr unsigned warp_size() { return 32; }

__device__ inline std::byte* shared_memory() {
  extern __shared__ __align__(16) std::byte perch_shared[];  // NOLINT(*-avoid-c-arrays)
  return perch_shared;
}

template <std::size_t Bytes>
__device__ std::byte* block_scratch() {
  __shared__ __align__(16) std::byte scratch[Bytes];  // NOLINT(*-avoid-c-arrays)
  return scratch;
}

__device__ inline void sync_block() { __syncthreads(); }
__device__ inline bool block_any(bool vote) { return __syncthreads_or(static_cast<int>(vote)) != 0; }

#if __CUDA_ARCH__ >= 900
__device__ inline Dim3 cluster_dim() {
  const dim3 blocks = __clusterDim();
  return {blocks.x, blocks.y, blocks.z};
}
__device__ inline unsigned rank_in_cluster() { return __clusterRelativeBlockRank(); }
__device__ inline void sync_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}
__device__ inline void sync_cluster_shared_only() {
  asm volatile(
      "fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed; "
      "barrier.cluster.wait;" ::
          : "memory");
}
__device__ inline std::byte* map_shared(std::byte* own, unsigned rank) {
  return static_cast<std::byte*>(__cluster_map_shared_rank(own, rank));
}
#else
__device__ inline Dim3 cluster_dim() { return {}; }
__device__ inline unsigned rank_in_cluster() { return 0; }
__device__ inline void sync_cluster() { sync_block(); }
__device__ inline void sync_cluster_shared_only() { sync_block(); }
__device__ inline std::byte* map_shared(std::byte* own, unsigned /*rank*/) { return own; }
#endif

// Neither does anything unless the launch, or the next one, has a programmatic dependency.
__device__ inline void wait_for_previous_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}
__device__ inline void allow_next_launch() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// Lanes that a partial warp lacks count as exited. A mask that is not a constant would cost a MATCH
// instruction at every use.
inline constexpr unsigned all_lanes = ~0U;
__device__ inline void sync_warp() { __syncwarp(all_lanes); }
__device__ inline std::uint64_t ballot(bool vote) { return __ballot_sync(all_lanes, static_cast<int>(vote)); }
__device__ inline bool warp_any(bool vote) { return __any_sync(all_lanes, static_cast<int>(vote)) != 0; }
__device__ inline std::uint32_t count_bits(std::uint64_t lanes) {
  return static_cast<std::uint32_t>(__popcll(lanes));
}
__device__ inline std::uint32_t lowest_bit(std::uint32_t bits) {
  return static_cast<std::uint32_t>(__clz(static_cast<int>(__brev(bits))));
}
__device__ inline std::uint32_t shuffle(std::uint32_t value, unsigned source) {
  return __shfl_sync(all_lanes, value, static_cast<int>(source));
}
__device__ inline std::uint32_t shuffle_xor(std::uint32_t value, unsigned mask) {
  return __shfl_xor_sync(all_lanes, value, static_cast<int>(mask));
}

// A sense-reversing barrier, in which one thread stands for each block. It takes the place of
// cooperative_groups::grid_group::sync, whose header includes <cuda/atomic>. The two use different words, so
// a kernel may mix them.
//
// Invariants
//  1. The low 31 bits of `arrivals` are zero between barriers, and so also between launches.
//  2. The increments of one barrier add up to 2^31, so the top bit flips at the last arrival and no sooner.
//     It cannot flip again until every block has seen that and arrived at the next barrier.
//  3. Each arrival releases and each poll acquires. The block barriers extend that order to all threads.
//  4. No two launches that use the same word run at once.
__device__ inline void sync_grid(std::uint32_t& arrivals) {
  constexpr std::uint32_t sense = 1U << 31U;
  // Unlike __syncthreads, this barrier lets the lanes of a warp arrive from different places in the code.
  __barrier_sync(0);
  if ((threadIdx.x | threadIdx.y | threadIdx.z) == 0) {
    const bool is_first_block = (blockIdx.x | blockIdx.y | blockIdx.z) == 0;
    const std::uint32_t increment = is_first_block ? sense - (gridDim.x * gridDim.y * gridDim.z - 1) : 1;
    const std::uint32_t before =
        atomic_update<Update::Add, MemoryScope::Device>(&arrivals, increment, std::memory_order::release);
    while (((atomic_load<MemoryScope::Device>(&arrivals, std::memory_order::acquire) ^ before) & sense) ==
           0) {
    }
  }
  __barrier_sync(0);
}

__device__ inline std::uint64_t ticks() {
  std::uint64_t nanoseconds = 0;  // NOLINT(misc-const-correctness)
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
  return nanoseconds;
}

__device__ inline void sleep(std::uint32_t nanoseconds) { __nanosleep(nanoseconds); }
// A poll across the bus is slow enough to need no further pause.
__device__ inline bool wait_on(std::uint64_t& /*wake_word*/, std::uint64_t /*until*/) { return false; }
__device__ inline void trap() { __trap(); }
__device__ inline void trap(const char* /*cause*/) { trap(); }

inline constexpr bool checks_channels = false;
template <class Which>
__device__ void trap_in_channel(const char* /*cause*/, std::uint64_t /*number*/) {
  trap();
}
// A lane that spins does not keep the others from running.
__device__ inline void reconverge() {}
template <class Which, class Poll>
__device__ void poll_channel(std::uint32_t /*slot*/, const Poll& poll) {
  while (!poll()) {
  }
}

using Vec16 = WordPair;
// A function here would change the code that nvcc generates for the scheduler.
#define PERCH_DETAIL_TO_REGISTERS(value) (value)

}  // namespace perch::detail::backend
