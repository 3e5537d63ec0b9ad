// The scheduler's benchmarks:
// - uts_t3l times the uts example on its deepest tree, against a level-by-level search.
// - uts_defaults times the same search with default options, against the example's.
// - scheduler_rate counts empty work items, against fetch-adds on one counter.
// - priority_rate counts the same items with 16 priority levels, against one level.
// - scheduler_uniform times equal items with stealing on, against as many workers with no scheduler.
// - strategies_* time each strategy on four kinds of work, and have no target.
#include <cooperative_groups.h>

#include <array>
#include <cstdint>
#include <numeric>
#include <perch/perch.hpp>
#include <sstream>
#include <vector>

#include "examples/uts/search.hpp"
#include "fetch_add.cuh"
#include "harness.hpp"
#include "raw.cuh"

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

// Only nodes that have children are kept. The three counts rotate: at each level one is read, one is added to
// and one is cleared.
struct Levels {
  std::array<std::uint32_t, 3> parents;
  std::uint64_t nodes;
};

__global__ void search_by_levels(uts::Tree tree, uts::State* states, Levels* levels) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  const auto rank = static_cast<std::uint32_t>(cooperative_groups::grid_group::thread_rank());
  for (std::uint32_t depth = 0;; ++depth, grid.sync()) {
    const std::uint32_t fan_out = depth == 0 ? root_children : children;
    const std::uint32_t width = __ldcg(&levels->parents[depth % 3]) * fan_out;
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

constexpr uts::Counts published{111'345'631, 89'076'904, 17'844};

uts::Tree t3l() { return uts::Tree::binomial(root_children, 0.200014, children, 7); }

// Returns a side of a comparison, which appends the time of a search.
auto search_t3l(const perch::Device& device, const perch::LaunchOptions& options) {
  return [&device, options](bench::Samples& samples) {
    const uts::Search search(device, t3l(), options);
    time_in_ms(samples, [&] { search.run(); });
    bench::require(search.counts() == published, "the counts are not the published ones");
  };
}

bench::Figures uts_defaults() {
  const perch::Device device;
  const auto defaults = perch::LaunchOptions{}.with_grid_size(device.info().multiprocessors).with_scheduler();
  const auto tuned = uts::Search::options_for(device, perch::SchedulingStrategy::WorkStealing);
  return bench::interleave(3s, search_t3l(device, defaults), search_t3l(device, tuned)).at(0.5);
}

bench::Figures uts_t3l() {
  const perch::Device device;
  uts::Tree tree = t3l();
  perch::Stream stream(device);
  perch::DeviceBuffer<uts::State> states(device, 2 * widest_level);
  perch::DeviceBuffer<Levels> levels(device, 1);

  const auto perch =
      search_t3l(device, uts::Search::options_for(device, perch::SchedulingStrategy::WorkStealing));
  // Blocks of 128 and of 256 alternate, and the faster size is the baseline.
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

// Returns a side of a comparison, which appends billions of items a second.
auto tree_rate(const perch::Kernel<Fork>& kernel) {
  constexpr std::uint32_t height = 26;
  constexpr std::uint64_t items = (std::uint64_t{2} << height) - 1;
  return [&kernel](bench::Samples& samples) {
    const bench::ScopedActivation active(kernel);
    const std::uint64_t before = items_run(kernel);
    samples.push_back(items / 1000.0 / bench::microseconds_of([&] {
                        kernel.send(perch::WorkItem{height});
                        kernel.wait_idle();
                      }));
    bench::require(items_run(kernel) - before == items, "an item was lost or repeated");
  };
}

bench::Figures rate() {
  const perch::Device device;
  const auto kernel = device.spawn(
      "fork", Fork{}, perch::LaunchOptions{}.with_grid_size(device.info().multiprocessors).with_scheduler());
  raw::FetchAddBaseline fetch_adds(device);
  return bench::interleave(
             3s, tree_rate(kernel),
             [&](bench::Samples& samples) { samples.push_back(fetch_adds.billions_a_second()); })
      .at(0.5);
}

bench::Figures priority_rate() {
  const perch::Device device;
  const auto options =
      perch::LaunchOptions{}.with_grid_size(device.info().multiprocessors).without_auto_activate();
  const auto levels =
      device.spawn("levels", Fork{}, options.with_scheduler(perch::SchedulerConfig{.priority_levels = 16}));
  const auto plain = device.spawn("plain", Fork{}, options.with_scheduler());
  return bench::interleave(3s, tree_rate(levels), tree_rate(plain)).at(0.5);
}

// ---- scheduler_uniform ----

using TimedItem = perch::WorkItem<std::uint32_t>;

struct BusyWait {
  using Accepts = perch::Messages<TimedItem>;
  static constexpr auto scope = perch::Scope::Warp;
  std::uint64_t ticks;
  std::uint64_t* sums;

  PERCH_DEVICE void operator()(auto& ctx, const TimedItem& item) const {
    for (const std::uint64_t start = ctx.ticks(); ctx.ticks() - start < ticks;) {
    }
    if (ctx.lane() == 0) perch::AtomicRef(sums[ctx.block_rank()]).fetch_add(item.payload);
  }
};

struct ScheduledBusyWait : BusyWait {
  static constexpr unsigned max_spawns = 0;
};

// Does the same work in an ordinary launch.
struct LaunchedBusyWait {
  BusyWait busy_wait;
  std::uint32_t items_for_each;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    for (std::uint32_t item = 0; item < items_for_each; ++item) busy_wait(ctx, {1});
  }
};

// Sets up items of 10 microseconds for eight warps on each multiprocessor.
struct Workload {
  static constexpr std::uint32_t workers = 8;
  perch::Device device;
  std::uint32_t blocks = device.info().multiprocessors;
  perch::Stream stream{device};
  perch::DeviceBuffer<std::uint64_t> sums{device, blocks};
  BusyWait busy_wait{device.info().ticks_per_second / 100'000, sums.data()};
  std::uint64_t expected = 0;

  [[nodiscard]] perch::LaunchOptions options(std::uint32_t warps) const {
    return perch::LaunchOptions::multi_block(blocks, std::size_t{warps} * device.info().warp_size);
  }
  [[nodiscard]] auto spawn(const perch::SchedulerConfig& config) const {
    return device.spawn("scheduled", ScheduledBusyWait{busy_wait},
                        options(workers + 1).with_scheduler(config));
  }
  [[nodiscard]] std::uint64_t sum() {
    std::vector<std::uint64_t> by_block(blocks);
    stream.copy(sums, by_block);
    stream.synchronize();
    return std::reduce(by_block.begin(), by_block.end());
  }
  void check(std::uint64_t more) {
    bench::require(sum() == (expected += more), "an item was lost or repeated");
  }
};

bench::Figures uniform() {
  Workload workload;
  const std::uint32_t items = workload.blocks * Workload::workers * 1000;
  const auto plain = workload.device.spawn("plain", workload.busy_wait,
                                           workload.options(Workload::workers).without_auto_activate());
  const auto scheduled = workload.spawn({});
  std::vector<TimedItem> batch;
  for (std::uint32_t item = 0; item < items; ++item) batch.push_back({item});

  const auto side = [&](const auto& kernel) {
    return [&](bench::Samples& samples) {
      const bench::ScopedActivation active(kernel);
      time_in_ms(samples, [&] {
        kernel.send_batch(batch);
        kernel.wait_idle();
      });
      workload.check(std::uint64_t{items} * (items - 1) / 2);
    };
  };
  return bench::interleave(3s, side(scheduled), side(plain)).at(0.5);
}

// ---- strategies_* ----

// Returns the median of what `measure` appends in half a second.
double median_of(const auto& measure) {
  bench::Samples samples;
  for (const auto end = bench::Clock::now() + 500ms; bench::Clock::now() < end;) measure(samples);
  return bench::quantile(samples, 0.5);
}

bench::Figures for_each_strategy(const auto& measure) {
  using enum perch::SchedulingStrategy;
  bench::Figures figures;
  for (const perch::SchedulingStrategy strategy :
       {Static, RoundRobin, Priority, WorkStealing, WorkSharing, Hybrid})
    figures[(std::ostringstream() << strategy).str()] = measure(strategy);
  return figures;
}

// Times a hundred items per worker, sent either as one range to each block or as one range to the first.
template <bool IsDistributed>
bench::Figures equal_items() {
  constexpr std::uint32_t items_for_each = 100;
  Workload workload;
  const std::uint32_t items = workload.blocks * Workload::workers * items_for_each;
  const std::uint32_t ranges = IsDistributed ? workload.blocks : 1;
  bench::Figures figures = for_each_strategy([&](perch::SchedulingStrategy strategy) {
    const auto kernel = workload.spawn({strategy});
    return median_of([&](bench::Samples& samples) {
      time_in_ms(samples, [&] {
        for (std::uint32_t block = 0; block < ranges; ++block)
          kernel.send_to(block, TimedItem{.payload = 1, .count = items / ranges});
        kernel.wait_idle();
      });
      workload.check(items);
    });
  });
  figures["launch"] = median_of([&](bench::Samples& samples) {
    time_in_ms(samples, [&] {
      workload.stream.launch(
          {workload.blocks, std::uint64_t{Workload::workers} * workload.device.info().warp_size},
          LaunchedBusyWait{workload.busy_wait, items_for_each});
      workload.stream.synchronize();
    });
    workload.check(items);
  });
  return figures;
}

// Ten urgent items for each worker go to the first block, while every block has an endless supply of other
// work.
bench::Figures urgent_items() {
  Workload workload;
  const std::uint32_t items = workload.blocks * Workload::workers * 10;
  return for_each_strategy([&](perch::SchedulingStrategy strategy) {
    const auto kernel = workload.spawn({.strategy = strategy, .priority_levels = 2});
    for (std::uint32_t block = 0; block < workload.blocks; ++block)
      kernel.block(block).call(TimedItem{.payload = 0, .count = 1U << 23U});
    const double time = median_of([&](bench::Samples& samples) {
      time_in_ms(samples, [&] {
        kernel.send_to(0, TimedItem{.payload = 1, .count = items, .priority = 1});
        while (workload.sum() < workload.expected + items)
          bench::require(kernel.state() == perch::KernelState::Active, "it failed");
      });
      workload.check(items);
    });
    kernel.terminate(perch::Stop::Now);
    return time;
  });
}

bench::Figures tree_t3() {
  const perch::Device device;
  return for_each_strategy([&](perch::SchedulingStrategy strategy) {
    return median_of([&](bench::Samples& samples) {
      const uts::Search search(device, uts::Tree::binomial(2000, 0.124875, 8, 42),
                               uts::Search::options_for(device, strategy));
      time_in_ms(samples, [&] { search.run(); });
      bench::require(search.counts() == uts::Counts{4'112'897, 3'599'034, 1572},
                     "the counts are not the published ones");
    });
  });
}

const bool registered = bench::add_row("uts_t3l", "ms", bench::at_most(0.5), uts_t3l) &&
                        bench::add_row("uts_defaults", "ms", bench::at_most(1.25), uts_defaults) &&
                        bench::add_row("scheduler_rate", "G/s", bench::at_least(9.0), rate) &&
                        bench::add_row("priority_rate", "G/s", bench::at_least(0.5), priority_rate) &&
                        bench::add_row("scheduler_uniform", "ms", bench::at_most(1.1), uniform) &&
                        bench::add_row("strategies_dealt", "ms", {}, equal_items<true>) &&
                        bench::add_row("strategies_burst", "ms", {}, equal_items<false>) &&
                        bench::add_row("strategies_urgent", "ms", {}, urgent_items) &&
                        bench::add_row("strategies_tree", "ms", {}, tree_t3);

}  // namespace
