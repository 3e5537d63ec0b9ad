// Kernels leave the card and come back, and neither they nor the rest of the process is the worse for it.
#include <optional>
#include <random>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

using Kernels = std::vector<perch::Kernel<Stamper>>;

Kernels spawn_many(unsigned count, const LaunchOptions& options) {
  Kernels kernels;
  for (unsigned index = 0; index < count; ++index)
    kernels.push_back(spawn_stamper(options, "stamper " + std::to_string(index)));
  return kernels;
}

// Keeps messages in flight to some kernels, and checks every reply.
class Traffic {
 public:
  explicit Traffic(const Kernels& kernels)
      : thread_([this, &kernels](const std::stop_token& stop) { run(kernels, stop); }) {}

  // Waits until every kernel has answered again.
  [[nodiscard]] bool flows() const {
    return eventually([this, later = laps_ + 2] { return laps_ >= later; });
  }

 private:
  void run(const Kernels& kernels, const std::stop_token& stop) {
    for (std::uint32_t turn = 0; !stop.stop_requested(); laps_ = ++turn) {
      for (const auto& kernel : kernels) kernel.send_to(0, turn);
      for (const auto& kernel : kernels)
        ASSERT_EQ(kernel.block(0).receive_for(ample).value(), (Stamp{turn, turn, 0}));
    }
  }

  std::atomic<std::uint32_t> laps_ = 0;
  std::jthread thread_;
};

// A hung call cannot be cancelled, so it is released by stopping the kernels.
testing::AssertionResult ends_beside(const Kernels& kernels, const std::function<void()>& call) {
  std::future<void> running = std::async(std::launch::async, call);
  const bool ended = running.wait_for(ample / 3) == std::future_status::ready;
  if (!ended) {
    for (const auto& kernel : kernels) kernel.deactivate();
  }
  running.get();
  if (!ended) {
    for (const auto& kernel : kernels) kernel.activate();
  }
  return ended ? testing::AssertionSuccess()
               : testing::AssertionFailure() << "it did not end until the kernels were stopped";
}

// A block on every multiprocessor of a GPU. On the reference each block is an OS thread, and one is enough.
LaunchOptions everywhere() {
  return LaunchOptions::multi_block(rounds(1, perch::Device().info().multiprocessors), 32);
}

CASE(Leases, NothingIsLostAcrossThousands, "LEA-1 LIF-7") {
  for (const auto lease : {1ns, 50'000ns}) {
    const auto kernel = spawn_stamper(small.with_queue_capacity(8).with_lease(lease));
    std::uint32_t turn = 0;
    while (kernel.metrics().leases < rounds(1000, 5000)) {
      kernel.send_batch(counting<std::uint32_t>(5, turn));
      ASSERT_EQ(kernel.call(turn + 5), (Stamp{turn + 5, turn + 5, 0}));
      for (const std::uint32_t end = turn + 5; turn < end; ++turn)
        ASSERT_EQ(kernel.receive(), (Stamp{turn, turn, 0}));
      ++turn;
    }
    EXPECT_GT(kernel.metrics().time_away, 0ns);
  }
}

CASE(Leases, AnEventDrivenKernelComesOnlyWhenCalled, "LEA-2") {
  const auto kernel =
      spawn_stamper(LaunchOptions::multi_block(2, 32).with_mode(KernelMode::EventDriven).with_lease(1ms));
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(kernel.metrics().leases, 0U);
  EXPECT_EQ(kernel.block(1).call(1U), (Stamp{1, 0, 1}));
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = kernel.metrics().leases;
    std::this_thread::sleep_for(30ms);
    return kernel.metrics().leases == before;
  }));
}

CASE(Leases, NoWakeUpIsLostAsAnEventDrivenKernelLeaves, "LEA-2") {
  const auto kernel = spawn_stamper(small.with_mode(KernelMode::EventDriven));
  std::mt19937 random(seed() + 10);
  for (std::uint32_t turn = 0; turn < rounds(1000, 3000); ++turn) {
    const auto until = std::chrono::steady_clock::now() + 1us * (random() % 600);
    while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
    ASSERT_EQ(kernel.call_for(turn, ample).value(), (Stamp{turn, turn, 0}));
  }
  EXPECT_GT(kernel.metrics().leases, 10U);
}

void expect_foreign_calls_to_end(const LaunchOptions& options) {
  const Kernels kernels = spawn_many(8, options);
  const Traffic traffic(kernels);
  for (const ForeignCall& call : foreign_calls()) {
    ASSERT_TRUE(traffic.flows());
    EXPECT_TRUE(ends_beside(kernels, call.run)) << call.name;
  }
  EXPECT_TRUE(traffic.flows());
}

// Each runs in a process of its own, where what stalls only once has yet to happen.
class Foreign : public testing::TestWithParam<std::optional<std::uint8_t>> {};
INSTANTIATE_TEST_SUITE_P(Priorities, Foreign,
                         testing::Values(std::nullopt, std::uint8_t{0}, std::uint8_t{255}),
                         [](const auto& each) {
                           return each.param ? std::to_string(*each.param) : "Default";
                         });

CASE_P(Foreign, CallsEndBesideEightBusyKernels, "LEA-3 HW-9") {
  LaunchOptions options = everywhere();
  options.priority = GetParam();
  in_own_process([&] { expect_foreign_calls_to_end(options); });
}

CASE(Leases, AForeignCaptureThatSpansManySucceeds, "LEA-3") {
  const Kernels kernels = spawn_many(2, small.with_lease(1ms));
  const Traffic traffic(kernels);
  EXPECT_NO_THROW(foreign_capture([&] {
    const std::uint64_t later = kernels[0].metrics().leases + 20;
    EXPECT_TRUE(eventually([&] { return kernels[0].metrics().leases >= later; }));
    // Nor does Perch's own set-up disturb it.
    EXPECT_EQ(spawn_stamper().call(3U), (Stamp{3, 0, 0}));
  }));
}

struct Fill {
  std::uint32_t* word;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.global_rank() == 0) ++*word;
  }
};

// Needs more stack than any kernel before it, which a GPU can give only while it is idle.
template <std::size_t Words>
struct Deep {
  using Accepts = perch::Messages<std::uint32_t>;

  PERCH_DEVICE static std::uint32_t through_the_stack(std::uint32_t value) {
    volatile std::uint32_t stack[Words];  // NOLINT(*-avoid-c-arrays)
    for (volatile std::uint32_t& word : stack) word = value;
    return stack[value % Words];
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<Deep>& /*ctx*/, std::uint32_t value) const {
    return through_the_stack(value);
  }
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { through_the_stack(ctx.thread_rank()); }
};

void expect_own_calls_to_end(std::chrono::nanoseconds lease) {
  const perch::Device device;
  const LaunchOptions options = everywhere().with_lease(lease);
  if (lease == perch::forever && device.limits().max_resident_kernels == 1) {
    EXPECT_TRUE(
        refuses(Status::DoesNotFit, {"unlimited", "take turns"}, [&] { return spawn_stamper(options); }));
    return;
  }
  const Kernels kernels = spawn_many(1, options);
  std::optional<Traffic> traffic;
  // Where launches block, nothing can ask a busy kernel to leave before its lease is over.
  if (device.limits().max_resident_kernels > 1) {
    ASSERT_TRUE(traffic.emplace(kernels).flows());
  }
  EXPECT_TRUE(ends_beside(kernels, [&] {
    perch::DeviceBuffer<std::uint32_t> word(device, 1);
    const perch::CoherentBuffer<int> coherent(device, 1);
    const LaunchConfig greedy{.grid_dim = std::uint64_t{2} * device.info().multiprocessors,
                              .shared_mem = device.limits().max_shared_memory_per_block};
    // Enough streams that one shares the kernel's hardware queue, where there are only a few.
    for (std::uint32_t turn = 1; turn <= 8; ++turn) {
      perch::Stream stream(device);
      stream.launch(greedy, Fill{word.data()});
      if (turn % 2 == 0) {
        EXPECT_TRUE(eventually([&] { return stream.done(); }));
      }
      EXPECT_EQ(download(word, stream).at(0), turn);
    }
    EXPECT_EQ(device.spawn("deep", Deep<1024>{}, small).call(3U), 3U);
    perch::Stream stream(device);
    for (const std::uint64_t count : {0U, 1U})
      stream.launch(LaunchConfig::for_num_elems(count, 1), Deep<2048>{});
    stream.synchronize();
  }));
  EXPECT_TRUE(!traffic || traffic->flows());
}

CASE(Leases, PerchsOwnCallsEndBesideAnUnlimitedOne, "LEA-4") {
  in_own_process([] { expect_own_calls_to_end(perch::forever); });
}

CASE(Leases, PerchsOwnCallsEndBesideAVeryLongOne, "LEA-4") {
  in_own_process([] { expect_own_calls_to_end(1h); });
}

CASE(Leases, KeepTheirLengthAtTopPriorityBesideAnUnlimitedOne, "LEA-4") {
  const auto spawn_unlimited = [] {
    return spawn_stamper(small.with_priority(255).with_lease(perch::forever), "unlimited");
  };
  if (launches_block()) {
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"unlimited", "blocking"}, spawn_unlimited));
    return;
  }
  const auto unlimited = spawn_unlimited();
  const auto start = std::chrono::steady_clock::now();
  const auto kernel = spawn_stamper(small.with_priority(255).with_lease(2ms));
  std::this_thread::sleep_for(50ms);
  const auto leases = static_cast<std::int64_t>(kernel.metrics().leases);
  EXPECT_LE(leases, 5 + (std::chrono::steady_clock::now() - start) / 1ms);
}

CASE(Leases, ALoopOfFreesDoesNotStarveAKernel, "LEA-4") {
  const auto kernel = spawn_stamper();
  const std::jthread freeing([](const std::stop_token& stop) {
    while (!stop.stop_requested()) perch::CoherentBuffer<int>(perch::Device(), 1);
  });
  expect_stream_in_order(kernel, 200);
}

CASE(Residency, SixtyFourKernelsAreLiveAtOnce, "LEA-5") {
  const Kernels kernels = spawn_many(64, small);
  const Traffic traffic(kernels);
  for (int lap = 0; lap < 3; ++lap) {
    std::this_thread::sleep_for(10ms);
    EXPECT_TRUE(traffic.flows());
  }
}

CASE(Residency, MoreKernelsThanTheDeviceRunsAtOnceTakeTurns, "LEA-5") {
  const Kernels kernels =
      spawn_many(perch::Device().limits().max_resident_kernels + 3, small.with_queue_capacity(2));
  const Traffic traffic(kernels);
  for (int lap = 0; lap < 3; ++lap) EXPECT_TRUE(traffic.flows());
}

// Two such blocks do not fit one multiprocessor.
LaunchOptions whole_card() {
  const perch::Device device;
  return LaunchOptions::multi_block(device.info().multiprocessors, 32)
      .with_shared_memory(device.limits().max_shared_memory_per_block * 3 / 4)
      .with_queue_capacity(64);
}

CASE(Residency, KernelsThatEachFillTheCardTakeFairTurnsEvenIfOneIsNeverIdle, "LEA-5") {
  const auto hog = spawn_stamper(whole_card(), "hog");
  const Kernels others = spawn_many(2, whole_card());
  const std::jthread flood([&](const std::stop_token& stop) {
    std::array<Stamp, 64> stamps{};
    while (!stop.stop_requested()) {
      static_cast<void>(hog.try_send_batch(counting<std::uint32_t>(64)));
      static_cast<void>(hog.receive_batch_for(stamps, 1ms));
    }
  });
  const Traffic traffic(others);
  for (int lap = 0; lap < 5; ++lap) EXPECT_TRUE(traffic.flows());
  EXPECT_TRUE(eventually([&] { return hog.metrics().handled > 1000; }));
}

CASE(Residency, AKernelThatCanNeverFitIsRefusedWithTheNumbers, "LEA-6") {
  const LaunchOptions options = whole_card();
  const std::string most = "at most " + std::to_string(options.grid_size);
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"grid_size is " + std::to_string(options.grid_size + 1), most},
                      [&] { return spawn_stamper(options.with_grid_size(options.grid_size + 1)); }));
}

CASE(Residency, AnUnlimitedLeaseIsRefusedWhereKernelsWouldTakeTurns, "LEA-6") {
  const auto first = spawn_stamper(whole_card(), "first");
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"unlimited", "take turns"},
                      [&] { return spawn_stamper(whole_card().with_lease(perch::forever)); }));
  first.terminate();
  if (launches_block()) return;
  const auto owner = spawn_stamper(whole_card().with_lease(perch::forever), "owner");
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"'owner' is unlimited", "200%"},
                      [&] { return spawn_stamper(whole_card()); }));
  EXPECT_EQ(owner.block(0).call(1U), (Stamp{1, 0, 0}));
}

}  // namespace
}  // namespace conformance
