// Declares the maths that device code needs, and that the standard library lacks or gets wrong there. It also
// includes <cmath>.
#pragma once

#include <bit>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>

#include "perch/backend/math.hpp"

namespace perch {

namespace detail {

// The backend's class is a template argument, so that a function that it lacks is not an error.
template <class T, class Instructions = backend::MathInstructions>
PERCH_HOST_DEVICE T reciprocal_sqrt(T value) {
  if constexpr (requires { Instructions::rsqrt(value); })
    return Instructions::rsqrt(value);
  else
    return 1 / std::sqrt(value);
}

template <class Instructions = backend::MathInstructions>
PERCH_HOST_DEVICE int count_ones(std::uint64_t bits) {
  if constexpr (requires { Instructions::popcount(bits); })
    return Instructions::popcount(bits);
  else
    return std::popcount(bits);
}

template <class Instructions = backend::MathInstructions>
PERCH_HOST_DEVICE int count_leading_zeros(std::uint64_t bits) {
  if constexpr (requires { Instructions::countl_zero(bits); })
    return Instructions::countl_zero(bits);
  else
    return std::countl_zero(bits);
}

template <class T>
concept UnsignedWord = std::unsigned_integral<T> && !std::same_as<T, bool> && sizeof(T) <= 8;

}  // namespace detail

/// Returns 1 / √value for a `float` or a `double`, to within two units in the last place.
template <std::floating_point T>
  requires(sizeof(T) <= sizeof(double))
[[nodiscard]] PERCH_HOST_DEVICE T rsqrt(T value) {
  return detail::reciprocal_sqrt(value);
}

///@{
/// These are the functions of `<bit>` that have the same names. nvcc compiles those for the device with no
/// warning, but they give wrong answers there.
template <detail::UnsignedWord T>
[[nodiscard]] PERCH_HOST_DEVICE int popcount(T bits) {
  return detail::count_ones(bits);
}
template <detail::UnsignedWord T>
[[nodiscard]] PERCH_HOST_DEVICE int countl_zero(T bits) {
  return detail::count_leading_zeros(bits) - (64 - std::numeric_limits<T>::digits);
}
template <detail::UnsignedWord T>
[[nodiscard]] PERCH_HOST_DEVICE int countr_zero(T bits) {
  const std::uint64_t wide = bits;
  return detail::count_ones(static_cast<T>(~wide & (wide - 1)));
}
///@}

}  // namespace perch
