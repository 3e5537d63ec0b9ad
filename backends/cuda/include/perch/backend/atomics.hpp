// Defines the atomics and fences for NVIDIA GPUs in inline PTX. Apart from the special cases below, the
// instructions are those that libcu++ emits, but <cuda/atomic> is slow to parse.
//
// PTX has no sequentially consistent access. One is a `fence.sc` followed by a relaxed store, or by an
// acquiring load or read-modify-write.
#pragma once

#include <atomic>
#include <bit>

#include "perch/memory.hpp"

// An instruction's text must be a string literal, so macros spell out its qualifiers.
#define PERCH_PTX_SCOPED(name, rest, ...)                  \
  if constexpr (Reach == MemoryScope::Block)               \
    asm volatile(name ".cta" rest __VA_ARGS__ : "memory"); \
  else if constexpr (Reach == MemoryScope::Device)         \
    asm volatile(name ".gpu" rest __VA_ARGS__ : "memory"); \
  else                                                     \
    asm volatile(name ".sys" rest __VA_ARGS__ : "memory")

#define PERCH_PTX_ORDERED(name, ...)                                            \
  switch (order) {                                                              \
    case Order::relaxed: PERCH_PTX_SCOPED(name ".relaxed", __VA_ARGS__); break; \
    case Order::release: PERCH_PTX_SCOPED(name ".release", __VA_ARGS__); break; \
    case Order::acq_rel: PERCH_PTX_SCOPED(name ".acq_rel", __VA_ARGS__); break; \
    case Order::seq_cst: fence<Reach>(Order::seq_cst); [[fallthrough]];         \
    default: PERCH_PTX_SCOPED(name ".acquire", __VA_ARGS__);                    \
  }

// Expands one of the four instructions below with the width of T and the constraint for its registers.
#define PERCH_PTX_SIZED(instruction, name, kind) \
  if constexpr (sizeof(T) == 4) {                \
    instruction(name, kind "32", "r");           \
  } else {                                       \
    instruction(name, kind "64", "l");           \
  }

#define PERCH_PTX_LD(name, type, reg) PERCH_PTX_SCOPED(name, type " %0, [%1];", : "=" reg(old) : "l"(word))
#define PERCH_PTX_ST(name, type, reg) PERCH_PTX_SCOPED(name, type " [%0], %1;", : : "l"(word), reg(bits))
#define PERCH_PTX_ATOM_AT(name, type, reg, address) \
  PERCH_PTX_ORDERED(name, type " %0, [%1], %2;", : "=" reg(old) : "l"(address), reg(bits))
#define PERCH_PTX_ATOM(name, type, reg)                                          \
  if constexpr (IsGlobal) {                                                      \
    PERCH_PTX_ATOM_AT(name ".global", type, reg, __cvta_generic_to_global(word)) \
  } else {                                                                       \
    PERCH_PTX_ATOM_AT(name, type, reg, word)                                     \
  }
#define PERCH_PTX_CAS(name, type, reg) \
  PERCH_PTX_ORDERED(name, type " %0, [%1], %2, %3;", : "=" reg(old) : "l"(word), reg(wanted), reg(bits))

namespace perch::detail::backend {

using Order = std::memory_order;

template <class T>
using Bits = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint64_t>;

// NOLINTBEGIN(bugprone-branch-clone): clang-tidy does not compare the text of an asm.

template <MemoryScope Reach>
__device__ void fence(Order order) {
  if (order == Order::seq_cst) {
    PERCH_PTX_SCOPED("fence.sc", ";", : :);
#if __CUDA_ARCH__ >= 900
    // One-sided fences are cheaper: an acquire only invalidates the L1 cache, and a release leaves it valid.
  } else if (Reach != MemoryScope::Block && order == Order::acquire) {
    PERCH_PTX_SCOPED("fence.acquire", ";", : :);
  } else if (Reach != MemoryScope::Block && order == Order::release) {
    PERCH_PTX_SCOPED("fence.release", ";", : :);
#endif
  } else if (order != Order::relaxed) {
    PERCH_PTX_SCOPED("fence.acq_rel", ";", : :);
  }
}

// Left to itself, ptxas predicates both fences, and one that is predicated off still takes up to 140 ns on an
// H100. It does not predicate a warp barrier, so that makes it branch.
__device__ inline void fence_device_or_system(bool is_system, Order order) {
#if __CUDA_ARCH__ >= 900
  // An acquire is the same instruction at both scopes.
  if (order == Order::acquire) return fence<MemoryScope::System>(order);
#endif
  if (!is_system) return fence<MemoryScope::Device>(order);
  fence<MemoryScope::System>(order);
  __syncwarp(__activemask());
}

// Inline PTX hides an address from the compiler, which then cannot use the instructions for shared memory.
// The compiler evaluates this test at compile time wherever it knows the address space.
template <MemoryScope Reach>
__device__ bool is_plainly_shared(const void* word, Order order) {
  return Reach == MemoryScope::Block && order == Order::relaxed && __isShared(word) != 0;
}

// With __isGlobal, nvcc 13.0 emits invalid IR for some grid-scope kernels, and aborts.
__device__ inline bool is_global(const void* word) {
  unsigned result = 0;
  asm("{ .reg .pred p; isspacep.global p, %1; selp.u32 %0, 1, 0, p; }" : "=r"(result) : "l"(word));
  return result != 0;
}

__device__ inline unsigned shared_address(const void* word) {
  return static_cast<unsigned>(__cvta_generic_to_shared(word));
}

template <MemoryScope Reach, class T>
__device__ T atomic_load(T* word, Order order) {
  if (is_plainly_shared<Reach>(word, order)) return *static_cast<volatile T*>(word);
  Bits<T> old = 0;
  if constexpr (Reach == MemoryScope::Block && sizeof(T) == 4) {
    if (order == Order::acquire && __isShared(word) != 0) {
      asm volatile("ld.acquire.cta.shared.b32 %0, [%1];" : "=r"(old) : "r"(shared_address(word)) : "memory");
      return std::bit_cast<T>(old);
    }
  }
  if (order == Order::seq_cst) fence<Reach>(Order::seq_cst);
  if (order == Order::relaxed) {
    PERCH_PTX_SIZED(PERCH_PTX_LD, "ld.relaxed", ".b")
  } else {
    PERCH_PTX_SIZED(PERCH_PTX_LD, "ld.acquire", ".b")
  }
  return std::bit_cast<T>(old);
}

template <MemoryScope Reach, class T>
__device__ void atomic_store(T* word, T value, Order order) {
  const auto bits = std::bit_cast<Bits<T>>(value);
  if (order == Order::seq_cst) fence<Reach>(Order::seq_cst);
  if (is_plainly_shared<Reach>(word, order)) {
    *static_cast<volatile T*>(word) = value;
  } else if (order == Order::relaxed || order == Order::seq_cst) {
    PERCH_PTX_SIZED(PERCH_PTX_ST, "st.relaxed", ".b")
  } else {
    PERCH_PTX_SIZED(PERCH_PTX_ST, "st.release", ".b")
  }
}

__device__ inline WordPair load_pair(WordPair* pair) {
  WordPair found{};
  asm volatile("ld.relaxed.sys.v2.u64 {%0, %1}, [%2];"
               : "=l"(found.low), "=l"(found.high)
               : "l"(pair)
               : "memory");
  return found;
}

__device__ inline void store_pair(WordPair* pair, WordPair value) {
  asm volatile("st.relaxed.sys.v2.u64 [%0], {%1, %2};" ::"l"(pair), "l"(value.low), "l"(value.high)
               : "memory");
}

template <MemoryScope Reach, class T>
__device__ bool atomic_compare_exchange(T* word, T& expected, T desired, Order order) {
  const auto wanted = std::bit_cast<Bits<T>>(expected);
  const auto bits = std::bit_cast<Bits<T>>(desired);
  Bits<T> old = 0;
  PERCH_PTX_SIZED(PERCH_PTX_CAS, "atom.cas", ".b")
  expected = std::bit_cast<T>(old);
  return old == wanted;
}

// Issues the `atom` instruction, for an address in global memory or for a generic one.
template <Update Operation, MemoryScope Reach, bool IsGlobal, class T>
__device__ T atom(T* word, T value, Order order) {  // NOLINT(readability-function-size)
  const auto bits = std::bit_cast<Bits<T>>(value);
  Bits<T> old = 0;
  if constexpr (Operation == Update::Exchange) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.exch", ".b")
  } else if constexpr (Operation == Update::Add && std::is_floating_point_v<T>) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.add", ".f")
  } else if constexpr (Operation == Update::Add && std::is_signed_v<T> && sizeof(T) == 4) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.add", ".s")
  } else if constexpr (Operation == Update::Add) {  // PTX has no atom.add.s64.
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.add", ".u")
  } else if constexpr (Operation == Update::Min && std::is_signed_v<T>) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.min", ".s")
  } else if constexpr (Operation == Update::Min) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.min", ".u")
  } else if constexpr (Operation == Update::Max && std::is_signed_v<T>) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.max", ".s")
  } else if constexpr (Operation == Update::Max) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.max", ".u")
  } else if constexpr (Operation == Update::And) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.and", ".b")
  } else if constexpr (Operation == Update::Or) {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.or", ".b")
  } else {
    PERCH_PTX_SIZED(PERCH_PTX_ATOM, "atom.xor", ".b")
  }
  return std::bit_cast<T>(old);
}

// NOLINTEND(bugprone-branch-clone)

template <Update Operation, MemoryScope Reach, class T>
__device__ T atomic_update(T* word, T value, Order order) {
  if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
    if (Operation == Update::Add && Reach == MemoryScope::Block &&
        (order == Order::acquire || order == Order::release) && __isShared(word) != 0) {
      T old = 0;
      if (order == Order::acquire)  // NOLINT(bugprone-branch-clone)
        asm volatile("atom.acquire.cta.shared.add.u32 %0, [%1], %2;"
                     : "=r"(old)
                     : "r"(shared_address(word)), "r"(value)
                     : "memory");
      else
        asm volatile("atom.release.cta.shared.add.u32 %0, [%1], %2;"
                     : "=r"(old)
                     : "r"(shared_address(word)), "r"(value)
                     : "memory");
      return old;
    }
    if (Reach == MemoryScope::Block && order == Order::relaxed) {
      if constexpr (Operation == Update::Add) return atomicAdd_block(word, value);
      if constexpr (Operation == Update::Min) return atomicMin_block(word, value);
      if constexpr (Operation == Update::Xor) return atomicXor_block(word, value);
    }
    return atom<Operation, Reach, false>(word, value, order);
  } else if constexpr (Reach != MemoryScope::Block && Operation != Update::Exchange) {
    // With a generic address, ptxas waits for these instructions to find out whether the word was in shared
    // memory, which lacks them. For another block's it then falls back on a plain load and store, which is
    // not atomic.
    if (is_global(word)) return atom<Operation, Reach, true>(word, value, order);
    T old = atomic_load<Reach>(word, Order::relaxed);
    while (!atomic_compare_exchange<Reach>(word, old, updated<Operation>(old, value), order)) {
    }
    return old;
  } else {
    return atom<Operation, Reach, false>(word, value, order);
  }
}

}  // namespace perch::detail::backend

#undef PERCH_PTX_CAS
#undef PERCH_PTX_ATOM
#undef PERCH_PTX_ATOM_AT
#undef PERCH_PTX_ST
#undef PERCH_PTX_LD
#undef PERCH_PTX_SIZED
#undef PERCH_PTX_ORDERED
#undef PERCH_PTX_SCOPED
