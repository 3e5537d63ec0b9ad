// Cases for the scheduler. Every work item runs exactly once, wherever it comes from and however it moves
// between blocks.
#include <optional>

#include "scheduler_support.hpp"

namespace conformance {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class Strategies : public SchedulerFixture, public testing::WithParamInterface<SchedulingStrategy> {};
INSTANTIATE_TEST_SUITE_P(Each, Strategies, testing::ValuesIn(all_strategies),
                         testing::PrintToStringParamName());

CASE_P(Strategies, EachItemRunsOnceUnderAnyLeaseAndMode, "SCH-1 SCH-2") {
  const std::uint32_t nodes = rounds(1500, 60'000);
  const SchedulerConfig config{.strategy = GetParam(),
                               .share_threshold = 3,
                               .priority_levels = GetParam() == SchedulingStrategy::Priority ? 3U : 1U};
  const LaunchOptions baseline =
      scheduled(rounds(3, 40), 2, SchedulerWarpConfig(config).with_work_queue_capacity(16));
  for (const LaunchOptions& options :
       {baseline, baseline.with_lease(1ns), baseline.with_mode(KernelMode::EventDriven)}) {
    const auto kernel = spawn_counter(nodes, options);
    for (std::uint32_t iteration = 1; iteration <= 2; ++iteration) {
      kernel.send(Item{{.node = 0}});
      kernel.wait_idle(long_timeout);
      // The traces are in coherent memory, so this also checks that wait_idle makes the handlers' stores
      // visible.
      ASSERT_EQ(executions(nodes), std::vector(nodes, iteration)) << options;
      EXPECT_EQ(total(kernel, &WorkMetrics::run), iteration * nodes);
    }
  }
}

CASE_P(Strategies, WorkThatStartsInOneBlockSpreadsUnlessStatic, "SCH-3 SCH-11") {
  const auto kernel =
      spawn_counter(0, scheduled(4, 1, SchedulerConfig{.strategy = GetParam(), .share_threshold = 8}));
  const auto blocks_with_work = [&] {
    return std::ranges::count_if(kernel.work_metrics(),
                                 [](const WorkMetrics& block) { return block.run > 0; });
  };
  EXPECT_TRUE(eventually([&] {
    kernel.send_to(2, Item{.payload = {.microseconds = 200}, .count = 2000});
    kernel.wait_idle(long_timeout);
    return blocks_with_work() == (GetParam() == SchedulingStrategy::Static ? 1 : 4);
  }));
  const SchedulingStrategy strategy = GetParam();
  const bool is_stolen = total(kernel, &WorkMetrics::stolen) > 0;
  const bool is_shared = total(kernel, &WorkMetrics::shared) > 0;
  EXPECT_EQ(is_stolen, strategy == SchedulingStrategy::WorkStealing ||
                           strategy == SchedulingStrategy::Priority ||
                           strategy == SchedulingStrategy::Hybrid);
  if (strategy != SchedulingStrategy::Hybrid) {
    EXPECT_EQ(is_shared,
              strategy == SchedulingStrategy::RoundRobin || strategy == SchedulingStrategy::WorkSharing);
  }
}

class Scheduler : public SchedulerFixture {};

CASE_F(Scheduler, QueuedItemsSurviveDeactivationAndCanBeHandedBack, "SCH-5") {
  const std::uint32_t nodes = rounds(3000, 60'000);
  const LaunchOptions options =
      scheduled(3, 1, SchedulerWarpConfig({.priority_levels = 2}).with_work_queue_capacity(8))
          .with_lease(1ns);
  std::optional kernel = spawn_counter(nodes, options.without_auto_activate());
  kernel->send(Item{{.node = 0, .microseconds = 50}});
  EXPECT_TRUE(refuses(Status::Timeout, {"'counter'", "wait_idle"}, [&] { kernel->wait_idle(1ms); }));
  for (std::uint64_t before = 0; before < nodes / 20; before = total(*kernel, &WorkMetrics::run)) {
    kernel->activate();
    std::this_thread::sleep_for(200us);
    kernel->deactivate();
  }
  const auto left = kernel->terminate(perch::Stop::Now);
  kernel = spawn_counter(nodes, options, false);
  for (const auto& each : left) kernel->send(each.message);
  EXPECT_TRUE(kernel->terminate().empty());
  EXPECT_EQ(executions(nodes), std::vector(nodes, 1U));
}

// Each block's only free queue entry is taken, so what the other block passes to it has to wait in its
// transfer slot.
CASE_F(Scheduler, ItemsBetweenBlocksAreHandedBack, "SCH-5") {
  const auto small_queues =
      SchedulerWarpConfig({SchedulingStrategy::RoundRobin}).with_work_queue_capacity(2).with_pool_capacity(0);
  const auto kernel = spawn_counter(0, scheduled(2, 1, small_queues).without_auto_activate());
  constexpr std::uint32_t count = 1U << 30U;
  for (std::size_t block = 0; block < 2; ++block)
    kernel.send_to(block,
                   Item{.payload = {.node = NodeCounter::max_nodes, .microseconds = 100}, .count = count});
  kernel.activate();
  EXPECT_TRUE(eventually([&] { return total(kernel, &WorkMetrics::shared) > 0; }));
  std::uint64_t left = 0;
  for (const auto& each : kernel.terminate(perch::Stop::Now)) left += each.message.count;
  EXPECT_EQ(left + total(kernel, &WorkMetrics::run), std::uint64_t{2} * count);
}

// A block that passes on its only item is idle at once, and the long poll interval makes the receiver slow to
// notice the item.
CASE_F(Scheduler, AnItemBetweenBlocksIsStillWork, "SCH-2") {
  const auto kernel = spawn_counter(
      0, scheduled(2, 1,
                   SchedulerWarpConfig({SchedulingStrategy::RoundRobin}).with_poll_interval_ns(1'000'000)));
  for (std::uint32_t node = 0; node < 60; ++node) {
    kernel.send_to(0, Item{{node}});
    kernel.wait_idle(long_timeout);
    ASSERT_EQ(traces[node].executions, 1U) << node;
  }
  // The worker may get the lock first and take a lone item itself, but it cannot take all of a long range.
  for (std::uint32_t iteration = 1; iteration <= 30; ++iteration) {
    kernel.send_to(0, Item{.payload = {.node = 100}, .count = 2 * warp});
    kernel.wait_idle(long_timeout);
    for (std::uint32_t node = 100; node < 100 + 2 * warp; ++node)
      ASSERT_EQ(traces[node].executions, iteration) << node;
  }
}

CASE_F(Scheduler, ALongRangeIsOneEntryAndEachOfItsIndicesRuns, "SCH-6") {
  const std::uint32_t count = rounds(2000, 60'000);
  const auto kernel = spawn_counter(
      0, scheduled(2, 2, SchedulerWarpConfig().with_work_queue_capacity(4).with_pool_capacity(256)));
  kernel.send(Item{.payload = {.node = 7, .fan_out = count}});
  kernel.send(Item{.payload = {.node = 1}, .count = 0});
  kernel.wait_idle(long_timeout);
  std::vector<std::uint32_t> expected(8 + count, 1);
  std::fill_n(expected.begin(), 7, 0);
  EXPECT_EQ(executions(8 + count), expected);
}

CASE_F(Scheduler, AnExhaustedPoolFailsTheKernelByNameAndHandsTheWorkBack, "SCH-7") {
  const std::uint32_t nodes = 60'000;
  const auto small_queues = SchedulerWarpConfig().with_work_queue_capacity(4).with_pool_capacity(10);
  std::optional kernel = spawn_counter(nodes, scheduled(2, 2, small_queues));
  kernel->send(Item{{.node = 0}});
  EXPECT_TRUE(refuses(Status::PoolExhausted, {"'counter'", "work_queue_capacity of 4", "pool_capacity of 10"},
                      [&] { kernel->wait_idle(long_timeout); }));
  EXPECT_EQ(kernel->state(), KernelState::Failed);
  EXPECT_EQ(kernel->try_send(Item{}), Status::PoolExhausted);
  const auto left = kernel->terminate();
  EXPECT_GT(left.size(), 14U);
  const std::size_t small_bytes = kernel->metrics().work_bytes;
  kernel =
      device.spawn("counter", kernel->read_states(), scheduled(2, 2, small_queues.with_pool_capacity(nodes)));
  EXPECT_GT(kernel->metrics().work_bytes, small_bytes + nodes * sizeof(Job));
  for (const auto& each : left) {
    EXPECT_FALSE(each.in_doubt);
    kernel->send_to(each.block, each.message);
  }
  kernel->wait_idle(long_timeout);
  EXPECT_EQ(executions(nodes), std::vector(nodes, 1U));
}

CASE_P(Strategies, ASlowBlockIsNotGivenMoreThanItCanHold, "SCH-7") {
  const std::uint32_t count = rounds(1000, 20'000);
  const auto small_queues = SchedulerWarpConfig({.strategy = GetParam(), .share_threshold = 0})
                                .with_work_queue_capacity(8)
                                .with_pool_capacity(0);
  const auto kernel = spawn_counter(0, scheduled(2, 1, small_queues).with_lease(1s));
  kernel.block(1).call(Item{{.node = NodeCounter::max_nodes, .microseconds = 100'000}});
  for (std::uint32_t node = 0; node < count; ++node) kernel.send_to(0, Item{{node}});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(executions(count), std::vector(count, 1U));
}

CASE_F(Scheduler, AnUrgentItemIsAcceptedDespiteAFullDequeAndALongRange, "SCH-4") {
  const auto small_queues =
      SchedulerWarpConfig({.priority_levels = 2}).with_work_queue_capacity(8).with_pool_capacity(0);
  const auto kernel = spawn_counter(0, scheduled(1, 1, small_queues));
  const Item endless{.payload = {.microseconds = 100}, .index = NodeCounter::max_nodes, .count = 1U << 31U};
  for (const Item& item : {endless, endless, Item{.payload = {}, .priority = 1}})
    ASSERT_EQ(kernel.call_for(item, long_timeout).status(), Status::Ok);
  EXPECT_EQ(kernel.call_for(endless, 20ms).status(), Status::Timeout);
  // A slow machine must stay active for longer to reach the item.
  std::chrono::microseconds active_time = 0us;
  EXPECT_TRUE(eventually([&] {
    kernel.activate();
    std::this_thread::sleep_for(active_time += 200us);
    kernel.deactivate();
    return traces[0].executions == 1;
  }));
  EXPECT_EQ(kernel.terminate(perch::Stop::Now).size(), 3U);
}

CASE_F(Scheduler, TheHostIsHeldBackAndNeverExhaustsThePool, "SCH-7") {
  const std::uint32_t count = rounds(300, 20'000);
  const auto kernel = spawn_counter(
      0, scheduled(1, 1, SchedulerWarpConfig().with_work_queue_capacity(2).with_pool_capacity(0))
             .with_queue_capacity(7));
  for (std::uint32_t node = 0; node < count; ++node)
    node % 3 == 0 ? kernel.call(Item{{node}}) : kernel.send(Item{{node}});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(executions(count), std::vector(count, 1U));
  EXPECT_EQ(kernel.metrics().handled, count);
}

// Each item spawns one successor, so the amount of queued work never grows. The traits are members, so
// `spawn` returns exactly a Status. An item whose index is not zero makes a spawn too many, with a count of
// `index - 1`.
struct SpawnChain {
  using Accepts = perch::Messages<perch::WorkItem<std::uint32_t>>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_spawns = 1;

  PERCH_DEVICE void operator()(perch::Context<SpawnChain>& ctx, perch::WorkItem<std::uint32_t> item) const {
    if (item.payload > 0) ctx.spawn({.payload = item.payload - 1});
    const auto spawn_another = [&] {
      if (item.index == 0) return Status::TooManySends;
      return ctx.spawn({.payload = 0, .count = item.index - 1});
    };
    if (std::max(Status::Ok, spawn_another()) != Status::TooManySends) ctx.fail(1);
  }
};

CASE_F(Scheduler, WorkThatDoesNotGrowFitsAtTheEndOfALease, "SCH-7") {
  const std::uint32_t count = 8 * warp;
  const std::uint32_t iterations = rounds(20, 2000);
  const auto small_queues = SchedulerWarpConfig().with_work_queue_capacity(16).with_pool_capacity(0);
  const auto kernel = device.spawn("chain", SpawnChain{}, scheduled(1, 3, small_queues).with_lease(200us));
  kernel.send_batch(std::vector(count, perch::WorkItem{iterations - 1}));
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(total(kernel, &WorkMetrics::run), count * iterations);
}

CASE_F(Scheduler, WithoutTraitsRefusedSpawnsArePrintedOnceAndFailNoWait, "SCH-12") {
  const auto said_by = [](const auto& action) {
    testing::internal::CaptureStderr();
    EXPECT_NO_THROW(action());
    return testing::internal::GetCapturedStderr();
  };
  for (const bool waits : {true, false}) {
    const auto kernel = device.spawn("chain", SpawnChain{}, scheduled(1, 1));
    const auto wait = [&] { kernel.wait_idle(long_timeout); };
    const auto end = [&] { kernel.terminate(); };
    // The range that is refused here is empty.
    kernel.send(perch::WorkItem{1U, 1});
    EXPECT_EQ(said_by(wait), "");

    kernel.send(perch::WorkItem{1U, 2});
    const std::string report = waits ? said_by(wait) : said_by(end);
    for (const char* const words :
         {"'chain' may have dropped work: 2 spawn(s)", "unless the handler ran it itself", "PERCH_TRAITS"})
      EXPECT_NE(report.find(words), std::string::npos) << report;
    if (waits) kernel.send(perch::WorkItem{1U, 2});
    EXPECT_EQ(said_by(wait), "");
    EXPECT_EQ(said_by(end), "");
    EXPECT_EQ(kernel.metrics().spawns_refused, waits ? 3U : 2U);
    EXPECT_EQ(kernel.metrics().failed, 0U);
  }
}

// Forwards each item to a scheduled kernel.
struct ItemForwarder {
  using Accepts = perch::Messages<Item>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_sends = 1;
  perch::Address<Item> target;

  PERCH_DEVICE void operator()(perch::Context<ItemForwarder>& ctx, const Item& item) const {
    return ctx.forward(target, item);
  }
};

CASE_F(Scheduler, ItemsComeFromKernelsToo, "SCH-8 SCH-2") {
  const std::uint32_t count = rounds(200, 10'000);
  const perch::Router router(device);
  for (const KernelMode mode : {KernelMode::Persistent, KernelMode::EventDriven}) {
    const auto kernel = spawn_counter(0, scheduled(2, 1).with_mode(mode).with_inbox_capacity(4));
    const auto forwarder = device.spawn("forwarder", ItemForwarder{router.address<Item>("counter")},
                                        LaunchOptions::multi_block(rounds(2, 20), 4));
    router.route<Item>("forwarder", "counter");
    for (std::uint32_t node = 0; node < 3 * count; node += 3) {
      const Item item{.payload = {.node = node, .fan_out = 2}};
      node % 4 == 0 ? kernel.send(item) : node % 4 == 1 ? forwarder.call(item) : forwarder.send(item);
    }
    router.wait_idle({"forwarder", "counter"}, long_timeout);
    EXPECT_EQ(executions(3 * count), std::vector(std::size_t{3} * count, 1U));
    EXPECT_EQ(kernel.metrics().k2k_handled + kernel.metrics().handled, count);
  }
}

CASE_F(Scheduler, ASpawnTooManyIsRefusedAndAFailureIsCounted, "SCH-8 SCH-13") {
  const auto kernel = spawn_counter(0, scheduled(1, 1));
  kernel.send(Item{.payload = {.spawns_too_many = true}, .count = 3});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(kernel.metrics().failed, 3U);
  EXPECT_EQ(kernel.metrics().last_handler_code, static_cast<std::uint32_t>(Status::TooManySends));
}

CASE_F(Scheduler, ARefusedSpawnIsCountedAndFailsWaitIdleUnlessItsStatusIsRead, "SCH-12") {
  const auto kernel = spawn_counter(0, scheduled(2, 1).with_lease(200us));
  kernel.send_to(0, Item{.payload = {.node = 0, .runs_refused = true}});
  kernel.send_to(1, Item{.payload = {.node = 7, .runs_refused = true}});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(executions(14), std::vector(14, 1U));
  EXPECT_EQ(kernel.metrics().spawns_refused, 8U);

  kernel.send_to(1, Item{.payload = {.node = 14, .runs_refused = true, .ignores_a_status = true}});
  const std::initializer_list<std::string_view> words{"'counter' has dropped work", "12 spawn(s)",
                                                      "MaxSpawns"};
  EXPECT_TRUE(refuses(Status::TooManySends, words, [&] { kernel.wait_idle(long_timeout); }));
  EXPECT_EQ(traces[14 + 3].executions, 0U);

  // The kernel goes on, but no later wait claims that all its work has run.
  kernel.send(Item{.payload = {.node = 21}});
  EXPECT_TRUE(refuses(Status::TooManySends, words,
                      [&] { perch::Router(device).wait_idle({"counter"}, long_timeout); }));
  EXPECT_EQ(traces[21].executions, 1U);
  EXPECT_EQ(kernel.metrics().failed, 0U);
}

CASE_F(Scheduler, DroppedWorkThatNoWaitReportedIsPrintedAtTheEnd, "SCH-12") {
  const auto kernel = spawn_counter(0, scheduled(1, 1));
  kernel.send(Item{.payload = {.runs_refused = true, .ignores_a_status = true}});
  testing::internal::CaptureStderr();
  kernel.terminate();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("'counter' has dropped work"), std::string::npos);
}

CASE_F(Scheduler, IdleTimeIsTheTimeWithNoWork, "SCH-11") {
  const auto kernel = spawn_counter(0, scheduled(2, 1, SchedulerConfig{SchedulingStrategy::Static}));
  kernel.send_to(0, Item{.payload = {.microseconds = 1000}, .count = 100 * warp});
  kernel.wait_idle(long_timeout);
  kernel.terminate();
  const std::vector<WorkMetrics> blocks = kernel.work_metrics();
  EXPECT_GT(blocks[1].idle_time, blocks[0].idle_time);
}

// For each item, the threads of the group exchange values through shared memory to check their barrier, and
// record which warps took part. The last thread spawns the next items. Every thread fails an item that has
// `fail_with` in its payload, each with a code of its own.
template <perch::Scope GroupScope>
struct GroupCheck {
  using Accepts = perch::Messages<perch::WorkItem<std::uint32_t>>;
  PERCH_TRAITS(GroupScope, perch::MaxSpawns{1});
  std::uint32_t* warps = nullptr;
  std::uint32_t items = 0;

  PERCH_DEVICE void operator()(perch::Context<GroupCheck>& ctx, perch::WorkItem<std::uint32_t> item) const
    requires(GroupScope == perch::Scope::Warp)
  {
    work(ctx, item.payload, ctx.warp_rank() * ctx.warp_size());
  }
  PERCH_DEVICE void operator()(perch::Context<GroupCheck>& ctx, perch::WorkItem<std::uint32_t> item)
    requires(GroupScope == perch::Scope::Block)
  {
    work(ctx, item.payload, 0);
    if (ctx.is_leader()) ++items;
  }

  PERCH_DEVICE void work(perch::Context<GroupCheck>& ctx, std::uint32_t left, std::uint32_t first) const {
    if (left >= fail_with) {
      ctx.fail(ctx.size() - 1 - (ctx.rank() + 5) % ctx.size());
      return ctx.fail(0);
    }
    const std::span<std::uint32_t> slots = ctx.template shared<std::uint32_t>().subspan(first, ctx.size());
    slots[ctx.rank()] = left + ctx.rank();
    ctx.sync();
    if (slots[(ctx.rank() + ctx.size() / 2) % ctx.size()] !=
        left + (ctx.rank() + ctx.size() / 2) % ctx.size())
      ctx.fail(1);
    if (ctx.lane() == 0) perch::AtomicRef(*warps).fetch_or(1U << ctx.warp_rank());
    if (ctx.rank() + 1 == ctx.size() && left > 0) ctx.spawn({.payload = left - 1, .count = 2});
  }
};

template <perch::Scope GroupScope>
void expect_worker_groups(const perch::Device& device) {
  const std::uint32_t height = rounds(5, 11);
  perch::Stream stream(device);
  for (std::uint32_t id = 0; id < 3; ++id) {
    perch::DeviceBuffer<std::uint32_t> warps(device, 1);
    const std::size_t threads = std::size_t{3} * device.info().warp_size;
    const auto kernel = device.spawn(
        "groups", GroupCheck<GroupScope>{warps.data()},
        LaunchOptions::multi_block(2, threads)
            .with_shared_memory(4 * threads)
            .with_lease(id == 1 ? 1ns : 5ms)
            .with_scheduler(SchedulerWarpConfig({.steal_threshold = 1}).with_scheduler_warp(id)));
    kernel.send(perch::WorkItem{height});
    kernel.terminate();
    EXPECT_EQ(total(kernel, &WorkMetrics::run), (2U << height) - 1);
    EXPECT_EQ(kernel.metrics().failed, 0U);
    const std::uint32_t warp_mask = download(warps, stream).front();
    EXPECT_EQ(warp_mask >> id & 1U, 0U);
    if (GroupScope == perch::Scope::Warp) continue;
    EXPECT_EQ(warp_mask, 7U - (1U << id));
    EXPECT_EQ(kernel.read_state(0).items, kernel.work_metrics()[0].run);
  }
}

CASE_F(Scheduler, AWarpHandlesAnItemWhicheverWarpSchedules, "SCH-9") {
  expect_worker_groups<perch::Scope::Warp>(device);
}
CASE_F(Scheduler, TheWorkersBarrierLeavesOutWhicheverWarpSchedules, "SCH-9") {
  expect_worker_groups<perch::Scope::Block>(device);
}

template <perch::Scope GroupScope>
void expect_one_failure_for_each_item(const LaunchOptions& options, std::uint32_t group_size) {
  const perch::Device device;
  perch::DeviceBuffer<std::uint32_t> warps(device, 1);
  const auto kernel = device.spawn("groups", GroupCheck<GroupScope>{warps.data()},
                                   options.with_shared_memory(4 * options.block_size));
  for (const std::uint32_t payload : {fail_with, 0U, fail_with, 0U})
    kernel.send(perch::WorkItem<std::uint32_t>{.payload = payload, .count = 3});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(kernel.metrics().failed, 6U);
  EXPECT_EQ(kernel.metrics().last_handler_code, group_size - 1);
}

CASE_F(Scheduler, AnItemThatManyThreadsFailCountsOnceWithTheGreatestCode, "SCH-13") {
  expect_one_failure_for_each_item<perch::Scope::Warp>(scheduled(1, 2), warp);
  expect_one_failure_for_each_item<perch::Scope::Block>(scheduled(1, 2), 2 * warp);
}

CASE_F(Scheduler, FreesGoOnBesideEndlessWork, "SCH-5 LEA-4") {
  const auto kernel = spawn_counter(0, scheduled(2, 1).with_lease(launches_block() ? 5ms : perch::forever));
  kernel.send(Item{.payload = {.microseconds = 100}, .count = ~0U});
  for (int free = 0; free < 5; ++free) {
    const std::uint64_t before = total(kernel, &WorkMetrics::run);
    EXPECT_TRUE(eventually([&] {
      static_cast<void>(perch::DeviceBuffer<int>(device, 1));
      device.flush_frees();
      return total(kernel, &WorkMetrics::run) > before;
    }));
  }
  std::uint64_t left = 0;
  for (const auto& each : kernel.terminate(perch::Stop::Now)) left += each.message.count;
  EXPECT_EQ(left + total(kernel, &WorkMetrics::run), ~0U);
}

}  // namespace
}  // namespace conformance
