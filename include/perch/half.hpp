// Declares Half and BFloat16, the two 16-bit floats. It includes no header of a vendor's.
#pragma once

#include <bit>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "perch/backend/native.hpp"
#include "perch/detail/float16.hpp"

namespace perch {

/// A 16-bit float for storage, on the host and the device. Use it as `Half` or `BFloat16`. It converts to
/// `float` implicitly and exactly, so arithmetic and comparisons are those of `float`. Like a `float`, it is
/// zero if it is value-initialised, and otherwise starts undefined.
template <int ExponentBits>
class BasicFloat16 {
  static_assert(ExponentBits == detail::half_exponent_bits || ExponentBits == detail::bfloat16_exponent_bits,
                "perch: a 16-bit float is a Half or a BFloat16");

  using Native = std::conditional_t<ExponentBits == detail::half_exponent_bits, detail::backend::NativeHalf,
                                    detail::backend::NativeBFloat16>;

 public:
  /// Leaves the value undefined.
  BasicFloat16() = default;
  /// Rounds to the nearest value, and a tie to the even one, alike on every backend. A number that is too
  /// large becomes infinite, and a NaN stays a NaN. An integer is first converted to `double`.
  template <class Number>
    requires std::is_arithmetic_v<Number>
  PERCH_HOST_DEVICE constexpr explicit BasicFloat16(Number value)
      : bits_(std::same_as<Number, float>
                  ? detail::round_float<ExponentBits>(static_cast<float>(value))
                  : detail::round_in_software<ExponentBits>(static_cast<double>(value))) {}
  /// Takes the bits of the vendor's type.
  template <std::same_as<Native> Vendors>
  constexpr explicit BasicFloat16(const Vendors& value) : bits_(std::bit_cast<std::uint16_t>(value)) {}

  /// Returns the same number. `std::bit_cast` converts to and from the 16 bits.
  // NOLINTNEXTLINE(google-explicit-constructor)
  PERCH_HOST_DEVICE constexpr operator float() const { return detail::widen<ExponentBits>(bits_); }
  /// Returns the same bits in the vendor's type: `__half`, and `__nv_bfloat16` or `__hip_bfloat16`. To use
  /// it, include its header.
  [[nodiscard]] constexpr Native native() const { return std::bit_cast<Native>(bits_); }

 private:
  std::uint16_t bits_;
};

/// IEEE 754's binary16, which has 5 bits of exponent and 10 of fraction.
using Half = BasicFloat16<5>;
/// bfloat16, which has the 8 bits of exponent of a `float`, and 7 of fraction.
using BFloat16 = BasicFloat16<8>;

}  // namespace perch

/// The limits of `Half` and `BFloat16`. What is not declared here is as for `float`.
template <int ExponentBits>
// NOLINTNEXTLINE(bugprone-std-namespace-modification): the standard allows this specialisation.
class std::numeric_limits<perch::BasicFloat16<ExponentBits>> : public std::numeric_limits<float> {
  using Number = perch::BasicFloat16<ExponentBits>;
  static constexpr bool is_half = ExponentBits == perch::detail::half_exponent_bits;
  static constexpr int fraction_bits = 15 - ExponentBits;
  static constexpr int bias = (1 << (ExponentBits - 1)) - 1;
  static constexpr int infinite = (2 * bias + 1) << fraction_bits;

  static constexpr Number with_bits(int bits) {
    return std::bit_cast<Number>(static_cast<std::uint16_t>(bits));
  }

 public:
  ///@{
  /// These have their standard meanings.
  static constexpr bool is_iec559 = is_half;
  static constexpr int digits = fraction_bits + 1;
  static constexpr int digits10 = is_half ? 3 : 2;
  static constexpr int max_digits10 = is_half ? 5 : 4;
  static constexpr int min_exponent = 2 - bias;
  static constexpr int max_exponent = bias + 1;
  static constexpr int min_exponent10 = is_half ? -4 : -37;
  static constexpr int max_exponent10 = is_half ? 4 : 38;

  static constexpr Number min() noexcept { return with_bits(1 << fraction_bits); }
  static constexpr Number max() noexcept { return with_bits(infinite - 1); }
  static constexpr Number lowest() noexcept { return with_bits(0x8000 + infinite - 1); }
  static constexpr Number epsilon() noexcept { return with_bits((bias - fraction_bits) << fraction_bits); }
  static constexpr Number round_error() noexcept { return with_bits((bias - 1) << fraction_bits); }
  static constexpr Number infinity() noexcept { return with_bits(infinite); }
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr Number quiet_NaN() noexcept { return with_bits(0x7fff); }
  static constexpr Number signaling_NaN() noexcept { return with_bits(infinite + 1); }
  // NOLINTEND(readability-identifier-naming)
  static constexpr Number denorm_min() noexcept { return with_bits(1); }
  ///@}
};
