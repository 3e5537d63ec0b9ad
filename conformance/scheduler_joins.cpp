// Cases for joins, for items that name their block, and for wide ranges.
#include <random>

#include "scheduler_support.hpp"

namespace conformance {
namespace {

constexpr std::uint32_t no_block = ~0U;

// A task of a dependency graph. Its value is one more than the sum of its inputs' values.
struct GraphTask {
  std::array<std::uint32_t, 3> inputs, outputs;
  std::uint32_t input_count, output_count;
  std::uint32_t awaited;  // The arrivals that its join expects.
  std::uint32_t block;
  perch::Join join;
  std::uint32_t value, executions, ran_on;
};

// A graph runs in four steps: Start spawns an Open for each task, which opens the task's join. Once all are
// open, a Release for each arrives there, and so does the Run of each input.
struct Step {
  enum Kind : std::uint8_t { Start, Open, Release, Run, Fork, Sum, Greedy } kind;
  std::uint32_t task = 0;
  perch::Join parent{};
};
using StepItem = perch::WorkItem<Step>;

template <perch::Scope GroupScope>
struct GraphRunner {
  using Accepts = perch::Messages<StepItem>;
  PERCH_TRAITS(GroupScope, perch::MaxSpawns{3}, perch::Joins{});
  GraphTask* tasks;
  std::uint32_t count;

  PERCH_DEVICE void operator()(perch::Context<GraphRunner>& ctx, const StepItem& item) const {
    const std::uint32_t id = item.payload.task + item.index;
    GraphTask& task = tasks[id];
    // The last thread stores and the leader arrives, so an arrival must cover the whole group.
    if (item.payload.kind == Step::Run && ctx.rank() + 1 == ctx.size()) {
      task.value = 1;
      for (std::uint32_t at = 0; at < task.input_count; ++at) task.value += tasks[task.inputs[at]].value;
      task.executions += item.count;
      task.ran_on = static_cast<std::uint32_t>(ctx.block_rank());
    }
    if (ctx.is_leader()) lead(ctx, item.payload, id, task);
  }

  PERCH_DEVICE void lead(perch::Context<GraphRunner>& ctx, const Step& step, std::uint32_t id,
                         GraphTask& task) const {
    const StepItem run{.payload = {Step::Run, id}, .priority = static_cast<std::uint8_t>(id % 3)};
    switch (step.kind) {
      case Step::Start:
        ctx.spawn({.payload = {Step::Open, 0, ctx.join(count, {.payload = {Step::Release}, .count = count})},
                   .count = count});
        break;
      case Step::Open:
        task.join = task.block == no_block ? ctx.join(task.awaited, run)
                                           : ctx.join(task.awaited, run, perch::OnBlock{task.block});
        ctx.arrive(step.parent);
        break;
      case Step::Release: ctx.arrive(task.join); break;
      case Step::Run:
        for (std::uint32_t at = 0; at < task.output_count; ++at) ctx.arrive(tasks[task.outputs[at]].join);
        break;
      // The tasks are a binary tree here, in which each counts those below it.
      case Step::Fork: {
        const std::uint32_t children = 2 * id + 2 < count ? 2 : 0;
        const perch::Join join = ctx.join(children, {{Step::Sum, id, step.parent}});
        ctx.spawn({.payload = {Step::Fork, 2 * id + 1, join}, .count = children});
        break;
      }
      case Step::Sum:
        task.value = 1 + (2 * id + 2 < count ? tasks[2 * id + 1].value + tasks[2 * id + 2].value : 0);
        ctx.arrive(step.parent);
        break;
      // The first spawn is the only one that has work, unless the task awaits a join that is one too many.
      case Step::Greedy:
        ctx.spawn({.payload = {Step::Run}, .count = count}, perch::OnBlock{task.block});
        ctx.arrive({});
        ctx.spawn({.payload = {}, .count = 0}, perch::OnBlock{0});
        if (task.awaited > 1) task.join = ctx.join(task.awaited, run);
        break;
    }
  }
};
using ThreadRunner = GraphRunner<perch::Scope::Thread>;
using WarpRunner = GraphRunner<perch::Scope::Warp>;
using BlockRunner = GraphRunner<perch::Scope::Block>;

class Joins : public SchedulerFixture {
 protected:
  static constexpr std::uint32_t blocks = 3;
  perch::CoherentBuffer<GraphTask> buffer{device, 4095};
  std::span<GraphTask> tasks;
  std::vector<std::uint32_t> values;
  std::mt19937 random{seed()};

  void make_independent_tasks(std::uint32_t count) {
    tasks = buffer.span().first(count);
    GraphTask task{};
    task.awaited = 1;
    task.block = no_block;
    std::ranges::fill(tasks, task);
    values.assign(count, 1);
  }
  void depend(std::uint32_t later, std::uint32_t earlier) {
    tasks[later].inputs.at(tasks[later].input_count++) = earlier;
    tasks[earlier].outputs.at(tasks[earlier].output_count++) = later;
    ++tasks[later].awaited;
    values[later] += values[earlier];
  }
  // A quarter of the tasks name their block.
  void make_random_graph(std::uint32_t count) {
    make_independent_tasks(count);
    for (std::uint32_t later = 1; later < count; ++later) {
      for (auto tries = random() % 4; tries > 0; --tries) {
        const auto earlier = static_cast<std::uint32_t>(later - 1 - random() % std::min(later, count / 4));
        if (tasks[earlier].output_count < 3) depend(later, earlier);
      }
      if (random() % 4 == 0) tasks[later].block = static_cast<std::uint32_t>(random() % blocks);
    }
  }

  template <class Runner = ThreadRunner>
  [[nodiscard]] perch::Kernel<Runner> start(const LaunchOptions& options,
                                            Step::Kind kind = Step::Start) const {
    auto kernel =
        device.spawn("graph", Runner{tasks.data(), static_cast<std::uint32_t>(tasks.size())}, options);
    kernel.send_to(0, StepItem{{kind}});
    return kernel;
  }

  [[nodiscard]] testing::AssertionResult each_ran_once_after_its_inputs() const {
    for (std::size_t id = 0; id < tasks.size(); ++id) {
      const GraphTask& task = tasks[id];
      if (task.executions == 1 && task.value == values[id] &&
          (task.block == no_block || task.block == task.ran_on))
        continue;
      return testing::AssertionFailure()
             << "task " << id << " ran " << task.executions << " time(s), on block " << task.ran_on
             << ", and found " << task.value << " for " << values[id];
    }
    return testing::AssertionSuccess();
  }
};

CASE_F(Joins, EachTaskOfARandomGraphRunsOnceAfterItsInputs, "SCH-17 SCH-18") {
  for (const SchedulingStrategy strategy : all_strategies) {
    const SchedulerWarpConfig config({.strategy = strategy,
                                      .share_threshold = 3,
                                      .priority_levels = strategy == SchedulingStrategy::Priority ? 3U : 1U});
    const LaunchOptions baseline = scheduled(blocks, 2, config.with_work_queue_capacity(16));
    for (const LaunchOptions& options :
         {baseline, baseline.with_lease(1ns).with_mode(KernelMode::EventDriven)}) {
      make_random_graph(rounds(100, 4000));
      start(options).wait_idle(long_timeout);
      ASSERT_TRUE(each_ran_once_after_its_inputs()) << options;
    }
  }
}

CASE_F(Joins, AnArrivalCoversTheStoresOfAllWorkers, "SCH-17 SCH-18") {
  make_random_graph(rounds(30, 4000));
  start<BlockRunner>(scheduled(blocks, 2).with_lease(200us)).wait_idle(long_timeout);
  EXPECT_TRUE(each_ran_once_after_its_inputs());
}

// At warp scope, idle workers are handed continuations, and claim parts of ranges, while epochs end.
CASE_F(Joins, EachTaskRunsOnceWhenWorkersHandThemToOneAnother, "SCH-17 SCH-21") {
  for (const std::uint32_t workers : {1U, 2U, 5U}) {
    for (const std::chrono::nanoseconds lease : {1ns, 300'000ns, 5'000'000ns}) {
      const std::uint32_t count = rounds(60, 4000);
      const std::uint32_t width = 2 * workers;
      make_independent_tasks(count);
      for (std::uint32_t later = width; later < count; ++later) {
        const std::uint32_t above = (later / width - 1) * width;
        for (std::uint32_t offset = 0; offset < std::min(width, 3U); ++offset)
          depend(later, above + (later + offset) % width);
      }
      const auto kernel = start<WarpRunner>(scheduled(blocks, workers).with_lease(lease));
      kernel.wait_idle(long_timeout);
      ASSERT_TRUE(each_ran_once_after_its_inputs()) << workers << " worker(s), lease " << lease.count();
      EXPECT_EQ(total(kernel, &WorkMetrics::run), 3 * count + 1);
    }
  }
}

// The second tree reuses the records of the first. Every inner node's join may be open at once.
CASE_F(Joins, ARecursiveForkJoinFitsItsExactCapacityAgainAndAgain, "SCH-17 SCH-20") {
  make_independent_tasks(255);
  const auto kernel = start(scheduled(blocks, 1, SchedulerWarpConfig().with_join_capacity(127)), Step::Fork);
  for (int tree = 0; tree < 4; ++tree) {
    if (tree > 0) kernel.send(StepItem{{Step::Fork}});
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(std::exchange(tasks[0].value, 0), 255U);
  }
  EXPECT_EQ(total(kernel, &WorkMetrics::run), 4U * 2 * 255);
}

CASE_F(Joins, ARangeThatNamesABlockRunsOnlyThere, "SCH-18 SCH-6") {
  make_independent_tasks(5 * warp + 3);
  for (GraphTask& task : tasks) task.block = 2;
  const auto kernel = start(scheduled(blocks, 1, SchedulerConfig{.steal_threshold = 1}), Step::Greedy);
  kernel.wait_idle(long_timeout);
  EXPECT_TRUE(each_ran_once_after_its_inputs());
}

CASE_F(Joins, OneThatCannotCompleteIsReportedAndSurvivesUntilItCan, "SCH-19") {
  make_independent_tasks(3);
  depend(2, 1);
  ++tasks[1].awaited;
  const auto kernel = start(scheduled(blocks, 1));
  EXPECT_TRUE(
      refuses(Status::Deadlock, {"'graph' has 2 open join(s)"}, [&] { kernel.wait_idle(long_timeout); }));
  EXPECT_EQ(tasks[1].executions, 0U);
  kernel.deactivate();
  kernel.activate();
  kernel.send_to(1, StepItem{{Step::Release, 1}});
  kernel.wait_idle(long_timeout);
  EXPECT_TRUE(each_ran_once_after_its_inputs());
  EXPECT_TRUE(kernel.terminate().empty());
}

CASE_F(Joins, OpenOnesAreHandedBackWithTheirMissingArrivals, "SCH-19") {
  make_independent_tasks(3);
  tasks[2].awaited = 8;
  tasks[2].block = 1;
  const auto left = start(scheduled(blocks, 1)).terminate();
  ASSERT_EQ(left.size(), 1U);
  EXPECT_EQ(left[0].message.payload.task, 2U);
  EXPECT_EQ(left[0].message.priority, 2U);
  EXPECT_EQ(left[0].block, 1U);
  EXPECT_EQ(left[0].missing_arrivals, 7U);
}

// Start's own join is open beside those of the tasks.
CASE_F(Joins, OneTooManyFailsTheKernelByNameAndIsHandedBack, "SCH-20") {
  make_independent_tasks(10);
  const auto kernel = start(scheduled(1, 1, SchedulerWarpConfig().with_join_capacity(10)));
  EXPECT_TRUE(refuses(Status::PoolExhausted, {"'graph'", "join_capacity of 10"},
                      [&] { kernel.wait_idle(long_timeout); }));
  const auto left = kernel.terminate();
  EXPECT_EQ(std::ranges::count(left, 1U, &perch::Unhandled<StepItem>::missing_arrivals), 10);
  EXPECT_EQ(std::ranges::count(tasks, 0U, &GraphTask::executions), 10);
}

CASE_F(Joins, MistakesAreReportedByName, "SCH-20 SCH-12") {
  const auto fails = [&](Step::Kind kind, Status code, std::string_view words) {
    const auto kernel = start(scheduled(2, 1), kind);
    const testing::AssertionResult result =
        refuses(code, {"'graph'", words}, [&] { kernel.wait_idle(long_timeout); });
    kernel.terminate();
    return result;
  };
  make_independent_tasks(2);
  depend(1, 0);
  --tasks[1].awaited;
  EXPECT_TRUE(fails(Step::Start, Status::InvalidArgument, "arrived at a join that is not open"));
  make_independent_tasks(1);
  tasks[0].block = 2;
  EXPECT_TRUE(fails(Step::Greedy, Status::InvalidArgument, "OnBlock that is not below the grid_size of 2"));
  tasks[0].block = 1;
  tasks[0].awaited = 2;
  EXPECT_TRUE(fails(Step::Greedy, Status::TooManySends, "has dropped work"));
  EXPECT_EQ(tasks[0].join, perch::Join());

  const SchedulerWarpConfig defaults;
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"join_capacity is 0"},
                      [&] { return start(scheduled(1, 1, defaults.with_join_capacity(0))); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"join_capacity is set", "perch::Joins{}"},
                      [&] { return spawn_counter(0, scheduled(1, 1, defaults.with_join_capacity(5))); }));
}

class WideRanges : public SchedulerFixture {};

// No block ever has enough waiting to be stolen from, and block 0's only neighbour is block 1.
CASE_F(WideRanges, ReachEveryIdleBlockWithoutStealingFromAQueue, "SCH-21") {
  const std::uint32_t count = 4 * warp;
  const SchedulerWarpConfig config({.steal_threshold = count - 1, .steal_neighborhood = 1});
  const auto kernel =
      spawn_counter(0, scheduled(3, 1, config.with_poll_interval_ns(rounds(1'000'000, 1000))));
  std::uint32_t ranges = 0;
  EXPECT_TRUE(eventually([&] {
    kernel.send_to(0, Item{{.node = 0, .fan_out = count}});
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(executions(count + 1), std::vector(count + 1, ++ranges));
    return std::ranges::all_of(kernel.work_metrics(), &WorkMetrics::run);
  }));
  EXPECT_EQ(total(kernel, &WorkMetrics::stolen) + kernel.work_metrics()[0].run,
            total(kernel, &WorkMetrics::run));
}

// Block 1 is too busy to take its part, and the long poll interval keeps that on offer while the kernel
// halts.
CASE_F(WideRanges, PartsThatNoBlockTookAreHandedBack, "SCH-21 SCH-5") {
  constexpr std::uint32_t count = 1U << 30U;
  for (int attempt = 0; attempt < 8; ++attempt) {
    const auto kernel =
        spawn_counter(0, scheduled(2, 1, SchedulerWarpConfig().with_poll_interval_ns(1'000'000)));
    kernel.block(1).call(Item{.payload = {.node = NodeCounter::max_nodes}, .count = count});
    kernel.block(0).call(Item{{.node = NodeCounter::max_nodes, .fan_out = count}});
    std::uint64_t items = 0;
    for (const auto& each : kernel.terminate(perch::Stop::Now))
      items += each.message.count + each.message.payload.fan_out;
    EXPECT_EQ(items + total(kernel, &WorkMetrics::run), 2 * count + 1);
  }
}

}  // namespace
}  // namespace conformance
