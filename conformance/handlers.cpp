// Cases for what a handler can declare: each scope, several message types, spans of any length, large values,
// and hooks.
#include <array>
#include <functional>
#include <random>

#include "support.hpp"

namespace conformance {
namespace {

using perch::Context;
using perch::Scope;
using Bytes = std::vector<std::uint8_t>;

Bytes random_bytes(std::size_t count, std::mt19937& random) {
  Bytes bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(random());
  return bytes;
}

// ---- Scopes ----

// Every thread of the group adds its rank plus one to the message's counter, so the sum shows that the whole
// group ran once.
template <Scope GroupScope>
struct SumRanks {
  using Accepts = perch::Messages<std::uint32_t, std::span<const std::uint8_t>>;
  static constexpr Scope scope = GroupScope;
  std::uint32_t* rank_sums;

  PERCH_DEVICE std::uint32_t operator()(Context<SumRanks>& ctx, std::uint32_t index) const {
    perch::AtomicRef(rank_sums[index]).fetch_add(ctx.rank() + 1);
    ctx.sync();
    return ctx.is_leader() ? index * 2048 + ctx.size() : 0;
  }
  // The returned span is not in the reply buffer, so the group has to copy it there.
  PERCH_DEVICE std::span<const std::uint8_t> operator()(Context<SumRanks>& ctx,
                                                        std::span<const std::uint8_t> values) const {
    return ctx.is_leader() ? values.subspan(values.size() / 3) : values;
  }
};

template <class Handler>
class Scopes : public testing::Test {};
using ScopedHandlers = testing::Types<SumRanks<Scope::Thread>, SumRanks<Scope::Warp>, SumRanks<Scope::Block>>;
TYPED_TEST_SUITE(Scopes, ScopedHandlers, );

TYPED_CASE(Scopes, OneWholeGroupHandlesEachMessage, "MSG-12") {
  constexpr std::uint32_t count = 700;
  constexpr std::uint32_t threads = 150;
  const perch::Device device;
  const std::uint32_t warp = device.info().warp_size;
  perch::DeviceBuffer<std::uint32_t> rank_sums(device, count);
  const auto kernel = device.spawn("sum ranks", TypeParam{rank_sums.data()},
                                   LaunchOptions::single_block(threads).with_max_message_size(4));
  std::vector<std::uint32_t> replies;
  for (std::uint32_t index = 0; index < 50; ++index) replies.push_back(kernel.call(index));
  kernel.send_batch(iota_vector<std::uint32_t>(count - 50, 50));
  while (replies.size() < count) replies.push_back(kernel.template receive<std::uint32_t>());
  kernel.terminate();

  perch::Stream stream(device);
  const std::vector<std::uint32_t> sums = download(rank_sums, stream);
  for (std::uint32_t index = 0; index < count; ++index) {
    const std::uint32_t size = replies[index] % 2048;
    ASSERT_EQ(replies[index] / 2048, index);
    ASSERT_EQ(sums[index], size * (size + 1) / 2);
    if (TypeParam::scope == Scope::Warp)
      ASSERT_TRUE(size == warp || size == threads % warp) << size;
    else
      ASSERT_EQ(size, TypeParam::scope == Scope::Block ? threads : 1);
  }
}

TYPED_CASE(Scopes, TheLeadersSpanIsTheReply, "MSG-12") {
  std::mt19937 random(seed() + 5);
  for (const std::size_t longest : {200U, 1000U}) {
    const auto kernel = perch::Device().spawn(
        "sum ranks", TypeParam{},
        LaunchOptions::single_block(100).with_max_message_size(longest).without_auto_activate());
    std::vector<Bytes> spans;
    for (int index = 0; index < 150; ++index)
      kernel.send(spans.emplace_back(random_bytes(random() % (longest + 1), random)));
    kernel.activate();
    for (const Bytes& values : spans) {
      const Bytes expected(values.begin() + std::ssize(values) / 3, values.end());
      ASSERT_EQ(kernel.template receive<Bytes>(), expected);
      ASSERT_EQ(kernel.call(values), expected);
    }
  }
}

// ---- Several types ----

struct Add {
  int amount;
};
struct Total {};
using Medium = std::array<std::uint16_t, 101>;
using Large = std::array<std::uint32_t, 300>;

struct Accumulator {
  using Accepts = perch::Messages<Add, Total, char, Medium, Large, std::span<const double>>;
  std::int64_t total = 0;

  PERCH_DEVICE void operator()(Context<Accumulator>& ctx, Add add) {
    if (add.amount < 0)
      ctx.fail(3);
    else if (ctx.is_leader())
      total += add.amount;
  }
  PERCH_DEVICE std::int64_t operator()(Context<Accumulator>& /*ctx*/, Total /*request*/) const {
    return total;
  }
  PERCH_DEVICE char operator()(Context<Accumulator>& /*ctx*/, char character) const {
    return static_cast<char>(character + 1);
  }
  PERCH_DEVICE Medium operator()(Context<Accumulator>& /*ctx*/, const Medium& medium) const { return medium; }
  PERCH_DEVICE Large operator()(Context<Accumulator>& /*ctx*/, const Large& large) const { return large; }
  PERCH_DEVICE double operator()(Context<Accumulator>& /*ctx*/, std::span<const double> values) const {
    double sum = 0;
    for (const double value : values) sum += value;
    return sum;
  }
};

template <class Array>
Array counted_from(unsigned first) {
  Array array{};
  std::iota(array.begin(), array.end(), static_cast<typename Array::value_type>(first));
  return array;
}

CASE(Types, EachHasItsOwnReplyOrNone, "MSG-10") {
  const auto kernel =
      perch::Device().spawn("accumulator", Accumulator{}, small_options.with_queue_capacity(7));
  for (unsigned iteration = 1; iteration <= 20; ++iteration) {
    kernel.send(Add{2});
    kernel.call(Add{3});
    ASSERT_EQ(kernel.call(Total{}), 5 * iteration);
    ASSERT_EQ(kernel.call('a'), 'b');
    ASSERT_EQ(kernel.call(counted_from<Medium>(iteration)), counted_from<Medium>(iteration));
    ASSERT_EQ(kernel.call(counted_from<Large>(iteration)), counted_from<Large>(iteration));
    ASSERT_EQ(kernel.call(std::vector<double>(iteration, 0.5)), 0.5 * iteration);
  }
  EXPECT_EQ(kernel.try_receive().status(), Status::NoReply);
}

CASE(Types, RepliesOfDifferentTypesKeepTheirOrder, "MSG-10 MSG-2") {
  const auto kernel =
      perch::Device().spawn("accumulator", Accumulator{}, small_options.with_queue_capacity(7));
  for (unsigned iteration = 1; iteration <= 20; ++iteration) {
    kernel.deactivate();
    kernel.send_batch(std::array{'x', 'y'});
    kernel.send(Add{1});
    kernel.send(counted_from<Large>(iteration));
    kernel.send(counted_from<Medium>(iteration));
    kernel.send(Total{});
    kernel.activate();
    ASSERT_TRUE(refuses(Status::WrongType, {"stays queued"}, [&] { return kernel.receive<double>(); }));
    ASSERT_TRUE(eventually([&] { return kernel.metrics().output_depth == 5; }));
    std::array<char, 5> characters{};
    ASSERT_EQ(kernel.receive_batch(characters), 2U);
    ASSERT_STREQ(characters.data(), "yz");
    ASSERT_EQ(kernel.receive<Large>(), counted_from<Large>(iteration));
    ASSERT_EQ(std::get<Medium>(kernel.receive()), counted_from<Medium>(iteration));
    ASSERT_EQ(kernel.receive<std::int64_t>(), iteration);
  }
}

CASE(Types, AMessageWithNoReplyNeedsNoReceiverAndCanStillFail, "MSG-10 MSG-9") {
  const auto kernel =
      perch::Device().spawn("accumulator", Accumulator{}, small_options.with_queue_capacity(4));
  kernel.send_batch(std::vector<Add>(500, Add{1}));
  kernel.send(Add{-1});
  EXPECT_EQ(kernel.call_for(Add{-1}, long_timeout).handler_code(), 3U);
  EXPECT_EQ(kernel.metrics().failed, 2U);
  EXPECT_EQ(kernel.call(Total{}), 500);
}

CASE(Types, UnhandledMessagesComeBackWithTheirTypes, "MSG-10 LIF-3") {
  const auto kernel =
      perch::Device().spawn("accumulator", Accumulator{}, small_options.without_auto_activate());
  kernel.send(Add{8});
  kernel.send(std::vector{1.0, 2.0});
  const auto unhandled = kernel.terminate(perch::Stop::Now);
  ASSERT_EQ(unhandled.size(), 2U);
  EXPECT_EQ(std::get<Add>(unhandled[0].message).amount, 8);
  EXPECT_EQ(std::get<std::vector<double>>(unhandled[1].message), (std::vector{1.0, 2.0}));
}

// Echoes arrays of several lengths, so that replies end at different offsets within a word of the transport.
template <std::size_t... Lengths>
struct Echo {
  using Accepts = perch::Messages<std::array<std::uint8_t, Lengths>...>;

  template <std::size_t Length>
  PERCH_DEVICE std::array<std::uint8_t, Length> operator()(
      Context<Echo>& /*ctx*/, const std::array<std::uint8_t, Length>& bytes) const {
    return bytes;
  }
};

template <std::size_t... Lengths>
void expect_echoes() {
  const auto kernel = perch::Device().spawn("echo", Echo<Lengths...>{}, small_options);
  const auto echoes = [&](const auto& bytes) { return kernel.call(bytes) == bytes; };
  for (unsigned iteration = 0; iteration < 10; ++iteration) {
    EXPECT_TRUE((echoes(counted_from<std::array<std::uint8_t, Lengths>>(200 + iteration)) && ...));
  }
}

CASE(Types, OfOddSizesComeBackWhole, "MSG-1") { expect_echoes<1, 6, 7, 9, 13, 19, 63, 64, 65>(); }

// ---- Spans ----

struct Skip {
  std::uint32_t bytes;
};
struct Overflow {};
struct Tick {};

template <perch::Ordering Order>
struct Invert {
  using Accepts = perch::Messages<std::span<const std::uint8_t>, Skip, Overflow, Tick>;
  static constexpr perch::Ordering ordering = Order;

  PERCH_DEVICE std::span<std::uint8_t> operator()(Context<Invert>& ctx,
                                                  std::span<const std::uint8_t> in) const {
    const auto out = ctx.template reply_buffer<std::uint8_t>().first(in.size());
    for (std::size_t i = ctx.rank(); i < in.size(); i += ctx.size())
      out[i] = static_cast<std::uint8_t>(~in[i]);
    return out;
  }
  PERCH_DEVICE std::span<std::uint8_t> operator()(Context<Invert>& ctx, Skip skip) const {
    const auto out = ctx.template reply_buffer<std::uint8_t>().first(200);
    for (unsigned i = ctx.rank(); i < out.size(); i += ctx.size()) out[i] = static_cast<std::uint8_t>(i);
    return out.subspan(skip.bytes);
  }
  PERCH_DEVICE std::span<std::uint8_t> operator()(Context<Invert>& ctx, Overflow /*request*/) const {
    const auto out = ctx.template reply_buffer<std::uint8_t>();
    return {out.data(), out.size() + 1};
  }
  PERCH_DEVICE void operator()(Context<Invert>& /*ctx*/, Tick /*tick*/) const {}
};
using Inverter = Invert<perch::Ordering::ReleaseAcquire>;

Bytes inverted(Bytes bytes) {
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(~byte);
  return bytes;
}

template <class Handler>
class Spans : public testing::Test {};
using Inverters = testing::Types<Inverter, Invert<perch::Ordering::MessageOnly>>;
TYPED_TEST_SUITE(Spans, Inverters, );

TYPED_CASE(Spans, OfMixedLengthsWrapTheRings, "MSG-11") {
  std::mt19937 random(seed() + 6);
  const auto kernel = perch::Device().spawn("invert", TypeParam{},
                                            small_options.with_queue_capacity(3).with_max_message_size(300));
  for (std::uint32_t round = 0; round < rounds(400, 20'000); ++round) {
    const Bytes sent = random_bytes(random() % (round % 4 == 0 ? 301 : 70), random);
    const Bytes called = random_bytes(random() % 70, random);
    kernel.send(sent);
    if (round % 3 == 0) {
      ASSERT_EQ(kernel.call(called), inverted(called));
    }
    ASSERT_EQ(kernel.receive(), inverted(sent));
  }
}

CASE(Spans64KiB, GoBothWaysWhole, "MSG-11") {
  std::mt19937 random(seed() + 7);
  const auto kernel = perch::Device().spawn(
      "invert", Inverter{}, small_options.with_queue_capacity(2).with_max_message_size(65536));
  for (const std::size_t length : {65536U, 0U, 65535U, 1U, 65536U}) {
    const Bytes bytes = random_bytes(length, random);
    EXPECT_EQ(kernel.call(bytes), inverted(bytes));
  }
}

// A transport that tags each word with the low bits of a counter must not mistake a stale word, written
// exactly one wrap of the tag ago, for a new one.
CASE(Tags, AWordLeftByALongMessageNeverPassesForANewOne, "MSG-1") {
  std::mt19937 random(seed() + 8);
  const auto kernel = perch::Device().spawn(
      "invert", Inverter{},
      LaunchOptions::single_block(16).with_max_message_size(64).with_queue_capacity(70'000));
  for (const std::size_t period : {2U, 256U, 65536U}) {
    for (std::uint32_t iteration = 0; iteration < (period < 1000 ? 20 : rounds(1, 20)); ++iteration) {
      const Bytes longest = random_bytes(64, random);
      const Bytes shorter = random_bytes(random() % 64, random);
      ASSERT_EQ(kernel.call(longest), inverted(longest));
      kernel.send_batch(std::vector<Tick>(period - 1));
      ASSERT_TRUE(eventually([&] { return kernel.metrics().input_depth == 0; }));
      ASSERT_EQ(kernel.call(shorter), inverted(shorter));
    }
  }
}

// Such a word is also left in a long packet's extension, by the last message that had one.
CASE(Tags, AnExtensionIsNeverTakenForThatOfALaterMessage, "MSG-1") {
  std::mt19937 random(seed() + 9);
  const auto kernel = perch::Device().spawn(
      "invert", Inverter{}, small_options.with_max_message_size(400).with_input_queue_capacity(70'000));
  for (std::uint32_t iteration = 0; iteration < rounds(2, 20); ++iteration) {
    const Bytes bytes = random_bytes(400, random);
    ASSERT_EQ(kernel.call(bytes), inverted(bytes));
    kernel.send_batch(std::vector<Tick>(65'534));
    ASSERT_TRUE(eventually([&] { return kernel.metrics().input_depth == 0; }));
    ASSERT_EQ(kernel.call(Bytes{1}), Bytes{254});
  }
}

// A body is in the doorbell, in an extension, staged from the ring or read in place, by its length and the
// options.
TYPED_CASE(Spans, OfEveryLengthArriveWholeOneByOne, "MSG-11") {
  std::mt19937 random(seed() + 10);
  for (const std::size_t longest : {65U, 256U, 600U}) {
    for (const std::size_t blocks : {1U, 2U}) {
      const auto kernel = perch::Device().spawn(
          "invert", TypeParam{}, small_options.with_grid_size(blocks).with_max_message_size(longest));
      for (std::size_t shortfall = 0; shortfall <= longest; shortfall += rounds(7, 1)) {
        const Bytes bytes = random_bytes(longest - shortfall, random);
        ASSERT_EQ(kernel.call(bytes), inverted(bytes)) << longest;
      }
    }
  }
}

CASE(Replies, MayStartAnywhereInTheirBufferButNotPassItsEnd, "MSG-11") {
  const auto kernel = perch::Device().spawn("invert", Inverter{}, small_options);
  EXPECT_EQ(kernel.options().max_message_size, 1024U);
  EXPECT_EQ(kernel.call(Skip{3}), iota_vector<std::uint8_t>(197, 3));
  EXPECT_TRUE(
      refuses(Status::ReplyTooLarge, {"max_message_size", "1024"}, [&] { return kernel.call(Overflow{}); }));
  kernel.send(Overflow{});
  EXPECT_EQ(kernel.receive_for(long_timeout).status(), Status::ReplyTooLarge);
  EXPECT_EQ(kernel.call(Skip{200}), Bytes());
}

CASE(InPlace, MessagesAreWrittenAndReadInTheQueue, "MSG-7") {
  const auto kernel = perch::Device().spawn("invert", Inverter{},
                                            small_options.with_max_message_size(5000).with_queue_capacity(1));
  const auto write = [](std::span<std::uint8_t> values) {
    std::iota(values.begin(), values.end(), std::uint8_t{9});
  };
  Bytes read;
  const auto keep = [&](std::span<const std::uint8_t> values) { read.assign(values.begin(), values.end()); };
  for (const std::size_t length : {5000U, 10U, 0U}) {
    EXPECT_EQ(kernel.try_receive_in_place<std::uint8_t>(keep).status(), Status::NoReply);
    kernel.send_in_place<std::uint8_t>(length, write);
    EXPECT_NE(kernel.try_send_in_place<std::uint8_t>(1, write), Status::Ok);
    kernel.receive_in_place<std::uint8_t>(keep);
    EXPECT_EQ(read, inverted(iota_vector<std::uint8_t>(length, 9)));
  }
  EXPECT_EQ(kernel.send_in_place_for<std::uint8_t>(5001, write, long_timeout), Status::MessageTooLarge);
  EXPECT_EQ(kernel.receive_in_place_for<std::uint8_t>(keep, 1ms).status(), Status::Timeout);
  EXPECT_EQ(kernel.receive_in_place_for<std::uint8_t>(keep, 0ms).status(), Status::Timeout);
  kernel.send_in_place<std::uint8_t>(1, write);
  EXPECT_TRUE(kernel.receive_in_place_for<std::uint8_t>(keep, long_timeout));
}

CASE(InPlace, ACallbackThatThrowsOrReentersLosesNothing, "MSG-7") {
  const auto kernel = perch::Device().spawn("invert", Inverter{}, small_options);
  const auto resend = [&](std::span<std::uint8_t> /*values*/) { kernel.send(Tick{}); };
  const auto reread = [&](std::span<const std::uint8_t> /*values*/) { kernel.receive(); };
  EXPECT_TRUE(refuses(Status::InvalidState, {"in-place callback"},
                      [&] { kernel.send_in_place<std::uint8_t>(1, resend); }));
  EXPECT_EQ(kernel.metrics().sent, 0U);
  kernel.send(Bytes{1});
  EXPECT_TRUE(refuses(Status::InvalidState, {"in-place callback"},
                      [&] { kernel.receive_in_place<std::uint8_t>(reread); }));
  EXPECT_EQ(kernel.receive(), Bytes{254});
}

CASE(Oversize, AMessageIsRefusedByNameAndNothingIsQueued, "MSG-11") {
  const auto kernel = perch::Device().spawn("invert", Inverter{}, small_options.with_max_message_size(300));
  EXPECT_TRUE(refuses(Status::MessageTooLarge, {"301 bytes", "max_message_size is 300"},
                      [&] { kernel.send(Bytes(301)); }));
  EXPECT_TRUE(refuses(Status::MessageTooLarge, {"70000 bytes"}, [&] { return kernel.call(Bytes(70'000)); }));
  EXPECT_EQ(kernel.try_send(Bytes(301)), Status::MessageTooLarge);
  EXPECT_EQ(kernel.metrics().sent, 0U);
}

// ---- Hooks ----

// Keeps one counter for each thread. The counters are in shared memory while the kernel is resident, and in
// device memory otherwise.
struct SharedCounters {
  using Accepts = perch::Messages<std::uint32_t>;
  std::uint32_t* backing = nullptr;
  std::uint32_t entries = 0;
  std::uint32_t exits = 0;

  PERCH_DEVICE void on_enter(perch::LaunchContext& ctx) {
    ctx.shared<std::uint32_t>()[ctx.thread_rank()] = backing[ctx.thread_rank()];
    if (ctx.thread_rank() == 0) ++entries;
  }
  PERCH_DEVICE void on_leave(perch::LaunchContext& ctx) {
    backing[ctx.thread_rank()] = ctx.shared<std::uint32_t>()[ctx.thread_rank()];
    if (ctx.thread_rank() == 0) ++exits;
  }
  PERCH_DEVICE std::uint32_t operator()(Context<SharedCounters>& ctx, std::uint32_t thread) const {
    const std::span<std::uint32_t> counters = ctx.shared<std::uint32_t>();
    counters[ctx.rank()] += ctx.rank();
    ctx.sync_block();
    return counters[thread];
  }
};

CASE(Hooks, CarrySharedMemoryAcrossLeases, "LEA-1") {
  const perch::Device device;
  perch::DeviceBuffer<std::uint32_t> backing(device, 96);
  const auto kernel =
      device.spawn("counters", SharedCounters{backing.data()},
                   LaunchOptions::single_block(96).with_shared_memory(50'000).with_lease(100us));
  for (std::uint32_t seq = 1; seq < 100 || kernel.metrics().leases < 20; ++seq) {
    ASSERT_EQ(kernel.call(seq % 96), seq * (seq % 96));
  }
  kernel.deactivate();
  const SharedCounters state = kernel.read_state();
  EXPECT_EQ(state.entries, kernel.metrics().leases);
  EXPECT_EQ(state.exits, state.entries);
}

}  // namespace
}  // namespace conformance
