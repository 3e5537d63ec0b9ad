// Checks the range of a loop or a reduction, chooses its grid, and launches it.

#include <bit>
#include <limits>

#include "core/launch/stream_state.hpp"
#include "core/launch/validate.hpp"

namespace perch {
namespace detail {
namespace {

using PerDimension = std::array<std::uint64_t, 3>;

constexpr std::uint64_t max_indices = std::numeric_limits<std::int64_t>::max();

// Returns the most indices that each dimension can have.
PerDimension sizes_of(std::string_view kernel, const LoopRange& range) {
  const Checker check{kernel};
  PerDimension sizes{};
  for (std::size_t at = 0; at < sizes.size(); ++at) {
    const std::uint64_t begin = range.begin[at];
    const std::uint64_t end = range.end[at];
    if (begin > end || end > max_indices) {
      // A negative bound has wrapped, so this prints it as the user wrote it.
      check.refuse(Status::InvalidArgument, "its range runs from ", static_cast<std::int64_t>(begin), " to ",
                   static_cast<std::int64_t>(end), " in ", "xyz"[at],
                   ", but must start at 0 or more, and end at its start or later and below 2^63");
    }
    sizes[at] = end - begin;
  }
  const auto [width, height, depth] = sizes;
  if (height > 0 && depth > 0 && width > max_indices / height / depth) {
    check.refuse(Status::InvalidArgument, "its range has ", width, " by ", height, " by ", depth,
                 " indices, but must have fewer than 2^63");
  }
  return sizes;
}

// A block is as wide as it can be, so that its accesses coalesce. It has rows only if the range is narrow.
Dim3 block_for(const PerDimension& sizes, std::uint64_t threads, const Limits& limits) {
  const auto take = [&threads](std::uint64_t size, std::uint64_t limit) {
    const std::uint64_t taken = std::bit_floor(std::min({std::bit_ceil(size), threads, limit}));
    threads /= taken;
    return taken;
  };
  const Dim3& most = limits.max_block_dim;
  return {take(sizes[0], most.x), take(sizes[1], most.y), take(sizes[2], most.z)};
}

// Returns a grid of at least one block and at most `blocks`, with a thread for each index if that allows.
// The outer dimensions are split first, which keeps rows whole. A dimension under a ceiling gets only the
// blocks that are left, because a short live extent leaves most of its blocks idle.
Dim3 grid_for(const PerDimension& sizes, std::uint32_t live_dimension, Dim3 block, std::uint64_t blocks,
              const Limits& limits) {
  const PerDimension threads{block.x, block.y, block.z};
  const PerDimension most{limits.max_grid_dim.x, limits.max_grid_dim.y, limits.max_grid_dim.z};
  PerDimension grid{};
  const auto take = [&](std::uint32_t at) {
    const std::uint64_t limit = std::min({blocks, most[at], limits.max_threads_per_dim / threads[at]});
    grid[at] = std::max<std::uint64_t>(std::min(div_ceil(sizes[at], threads[at]), limit), 1);
    blocks /= grid[at];
  };
  for (const std::uint32_t at : {2U, 1U, 0U}) {
    if (at != live_dimension) take(at);
  }
  if (live_dimension != LoopRange::no_dimension) take(live_dimension);
  return {grid[0], grid[1], grid[2]};
}

// Returns the most blocks for a loop whose size the host knows. The hardware balances many short blocks best.
// Once there are plenty, each thread takes two indices, which halves what starting it costs for each.
std::uint64_t blocks_for(const PerDimension& sizes, Dim3 block, std::uint64_t wave) {
  constexpr std::uint64_t plenty_of_waves = 16;
  const Dim3 tiles(div_ceil(sizes[0], block.x), div_ceil(sizes[1], block.y), div_ceil(sizes[2], block.z));
  return std::max(plenty_of_waves * wave, div_ceil(tiles.volume(), 2));
}

void enqueue_loop(StreamState& stream, Entry& entry, const std::byte* argument, LoopParams& params,
                  bool reduces) {
  Runtime& runtime = stream.runtime();
  const driver::Properties& device = runtime.properties();
  const bool is_exact = params.range.is_exact();
  PerDimension sizes = sizes_of(entry.name, params.range);
  if (std::ranges::count(sizes, 0U) > 0) {
    if (is_exact && !reduces) return;
    sizes = {1, 1, 1};  // One thread still checks the live extent, and stores the identity.
  }

  const EntryLimits kernel = runtime.load(entry);
  params.is_serial = device.prefers_serial_loops;
  LaunchConfig config{.block_dim =
                          block_for(sizes, params.is_serial ? 1 : kernel.max_threads, device.limits)};
  // A grid of one wave has few idle blocks under a ceiling, and few results for a reduction's last block. It
  // is a wave of the whole device, so that the order of combination does not depend on the stream.
  const std::uint64_t wave = runtime.max_blocks(entry, config);
  const bool is_one_wave = reduces || !is_exact || params.is_serial;
  config.grid_dim = grid_for(sizes, params.range.live_dimension, config.block_dim,
                             is_one_wave ? wave : blocks_for(sizes, config.block_dim, wave), device.limits);

  if (const std::uint64_t blocks = config.grid_dim.volume(); reduces && blocks > 1)
    params.workspace = stream.workspace_of(GridWorkspace::bytes_for(blocks));
  if (!is_exact) params.error_sink = {stream.error_slot(), &entry};
  stream.enqueue(driver::Launch{.entry = &entry,
                                .config = config,
                                .argument = argument,
                                .name = entry.name,
                                .serial = params.is_serial});
  if (params.workspace != nullptr || !is_exact) stream.mark_launch();
}

}  // namespace
}  // namespace detail

void Stream::launch_loop(detail::Entry& entry, const std::byte* argument, detail::LoopParams& params) {
  const detail::DriverUse use;
  detail::enqueue_loop(state(), entry, argument, params, false);
}

void Stream::launch_reduction(detail::Entry& entry, const std::byte* argument, detail::LoopParams& params,
                              bool has_result) {
  const detail::DriverUse use;
  if (!has_result)
    detail::Checker{entry.name}.refuse(Status::InvalidArgument,
                                       "the address of its reduction's result is null");
  detail::enqueue_loop(state(), entry, argument, params, true);
}

std::shared_ptr<std::byte> Stream::memory_for_result() {
  const detail::DriverUse use;
  detail::StreamState& stream = state();
  if (stream.is_recording() || stream.is_captured()) {
    detail::raise(Status::InvalidState,
                  "parallel_reduce cannot return its result from a stream that records a Graph or is being "
                  "captured; give it the address of the result");
  }
  return stream.runtime().slab_pool().acquire<std::byte>(MemoryKind::Coherent, detail::max_reduced_bytes);
}

}  // namespace perch
