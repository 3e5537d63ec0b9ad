// Cases for traced kernels.
#include <set>

#include "support.hpp"

namespace conformance {
namespace {

using perch::GapReason;

// The group's last thread takes this many ticks over the message.
struct Linger {
  std::uint64_t ticks;
  bool fails = false;
};

template <class Context>
PERCH_DEVICE std::uint32_t linger(Context& ctx, Linger message) {
  if (ctx.rank() != ctx.size() - 1) return 0;
  for (const std::uint64_t end = ctx.ticks() + message.ticks; ctx.ticks() < end;) ctx.sleep(10us);
  if (message.fails) ctx.fail(1);
  return 0;
}

template <perch::Scope Who>
struct TracedLingerer {
  using Accepts = perch::Messages<Linger>;
  PERCH_TRAITS(Who, perch::Tracing::On);

  PERCH_DEVICE std::uint32_t operator()(perch::Context<TracedLingerer>& ctx, Linger message) const {
    return linger(ctx, message);
  }
};

// It asks the kernel at `to`, and sends the answer on to itself as a float.
struct TracedAsker {
  struct Start {
    perch::Address<Linger, std::uint32_t> to;
  };
  using Accepts = perch::Messages<Linger, Start, std::uint32_t, float>;
  PERCH_TRAITS(perch::MaxSends{1}, perch::MaxBlockSize{256}, perch::Tracing::On);

  PERCH_DEVICE std::uint32_t operator()(perch::Context<TracedAsker>& ctx, Linger message) const {
    return linger(ctx, message);
  }
  PERCH_DEVICE void operator()(perch::Context<TracedAsker>& ctx, Start start) const {
    if (ctx.rank() == ctx.size() - 1) ctx.ask(start.to, {0});
  }
  PERCH_DEVICE void operator()(perch::Context<TracedAsker>& ctx, std::uint32_t /*answer*/) const {
    ctx.forward(ctx.self<float>(), 1.0F);
  }
  PERCH_DEVICE void operator()(perch::Context<TracedAsker>& /*ctx*/, float /*last*/) const {}
};

using WarpLingerer = TracedLingerer<perch::Scope::Warp>;

template <class Handler>
class TracedScopes : public testing::Test {};
using TracedHandlers = testing::Types<TracedLingerer<perch::Scope::Thread>, WarpLingerer, TracedAsker,
                                      TracedLingerer<perch::Scope::Grid>>;
TYPED_TEST_SUITE(TracedScopes, TracedHandlers, );

TYPED_CASE(TracedScopes, RecordEachMessageFromTheHost, "OBS-4 OBS-8") {
  constexpr bool is_grid = std::same_as<TypeParam, TracedLingerer<perch::Scope::Grid>>;
  const perch::Device device;
  const auto kernel =
      device.spawn("traced", TypeParam{}, small_options.with_grid_size(2).without_auto_activate());
  const perch::Port<TypeParam> port = kernel.block(is_grid ? 0 : 1);
  const perch::Trace::Time before = std::chrono::steady_clock::now();
  port.send_batch(std::array<Linger, 3>{});
  const perch::Trace::Time after = std::chrono::steady_clock::now();
  std::this_thread::sleep_for(20ms);
  kernel.activate();
  kernel.wait_idle();
  EXPECT_EQ(port.call_for(Linger{device.info().ticks_per_second / 500, true}, long_timeout).handler_code(),
            1U);
  kernel.terminate();

  const perch::Trace trace = device.trace();
  ASSERT_EQ(trace.kernels.size(), 1U);
  EXPECT_EQ(trace.kernels[0].name, "traced");
  ASSERT_EQ(trace.messages.size(), 4U);
  for (const perch::Trace::Message& message : trace.messages) {
    const bool is_last = &message == &trace.messages.back();
    EXPECT_TRUE(message.type.ends_with("::Linger")) << message.type;
    EXPECT_EQ(message.block, is_grid ? 0U : 1U);
    EXPECT_TRUE(message.is_from_host && !message.cause);
    EXPECT_EQ(message.has_failed, is_last);
    const perch::Trace::Time queued = message.queued.value_or(perch::Trace::Time());
    EXPECT_TRUE(queued <= message.started &&
                (is_last ? queued > after : queued >= before && queued <= after));
  }
  // These lower bounds hold however slow the machine is. The conversion of the clock gets half of each.
  const perch::TraceMetrics metrics = kernel.trace_metrics();
  EXPECT_EQ(metrics.waiting.count, 4U);
  EXPECT_GE(metrics.waiting.p50, 10ms);
  EXPECT_EQ(metrics.handling.count, 4U);
  EXPECT_GE(metrics.handling.p90, 1ms);
  EXPECT_EQ(metrics.handling.p99, metrics.handling.max);
  EXPECT_GE(trace.messages.back().finished - trace.messages.back().started, 1ms);
}

CASE(Tracing, EachHopNamesItsCause, "OBS-5") {
  constexpr std::size_t chains = 6;
  const perch::Device device;
  const LaunchOptions options = small_options.with_inbox_capacity(2);
  const auto asker = device.spawn("asker", TracedAsker{}, options);
  const auto replier = device.spawn("replier", TracedAsker{}, options.with_grid_size(2));
  const perch::Router router(device);
  const auto to = router.route<Linger, std::uint32_t>(asker, replier);
  for (std::size_t chain = 0; chain < chains; ++chain) asker.send(TracedAsker::Start{to});
  router.wait_idle({asker, replier});
  asker.deactivate();
  replier.deactivate();

  const perch::Trace trace = device.trace();
  ASSERT_EQ(trace.messages.size(), 4 * chains);
  std::set<std::size_t> visited;
  for (std::size_t last = 0; last < trace.messages.size(); ++last) {
    if (trace.messages[last].type != "float") continue;
    std::vector<std::size_t> kernels;
    for (std::optional<std::size_t> at = last; at; at = trace.messages[*at].cause) {
      const perch::Trace::Message& message = trace.messages.at(*at);
      ASSERT_TRUE(visited.insert(*at).second);
      kernels.push_back(message.kernel);
      EXPECT_EQ(message.is_from_host, !message.cause);
      EXPECT_TRUE(message.queued &&
                  (!message.cause || *message.queued >= trace.messages[*message.cause].started));
    }
    EXPECT_EQ(kernels, (std::vector<std::size_t>{0, 0, 1, 0}));
  }
  EXPECT_EQ(visited.size(), 4 * chains);
}

CASE(Tracing, EachGapHasItsReason, "OBS-6") {
  const perch::Device device;
  // Calls the kernel on both sides of `between`, until some gap has this reason.
  const auto causes = [&](GapReason reason, const LaunchOptions& options, const auto& between) {
    const auto kernel = device.spawn("traced", WarpLingerer{}, options);
    return eventually([&] {
      kernel.call(Linger{0});
      between(kernel);
      kernel.call(Linger{0});
      return std::ranges::count(device.trace().gaps, reason, &perch::Trace::Gap::reason) > 0;
    });
  };
  const LaunchOptions long_lease = small_options.with_lease(1h);
  const auto pause = [](const auto& /*kernel*/) { std::this_thread::sleep_for(5ms); };
  EXPECT_TRUE(causes(GapReason::LeaseEnded, small_options.with_lease(1ms), pause));
  // If launches block, an idle kernel leaves by itself, and the host does not know why.
  if (launches_block()) return;
  EXPECT_TRUE(causes(GapReason::Idle, long_lease.with_mode(KernelMode::EventDriven), pause));
  EXPECT_TRUE(causes(GapReason::Yielded, long_lease,
                     [&](const auto& /*kernel*/) { const perch::YieldGuard guard(device); }));
  EXPECT_TRUE(causes(GapReason::AskedToLeave, long_lease, [&](const auto& /*kernel*/) {
    static_cast<void>(perch::DeviceBuffer<int>(device, 1));
    device.flush_frees();
  }));

  const auto kernel = device.spawn("traced", WarpLingerer{}, long_lease);
  kernel.call(Linger{0});
  kernel.deactivate();
  std::this_thread::sleep_for(20ms);
  kernel.activate();
  kernel.call(Linger{0});
  kernel.terminate();
  const perch::Trace trace = device.trace();
  EXPECT_EQ(trace.gaps.size(), kernel.metrics().leases - 1);
  const auto gap = std::ranges::find(trace.gaps, GapReason::Deactivated, &perch::Trace::Gap::reason);
  ASSERT_NE(gap, trace.gaps.end());
  EXPECT_GE(gap->entered - gap->left, 10ms);
}

CASE(Tracing, TheRingKeepsTheNewestRecordsWhole, "OBS-7") {
  constexpr std::size_t capacity = 8;
  const perch::Device device;
  const auto kernel = device.spawn("traced", WarpLingerer{}, small_options.with_trace_capacity(capacity));
  std::atomic<bool> has_read = false;
  std::future<void> caller = std::async(std::launch::async, [&] {
    for (std::size_t calls = 0; calls < 2 * capacity || !has_read; ++calls) kernel.call(Linger{0});
  });
  for (int reads = 0; reads < 5; ++reads) {
    const perch::Trace trace = device.trace();
    EXPECT_LE(trace.messages.size() + trace.gaps.size(), capacity);
    EXPECT_TRUE(std::ranges::is_sorted(trace.messages, {}, &perch::Trace::Message::started));
  }
  has_read = true;
  caller.get();
  EXPECT_FALSE(kernel.call_for(Linger{0, true}, long_timeout));
  kernel.terminate();

  const perch::Trace trace = device.trace();
  const perch::Metrics metrics = kernel.metrics();
  EXPECT_EQ(trace.messages.size() + trace.gaps.size(), capacity);
  EXPECT_EQ(trace.kernels.at(0).dropped, metrics.handled + metrics.leases - 1 - capacity);
  EXPECT_TRUE(trace.messages.empty() || trace.messages.back().has_failed);
}

CASE(Tracing, AWrongCapacityIsRefusedByName, "OBS-9") {
  for (const std::size_t records : {0U, 3U, 1U << 21U}) {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"trace_capacity"}, [&] {
      return perch::Device().spawn("traced", WarpLingerer{}, small_options.with_trace_capacity(records));
    }));
  }
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"trace_capacity", "Tracing::On"},
                      [] { return spawn_sequencer(small_options.with_trace_capacity(4)); }));
  const auto untraced = spawn_sequencer();
  EXPECT_TRUE(perch::Device().trace().kernels.empty());
}

}  // namespace
}  // namespace conformance
