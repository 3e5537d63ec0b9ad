// Cases for K2K at grid scope.
#include <functional>

#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

// Every block keeps its own log, so a message that some block misses or gets wrong makes the logs differ.
struct GridStage {
  // Each hop adds the number of threads in the grid to `value`. The grid's last thread fails the first hop
  // with these codes, unless they are zero, before and after it is forwarded.
  struct Job {
    perch::Address<Job, std::uint32_t> to;  // If this is unset, the kernel forwards to itself.
    std::uint32_t hops, value = 0, fails_before = 0, fails_after = 0;
  };
  // Every thread of the first two blocks tries to send.
  struct Stray {
    SeqAddress to;
  };
  using Long = std::array<std::uint32_t, 100>;
  using Accepts = perch::Messages<Job, Ask, std::uint32_t, SeqMessage, Stray, Long>;
  PERCH_TRAITS(perch::Scope::Grid, perch::Ordering::MessageOnly, perch::MaxSends{2}, perch::MaxBlockSize{64},
               perch::NoSends<std::uint32_t, SeqMessage, Long>{});

  struct Log {
    std::uint32_t asked, replies, messages, out_of_order;

    friend bool operator==(const Log&, const Log&) = default;
  };
  Log log{};

  PERCH_DEVICE std::uint32_t operator()(perch::Context<GridStage>& ctx, const Job& job) const {
    const std::uint32_t value = job.value + ctx.grid_reduce(1U, std::plus<>());
    const auto fail = [&](std::uint32_t code) {
      if (code != 0 && ctx.rank() + 1 == ctx.size()) ctx.fail(code);
    };
    fail(job.fails_before);
    if (job.hops == 0) return value;
    ctx.sync();
    const std::uint32_t reply =
        ctx.forward(job.to == decltype(job.to)() ? ctx.self<Job>() : job.to, {{}, job.hops - 1, value});
    ctx.sync();
    fail(job.fails_after);
    return reply;
  }
  PERCH_DEVICE void operator()(perch::Context<GridStage>& ctx, Ask ask) {
    if (ctx.is_leader()) {
      ctx.ask(ask.to, {0, ask.failure != 0 ? fail_with + ask.failure : log.asked});
      if (ask.count > 1) ctx.send(ctx.self<Ask>(), {ask.to, ask.count - 1, ask.failure});
    }
    if (ctx.thread_rank() == 0 && ask.failure == 0) ++log.asked;
  }
  PERCH_DEVICE void operator()(perch::Context<GridStage>& ctx, std::uint32_t reply) {
    if (ctx.thread_rank() == 0 && reply != log.replies++) ++log.out_of_order;
  }
  PERCH_DEVICE void operator()(perch::Context<GridStage>& ctx, SeqMessage message) {
    if (ctx.thread_rank() == 0 && message.seq != log.messages++) ++log.out_of_order;
  }
  // Returns how many threads of block 1 were refused, and have the same address for the kernel as block 0.
  PERCH_DEVICE std::uint32_t operator()(perch::Context<GridStage>& ctx, Stray stray) const {
    const bool sends = ctx.block_rank() == 1 || ctx.rank() == ctx.block_size() - 1;
    const Status status = sends ? ctx.send(stray.to, {}) : Status::Ok;
    const bool is_refused = status == Status::InvalidState && ctx.self<Job>() == ctx.self<Job>().block(0);
    return ctx.grid_reduce(is_refused ? 1U : 0U, std::plus<>());
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<GridStage>& ctx, const Long& words) const {
    return ctx.grid_reduce(ctx.thread_rank() == 0 ? BulkForwarder::checksum(words) : 0, std::plus<>());
  }
};

// Sums a span's checksum over its blocks, or has a warp other than the first send the span on.
struct GridSpans {
  using Span = BulkForwarder::Span;
  using Accepts = perch::Messages<Span>;
  PERCH_TRAITS(perch::Scope::Grid, perch::MaxSends{1}, perch::MaxBlockSize{128});
  perch::Address<Span, std::uint32_t> next{};
  std::uint32_t total = 0;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<GridSpans>& ctx, Span values) {
    if (ctx.block_rank() == 0 && ctx.warp_rank() + 1 == ctx.warp_count() && next != decltype(next)())
      ctx.warp_send(next, values);
    const std::uint32_t own = ctx.thread_rank() == 0 ? BulkForwarder::checksum(values) : 0;
    if (ctx.thread_rank() == 0) total += own;
    return ctx.grid_reduce(own, std::plus<>());
  }
};

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class GridK2k : public K2kFixture, public testing::WithParamInterface<StressCondition> {
 protected:
  // Returns a grid that broadcasts through device memory, and if it can be had, one that is a single cluster.
  [[nodiscard]] std::vector<LaunchOptions> grids(std::size_t threads = 5) const {
    std::vector all{GetParam().apply(LaunchOptions::multi_block(3, threads))};
    if (device.capabilities().clusters && !GetParam().one_at_a_time)
      all.push_back(all[0].with_cluster_size(3));
    return all;
  }
  [[nodiscard]] static LaunchOptions lone_block() { return GetParam().apply(k2k_options); }
  [[nodiscard]] static std::uint32_t threads_of(const LaunchOptions& options) {
    return static_cast<std::uint32_t>(options.grid_size * options.block_size);
  }
  static bool first_blocks(std::size_t from, std::size_t to) { return from == 0 && to == 0; }

  static void expect_logs(const perch::Kernel<GridStage>& kernel, GridStage::Log expected) {
    kernel.deactivate();
    for (const GridStage& state : kernel.read_states()) EXPECT_EQ(state.log, expected);
  }
};
INSTANTIATE_TEST_SUITE_P(Stress, GridK2k, testing::ValuesIn(stress_conditions),
                         testing::PrintToStringParamName());

CASE_P(GridK2k, AJobOnTheWholeGridIsAChainOfMessages, "K2K-26 K2K-25 K2K-3") {
  for (const LaunchOptions& options : grids()) {
    const auto first = device.spawn("first", GridStage{}, options);
    const auto second = device.spawn("second", GridStage{}, options);
    const auto to = router.route<GridStage::Job, std::uint32_t>(first, second);
    const std::uint32_t hops = rounds(10, 3000);
    auto own = first.call_async(GridStage::Job{{}, hops});
    auto passed_on = first.call_async(GridStage::Job{to, hops, 7});
    foreign_memory(64).reset();
    EXPECT_EQ(own.get_for(long_timeout).value(), (hops + 1) * threads_of(options));
    EXPECT_EQ(passed_on.get_for(long_timeout).value(), 7 + (hops + 1) * threads_of(options));
    EXPECT_EQ(first.call_for(GridStage::Job{to.block(1), 1}, long_timeout).status(), Status::NoRoute);
    router.wait_idle({first, second}, long_timeout);
    EXPECT_EQ(std::pair(first.metrics().k2k_handled, second.metrics().k2k_handled),
              std::pair(std::uint64_t{hops}, std::uint64_t{hops}));
  }
}

CASE_P(GridK2k, EveryBlockHandlesMessagesTopicsAndReplies, "K2K-25 K2K-26 K2K-5") {
  const std::uint32_t count = rounds(12, 1000);
  for (const LaunchOptions& options : grids()) {
    const auto grid = device.spawn("grid", GridStage{}, options.with_inbox_capacity(4));
    const auto source = device.spawn("source", Source{}, lone_block());
    const auto sink = device.spawn("sink", Sink{}, lone_block());
    const perch::Topic<SeqMessage> topic(device);
    topic.add_publisher(source);
    topic.subscribe(grid);
    const auto requests = router.route<SeqMessage, std::uint32_t>(grid, sink, first_blocks).block(0);
    source.send_to(0, Emit{topic.address(), count});
    grid.send(Ask{requests, count});
    router.wait_idle({source, grid, sink}, long_timeout);
    source.send_to(0, Emit{router.route<SeqMessage>(source, grid), count});
    grid.send(Ask{requests, 2, 9});
    router.wait_idle({source, grid, sink}, long_timeout);
    EXPECT_EQ(grid.metrics().failed, 2U);
    expect_logs(grid, {count, count, 2 * count, 0});
  }
}

CASE_P(GridK2k, LongValuesAndSpansReachEveryBlockWhole, "K2K-25") {
  for (const LaunchOptions& options : grids()) {
    const auto grid = device.spawn("grid", GridStage{}, options);
    BulkForwarder state;
    state.array32_target = router.address<GridStage::Long, std::uint32_t>(grid);
    const auto sender = device.spawn("sender", state, lone_block());
    router.route(sender, grid);
    for (std::uint32_t first = 0; first < 3; ++first) {
      GridStage::Long words{};
      std::iota(words.begin(), words.end(), first);
      EXPECT_EQ(sender.block(0).call(words), static_cast<std::uint32_t>(options.grid_size) * checksum(words));
    }
  }
  // The first of these sizes travels in a packet, and the second in a payload slot.
  for (const std::size_t longest : {101U, 3000U}) {
    const LaunchOptions options = grids(70).back().with_max_message_size(2 * longest);
    const auto last = device.spawn("last", GridSpans{}, options);
    const auto first =
        device.spawn("first", GridSpans{router.address<GridSpans::Span, std::uint32_t>(last)}, options);
    router.route(first, last);
    std::uint32_t total = 0;
    for (const std::size_t length : {longest, std::size_t{0}, std::size_t{1}, longest - 3}) {
      const auto values = iota_vector<std::uint16_t>(length, 5);
      EXPECT_EQ(first.call(values), static_cast<std::uint32_t>(options.grid_size) * checksum(values));
      total += checksum(values);
    }
    router.wait_idle({first, last}, long_timeout);
    last.deactivate();
    for (const GridSpans& state : last.read_states()) EXPECT_EQ(state.total, total) << longest;
  }
}

CASE_P(GridK2k, AnyBlockCanFailAMessageThatIsForwarded, "K2K-26 K2K-23") {
  for (const LaunchOptions& options : grids()) {
    const auto grid = device.spawn("grid", GridStage{}, options);
    std::uint64_t failed = 0;
    for (const GridStage::Job job : {GridStage::Job{{}, 1, 0, 11, 0},
                                     {{}, 1, 0, 0, 22},
                                     {{}, 1},
                                     {{}, 0, 0, 33, 0},
                                     {{}, 1, 0, 44, 55}}) {
      const perch::Result<std::uint32_t> result = grid.call_for(job, long_timeout);
      const std::uint32_t code = std::max(job.fails_before, job.fails_after);
      if (job.fails_before != 0)
        EXPECT_EQ(std::pair(result.status(), result.handler_code()), std::pair(Status::HandlerFailed, code));
      else
        EXPECT_EQ(result.value(), 2 * threads_of(options));
      router.wait_idle({grid}, long_timeout);
      EXPECT_EQ(grid.metrics().failed, failed += code != 0 ? 1 : 0);
      EXPECT_TRUE(code == 0 || grid.metrics().last_handler_code == code);
    }
  }
}

CASE_P(GridK2k, ASendFromAnotherBlockIsRefusedAndCounted, "K2K-26") {
  for (const LaunchOptions& options : grids()) {
    const auto grid = device.spawn("grid", GridStage{}, options);
    const auto sink = device.spawn("sink", Sink{}, lone_block());
    const SeqAddress to = router.route<SeqMessage>(grid, sink, first_blocks).block(0);
    for (int call = 0; call < 2; ++call) EXPECT_EQ(grid.call(GridStage::Stray{to}), options.block_size);
    router.wait_idle({grid, sink}, long_timeout);
    EXPECT_EQ(std::pair(grid.metrics().k2k_refused, sink.metrics().k2k_handled),
              std::pair(std::uint64_t{2 * options.block_size}, std::uint64_t{2}));
  }
}

CASE_P(GridK2k, TerminationHandsBackMessagesAndEndsAChain, "K2K-25 K2K-11 K2K-18") {
  const auto grid = device.spawn("grid", GridStage{}, grids().back().without_auto_activate());
  const auto source = device.spawn("source", Source{}, lone_block());
  source.send_to(0, Emit{router.route<SeqMessage>(source, grid), 5});
  router.wait_idle({source}, long_timeout);
  EXPECT_EQ(grid.terminate(perch::Stop::Now).size(), 5U);

  const auto endless = device.spawn("endless", GridStage{}, grids().back());
  auto chain = endless.call_async(GridStage::Job{{}, ~0U});
  ASSERT_TRUE(eventually([&] { return endless.metrics().k2k_handled > 2; }));
  endless.terminate();
  EXPECT_EQ(chain.get_for(long_timeout).status(), Status::Terminated);
}

}  // namespace
}  // namespace conformance
