// Defines the arithmetic for which NVIDIA GPUs have instructions. docs/porting.md says what each function
// must do. In code for the host there are none.
#pragma once

#include <cstdint>

#include "perch/backend/macros.hpp"

namespace perch::detail::backend {

struct MathInstructions {
#ifdef __CUDA_ARCH__
  // NOLINTBEGIN(misc-const-correctness)
  __device__ static std::uint16_t round_to_half(float value) {
    std::uint16_t bits = 0;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
  __device__ static float widen_half(std::uint16_t bits) {
    float value = 0;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
    return value;
  }
#if __CUDA_ARCH__ >= 800
  __device__ static std::uint16_t round_to_bfloat16(float value) {
    std::uint16_t bits = 0;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    return bits;
  }
#endif
  // NOLINTEND(misc-const-correctness)

  __device__ static float rsqrt(float value) { return ::rsqrtf(value); }
  __device__ static double rsqrt(double value) { return ::rsqrt(value); }
  __device__ static int popcount(std::uint64_t bits) { return __popcll(bits); }
  __device__ static int countl_zero(std::uint64_t bits) { return __clzll(static_cast<long long>(bits)); }
#endif
};

}  // namespace perch::detail::backend
