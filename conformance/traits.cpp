// Cases for PERCH_TRAITS, and for serial scope, at which one thread handles messages in order.
#include "k2k_support.hpp"

namespace conformance::traits {
namespace {

constexpr std::uint64_t mix(std::uint64_t hash, std::uint64_t value) { return hash * 31 + value; }

// Hashes all that it gets, with no test for the leader. The hash changes if a value is lost, repeated or
// reordered.
struct Hasher {
  using Accepts =
      perch::Messages<std::uint64_t, std::span<const std::uint32_t>, SeqMessage, Ask, std::uint32_t>;
  static constexpr std::uint32_t most_threads = 96;
  std::uint64_t hash = 0;
  std::uint32_t* hook_threads = nullptr;  // This counts the threads that ran `on_enter`, and then `on_leave`.
  std::array<std::uint32_t, 40> doubled{};
  std::array<std::uint32_t, 4> next_seq{};

  PERCH_DEVICE std::uint64_t operator()(perch::Context<Hasher>& ctx, std::uint64_t value) {
    if (value >= fail_with || ctx.size() != 1 || !ctx.is_leader()) ctx.fail(7);
    ctx.sync();
    return hash = mix(hash, value);
  }
  PERCH_DEVICE std::span<const std::uint32_t> operator()(perch::Context<Hasher>& /*ctx*/,
                                                         std::span<const std::uint32_t> values) {
    for (std::size_t at = 0; at < values.size(); ++at) doubled[at] += 2 * values[at];
    return {doubled.data(), values.size()};
  }
  PERCH_DEVICE void operator()(perch::Context<Hasher>& ctx, SeqMessage message) {
    if (next_seq[message.sender]++ != message.seq) ctx.fail(8);
  }
  // Returns how many of the requests were sent.
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Hasher>& ctx, Ask ask) const {
    std::uint32_t sent = 0;
    while (sent < ask.count && ctx.ask(ask.to, {0, sent}) == Status::Ok) ++sent;
    return sent;
  }
  PERCH_DEVICE void operator()(perch::Context<Hasher>& /*ctx*/, std::uint32_t reply) {
    hash = mix(hash, reply);
  }

  PERCH_DEVICE void on_enter(perch::LaunchContext& /*ctx*/) const {
    perch::AtomicRef(hook_threads[0]).fetch_add(1);
  }
  PERCH_DEVICE void on_leave(perch::LaunchContext& /*ctx*/) const {
    perch::AtomicRef(hook_threads[1]).fetch_add(1);
  }

 private:
  // The declaration has its effect wherever it is.
  PERCH_TRAITS(perch::Hook::OnLeave, perch::Scope::Serial, perch::MaxSends{3},
               perch::NoSends<std::uint32_t, SeqMessage>{}, perch::MaxBlockSize{most_threads},
               perch::Hook::OnEnter);
};

// The README's handler, which has no K2K and so takes single messages from the doorbell.
struct RunningSum {
  using Accepts = perch::Messages<std::uint32_t>;
  PERCH_TRAITS(perch::Scope::Serial, perch::Ordering::MessageOnly);
  std::uint32_t total = 0;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<RunningSum>& /*ctx*/, std::uint32_t x) {
    return total += x;
  }
};
static_assert(std::is_aggregate_v<RunningSum> && sizeof(RunningSum) == sizeof(std::uint32_t));

class SerialScope : public K2kFixture {
 protected:
  const LaunchOptions options = LaunchOptions::single_block(Hasher::most_threads);
  perch::DeviceBuffer<std::uint32_t> hook_threads{device, 2};
};

CASE_F(SerialScope, OneThreadOfEachBlockHandlesCallsAndBatchesInOrder, "MSG-22") {
  const std::uint32_t count = rounds(70, 1000);
  for (const std::size_t threads : {1U, 256U}) {
    const auto sum = device.spawn("sum", RunningSum{.total = 5}, LaunchOptions::multi_block(2, threads));
    EXPECT_EQ(sum.block(0).call(2U), 7U);
    EXPECT_EQ(sum.block(0).call(3U), 10U);
    sum.block(1).send_batch(iota_vector<std::uint32_t>(count));
    for (std::uint32_t x = 0; x < count; ++x)
      ASSERT_EQ(sum.receive_for(long_timeout).value(), 5 + x * (x + 1) / 2);
  }
}

CASE_F(SerialScope, HasSpansFailuresAndHooksUnderAnyLease, "MSG-22 MSG-21") {
  const auto hasher = device.spawn("hasher", Hasher{1, hook_threads.data()}, options.with_lease(1ns));
  std::uint64_t hash = 1;
  for (std::uint64_t value = 0; value < 3; ++value) EXPECT_EQ(hasher.call(value), hash = mix(hash, value));
  EXPECT_EQ(hasher.call_for(std::uint64_t{fail_with}, long_timeout).handler_code(), 7U);
  EXPECT_EQ(hasher.call(std::vector{1U, 2U, 3U}), (std::vector{2U, 4U, 6U}));
  EXPECT_EQ(hasher.call(std::vector{1U, 2U}), (std::vector{4U, 8U}));
  hasher.terminate();
  EXPECT_EQ(hasher.metrics().failed, 1U);

  perch::Stream stream(device);
  const std::vector<std::uint32_t> threads = download(hook_threads, stream);
  EXPECT_EQ(threads[0], threads[1]);
  EXPECT_GT(threads[0], 0U);
  EXPECT_EQ(threads[0] % Hasher::most_threads, 0U);
}

CASE_F(SerialScope, SendsToAndReceivesFromKernels, "MSG-22 MSG-21") {
  const std::uint32_t count = rounds(20, 2000);
  const auto hasher = device.spawn("hasher", Hasher{1, hook_threads.data()}, options);
  const auto sink = device.spawn("sink", Sink{}, k2k_options);
  const auto sources = device.spawn("sources", Source{}, k2k_options.with_grid_size(3));
  sources.send_batch(std::vector(3, Emit{router.route<SeqMessage>("sources", "hasher"), count}));
  EXPECT_EQ(hasher.call(Ask{router.route<SeqMessage, std::uint32_t>("hasher", "sink"), 5}), 3U);
  wait_all_idle({"sources", "hasher", "sink"});
  hasher.terminate();
  EXPECT_EQ(hasher.read_state().hash, mix(mix(mix(1, 0), 1), 2));
  EXPECT_EQ(hasher.read_state().next_seq, (std::array{count, count, count, 0U}));
  EXPECT_EQ(hasher.metrics().failed, 0U);
}

struct Bounded {
  PERCH_TRAITS(perch::MaxBlockSize{64});
  std::uint32_t* threads;

  PERCH_DEVICE void operator()(perch::LaunchContext& /*ctx*/) const {
    perch::AtomicRef(*threads).fetch_add(1);
  }
};

CASE(Traits, MaxBlockSizeLimitsOrdinaryKernelsAndHandlers, "MSG-21") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> threads(device, 1);
  stream.launch({1, 64}, Bounded{threads.data()});
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"65", "64"},
                      [&] { stream.launch({1, 65}, Bounded{threads.data()}); }));
  EXPECT_EQ(download(threads, stream).front(), 64U);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"128", "96"}, [&] {
    return device.spawn("hasher", Hasher{0, nullptr}, LaunchOptions::single_block(128));
  }));
}

struct PrivatelyBounded {
  std::uint32_t* threads;

  PERCH_DEVICE void operator()(perch::LaunchContext& /*ctx*/) const {
    perch::AtomicRef(*threads).fetch_add(max_block_size);
  }

 private:
  static constexpr unsigned max_block_size = 1;
};

CASE(Traits, AMemberThatLooksLikeASlipIsReportedOnceAndStillIgnored, "MSG-23") {
  // The report is made once in a process.
  in_own_process([] {
    const perch::Device device;
    perch::Stream stream(device);
    perch::DeviceBuffer<std::uint32_t> threads(device, 1);
    const auto said_by_launch = [&] {
      testing::internal::CaptureStderr();
      stream.launch({1, 2}, PrivatelyBounded{threads.data()});
      return testing::internal::GetCapturedStderr();
    };
    EXPECT_NE(said_by_launch().find("PrivatelyBounded' has a `max_block_size` that is not a public constant"),
              std::string::npos);
    EXPECT_EQ(said_by_launch(), "");
    EXPECT_EQ(download(threads, stream).front(), 4U);
  });
}

}  // namespace
}  // namespace conformance::traits
