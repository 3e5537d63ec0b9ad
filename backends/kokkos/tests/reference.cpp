// Tests what only the reference backend has: its profiles, its seed, its diagnoses, and sharing Kokkos with
// an application. Each case runs in its own process, because the settings are read once and a fault is
// permanent.
#include <Kokkos_Core.hpp>

#include <cstdlib>
#include <mutex>
#include <set>

#include "backends/kokkos/machine.hpp"
#include "support.hpp"

namespace conformance {
namespace {

using perch::LaunchContext;
using Flag = perch::AtomicRef<std::uint32_t, perch::MemoryScope::Block>;

void with_settings(const char* profile, const char* seed, const std::function<void()>& body) {
  in_own_process([&] {
    setenv("PERCH_PROFILE", profile, 1);  // NOLINT(concurrency-mt-unsafe)
    setenv("PERCH_SEED", seed, 1);        // NOLINT(concurrency-mt-unsafe)
    body();
  });
}

template <class Body>
void run(const Body& body, unsigned threads = 128) {
  perch::Stream stream{perch::Device()};
  stream.launch({.grid_dim = 3, .block_dim = threads, .shared_mem = 4}, body);
  stream.synchronize();
}

template <class Body>
void expect_diagnosis(const Body& body, std::initializer_list<std::string_view> words) {
  with_settings("nvidia", "", [&] { EXPECT_TRUE(refuses(Status::DeviceLost, words, [&] { run(body); })); });
}

// In block 1, thread 3 spins until `writer` sets a flag.
struct SpinOnALane {
  unsigned writer;

  void operator()(LaunchContext& ctx) const {
    const Flag flag(ctx.shared<std::uint32_t>()[0]);
    if (ctx.thread_rank() == 0) flag.store(ctx.block_rank() == 1 ? 0 : 1);
    ctx.sync_block();
    if (ctx.thread_rank() == 3) {
      while (flag.load() == 0) {
      }
    } else if (ctx.thread_rank() == writer) {
      flag.store(1);
    }
  }
};

TEST(Profiles, ALaneMaySpinOnItsOwnWarpUnderNvidia) {
  with_settings("nvidia", "", [] { EXPECT_NO_THROW(run(SpinOnALane{9})); });
}

TEST(Profiles, ALaneThatSpinsOnItsOwnWaveIsADeadlockUnderAmd) {
  with_settings("amd", "", [] {
    EXPECT_NO_THROW(run(SpinOnALane{64}));
    EXPECT_TRUE(refuses(Status::DeviceLost,
                        {"SpinOnALane", "block (1, 0, 0)", "thread (3, 0, 0)", "deadlock", "(40, 0, 0)"},
                        [] { run(SpinOnALane{40}); }));
  });
}

// Every `stride`-th thread takes one spin lock, by an exchange or by a compare-exchange.
struct TakeALock {
  std::uint32_t* words;
  unsigned stride;
  bool compares;

  void operator()(LaunchContext& ctx) const {
    if (ctx.thread_rank() % stride != 0) return;
    const perch::AtomicRef lock(words[0]);
    for (std::uint32_t open = 0; compares ? !lock.compare_exchange(open, 1, std::memory_order::acquire)
                                          : lock.exchange(1, std::memory_order::acquire) != 0;)
      open = 0;
    ++words[1];
    lock.store(0, std::memory_order::release);
  }
};

TEST(Profiles, ALockThatTwoLanesOfAWaveTakeIsADeadlockUnderAmd) {
  for (const bool compares : {false, true}) {
    const auto count_under_lock = [&](unsigned stride) {
      perch::CoherentBuffer<std::uint32_t> words(perch::Device(), 2);
      run(TakeALock{words.data(), stride, compares});
      return words[1];
    };
    with_settings("nvidia", "", [&] { EXPECT_EQ(count_under_lock(1), 3U * 128); });
    with_settings("amd", "", [&] {
      EXPECT_EQ(count_under_lock(64), 3U * 2);
      EXPECT_TRUE(
          refuses(Status::DeviceLost, {"TakeALock", "its own wave"}, [&] { return count_under_lock(1); }));
    });
  }
}

TEST(Profiles, AmdHasItsOwnLimits) {
  with_settings("amd", "", [] {
    const perch::Device device;
    EXPECT_EQ(device.info().warp_size, 64U);
    EXPECT_FALSE(device.capabilities().independent_lanes);
    EXPECT_EQ(device.limits().max_resident_kernels, 4U);
    EXPECT_EQ(device.limits().max_cooperative_kernels, 1U);
    EXPECT_EQ(device.limits().max_threads_per_dim, 0xffff'ffffU);
    EXPECT_FALSE(device.capabilities().clusters);
  });
}

// Traps in the first logical block that a physical block reaches only by striding.
struct TrapInSecondStride {
  std::uint64_t* physical_blocks;

  void operator()(LaunchContext& ctx) const {
    *physical_blocks = perch::detail::backend::grid_dim().volume();
    if (ctx.block_rank() >= *physical_blocks && ctx.global_size() == ctx.extent() &&
        ctx.extent() > 0xffff'ffff)
      ctx.trap();
  }
};

TEST(Profiles, UnderAmdALaunchPast2To32ThreadsBecomesGridStride) {
  with_settings("amd", "", [] {
    std::uint64_t physical_blocks = 0;
    perch::Stream stream{perch::Device()};
    EXPECT_TRUE(refuses(Status::DeviceLost, {"it trapped"}, [&] {
      stream.launch(LaunchConfig::for_num_elems(std::uint64_t{1} << 32U),
                    TrapInSecondStride{&physical_blocks});
      stream.synchronize();
    }));
    EXPECT_EQ(physical_blocks, 8U * 8U);
  });
}

TEST(Diagnoses, ABlockThatMissesAGridOrClusterBarrier) {
  const auto expect_absent = [](std::string_view barrier, const auto& launch) {
    with_settings("nvidia", "", [&] {
      perch::Stream stream{perch::Device()};
      EXPECT_TRUE(refuses(Status::DeviceLost, {barrier, "for block (2, 0, 0), which has returned"}, [&] {
        launch(stream);
        stream.synchronize();
      }));
    });
  };
  expect_absent("sync_grid", [](perch::Stream& stream) {
    stream.launch_cooperative({4, 8}, [](perch::GridContext& ctx) {
      if (ctx.block_rank() != 2) ctx.sync_grid();
    });
  });
  expect_absent("sync_cluster", [](perch::Stream& stream) {
    stream.launch({4, 8, 2}, [](LaunchContext& ctx) {
      if (ctx.block_rank() != 2) ctx.sync_cluster();
    });
  });
}

// Thread 1 of block 0 waits for slot 2, and `fault` says what the other blocks do about that.
struct AwaitAValue {
  enum class Fault : std::uint8_t {
    None,
    Return,
    SyncGrid,
    SyncCluster,
    Wait,
    Overwrite,
    TwoWriters,
    WrongSlot
  };
  using Values = perch::Channel<int, 3>;
  PERCH_TRAITS(perch::Channels<Values>{});
  Fault fault;

  void operator()(perch::ChannelContext<AwaitAValue>& ctx) const {
    if (ctx.global_rank() == 1 || (fault == Fault::Wait && ctx.thread_rank() == 1))
      ctx.reader<Values>(2).get();
    if (fault == Fault::SyncGrid) ctx.sync_grid();
    if (fault == Fault::SyncCluster) ctx.sync_cluster();
    if (ctx.global_rank() + 1 != ctx.global_size()) return;
    auto out = ctx.writer<Values>(0, fault == Fault::None ? 2 : 1);
    auto again = ctx.writer<Values>(0, fault == Fault::WrongSlot ? 3 : 1);
    // This is far longer than the detector takes, and the other blocks have long been stuck by then.
    for (int pause = 0; fault == Fault::None && pause < 200; ++pause) ctx.sleep(1ms);
    for (int put = 0; put < (fault == Fault::Overwrite ? 3 : 1); ++put) out.put(put);
    if (fault == Fault::TwoWriters) again.put(0);
  }
};

TEST(Diagnoses, MistakesWithChannels) {
  using enum AwaitAValue::Fault;
  const auto launch = [](AwaitAValue::Fault fault) {
    perch::Stream stream{perch::Device()};
    stream.launch_cooperative({4, 3, fault == SyncCluster ? 2U : 1U}, AwaitAValue{fault});
    stream.synchronize();
  };
  const auto expect = [&](AwaitAValue::Fault fault, std::initializer_list<std::string_view> words) {
    with_settings(fault == SyncCluster ? "nvidia" : "amd", "",
                  [&] { EXPECT_TRUE(refuses(Status::DeviceLost, words, [&] { launch(fault); })); });
  };
  with_settings("amd", "", [&] { EXPECT_NO_THROW(launch(None)); });
  for (const AwaitAValue::Fault fault : {Return, SyncGrid, SyncCluster, Wait})
    expect(fault,
           {"AwaitAValue", "thread (1, 0, 0)", "never put, in slot 2 of channel perch::Channel<int, 3"});
  expect(Overwrite, {"block (3, 0, 0), thread (2, 0, 0)", "has not been read, in slot 1 of channel"});
  expect(TwoWriters, {"two writers at once", "slot 1"});
  expect(WrongSlot, {"there is no slot 3 of channel"});
}

TEST(Diagnoses, ANeighbourThatIsNotInTheCluster) {
  expect_diagnosis([](LaunchContext& ctx) { ctx.cluster_shared<char>(1)[0] = 0; },
                   {"shared memory of block 1", "cluster has 1"});
}

struct CountThreads {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr auto scope = perch::Scope::Grid;
  std::uint32_t* out = nullptr;

  void operator()(perch::GridContext& ctx) const {
    if (const std::uint32_t sum = ctx.grid_reduce(1U, std::plus<>()); ctx.global_rank() == 0) *out = sum;
  }
  std::uint32_t operator()(perch::Context<CountThreads>& ctx, std::uint32_t each) const {
    return ctx.grid_reduce(each, std::plus<>());
  }
};

void start_partial_grids(bool value) {
  perch::detail::reference::Machine::get().starts_partial_grids = value;
}

TEST(Coresidency, AKernelThatHasRunWaitsUntilItsWholeGridFits) {
  with_settings("amd", "", [] {
    const auto kernel = perch::Device().spawn("count", CountThreads{}, LaunchOptions::multi_block(3, 2));
    EXPECT_EQ(kernel.call(1U), 6U);
    kernel.deactivate();
    start_partial_grids(true);
    auto reply = kernel.call_async(2U);
    kernel.activate();
    EXPECT_TRUE(
        eventually([&, later = kernel.metrics().leases + 3] { return kernel.metrics().leases > later; }));
    EXPECT_FALSE(reply.ready());
    start_partial_grids(false);
    EXPECT_EQ(reply.get_for(long_timeout).value(), 12U);
  });
}

// This case waits twice for the co-residency check to time out.
TEST(Coresidency, SlowlyAGridThatNeverFitsIsReportedAndLosesNothing) {
  with_settings("amd", "", [] {
    const perch::Device device;
    perch::Stream stream(device);
    perch::CoherentBuffer<std::uint32_t> sum(device, 1);
    start_partial_grids(true);
    stream.launch_cooperative({3, 2}, CountThreads{sum.data()});
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"CountThreads", "its 3 cooperative blocks"},
                        [&] { stream.synchronize(); }));
    const auto kernel = device.spawn("count", CountThreads{}, LaunchOptions::multi_block(3, 2));
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"'count'", "fewer blocks"}, [&] { return kernel.call(5U); }));
    const auto left = kernel.terminate();
    ASSERT_EQ(left.size(), 1U);
    EXPECT_EQ(std::pair(left[0].message, left[0].in_doubt), std::pair(5U, false));

    EXPECT_EQ(sum[0], 0U);
    start_partial_grids(false);
    stream.launch_cooperative({3, 2}, CountThreads{sum.data()});
    stream.synchronize();
    EXPECT_EQ(sum[0], 6U);
  });
}

TEST(Profiles, SlowlyGridsThatEachFillTheDeviceRunOneAtATime) {
  with_settings("nvidia", "", [] {
    in_parallel(4, [](unsigned) {
      const perch::Device device;
      perch::Stream stream(device);
      perch::DeviceBuffer<std::uint32_t> sum(device, 1);
      for (int launch = 0; launch < 3; ++launch)
        stream.launch_cooperative({perch::fill_device, 256}, CountThreads{sum.data()});
      EXPECT_EQ(download(sum, stream).at(0), 16384U);
    });
  });
}

TEST(Profiles, UnderAmdEveryFifthStreamSharesAHardwareQueue) {
  with_settings("amd", "", [] {
    const perch::Device device;
    Gate gate;
    const auto blocker = device.spawn("blocker", gate.handler(), small_options);
    const std::array<perch::Stream, 3> others{perch::Stream(device), perch::Stream(device),
                                              perch::Stream(device)};
    perch::Stream sharer(device);
    const auto nothing = [](LaunchContext&) {};
    sharer.launch({}, nothing);
    sharer.synchronize();
    blocker.send(1U);
    ASSERT_TRUE(gate.wait_until_entered());
    sharer.launch({}, nothing);
    std::this_thread::sleep_for(50ms);
    EXPECT_FALSE(sharer.done());
    gate.open();
  });
}

TEST(Profiles, MalformedSettingsAreRefused) {
  const auto open = [] { return perch::Device(); };
  with_settings("intel", "", [&] {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"PERCH_PROFILE is 'intel'", "'amd'"}, open));
  });
  with_settings("", "7x",
                [&] { EXPECT_TRUE(refuses(Status::InvalidArgument, {"PERCH_SEED is '7x'"}, open)); });
}

// Returns a hash of the order in which one block's threads run, as the exit code of a fresh process.
int schedule_under(const char* seed) {
  const auto report = [&] {
    setenv("PERCH_SEED", seed, 1);  // NOLINT(concurrency-mt-unsafe)
    perch::CoherentBuffer<unsigned> hash(perch::Device(), 1);
    run([order = hash.data()](LaunchContext& ctx) {
      if (ctx.block_rank() == 0) *order = (*order * 31 + ctx.thread_rank()) % 251;
    });
    std::_Exit(static_cast<int>(hash[0]));
  };
  int code = 0;
  EXPECT_EXIT(
      report(), [&](int status) { return (code = WEXITSTATUS(status)) >= 0 && WIFEXITED(status); }, "");
  return code;
}

TEST(Seeds, ShuffleTheScheduleAndRepeatIt) {
  const int first = schedule_under("1");
  EXPECT_EQ(schedule_under("1"), first);
  EXPECT_EQ((std::set{first, schedule_under("2"), schedule_under("")}).size(), 3U);
}

TEST(Diagnoses, ABarrierThatAThreadSkips) {
  expect_diagnosis(
      [](LaunchContext& ctx) {
        if (ctx.global_rank() != 128 + 77) ctx.sync_block();
      },
      {"block (1, 0, 0)", "divergent barrier", "sync_block for thread (77, 0, 0), which has returned"});
}

TEST(Diagnoses, AWarpOperationThatALaneSkips) {
  expect_diagnosis(
      [](LaunchContext& ctx) {
        if (ctx.thread_rank() != 40) ctx.sync_warp();
        ctx.sync_block();
      },
      {"thread (32, 0, 0)", "sync_warp for thread (40, 0, 0), which waits in sync_block"});
}

TEST(Diagnoses, ThreadsInDifferentOperations) {
  expect_diagnosis(
      [](LaunchContext& ctx) {
        ctx.thread_rank() == 5 ? ctx.sync_warp() : static_cast<void>(ctx.ballot(true));
      },
      {"thread (5, 0, 0)", "sync_warp while other lanes wait in ballot"});
}

TEST(Diagnoses, AShuffleFromALaneThatIsNotThere) {
  expect_diagnosis([](LaunchContext& ctx) { static_cast<void>(ctx.shuffle(1, 32)); },
                   {"lane 32", "32 lanes"});
}

TEST(Diagnoses, ASpinOnSharedMemoryThatNobodyWrites) {
  expect_diagnosis(SpinOnALane{999}, {"block (1, 0, 0)", "thread (3, 0, 0)", "deadlock"});
}

TEST(Diagnoses, AnException) {
  expect_diagnosis([](LaunchContext& ctx) { static_cast<void>(std::array<int, 1>().at(ctx.thread_rank())); },
                   {"thread (1, 0, 0)", "exception"});
}

// A View is reference-counted, so the message carries only its pointer and extent.
struct Numbers {
  int* data;
  std::size_t count;
};

struct Squarer {
  using Accepts = perch::Messages<Numbers>;

  void operator()(perch::Context<Squarer>& ctx, Numbers numbers) const {
    const Kokkos::View<int*, Kokkos::HostSpace, Kokkos::MemoryUnmanaged> view(numbers.data, numbers.count);
    for (std::size_t at = ctx.rank(); at < view.size(); at += ctx.size()) view(at) *= view(at);
  }
};

TEST(Kokkos, AHandlerTakesAViewsDataAndAViewWrapsABuffer) {
  in_own_process([] {
    const perch::Device device;
    const auto kernel = device.spawn("squarer", Squarer{}, small_options);
    perch::DeviceBuffer<int> buffer(device, 100);
    using View = Kokkos::View<int*, Kokkos::HostSpace>;
    const Kokkos::RangePolicy<Kokkos::DefaultHostExecutionSpace, Kokkos::IndexType<int>> all(0, 100);
    for (const View& view : {View("theirs", 100), View(buffer.data(), buffer.size())}) {
      Kokkos::parallel_for(all, [=](int at) { view(at) = at; });
      Kokkos::fence();
      kernel.call(Numbers{view.data(), view.size()});
      int sum = 0;
      Kokkos::parallel_reduce(all, [=](int at, int& partial) { partial += view(at); }, sum);
      EXPECT_EQ(sum, 328'350);
    }
  });
}

TEST(Watchdog, RefusesAnUnlimitedLeaseAndShortensALongOne) {
  in_own_process([] {
    perch::detail::reference::Machine::get().has_watchdog = true;
    EXPECT_FALSE(perch::Device().capabilities().unlimited_leases);
    EXPECT_TRUE(refuses(Status::Unsupported, {"unlimited", "watchdog"},
                        [] { return spawn_sequencer(small_options.with_lease(perch::forever)); }));
    const auto kernel = spawn_sequencer(small_options.with_lease(1h));
    const std::uint64_t leases = settled_leases(kernel);
    EXPECT_TRUE(eventually([&] { return kernel.metrics().leases >= leases + 2; }));
  });
}

struct SlowHandler {
  using Accepts = perch::Messages<int>;
  std::atomic<int>* steps;

  void operator()(perch::Context<SlowHandler>& ctx, int milliseconds) const {
    if (ctx.thread_rank() != 0) return;
    ++*steps;
    std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
    ++*steps;
  }
};

TEST(Modules, UnloadingOneWaitsForItsKernelsButNotForEver) {
  in_own_process([] {
    static std::optional<perch::detail::backend::ModuleRegistration> registration(std::in_place);
    std::atomic<int> steps = 0;
    const auto kernel = perch::Device().spawn("slow", SlowHandler{&steps}, small_options);
    kernel.send(100);
    EXPECT_TRUE(eventually([&] { return steps != 0; }));
    registration.reset();
    EXPECT_EQ(steps, 2);

    kernel.send(3'600'000);
    EXPECT_TRUE(eventually([&] { return steps != 2; }));
    registration.emplace();
    registration.reset();
    std::_Exit(testing::Test::HasFailure() ? 1 : 0);
  });
}

TEST(Kokkos, ToolsReceiveTheNamesOfKernels) {
  in_own_process([] {
    static std::mutex mutex;
    static std::set<std::string> sections;
    Kokkos::initialize();
    Kokkos::Tools::Experimental::set_create_profile_section_callback([](const char* name, std::uint32_t* id) {
      const std::scoped_lock lock(mutex);
      sections.insert(name);
      *id = 0;
    });
    spawn_sequencer(small_options, "first").terminate();
    std::vector<perch::Kernel<Sequencer>> kernels;
    kernels.push_back(spawn_sequencer(small_options, "second"));
    kernels[0].call(1U);
    kernels.clear();
    Kokkos::finalize();
    for (const char* name : {"perch: spawn first", "perch: launch second", "second", "perch: step off"})
      EXPECT_TRUE(sections.contains(name)) << name;
  });
}

TEST(Kokkos, AnApplicationMayInitialiseAndFinaliseItAroundLiveKernels) {
  in_own_process([] {
    Kokkos::initialize();
    const auto kernel = spawn_sequencer();
    const perch::DeviceBuffer<int> buffer(perch::Device(), 1);
    EXPECT_EQ(kernel.call(1U).seq, 0U);
    Kokkos::finalize();
    EXPECT_EQ(kernel.call(1U).seq, 1U);
    EXPECT_TRUE(refuses(Status::InvalidState, {"finalised"}, [] { run([](LaunchContext&) {}); }));
    EXPECT_TRUE(refuses(Status::InvalidState, {"finalised"},
                        [] { return perch::DeviceBuffer<int>(perch::Device(), 1); }));
  });
}

}  // namespace
}  // namespace conformance
