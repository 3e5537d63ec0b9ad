// Declares streams, which run ordinary launches and copies in order, and events, which mark points in that
// order.
#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>
#include <utility>

#include "perch/backend/native.hpp"
#include "perch/copyable.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/detail/abi/launch.hpp"
#include "perch/device.hpp"
#include "perch/graph.hpp"
#include "perch/index_range.hpp"
#include "perch/launch_config.hpp"
#include "perch/launch_extent.hpp"
#include "perch/strided_span.hpp"

// A null handle means a different stream in a file that is compiled with per-thread default streams. The tag
// gives such a file its own copy of the inline Stream::borrow, so that the linker does not merge the two.
#if PERCH_DETAIL_NULL_STREAM_IS_PER_THREAD
#define PERCH_DETAIL_TAGGED_BY_NULL_STREAM [[gnu::abi_tag("per_thread")]]
#else
#define PERCH_DETAIL_TAGGED_BY_NULL_STREAM
#endif

namespace perch {

namespace detail {

class StreamAllocation;
class StreamState;
namespace driver {
class Event;
}

template <class T>
class FillBody;

// A vector or a std::array is not one, because a device cannot write the memory that those usually have.
template <class Array>
concept BufferOrSpan = NonOwningOrLvalue<Array> && (std::ranges::borrowed_range<std::remove_cvref_t<Array>> ||
                                                    requires(Array& array) { array.span().data(); });

}  // namespace detail

/// A point in a stream's work. It can be copied, and may outlive the Stream.
class Event {
 public:
  /// Whether the stream has passed this point.
  [[nodiscard]] bool done() const;
  /// Waits until the stream has passed this point.
  void synchronize() const;
  /// Waits for both events, and returns the device's time from `start` to this one. Throws
  /// `Status::InvalidArgument` if they are from different devices.
  [[nodiscard]] std::chrono::duration<double> since(const Event& start) const;

 private:
  friend class Stream;
  friend struct detail::Access;

  Event(std::shared_ptr<detail::StreamState> stream, std::shared_ptr<detail::driver::Event> event)
      : stream_(std::move(stream)), event_(std::move(event)) {}

  [[nodiscard]] detail::driver::Event& handle() const;

  std::shared_ptr<detail::StreamState> stream_;
  std::shared_ptr<detail::driver::Event> event_;
};

/// A queue of work for a device. It synchronises with no other stream unless asked, and several host threads
/// may use it at once. Destroying it waits for its work.
///
/// A launch can find on the device that it must not run. The next `synchronize` of the stream or one of its
/// events, or the next `done` that would return true, then throws `Status::PastCeiling` or
/// `Status::DoesNotFit`, once. The stream's other work runs as usual.
class Stream {
 public:
  /// Creates a stream at the default priority.
  explicit Stream(const Device& device);
  ///@{
  /// A Stream is move-only. Assigning to one first waits for its work, as destroying it does, unless it is
  /// borrowed. Using one that was moved from throws `Status::InvalidState`.
  Stream(const Stream&) = delete;
  Stream(Stream&& other) noexcept = default;
  Stream& operator=(const Stream&) = delete;
  Stream& operator=(Stream&& other) noexcept;
  ~Stream();
  ///@}

  /// Wraps a stream of the application's, which may be capturing. Destroying the result neither waits for
  /// that stream nor destroys it. That stream must outlast every Event and StreamBuffer that is made on it,
  /// and every Graph that was last replayed on it. Throws `Status::InvalidArgument` for a stream of another
  /// device or context, and for the per-thread default stream.
  [[nodiscard]] PERCH_DETAIL_TAGGED_BY_NULL_STREAM static Stream borrow(const Device& device,
                                                                        NativeStream stream) {
    return wrap(device, stream, PERCH_DETAIL_NULL_STREAM_IS_PER_THREAD != 0);
  }
  /// Returns the vendor's handle, for the application's own calls.
  [[nodiscard]] NativeStream native() const;

  /// Runs `body(context)` on every thread of the grid, where `context` is a `LaunchContext&`. The body is
  /// a function object, or a lambda `[=] PERCH_DEVICE(perch::LaunchContext& ctx) {}`. It is copied during
  /// this call, so it must be trivially copyable and at most 3,840 bytes. If the device or the kernel cannot
  /// take the config, this call throws.
  template <class Body>
  void launch(const LaunchConfig& config, const Body& body) {
    detail::Argument<Body, detail::LaunchParams> argument{body, {}};
    launch(config, {detail::PlainEntry<Body>::get(), detail::PlainEntry<Body>::fallback(), bytes_of(argument),
                    argument.params});
  }

  /// Launches one thread along x for each element of `extent`, rounded up to whole blocks and clusters. The
  /// extent sets `grid_dim.x`, so leave that at 1; y and z count as usual.
  template <class Body>
  void launch(const LaunchExtent& extent, const LaunchConfig& config, const Body& body) {
    detail::Argument<Body, detail::LaunchParams> argument{body, {}};
    launch_over(extent, config,
                {detail::PlainEntry<Body>::get(), &detail::GridStrideEntry<Body>::get(), bytes_of(argument),
                 argument.params});
  }
  /// Launches over `extent` in blocks of 256 threads.
  template <class Body>
  void launch(const LaunchExtent& extent, const Body& body) {
    launch(extent, {.block_dim = 256}, body);
  }

  /// Like `launch`, but the kernel may start before the stream's previous launch has ended. A thread calls
  /// `LaunchContext::wait_for_previous_launch` before it reads what earlier launches write, or writes what
  /// they use. This is CUDA's programmatic dependent launch. A device that lacks it keeps the stream's order.
  template <class Body>
  void launch_overlapped(const LaunchConfig& config, const Body& body) {
    detail::Argument<Body, detail::LaunchParams> argument{body, {}};
    launch(config, {detail::OverlappedEntry<Body>::get(), detail::PlainEntry<Body>::fallback(),
                    bytes_of(argument), argument.params, true});
  }

  /// Runs `body(context)` with all blocks resident at once, where `context` is a `GridContext&`. A grid that
  /// does not fit is refused; see `Device::max_grid_size` and `fill_device`.
  template <class Body>
  void launch_cooperative(const LaunchConfig& config, const Body& body) {
    detail::Argument<Body, detail::CooperativeParams> argument{body, {}};
    launch_cooperative(config, detail::CooperativeEntry<Body>::get(), bytes_of(argument), argument.params);
  }

  /// Calls `body(x)`, `body(x, y)` or `body(x, y, z)` once for each index of `range`, which is an IndexRange,
  /// a count or a LaunchExtent. The indices are `std::uint64_t`, and the body is copied as for `launch`. The
  /// calls run in any order, so none may wait for another. Throws `Status::InvalidArgument` for a range that
  /// has a negative bound, starts past its end, or has 2⁶³ indices or more.
  template <detail::RangeOrEnd Range, class Body>
  void parallel_for(const Range& range, const Body& body) {
    const auto indices = IndexRange(range);
    detail::Argument<Body, detail::LoopParams> argument{body, {indices.range_}};
    launch_loop(detail::LoopEntry<decltype(indices)::rank, Body>::get(), bytes_of(argument), argument.params);
  }

  /// Combines what `body` returns for each index of `range`, as `parallel_for` calls it, and stores that in
  /// `*result`, which the device must be able to write. `combine` is associative and commutative, and
  /// `identity` is the value that it ignores, which is also the result for an empty range. A value has at
  /// most 32 bytes. The same call on the same device gives the same bits every time.
  template <detail::RangeOrEnd Range, class T, class Combine, class Body>
  void parallel_reduce(const Range& range, T* result, const std::type_identity_t<T>& identity,
                       const Combine& combine, const Body& body) {
    const auto indices = IndexRange(range);
    detail::Argument<detail::Reduction<T, Combine, Body>, detail::LoopParams> argument{
        {body, combine, identity, result}, {indices.range_}};
    launch_reduction(detail::ReductionEntry<decltype(indices)::rank, T, Combine, Body>::get(),
                     bytes_of(argument), argument.params, result != nullptr);
  }
  /// Does the same, waits for the stream as `synchronize` does, and returns the result. Throws
  /// `Status::InvalidState` if the stream is recording a Graph or is being captured.
  template <detail::RangeOrEnd Range, class T, class Combine, class Body>
  [[nodiscard]] T parallel_reduce(const Range& range, const T& identity, const Combine& combine,
                                  const Body& body) {
    const std::shared_ptr<std::byte> memory = memory_for_result();
    T* const result = reinterpret_cast<T*>(memory.get());
    parallel_reduce(range, result, identity, combine, body);
    synchronize();
    return *result;
  }

  /// Enqueues a graph's launches and copies. The stream must be on the graph's device, and must not be
  /// capturing.
  void replay(const Graph& graph);

  /// Copies between buffers, spans, vectors or arrays of the same element type and size, in any direction.
  /// Both must stay alive and unchanged until the stream has passed the copy. If both are in host memory, or
  /// one is not pinned, this call may wait for the stream's earlier work.
  template <detail::NonOwningOrLvalue From, detail::NonOwningOrLvalue To>
  void copy(From&& from, To&& to) {  // NOLINT(cppcoreguidelines-missing-std-forward)
    const std::span source(from.data(), from.size());
    const std::span target(to.data(), to.size());
    check_elements<typename decltype(source)::value_type, typename decltype(target)::element_type>();
    copy_bytes(std::as_bytes(source), std::as_writable_bytes(target));
  }

  /// Copies between two strided spans with the same extents, under the same rules. They must not overlap.
  /// Throws `Status::InvalidArgument` if the extents differ, if a span's own elements overlap or interleave,
  /// if two spans with the same strides overlap, or if the two order their dimensions differently in memory.
  template <class From, class To, std::size_t Rank>
  void copy(const StridedSpan<From, Rank>& from, const StridedSpan<To, Rank>& to) {
    check_elements<std::remove_const_t<From>, To>();
    copy_strided(reinterpret_cast<const std::byte*>(from.data()), from.axes_,
                 reinterpret_cast<std::byte*>(to.data()), to.axes_, sizeof(To));
  }

  /// Sets every element of a buffer, or of a span that the device can write, to `value`. This is a launch, so
  /// its file needs the device compiler.
  template <detail::BufferOrSpan Array>
  void fill(Array&& array, const detail::ElementOf<Array>& value) {  // NOLINT(*-missing-std-forward)
    static_assert(!std::is_const_v<detail::ElementOf<Array>>, "perch: a fill's target is not const");
    const detail::FillBody<detail::ElementOf<Array>> body({array.data(), array.size()}, value);
    parallel_for(body.groups(), body);
  }

  /// Marks the end of the work enqueued so far.
  [[nodiscard]] Event record();
  /// Makes later work wait until `event` is done. The host does not wait.
  void wait(const Event& event);
  /// Whether all the work enqueued so far is done.
  [[nodiscard]] bool done() const;
  /// Waits until all the work enqueued so far is done.
  void synchronize() const;

 private:
  friend class Graph;
  friend class detail::StreamAllocation;

  explicit Stream(std::shared_ptr<detail::StreamState> state) : state_(std::move(state)) {}

  // This is not an overload of `borrow`, so that a program can take that function's address.
  static Stream wrap(const Device& device, NativeStream stream, bool is_null_per_thread);

  template <class Body, class Params>
  static const std::byte* bytes_of(const detail::Argument<Body, Params>& argument) {
    return reinterpret_cast<const std::byte*>(&argument);
  }

  template <class From, class To>
  static void check_elements() {
    static_assert(std::same_as<From, To>,
                  "perch: a copy's two ends have one element type, and its target is not const");
    static_assert(is_bitwise_copyable<From>, "perch: a copy's elements must be trivially copyable");
  }

  void launch(LaunchConfig config, const detail::LaunchRequest& request);
  void launch_over(const LaunchExtent& extent, LaunchConfig config, const detail::LaunchRequest& request);
  // `params` is the part of `argument` that the library fills in.
  void launch_cooperative(LaunchConfig config, detail::Entry& entry, const std::byte* argument,
                          detail::CooperativeParams& params);
  void launch_loop(detail::Entry& entry, const std::byte* argument, detail::LoopParams& params);
  void launch_reduction(detail::Entry& entry, const std::byte* argument, detail::LoopParams& params,
                        bool has_result);
  // Returns host memory to which a reduction can write its result.
  [[nodiscard]] std::shared_ptr<std::byte> memory_for_result();
  void copy_bytes(std::span<const std::byte> from, std::span<std::byte> to);
  void copy_strided(const std::byte* from, std::span<const detail::Axis> from_axes, std::byte* to,
                    std::span<const detail::Axis> to_axes, std::size_t element_bytes);
  [[nodiscard]] detail::StreamState& state() const;

  std::shared_ptr<detail::StreamState> state_;
  bool owns_ = false;
};

}  // namespace perch

#if PERCH_COMPILING_KERNELS
#include "perch/detail/kernel/launch/entries.hpp"
#include "perch/detail/kernel/launch/fill.hpp"
#include "perch/detail/kernel/launch/loops.hpp"
#endif
