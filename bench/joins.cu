// The benchmarks of joins. Each runs 200 levels of 128 tasks, one warp to a task, against a graph that has a
// kernel for each level, and reports the time of a level.
// - fork_join has tasks of 2 microseconds, and joins each level before it starts the next.
// - task_graph lets a task start once the three above it have finished. One task in ten takes 20
//   microseconds. Its host thread spins, as the baseline's does.
#include <algorithm>
#include <cstdint>
#include <perch/perch.hpp>
#include <random>
#include <vector>

#include "harness.hpp"
#include "raw.cuh"

namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t width = 128;
constexpr std::uint32_t levels = 200;
constexpr std::uint32_t tasks = width * levels;

// Returns the task that is `offset - 1` columns from this one, in the same level. The columns wrap around.
constexpr std::uint32_t beside(std::uint32_t task, std::uint32_t offset) {
  return task / width * width + (task + offset + width - 1) % width;
}

// A task's value is one more than the sum of the three above it, so one that runs early gives a wrong answer.
// It reads them within its time.
struct Work {
  std::uint32_t* values;
  const std::uint32_t* nanoseconds;

  __device__ void operator()(std::uint32_t task) const {
    const std::uint64_t start = now();
    const std::uint32_t length = nanoseconds[task];
    std::uint32_t value = 1;
    for (std::uint32_t offset = 0; offset < 3 && task >= width; ++offset)
      value += values[beside(task - width, offset)];
    while (now() - start < length) {
    }
    if (threadIdx.x % warpSize == 0) values[task] = value;
  }

  __device__ static std::uint64_t now() {
    std::uint64_t time = 0;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
  }
};

__global__ void run_level(Work work, std::uint32_t level) { work(level * width + blockIdx.x); }

// An item with an empty join starts a level, and the others are its tasks.
struct ForkJoin {
  struct Level {
    std::uint32_t first;
    perch::Join join;
  };
  using Item = perch::WorkItem<Level>;
  using Accepts = perch::Messages<Item>;
  PERCH_TRAITS(perch::Scope::Warp, perch::MaxSpawns{2}, perch::Joins{}, perch::MaxBlockSize{256});
  Work work;

  PERCH_DEVICE void operator()(perch::Context<ForkJoin>& ctx, const Item& item) const {
    const auto [first, join] = item.payload;
    if (join != perch::Join()) {
      work(first + item.index);
      if (ctx.is_leader()) ctx.arrive(join);
    } else if (ctx.is_leader() && first < tasks) {
      ctx.spawn({.payload = {first, ctx.join(width, {{first + width, {}}})}, .count = width});
    }
  }
};

// The time includes opening the joins, of which each lane opens one. The first level starts once all are
// open.
struct TaskGraph {
  struct Step {
    enum Kind : std::uint8_t { Start, Open, Run } kind;
    perch::Join opened;
  };
  using Item = perch::WorkItem<Step>;
  using Accepts = perch::Messages<Item>;
  PERCH_TRAITS(perch::Scope::Warp, perch::MaxSpawns{2}, perch::Joins{}, perch::MaxBlockSize{256});
  Work work;
  perch::Join* joins;

  PERCH_DEVICE void operator()(perch::Context<TaskGraph>& ctx, const Item& item) const {
    if (item.payload.kind == Step::Run) {
      const bool arrives = ctx.lane() < 3 && item.index + width < tasks;
      const perch::Join below = arrives ? joins[beside(item.index + width, ctx.lane())] : perch::Join();
      work(item.index);
      ctx.arrive(below);
    } else if (item.payload.kind == Step::Open) {
      const std::uint32_t task = width + item.index * ctx.size() + ctx.lane();
      joins[task] = ctx.join(3, {.payload = {Step::Run, {}}, .index = task});
      if (ctx.is_leader()) ctx.arrive(item.payload.opened);
    } else if (ctx.is_leader()) {
      const std::uint32_t openers = (tasks - width) / ctx.size();
      ctx.spawn({.payload = {Step::Open, ctx.join(openers, {.payload = {Step::Run, {}}, .count = width})},
                 .count = openers});
    }
  }
};

struct Workload {
  perch::Device device;
  perch::Stream stream{device};
  perch::DeviceBuffer<std::uint32_t> values{device, tasks};
  perch::DeviceBuffer<std::uint32_t> nanoseconds{device, tasks};
  Work work{values.data(), nanoseconds.data()};
  perch::LaunchOptions options =
      perch::LaunchOptions{}.with_grid_size(device.info().multiprocessors).without_auto_activate();

  template <class Handler>
  bench::Figures compare(const perch::Kernel<Handler>& kernel, const std::vector<std::uint32_t>& lengths) {
    stream.copy(lengths, nanoseconds);
    std::vector<std::uint32_t> expected(tasks, 1);
    for (std::uint32_t task = width; task < tasks; ++task) {
      for (std::uint32_t offset = 0; offset < 3; ++offset)
        expected[task] += expected[beside(task - width, offset)];
    }
    const auto time = [&](bench::Samples& samples, const auto& run) {
      stream.fill(values.span(), 0U);
      stream.synchronize();
      samples.push_back(bench::microseconds_of(run) / levels);
      std::vector<std::uint32_t> found(tasks);
      stream.copy(values, found);
      stream.synchronize();
      bench::require(found == expected, "a task ran early, or did not run");
    };
    stream.synchronize();
    const raw::Graph graph = raw::capture(stream.native(), [&] {
      for (std::uint32_t level = 0; level < levels; ++level)
        run_level<<<width, 32, 0, stream.native()>>>(work, level);
    });

    const auto perch = [&](bench::Samples& samples) {
      const bench::ScopedActivation active(kernel);
      kernel.call(typename Handler::Item{.payload = {}, .count = 0});
      time(samples, [&] {
        kernel.send(typename Handler::Item{});
        kernel.wait_idle();
      });
    };
    const auto baseline = [&](bench::Samples& samples) {
      time(samples, [&] {
        raw::check(cudaGraphLaunch(graph.get(), stream.native()));
        raw::check(cudaStreamSynchronize(stream.native()));
      });
    };
    return bench::interleave(3s, perch, baseline).at(0.5);
  }
};

bench::Figures fork_join() {
  Workload workload;
  return workload.compare(
      workload.device.spawn("fork_join", ForkJoin{workload.work}, workload.options.with_scheduler()),
      std::vector<std::uint32_t>(tasks, 2000));
}

bench::Figures task_graph() {
  Workload workload;
  perch::DeviceBuffer<perch::Join> joins(workload.device, tasks);
  std::vector<std::uint32_t> lengths(tasks);
  std::mt19937 random(1);
  std::ranges::generate(lengths, [&] { return random() % 10 == 0 ? 20'000 : 2000; });
  bench::Figures figures = workload.compare(
      workload.device.spawn("task_graph", TaskGraph{workload.work, joins.data()},
                            workload.options.with_scheduler().with_wait_policy(perch::WaitPolicy::Spin)),
      lengths);

  std::vector<std::uint32_t> ends = lengths;
  for (std::uint32_t task = width; task < tasks; ++task)
    ends[task] +=
        std::max({ends[beside(task - width, 0)], ends[task - width], ends[beside(task - width, 2)]});
  figures["critical_path"] = std::ranges::max(ends) / 1000.0 / levels;
  return figures;
}

const bool registered = bench::add_row("fork_join", "us", bench::at_most(1.75), fork_join) &&
                        bench::add_row("task_graph", "us", bench::at_most(0.75), task_graph);

}  // namespace
