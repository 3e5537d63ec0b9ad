// Declares IndexRange, the indices that a loop or a reduction covers.
#pragma once

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "perch/launch_extent.hpp"

namespace perch {

class Stream;

namespace detail {

// The indices of a range of any rank. A dimension that it lacks has the one index 0.
struct LoopRange {
  static constexpr std::uint32_t no_dimension = 3;

  std::array<std::uint64_t, 3> begin{0, 0, 0};
  std::array<std::uint64_t, 3> end{1, 1, 1};  // Under a ceiling, this has the most that the end can be.
  LaunchExtent extent = LaunchExtent::exact(0);
  std::uint32_t live_dimension = no_dimension;  // The end of this dimension is `extent`, which is a ceiling.

  constexpr void set_end(std::uint32_t dimension, std::integral auto value) {
    end[dimension] = static_cast<std::uint64_t>(value);
  }
  constexpr void set_end(std::uint32_t dimension, const LaunchExtent& value) {
    end[dimension] = value.max();
    if (value.is_exact()) return;
    extent = value;
    live_dimension = dimension;
  }

  [[nodiscard]] constexpr bool is_exact() const { return live_dimension == no_dimension; }
};

template <class T>
concept IndexEnd = std::integral<T> || std::same_as<T, LaunchExtent>;

}  // namespace detail

/// A box of indices in one to three dimensions, for `Stream::parallel_for` and `Stream::parallel_reduce`.
/// Neighbouring threads get neighbouring values of the first index, so that one should have the smallest
/// stride in memory. Nothing is checked until a loop uses the range.
template <std::size_t Rank>
class IndexRange {
  static_assert(Rank >= 1 && Rank <= 3, "perch: an IndexRange has one to three dimensions");

 public:
  /// Each dimension runs from 0 up to its end, which it does not include. The ends are integers, but one may
  /// be a LaunchExtent, and so a ceiling.
  template <detail::IndexEnd... Ends>
    requires(sizeof...(Ends) == Rank)
  constexpr explicit IndexRange(const Ends&... ends) {
    static_assert((0 + ... + int{std::same_as<Ends, LaunchExtent>}) <= 1,
                  "perch: at most one end of an IndexRange is a LaunchExtent");
    std::uint32_t dimension = 0;
    (range_.set_end(dimension++, ends), ...);
  }

  /// Returns a copy whose dimensions start at these indices, and keep their ends. If a live extent is below
  /// its dimension's start, the range is empty.
  template <std::integral... Begins>
    requires(sizeof...(Begins) == Rank)
  [[nodiscard]] constexpr IndexRange starting_at(Begins... begins) const {
    IndexRange changed = *this;
    changed.range_.begin = {static_cast<std::uint64_t>(begins)...};
    return changed;
  }

 private:
  friend class Stream;

  static constexpr std::size_t rank = Rank;
  detail::LoopRange range_;
};

/// The number of ends gives the rank.
template <detail::IndexEnd... Ends>
IndexRange(const Ends&...) -> IndexRange<sizeof...(Ends)>;

namespace detail {

// An IndexRange, or the end of one that has one dimension.
template <class T>
concept RangeOrEnd = requires(const T& range) { IndexRange(range); };

}  // namespace detail
}  // namespace perch
