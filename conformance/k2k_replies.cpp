// Cases for replies of over 64 bytes, through `forward` and to an `ask`.
#include "foreign.hpp"
#include "long_replies.hpp"

namespace conformance {
namespace {

constexpr LaunchOptions replier_options =
    LaunchOptions::single_block(33).with_inbox_capacity(2).with_queue_capacity(4).with_max_message_size(3000);

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class LongReplies : public K2kFixture, public testing::WithParamInterface<StressCondition> {
 protected:
  template <class Handler, class Next>
  perch::Kernel<Handler> spawn_before(const perch::Kernel<Next>& next, const char* name,
                                      const LaunchOptions& options) {
    auto kernel =
        device.spawn(name,
                     Handler{total.data(), router.address<Want<MediumReply>, MediumReply>(next).block(0),
                             router.address<Want<LargeReply>, LargeReply>(next).block(0),
                             router.address<Want<SpanReply>, SpanReply>(next).block(0)},
                     options);
    router.route(kernel, next, [](std::size_t from, std::size_t to) { return from == 0 && to == 0; });
    return kernel;
  }

  // The request passes through a kernel of each kind.
  template <class First, class Last>
  void expect_chain(const LaunchOptions& first_options, const LaunchOptions& last_options) {
    const auto last = device.spawn("last", Last{}, last_options);
    const auto middle = spawn_before<BlockReplier>(last, "middle", GetParam().apply(replier_options));
    const auto first = spawn_before<First>(middle, "first", first_options);
    for (std::uint32_t seed = 1; seed <= rounds(1, 4); ++seed) {
      expected += expect_long_replies(first, 1500, seed);
      foreign_memory(64).reset();
    }
    EXPECT_EQ(first.block(0).call_for(Want<LargeReply>{fail_with + 7}, long_timeout).handler_code(), 7U);
    for (int ask = 0; ask < 3; ++ask) {
      first.block(0).call(Want<SpanReply>{fail_with + 7, 9, Via::Ask});
      expected += static_cast<std::uint32_t>(Status::HandlerFailed);
    }
    router.wait_idle({first, middle, last}, long_timeout);
    EXPECT_EQ(download(total, stream)[0], expected);
  }

  perch::Stream stream{device};
  perch::DeviceBuffer<std::uint32_t> total{device, 1};
  std::uint32_t expected = 0;
};
INSTANTIATE_TEST_SUITE_P(Stress, LongReplies, testing::ValuesIn(stress_conditions),
                         testing::PrintToStringParamName());

CASE_P(LongReplies, ReachTheCallerAndTheAskerAtEveryScope, "K2K-27 K2K-3") {
  using ThreadReplier = LongReplier<perch::Scope::Thread, perch::Ordering::ReleaseAcquire>;
  using GridReplier = LongReplier<perch::Scope::Grid, perch::Ordering::ReleaseAcquire>;
  const LaunchOptions lone = GetParam().apply(replier_options.with_block_size(3));
  const LaunchOptions grid = GetParam().apply(replier_options.with_block_size(5).with_grid_size(2));
  expect_chain<BlockReplier, BlockReplier>(GetParam().apply(replier_options), lone);
  expect_chain<ThreadReplier, GridReplier>(lone, grid);
  expect_chain<GridReplier, ThreadReplier>(grid, GetParam().apply(replier_options));
}

// It returns as many of its numbers as it is asked for, or asks another kernel for them.
struct Slicer {
  using Accepts = perch::Messages<std::uint32_t, SpanReply>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1});
  perch::Address<std::uint32_t, SpanReply> target{};
  std::array<std::uint16_t, 60> numbers{};
  std::uint32_t total = 0;

  PERCH_DEVICE SpanReply operator()(perch::Context<Slicer>& ctx, std::uint32_t length) const {
    if (target == decltype(target)()) return SpanReply(numbers).first(length);
    if (ctx.ask(target, length) != Status::Ok) ctx.fail(1);
    return {};
  }
  PERCH_DEVICE void operator()(perch::Context<Slicer>& /*ctx*/, SpanReply reply) {
    total += BulkForwarder::checksum(reply);
  }
};

using LongRepliesBasic = K2kFixture;

CASE_F(LongRepliesBasic, AShortSpanFitsThePacketOfItsRequest, "K2K-27") {
  const LaunchOptions options = k2k_options.with_block_size(16).with_max_message_size(100);
  Slicer state;
  std::iota(state.numbers.begin(), state.numbers.end(), 3);
  const auto last = device.spawn("last", state, options);
  const auto first = device.spawn("first", Slicer{router.address<std::uint32_t, SpanReply>(last)}, options);
  router.route(first, last);
  std::uint32_t expected = 0;
  for (std::uint32_t length = 0; length <= 50; ++length) {
    first.call(length);
    expected += checksum(SpanReply(state.numbers).first(length));
  }
  // This span is too long for its own kernel, so the request is not answered.
  first.call(51U);
  router.wait_idle({first, last}, long_timeout);
  first.deactivate();
  EXPECT_EQ(std::pair(first.read_state().total, first.metrics().failed),
            std::pair(expected, std::uint64_t{1}));
}

CASE_F(LongRepliesBasic, ARequestIsRefusedIfItsSpanMayNotFit, "K2K-28") {
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> total(device, 1);
  const auto last = device.spawn("last", BlockReplier{}, replier_options.with_max_message_size(3001));
  const auto first = device.spawn("first",
                                  BlockReplier{total.data(),
                                               {},
                                               router.address<Want<LargeReply>, LargeReply>(last),
                                               router.address<Want<SpanReply>, SpanReply>(last)},
                                  replier_options);
  router.route(first, last);
  EXPECT_EQ(first.call(Want<LargeReply>{5}).back(), 304);
  EXPECT_TRUE(refuses(Status::ReplyTooLarge, {"forwarded", "max_message_size"},
                      [&] { return first.call(Want<SpanReply>{5, 1}); }));
  for (const Via via : {Via::Ask, Via::Send}) first.call(Want<SpanReply>{5, 1, via});
  router.wait_idle({first, last}, long_timeout);
  EXPECT_EQ(download(total, stream)[0], static_cast<std::uint32_t>(Status::ReplyTooLarge));
  EXPECT_EQ(last.metrics().k2k_handled, 2U);
}

}  // namespace
}  // namespace conformance
