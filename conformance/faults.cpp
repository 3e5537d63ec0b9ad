// Faults, and the end of the process. Each case has a process of its own.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "support.hpp"

namespace conformance {
namespace {

struct Fragile {
  using Accepts = perch::Messages<std::uint32_t>;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Fragile>& ctx, std::uint32_t value) const {
    if (value == 13 && ctx.rank() == 5) ctx.trap();
    return value;
  }
};

struct Trap {
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { ctx.trap(); }
};

// Where launches block, it is the launch that reports it.
void expect_a_trap_to_lose_the_device() {
  perch::Stream stream{perch::Device()};
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] {
    stream.launch({}, Trap{});
    stream.synchronize();
  }));
}

void expect_a_fault_to_wake_every_waiter(const LaunchOptions& options) {
  const perch::Device device;
  const auto fragile = device.spawn("fragile", Fragile{}, options.without_auto_activate());
  const auto idle = spawn_stamper(small.with_mode(KernelMode::EventDriven), "idle");
  const auto full = spawn_stamper(small.with_queue_capacity(1).without_auto_activate(), "full");
  full.send(1U);
  fragile.send(1U);
  fragile.activate();
  ASSERT_TRUE(eventually([&] { return fragile.metrics().handled == 1; }));
  fragile.deactivate();
  perch::Future<std::uint32_t> culprit = fragile.call_async(13U);
  perch::Future<std::uint32_t> behind = fragile.call_async(14U);

  const std::array<std::function<Status()>, 5> waiters{
      [&] { return culprit.get_for(ample).status(); }, [&] { return behind.get_for(ample).status(); },
      [&] { return idle.receive_for(ample).status(); }, [&] { return full.send_for(2U, ample); },
      [&] {
        std::this_thread::sleep_for(20ms);
        fragile.activate();
        return Status::DeviceLost;
      }};
  in_parallel(waiters.size(),
              [&](unsigned index) { EXPECT_EQ(waiters.at(index)(), Status::DeviceLost) << index; });

  EXPECT_EQ(fragile.state(), KernelState::Failed);
  EXPECT_EQ(idle.state(), KernelState::Failed);
  EXPECT_EQ(fragile.receive(), 1U);
  EXPECT_TRUE(refuses(Status::DeviceLost, {"'fragile'", "lost"}, [&] { fragile.send(1U); }));
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] { return fragile.read_state(); }));
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] { return spawn_stamper(); }));
  const auto in_doubt = fragile.terminate();
  ASSERT_EQ(in_doubt.size(), 2U);
  EXPECT_EQ(in_doubt[0].message, 13U);
  EXPECT_TRUE(in_doubt[0].in_doubt);
  EXPECT_EQ(full.terminate().size(), 1U);
}

CASE(Faults, WakeEveryWaiterAndHandBackWhatIsInDoubt, "FLT-1") {
  in_own_process([] { expect_a_fault_to_wake_every_waiter(small); });
}

CASE(Faults, AreFoundLongBeforeALeaseEnds, "FLT-1") {
  in_own_process([] { expect_a_fault_to_wake_every_waiter(small.with_lease(1h)); });
}

CASE(Faults, ReachAKernelThatIsNotOnTheCard, "FLT-1") {
  in_own_process([] {
    const auto kernel = spawn_stamper(small.without_auto_activate());
    expect_a_trap_to_lose_the_device();
    EXPECT_EQ(kernel.receive_for(ample).status(), Status::DeviceLost);
  });
}

CASE(Faults, InAnOrdinaryKernelReachTheStreamAndTheResidents, "FLT-1") {
  in_own_process([] {
    const auto kernel = spawn_stamper();
    expect_a_trap_to_lose_the_device();
    EXPECT_EQ(kernel.call_for(1U, ample).status(), Status::DeviceLost);
  });
}

// With a lease of an hour, a process that waited for its kernels would outlast the suite.
constexpr LaunchOptions lasting = small.with_lease(1h);

[[noreturn]] void exit_with_kernels_live() {
  // Constructed before Perch starts, so it is destroyed after Perch and the vendor's runtime have shut down.
  static std::optional<std::tuple<perch::Kernel<Stamper>, perch::DeviceBuffer<int>, perch::Stream>> early;
  early.emplace(spawn_stamper(lasting, "early"), perch::DeviceBuffer<int>(perch::Device(), 1),
                perch::Device());
  static const auto late = spawn_stamper(lasting, "late");
  const auto never_destroyed = spawn_stamper(lasting, "never destroyed");
  const bool answered =
      std::get<0>(*early).call(1U).value + late.call(2U).value + never_destroyed.call(3U).value == 6;
  std::exit(answered ? 42 : 1);  // NOLINT(concurrency-mt-unsafe)
}

CASE(Exit, IsPromptWithKernelsLive, "FLT-2") {
  EXPECT_EXIT(exit_with_kernels_live(), testing::ExitedWithCode(42), "");
}

void throw_with_a_kernel_live() {
  const auto kernel = spawn_stamper(lasting);
  kernel.send_batch(counting<std::uint32_t>(100));
  throw std::logic_error("thrown past a kernel");
}

CASE(Exit, AnExceptionUnwindsPastALiveKernel, "FLT-2") {
  EXPECT_THROW(throw_with_a_kernel_live(), std::logic_error);
  EXPECT_EQ(spawn_stamper().call(1U), (Stamp{1, 0, 0}));
}

CASE(Exit, AnUncaughtExceptionEndsTheProcess, "FLT-2") {
  EXPECT_DEATH(std::thread(throw_with_a_kernel_live).join(), "thrown past a kernel");
}

struct CountBlocks {
  std::uint64_t* blocks;

  PERCH_DEVICE void operator()(perch::GridContext& ctx) const {
    ctx.sync_grid();
    if (ctx.thread_rank() == 0) perch::AtomicRef(*blocks).fetch_add(1);
  }
};

// Leaves the time of its death in a file.
void die_busy(const std::filesystem::path& file, std::size_t bytes) {
  const perch::Device device;
  const perch::DeviceBuffer<std::byte> hoard(device, bytes);
  const auto kernel = spawn_stamper(lasting.with_grid_size(device.info().multiprocessors));
  const std::jthread traffic([&] {
    for (;;) kernel.call(1U);
  });
  eventually([&] { return kernel.metrics().handled > 1000; });
  std::ofstream(file) << std::chrono::steady_clock::now().time_since_epoch().count();
  std::raise(SIGKILL);
}

CASE(Exit, AKilledProcessLeavesTheDeviceFree, "FLT-3") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint64_t> blocks(device, 1);
  // Two of these do not fit a GPU.
  const std::size_t bytes = device.info().memory_bytes / 1000 * rounds(1, 501);
  const auto file = std::filesystem::temp_directory_path() / ("perch-killed-" + std::to_string(getpgrp()));
  EXPECT_EXIT(die_busy(file, bytes), testing::KilledBySignal(SIGKILL), "");

  ASSERT_TRUE(eventually([&] {
    return !refuses(Status::OutOfMemory, {}, [&] { return perch::DeviceBuffer<std::byte>(device, bytes); });
  }));
  const LaunchConfig all{perch::fill_device, 32};
  stream.launch_cooperative(all, CountBlocks{blocks.data()});
  EXPECT_EQ(download(blocks, stream).at(0), device.max_grid_size<CountBlocks>(all));
  std::chrono::steady_clock::rep died = 0;
  EXPECT_TRUE(std::ifstream(file) >> died);
  RecordProperty("free_after_ms", std::to_string((std::chrono::steady_clock::now().time_since_epoch() -
                                                  std::chrono::steady_clock::duration(died)) /
                                                 1ms));
  std::filesystem::remove(file);
}

struct Nothing {
  PERCH_DEVICE void operator()(perch::LaunchContext& /*ctx*/) const {}
};

// Then another kernel may be queued behind one that is stuck, and goes on only once that does.
bool shares_hardware_queues() { return perch::Device().limits().max_resident_kernels <= 4; }

CASE(Overruns, HoldUpAFirstLaunchButNotAFreeOrAnotherKernel, "LEA-7") {
  in_own_process([] {
    const perch::Device device;
    Gate gate;
    const auto healthy = spawn_stamper();
    const auto stuck = device.spawn("stuck", gate.handler(), small.with_lease(50ms));
    std::optional<perch::DeviceBuffer<int>> buffer(std::in_place, device, 1);
    // Just after a renewal, when the request to leave that is on record is the last term's.
    std::this_thread::sleep_for(60ms);
    stuck.send(1U);
    ASSERT_TRUE(gate.await_arrival());
    if (shares_hardware_queues()) gate.open();
    buffer.reset();
    auto first_launch = std::async(std::launch::async, [&] { perch::Stream(device).launch({}, Nothing{}); });
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(healthy.call_for(1U, ample / 2).status(), Status::Ok);
    EXPECT_TRUE(shares_hardware_queues() || stuck.metrics().handled == 0);
    gate.open();
    first_launch.get();
  });
}

CASE(Exit, AHandlerThatWillNotReturnHoldsUpNeitherDestructorsNorOtherKernels, "LEA-7 LIF-5") {
  in_own_process([] {
    const perch::Device device;
    Gate gate;
    const auto healthy = spawn_stamper(small, "healthy");
    testing::internal::CaptureStderr();
    {
      const perch::DeviceBuffer<int> buffer(device, 1);
      const auto neighbour = spawn_stamper(small, "neighbour");
      const auto stuck = device.spawn("stuck", gate.handler(), small.with_mode(KernelMode::EventDriven));
      stuck.send(1U);
      EXPECT_TRUE(gate.await_arrival());
      if (launches_block()) gate.open();
    }
    EXPECT_EQ(
        testing::internal::GetCapturedStderr().find("'stuck' has not left the card") == std::string::npos,
        launches_block());
    if (shares_hardware_queues()) gate.open();
    EXPECT_EQ(healthy.call_for(1U, ample / 2).status(), Status::Ok);
    gate.open();
    // Once it has left, its name is free.
    EXPECT_TRUE(eventually(
        [] { return !refuses(Status::DuplicateName, {}, [] { return spawn_stamper(small, "stuck"); }); }));
  });
}

}  // namespace
}  // namespace conformance
