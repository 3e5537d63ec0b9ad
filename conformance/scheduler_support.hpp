// The handler and fixture that the scheduler's cases share.
#pragma once

#include "support.hpp"

namespace conformance {

using perch::SchedulerConfig;
using perch::SchedulerWarpConfig;
using perch::SchedulingStrategy;
using perch::WorkMetrics;

inline constexpr std::array all_strategies{SchedulingStrategy::Static,      SchedulingStrategy::RoundRobin,
                                           SchedulingStrategy::Priority,    SchedulingStrategy::WorkStealing,
                                           SchedulingStrategy::WorkSharing, SchedulingStrategy::Hybrid};

// The payload of a work item. The item represents the node `node + index`.
struct Job {
  std::uint32_t node = 0;
  std::uint32_t fan_out = 0;  // The item spawns a range of this many nodes, which follow its own.
  std::uint32_t microseconds = 0;
  bool spawns_too_many = false;
  // The item spawns the next six nodes one by one, and runs those that are refused itself.
  bool runs_refused = false;
  bool ignores_a_status = false;  // It does not read the first refusal.
};
using Item = perch::WorkItem<Job>;

// Records how often a node ran, and where and when it last did.
struct Trace {
  std::uint32_t executions, block, seq, priority;
};

// Records a Trace for each node. The nodes below `tree_nodes` form a tree, in which node n spawns the
// children 4n + 1 to 4n + 4.
struct NodeCounter {
  using Accepts = perch::Messages<Item>;
  static constexpr std::uint32_t most_spawns = 2;
  PERCH_TRAITS(perch::Scope::Thread, perch::MaxSpawns{most_spawns}, perch::MaxSends{0});
  static constexpr std::uint32_t max_nodes = 1U << 16U;
  Trace* traces;
  std::uint32_t* next_seq;
  std::uint32_t tree_nodes;
  std::uint64_t ticks_per_second;

  PERCH_DEVICE void operator()(perch::Context<NodeCounter>& ctx, const Item& item) const {
    const Job& job = item.payload;
    const std::uint32_t node = job.node + item.index;
    if (node < max_nodes) {
      traces[node] = {traces[node].executions + item.count, static_cast<std::uint32_t>(ctx.block_rank()),
                      perch::AtomicRef(*next_seq).fetch_add(1), item.priority};
    }
    // Only lane 0 waits, because the reference backend runs a warp's lanes one after another.
    for (const std::uint64_t start = ctx.ticks();
         ctx.lane() == 0 && ctx.ticks() - start < job.microseconds * ticks_per_second / 1'000'000;)
      ctx.sleep(1us);

    if (job.fan_out > 0)
      ctx.spawn({.payload = {.node = node}, .index = 1, .count = job.fan_out, .priority = item.priority});
    if (const std::uint32_t first = 4 * node + 1; first < tree_nodes) {
      const std::uint32_t more = tree_nodes - first - 1;
      ctx.spawn({.payload = {first, 0, job.microseconds}, .priority = static_cast<std::uint8_t>(node % 4)});
      ctx.spawn({.payload = {first, 0, job.microseconds}, .index = 1, .count = more < 3 ? more : 3});
    }
    if (job.spawns_too_many) {
      Status status = Status::Ok;
      for (unsigned spawn = 0; spawn <= most_spawns; ++spawn) status = ctx.spawn({.payload = {}, .count = 0});
      ctx.fail(static_cast<std::uint32_t>(status));
      ctx.fail(1);
    }
    if (job.runs_refused) spawn_or_run(ctx, node, job.ignores_a_status);
  }

  // This reads each status in another way.
  PERCH_DEVICE void spawn_or_run(perch::Context<NodeCounter>& ctx, std::uint32_t node,
                                 bool ignores_a_status) const {
    const auto child = [&](std::uint32_t index) { return Item{.payload = {.node = node}, .index = index}; };
    ctx.spawn(child(1));
    ctx.spawn(child(2));
    const auto third = ctx.spawn(child(3));
    if (ctx.spawn(child(4)) != Status::Ok) ++traces[node + 4].executions;
    if (static_cast<int>(ctx.spawn(child(5))) != 0) ++traces[node + 5].executions;
    switch (ctx.spawn(child(6))) {
      case Status::Ok: break;
      case Status::TooManySends: ++traces[node + 6].executions; break;
      default: ctx.fail(2);
    }
    if (!ignores_a_status && third == Status::TooManySends) ++traces[node + 3].executions;
  }
};

template <class Handler>
std::uint64_t total(const perch::Kernel<Handler>& kernel, std::uint64_t WorkMetrics::* field) {
  std::uint64_t sum = 0;
  for (const WorkMetrics& block : kernel.work_metrics()) sum += block.*field;
  return sum;
}

class SchedulerFixture : public testing::Test {
 protected:
  const perch::Device device;
  const std::uint32_t warp = device.info().warp_size;
  perch::CoherentBuffer<Trace> traces{device, NodeCounter::max_nodes};
  perch::DeviceBuffer<std::uint32_t> next_seq{device, 1};

  // Returns options for blocks that each have `workers` worker warps and the scheduler warp.
  [[nodiscard]] LaunchOptions scheduled(std::size_t blocks, std::size_t workers,
                                        const SchedulerWarpConfig& config = {}) const {
    return LaunchOptions::multi_block(blocks, (workers + 1) * warp).with_scheduler(config);
  }

  perch::Kernel<NodeCounter> spawn_counter(std::uint32_t tree_nodes, const LaunchOptions& options,
                                           bool clears_traces = true) {
    if (clears_traces) std::ranges::fill(traces.span(), Trace{});
    return device.spawn(
        "counter", NodeCounter{traces.data(), next_seq.data(), tree_nodes, device.info().ticks_per_second},
        options);
  }

  std::vector<std::uint32_t> executions(std::uint32_t nodes) {
    std::vector<std::uint32_t> counts;
    for (const Trace& trace : traces.span().first(nodes)) counts.push_back(trace.executions);
    return counts;
  }
};

}  // namespace conformance
