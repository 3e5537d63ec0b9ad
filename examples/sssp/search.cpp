// The handler that relaxes a vertex's streets, and the host code that starts it.
#include "search.hpp"

#include <algorithm>

namespace sssp {
namespace {

struct Visit {
  std::uint32_t vertex, distance;
};

// Any order gives the right distances. Running the nearest vertices first, as Dijkstra's algorithm does,
// keeps the blocks from spreading distances that will fall again.
struct Relaxer {
  using Item = perch::WorkItem<Visit>;
  using Accepts = perch::Messages<Item>;
  PERCH_TRAITS(perch::Scope::Thread, perch::MaxSpawns{directions}, perch::WorkOrder::LowestKeyFirst,
               perch::MaxBlockSize{512});

  const Streets* streets;
  std::uint32_t* distances;
  std::uint32_t side;

  PERCH_DEVICE static std::uint32_t key_of(const Visit& visit) { return visit.distance; }

  PERCH_DEVICE void operator()(perch::Context<Relaxer>& ctx, const Item& item) const {
    const auto [vertex, distance] = item.payload;
    const Relaxer own = *this;
    const Streets around = own.streets[vertex];
    if (perch::AtomicRef(own.distances[vertex]).load() < distance) return;
    // All the atomics start before any result is used, so that they overlap.
    std::array<Visit, directions> next{};
    std::array<std::uint32_t, directions> before{};
    for (std::uint32_t way = 0; way < directions; ++way) {
      next[way] = {neighbour_of(vertex, way, own.side), distance + around.weights[way]};
      if (next[way].distance > distance)
        before[way] = perch::AtomicRef(own.distances[next[way].vertex]).fetch_min(next[way].distance);
    }
    for (std::uint32_t way = 0; way < directions; ++way)
      ctx.spawn({.payload = next[way], .count = next[way].distance < before[way] ? 1U : 0U});
  }
};

}  // namespace

struct Search::Impl {
  Impl(const perch::Device& device, const Grid& grid, const perch::LaunchOptions& options)
      : centre(grid.centre()),
        stream(device),
        streets(device, grid.streets.size()),
        distances(device, grid.streets.size()),
        kernel(device.spawn("sssp", Relaxer{streets.data(), distances.data(), grid.side}, options)) {}

  std::uint32_t centre;
  perch::Stream stream;
  perch::DeviceBuffer<Streets> streets;
  perch::DeviceBuffer<std::uint32_t> distances;
  perch::Kernel<Relaxer> kernel;
};

// The time is that of the longest path, so a block has few workers and its scheduler does not pause. The
// Priority strategy moves near vertices to blocks that have only further ones. The frontier grows with the
// side.
perch::LaunchOptions Search::options_for(const perch::Device& device, const Grid& grid) {
  const perch::SchedulerWarpConfig config(
      {.strategy = perch::SchedulingStrategy::Priority, .steal_neighborhood = 32});
  return perch::LaunchOptions::multi_block(device.info().multiprocessors,
                                           std::size_t{4} * device.info().warp_size)
      .with_queue_capacity(1)
      .with_scheduler(config.with_poll_interval_ns(0).with_pool_capacity(
          std::max(config.pool_capacity, std::size_t{32} * grid.side)));
}

Search::Search(const perch::Device& device, const Grid& grid, const perch::LaunchOptions& options)
    : impl_(std::make_unique<Impl>(device, grid, options)) {
  impl_->stream.copy(grid.streets, impl_->streets);
  impl_->stream.fill(impl_->distances.span(), unreached);
  impl_->stream.fill(impl_->distances.span().subspan(impl_->centre, 1), 0U);
  impl_->stream.synchronize();
  impl_->kernel.call(Relaxer::Item{.payload = {}, .count = 0});
}

Search::~Search() = default;

void Search::run() const {
  impl_->kernel.send(Relaxer::Item{{impl_->centre, 0}});
  impl_->kernel.wait_idle();
}

std::vector<std::uint32_t> Search::distances() const {
  std::vector<std::uint32_t> distances(impl_->distances.size());
  impl_->stream.copy(impl_->distances, distances);
  impl_->stream.synchronize();
  return distances;
}

std::uint64_t Search::items() const {
  std::uint64_t items = 0;
  for (const perch::WorkMetrics& block : impl_->kernel.work_metrics()) items += block.run;
  return items;
}

std::size_t Search::device_bytes() const {
  return impl_->kernel.metrics().work_bytes + impl_->streets.span().size_bytes() +
         impl_->distances.span().size_bytes();
}

}  // namespace sssp
