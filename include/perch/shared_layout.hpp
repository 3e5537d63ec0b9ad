// Declares SharedLayout, which places typed arrays in a block's shared memory.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "perch/copyable.hpp"
#include "perch/detail/abi/limits.hpp"

namespace perch {

class LaunchContext;
class SharedLayout;

namespace detail {

// A block's shared memory starts at a multiple of this.
inline constexpr std::size_t shared_alignment = 16;
inline constexpr std::size_t max_shared_alignment = 128;
// No device has this much, and offsets below it fit 32 bits.
inline constexpr std::size_t max_layout_bytes = std::size_t{1} << 30U;

[[noreturn]] void refuse_shared_alignment(std::size_t alignment, std::size_t least);
[[noreturn]] void refuse_shared_count(std::size_t count, std::size_t element_bytes);

}  // namespace detail

/// The place of an array in shared memory. A kernel holds it, and passes it to `LaunchContext::shared`.
template <class T>
class SharedArray {
 public:
  /// Names an empty array.
  constexpr SharedArray() = default;

 private:
  friend class LaunchContext;
  friend class SharedLayout;

  std::uint32_t offset_ = 0;  // The array starts at the first aligned address from here.
  std::uint32_t count_ = 0;
  std::uint32_t alignment_ = alignof(T);
  std::uint32_t end_ = 0;  // It ends here at the latest.
};

/// Places arrays one after another in a block's shared memory, and adds up the bytes that they need.
class SharedLayout {
 public:
  /// Adds an array of `count` elements. Throws `Status::InvalidArgument` unless the alignment is a power of
  /// two from that of `T` to 128, or if the layout would pass 1 GiB.
  template <class T>
  [[nodiscard]] constexpr SharedArray<T> add(std::size_t count, std::size_t alignment = alignof(T)) {
    static_assert(is_bitwise_copyable<T> && alignof(T) <= detail::max_shared_alignment,
                  "perch: a shared array holds a trivially copyable type, aligned to at most 128 bytes");
    if (!std::has_single_bit(alignment) || alignment < alignof(T) || alignment > detail::max_shared_alignment)
      detail::refuse_shared_alignment(alignment, alignof(T));
    // Only the device knows where the memory starts, so a larger alignment gets space for the worst case.
    const std::size_t known = detail::least(alignment, detail::shared_alignment);
    const std::size_t offset = detail::wire::round_up(bytes_, known);
    const std::size_t latest = offset + alignment - known;
    if (latest > detail::max_layout_bytes || count > (detail::max_layout_bytes - latest) / sizeof(T))
      detail::refuse_shared_count(count, sizeof(T));
    bytes_ = latest + count * sizeof(T);

    SharedArray<T> array;
    array.offset_ = static_cast<std::uint32_t>(offset);
    array.count_ = static_cast<std::uint32_t>(count);
    array.alignment_ = static_cast<std::uint32_t>(alignment);
    array.end_ = static_cast<std::uint32_t>(bytes_);
    return array;
  }

  /// The shared memory that a launch or a message-driven kernel must ask for.
  [[nodiscard]] constexpr std::size_t bytes() const { return bytes_; }

 private:
  std::size_t bytes_ = 0;
};

}  // namespace perch
