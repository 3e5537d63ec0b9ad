// Declares the trait that says which types Perch may copy as bytes.
#pragma once

#include <array>
#include <cstddef>
#include <type_traits>

#include "perch/backend/native.hpp"

namespace perch {

/// Whether a copy of a `T`'s bytes is as good as a `T`, so that it can be in a buffer, in shared memory or in
/// an ordinary kernel. It is true of trivially copyable types, and of the vendor's pairs of 16-bit floats,
/// such as `__half2`. Specialise it for a type whose copy constructor only copies, and whose destructor does
/// nothing: `template <> inline constexpr bool perch::is_bitwise_copyable<Mine> = true;`.
template <class T>
inline constexpr bool is_bitwise_copyable =
    std::is_trivially_copyable_v<T> || detail::backend::is_native_pair<T>;

/// @cond
template <class T>
inline constexpr bool is_bitwise_copyable<const T> = is_bitwise_copyable<T>;
template <class T, std::size_t Size>
inline constexpr bool is_bitwise_copyable<std::array<T, Size>> = Size == 0 || is_bitwise_copyable<T>;
/// @endcond

}  // namespace perch
