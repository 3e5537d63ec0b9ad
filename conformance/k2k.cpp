// Kernels message each other: sends, answers, forwarded calls and topics, in every kind of weather.
#include <functional>
#include <random>

#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class K2k : public K2kCase, public testing::WithParamInterface<Weather> {
 protected:
  [[nodiscard]] static LaunchOptions in_weather(const LaunchOptions& options = tiny) {
    return GetParam().of(options);
  }
};
INSTANTIATE_TEST_SUITE_P(Weathers, K2k, testing::ValuesIn(weathers), testing::PrintToStringParamName());

CASE_P(K2k, ManySendersReachOneInboxOnceEachAndInOrder, "K2K-1 K2K-16") {
  const std::uint32_t count = rounds(40, 2000);
  const auto sink = device.spawn("sink", Sink{}, in_weather(tiny.with_inbox_capacity(4)));
  const auto first = device.spawn("first", Source{10}, in_weather(tiny.with_grid_size(3)));
  const auto second = device.spawn("second", Source{20}, in_weather());
  const auto into_block_0 = [](std::size_t from, std::size_t to) { return from < 3 && to == 0; };
  const NoteAddress to = router.route<Note>("first", "sink", into_block_0).block(0);
  router.route<Note>("second", "sink", into_block_0);
  for (std::size_t block = 0; block < 3; ++block) first.send_to(block, Emit{to, count});
  second.send_to(0, Emit{to, count});
  for (std::uint32_t turn = 0; turn < count; ++turn) ASSERT_EQ(sink.block(0).call(Note{0, turn}), turn);

  settle({"sink", "first", "second"});
  EXPECT_EQ(sink.metrics().k2k_handled, 4 * count);
  EXPECT_EQ(sink.block(0).call(Take{}), (Sink::Count{5 * count, 0}));
  EXPECT_EQ(first.metrics().k2k_refused, 0U);
}

// A block whose letters keep coming from one place waits for them in a way of its own.
CASE_P(K2k, AStreamFromOneSenderLeavesRoomForAnother, "K2K-2") {
  const LaunchOptions options = in_weather(LaunchOptions::single_block(rounds(16, 96)));
  const std::uint32_t count = rounds(300, 30'000);
  const auto sink = device.spawn("sink", Sink{}, options);
  const auto asker = device.spawn("asker", Source{1}, options);
  const auto other = device.spawn("other", Source{2}, options);
  const auto firsts = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
  const auto questions = router.route<Note, std::uint32_t>("asker", "sink", firsts).block(0);
  const NoteAddress notes = router.route<Note>("other", "sink", firsts).block(0);
  asker.send_to(0, Inquire{questions, count});
  for (std::uint32_t turn = 0; turn < 10; ++turn) other.block(0).call(Emit{notes, 3});
  settle({"sink", "asker", "other"});
  EXPECT_EQ(sink.block(0).call(Take{}), (Sink::Count{count + 30, 0}));
  const Source::Log log = asker.block(0).call(Take{});
  EXPECT_EQ(std::pair(log.answered, log.faults), std::pair(count, 0U));
}

CASE_P(K2k, TheLastStageAnswersTheHostsCall, "K2K-3") {
  const auto stages = ring_of(3, in_weather());
  EXPECT_EQ(stages[0].block(0).call(Token{2, 0}), 123U);
  EXPECT_EQ(stages[1].block(0).call(Token{6, 0}), 2'312'312U);
  std::vector<perch::Future<std::uint32_t>> answers;
  for (std::uint32_t value = 0; value < 100; ++value)
    answers.push_back(stages[0].block(0).call_async(Token{value % 3, value}));
  for (std::uint32_t value = 0; value < 100; ++value)
    ASSERT_EQ(answers[value].get(),
              (std::array{value * 10 + 1, value * 100 + 12, value * 1000 + 123}[value % 3]));
}

// Both ask as fast as the host makes them, through the smallest inboxes, and each answer leads to another
// question.
CASE_P(K2k, AskingOneAnotherUnderLoadNeverDeadlocks, "K2K-4 K2K-3") {
  const LaunchOptions options = in_weather(tiny.with_inbox_capacity(4));
  const std::array pair{device.spawn("left", Source{}, options), device.spawn("right", Source{}, options)};
  const auto firsts = [](std::size_t from, std::size_t to) { return from == 0 && to == 0; };
  const std::array to{router.route<Note, std::uint32_t>("left", "right", firsts).block(0),
                      router.route<Note, std::uint32_t>("right", "left", firsts).block(0)};
  const std::uint32_t chains = rounds(12, 300);
  for (std::size_t side = 0; side < 2; ++side)
    pair.at(side).block(0).send_batch(std::vector(chains, Inquire{to.at(side), 4}));
  settle({"left", "right"});
  for (const auto& kernel : pair) {
    const Source::Log log = kernel.block(0).call(Take{});
    EXPECT_EQ(std::tuple(log.answered, log.served, log.faults), std::tuple(4 * chains, 4 * chains, 0U));
  }
}

CASE_P(K2k, SendingToItselfUnderLoadNeverDeadlocks, "K2K-4 K2K-16") {
  const auto stages = ring_of(1, in_weather(tiny.with_inbox_capacity(4)));
  std::vector<perch::Future<std::uint32_t>> answers;
  for (std::uint32_t value = 0; value < rounds(40, 500); ++value)
    answers.push_back(stages[0].block(0).call_async(Token{4, value}));
  for (std::uint32_t value = 0; value < answers.size(); ++value)
    ASSERT_EQ(answers[value].get(), value * 100'000 + 11'111);
}

CASE_P(K2k, OnePublishReachesEverySubscriberAndTheHost, "K2K-5") {
  const std::uint32_t count = rounds(30, 1000);
  const perch::Topic<Note> topic(device);
  const auto source = device.spawn("source", Source{7}, in_weather());
  const auto sink = device.spawn("sink", Sink{}, in_weather(tiny.with_grid_size(2)));
  const auto other = device.spawn("other", Source{}, in_weather());
  topic.subscribe("sink", 1);
  const auto early = topic.subscribe_host(4);
  topic.add_publisher("source");
  topic.subscribe("other");
  const auto late = topic.subscribe_host();

  source.send_to(0, Emit{topic.address(), count});
  for (std::uint32_t turn = 0; turn < count; ++turn) {
    ASSERT_EQ(early.receive_for(ample).value(), (Note{7, turn}));
    ASSERT_EQ(late.receive(), (Note{7, turn}));
  }
  settle({"source", "sink", "other"});
  EXPECT_EQ(late.try_receive().status(), Status::NoReply);
  EXPECT_EQ(sink.block(1).call(Take{}), (Sink::Count{count, 0}));
  EXPECT_EQ(sink.metrics().k2k_handled, count);
  EXPECT_EQ(other.block(0).call(Take{}).served, count);
}

class K2kAlone : public K2kCase {};

CASE_F(K2kAlone, ForeignCallsEndBesideATokenThatGoesRound, "K2K-1 LEA-3") {
  in_own_process([] {
    const perch::Device own;
    const perch::Router routes(own);
    const auto sink = own.spawn("sink", Sink{}, tiny.with_lease(1ms));
    const auto source = own.spawn("source", Source{}, tiny.with_lease(1ms));
    source.call(Inquire{routes.route<Note, std::uint32_t>("source", "sink"), ~0U});
    for (const ForeignCall& call : foreign_calls()) {
      EXPECT_NO_THROW(call.run()) << call.name;
      const perch::CoherentBuffer<int> freed(own, 1);
      EXPECT_TRUE(
          eventually([&, before = sink.call(Take{}).notes] { return sink.call(Take{}).notes > before; }));
    }
    EXPECT_EQ(sink.call(Take{}).faults, 0U);
    EXPECT_EQ(source.call(Take{}).faults, 0U);
  });
}

CASE_F(K2kAlone, SixtyFourKernelsPassACallAlong, "K2K-3 LEA-5") {
  const auto stages = ring_of(64, tiny.with_mode(KernelMode::EventDriven).with_max_peers(2));
  std::uint32_t expected = 0;
  for (std::uint32_t place = 1; place <= 64; ++place) expected = expected * 10 + place % 10;
  EXPECT_EQ(stages[0].call(Token{63, 0}), expected);
}

CASE_F(K2kAlone, NoWakeUpIsLostAsAnEventDrivenReceiverLeaves, "K2K-6") {
  const auto sink = device.spawn("sink", Sink{}, tiny.with_mode(KernelMode::EventDriven));
  const auto source = device.spawn("source", Source{}, tiny);
  const NoteAddress to = router.route<Note>("source", "sink");
  std::mt19937 random(seed() + 11);
  for (std::uint32_t turn = 1; turn <= rounds(300, 2000); ++turn) {
    const auto until = std::chrono::steady_clock::now() + 1us * (random() % 600);
    while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
    source.call(Emit{to, 1});
    settle({"source", "sink"});
    ASSERT_EQ(sink.metrics().k2k_handled, turn);
  }
  EXPECT_GT(sink.metrics().leases, 10U);
}

// Every block sends to every block, at thread scope. The sums show each message once.
struct Gossip {
  struct Start {
    std::uint32_t to, laps;
  };
  struct Word {
    std::uint64_t value;
    std::uint32_t laps;
  };
  using Accepts = perch::Messages<Start, Word>;
  static constexpr auto scope = perch::Scope::Thread;
  static constexpr unsigned max_sends = 1;
  std::uint64_t* sums;

  PERCH_DEVICE void operator()(perch::Context<Gossip>& ctx, Start start) const {
    ctx.send(ctx.self<Word>().block(start.to), {ctx.block_rank() * 1000 + start.to, start.laps});
  }
  PERCH_DEVICE void operator()(perch::Context<Gossip>& ctx, Word word) const {
    perch::AtomicRef(sums[ctx.block_rank()]).fetch_add(word.value);
    if (word.laps > 1)
      ctx.send(ctx.self<Word>().block((ctx.block_rank() + 1) % ctx.grid_size()), {word.value, word.laps - 1});
  }
};

void expect_gossip(const LaunchOptions& options, bool needs_route) {
  const perch::Device device;
  const auto blocks = static_cast<std::uint32_t>(options.grid_size);
  perch::DeviceBuffer<std::uint64_t> sums(device, blocks);
  const auto kernel = device.spawn("gossip", Gossip{sums.data()}, options);
  if (needs_route) perch::Router(device).route<Gossip::Word>("gossip", "gossip");
  // Each word goes once round all the blocks.
  std::uint64_t total = 0;
  for (std::uint32_t from = 0; from < blocks; ++from) {
    for (std::uint32_t to = 0; to < blocks; ++to) {
      kernel.send_to(from, Gossip::Start{to, blocks});
      total += std::uint64_t{from} * 1000 + to;
    }
    perch::Router(device).wait_idle({"gossip"}, ample);
  }
  EXPECT_EQ(kernel.metrics().k2k_refused, 0U);
  kernel.deactivate();
  perch::Stream stream(device);
  EXPECT_EQ(download(sums, stream), std::vector(blocks, total)) << options;
}

CASE_F(K2kAlone, AllToAllAmongOneBlockOnEachMultiprocessor, "K2K-1 K2K-16") {
  const std::uint32_t blocks = std::min(device.info().multiprocessors, rounds(8, ~0U));
  expect_gossip(LaunchOptions::multi_block(blocks, rounds(3, 64)), true);
}

CASE_F(K2kAlone, AClusterNeedsNoRouteAndLosesNothingAtTheEndOfALease, "K2K-7") {
  const std::size_t size = std::min(4U, device.limits().max_cluster_size);
  const LaunchOptions options = LaunchOptions::multi_block(size, 8).with_cluster_size(size);
  for (const auto lease : {1ns, 5'000'000ns}) {
    expect_gossip(options.with_lease(lease), false);
    // Two clusters, and then rings that are too large for shared memory.
    expect_gossip(options.with_lease(lease).with_grid_size(2 * size), true);
    expect_gossip(options.with_lease(lease).with_inbox_capacity(4096), false);
  }
}

CASE_F(K2kAlone, CarriesRunsLargeValuesAndWhatAMessagePointsTo, "K2K-8 K2K-1") {
  perch::Stream stream(device);
  // Blocks with fewer threads than it takes to read a long message at once, and with more.
  for (const std::size_t threads : {5U, rounds(40, 96)}) {
    perch::DeviceBuffer<std::uint32_t> scratch(device, Bulk::pointed_words);
    perch::DeviceBuffer<std::uint32_t> total(device, 1);
    const LaunchOptions options = LaunchOptions::single_block(threads).with_inbox_capacity(8);
    const auto last = device.spawn("last", Bulk{total.data()}, options.with_max_message_size(1000));
    const auto first = device.spawn("first",
                                    Bulk{scratch.data(), router.address<Bulk::Run, std::uint32_t>("last"),
                                         router.address<Bulk::Sheet, std::uint32_t>("last"),
                                         router.address<Bulk::Pointer, std::uint32_t>("last"),
                                         router.address<Bulk::Page, std::uint32_t>("last")},
                                    options.with_max_message_size(2000));
    router.route<Bulk::Run>("first", "last");
    std::uint32_t weight = 0;
    for (const std::size_t length : {0U, 1U, 33U, 500U}) {
      const std::vector<std::uint16_t> run = counting<std::uint16_t>(length, 9);
      EXPECT_EQ(first.call(run), weigh(run)) << length;
      weight += 3 * weigh(run);
    }
    EXPECT_EQ(first.call_for(counting<std::uint16_t>(501), ample).status(), Status::MessageTooLarge);
    Bulk::Sheet sheet{};
    std::iota(sheet.begin(), sheet.end(), 5U);
    EXPECT_EQ(first.call(sheet), weigh(sheet));
    Bulk::Page page{};
    std::iota(page.begin(), page.end(), 6);
    EXPECT_EQ(first.call(page), weigh(page));
    for (std::uint32_t value = 1; value <= rounds(50, 10'000); ++value)
      ASSERT_EQ(first.call(value), Bulk::pointed_words);
    last.terminate();
    EXPECT_EQ(download(total, stream).front(), weight);
  }
}

// Passes a run of bytes to and fro, less its first each time. Each block sums what it gets.
struct Whittle {
  using Run = std::span<const std::uint8_t>;
  using Accepts = perch::Messages<Run>;
  static constexpr unsigned max_sends = 1;
  std::uint32_t sum = 0;

  PERCH_DEVICE void operator()(perch::Context<Whittle>& ctx, Run run) {
    if (ctx.is_leader()) {
      for (const std::uint8_t byte : run) sum += byte;
    }
    if (run.empty()) return;
    const auto to = ctx.self<Run>().block(ctx.block_rank() ^ 1U);
    if (run.size() % 2 == 0 && ctx.warp_rank() + 1 == ctx.warp_count()) {
      const std::span<std::uint8_t> copy = ctx.shared<std::uint8_t>().first(run.size() - 1);
      for (std::size_t at = ctx.lane(); at < copy.size(); at += ctx.lane_count()) copy[at] = run[at + 1];
      ctx.sync_warp();
      ctx.warp_send(to, copy);
      // It is the sender's again at once.
      for (std::size_t at = ctx.lane(); at < copy.size(); at += ctx.lane_count()) copy[at] = 0;
    }
    if (run.size() % 2 == 1 && ctx.is_leader()) ctx.send(to, run.subspan(1));
  }
};

CASE_F(K2kAlone, ShortRunsOfEveryLengthArriveWhole, "K2K-1") {
  for (const auto& [threads, longest] :
       {std::pair(1U, 13U), {3U, 60U}, {70U, 24U}, {rounds(33, 200), 372U}, {8U, 373U}}) {
    const auto pair = device.spawn("pair", Whittle{},
                                   LaunchOptions::multi_block(2, threads)
                                       .with_shared_memory(longest)
                                       .with_max_message_size(longest)
                                       .with_inbox_capacity(4));
    router.route<Whittle::Run>("pair", "pair");
    const std::vector<std::uint8_t> run = counting<std::uint8_t>(longest, 1);
    pair.send_to(0, run);
    settle({"pair"});
    pair.terminate();
    std::array<std::uint32_t, 2> sums{};
    for (std::uint32_t gone = 0; gone < longest; ++gone)
      sums.at(gone % 2) += std::accumulate(run.begin() + gone, run.end(), 0U);
    EXPECT_EQ((std::array{pair.read_state(0).sum, pair.read_state(1).sum}), sums)
        << threads << ", " << longest;
  }
}

}  // namespace
}  // namespace conformance
