// Converts to and from the bits of a 16-bit float, which has a sign, `ExponentBits` and then the fraction.
#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "perch/backend/math.hpp"
#include "perch/detail/abi/limits.hpp"

namespace perch::detail {

inline constexpr int half_exponent_bits = 5;
inline constexpr int bfloat16_exponent_bits = 8;

// Rounds a float or a double to the nearest value, and a tie to the even one. Every NaN becomes the one that
// NVIDIA's instructions give.
template <int ExponentBits, class Wide>
constexpr std::uint16_t round_in_software(Wide value) {
  using Bits = std::conditional_t<sizeof(Wide) == 4, std::uint32_t, std::uint64_t>;
  constexpr Bits one = 1;
  constexpr int wide_fraction_bits = std::numeric_limits<Wide>::digits - 1;
  constexpr int wide_bias = std::numeric_limits<Wide>::max_exponent - 1;
  constexpr Bits wide_infinity = Bits{2 * wide_bias + 1} << wide_fraction_bits;
  constexpr int fraction_bits = 15 - ExponentBits;
  constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  constexpr Bits infinity = Bits{2 * bias + 1} << fraction_bits;

  const auto bits = std::bit_cast<Bits>(value);
  const Bits sign = bits >> (8 * sizeof(Bits) - 16) & 0x8000U;
  const Bits magnitude = bits << 1U >> 1U;
  if (magnitude > wide_infinity) return 0x7fff;

  // A subnormal has the exponent of the smallest normal number, and no leading one.
  const int wide_exponent = greatest(static_cast<int>(magnitude >> wide_fraction_bits), 1);
  const Bits significand = magnitude - (static_cast<Bits>(wide_exponent - 1) << wide_fraction_bits);
  const int exact_exponent = wide_exponent - wide_bias + bias;
  const int exponent = greatest(exact_exponent, 1);
  const int dropped =
      least(wide_fraction_bits - fraction_bits + exponent - exact_exponent, wide_fraction_bits + 2);
  const Bits rounded = (significand + (one << (dropped - 1)) - 1 + (significand >> dropped & 1U)) >> dropped;
  // The leading one adds itself to the exponent, as does a carry from the rounding.
  return static_cast<std::uint16_t>(
      sign | least((static_cast<Bits>(exponent - 1) << fraction_bits) + rounded, infinity));
}

constexpr float widen_half_in_software(std::uint32_t bits) {
  const std::uint32_t magnitude = bits & 0x7fffU;
  const std::uint32_t added_exponent = magnitude >= 0x7c00 ? 255 - 31 : 127 - 15;
  const std::uint32_t wide = magnitude < 0x400
                                 ? std::bit_cast<std::uint32_t>(static_cast<float>(magnitude) * 0x1p-24F)
                                 : (magnitude << 13U) + (added_exponent << 23U);
  return std::bit_cast<float>((bits & 0x8000U) << 16U | wide);
}

// The backend's class is a template argument of these two, so that a function that it lacks is not an error.
template <int ExponentBits, class Instructions = backend::MathInstructions>
PERCH_HOST_DEVICE constexpr std::uint16_t round_float(float value) {
  if (!std::is_constant_evaluated()) {
    if constexpr (ExponentBits == half_exponent_bits && requires { Instructions::round_to_half(value); })
      return Instructions::round_to_half(value);
    if constexpr (ExponentBits == bfloat16_exponent_bits &&
                  requires { Instructions::round_to_bfloat16(value); })
      return Instructions::round_to_bfloat16(value);
  }
  return round_in_software<ExponentBits>(value);
}

template <int ExponentBits, class Instructions = backend::MathInstructions>
PERCH_HOST_DEVICE constexpr float widen(std::uint16_t bits) {
  if constexpr (ExponentBits == bfloat16_exponent_bits) {
    return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  } else {
    if constexpr (requires { Instructions::widen_half(bits); }) {
      if (!std::is_constant_evaluated()) return Instructions::widen_half(bits);
    }
    return widen_half_in_software(bits);
  }
}

}  // namespace perch::detail
