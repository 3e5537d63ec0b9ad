// Declares StridedSpan, a view of an array with several dimensions, for kernels and for strided copies.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

namespace perch {

class Stream;

namespace detail {

template <class Array>
concept Contiguous = requires(Array& array) { std::span(array.data(), array.size()); };

// A copy or a view outlives the call that makes it, so it cannot take a temporary that owns its memory.
template <class Array>
concept NonOwningOrLvalue =
    Contiguous<Array> && (std::is_lvalue_reference_v<Array> || std::ranges::borrowed_range<Array>);

template <class Array>
using ElementOf = std::remove_pointer_t<decltype(std::declval<Array&>().data())>;

// A Kokkos::View has this shape.
template <class View>
concept StridedView = requires(const View& view) {
  view.data();
  view.extent(0);
  view.stride(0);
  static_cast<std::size_t>(View::rank);
};

// This takes any integer, so that a list in braces can mix types. A negative one wraps, and is then refused.
struct AnyIndex {
  template <std::integral Integer>
  constexpr AnyIndex(Integer index) : value(static_cast<std::uint64_t>(index)) {}  // NOLINT(*-explicit-*)

  std::uint64_t value;
};

template <std::size_t Rank>
using IndexList = AnyIndex[Rank];  // NOLINT(*-avoid-c-arrays): only this kind deduces its size from braces.

// One dimension of a StridedSpan. The stride counts elements.
struct Axis {
  std::uint64_t extent = 0;
  std::uint64_t stride = 0;
};

// These throw Status::InvalidArgument unless the span, or the subspan, lies inside what it is made from.
void check_axes(std::span<const Axis> axes, std::uint64_t elements);
void check_subspan(std::size_t dimension, std::uint64_t offset, std::uint64_t extent, std::uint64_t whole);

}  // namespace detail

/// A view of an array with `Rank` dimensions, each of which has an extent and a stride in elements. It owns
/// no memory, and a kernel can hold it. Make it on the host.
template <class T, std::size_t Rank>
class StridedSpan {
  static_assert(Rank >= 1, "perch: a StridedSpan has at least one dimension");

 public:
  /// Makes an empty span.
  constexpr StridedSpan() = default;

  ///@{
  /// Views a buffer, span, vector or array: `StridedSpan(buffer, {width, height})`. By default the elements
  /// are packed, and the first index has stride 1. Throws `Status::InvalidArgument` if an extent or a stride
  /// is negative, or the view would reach past the array's end.
  template <detail::NonOwningOrLvalue Array>
  StridedSpan(Array&& array, const detail::IndexList<Rank>& extents) : data_(array.data()) {
    std::uint64_t stride = 1;
    for (std::size_t at = 0; at < Rank; stride *= extents[at++].value)
      axes_[at] = {extents[at].value, stride};
    detail::check_axes(axes_, array.size());
  }
  template <detail::NonOwningOrLvalue Array>
  StridedSpan(Array&& array, const detail::IndexList<Rank>& extents, const detail::IndexList<Rank>& strides)
      : data_(array.data()) {
    for (std::size_t at = 0; at < Rank; ++at) axes_[at] = {extents[at].value, strides[at].value};
    detail::check_axes(axes_, array.size());
  }
  ///@}

  /// Views the elements of a `Kokkos::View`, with the same indices. The span does not keep them alive.
  template <detail::StridedView View>
    requires(static_cast<std::size_t>(View::rank) == Rank)
  explicit StridedSpan(const View& view) : data_(view.data()) {
    for (unsigned at = 0; at < Rank; ++at) axes_[at] = {view.extent(at), view.stride(at)};
  }

  /// A span converts to one of const elements.
  template <class Writable>
    requires std::same_as<const Writable, T>
  constexpr StridedSpan(const StridedSpan<Writable, Rank>& other)  // NOLINT(google-explicit-constructor)
      : data_(other.data_), axes_(other.axes_) {}

  /// The element with these indices, with no bounds check.
  template <std::integral... Indices>
    requires(sizeof...(Indices) == Rank)
  [[nodiscard]] constexpr T& operator()(Indices... indices) const {
    std::size_t at = 0;
    std::uint64_t offset = 0;
    ((offset += static_cast<std::uint64_t>(indices) * axes_[at++].stride), ...);
    return data_[offset];
  }

  /// The address of the first element.
  [[nodiscard]] constexpr T* data() const { return data_; }
  ///@{
  /// How many indices a dimension has, and how many elements apart they are. `dimension` is below `Rank`.
  [[nodiscard]] constexpr std::uint64_t extent(std::size_t dimension) const {
    return axes_[dimension].extent;
  }
  [[nodiscard]] constexpr std::uint64_t stride(std::size_t dimension) const {
    return axes_[dimension].stride;
  }
  ///@}

  /// Returns the box that starts at `offsets`: `image.subspan({x, y}, {width, height})`. Throws
  /// `Status::InvalidArgument` unless that lies inside this span.
  [[nodiscard]] StridedSpan subspan(const detail::IndexList<Rank>& offsets,
                                    const detail::IndexList<Rank>& extents) const {
    StridedSpan part = *this;
    std::uint64_t first = 0;
    bool is_empty = false;
    for (std::size_t at = 0; at < Rank; ++at) {
      detail::check_subspan(at, offsets[at].value, extents[at].value, extent(at));
      part.axes_[at].extent = extents[at].value;
      first += offsets[at].value * stride(at);
      is_empty |= extents[at].value == 0;
    }
    if (!is_empty) part.data_ += first;
    return part;
  }

 private:
  friend class Stream;
  template <class, std::size_t>
  friend class StridedSpan;

  T* data_ = nullptr;
  std::array<detail::Axis, Rank> axes_{};
};

///@{
/// The array or the View gives the element type, and the extents or the View give the rank.
template <class Array, std::size_t Rank>
StridedSpan(Array&&, const detail::IndexList<Rank>&) -> StridedSpan<detail::ElementOf<Array>, Rank>;
template <class Array, std::size_t Rank>
StridedSpan(Array&&, const detail::IndexList<Rank>&, const detail::IndexList<Rank>&)
    -> StridedSpan<detail::ElementOf<Array>, Rank>;
template <detail::StridedView View>
StridedSpan(const View&) -> StridedSpan<detail::ElementOf<const View>, static_cast<std::size_t>(View::rank)>;
///@}

}  // namespace perch
