// Cases for kernel-to-kernel (K2K) messaging: sends, requests, forwarded calls and topics. The K2k suite runs
// under every stress condition, and K2kBasic sets its own options.
#include <functional>
#include <random>

#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class K2k : public K2kFixture, public testing::WithParamInterface<StressCondition> {
 protected:
  [[nodiscard]] static LaunchOptions under_stress(const LaunchOptions& options = k2k_options) {
    return GetParam().apply(options);
  }
};
INSTANTIATE_TEST_SUITE_P(Stress, K2k, testing::ValuesIn(stress_conditions),
                         testing::PrintToStringParamName());

CASE_P(K2k, ManySendersReachOneInboxOnceEachAndInOrder, "K2K-1 K2K-16") {
  const std::uint32_t count = rounds(40, 2000);
  const auto sink = device.spawn("sink", Sink{}, under_stress(k2k_options.with_inbox_capacity(4)));
  const auto first = device.spawn("first", Source{10}, under_stress(k2k_options.with_grid_size(3)));
  const auto second = device.spawn("second", Source{20}, under_stress());
  const auto into_block_0 = [](std::size_t from, std::size_t to) { return from < 3 && to == 0; };
  const SeqAddress to = router.route<SeqMessage>("first", "sink", into_block_0).block(0);
  router.route<SeqMessage>("second", "sink", into_block_0);
  for (std::size_t block = 0; block < 3; ++block) first.send_to(block, Emit{to, count});
  second.send_to(0, Emit{to, count});
  for (std::uint32_t seq = 0; seq < count; ++seq) ASSERT_EQ(sink.block(0).call(SeqMessage{0, seq}), seq);

  wait_all_idle({"sink", "first", "second"});
  EXPECT_EQ(sink.metrics().k2k_handled, 4 * count);
  EXPECT_EQ(sink.block(0).call(GetStats{}), (Sink::Stats{5 * count, 0}));
  EXPECT_EQ(first.metrics().k2k_refused, 0U);
}

// While messages keep arriving on one link, a block polls only that link. This fast path must not starve the
// other links.
CASE_P(K2k, AStreamFromOneSenderDoesNotStarveAnother, "K2K-2") {
  const LaunchOptions options = under_stress(LaunchOptions::single_block(rounds(16, 96)));
  const std::uint32_t count = rounds(300, GetParam().takes_turns() ? 1'000 : 30'000);
  const auto sink = device.spawn("sink", Sink{}, options);
  const auto requester = device.spawn("requester", Source{1}, options);
  const auto other = device.spawn("other", Source{2}, options);
  const auto first_blocks = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
  const auto requests = router.route<SeqMessage, std::uint32_t>("requester", "sink", first_blocks).block(0);
  const SeqAddress messages = router.route<SeqMessage>("other", "sink", first_blocks).block(0);
  requester.send_to(0, Ask{requests, count});
  for (std::uint32_t seq = 0; seq < 10; ++seq) other.block(0).call(Emit{messages, 3});
  wait_all_idle({"sink", "requester", "other"});
  EXPECT_EQ(sink.block(0).call(GetStats{}), (Sink::Stats{count + 30, 0}));
  const Source::Log log = requester.block(0).call(GetStats{});
  EXPECT_EQ(std::pair(log.replied, log.out_of_order), std::pair(count, 0U));
}

CASE_P(K2k, TheLastStageRepliesToTheHostsCall, "K2K-3") {
  const auto stages = spawn_ring(3, under_stress());
  EXPECT_EQ(stages[0].block(0).call(Token{2, 0}), 123U);
  EXPECT_EQ(stages[1].block(0).call(Token{6, 0}), 2'312'312U);
  std::vector<perch::Future<std::uint32_t>> replies;
  for (std::uint32_t value = 0; value < 100; ++value)
    replies.push_back(stages[0].block(0).call_async(Token{value % 3, value}));
  for (std::uint32_t value = 0; value < 100; ++value)
    ASSERT_EQ(replies[value].get(),
              (std::array{value * 10 + 1, value * 100 + 12, value * 1000 + 123}[value % 3]));
}

// Two kernels send each other requests as fast as the host starts them, through the smallest possible
// inboxes. Each reply triggers another request.
CASE_P(K2k, AskingOneAnotherUnderLoadNeverDeadlocks, "K2K-4 K2K-3") {
  const LaunchOptions options = under_stress(k2k_options.with_inbox_capacity(4));
  const std::array pair{device.spawn("left", Source{}, options), device.spawn("right", Source{}, options)};
  const auto first_blocks = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
  const std::array to{router.route<SeqMessage, std::uint32_t>("left", "right", first_blocks).block(0),
                      router.route<SeqMessage, std::uint32_t>("right", "left", first_blocks).block(0)};
  const std::uint32_t request_chains = rounds(12, 300);
  for (std::size_t side = 0; side < 2; ++side)
    pair.at(side).block(0).send_batch(std::vector(request_chains, Ask{to.at(side), 4}));
  wait_all_idle({"left", "right"});
  for (const auto& kernel : pair) {
    const Source::Log log = kernel.block(0).call(GetStats{});
    EXPECT_EQ(std::tuple(log.replied, log.served, log.out_of_order),
              std::tuple(4 * request_chains, 4 * request_chains, 0U));
  }
}

CASE_P(K2k, SendingToItselfUnderLoadNeverDeadlocks, "K2K-4 K2K-16") {
  const auto stages = spawn_ring(1, under_stress(k2k_options.with_inbox_capacity(4)));
  std::vector<perch::Future<std::uint32_t>> replies;
  for (std::uint32_t value = 0; value < rounds(40, 500); ++value)
    replies.push_back(stages[0].block(0).call_async(Token{4, value}));
  for (std::uint32_t value = 0; value < replies.size(); ++value)
    ASSERT_EQ(replies[value].get(), value * 100'000 + 11'111);
}

CASE_P(K2k, OnePublishReachesEverySubscriberAndTheHost, "K2K-5") {
  const std::uint32_t count = rounds(30, 1000);
  const perch::Topic<SeqMessage> topic(device);
  const auto source = device.spawn("source", Source{7}, under_stress());
  const auto sink = device.spawn("sink", Sink{}, under_stress(k2k_options.with_grid_size(2)));
  const auto other = device.spawn("other", Source{}, under_stress());
  topic.subscribe("sink", 1);
  const auto early = topic.subscribe_host(4);
  topic.add_publisher("source");
  topic.subscribe("other");
  const auto late = topic.subscribe_host();

  source.send_to(0, Emit{topic.address(), count});
  for (std::uint32_t seq = 0; seq < count; ++seq) {
    ASSERT_EQ(early.receive_for(long_timeout).value(), (SeqMessage{7, seq}));
    ASSERT_EQ(late.receive(), (SeqMessage{7, seq}));
  }
  wait_all_idle({"source", "sink", "other"});
  EXPECT_EQ(late.try_receive().status(), Status::NoReply);
  EXPECT_EQ(sink.block(1).call(GetStats{}), (Sink::Stats{count, 0}));
  EXPECT_EQ(sink.metrics().k2k_handled, count);
  EXPECT_EQ(other.block(0).call(GetStats{}).served, count);
}

class K2kBasic : public K2kFixture {};

CASE_F(K2kBasic, ForeignCallsCompleteBesideEndlessRequests, "K2K-1 LEA-3") {
  in_own_process([] {
    const perch::Device child_device;
    const perch::Router child_router(child_device);
    const auto sink = child_device.spawn("sink", Sink{}, k2k_options.with_lease(1ms));
    const auto source = child_device.spawn("source", Source{}, k2k_options.with_lease(1ms));
    source.call(Ask{child_router.route<SeqMessage, std::uint32_t>("source", "sink"), ~0U});
    for (const ForeignCall& call : foreign_calls()) {
      EXPECT_NO_THROW(call.run()) << call.name;
      static_cast<void>(perch::CoherentBuffer<int>(child_device, 1));
      child_device.flush_frees();
      EXPECT_TRUE(eventually(
          [&, before = sink.call(GetStats{}).messages] { return sink.call(GetStats{}).messages > before; }));
    }
    EXPECT_EQ(sink.call(GetStats{}).out_of_order, 0U);
    EXPECT_EQ(source.call(GetStats{}).out_of_order, 0U);
  });
}

CASE_F(K2kBasic, SixtyFourKernelsPassACallAlong, "K2K-3 LEA-5") {
  const auto stages = spawn_ring(64, k2k_options.with_mode(KernelMode::EventDriven).with_max_peers(2));
  std::uint32_t expected = 0;
  for (std::uint32_t position = 1; position <= 64; ++position) expected = expected * 10 + position % 10;
  EXPECT_EQ(stages[0].call(Token{63, 0}), expected);
}

CASE_F(K2kBasic, NoWakeUpIsLostAsAnEventDrivenReceiverLeaves, "K2K-6") {
  const auto sink = device.spawn("sink", Sink{}, k2k_options.with_mode(KernelMode::EventDriven));
  const auto source = device.spawn("source", Source{}, k2k_options);
  const SeqAddress to = router.route<SeqMessage>("source", "sink");
  std::mt19937 random(seed() + 11);
  for (std::uint32_t seq = 1; seq <= rounds(300, 2000); ++seq) {
    const auto until = std::chrono::steady_clock::now() + 1us * (random() % 600);
    while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
    source.call(Emit{to, 1});
    wait_all_idle({"source", "sink"});
    ASSERT_EQ(sink.metrics().k2k_handled, seq);
  }
  EXPECT_GT(sink.metrics().leases, 10U);
}

// Every block sends to every block, at thread scope. The sums show that each message was handled exactly
// once.
struct AllToAll {
  struct Start {
    std::uint32_t to, iterations;
  };
  struct Hop {
    std::uint64_t value;
    std::uint32_t iterations;
  };
  using Accepts = perch::Messages<Start, Hop>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_sends = 1;
  std::uint64_t* sums;

  PERCH_DEVICE void operator()(perch::Context<AllToAll>& ctx, Start start) const {
    ctx.send(ctx.self<Hop>().block(start.to), {ctx.block_rank() * 1000 + start.to, start.iterations});
  }
  PERCH_DEVICE void operator()(perch::Context<AllToAll>& ctx, Hop hop) const {
    perch::AtomicRef(sums[ctx.block_rank()]).fetch_add(hop.value);
    if (hop.iterations > 1)
      ctx.send(ctx.self<Hop>().block((ctx.block_rank() + 1) % ctx.grid_size()),
               {hop.value, hop.iterations - 1});
  }
};

void expect_all_to_all(const LaunchOptions& options, bool needs_route) {
  const perch::Device device;
  const auto blocks = static_cast<std::uint32_t>(options.grid_size);
  perch::DeviceBuffer<std::uint64_t> sums(device, blocks);
  const auto kernel = device.spawn("all-to-all", AllToAll{sums.data()}, options);
  if (needs_route) perch::Router(device).route<AllToAll::Hop>("all-to-all", "all-to-all");
  // Each message visits every block once.
  std::uint64_t total = 0;
  for (std::uint32_t from = 0; from < blocks; ++from) {
    for (std::uint32_t to = 0; to < blocks; ++to) {
      kernel.send_to(from, AllToAll::Start{to, blocks});
      total += std::uint64_t{from} * 1000 + to;
    }
    perch::Router(device).wait_idle({"all-to-all"}, long_timeout);
  }
  EXPECT_EQ(kernel.metrics().k2k_refused, 0U);
  kernel.deactivate();
  perch::Stream stream(device);
  EXPECT_EQ(download(sums, stream), std::vector(blocks, total)) << options;
}

CASE_F(K2kBasic, AllToAllAmongOneBlockOnEachMultiprocessor, "K2K-1 K2K-16") {
  const std::uint32_t blocks = std::min(device.info().multiprocessors, rounds(8, ~0U));
  expect_all_to_all(LaunchOptions::multi_block(blocks, rounds(3, 64)), true);
}

CASE_F(K2kBasic, AClusterNeedsNoRouteAndLosesNothingAtTheEndOfALease, "K2K-7") {
  const std::size_t size = std::min(4U, device.limits().max_cluster_size);
  const LaunchOptions options = LaunchOptions::multi_block(size, 8).with_cluster_size(size);
  for (const auto lease : {1ns, 5'000'000ns}) {
    expect_all_to_all(options.with_lease(lease), false);
    // Try two clusters, and then rings that are too large for shared memory.
    expect_all_to_all(options.with_lease(lease).with_grid_size(2 * size), true);
    expect_all_to_all(options.with_lease(lease).with_inbox_capacity(4096), false);
  }
}

CASE_F(K2kBasic, CarriesSpansLargeValuesAndWhatAMessagePointsTo, "K2K-8 K2K-1") {
  perch::Stream stream(device);
  // One block size has too few threads to read a long message in one step, and the other has enough.
  for (const std::size_t threads : {5U, rounds(40, 96)}) {
    perch::DeviceBuffer<std::uint32_t> scratch(device, BulkForwarder::pointed_words);
    perch::DeviceBuffer<std::uint32_t> total(device, 1);
    const LaunchOptions options = LaunchOptions::single_block(threads).with_inbox_capacity(8);
    const auto last = device.spawn("last", BulkForwarder{total.data()}, options.with_max_message_size(1000));
    const auto first =
        device.spawn("first",
                     BulkForwarder{scratch.data(), router.address<BulkForwarder::Span, std::uint32_t>("last"),
                                   router.address<BulkForwarder::Array32, std::uint32_t>("last"),
                                   router.address<BulkForwarder::Pointer, std::uint32_t>("last"),
                                   router.address<BulkForwarder::Array16, std::uint32_t>("last")},
                     options.with_max_message_size(2000));
    router.route<BulkForwarder::Span>("first", "last");
    std::uint32_t expected_total = 0;
    for (const std::size_t length : {0U, 1U, 33U, 500U}) {
      const std::vector<std::uint16_t> values = iota_vector<std::uint16_t>(length, 9);
      EXPECT_EQ(first.call(values), checksum(values)) << length;
      expected_total += 3 * checksum(values);
    }
    EXPECT_EQ(first.call_for(iota_vector<std::uint16_t>(501), long_timeout).status(),
              Status::MessageTooLarge);
    EXPECT_TRUE(refuses(Status::MessageTooLarge, {"could not forward", "next kernel's max_message_size"},
                        [&] { return first.call(iota_vector<std::uint16_t>(501)); }));
    EXPECT_TRUE(refuses(Status::MessageTooLarge, {"2002 bytes, but max_message_size is 2000"},
                        [&] { return first.call(iota_vector<std::uint16_t>(1001)); }));
    BulkForwarder::Array32 array32{};
    std::iota(array32.begin(), array32.end(), 5U);
    EXPECT_EQ(first.call(array32), checksum(array32));
    BulkForwarder::Array16 array16{};
    std::iota(array16.begin(), array16.end(), 6);
    EXPECT_EQ(first.call(array16), checksum(array16));
    for (std::uint32_t value = 1; value <= rounds(50, 10'000); ++value)
      ASSERT_EQ(first.call(value), BulkForwarder::pointed_words);
    last.terminate();
    EXPECT_EQ(download(total, stream).front(), expected_total);
  }
}

// Two blocks pass a span of bytes back and forth, dropping its first byte each time. Each block sums the
// bytes that it receives.
struct ShrinkSpan {
  using Span = std::span<const std::uint8_t>;
  using Accepts = perch::Messages<Span>;
  static constexpr unsigned max_sends = 1;
  std::uint32_t sum = 0;

  PERCH_DEVICE void operator()(perch::Context<ShrinkSpan>& ctx, Span values) {
    if (ctx.is_leader()) {
      for (const std::uint8_t byte : values) sum += byte;
    }
    if (values.empty()) return;
    const auto to = ctx.self<Span>().block(ctx.block_rank() ^ 1U);
    if (values.size() % 2 == 0 && ctx.warp_rank() + 1 == ctx.warp_count()) {
      const std::span<std::uint8_t> copy = ctx.shared<std::uint8_t>().first(values.size() - 1);
      for (std::size_t i = ctx.lane(); i < copy.size(); i += ctx.lane_count()) copy[i] = values[i + 1];
      ctx.sync_warp();
      ctx.warp_send(to, copy);
      // The sender may reuse its buffer as soon as the send returns.
      for (std::size_t i = ctx.lane(); i < copy.size(); i += ctx.lane_count()) copy[i] = 0;
    }
    if (values.size() % 2 == 1 && ctx.is_leader()) ctx.send(to, values.subspan(1));
  }
};

CASE_F(K2kBasic, ShortSpansOfEveryLengthArriveWhole, "K2K-1") {
  for (const auto& [threads, longest] :
       {std::pair(1U, 13U), {3U, 60U}, {70U, 24U}, {rounds(33, 200), 372U}, {8U, 373U}}) {
    const auto pair = device.spawn("pair", ShrinkSpan{},
                                   LaunchOptions::multi_block(2, threads)
                                       .with_shared_memory(longest)
                                       .with_max_message_size(longest)
                                       .with_inbox_capacity(4));
    router.route<ShrinkSpan::Span>("pair", "pair");
    const std::vector<std::uint8_t> values = iota_vector<std::uint8_t>(longest, 1);
    pair.send_to(0, values);
    wait_all_idle({"pair"});
    pair.terminate();
    std::array<std::uint32_t, 2> sums{};
    for (std::uint32_t dropped = 0; dropped < longest; ++dropped)
      sums.at(dropped % 2) += std::accumulate(values.begin() + dropped, values.end(), 0U);
    EXPECT_EQ((std::array{pair.read_state(0).sum, pair.read_state(1).sum}), sums)
        << threads << ", " << longest;
  }
}

}  // namespace
}  // namespace conformance
