// Cases for device faults, handlers that overrun, and process exit. Those that would leave the device
// unusable run in a child process.
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>

#include "support.hpp"

namespace conformance {
namespace {

struct TrapOn13 {
  using Accepts = perch::Messages<std::uint32_t>;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<TrapOn13>& ctx, std::uint32_t value) const {
    if (value == 13 && ctx.rank() == 5) ctx.trap();
    return value;
  }
};

struct Trap {
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { ctx.trap(); }
};

// If launches are blocking, the launch reports the fault instead of the synchronisation.
void expect_a_trap_to_lose_the_device() {
  perch::Stream stream{perch::Device()};
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] {
    stream.launch({}, Trap{});
    stream.synchronize();
  }));
}

void expect_a_fault_to_wake_every_waiter(const LaunchOptions& options) {
  const perch::Device device;
  const auto trapping = device.spawn("trapping", TrapOn13{}, options.without_auto_activate());
  const auto idle = spawn_sequencer(small_options.with_mode(KernelMode::EventDriven), "idle");
  const auto full = spawn_sequencer(small_options.with_queue_capacity(1).without_auto_activate(), "full");
  full.send(1U);
  trapping.send(1U);
  trapping.activate();
  ASSERT_TRUE(eventually([&] { return trapping.metrics().handled == 1; }));
  trapping.deactivate();
  perch::Future<std::uint32_t> faulting = trapping.call_async(13U);
  perch::Future<std::uint32_t> behind = trapping.call_async(14U);

  const std::array<std::function<Status()>, 5> waiters{
      [&] { return faulting.get_for(long_timeout).status(); },
      [&] { return behind.get_for(long_timeout).status(); },
      [&] { return idle.receive_for(long_timeout).status(); },
      [&] { return full.send_for(2U, long_timeout); },
      [&] {
        std::this_thread::sleep_for(20ms);
        trapping.activate();
        return Status::DeviceLost;
      }};
  in_parallel(waiters.size(),
              [&](unsigned index) { EXPECT_EQ(waiters.at(index)(), Status::DeviceLost) << index; });

  EXPECT_EQ(trapping.state(), KernelState::Failed);
  EXPECT_EQ(idle.state(), KernelState::Failed);
  EXPECT_EQ(trapping.receive(), 1U);
  EXPECT_TRUE(refuses(Status::DeviceLost, {"'trapping'", "lost"}, [&] { trapping.send(1U); }));
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] { return trapping.read_state(); }));
  EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] { return spawn_sequencer(); }));
  const auto in_doubt = trapping.terminate();
  ASSERT_EQ(in_doubt.size(), 2U);
  EXPECT_EQ(in_doubt[0].message, 13U);
  EXPECT_TRUE(in_doubt[0].in_doubt);
  EXPECT_EQ(full.terminate().size(), 1U);
}

CASE(Faults, WakeEveryWaiterAndHandBackWhatIsInDoubt, "FLT-1") {
  in_own_process([] { expect_a_fault_to_wake_every_waiter(small_options); });
}

CASE(Faults, AreFoundLongBeforeALeaseEnds, "FLT-1") {
  in_own_process([] { expect_a_fault_to_wake_every_waiter(small_options.with_lease(1h)); });
}

CASE(Faults, ATrapIsNamedAndLeavesOnlyItsOwnMessageInDoubt, "FLT-4") {
  in_own_process([] {
    const auto away = spawn_sequencer(small_options.without_auto_activate(), "away");
    away.send(1U);
    const auto kernel = perch::Device().spawn("trapping", TrapOn13{},
                                              small_options.with_grid_size(2).without_auto_activate());
    kernel.send_to(1, 7U);
    std::vector<perch::Future<std::uint32_t>> calls;
    for (std::uint32_t value = 8; value < 28; ++value) calls.push_back(kernel.block(1).call_async(value));
    kernel.activate();

    EXPECT_TRUE(refuses(Status::DeviceLost,
                        {"kernel 'trapping' trapped in block 1 on its message 6 from the host"},
                        [&] { return calls[5].get(); }));
    EXPECT_EQ(kernel.receive(), 7U);
    for (std::uint32_t at = 0; at < 5; ++at) EXPECT_EQ(calls[at].get(), 8 + at);
    const auto unhandled = kernel.terminate();
    ASSERT_EQ(unhandled.size(), 15U);
    for (const auto& each : unhandled) {
      EXPECT_EQ(each.in_doubt, each.message == 13);
      EXPECT_EQ(each.has_trapped, each.message == 13);
    }
    EXPECT_EQ(away.receive_for(long_timeout).status(), Status::DeviceLost);
    EXPECT_TRUE(refuses(Status::DeviceLost, {"'trapping' trapped"}, [&] { away.send(1U); }));
    EXPECT_FALSE(away.terminate().at(0).in_doubt);
  });
}

CASE(Faults, ATrapInALoneMessageIsNamed, "FLT-4") {
  in_own_process([] {
    const auto kernel = perch::Device().spawn("trapping", TrapOn13{}, small_options);
    EXPECT_EQ(kernel.call(1U), 1U);
    EXPECT_TRUE(refuses(Status::DeviceLost, {"block 0 on its message 1 from the host, of type unsigned int"},
                        [&] { return kernel.call(13U); }));
    EXPECT_TRUE(kernel.terminate().at(0).has_trapped);
  });
}

struct TrapPastGate {
  using Accepts = perch::Messages<std::uint32_t>;
  PERCH_TRAITS(perch::Scope::Thread);
  Gate::Handler gate;

  PERCH_DEVICE void operator()(perch::Context<TrapPastGate>& ctx, std::uint32_t /*value*/) const {
    gate.wait(ctx);
    ctx.trap();
  }
};

CASE(Faults, MessagesThatCameAfterATrapBeganAreNotInDoubt, "FLT-4") {
  in_own_process([] {
    Gate gate;
    const auto kernel = perch::Device().spawn("trapping", TrapPastGate{gate.handler()}, small_options);
    perch::Future<void> first = kernel.call_async(0U);
    ASSERT_TRUE(gate.wait_until_entered());
    for (std::uint32_t value = 1; value < 8; ++value) kernel.send(value);
    gate.open();
    EXPECT_EQ(first.get_for(long_timeout).status(), Status::DeviceLost);
    const auto unhandled = kernel.terminate();
    EXPECT_EQ(unhandled.size(), 8U);
    for (const auto& each : unhandled) EXPECT_EQ(each.in_doubt, each.message == 0);
  });
}

CASE(Faults, ReachAKernelThatIsNotResident, "FLT-1") {
  in_own_process([] {
    const auto kernel = spawn_sequencer(small_options.without_auto_activate());
    expect_a_trap_to_lose_the_device();
    EXPECT_EQ(kernel.receive_for(long_timeout).status(), Status::DeviceLost);
  });
}

CASE(Faults, InAnOrdinaryKernelReachTheStreamAndResidentKernels, "FLT-1") {
  in_own_process([] {
    const auto kernel = spawn_sequencer();
    expect_a_trap_to_lose_the_device();
    EXPECT_EQ(kernel.call_for(1U, long_timeout).status(), Status::DeviceLost);
  });
}

// With a lease of an hour, a process that waited for its kernels at exit would hit the watchdog.
constexpr LaunchOptions long_lease = small_options.with_lease(1h);

[[noreturn]] void exit_with_kernels_live() {
  // This is constructed before Perch starts, so it is destroyed after Perch and the vendor's runtime have
  // shut down.
  static std::optional<std::tuple<perch::Kernel<Sequencer>, perch::DeviceBuffer<int>, perch::Stream>> early;
  early.emplace(spawn_sequencer(long_lease, "early"), perch::DeviceBuffer<int>(perch::Device(), 1),
                perch::Device());
  static const auto late = spawn_sequencer(long_lease, "late");
  const auto never_destroyed = spawn_sequencer(long_lease, "never destroyed");
  const bool replies_are_right =
      std::get<0>(*early).call(1U).value + late.call(2U).value + never_destroyed.call(3U).value == 6;
  std::exit(replies_are_right ? 42 : 1);  // NOLINT(concurrency-mt-unsafe)
}

CASE(Exit, IsPromptWithKernelsLive, "FLT-2") {
  EXPECT_EXIT(exit_with_kernels_live(), testing::ExitedWithCode(42), "");
}

void throw_with_a_kernel_live() {
  const auto kernel = spawn_sequencer(long_lease);
  kernel.send_batch(iota_vector<std::uint32_t>(100));
  throw std::logic_error("thrown past a kernel");
}

CASE(Exit, AnExceptionUnwindsPastALiveKernel, "FLT-2") {
  EXPECT_THROW(throw_with_a_kernel_live(), std::logic_error);
  EXPECT_EQ(spawn_sequencer().call(1U), (Response{1, 0, 0}));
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

// Keeps the device busy, writes the time to `file`, and kills its own process.
void kill_while_busy(const std::filesystem::path& file, std::size_t bytes) {
  const perch::Device device;
  const perch::DeviceBuffer<std::byte> allocation(device, bytes);
  const auto kernel = spawn_sequencer(long_lease.with_grid_size(device.info().multiprocessors));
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
  // Two allocations of this size do not fit on a GPU together.
  const std::size_t bytes = device.info().memory_bytes / 1000 * rounds(1, 501);
  const auto file = std::filesystem::temp_directory_path() / ("perch-killed-" + std::to_string(getpgrp()));
  EXPECT_EXIT(kill_while_busy(file, bytes), testing::KilledBySignal(SIGKILL), "");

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

struct EmptyKernel {
  PERCH_DEVICE void operator()(perch::LaunchContext& /*ctx*/) const {}
};

// With few hardware queues, a healthy kernel may be queued behind a stuck one, and cannot run until that one
// returns.
bool shares_hardware_queues() { return perch::Device().limits().max_resident_kernels <= 4; }

CASE(Overruns, HoldUpAFirstLaunchButNotAFreeOrAnotherKernel, "LEA-7") {
  in_own_process([] {
    const perch::Device device;
    Gate gate;
    const auto healthy = spawn_sequencer();
    const auto stuck = device.spawn("stuck", gate.handler(), small_options.with_lease(50ms));
    std::optional<perch::DeviceBuffer<int>> buffer(std::in_place, device, 1);
    // Send just after a relaunch, when the recorded request to leave still belongs to the previous epoch.
    std::this_thread::sleep_for(60ms);
    stuck.send(1U);
    ASSERT_TRUE(gate.wait_until_entered());
    if (shares_hardware_queues()) gate.open();
    buffer.reset();
    auto first_launch =
        std::async(std::launch::async, [&] { perch::Stream(device).launch({}, EmptyKernel{}); });
    std::this_thread::sleep_for(50ms);
    EXPECT_EQ(healthy.call_for(1U, long_timeout / 2).status(), Status::Ok);
    EXPECT_TRUE(shares_hardware_queues() || stuck.metrics().handled == 0);
    gate.open();
    first_launch.get();
  });
}

CASE(Exit, AHandlerThatWillNotReturnHoldsUpNeitherDestructorsNorOtherKernels, "LEA-7 LIF-5") {
  in_own_process([] {
    const perch::Device device;
    Gate gate;
    const auto healthy = spawn_sequencer(small_options, "healthy");
    testing::internal::CaptureStderr();
    {
      const perch::DeviceBuffer<int> buffer(device, 1);
      const auto neighbour = spawn_sequencer(small_options, "neighbour");
      const auto stuck =
          device.spawn("stuck", gate.handler(), small_options.with_mode(KernelMode::EventDriven));
      stuck.send(1U);
      EXPECT_TRUE(gate.wait_until_entered());
      if (launches_block()) gate.open();
    }
    EXPECT_EQ(
        testing::internal::GetCapturedStderr().find("'stuck' has not left the card") == std::string::npos,
        launches_block());
    if (shares_hardware_queues()) gate.open();
    EXPECT_EQ(healthy.call_for(1U, long_timeout / 2).status(), Status::Ok);
    gate.open();
    // The kernel's name becomes free once the kernel has left the GPU.
    EXPECT_TRUE(eventually([] {
      return !refuses(Status::DuplicateName, {}, [] { return spawn_sequencer(small_options, "stuck"); });
    }));
  });
}

}  // namespace
}  // namespace conformance
