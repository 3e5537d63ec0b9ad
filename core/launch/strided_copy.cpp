// Checks strided spans, and turns a copy between two of them into as few of the driver's copies as it can.

#include <algorithm>
#include <vector>

#include "core/launch/stream_state.hpp"

namespace perch {
namespace detail {
namespace {

// One dimension of a copy. The strides count bytes.
struct CopyAxis {
  std::uint64_t extent, from_stride, to_stride;
};

// Returns the dimensions that have more than one index, from the smallest stride to the largest.
std::vector<std::size_t> dimensions_in_order(std::string_view side, std::span<const Axis> axes) {
  std::vector<std::size_t> order;
  for (std::size_t at = 0; at < axes.size(); ++at) {
    if (axes[at].extent > 1) order.push_back(at);
  }
  std::ranges::sort(order, {}, [&](std::size_t at) { return std::pair(axes[at].stride, at); });
  std::uint64_t reach = 1;
  for (const std::size_t at : order) {
    if (axes[at].stride < reach) {
      raise(Status::InvalidArgument, "a copy's ", side, " has a stride of ", axes[at].stride,
            " in dimension ", at, ", but that must be at least ", reach,
            ", or its elements overlap or interleave");
    }
    reach += (axes[at].extent - 1) * axes[at].stride;
  }
  return order;
}

// The first of the axes is a run of consecutive bytes. Dimensions that are packed on both sides are merged.
std::vector<CopyAxis> axes_of_copy(std::span<const Axis> from, std::span<const Axis> to,
                                   std::size_t element_bytes) {
  const std::vector<std::size_t> order = dimensions_in_order("target", to);
  if (dimensions_in_order("source", from) != order) {
    raise(Status::InvalidArgument,
          "a copy's source and target have their strides in different orders; transpose with parallel_for");
  }
  std::vector<CopyAxis> axes{{element_bytes, 1, 1}};
  for (const std::size_t at : order) {
    const CopyAxis next{to[at].extent, from[at].stride * element_bytes, to[at].stride * element_bytes};
    CopyAxis& last = axes.back();
    if (next.from_stride == last.extent * last.from_stride && next.to_stride == last.extent * last.to_stride)
      last.extent *= next.extent;
    else
      axes.push_back(next);
  }
  return axes;
}

// Returns whether two of the target's bytes lie this far apart. The inner axes together reach less far than
// the outer stride, so only two of the outer indices can be the answer.
// NOLINTNEXTLINE(misc-no-recursion): each call has one axis fewer.
bool has_distance(std::span<const CopyAxis> axes, std::uint64_t distance) {
  if (axes.empty()) return distance == 0;
  const std::span inner = axes.first(axes.size() - 1);
  const std::uint64_t stride = axes.back().to_stride;
  const std::uint64_t index = distance / stride;
  return (index < axes.back().extent && has_distance(inner, distance % stride)) ||
         (index + 1 < axes.back().extent && has_distance(inner, stride - distance % stride));
}

// This finds an overlap only if both sides have the same strides, as two subspans of one span do.
void refuse_overlap(const std::byte* from, const std::byte* to, std::span<const CopyAxis> axes) {
  const auto [low, high] =
      std::minmax({reinterpret_cast<std::uintptr_t>(from), reinterpret_cast<std::uintptr_t>(to)});
  if (std::ranges::equal(axes, axes, {}, &CopyAxis::from_stride, &CopyAxis::to_stride) &&
      has_distance(axes, high - low))
    raise(Status::InvalidArgument, "a copy's source and target overlap; copy through another buffer");
}

bool is_one_strided_copy(std::span<const CopyAxis> axes) {
  const CopyAxis& outer = axes.back();
  return axes.size() <= 3 && std::max(outer.from_stride, outer.to_stride) <= driver::StridedCopy::max_pitch &&
         outer.from_stride % axes[1].from_stride == 0 && outer.to_stride % axes[1].to_stride == 0;
}

// NOLINTNEXTLINE(misc-no-recursion): each call has one axis fewer.
void enqueue_copies(StreamState& stream, const std::byte* from, std::byte* to,
                    std::span<const CopyAxis> axes) {
  if (axes.size() == 1) return stream.enqueue(driver::Copy{{from, axes[0].extent}, to});
  const CopyAxis& rows = axes[1];
  const CopyAxis& outer = axes.back();
  if (is_one_strided_copy(axes)) {
    const bool has_slices = axes.size() == 3;
    const auto pitch_of = [&](std::uint64_t row, std::uint64_t slice) {
      return driver::StridedCopy::Pitch{row, has_slices ? slice / row : rows.extent};
    };
    return stream.enqueue(driver::StridedCopy{from,
                                              to,
                                              {axes[0].extent, rows.extent, has_slices ? outer.extent : 1},
                                              pitch_of(rows.from_stride, outer.from_stride),
                                              pitch_of(rows.to_stride, outer.to_stride)});
  }
  for (std::uint64_t at = 0; at < outer.extent; ++at)
    enqueue_copies(stream, from + at * outer.from_stride, to + at * outer.to_stride,
                   axes.first(axes.size() - 1));
}

// A negative number has wrapped, so this gives it as the user wrote it.
std::int64_t as_written(std::uint64_t number) { return static_cast<std::int64_t>(number); }

}  // namespace

void check_axes(std::span<const Axis> axes, std::uint64_t elements) {
  const bool is_empty = std::ranges::count(axes, 0U, &Axis::extent) > 0;
  std::uint64_t reach = 1;
  for (std::size_t at = 0; at < axes.size(); ++at) {
    const auto [extent, stride] = axes[at];
    const auto refuse = [&, axis = axes[at]](const auto&... why) {
      raise(Status::InvalidArgument, "a StridedSpan has an extent of ", as_written(axis.extent),
            " and a stride of ", as_written(axis.stride), " in dimension ", at, why...);
    };
    if (as_written(extent) < 0 || as_written(stride) < 0) refuse(", but neither may be negative");
    if (is_empty) continue;
    if (reach > elements || (stride > 0 && extent - 1 > (elements - reach) / stride))
      refuse(", which reaches past the ", elements, " elements of its array");
    reach += (extent - 1) * stride;
  }
}

void check_subspan(std::size_t dimension, std::uint64_t offset, std::uint64_t extent, std::uint64_t whole) {
  if (offset <= whole && extent <= whole - offset) return;
  raise(Status::InvalidArgument, "a subspan has an offset of ", as_written(offset), " and an extent of ",
        as_written(extent), " in dimension ", dimension, ", but must lie within its span's extent of ",
        whole);
}

}  // namespace detail

void Stream::copy_strided(const std::byte* from, std::span<const detail::Axis> from_axes, std::byte* to,
                          std::span<const detail::Axis> to_axes, std::size_t element_bytes) {
  const detail::DriverUse use;
  for (std::size_t at = 0; at < to_axes.size(); ++at) {
    if (from_axes[at].extent == to_axes[at].extent) continue;
    detail::raise(Status::InvalidArgument, "a copy's source has an extent of ", from_axes[at].extent,
                  " in dimension ", at, " and its target ", to_axes[at].extent,
                  ", but they must be equal; copy between subspans");
  }
  if (std::ranges::count(to_axes, 0U, &detail::Axis::extent) > 0) return;
  const std::vector axes = detail::axes_of_copy(from_axes, to_axes, element_bytes);
  detail::refuse_overlap(from, to, axes);
  detail::enqueue_copies(state(), from, to, axes);
}

}  // namespace perch
