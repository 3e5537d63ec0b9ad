// Defines the kernel entry and the device primitives for AMD GPUs. docs/porting.md says what each must do.
#pragma once

#include <hip/hip_runtime.h>
// This header must follow the one above.
#include <hip/hip_cooperative_groups.h>

#include <atomic>
#include <type_traits>

#include "perch/backend/macros.hpp"
#include "perch/launch_config.hpp"
#include "perch/memory.hpp"

namespace perch::detail::backend {

// AMD's second launch bound counts waves on each of a multiprocessor's four SIMDs. Zero sets no bound, and
// one block always fits.
template <class Kernel>
constexpr unsigned min_waves_per_simd() {
#ifdef __GFX9__
  constexpr unsigned lanes = 64;
#else
  constexpr unsigned lanes = 32;
#endif
  constexpr unsigned waves = (Kernel::min_blocks * ((Kernel::max_block_size + lanes - 1) / lanes) + 3) / 4;
  constexpr unsigned most = 512 / lanes;
  return Kernel::min_blocks <= 1 ? 0 : waves < most ? waves : most;
}

template <class Kernel>
__global__ void __launch_bounds__(Kernel::max_block_size, min_waves_per_simd<Kernel>())
    perch_kernel(const typename Kernel::Argument argument) {
  Kernel::run(argument);
}

inline constexpr bool limits_threads_per_dim = true;
inline constexpr bool has_serial_loops = false;
template <class T>
inline constexpr bool has_placeholder = false;

// NOLINTBEGIN(readability-static-accessed-through-instance)
__device__ inline Dim3 thread_idx() { return {threadIdx.x, threadIdx.y, threadIdx.z}; }
__device__ inline Dim3 block_idx() { return {blockIdx.x, blockIdx.y, blockIdx.z}; }
__device__ inline Dim3 block_dim() { return {blockDim.x, blockDim.y, blockDim.z}; }
__device__ inline Dim3 grid_dim() { return {gridDim.x, gridDim.y, gridDim.z}; }
// NOLINTEND(readability-static-accessed-through-instance)
// This is 64 on CDNA and 32 on RDNA, so it differs among the targets of one build.
__device__ inline unsigned warp_size() { return static_cast<unsigned>(warpSize); }

__device__ inline std::byte* shared_memory() {
  extern __shared__ __attribute__((aligned(16))) std::byte perch_shared[];  // NOLINT(*-avoid-c-arrays)
  return perch_shared;
}

template <std::size_t Bytes>
__device__ std::byte* block_scratch() {
  __shared__ __attribute__((aligned(16))) std::byte scratch[Bytes];  // NOLINT(*-avoid-c-arrays)
  return scratch;
}

// The builtin rejects arguments that depend on a template parameter, so a macro spells out each case.
#define PERCH_FENCE(scope)                                                                   \
  switch (order) {                                                                           \
    case std::memory_order::relaxed: break;                                                  \
    case std::memory_order::consume:                                                         \
    case std::memory_order::acquire: __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, scope); break; \
    case std::memory_order::release: __builtin_amdgcn_fence(__ATOMIC_RELEASE, scope); break; \
    case std::memory_order::acq_rel: __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, scope); break; \
    default: __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, scope);                                \
  }

template <MemoryScope Reach>
__device__ void fence(std::memory_order order) {
  if constexpr (Reach == MemoryScope::Block) {
    PERCH_FENCE("workgroup")
  } else if constexpr (Reach == MemoryScope::Device) {
    PERCH_FENCE("agent")
  } else {
    PERCH_FENCE("")
  }
}
#undef PERCH_FENCE

__device__ inline void fence_device_or_system(bool is_system, std::memory_order order) {
  is_system ? fence<MemoryScope::System>(order) : fence<MemoryScope::Device>(order);
}

__device__ inline void sync_block() { __syncthreads(); }

// In a block of one wave __syncthreads_or is only a vote, and orders nothing.
__device__ inline bool block_any(bool vote) {
  fence<MemoryScope::Block>(std::memory_order::release);
  const bool any = __syncthreads_or(static_cast<int>(vote)) != 0;
  fence<MemoryScope::Block>(std::memory_order::acquire);
  return any;
}

// HIP's barrier releases on entry, but does not acquire on exit.
__device__ inline void sync_grid(std::uint32_t& /*arrivals*/) {
  cooperative_groups::this_grid().sync();
  fence<MemoryScope::Device>(std::memory_order::acquire);
}

// AMD has no clusters, so each block is a cluster of one.
__device__ inline Dim3 cluster_dim() { return {}; }
__device__ inline unsigned rank_in_cluster() { return 0; }
__device__ inline void sync_cluster() { sync_block(); }
__device__ inline void sync_cluster_shared_only() { sync_block(); }
__device__ inline std::byte* map_shared(std::byte* own, unsigned /*rank*/) { return own; }

// A launch starts only once the previous one has ended.
__device__ inline void wait_for_previous_launch() {}
__device__ inline void allow_next_launch() {}

// Lanes move together, so this only stops the compiler from moving accesses across it.
__device__ inline void sync_warp() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}
__device__ inline std::uint64_t ballot(bool vote) { return __ballot(static_cast<int>(vote)); }
__device__ inline bool warp_any(bool vote) { return ballot(vote) != 0; }
__device__ inline std::uint32_t count_bits(std::uint64_t lanes) { return __popcll(lanes); }
__device__ inline std::uint32_t lowest_bit(std::uint32_t bits) {
  return static_cast<std::uint32_t>(__builtin_ctz(bits));
}
__device__ inline std::uint32_t shuffle(std::uint32_t value, unsigned source) {
  return __shfl(value, static_cast<int>(source));
}
__device__ inline std::uint32_t shuffle_xor(std::uint32_t value, unsigned mask) {
  return __shfl_xor(value, static_cast<int>(mask));
}

template <MemoryScope Reach>
inline constexpr int hip_scope = Reach == MemoryScope::Block    ? __HIP_MEMORY_SCOPE_WORKGROUP
                                 : Reach == MemoryScope::Device ? __HIP_MEMORY_SCOPE_AGENT
                                                                : __HIP_MEMORY_SCOPE_SYSTEM;

static_assert(static_cast<int>(std::memory_order::release) == __ATOMIC_RELEASE,
              "the builtins take these numbers");

template <MemoryScope Reach, class T>
__device__ T atomic_load(T* word, std::memory_order order) {
  return __hip_atomic_load(word, static_cast<int>(order), hip_scope<Reach>);
}

template <MemoryScope Reach, class T>
__device__ void atomic_store(T* word, T value, std::memory_order order) {
  __hip_atomic_store(word, value, static_cast<int>(order), hip_scope<Reach>);
}

__device__ inline WordPair load_pair(WordPair* pair) {
  return {atomic_load<MemoryScope::System>(&pair->low, std::memory_order::relaxed),
          atomic_load<MemoryScope::System>(&pair->high, std::memory_order::relaxed)};
}

__device__ inline void store_pair(WordPair* pair, WordPair value) {
  atomic_store<MemoryScope::System>(&pair->low, value.low, std::memory_order::relaxed);
  atomic_store<MemoryScope::System>(&pair->high, value.high, std::memory_order::relaxed);
}

template <MemoryScope Reach, class T>
__device__ bool atomic_compare_exchange(T* word, T& expected, T desired, std::memory_order order) {
  const std::memory_order on_failure = order == std::memory_order::acq_rel   ? std::memory_order::acquire
                                       : order == std::memory_order::release ? std::memory_order::relaxed
                                                                             : order;
  return __hip_atomic_compare_exchange_strong(word, &expected, desired, static_cast<int>(order),
                                              static_cast<int>(on_failure), hip_scope<Reach>);
}

// A clang that has this attribute otherwise assumes that the word is in the device's coarse-grained memory.
#if __has_cpp_attribute(clang::atomic)
#define PERCH_IN_ANY_MEMORY [[clang::atomic(fine_grained_memory, remote_memory)]]
#else
#define PERCH_IN_ANY_MEMORY
#endif

template <Update Operation, MemoryScope Reach, class T>
__device__ T native_update(T* word, T value, std::memory_order order) {
  constexpr int scope = hip_scope<Reach>;
  const auto how = static_cast<int>(order);
  PERCH_IN_ANY_MEMORY {
    if constexpr (Operation == Update::Exchange)
      return __hip_atomic_exchange(word, value, how, scope);
    else if constexpr (Operation == Update::Add)
      return __hip_atomic_fetch_add(word, value, how, scope);
    else if constexpr (Operation == Update::Min)
      return __hip_atomic_fetch_min(word, value, how, scope);
    else if constexpr (Operation == Update::Max)
      return __hip_atomic_fetch_max(word, value, how, scope);
    else if constexpr (Operation == Update::And)
      return __hip_atomic_fetch_and(word, value, how, scope);
    else if constexpr (Operation == Update::Or)
      return __hip_atomic_fetch_or(word, value, how, scope);
    else
      return __hip_atomic_fetch_xor(word, value, how, scope);
  }
}
#undef PERCH_IN_ANY_MEMORY

// Older versions of clang reject the builtin's argument when they compile for the host.
__device__ inline bool is_in_shared_memory([[maybe_unused]] const void* word) {
#ifdef __HIP_DEVICE_COMPILE__
  return __builtin_amdgcn_is_shared(word);
#else
  return false;
#endif
}

// PCIe has only exchange, integer addition and compare-and-swap, and any other atomic instruction on host
// memory may do nothing. CDNA 3 and 4 and RDNA 4 have them all below system scope. The compilers of ROCm 6
// lack the attribute above and emit such instructions, so the compare-and-swap loop is written out.
template <Update Operation, MemoryScope Reach, class T>
__device__ T atomic_update(T* word, T value, std::memory_order order) {
#if defined(__gfx942__) || defined(__gfx950__) || defined(__gfx1200__) || defined(__gfx1201__)
  constexpr bool has_all_operations = Reach != MemoryScope::System;
#else
  constexpr bool has_all_operations = false;
#endif
  // The optimiser turns an addition of zero into an `or`. Were this const, it would be fixed before inlining.
  bool is_zero = __builtin_constant_p(value) && value == 0;
  const bool pcie_has_operation =
      Operation == Update::Exchange || (Operation == Update::Add && std::is_integral_v<T> && !is_zero);
  if (has_all_operations || pcie_has_operation || is_in_shared_memory(word))
    return native_update<Operation, Reach>(word, value, order);
  T old = atomic_load<Reach>(word, std::memory_order::relaxed);
  while (!atomic_compare_exchange<Reach>(word, old, updated<Operation>(old, value), order)) {
  }
  return old;
}

// The host asks the device for this clock's rate.
__device__ inline std::uint64_t ticks() { return static_cast<std::uint64_t>(wall_clock64()); }

// s_sleep takes a constant, in units of 64 cycles. Eight are about a quarter of a microsecond.
__device__ inline void sleep(std::uint32_t nanoseconds) {
  for (std::uint32_t slept = 0; slept < nanoseconds; slept += 256) __builtin_amdgcn_s_sleep(8);
}
// A short sleep leaves the SIMD's issue slots to its other waves.
__device__ inline bool wait_on(std::uint64_t& /*wake_word*/, std::uint64_t /*until*/) {
  __builtin_amdgcn_s_sleep(1);
  return false;
}
__device__ inline void trap() { __builtin_trap(); }
__device__ inline void trap(const char* /*cause*/) { trap(); }

inline constexpr bool checks_channels = false;
template <class Which>
__device__ void trap_in_channel(const char* /*cause*/, std::uint64_t /*number*/) {
  trap();
}
// This emits no instruction. It is convergent, so the compiler cannot thread a branch before it into a branch
// after it, which could put one lane's spin in front of another lane's store.
__device__ inline void reconverge() { __builtin_amdgcn_wave_barrier(); }
template <class Which, class Poll>
__device__ void poll_channel(std::uint32_t /*slot*/, const Poll& poll) {
  while (!poll()) {
  }
}

// Clang copies a struct with memcpy, and keeps in scratch memory the bytes that nothing else touches. It
// loads a vector or a word into registers.
using Vec16 = std::uint32_t __attribute__((vector_size(16)));
template <class T>
__device__ T to_registers(const T& value) {
  using Word [[gnu::may_alias]] = std::uint32_t;
  static_assert(alignof(T) >= alignof(Word));
  T copy{};
#pragma unroll
  for (std::size_t at = 0; at < sizeof(T) / sizeof(Word); ++at)
    reinterpret_cast<Word*>(&copy)[at] = reinterpret_cast<const Word*>(&value)[at];
  return copy;
}
#define PERCH_DETAIL_TO_REGISTERS(value) ::perch::detail::backend::to_registers(value)

}  // namespace perch::detail::backend
