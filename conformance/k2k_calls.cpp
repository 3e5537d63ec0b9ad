// Cases for a kernel that has messages from the host and from other kernels at once, one at a time.
#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

using Words = std::array<std::uint64_t, 8>;

// It forwards a message for as long as that has hops left, and counts the hops in it.
struct Forwarder {
  struct Stop {};
  static constexpr std::uint64_t to_itself = 4;  // In the second word, this keeps a message in its block.
  using Accepts = perch::Messages<Words, perch::Address<Words, Words>, Stop>;
  PERCH_TRAITS(perch::Ordering::MessageOnly, perch::MaxSends{1}, perch::MaxBlockSize{64});
  perch::Address<Words, Words> next{};
  bool is_stopped = false;

  PERCH_DEVICE Words operator()(perch::Context<Forwarder>& ctx, Words words) const {
    if (words[0] == 0 || is_stopped) return words;
    --words[0];
    ++words[7];
    // The other thread's send and the forward compete for the one send that the handler may make.
    if (words[1] == 1 && ctx.rank() == ctx.size() - 1) ctx.send(next, Words{});
    if (words[1] == 2) ctx.fail(2);
    if (words[1] <= 2) ctx.sync();
    return ctx.forward(words[1] == to_itself ? ctx.self<Words>() : next, words);
  }
  PERCH_DEVICE void operator()(perch::Context<Forwarder>& ctx, perch::Address<Words, Words> to) {
    if (ctx.is_leader()) next = to;
  }
  PERCH_DEVICE void operator()(perch::Context<Forwarder>& ctx, Stop /*stop*/) {
    if (ctx.is_leader()) is_stopped = true;
  }
};

// Every word differs from that of the message before in all its bytes, so a torn one shows.
Words words_of(std::uint64_t number, std::uint64_t hops_left, std::uint64_t hops_made = 0) {
  Words words{hops_left, 3};
  for (std::size_t at = 2; at < 7; ++at) words[at] = (number * 5 + at) % 251 * 0x0101'0101'0101'0101U;
  words[7] = hops_made;
  return words;
}

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class K2kCalls : public K2kFixture, public testing::WithParamInterface<StressCondition> {
 protected:
  void SetUp() override {
    first.block(0).call(router.route<Words, Words>(first, second, first_blocks).block(0));
    second.block(0).call(router.route<Words, Words>(second, first, first_blocks).block(0));
  }

  static bool first_blocks(std::size_t from, std::size_t to) { return from == 0 && to == 0; }
  [[nodiscard]] static std::uint32_t calls() {
    return GetParam().takes_turns() ? rounds(30, 100) : rounds(300, 20'000);
  }

  // Starts an endless chain from each of these messages, and calls the first kernel while they run.
  void call_beside(const std::vector<Words>& chains) const {
    std::vector<perch::Future<Words>> replies;
    for (const Words& chain : chains) replies.push_back(first.block(0).call_async(chain));
    // Few calls arrive just as a handler of a chain ends, so the conditions that are quick make many.
    const std::uint32_t count = calls() <= 100 ? calls() / 4 : rounds(600, 5'000);
    for (std::uint32_t call = 0; call < count; ++call) {
      ASSERT_EQ(first.block(0).call_for(words_of(call, call % 2), long_timeout).value(),
                words_of(call, 0, call % 2));
    }
    first.block(0).call(Forwarder::Stop{});
    for (std::size_t at = 0; at < chains.size(); ++at) {
      const Words reply = replies[at].get();
      Words expected = chains[at];
      expected[0] -= reply[7];
      expected[7] = reply[7];
      EXPECT_EQ(reply, expected);
    }
  }

  static constexpr std::uint64_t endless = ~std::uint64_t{0};
  const LaunchOptions options = GetParam().apply(k2k_options.with_block_size(33).with_inbox_capacity(4));
  const perch::Kernel<Forwarder> first = device.spawn("first", Forwarder{}, options);
  const perch::Kernel<Forwarder> second = device.spawn("second", Forwarder{}, options);
};
INSTANTIATE_TEST_SUITE_P(Stress, K2kCalls, testing::ValuesIn(stress_conditions),
                         testing::PrintToStringParamName());

CASE_P(K2kCalls, LoneCallsArriveWholeAndPassAlongEitherLink, "K2K-29 K2K-3 HW-11") {
  for (std::uint32_t call = 0; call < calls(); ++call) {
    const std::uint32_t hops = call % 4;
    ASSERT_EQ((call % 3 == 0 ? second : first).block(0).call_for(words_of(call, hops), long_timeout).value(),
              words_of(call, 0, hops));
    if (call == 20) foreign_memory(64).reset();
  }
}

CASE_P(K2kCalls, AreAnsweredBesideAnEndlessChain, "K2K-29 K2K-2") { call_beside({words_of(0, endless)}); }

CASE_P(K2kCalls, AreAnsweredWhileTwoLinksAreBusy, "K2K-29 K2K-2") {
  call_beside({words_of(0, endless), Words{endless, Forwarder::to_itself}});
}

CASE_P(K2kCalls, AForwardKeepsToTheQuotaAndToAFailure, "K2K-3 K2K-23") {
  for (std::uint32_t round = 1; round <= 5; ++round) {
    for (int call = 0; call < 3; ++call) first.block(0).call(words_of(0, 1));
    EXPECT_EQ(first.block(0).call_for(Words{1, 1}, long_timeout).status(), Status::TooManySends);
    EXPECT_EQ(first.block(0).call_for(Words{1, 2}, long_timeout).handler_code(), 2U);
    EXPECT_EQ(first.metrics().failed, 2 * round);
  }
  router.wait_idle({first, second}, long_timeout);
  EXPECT_EQ(second.metrics().k2k_handled, 25U);
}

using K2kCallsBasic = K2kFixture;

CASE_F(K2kCallsBasic, AnIdleBlockReceivesFromEachOfManySenders, "K2K-29 K2K-2") {
  const auto sink = device.spawn("sink", Sink{}, k2k_options.with_block_size(rounds(8, 32)));
  const std::uint32_t senders = rounds(11, 70);
  const auto source = device.spawn("source", Source{}, k2k_options.with_grid_size(senders));
  const SeqAddress to = router.route<SeqMessage>(source, sink);
  for (std::uint32_t sent = 1; sent <= 2 * senders; ++sent) {
    source.block(sent * 3 % senders).call(Emit{to, 1});
    ASSERT_TRUE(eventually([&] { return sink.call(GetStats{}) == Sink::Stats{sent, 0}; }));
  }
}

CASE_F(K2kCallsBasic, LoneMessagesOfAnyLengthArriveWhole, "K2K-29 MSG-11") {
  perch::DeviceBuffer<std::uint32_t> scratch(device, 1);
  const LaunchOptions options = k2k_options.with_block_size(32);
  const auto kernel = device.spawn("sum", BulkForwarder{scratch.data()}, options.with_max_message_size(1200));
  for (std::size_t length = 0; length <= 600; length += length < 40 ? 1 : 56) {
    const auto values = iota_vector<std::uint16_t>(length, static_cast<std::uint16_t>(length));
    ASSERT_EQ(kernel.call(values), checksum(values)) << length;
  }
  BulkForwarder::Array16 inline_value{};
  BulkForwarder::Array32 long_value{};
  for (std::uint16_t first = 0; first < 5; ++first) {
    std::iota(inline_value.begin(), inline_value.end(), first);
    std::iota(long_value.begin(), long_value.end(), first);
    EXPECT_EQ(kernel.call(inline_value), checksum(inline_value));
    EXPECT_EQ(kernel.call(long_value), checksum(long_value));
  }
}

}  // namespace
}  // namespace conformance
