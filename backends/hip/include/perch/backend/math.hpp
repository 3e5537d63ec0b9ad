// Defines the arithmetic for which AMD GPUs have instructions that the compiler would not choose by itself.
// docs/porting.md says what each function must do. In code for the host there are none.
#pragma once

#include <cstdint>

#include "perch/backend/macros.hpp"

namespace perch::detail::backend {

struct MathInstructions {
#ifdef __HIP_DEVICE_COMPILE__
  __device__ static std::uint16_t round_to_half(float value) {
    return __builtin_bit_cast(std::uint16_t, static_cast<_Float16>(value));
  }
  __device__ static float widen_half(std::uint16_t bits) {
    return static_cast<float>(__builtin_bit_cast(_Float16, bits));
  }
  __device__ static float rsqrt(float value) { return ::rsqrtf(value); }
  __device__ static double rsqrt(double value) { return ::rsqrt(value); }
#endif
};

}  // namespace perch::detail::backend
