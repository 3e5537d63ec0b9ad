// Cases for leases and residency. Kernels leave the GPU and are relaunched without losing anything, and they
// never hang the rest of the process.
#include <optional>
#include <random>

#include "leases_support.hpp"

namespace conformance {
namespace {

CASE(Leases, NothingIsLostAcrossThousandsOfLeases, "LEA-1 LIF-7") {
  for (const auto lease : {1ns, 50'000ns}) {
    const auto kernel = spawn_sequencer(small_options.with_queue_capacity(8).with_lease(lease));
    std::uint32_t seq = 0;
    while (kernel.metrics().leases < rounds(1000, 5000)) {
      kernel.send_batch(iota_vector<std::uint32_t>(5, seq));
      ASSERT_EQ(kernel.call(seq + 5), (Response{seq + 5, seq + 5, 0}));
      for (const std::uint32_t end = seq + 5; seq < end; ++seq)
        ASSERT_EQ(kernel.receive(), (Response{seq, seq, 0}));
      ++seq;
    }
    EXPECT_GT(kernel.metrics().time_away, 0ns);
  }
}

CASE(Leases, AnEventDrivenKernelIsLaunchedOnlyForAMessage, "LEA-2") {
  const auto kernel =
      spawn_sequencer(LaunchOptions::multi_block(2, 32).with_mode(KernelMode::EventDriven).with_lease(1ms));
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(kernel.metrics().leases, 0U);
  EXPECT_EQ(kernel.block(1).call(1U), (Response{1, 0, 1}));
  EXPECT_TRUE(eventually([&] {
    const std::uint64_t before = kernel.metrics().leases;
    std::this_thread::sleep_for(30ms);
    return kernel.metrics().leases == before;
  }));
}

CASE(Leases, NoWakeUpIsLostAsAnEventDrivenKernelLeaves, "LEA-2") {
  const auto kernel = spawn_sequencer(small_options.with_mode(KernelMode::EventDriven));
  std::mt19937 random(seed() + 10);
  for (std::uint32_t seq = 0; seq < rounds(1000, 3000); ++seq) {
    const auto until = std::chrono::steady_clock::now() + 1us * (random() % 600);
    while (std::chrono::steady_clock::now() < until) std::this_thread::yield();
    ASSERT_EQ(kernel.call_for(seq, long_timeout).value(), (Response{seq, seq, 0}));
  }
  EXPECT_GT(kernel.metrics().leases, 10U);
}

// Each case runs in a child process, because some foreign calls stall only the first time that a process
// makes them.
class Foreign : public testing::TestWithParam<std::optional<std::uint8_t>> {};
INSTANTIATE_TEST_SUITE_P(Priorities, Foreign,
                         testing::Values(std::nullopt, std::uint8_t{0}, std::uint8_t{255}),
                         [](const auto& each) {
                           return each.param ? std::to_string(*each.param) : "Default";
                         });

CASE_P(Foreign, CallsCompleteBesideEightBusyKernels, "LEA-3 HW-9") {
  LaunchOptions options = on_every_sm();
  options.priority = GetParam();
  in_own_process([&] { expect_foreign_calls_to_complete(options); });
}

CASE(Leases, AForeignCaptureThatSpansManyLeasesSucceeds, "LEA-3") {
  const Kernels kernels = spawn_many(2, small_options.with_lease(1ms));
  const Traffic traffic(kernels);
  EXPECT_NO_THROW(foreign_capture([&] {
    const std::uint64_t later = kernels[0].metrics().leases + 20;
    EXPECT_TRUE(eventually([&] { return kernels[0].metrics().leases >= later; }));
    // Spawning a kernel must not invalidate the capture either.
    EXPECT_EQ(spawn_sequencer().call(3U), (Response{3, 0, 0}));
  }));
}

struct IncrementOnce {
  std::uint32_t* word;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.global_rank() == 0) ++*word;
  }
};

// Needs more stack than any earlier kernel. A GPU can grow the stack only while it is idle.
template <std::size_t Words>
struct DeepStack {
  using Accepts = perch::Messages<std::uint32_t>;

  PERCH_DEVICE static std::uint32_t through_the_stack(std::uint32_t value) {
    volatile std::uint32_t stack[Words];  // NOLINT(*-avoid-c-arrays)
    for (volatile std::uint32_t& word : stack) word = value;
    return stack[value % Words];
  }
  PERCH_DEVICE std::uint32_t operator()(perch::Context<DeepStack>& /*ctx*/, std::uint32_t value) const {
    return through_the_stack(value);
  }
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { through_the_stack(ctx.thread_rank()); }
};

void expect_own_calls_to_complete(std::chrono::nanoseconds lease) {
  const perch::Device device;
  const LaunchOptions options = on_every_sm().with_lease(lease);
  if (lease == perch::forever && device.limits().max_resident_kernels == 1) {
    EXPECT_TRUE(
        refuses(Status::DoesNotFit, {"unlimited", "take turns"}, [&] { return spawn_sequencer(options); }));
    return;
  }
  const Kernels kernels = spawn_many(1, options);
  std::optional<Traffic> traffic;
  // If launches are blocking, nothing can ask a busy kernel to leave before its lease ends.
  if (device.limits().max_resident_kernels > 1) {
    ASSERT_TRUE(traffic.emplace(kernels).makes_progress());
  }
  EXPECT_TRUE(completes_beside(kernels, [&] {
    perch::DeviceBuffer<std::uint32_t> word(device, 1);
    const perch::CoherentBuffer<int> coherent(device, 1);
    const LaunchConfig all_shared_memory{.grid_dim = std::uint64_t{2} * device.info().multiprocessors,
                                         .shared_mem = device.limits().max_shared_memory_per_block};
    // With this many streams, one shares the resident kernel's hardware queue on a device that has only a
    // few.
    for (std::uint32_t seq = 1; seq <= 8; ++seq) {
      perch::Stream stream(device);
      stream.launch(all_shared_memory, IncrementOnce{word.data()});
      if (seq % 2 == 0) {
        EXPECT_TRUE(eventually([&] { return stream.done(); }));
      }
      EXPECT_EQ(download(word, stream).at(0), seq);
    }
    EXPECT_EQ(device.spawn("deep", DeepStack<1024>{}, small_options).call(3U), 3U);
    perch::Stream stream(device);
    for (const std::uint64_t count : {0U, 1U})
      stream.launch(LaunchConfig::for_num_elems(count, 1), DeepStack<2048>{});
    stream.synchronize();
    device.flush_frees();
  }));
  EXPECT_TRUE(!traffic || traffic->makes_progress());
}

CASE(Leases, PerchsOwnCallsCompleteBesideAnUnlimitedLease, "LEA-4") {
  in_own_process([] { expect_own_calls_to_complete(perch::forever); });
}

CASE(Leases, PerchsOwnCallsCompleteBesideAVeryLongLease, "LEA-4") {
  in_own_process([] { expect_own_calls_to_complete(1h); });
}

// Returns whether the device has no unlimited leases, in which case this checks the refusal.
bool is_refused_by_watchdog(const auto& spawn_unlimited) {
  if (perch::Device().capabilities().unlimited_leases) return false;
  EXPECT_TRUE(refuses(Status::Unsupported, {"unlimited", "watchdog"}, spawn_unlimited));
  report_unsupported("unlimited_leases");
  return true;
}

CASE(Leases, KeepTheirLengthAtTopPriorityBesideAnUnlimitedOne, "LEA-4") {
  const auto spawn_unlimited = [] {
    return spawn_sequencer(small_options.with_priority(255).with_lease(perch::forever), "unlimited");
  };
  if (is_refused_by_watchdog(spawn_unlimited)) return;
  if (launches_block()) {
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"unlimited", "blocking"}, spawn_unlimited));
    return;
  }
  const auto unlimited = spawn_unlimited();
  const auto start = std::chrono::steady_clock::now();
  const auto kernel = spawn_sequencer(small_options.with_priority(255).with_lease(2ms));
  std::this_thread::sleep_for(50ms);
  const auto leases = static_cast<std::int64_t>(kernel.metrics().leases);
  EXPECT_LE(leases, 5 + (std::chrono::steady_clock::now() - start) / 1ms);
}

CASE(Leases, ALoopOfFreesDoesNotStarveAKernel, "LEA-4") {
  const auto kernel = spawn_sequencer();
  const std::jthread freeing([](const std::stop_token& stop) {
    for (; !stop.stop_requested(); perch::Device().flush_frees())
      perch::CoherentBuffer<int>(perch::Device(), 1);
  });
  expect_stream_in_order(kernel, 200);
}

CASE(Residency, SixtyFourKernelsAreLiveAtOnce, "LEA-5") {
  const Kernels kernels = spawn_many(64, small_options);
  const Traffic traffic(kernels);
  for (int iteration = 0; iteration < 3; ++iteration) {
    std::this_thread::sleep_for(10ms);
    EXPECT_TRUE(traffic.makes_progress());
  }
}

CASE(Residency, MoreKernelsThanTheDeviceRunsAtOnceAreTimeSliced, "LEA-5") {
  const Kernels kernels =
      spawn_many(perch::Device().limits().max_resident_kernels + 3, small_options.with_queue_capacity(2));
  const Traffic traffic(kernels);
  for (int iteration = 0; iteration < 3; ++iteration) EXPECT_TRUE(traffic.makes_progress());
}

CASE(Residency, KernelsThatEachFillTheGpuAreTimeSlicedFairlyEvenIfOneIsNeverIdle, "LEA-5") {
  const auto always_busy = spawn_sequencer(whole_gpu(), "always busy");
  const Kernels others = spawn_many(2, whole_gpu());
  const std::jthread flood([&](const std::stop_token& stop) {
    std::array<Response, 64> responses{};
    while (!stop.stop_requested()) {
      static_cast<void>(always_busy.try_send_batch(iota_vector<std::uint32_t>(64)));
      static_cast<void>(always_busy.receive_batch_for(responses, 1ms));
    }
  });
  const Traffic traffic(others);
  for (int iteration = 0; iteration < 5; ++iteration) EXPECT_TRUE(traffic.makes_progress());
  EXPECT_TRUE(eventually([&] { return always_busy.metrics().handled > 1000; }));
}

CASE(Residency, AKernelThatCanNeverFitIsRefusedWithTheNumbers, "LEA-6") {
  const LaunchOptions options = whole_gpu();
  const std::string limit_text = "at most " + std::to_string(options.grid_size);
  EXPECT_TRUE(refuses(Status::DoesNotFit,
                      {"grid_size is " + std::to_string(options.grid_size + 1), limit_text},
                      [&] { return spawn_sequencer(options.with_grid_size(options.grid_size + 1)); }));
}

CASE(Residency, AnUnlimitedLeaseIsRefusedWhereKernelsWouldBeTimeSliced, "LEA-6") {
  const auto first = spawn_sequencer(whole_gpu(), "first");
  const auto spawn_unlimited = [] { return spawn_sequencer(whole_gpu().with_lease(perch::forever)); };
  if (is_refused_by_watchdog(spawn_unlimited)) return;
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"unlimited", "take turns"}, spawn_unlimited));
  first.terminate();
  if (launches_block()) return;
  const auto owner = spawn_sequencer(whole_gpu().with_lease(perch::forever), "owner");
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"'owner' is unlimited", "200%"},
                      [&] { return spawn_sequencer(whole_gpu()); }));
  EXPECT_EQ(owner.block(0).call(1U), (Response{1, 0, 0}));
}

}  // namespace
}  // namespace conformance
