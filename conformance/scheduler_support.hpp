// The handler that the scheduler's cases share.
#pragma once

#include "support.hpp"

namespace conformance {

using perch::SchedulerConfig;
using perch::SchedulerWarpConfig;
using perch::SchedulingStrategy;
using perch::WorkMetrics;

// An item stands for the node `node + index`.
struct Job {
  std::uint32_t node = 0;
  std::uint32_t fan = 0;  // Spawns a range of this many nodes after its own.
  std::uint32_t microseconds = 0;
  bool is_greedy = false;
};
using Item = perch::WorkItem<Job>;

// What became of a node.
struct Trace {
  std::uint32_t runs, block, lane, turn, priority;
};

// Nodes below `tree_nodes` form a tree in which n has the children 4n + 1 to 4n + 4.
struct Counter {
  using Accepts = perch::Messages<Item>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_spawns = 2;
  static constexpr unsigned max_sends = 0;
  static constexpr std::uint32_t most_nodes = 1U << 16U;
  Trace* traces;
  std::uint32_t* turns;
  std::uint32_t tree_nodes;
  std::uint64_t ticks_per_second;

  PERCH_DEVICE void operator()(perch::Context<Counter>& ctx, const Item& item) const {
    const Job& job = item.payload;
    const std::uint32_t node = job.node + item.index;
    if (node < most_nodes) {
      traces[node] = {traces[node].runs + item.count, static_cast<std::uint32_t>(ctx.block_rank()),
                      ctx.lane(), perch::AtomicRef(*turns).fetch_add(1), item.priority};
    }
    // On the reference a warp's lanes take turns, so only one of them takes the time.
    for (const std::uint64_t start = ctx.ticks();
         ctx.lane() == 0 && ctx.ticks() - start < job.microseconds * ticks_per_second / 1'000'000;)
      ctx.sleep(1us);

    if (job.fan > 0)
      ctx.spawn({.payload = {.node = node}, .index = 1, .count = job.fan, .priority = item.priority});
    if (const std::uint32_t first = 4 * node + 1; first < tree_nodes) {
      const std::uint32_t more = tree_nodes - first - 1;
      ctx.spawn({.payload = {first, 0, job.microseconds}, .priority = static_cast<std::uint8_t>(node % 4)});
      ctx.spawn({.payload = {first, 0, job.microseconds}, .index = 1, .count = more < 3 ? more : 3});
    }
    if (job.is_greedy) {
      Status status = Status::Ok;
      for (unsigned spawn = 0; spawn <= max_spawns; ++spawn) status = ctx.spawn({.payload = {}, .count = 0});
      ctx.fail(static_cast<std::uint32_t>(status));
    }
  }
};

template <class Handler>
std::uint64_t total(const perch::Kernel<Handler>& kernel, std::uint64_t WorkMetrics::* field) {
  std::uint64_t sum = 0;
  for (const WorkMetrics& block : kernel.work_metrics()) sum += block.*field;
  return sum;
}

class SchedulerCase : public testing::Test {
 protected:
  const perch::Device device;
  const std::uint32_t warp = device.info().warp_size;
  perch::CoherentBuffer<Trace> traces{device, Counter::most_nodes};
  perch::DeviceBuffer<std::uint32_t> turns{device, 1};

  [[nodiscard]] LaunchOptions crew(std::size_t blocks, std::size_t workers,
                                   const SchedulerWarpConfig& config = {}) const {
    return LaunchOptions::multi_block(blocks, (workers + 1) * warp).with_scheduler(config);
  }

  perch::Kernel<Counter> spawn_counter(std::uint32_t tree_nodes, const LaunchOptions& options,
                                       bool forgets = true) {
    if (forgets) std::ranges::fill(traces.span(), Trace{});
    return device.spawn(
        "counter", Counter{traces.data(), turns.data(), tree_nodes, device.info().ticks_per_second}, options);
  }

  std::vector<std::uint32_t> runs(std::uint32_t nodes) {
    std::vector<std::uint32_t> counts;
    for (const Trace& trace : traces.span().first(nodes)) counts.push_back(trace.runs);
    return counts;
  }
};

}  // namespace conformance
