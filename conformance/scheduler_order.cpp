// Cases for the order in which a block runs its items, and for the memory that priority levels share.
#include <map>

#include "scheduler_support.hpp"

namespace conformance {
namespace {

using perch::WorkOrder;
using Node = perch::WorkItem<std::uint32_t>;

// No two nodes have the same key. The keys have both signs, and span more than any integer type.
constexpr double key_of_node(std::uint32_t node) {
  const double scattered = static_cast<std::int32_t>(node * 2'654'435'761U);
  return scattered * scattered * scattered;
}
constexpr std::uint8_t priority_of_node(std::uint32_t node) {
  return static_cast<std::uint8_t>(node * 2'654'435'761U >> 28U);
}

// Appends each node to a log. Node n spawns those of 3n + 1 to 3n + 3 that are below `nodes`.
template <perch::Scope GroupScope, WorkOrder Order>
struct OrderLog {
  using Accepts = perch::Messages<Node>;
  PERCH_TRAITS(GroupScope, perch::MaxSpawns{3}, Order);
  std::uint32_t* log;
  std::uint32_t* length;
  std::uint32_t nodes;
  bool has_priorities;

  PERCH_DEVICE static double key_of(std::uint32_t node) { return key_of_node(node); }

  PERCH_DEVICE void operator()(perch::Context<OrderLog>& ctx, const Node& item) const {
    if (!ctx.is_leader()) return;
    const std::uint32_t node = item.payload + item.index;
    log[perch::AtomicRef(*length).fetch_add(1)] = node;
    for (std::uint32_t child = 3 * node + 1; child <= 3 * node + 3 && child < nodes; ++child)
      ctx.spawn({.payload = child, .priority = has_priorities ? priority_of_node(child) : std::uint8_t{0}});
  }
};
using OldestFirst = OrderLog<perch::Scope::Warp, WorkOrder::OldestFirst>;
using ByKey = OrderLog<perch::Scope::Warp, WorkOrder::LowestKeyFirst>;
using ByKeyInThreads = OrderLog<perch::Scope::Thread, WorkOrder::LowestKeyFirst>;

class SchedulerOrder : public SchedulerFixture {
 protected:
  static constexpr std::uint32_t most_nodes = 9000;
  std::uint32_t nodes = rounds(160, most_nodes);
  perch::CoherentBuffer<std::uint32_t> log{device, std::size_t{2} * most_nodes};
  perch::DeviceBuffer<std::uint32_t> length{device, 1};
  const SchedulerWarpConfig small_queue = SchedulerWarpConfig().with_work_queue_capacity(16);

  template <class Handler>
  perch::Kernel<Handler> spawn_log(const LaunchOptions& options, bool has_priorities = false) {
    length = perch::DeviceBuffer<std::uint32_t>(device, 1);
    return device.spawn("log", Handler{log.data(), length.data(), nodes, has_priorities}, options);
  }
  template <class Handler>
  std::vector<std::uint32_t> order_of(const LaunchOptions& options, bool has_priorities = false) {
    const auto kernel = spawn_log<Handler>(options, has_priorities);
    kernel.send(Node{0});
    kernel.wait_idle(long_timeout);
    return {log.data(), log.data() + total(kernel, &WorkMetrics::run)};
  }

  // Returns the order of a search that always takes the lowest rank, and of equal ranks the oldest.
  [[nodiscard]] std::vector<std::uint32_t> search_by(double (*rank_of)(std::uint32_t)) const {
    std::vector<std::uint32_t> order;
    for (std::multimap<double, std::uint32_t> waiting{{0, 0}}; !waiting.empty();) {
      const std::uint32_t node = order.emplace_back(waiting.extract(waiting.begin()).mapped());
      for (std::uint32_t child = 3 * node + 1; child <= 3 * node + 3 && child < nodes; ++child)
        waiting.emplace(rank_of(child), child);
    }
    return order;
  }
  [[nodiscard]] std::vector<std::uint32_t> all_nodes() const {
    return search_by([](std::uint32_t) { return 0.0; });
  }
};

CASE_F(SchedulerOrder, OldestFirstHoldsWithinEachLevelAndThroughThePool, "SCH-14 SCH-4") {
  EXPECT_EQ(order_of<OldestFirst>(scheduled(1, 1, small_queue)), all_nodes());
  SchedulerWarpConfig levels = small_queue;
  levels.scheduler.priority_levels = 16;
  EXPECT_EQ(order_of<OldestFirst>(scheduled(1, 1, levels).with_lease(200us), true),
            search_by([](std::uint32_t node) { return -1.0 * priority_of_node(node); }));
}

// Two thirds of the nodes wait at once, all at one level.
CASE_F(SchedulerOrder, OneLevelCanFillThePoolOfAllSixteen, "SCH-16 SCH-7") {
  nodes = rounds(330, most_nodes);
  SchedulerWarpConfig levels = small_queue.with_pool_capacity(2 * nodes / 3);
  levels.scheduler.priority_levels = 16;
  const auto kernel = spawn_log<OldestFirst>(scheduled(1, 1, levels));
  // The second search reuses the pages of the first.
  for (int search = 0; search < 2; ++search) {
    kernel.send(Node{0});
    kernel.wait_idle(long_timeout);
  }
  EXPECT_EQ(std::vector(log.data() + nodes, log.data() + std::size_t{2} * nodes), all_nodes());
}

CASE_F(SchedulerOrder, LevelsThatExhaustThePoolAreHandedBackWithTheirPriorities, "SCH-16 SCH-7") {
  nodes = most_nodes;
  SchedulerWarpConfig levels = small_queue.with_pool_capacity(20);
  levels.scheduler.priority_levels = 16;
  const auto kernel = spawn_log<OldestFirst>(scheduled(1, 1, levels), true);
  kernel.send(Node{0});
  EXPECT_TRUE(
      refuses(Status::PoolExhausted, {"pool_capacity of 20"}, [&] { kernel.wait_idle(long_timeout); }));
  const auto left = kernel.terminate();
  std::vector<std::uint32_t> found(log.data(), log.data() + total(kernel, &WorkMetrics::run));
  std::vector<std::uint32_t> spawned{0};
  for (const std::uint32_t node : found) {
    for (std::uint32_t child = 3 * node + 1; child <= 3 * node + 3 && child < nodes; ++child)
      spawned.push_back(child);
  }
  for (const auto& each : left) {
    EXPECT_EQ(each.message.priority, priority_of_node(each.message.payload));
    found.push_back(each.message.payload);
  }
  std::ranges::sort(found);
  std::ranges::sort(spawned);
  EXPECT_EQ(found, spawned);
}

// With one level this kernel has warp caches, for which there is no room beside its own shared memory.
CASE_F(SchedulerOrder, LevelsTakeNoMoreSharedMemoryThanAnEqualRingForEach, "SCH-16") {
  constexpr std::size_t entry_bytes = 32;
  constexpr std::size_t other_bytes = 20'000;  // This is mostly for K2K.
  const std::size_t spare = device.limits().max_shared_memory_per_block - 768 * entry_bytes - other_bytes;
  const LaunchOptions options = scheduled(1, 3).with_max_peers(64).with_shared_memory(spare);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"lower work_queue_capacity"},
                      [&] { return spawn_counter(0, options); }));
  const auto kernel = spawn_counter(nodes, options.with_scheduler(SchedulerConfig{.priority_levels = 3}));
  kernel.send(Item{{.node = 0}});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(executions(nodes), std::vector(nodes, 1U));
}

// A node's first child has the priority `node % 4`, and the others have none. Thread scope has warp caches.
CASE_F(SchedulerOrder, SpawnedItemsKeepTheirPrioritiesBesideAWarpCache, "SCH-4 SCH-16") {
  const std::uint32_t count = rounds(1500, 60'000);
  const auto kernel = spawn_counter(
      count, scheduled(2, 2, SchedulerWarpConfig({.priority_levels = 16}).with_work_queue_capacity(64)));
  kernel.send(Item{{.node = 0}});
  kernel.wait_idle(long_timeout);
  ASSERT_EQ(executions(count), std::vector(count, 1U));
  for (std::uint32_t node = 1; node < count; ++node)
    ASSERT_EQ(traces[node].priority, node % 4 == 1 ? node / 4 % 4 : 0) << node;
}

CASE_F(SchedulerOrder, TheLowestKeyRunsFirstWhereverItIsStored, "SCH-15") {
  nodes = rounds(600, most_nodes);  // Each heap gets several levels.
  EXPECT_EQ(order_of<ByKey>(scheduled(1, 1, small_queue).with_lease(200us)), search_by(key_of_node));
}

// A warp takes a batch at a time, so an item can be overtaken by the rest of one batch and by part of the
// next.
CASE_F(SchedulerOrder, EachBatchOfAWarpHasTheLowestKey, "SCH-15") {
  const std::vector<std::uint32_t> order = order_of<ByKeyInThreads>(scheduled(1, 1, small_queue));
  ASSERT_EQ(order.size(), nodes);
  std::map<double, std::uint32_t> waiting{{key_of_node(0), 0}};
  for (auto at = order.begin(); at != order.end(); ++at) {
    const auto end = at + std::min<std::ptrdiff_t>(std::ptrdiff_t{2} * warp, order.end() - at);
    ASSERT_TRUE(std::any_of(at, end,
                            [&](std::uint32_t node) { return key_of_node(node) <= waiting.begin()->first; }));
    ASSERT_EQ(waiting.erase(key_of_node(*at)), 1U);
    for (std::uint32_t child = 3 * *at + 1; child <= 3 * *at + 3 && child < nodes; ++child)
      waiting.emplace(key_of_node(child), child);
  }
}

CASE_F(SchedulerOrder, ItemsAndRangesWithKeysRunOnceUnderEveryStrategy, "SCH-15 SCH-1 SCH-6") {
  std::vector<std::uint32_t> expected(std::size_t{2} * nodes);
  std::iota(expected.begin(), expected.end(), 0U);
  for (const SchedulingStrategy strategy : all_strategies) {
    const SchedulerWarpConfig config({.strategy = strategy, .share_threshold = 3});
    const auto kernel =
        spawn_log<ByKeyInThreads>(scheduled(3, 2, config.with_work_queue_capacity(16)).with_lease(200us));
    kernel.send_to(0, Node{.payload = nodes, .count = nodes});
    kernel.send_to(0, Node{0});
    kernel.wait_idle(long_timeout);
    ASSERT_EQ(total(kernel, &WorkMetrics::run), expected.size()) << strategy;
    std::vector<std::uint32_t> found(log.data(), log.data() + expected.size());
    std::ranges::sort(found);
    EXPECT_EQ(found, expected) << strategy;
  }
}

CASE_F(SchedulerOrder, KeysRefusePriorityLevels, "SCH-15 SCH-10") {
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"'log'", "priority_levels is 2", "LowestKeyFirst"}, [&] {
    return spawn_log<ByKey>(scheduled(1, 1, SchedulerConfig{.priority_levels = 2}));
  }));
}

}  // namespace
}  // namespace conformance
