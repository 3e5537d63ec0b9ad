// sssp times the sssp example on a grid of 1,024 by 1,024, against a search that relaxes one frontier after
// another. That runs both as a cooperative kernel and as a graph, in two block sizes, and the fastest counts.
#include <cooperative_groups.h>

#include <array>
#include <cstdint>
#include <perch/perch.hpp>
#include <vector>

#include "examples/sssp/search.hpp"
#include "harness.hpp"
#include "raw.cuh"

namespace {

using namespace std::chrono_literals;

// An entry of a frontier is a vertex and its distance, so a stale entry is dropped without a second atomic.
// The three sizes rotate: at each level one is read, one is added to and one is cleared.
struct Frontiers {
  const sssp::Streets* streets;
  std::uint32_t* distances;
  uint2* entries;
  std::uint32_t* sizes;
  std::uint32_t side, capacity;

  // A thread relaxes one street. This returns whether the frontier had any vertex.
  [[nodiscard]] __device__ bool relax(std::uint32_t level) const {
    const std::uint32_t rank = blockIdx.x * blockDim.x + threadIdx.x;
    const uint2* const from = entries + std::size_t{level % 2} * capacity;
    uint2* const to = entries + std::size_t{(level + 1) % 2} * capacity;
    // The first entry is fetched along with the size.
    uint2 entry = __ldcg(&from[rank / sssp::directions]);
    const std::uint32_t width = __ldcg(&sizes[level % 3]) * sssp::directions;
    if (rank == 0) sizes[(level + 2) % 3] = 0;
    for (std::uint32_t at = rank; at < width; at += gridDim.x * blockDim.x) {
      if (at != rank) entry = __ldcg(&from[at / sssp::directions]);
      const std::uint32_t weight = __ldg(&streets[entry.x].weights[at % sssp::directions]);
      if (__ldcg(&distances[entry.x]) < entry.y || weight == 0) continue;
      const uint2 next{sssp::neighbour_of(entry.x, at % sssp::directions, side), entry.y + weight};
      if (atomicMin(&distances[next.x], next.y) > next.y) to[atomicAdd(&sizes[(level + 1) % 3], 1)] = next;
    }
    return width > 0;
  }
};

__global__ void relax_all_levels(Frontiers frontiers) {
  for (std::uint32_t level = 0; frontiers.relax(level); ++level) cooperative_groups::this_grid().sync();
}

// The last kernel of a graph tells the host whether to launch the graph again.
__global__ void relax_one_level(Frontiers frontiers, std::uint32_t level, std::uint32_t* goes_on) {
  const bool had_vertices = frontiers.relax(level);
  if (goes_on != nullptr && blockIdx.x == 0 && threadIdx.x == 0) *goes_on = had_vertices ? 1 : 0;
}

bench::Figures shortest_paths() {
  // The buffers rotate with a period of 6 levels.
  constexpr std::uint32_t levels_in_graph = 120;
  const perch::Device device;
  const std::uint32_t blocks = device.info().multiprocessors;
  const sssp::Grid grid(1024, 100, 1);
  const std::vector<std::uint32_t> expected = grid.dijkstra();

  bench::Samples items_a_vertex;
  const auto perch = [&](bench::Samples& samples) {
    const sssp::Search search(device, grid, sssp::Search::options_for(device, grid));
    samples.push_back(bench::microseconds_of([&] { search.run(); }) / 1000);
    bench::require(search.distances() == expected, "the distances are wrong");
    bench::require(search.device_bytes() < std::size_t{256} << 20U, "the search took 256 MiB or more");
    items_a_vertex.push_back(static_cast<double>(search.items()) / static_cast<double>(expected.size()));
  };

  const auto capacity = static_cast<std::uint32_t>(sssp::directions * expected.size());
  perch::Stream stream(device);
  perch::DeviceBuffer<sssp::Streets> streets(device, expected.size());
  perch::DeviceBuffer<std::uint32_t> distances(device, expected.size());
  perch::DeviceBuffer<uint2> entries(device, std::size_t{2} * capacity);
  perch::DeviceBuffer<std::uint32_t> sizes(device, 3);
  const raw::Mapped<std::uint32_t> goes_on = raw::make_mapped<std::uint32_t>(1);
  Frontiers frontiers{streets.data(), distances.data(), entries.data(), sizes.data(), grid.side, capacity};
  stream.copy(grid.streets, streets);
  stream.synchronize();
  const auto graph_of = [&](std::uint32_t threads) {
    return raw::capture(stream.native(), [&] {
      for (std::uint32_t level = 0; level < levels_in_graph; ++level) {
        relax_one_level<<<blocks, threads, 0, stream.native()>>>(
            frontiers, level, level + 1 == levels_in_graph ? goes_on.get() : nullptr);
      }
    });
  };
  const std::array graphs{graph_of(512), graph_of(1024)};

  std::array<bench::Samples, 4> by_variant;
  const auto baseline = [&](bench::Samples& samples) {
    const std::array<uint2, 1> first{{{grid.centre(), 0}}};
    const std::array<std::uint32_t, 3> first_sizes{1, 0, 0};
    stream.fill(distances.span(), sssp::unreached);
    stream.fill(distances.span().subspan(grid.centre(), 1), 0U);
    stream.copy(first, entries.span().first(1));
    stream.copy(first_sizes, sizes);
    stream.synchronize();
    const std::size_t variant = samples.size() % by_variant.size();
    const auto run = [&] {
      if (variant < graphs.size()) {
        do {
          raw::check(cudaGraphLaunch(graphs.at(variant).get(), stream.native()));
          raw::check(cudaStreamSynchronize(stream.native()));
        } while (goes_on[0] != 0);
        return;
      }
      std::array<void*, 1> arguments{&frontiers};
      raw::check(cudaLaunchCooperativeKernel(relax_all_levels, blocks, 512U << variant % 2, arguments.data(),
                                             0, stream.native()));
      raw::check(cudaStreamSynchronize(stream.native()));
    };
    samples.push_back(bench::microseconds_of(run) / 1000);
    by_variant.at(variant).push_back(samples.back());
    std::vector<std::uint32_t> found(expected.size());
    stream.copy(distances, found);
    stream.synchronize();
    bench::require(found == expected, "the baseline's distances are wrong");
  };

  bench::Figures figures = bench::interleave(3s, perch, baseline).at(0.5);
  const auto faster_of = [&](std::size_t first) {
    bench::require(!by_variant.at(first + 1).empty(), "the rounds were too slow to try every baseline");
    return std::min(bench::quantile(by_variant.at(first), 0.5),
                    bench::quantile(by_variant.at(first + 1), 0.5));
  };
  figures["graph"] = faster_of(0);
  figures["cooperative"] = faster_of(2);
  figures["baseline"] = std::min(figures["graph"], figures["cooperative"]);
  figures["items_a_vertex"] = bench::quantile(items_a_vertex, 0.5);
  return figures;
}

const bool registered = bench::add_row("sssp", "ms", bench::at_most(0.9), shortest_paths);

}  // namespace
