// Declares LaunchContext, which gives a thread its indices, shared memory, barriers and warp operations.
#pragma once

#include <bit>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "perch/backend/primitives.hpp"
#include "perch/copyable.hpp"
#include "perch/detail/abi/channel_params.hpp"
#include "perch/detail/kernel/thread_group.hpp"
#include "perch/detail/protocol/grid_workspace.hpp"
#include "perch/launch_extent.hpp"
#include "perch/shared_layout.hpp"

namespace perch {

namespace detail {

// A context takes these from its launch and not from the hardware, so that a block's index can be logical.
struct Placement {
  Dim3 block_idx;
  Dim3 grid_dim;
  std::uint64_t extent;
  std::span<std::byte> shared;
  bool flat;  // The block is known to have one dimension, which saves reading the other two.
  ChannelParams channels{};
};

template <class Kernel>
class ChannelMemory;

}  // namespace detail

// The collectives take small values by copy, even of a type that is not trivially copyable.
// NOLINTBEGIN(performance-unnecessary-value-param)
// Nothing here is static, though some could be today: Perch may change where a thread's indices come from.
// NOLINTBEGIN(readability-convert-member-functions-to-static)

/// The argument of an ordinary kernel and of a handler's hooks. Ranks count x first, then y, then z.
class LaunchContext {
 public:
  /// @cond
  PERCH_DEVICE explicit LaunchContext(const detail::Placement& placement) : placement_(placement) {}
  /// @endcond

  ///@{
  /// This thread's index in its block, and the block's shape in threads.
  [[nodiscard]] PERCH_DEVICE Dim3 thread_idx() const {
    const Dim3 index = detail::backend::thread_idx();
    return placement_.flat ? Dim3(index.x, 0, 0) : index;
  }
  [[nodiscard]] PERCH_DEVICE Dim3 block_dim() const {
    const Dim3 extent = detail::backend::block_dim();
    return placement_.flat ? Dim3(extent.x) : extent;
  }
  ///@}
  ///@{
  /// This block's index in the grid, and the grid's shape in blocks. Both are logical: Perch may run several
  /// blocks one after another in one physical block.
  [[nodiscard]] PERCH_DEVICE Dim3 block_idx() const { return placement_.block_idx; }
  [[nodiscard]] PERCH_DEVICE Dim3 grid_dim() const { return placement_.grid_dim; }
  ///@}
  /// This thread's index in the whole grid, in each dimension.
  [[nodiscard]] PERCH_DEVICE Dim3 global_idx() const {
    const Dim3 block = block_idx();
    const Dim3 extent = block_dim();
    const Dim3 thread = thread_idx();
    return {block.x * extent.x + thread.x, block.y * extent.y + thread.y, block.z * extent.z + thread.z};
  }

  ///@{
  /// This thread's number in its block, and how many threads that has.
  [[nodiscard]] PERCH_DEVICE unsigned thread_rank() const {
    return static_cast<unsigned>(detail::rank_of(thread_idx(), block_dim()));
  }
  [[nodiscard]] PERCH_DEVICE unsigned block_size() const {
    return static_cast<unsigned>(block_dim().volume());
  }
  ///@}
  ///@{
  /// This block's number in the grid, and how many blocks that has.
  [[nodiscard]] PERCH_DEVICE std::uint64_t block_rank() const {
    return detail::rank_of(block_idx(), grid_dim());
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t grid_size() const { return grid_dim().volume(); }
  ///@}
  ///@{
  /// This thread's number in the grid, and how many threads that has.
  [[nodiscard]] PERCH_DEVICE std::uint64_t global_rank() const {
    return block_rank() * block_size() + thread_rank();
  }
  [[nodiscard]] PERCH_DEVICE std::uint64_t global_size() const { return grid_size() * block_size(); }
  ///@}
  /// The launch's `LaunchExtent`, or with none the threads along x. A thread has an element if its
  /// `global_idx().x` is below this.
  [[nodiscard]] PERCH_DEVICE std::uint64_t extent() const { return placement_.extent; }

  /// The block's shared memory, from `offset` bytes to its end. It starts undefined, aligned to 16 bytes.
  template <class T>
  [[nodiscard]] PERCH_DEVICE std::span<T> shared(std::size_t offset = 0) const {
    static_assert(is_bitwise_copyable<T> && alignof(T) <= 16,
                  "perch: shared memory holds trivially copyable types, aligned to at most 16 bytes");
    const std::size_t bytes = placement_.shared.size();
    return {reinterpret_cast<T*>(placement_.shared.data() + offset),
            offset < bytes ? (bytes - offset) / sizeof(T) : 0};
  }
  /// An array of a SharedLayout. It is a fault if the block has less shared memory than the array needs.
  template <class T>
  [[nodiscard]] PERCH_DEVICE std::span<T> shared(const SharedArray<T>& array) const {
    return array_in(placement_.shared.data(), array);
  }

  /// Waits for every thread of the block, and makes their stores visible to one another.
  PERCH_DEVICE void sync_block() const { detail::backend::sync_block(); }
  /// Does the same, and returns whether any of them passed true.
  [[nodiscard]] PERCH_DEVICE bool block_any(bool vote) const { return detail::backend::block_any(vote); }

  /// Combines the values of threads 0 to this one, in that order, with an associative `combine`. A value has
  /// at most 32 bytes. Every thread of the block must call this, and it includes a `sync_block`.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T block_scan(T value, Combine combine) const {
    value = warp_scan(value, combine);
    T* const totals = warp_totals<T>();
    if (lane() + 1 == warp_size() && warp_rank() + 1 < warp_count()) totals[warp_rank()] = value;
    sync_block();
    if (warp_rank() > 0) value = combine(fold(totals[0], totals + 1, warp_rank() - 1, combine), value);
    sync_block();
    return value;
  }
  /// Combines the values of all threads in the same way. Every thread gets the result. `combine` is also
  /// called for pairs that are out of order, and those results are dropped.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T block_reduce(T value, Combine combine) const {
    return reduce_first(block_size(), value, combine);
  }

  ///@{
  /// The cluster's shape in blocks, and how many it has: one, unless the launch asked for more.
  [[nodiscard]] PERCH_DEVICE Dim3 cluster_dim() const { return detail::backend::cluster_dim(); }
  [[nodiscard]] PERCH_DEVICE unsigned cluster_size() const {
    return static_cast<unsigned>(cluster_dim().volume());
  }
  ///@}
  /// This block's number in its cluster.
  [[nodiscard]] PERCH_DEVICE unsigned rank_in_cluster() const { return detail::backend::rank_in_cluster(); }
  /// Waits for every thread of the cluster, and makes their stores visible to one another.
  PERCH_DEVICE void sync_cluster() const { detail::backend::sync_cluster(); }
  /// The `shared` memory of the cluster's block `rank`, for loads, stores and device-scope atomics. That
  /// block must be running, so a `sync_cluster` comes before the first access and after the last.
  template <class T>
  [[nodiscard]] PERCH_DEVICE std::span<T> cluster_shared(unsigned rank, std::size_t offset = 0) const {
    std::byte* const theirs = detail::backend::map_shared(placement_.shared.data(), rank);
    return {detail::as<T>(theirs + offset), shared<T>(offset).size()};
  }
  /// That block's array of a SharedLayout, under the same rules.
  template <class T>
  [[nodiscard]] PERCH_DEVICE std::span<T> cluster_shared(unsigned rank, const SharedArray<T>& array) const {
    return array_in(detail::backend::map_shared(placement_.shared.data(), rank), array);
  }

  /// The lanes in a full warp: 32 or 64.
  [[nodiscard]] PERCH_DEVICE unsigned warp_size() const { return detail::backend::warp_size(); }
  ///@{
  /// This warp's number in its block, and how many warps that has, counting a last one that is not full.
  [[nodiscard]] PERCH_DEVICE unsigned warp_rank() const { return thread_rank() / warp_size(); }
  [[nodiscard]] PERCH_DEVICE unsigned warp_count() const {
    return (block_size() + warp_size() - 1) / warp_size();
  }
  ///@}
  /// This thread's number in its warp.
  [[nodiscard]] PERCH_DEVICE unsigned lane() const { return thread_rank() % warp_size(); }
  /// The lanes in this warp: fewer than `warp_size` in the last warp of a block that is no multiple of it.
  [[nodiscard]] PERCH_DEVICE unsigned lane_count() const {
    const unsigned rest = block_size() - warp_rank() * warp_size();
    return rest < warp_size() ? rest : warp_size();
  }

  /// Waits for every lane, and makes their stores visible to one another. Every lane of the warp must call
  /// this together, as it must each vote, shuffle, scan and reduction of the warp.
  PERCH_DEVICE void sync_warp() const { detail::backend::sync_warp(); }
  /// A bit for each lane that passed true.
  [[nodiscard]] PERCH_DEVICE std::uint64_t ballot(bool vote) const { return detail::backend::ballot(vote); }
  ///@{
  /// Whether any lane of the warp passed true, or all of them did.
  [[nodiscard]] PERCH_DEVICE bool warp_any(bool vote) const { return detail::backend::warp_any(vote); }
  [[nodiscard]] PERCH_DEVICE bool warp_all(bool vote) const { return !warp_any(!vote); }
  ///@}

  /// The `value` that lane `source` passed. `source` is below `lane_count`.
  template <class T>
  [[nodiscard]] PERCH_DEVICE T shuffle(T value, unsigned source) const {
    return map_words(value, [=](std::uint32_t word) { return detail::backend::shuffle(word, source); });
  }
  /// Combines the values of lanes 0 to this one, in that order, with an associative `combine`.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T warp_scan(T value, Combine combine) const {
    for (unsigned distance = 1; distance < warp_size(); distance *= 2) {
      const bool has_neighbour = lane() >= distance;
      const T earlier = shuffle(value, has_neighbour ? lane() - distance : lane());
      if (has_neighbour) value = combine(earlier, value);
    }
    return value;
  }
  /// Combines the values of all lanes in the same way. Every lane gets the result.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T warp_reduce(T value, Combine combine) const {
    return shuffle(warp_scan(value, combine), lane_count() - 1);
  }

  /// Waits until the stream's earlier launches have ended, and makes their stores visible to this thread. It
  /// returns at once unless this launch came from `Stream::launch_overlapped`.
  PERCH_DEVICE void wait_for_previous_launch() const { detail::backend::wait_for_previous_launch(); }
  /// Lets the stream's next launch start, if that is overlapped, once every block has called this or ended.
  /// It orders no memory.
  PERCH_DEVICE void allow_next_launch() const { detail::backend::allow_next_launch(); }

  /// A clock that all blocks share. `DeviceInfo::ticks_per_second` is its rate.
  [[nodiscard]] PERCH_DEVICE std::uint64_t ticks() const { return detail::backend::ticks(); }
  /// Pauses for roughly that long, up to a millisecond. On AMD the whole warp pauses.
  PERCH_DEVICE void sleep(std::chrono::nanoseconds length) const {
    constexpr std::int64_t longest = 1'000'000;
    const std::int64_t count = length.count() < longest ? length.count() : longest;
    if (count > 0) detail::backend::sleep(static_cast<std::uint32_t>(count));
  }
  /// Faults on purpose. Like any fault, this loses the device for the whole process.
  PERCH_DEVICE void trap() const { detail::backend::trap(); }

 private:
  friend class GridContext;
  template <class Kernel>
  friend class detail::ChannelMemory;

  // The padding is added to the pointer, so that the compiler still knows which memory that is in.
  template <class T>
  [[nodiscard]] PERCH_DEVICE std::span<T> array_in(std::byte* memory, const SharedArray<T>& array) const {
    if (array.end_ > placement_.shared.size())
      detail::backend::trap("a SharedArray lies past its shared memory; ask for the SharedLayout's bytes()");
    std::byte* const earliest = memory + array.offset_;
    const auto address = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(earliest));
    return {detail::as<T>(earliest + ((0U - address) & (array.alignment_ - 1))), array.count_};
  }

  // A `block_reduce` of the first `count` threads' values. The others pass any value that `combine` takes.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T reduce_first(unsigned count, T value, Combine combine) const {
    const bool has_whole_warps = count == block_size() && count % warp_size() == 0;
    if constexpr (sizeof(T) <= 8) {
      // The usual block of 256 threads is a full batch on NVIDIA, and with a constant it takes no other
      // branch.
      constexpr unsigned batch = fold_batch<T>;
      if (count == block_size() && count == batch * warp_size())
        return reduce_few_warps(batch, value, combine);
      if (has_whole_warps && count < batch * warp_size())
        return reduce_few_warps(count / warp_size(), value, combine);
    }

    // Only the first warp combines the totals, so that the others do not compete with it.
    value = has_whole_warps ? reduce_to_last_lane(value, combine) : warp_scan(value, combine);
    const unsigned rank = thread_rank();
    const bool has_total = rank + 1 == count || (rank < count && lane() + 1 == warp_size());
    T* const totals = warp_totals<T>();
    if (has_total && warp_rank() > 0) totals[warp_rank() - 1] = value;
    sync_block();
    T* const result = detail::as<T>(scratch());
    if (has_total && warp_rank() == 0) *result = fold(value, totals, (count - 1) / warp_size(), combine);
    sync_block();
    return *result;
  }

  // For a block of a few full warps, it is quickest for every thread to combine their totals itself.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T reduce_few_warps(unsigned warps, T value, Combine combine) const {
    T* const totals = warp_totals<T>();
    value = reduce_to_last_lane(value, combine);
    if (lane() + 1 == warp_size()) totals[warp_rank()] = value;
    sync_block();
    value = fold_one_batch<1>(totals[0], totals, warps, combine);
    sync_block();
    return value;
  }

  // Gives the last lane of a full warp what `warp_scan` would, bit for bit. The others get nothing useful.
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE T reduce_to_last_lane(T value, Combine combine) const {
    for (unsigned distance = 1; distance < warp_size(); distance *= 2) {
      const T earlier =
          map_words(value, [=](std::uint32_t word) { return detail::backend::shuffle_xor(word, distance); });
      value = combine(earlier, value);
    }
    return value;
  }

  template <class T, class Map>
  [[nodiscard]] PERCH_DEVICE static T map_words(T value, const Map& map) {
    static_assert(is_bitwise_copyable<T>, "perch: only trivially copyable values can be shuffled");
    std::uint32_t words[(sizeof(T) + 3) / 4] = {};  // NOLINT(*-avoid-c-arrays)
    __builtin_memcpy(words, static_cast<const void*>(&value), sizeof(T));
    for (std::uint32_t& word : words) word = map(word);
    __builtin_memcpy(static_cast<void*>(&value), words, sizeof(T));
    return value;
  }

  // The scratch memory holds a reduction's result, and then the totals of up to 31 warps. A collective
  // writes the totals before its first barrier, and reads them before its second. It writes the result after
  // its first, which no thread passes until all have read the previous result.
  [[nodiscard]] PERCH_DEVICE static std::byte* scratch() {
    constexpr std::size_t most_warps = 32;
    return detail::backend::block_scratch<most_warps * detail::max_reduced_bytes>();
  }
  template <class T>
  [[nodiscard]] PERCH_DEVICE static T* warp_totals() {
    static_assert(sizeof(T) <= detail::max_reduced_bytes && alignof(T) <= 16,
                  "perch: a block or a grid reduces values of at most 32 bytes, aligned to at most 16");
    return detail::as<T>(scratch() + detail::max_reduced_bytes);
  }

  // These combine `first` with each of the values in turn. The loads of a batch overlap.
  template <class T>
  static constexpr unsigned fold_batch = sizeof(T) <= 8 ? 8 : 2;
  template <unsigned Start, class T, class Combine>
  [[nodiscard]] PERCH_DEVICE static T fold_one_batch(T first, const T* values, unsigned count,
                                                     Combine combine) {
    // A full batch needs no test between one combination and the next.
    if (count >= fold_batch<T>) [[likely]] {
      for (unsigned at = Start; at < fold_batch<T>; ++at) first = combine(first, values[at]);
      return first;
    }
    for (unsigned at = Start; at + 1 < fold_batch<T>; ++at) {
      if (at < count) first = combine(first, values[at]);
    }
    return first;
  }
  template <class T, class Combine>
  [[nodiscard]] PERCH_DEVICE static T fold(T first, const T* values, unsigned count, Combine combine) {
    PERCH_DETAIL_ROLLED
    for (unsigned done = 0; done < count; done += fold_batch<T>)
      first = fold_one_batch<0>(first, values + done, count - done, combine);
    return first;
  }

  detail::Placement placement_;
};

// NOLINTEND(readability-convert-member-functions-to-static)
// NOLINTEND(performance-unnecessary-value-param)

}  // namespace perch
