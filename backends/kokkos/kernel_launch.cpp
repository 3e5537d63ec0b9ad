// Maps a launch's blocks to OS threads: one each if they must run at the same time, and otherwise in ranges
// through Kokkos.
#include "backends/kokkos/kernel_launch.hpp"

#include <cstring>
#include <latch>

#include "backends/kokkos/host_space.hpp"
#include "core/support/range.hpp"
#include "perch/backend/primitives.hpp"

namespace perch::detail::reference {
namespace {

constinit std::atomic<std::uint64_t> launches = 0;

// Returns the index in the grid of the block that has this rank in this cluster.
Dim3 block_of(const LaunchConfig& config, std::uint64_t cluster, std::uint64_t rank) {
  const auto& [grid, block, side, shared] = config;
  const Dim3 corner = position_of(cluster, {grid.x / side.x, grid.y / side.y, grid.z / side.z});
  const Dim3 inside = position_of(rank, side);
  return {corner.x * side.x + inside.x, corner.y * side.y + inside.y, corner.z * side.z + inside.z};
}

void run_sequentially(const Grid& grid, std::uint64_t begin, std::uint64_t end, std::uint64_t stride = 1) {
  Cluster own(grid.config);
  Block block(grid, own, nullptr);
  for (std::uint64_t rank = begin; rank < end && !Machine::get().is_lost(); rank += stride)
    block.run(position_of(rank, grid.config.grid_dim));
}

// Calls `run` for each index from `first`, which is 0 or 1, each on its own OS thread. Index 0 gets the
// calling thread.
void run_at_once(std::size_t first, std::size_t end, std::deque<Worker>& block_threads,
                 FunctionRef<void(std::size_t)> run) {
  while (block_threads.size() + 1 < end) block_threads.emplace_back();
  // If a thread took its task after this one had begun to wait for it, the worker's mutex would order blocks.
  std::latch started(static_cast<std::ptrdiff_t>(end - first));
  const auto start = [&](std::size_t at) {
    if (backend::checks_ordering) started.arrive_and_wait();
    run(at);
  };
  for (std::size_t at = 1; at < end; ++at) block_threads[at - 1].submit([&start, at] { start(at); });
  if (first == 0) start(0);
  for (std::size_t at = 1; at < end; ++at) block_threads[at - 1].wait();
}

// ThreadSanitizer takes the blocks of one OS thread for ordered, so neighbours get different threads.
void run_interleaved(const Grid& grid, std::deque<Worker>& block_threads) {
  const Range profiler_range(grid.name);
  const std::uint64_t blocks = grid.config.grid_dim.volume();
  const std::uint64_t threads = std::min<std::uint64_t>(blocks, Machine::multiprocessors);
  run_at_once(0, threads, block_threads,
              [&](std::size_t at) { run_sequentially(grid, at, blocks, threads); });
}

void run_coscheduled(const Grid& grid, std::uint64_t first_cluster, std::uint64_t count,
                     std::deque<Worker>& block_threads) {
  const Range profiler_range(grid.name);
  const std::uint64_t each = grid.config.cluster_dim.volume();
  CooperativeGrid cooperative(count * each);
  std::deque<Cluster> clusters;
  while (clusters.size() < count) clusters.emplace_back(grid.config);
  std::deque<Block> blocks;
  while (blocks.size() < count * each)
    blocks.emplace_back(grid, clusters[blocks.size() / each], grid.cooperative ? &cooperative : nullptr);

  Machine& machine = Machine::get();
  const std::uint64_t threads = blocks.size() * grid.config.block_dim.volume();
  machine.thread_budget.acquire(threads);
  const bool is_partial = grid.cooperative && machine.starts_partial_grids;
  const auto run = [&](std::size_t at) {
    blocks[at].run(block_of(grid.config, first_cluster + at / each, at % each));
  };
  run_at_once(is_partial ? 1 : 0, blocks.size(), block_threads, run);
  if (is_partial) run(0);
  machine.thread_budget.release(threads);
}

}  // namespace

Grid grid_of(int device, const driver::Launch& launch) {
  const Entry& entry = *launch.entry;
  std::vector<Chunk<max_argument_alignment>> argument(div_ceil(entry.argument_bytes, max_argument_alignment));
  std::memcpy(argument.data(), launch.argument, entry.argument_bytes);
  const auto body = reinterpret_cast<decltype(Grid::body)>(entry.function);
  const std::string name(launch.name);
  return {body,   std::move(argument), launch.config, name, launch.resident, launch.cooperative,
          device, !launch.serial};
}

// Kokkos dispatches only the blocks that may run one after another. From version 4 it would also hold its
// execution space for a resident kernel's whole lease.
void run_grid(Grid grid, std::deque<Worker>& block_threads) {
  grid.serial = launches++;
  const std::uint64_t clusters = grid.config.grid_dim.volume() / grid.config.cluster_dim.volume();
  if (grid.resident || grid.cooperative) {
    run_coscheduled(grid, 0, clusters, block_threads);
  } else if (grid.config.cluster_dim != Dim3()) {
    for (std::uint64_t cluster = 0; cluster < clusters && !Machine::get().is_lost(); ++cluster)
      run_coscheduled(grid, cluster, 1, block_threads);
  } else if (backend::checks_ordering) {
    run_interleaved(grid, block_threads);
  } else {
    host_space::for_each_range(grid.name, clusters, [&](std::uint64_t begin, std::uint64_t end) {
      run_sequentially(grid, begin, end);
    });
  }
}

}  // namespace perch::detail::reference
