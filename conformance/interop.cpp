// Perch beside an application's own streams and memory, and messages that wait for a stream.
#include "foreign.hpp"
#include "k2k_support.hpp"

namespace conformance {
namespace {

// Streams of the application's, each stuck at a gate until it is told to go on.
class Holds : public testing::Test {
 protected:
  static constexpr auto a_while = 30ms;
  const perch::Device device;
  std::array<Gate, 2> gates;
  std::array<perch::Stream, 2> streams{perch::Stream(device), perch::Stream(device)};

  void TearDown() override { open_all(); }

  void open_all() {
    for (Gate& gate : gates) gate.open();
  }

  // Where launches block, no stream is ever behind the host.
  perch::Event stuck(std::size_t which) {
    if (launches_block()) gates.at(which).open();
    streams.at(which).launch({}, gates.at(which).handler());
    return streams.at(which).record();
  }

  template <class Handler>
  static void expect_handled_only(const perch::Kernel<Handler>& kernel, std::uint64_t count) {
    if (launches_block()) return;
    EXPECT_TRUE(eventually([&] { return kernel.metrics().handled >= count; }));
    std::this_thread::sleep_for(a_while);
    EXPECT_EQ(kernel.metrics().handled, count);
  }
};

// NOLINTNEXTLINE(misc-multiple-inheritance): it is how GoogleTest adds a parameter to a fixture.
class HoldModes : public Holds, public testing::WithParamInterface<KernelMode> {};
INSTANTIATE_TEST_SUITE_P(, HoldModes, testing::Values(KernelMode::Persistent, KernelMode::EventDriven),
                         testing::PrintToStringParamName());

CASE_P(HoldModes, EachHoldKeepsBackWhatFollowsIt, "INT-1") {
  const auto kernel = spawn_stamper(LaunchOptions::multi_block(2, 32).with_mode(GetParam()));
  const auto send_to_both = [&](std::uint32_t value) {
    for (const std::size_t block : {0U, 1U}) kernel.send_to(block, value);
  };
  send_to_both(0);
  kernel.wait_idle(ample);
  kernel.hold_until(stuck(0));
  send_to_both(1);
  kernel.hold_until(stuck(1));
  send_to_both(2);
  auto answer = kernel.block(1).call_async(3U);

  expect_handled_only(kernel, 2);
  gates[0].open();
  expect_handled_only(kernel, 4);
  gates[1].open();
  EXPECT_EQ(answer.get_for(ample).value(), (Stamp{3, 3, 1}));
  for (const std::uint32_t block : {0U, 1U}) {
    for (std::uint32_t value = 0; value < 3; ++value)
      EXPECT_EQ(kernel.block(block).receive_for(ample).value(), (Stamp{value, value, block}));
  }
}

CASE_F(Holds, ALaterEventThatIsDoneFirstLetsNothingPast, "INT-1") {
  const auto kernel = spawn_stamper();
  kernel.call(0U);
  kernel.hold_until(stuck(0));
  auto first = kernel.call_async(1U);
  kernel.hold_until(stuck(1));
  auto second = kernel.call_async(2U);
  gates[1].open();
  expect_handled_only(kernel, 1);
  gates[0].open();
  EXPECT_EQ(second.get_for(ample).value(), (Stamp{2, 2, 0}));
  EXPECT_EQ(first.get_for(ample).value(), (Stamp{1, 1, 0}));
}

CASE_F(Holds, AKernelWithK2KWaitsToo, "INT-1") {
  const auto kernel = device.spawn("sink", Sink{}, small);
  kernel.call(Note{0, 0});
  kernel.hold_until(stuck(0));
  auto answer = kernel.call_async(Note{0, 1});
  expect_handled_only(kernel, 1);
  gates[0].open();
  EXPECT_EQ(answer.get_for(ample).value(), 1U);
}

CASE_F(Holds, HeldMessagesPushBackAndAreHandedBack, "INT-2") {
  const auto kernel = spawn_stamper(small.with_input_queue_capacity(2));
  kernel.call(0U);
  kernel.hold_until(stuck(0));
  kernel.send_batch(counting<std::uint32_t>(2, 1));
  if (launches_block()) {
    EXPECT_TRUE(kernel.terminate().empty());
    return;
  }
  EXPECT_EQ(kernel.send_for(3U, a_while), Status::InputFull);
  EXPECT_TRUE(refuses(Status::Timeout, {}, [&] { kernel.wait_idle(a_while); }));
  std::vector<std::uint32_t> back;
  for (const auto& unhandled : kernel.terminate(perch::Stop::Now, ample)) back.push_back(unhandled.message);
  EXPECT_EQ(back, counting<std::uint32_t>(2, 1));
  open_all();
}

CASE_F(Holds, TerminatingWaitsForHeldMessages, "INT-2") {
  const auto kernel = spawn_stamper();
  kernel.call(0U);
  kernel.hold_until(stuck(0));
  kernel.send(1U);
  auto stopping =
      std::async(std::launch::async, [&] { return kernel.terminate(perch::Stop::AfterQueued, ample); });
  expect_handled_only(kernel, 1);
  gates[0].open();
  EXPECT_TRUE(stopping.get().empty());
  EXPECT_EQ(kernel.receive(), (Stamp{1, 1, 0}));
}

// Such a kernel gives up its queue once it has been stuck for two seconds, and a hold is not that.
CASE_F(Holds, TerminatingAKernelWithK2KOutlastsALongHold, "INT-2") {
  const auto kernel = device.spawn("sink", Sink{}, small);
  kernel.call(Note{0, 0});
  kernel.hold_until(stuck(0));
  kernel.send(Note{0, 1});
  auto stopping =
      std::async(std::launch::async, [&] { return kernel.terminate(perch::Stop::AfterQueued, ample); });
  stopping.wait_for(2500ms);
  gates[0].open();
  EXPECT_TRUE(stopping.get().empty());
  EXPECT_EQ(kernel.receive<std::uint32_t>(), 1U);
}

CASE_F(Holds, AHoldThatCannotWorkIsRefused, "INT-3") {
  const auto kernel = spawn_stamper();
  perch::Event event = streams[0].record();
  const auto holding = std::views::iota(0U, 1U) | std::views::transform([&](std::uint32_t value) {
                         kernel.hold_until(event);
                         return value;
                       });
  EXPECT_TRUE(refuses(Status::InvalidState, {"in-place"}, [&] { kernel.send_batch(holding); }));
  const perch::Event moved = std::move(event);
  // NOLINTNEXTLINE(bugprone-use-after-move)
  EXPECT_TRUE(refuses(Status::InvalidState, {"moved"}, [&] { kernel.hold_until(event); }));
  EXPECT_EQ(kernel.call(5U), (Stamp{5, 0, 0}));
  kernel.terminate();
  EXPECT_TRUE(refuses(Status::Terminated, {"'stamper'"}, [&] { kernel.hold_until(moved); }));
}

// The message is where the numbers are.
struct Tripler {
  static constexpr std::size_t count = 4096;
  using Accepts = perch::Messages<std::uint32_t*>;

  PERCH_DEVICE void operator()(perch::Context<Tripler>& ctx, std::uint32_t* numbers) const {
    for (std::size_t at = ctx.rank(); at < count; at += ctx.size()) numbers[at] *= 3;
  }
};

struct SlowIncrement {
  std::uint32_t* numbers;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.thread_rank() == 0) ctx.sleep(200us);
    ctx.sync_block();
    for (std::size_t at = ctx.thread_rank(); at < Tripler::count; at += ctx.block_size()) ++numbers[at];
  }
};

// The two steps do not commute, so the result shows that each waited for the other.
CASE(Interop, AStreamAndAKernelTakeTurnsOnEitherSidesMemory, "INT-1 INT-4 INT-5") {
  const perch::Device device;
  constexpr std::size_t bytes = Tripler::count * sizeof(std::uint32_t);
  const auto native = foreign_stream();
  const auto theirs = foreign_memory(bytes);
  perch::DeviceBuffer<std::uint32_t> ours(device, Tripler::count);
  perch::Stream stream = perch::Stream::borrow(device, native.get());
  const auto kernel = device.spawn("tripler", Tripler{}, small);

  std::atomic<bool> is_over = false;
  auto meddler = std::async(std::launch::async, [&] {
    for (; !is_over; std::this_thread::sleep_for(5ms)) static_cast<void>(foreign_memory(bytes));
  });
  for (std::uint32_t* const numbers : {reinterpret_cast<std::uint32_t*>(theirs.get()), ours.data()}) {
    std::vector<std::uint32_t> expected = counting<std::uint32_t>(Tripler::count);
    std::vector<std::uint32_t> got(Tripler::count);
    foreign_copy(native.get(), std::as_bytes(std::span(expected)), reinterpret_cast<std::byte*>(numbers));
    for (std::uint32_t turn = 0; turn < rounds(20, 300); ++turn) {
      stream.launch({.block_dim = 32}, SlowIncrement{numbers});
      kernel.hold_until(stream.record());
      EXPECT_EQ(kernel.call_for(numbers, ample).status(), Status::Ok);
      for (std::uint32_t& number : expected) number = (number + 1) * 3;
    }
    foreign_copy(native.get(), std::as_bytes(std::span(numbers, Tripler::count)),
                 reinterpret_cast<std::byte*>(got.data()));
    stream.synchronize();
    EXPECT_EQ(got, expected);
  }
  is_over = true;
  meddler.get();
}

}  // namespace
}  // namespace conformance
