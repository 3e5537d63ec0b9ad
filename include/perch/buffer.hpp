// Declares Buffer and StreamBuffer, which are typed arrays in memory that a device can use.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "perch/copyable.hpp"
#include "perch/detail/abi/allocation.hpp"
#include "perch/detail/abi/stream_allocation.hpp"
#include "perch/device.hpp"

namespace perch {

/// An array of `T`, zeroed at first. It can be moved but not copied. Its memory outlasts the launches and
/// copies that were enqueued before it is destroyed.
template <class T, MemoryKind Kind>
class Buffer {
  static_assert(is_bitwise_copyable<T>, "perch: a buffer's elements must be trivially copyable");
  static_assert(alignof(T) <= detail::Allocation::alignment, "perch: a buffer is aligned to 128 bytes");

  static constexpr bool on_host = Kind != MemoryKind::Device;

 public:
  using value_type = T;  ///< Bitwise copyable, and aligned to at most 128 bytes.

  /// Makes an empty buffer, which belongs to no device.
  Buffer() = default;
  /// Allocates `count` elements, aligned to 128 bytes, or throws `Status::OutOfMemory`.
  Buffer(const Device& device, std::size_t count) : allocation_(device, Kind, count, sizeof(T)) {}

  ///@{
  /// The address for a kernel, or null if empty. The host may use it too, unless this is a `DeviceBuffer`.
  [[nodiscard]] T* data() { return reinterpret_cast<T*>(allocation_.bytes().data()); }
  [[nodiscard]] const T* data() const { return reinterpret_cast<const T*>(allocation_.bytes().data()); }
  ///@}
  /// The number of elements.
  [[nodiscard]] std::size_t size() const { return allocation_.bytes().size() / sizeof(T); }
  /// Whether it has no elements, and so holds no memory.
  [[nodiscard]] bool empty() const { return size() == 0; }
  ///@{
  /// A view of all the elements. To copy a part of the buffer, give `Stream::copy` a subspan.
  [[nodiscard]] std::span<T> span() { return {data(), size()}; }
  [[nodiscard]] std::span<const T> span() const { return {data(), size()}; }
  ///@}

  ///@{
  /// These give the host access to the elements, with no bounds check. A `DeviceBuffer` does not have them.
  [[nodiscard]] T& operator[](std::size_t index)
    requires on_host
  {
    return data()[index];
  }
  [[nodiscard]] const T& operator[](std::size_t index) const
    requires on_host
  {
    return data()[index];
  }
  [[nodiscard]] T* begin()
    requires on_host
  {
    return data();
  }
  [[nodiscard]] const T* begin() const
    requires on_host
  {
    return data();
  }
  [[nodiscard]] T* end()
    requires on_host
  {
    return data() + size();
  }
  [[nodiscard]] const T* end() const
    requires on_host
  {
    return data() + size();
  }
  ///@}

 private:
  detail::Allocation allocation_;
};

/// A buffer in device memory. The host reaches it through `Stream::copy`.
template <class T>
using DeviceBuffer = Buffer<T, MemoryKind::Device>;
/// A buffer in mapped host memory, which the host and a running kernel can share.
template <class T>
using CoherentBuffer = Buffer<T, MemoryKind::Coherent>;
/// A buffer in pinned host memory, for fast asynchronous copies.
template <class T>
using PinnedBuffer = Buffer<T, MemoryKind::Pinned>;

/// An array of `T` in device memory that is allocated and freed in a stream's order. It is not zeroed. The
/// stream's work may use it between its construction and its destruction, neither of which waits for the
/// device. Events must order another stream's work between those two points. It can be moved but not copied.
template <class T>
class StreamBuffer {
  static_assert(is_bitwise_copyable<T>, "perch: a buffer's elements must be trivially copyable");
  static_assert(alignof(T) <= detail::Allocation::alignment, "perch: a buffer is aligned to 128 bytes");

 public:
  using value_type = T;  ///< Bitwise copyable, and aligned to at most 128 bytes.

  /// Makes an empty buffer, which belongs to no stream.
  StreamBuffer() = default;
  /// Allocates `count` elements, aligned to 128 bytes, or throws `Status::OutOfMemory`. The stream may be
  /// recording a Graph, which then keeps the memory for its replays. Otherwise the memory comes from a pool,
  /// and a driver that has no pools gives `Status::Unsupported`.
  StreamBuffer(Stream& stream, std::size_t count) : allocation_(stream, count, sizeof(T)) {}

  ///@{
  /// The address for a kernel, or null if empty.
  [[nodiscard]] T* data() { return reinterpret_cast<T*>(allocation_.bytes().data()); }
  [[nodiscard]] const T* data() const { return reinterpret_cast<const T*>(allocation_.bytes().data()); }
  ///@}
  /// The number of elements.
  [[nodiscard]] std::size_t size() const { return allocation_.bytes().size() / sizeof(T); }
  /// Whether it has no elements, and so holds no memory.
  [[nodiscard]] bool empty() const { return size() == 0; }
  ///@{
  /// A view of all the elements. To copy a part of the buffer, give `Stream::copy` a subspan.
  [[nodiscard]] std::span<T> span() { return {data(), size()}; }
  [[nodiscard]] std::span<const T> span() const { return {data(), size()}; }
  ///@}

 private:
  detail::StreamAllocation allocation_;
};

}  // namespace perch
