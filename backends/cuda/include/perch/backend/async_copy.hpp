// Defines the asynchronous copy to shared memory for NVIDIA GPUs, as a bulk copy of the tensor memory
// accelerator. docs/porting.md says what it must do.
//
// PTX does not call a bulk copy atomic, and does not promise that it sees a store that the host makes while
// the kernel runs. The hardware reads mapped memory in whole sectors and does not cache it. The conformance
// suite checks both. `cp.async` is of no use here, because the warp's later loads wait behind it.
#pragma once

#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 900
#include "perch/detail/kernel/no_async_copy.hpp"
#else

#include <cstdint>

namespace perch::detail::backend {

__device__ constexpr bool has_async_copy() { return true; }

struct AsyncCopy {
  std::uint64_t* barrier;
  std::uint64_t* from;
  std::uint64_t* to;
  std::uint32_t bytes;

  __device__ void initialise() const {
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::"r"(in_shared(barrier)) : "memory");
  }

  __device__ void start() const {
    asm volatile(
        "mbarrier.arrive.expect_tx.shared.b64 _, [%3], %2;"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(
            in_shared(to)),
        "l"(from), "r"(bytes), "r"(in_shared(barrier))
        : "memory");
  }

  [[nodiscard]] __device__ bool is_done(std::uint32_t earlier_copies) const {
    std::uint32_t is_complete = 0;  // NOLINT(misc-const-correctness)
    asm volatile(
        "{ .reg .pred done; mbarrier.test_wait.parity.shared.b64 done, [%1], %2; selp.u32 %0, 1, 0, done; }"
        : "=r"(is_complete)
        : "r"(in_shared(barrier)), "r"(earlier_copies % 2)
        : "memory");
    return is_complete != 0;
  }

 private:
  __device__ static std::uint32_t in_shared(const std::uint64_t* word) {
    return static_cast<std::uint32_t>(__cvta_generic_to_shared(word));
  }
};

}  // namespace perch::detail::backend

#endif
