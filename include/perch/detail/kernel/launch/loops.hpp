// The kernels that run a user's object as a loop or a reduction over an index range. They work with a grid of
// any shape, which core/launch/loops.cpp chooses.
#pragma once

#include "perch/detail/kernel/launch/entries.hpp"

namespace perch::detail {

// The indices that one thread visits in one dimension.
struct IndexSlice {
  std::uint64_t first, end, step;
};

// On a GPU neighbouring threads take neighbouring indices, so that their accesses coalesce. A thread of a
// serial launch takes consecutive ones, which suits a CPU's caches and vector instructions.
template <bool IsSerial>
PERCH_DEVICE IndexSlice slice_of(std::uint64_t begin, std::uint64_t end, std::uint64_t thread,
                                 std::uint64_t threads) {
  if constexpr (IsSerial) {
    const std::uint64_t each = div_ceil(greatest(begin, end) - begin, threads);
    return {begin + thread * each, least(end, begin + (thread + 1) * each), 1};
  } else {
    return {begin + thread, end, threads};
  }
}

// Returns `body` of as many of the indices as the rank says.
template <std::size_t Rank, class Body>
PERCH_DEVICE auto call_at(const Body& body, const std::uint64_t x, [[maybe_unused]] const std::uint64_t y,
                          [[maybe_unused]] const std::uint64_t z) {
  if constexpr (Rank == 1)
    return body(x);
  else if constexpr (Rank == 2)
    return body(x, y);
  else
    return body(x, y, z);
}

template <std::size_t Rank, class Body>
constexpr bool check_loop_body() {
  using Index = const std::uint64_t;
  static_assert(Rank == 1   ? RunsWith<Body, Index>
                : Rank == 2 ? RunsWith<Body, Index, Index>
                            : RunsWith<Body, Index, Index, Index>,
                "perch: a loop's body takes a std::uint64_t for each dimension of its range, and is const; a "
                "lambda is `[=] PERCH_DEVICE(std::uint64_t i) {}`, and is not mutable");
  static_assert(!HasChannels<Body>, "perch: a loop cannot have Channels");
  return check_body<Body>();
}

// One thread's part of a loop.
template <std::size_t Rank>
class LoopThread {
 public:
  PERCH_DEVICE explicit LoopThread(const LoopParams& params)
      : params_(params), end_(params.range.end[0], params.range.end[1], params.range.end[2]) {}

  // Returns false, to every thread of the grid, if the live extent is past its ceiling.
  [[nodiscard]] PERCH_DEVICE bool read_live_extent() {
    if (params_.range.is_exact()) return true;
    const std::uint64_t live = params_.live();
    if (live > params_.ceiling()) {
      if (context().global_rank() == 0)
        report_error(params_.error_sink, LaunchErrorSlot::Cause::PastCeiling, live, params_.ceiling());
      return false;
    }
    const std::uint64_t end = params_.end_at(live);
    const std::uint32_t dimension = Rank == 1 ? 0 : params_.range.live_dimension;
    end_ = {dimension == 0 ? end : end_.x, dimension == 1 ? end : end_.y, dimension == 2 ? end : end_.z};
    return true;
  }

  [[nodiscard]] PERCH_DEVICE static LaunchContext context() {
    return LaunchContext({backend::block_idx(), backend::grid_dim(), 0, {}, Rank == 1});
  }
  [[nodiscard]] PERCH_DEVICE bool is_serial() const { return backend::has_serial_loops && params_.is_serial; }

  // Replaces `value` with `visit(value, body, x, y, z)` for each of this thread's indices, and returns it. A
  // GPU takes `Unroll` indices at a time, so that their loads are in flight together.
  template <unsigned Unroll, class T, class Body, class Visit>
  [[nodiscard]] PERCH_DEVICE T fold(const T& value, const Body& body, const Visit& visit) const {
    if constexpr (backend::has_serial_loops) {
      if (is_serial()) return fold_rows<true, 1>(value, body, visit);
    }
    return fold_rows<false, Unroll>(value, body, visit);
  }

 private:
  template <bool IsSerial, unsigned Unroll, class T, class Body, class Visit>
  [[nodiscard]] PERCH_DEVICE T fold_rows(T value, const Body& original, const Visit& visit) const {
    // A CPU's compiler knows that no store changes a local copy. A GPU reads the argument as constants.
    // NOLINTNEXTLINE(performance-unnecessary-copy-initialization)
    const std::conditional_t<IsSerial, Body, const Body&> body = original;
    const auto& begin = params_.range.begin;
    const Dim3 thread = context().global_idx();
    const Dim3 block = backend::block_dim();
    const Dim3 grid = backend::grid_dim();
    const IndexSlice only_zero{0, 1, 1};
    const IndexSlice xs = slice_of<IsSerial>(begin[0], end_.x, thread.x, grid.x * block.x);
    const IndexSlice ys =
        Rank < 2 ? only_zero : slice_of<IsSerial>(begin[1], end_.y, thread.y, grid.y * block.y);
    const IndexSlice zs =
        Rank < 3 ? only_zero : slice_of<IsSerial>(begin[2], end_.z, thread.z, grid.z * block.z);
    if (xs.first >= xs.end || ys.first >= ys.end) return value;
    // To unroll one of these loops the compiler would compute its trip count, with a division of 64 bits.
    PERCH_DETAIL_ROLLED
    for (std::uint64_t z = zs.first; z < zs.end; z += zs.step) {
      PERCH_DETAIL_ROLLED
      for (std::uint64_t y = ys.first; y < ys.end; y += ys.step) {
        std::uint64_t x = xs.first;
        if constexpr (Unroll > 1) {
          PERCH_DETAIL_ROLLED
          for (; x + (Unroll - 1) * xs.step < xs.end; x += Unroll * xs.step) {
            for (unsigned k = 0; k < Unroll; ++k) value = visit(value, body, x + k * xs.step, y, z);
          }
        }
        PERCH_DETAIL_ROLLED
        for (; x < xs.end; x += xs.step) value = visit(value, body, x, y, z);
      }
    }
    return value;
  }

  const LoopParams& params_;
  Dim3 end_;
};

// The base of both kernels. Their blocks are small, and by default the compiler chooses how many registers
// they use.
template <class Kernel, class Body, class Object>
struct LoopEntryOf : EntryOf<Kernel, Body, Argument<Object, LoopParams>> {  // NOLINT(*-crtp-constructor-*)
  static constexpr unsigned max_block_size = least(launch_bound_of<Body>(), 256U);
  static constexpr unsigned min_blocks = min_blocks_of<Body>();
};

template <std::size_t Rank, class Body>
struct LoopEntry : LoopEntryOf<LoopEntry<Rank, Body>, Body, Body> {
  static_assert(check_loop_body<Rank, Body>());

  PERCH_DEVICE static void run(const detail::Argument<Body, LoopParams>& argument) {
    LoopThread<Rank> thread(argument.params);
    if (!thread.read_live_extent()) return;
    const auto visit = [](std::nullptr_t, const Body& body, std::uint64_t x, std::uint64_t y,
                          std::uint64_t z) {
      call_at<Rank>(body, x, y, z);
      return nullptr;
    };
    static_cast<void>(thread.template fold<1>(nullptr, argument.body, visit));
  }
};

// Whether a function takes two numbers of types that cannot hold every T. A template never does.
template <class T, class Parameter, class Number = std::remove_cvref_t<Parameter>>
concept Narrows =
    std::is_arithmetic_v<T> && std::is_arithmetic_v<Number> && !requires(T value) { Number{value}; };
template <class T, class Result, class Function, class Left, class Right>
std::bool_constant<Narrows<T, Left> || Narrows<T, Right>> narrows(Result (Function::*)(Left, Right) const);
template <class Function, class T>
concept NarrowsArguments =
    !backend::has_placeholder<Function> && decltype(narrows<T>(&Function::operator()))::value;

// Each block reduces its own indices, and the last block to finish reduces the blocks' results. No block
// waits for another, and which of them is last does not change the order of combination.
//
// Invariants
//  1. The workspace's `started` is zero between launches, as the co-residency check also leaves it. Here it
//     counts the blocks that have stored their result, and the last of them zeroes it.
//  2. Each increment releases its block's result, and acquires those before it. A block barrier extends that
//     order to the other threads of the last block.
template <std::size_t Rank, class T, class Combine, class Body>
struct ReductionEntry
    : LoopEntryOf<ReductionEntry<Rank, T, Combine, Body>, Body, Reduction<T, Combine, Body>> {
  static_assert(check_loop_body<Rank, Body>() && check_body<T>() &&
                check_body<Combine, Reduction<T, Combine, Body>>());
  static_assert(RunsWith<Combine, T, T>, "perch: a reduction's `combine` takes two values, and is const");
  static_assert(!NarrowsArguments<Combine, T>,
                "perch: a reduction's `combine` takes a narrower type than its result has");

  PERCH_DEVICE static void run(const detail::Argument<Reduction<T, Combine, Body>, LoopParams>& argument) {
    const Reduction<T, Combine, Body>& reduction = argument.body;
    LoopThread<Rank> thread(argument.params);
    if (!thread.read_live_extent()) return;
    const auto visit = [&](const T& sum, const Body& body, std::uint64_t x, std::uint64_t y,
                           std::uint64_t z) {
      return combined(reduction, sum, call_at<Rank>(body, x, y, z));
    };
    const T value = thread.template fold<4>(reduction.identity, reduction.body, visit);

    const LaunchContext block = thread.context();
    const auto reduce_block = [&](const T& own) {
      const auto combine = [&](const T& left, const T& right) { return combined(reduction, left, right); };
      return thread.is_serial() ? own : block.block_reduce(own, combine);
    };
    T total = reduce_block(value);
    if (const auto blocks = static_cast<std::uint32_t>(block.grid_size()); blocks > 1) {
      GridWorkspace& workspace = *argument.params.workspace;
      T* const parts = as<T>(reinterpret_cast<std::byte*>(&workspace + 1));
      const AtomicRef<std::uint32_t> finished(workspace.started);
      bool is_last = false;
      if (block.thread_rank() == 0) {
        parts[block.block_rank()] = total;
        is_last = finished.fetch_add(1, std::memory_order::acq_rel) + 1 == blocks;
        if (is_last) finished.store(0);
      }
      if (!(thread.is_serial() ? is_last : block.block_any(is_last))) return;
      total = reduction.identity;
      for (std::uint32_t part = block.thread_rank(); part < blocks; part += block.block_size())
        total = combined(reduction, total, parts[part]);
      total = reduce_block(total);
    }
    if (block.thread_rank() == 0) *reduction.result = total;
  }

 private:
  template <class Term>
  PERCH_DEVICE static T combined(const Reduction<T, Combine, Body>& reduction, const T& left,
                                 const Term& right) {
    if constexpr (std::is_arithmetic_v<T> && std::is_arithmetic_v<Term>) {
      static_assert(std::is_same_v<std::common_type_t<T, Term>, T>,
                    "perch: a reduction's body returns a wider type than its result has; write the identity "
                    "in that type, such as 0.0, or convert in the body");
    }
    static_assert(std::is_convertible_v<Term, T>, "perch: a reduction's body returns the type of its result");
    const T term = static_cast<T>(right);
    return static_cast<T>(reduction.combine(left, term));
  }
};

}  // namespace perch::detail
