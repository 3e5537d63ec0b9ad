// Declares the reference's counterparts of a vendor's stream handle and 16-bit floats.
#pragma once

#include <cstdint>

// The reference has no default stream of either kind.
#define PERCH_DETAIL_NULL_STREAM_IS_PER_THREAD 0

namespace perch::detail::driver {
class Stream;
}

namespace perch {

/// The reference has no streams but Perch's own, so this comes only from `Stream::native`.
using NativeStream = detail::driver::Stream*;

namespace detail::backend {

enum class NativeHalf : std::uint16_t {};
enum class NativeBFloat16 : std::uint16_t {};

template <class T>
inline constexpr bool is_native_pair = false;

}  // namespace detail::backend
}  // namespace perch
