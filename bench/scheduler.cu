// uts_t3l: the uts example on its deepest tree, against a search of one level at a time.
// scheduler_rate: empty work items, against fetch-adds on one counter.
// scheduler_uniform: equal items with stealing on, against as many workers with no scheduler.
#include <cooperative_groups.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <perch/perch.hpp>
#include <vector>

#include "examples/uts/search.hpp"
#include "harness.hpp"
#include "raw.cuh"
#include "tickets.cuh"

namespace {

using namespace std::chrono_literals;

template <class Run>
void time_in_ms(bench::Samples& samples, const Run& run) {
  samples.push_back(bench::microseconds_of(run) / 1000);
}

std::uint64_t items_run(const auto& kernel) {
  std::uint64_t items = 0;
  for (const perch::WorkMetrics& block : kernel.work_metrics()) items += block.run;
  return items;
}

// ---- uts_t3l ----

constexpr std::uint32_t root_children = 2000;
constexpr std::uint32_t children = 5;
constexpr std::size_t widest_level = 1U << 20U;

// Only nodes that have children are kept. Three counts take turns: one is read, one added to and one cleared.
struct Levels {
  std::array<std::uint32_t, 3> parents;
  std::uint64_t nodes;
};

__global__ void search_by_levels(uts::Tree tree, uts::State* states, Levels* levels) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const auto rank = static_cast<std::uint32_t>(grid.thread_rank());
  for (std::uint32_t depth = 0;; ++depth, grid.sync()) {
    const std::uint32_t fan = depth == 0 ? root_children : children;
    const std::uint32_t width = __ldcg(&levels->parents[depth % 3]) * fan;
    if (width == 0) return;
    if (rank == 0) {
      levels->parents[(depth + 2) % 3] = 0;
      levels->nodes += width;
    }
    const uts::State* const above = states + depth % 2 * widest_level;
    uts::State* const below = states + (depth + 1) % 2 * widest_level;
    for (std::uint32_t at = rank; at < width; at += gridDim.x * blockDim.x) {
      const std::uint32_t parent = depth == 0 ? 0 : at / children;
      const uts::State node = uts::child_of(above[parent], at - parent * children);
      if (tree.children_of(node, 1) > 0) below[atomicAdd(&levels->parents[(depth + 1) % 3], 1)] = node;
    }
  }
}

bench::Figures uts_t3l() {
  constexpr uts::Counts published{111'345'631, 89'076'904, 17'844};
  const perch::Device device;
  uts::Tree tree = uts::Tree::binomial(root_children, 0.200014, children, 7);
  perch::Stream stream(device);
  perch::DeviceBuffer<uts::State> states(device, 2 * widest_level);
  perch::DeviceBuffer<Levels> levels(device, 1);

  const auto perch = [&](bench::Samples& samples) {
    const uts::Search search(device, tree, uts::Search::options_for(device, perch::Strategy::WorkStealing));
    time_in_ms(samples, [&] { search.run(); });
    bench::require(search.counts() == published, "the counts are not the published ones");
  };
  // Blocks of 128 and of 256 take turns, and the faster counts.
  std::array<bench::Samples, 2> by_size;
  const auto baseline = [&](bench::Samples& samples) {
    std::array start{Levels{{1, 0, 0}, 1}};
    const std::array<uts::State, 1> root{tree.root()};
    stream.copy(root, states.span().first(1));
    stream.copy(start, levels);
    stream.synchronize();
    uts::State* states_at = states.data();
    Levels* levels_at = levels.data();
    std::array<void*, 3> arguments{&tree, static_cast<void*>(&states_at), static_cast<void*>(&levels_at)};
    const std::size_t size = samples.size() % 2;
    time_in_ms(samples, [&] {
      raw::check(cudaLaunchCooperativeKernel(search_by_levels, device.info().multiprocessors, 128U << size,
                                             arguments.data(), 0, stream.native()));
      stream.synchronize();
    });
    by_size.at(size).push_back(samples.back());
    stream.copy(levels, start);
    stream.synchronize();
    bench::require(start[0].nodes == published.nodes, "the baseline's count is not the published one");
  };
  bench::Figures figures = bench::interleave(3s, perch, baseline).at(0.5);
  figures["baseline"] = std::min(bench::quantile(by_size[0], 0.5), bench::quantile(by_size[1], 0.5));
  return figures;
}

// ---- scheduler_rate ----

// The payload is the height of the tree below.
struct Fork {
  using Accepts = perch::Messages<perch::WorkItem<std::uint32_t>>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_spawns = 1;

  PERCH_DEVICE void operator()(perch::Context<Fork>& ctx, perch::WorkItem<std::uint32_t> item) const {
    if (item.payload > 0) ctx.spawn({.payload = item.payload - 1, .count = 2});
  }
};

bench::Figures rate() {
  constexpr std::uint32_t height = 26;
  constexpr std::uint64_t items = (std::uint64_t{2} << height) - 1;
  const perch::Device device;
  const auto kernel = device.spawn(
      "fork", Fork{}, perch::LaunchOptions{}.with_grid_size(device.info().multiprocessors).with_scheduler());
  raw::Tickets tickets(device);

  const auto perch = [&](bench::Samples& samples) {
    const bench::Turn turn(kernel);
    const std::uint64_t before = items_run(kernel);
    samples.push_back(items / 1000.0 / bench::microseconds_of([&] {
                        kernel.send(perch::WorkItem{height});
                        kernel.wait_idle();
                      }));
    bench::require(items_run(kernel) - before == items, "an item was lost or repeated");
  };
  return bench::interleave(3s, perch,
                           [&](bench::Samples& samples) { samples.push_back(tickets.billions_a_second()); })
      .at(0.5);
}

// ---- scheduler_uniform ----

using Chore = perch::WorkItem<std::uint32_t>;

struct Plodder {
  using Accepts = perch::Messages<Chore>;
  static constexpr auto scope = perch::Scope::Warp;
  std::uint64_t ticks;
  std::uint64_t* sums;

  PERCH_DEVICE void operator()(auto& ctx, const Chore& chore) const {
    for (const std::uint64_t start = ctx.ticks(); ctx.ticks() - start < ticks;) {
    }
    if (ctx.is_leader()) perch::AtomicRef(sums[ctx.block_rank()]).fetch_add(chore.payload);
  }
};

struct ScheduledPlodder : Plodder {
  static constexpr unsigned max_spawns = 0;
};

bench::Figures uniform() {
  constexpr std::size_t workers = 8;
  constexpr std::uint32_t items_for_each = 1000;
  const perch::Device device;
  const std::uint32_t blocks = device.info().multiprocessors;
  const std::uint32_t items = blocks * workers * items_for_each;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint64_t> sums(device, blocks);
  const Plodder plodder{device.info().ticks_per_second / 100'000, sums.data()};
  const auto options =
      perch::LaunchOptions::multi_block(blocks, workers * device.info().warp_size).without_auto_activate();
  const auto plain = device.spawn("plain", plodder, options);
  const auto scheduled =
      device.spawn("scheduled", ScheduledPlodder{plodder},
                   options.with_block_size((workers + 1) * device.info().warp_size).with_scheduler());
  std::vector<Chore> chores;
  for (std::uint32_t item = 0; item < items; ++item) chores.push_back({item});

  std::uint64_t expected = 0;
  const auto side = [&](const auto& kernel) {
    return [&](bench::Samples& samples) {
      kernel.activate();
      time_in_ms(samples, [&] {
        kernel.send_batch(chores);
        kernel.wait_idle();
      });
      kernel.deactivate();
      std::vector<std::uint64_t> by_block(blocks);
      stream.copy(sums, by_block);
      stream.synchronize();
      expected += std::uint64_t{items} * (items - 1) / 2;
      bench::require(std::reduce(by_block.begin(), by_block.end()) == expected,
                     "an item was lost or repeated");
    };
  };
  return bench::interleave(3s, side(scheduled), side(plain)).at(0.5);
}

const bool registered = bench::add_row("uts_t3l", "ms", bench::at_most(0.5), uts_t3l) &&
                        bench::add_row("scheduler_rate", "G/s", bench::at_least(2.0), rate) &&
                        bench::add_row("scheduler_uniform", "ms", bench::at_most(1.1), uniform);

}  // namespace
