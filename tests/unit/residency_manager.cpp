// Tests the residency manager's thread against a fake kernel, which can force races and a stuck driver.
#include <gtest/gtest.h>

#include <atomic>
#include <functional>
#include <future>
#include <mutex>

#include "core/residency/manager.hpp"
#include "perch/detail/protocol/host_queue.hpp"
#include "tests/unit/eventually.hpp"

namespace perch::detail {
namespace {

using namespace std::chrono_literals;

// By default this is an event-driven kernel whose epoch does all its work and ends within the launch.
class FakeKernel final : public Resident {
 public:
  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] ResidentTraits traits() const override {
    return {.lease = stays ? lease : 1ms,
            .share = {0.1},
            .is_event_driven = !stays,
            .coverage = 1,
            .stall_timeout = 200ms,
            .entry = &code};
  }
  [[nodiscard]] KernelState state() const override { return state_; }
  [[nodiscard]] bool has_run() const override { return true; }
  [[nodiscard]] bool has_entered(std::uint64_t epoch) const override {
    return launched >= epoch && has_left(epoch - 1);
  }
  [[nodiscard]] bool has_left(std::uint64_t epoch) const override {
    return ended >= epoch || (stays && !is_dead && launched >= epoch && control >= wire::leave(epoch));
  }
  [[nodiscard]] bool has_work() const override { return work; }
  void probe(Probes probes, KernelSnapshot& facts) override {
    if (probes.activity) facts.has_work = work;
    facts.is_between_handlers = probes.handlers;
    if (probes.gap) facts.gap = gap;
  }
  [[nodiscard]] bool awaits_event() const override { return false; }
  [[nodiscard]] std::optional<Error> reported_failure(bool) const override { return std::nullopt; }
  [[nodiscard]] std::string describe_trap() const override { return {}; }
  [[nodiscard]] std::vector<SpinLock*> queue_locks() const override { return {&lock}; }
  void set_control(std::uint64_t value) override { control = value; }
  [[nodiscard]] ParkResult park() override { return on_park(); }
  void unpark() override {}
  void fail(const Error& error) override {
    failure = error.code();
    state_ = KernelState::Failed;
  }
  void mark_terminating() override { state_ = KernelState::Terminating; }
  void mark_terminated() override { state_ = KernelState::Terminated; }
  void launch(std::uint64_t epoch, Clock::duration length) override {
    on_launch();
    work = false;
    last_lease = length;
    launched = epoch;
    if (!stays) ended = epoch;
  }
  void check_health() const override { on_health_check(); }
  [[nodiscard]] Clock::duration poll_events() override { return {}; }

  std::function<ParkResult()> on_park = [] { return ParkResult::Idle; };
  std::function<void()> on_launch = [] {};
  std::function<void()> on_health_check = [] {};
  std::atomic<bool> work = false;
  bool stays = false;          // It is persistent instead, and an epoch ends only when it is asked to.
  bool is_dead = false;        // If it stays, it never reports that it has left.
  Clock::duration lease = 1h;  // This applies if it stays.
  std::atomic<Clock::duration> gap{};
  std::atomic<std::uint64_t> launched = 0, ended = 0, control = 0;
  std::atomic<Clock::duration> last_lease{};
  std::atomic<Status> failure = Status::Ok;
  mutable SpinLock lock;
  Entry code{nullptr, 0, 0, "fake"};

 private:
  std::string name_ = "fake";
  std::atomic<KernelState> state_ = KernelState::Active;
};

// Runs a manager for one kernel, for as long as this object lives.
struct Managed {
  explicit Managed(FakeKernel& kernel, bool replays = false)
      : device{.info = {},
               .capabilities = {},
               .limits = {.max_resident_kernels = 4},
               .replays_launches = replays} {
    manager.admit(kernel);
    manager.set_wanted(kernel, true);
  }
  Managed(const Managed&) = delete;
  Managed& operator=(const Managed&) = delete;
  ~Managed() { manager.shut_down(); }

  driver::Properties device;
  ResidencyManager manager{device};
};

// The manager also wakes for a health check every 100 ms, which would hide one lost wake-up but not 200.
TEST(ResidencyManager, AMessageThatRacesWithParkingNeedsNoWakeUp) {
  for (const ParkResult found : {ParkResult::HasWork, ParkResult::Sending}) {
    FakeKernel kernel;
    kernel.on_park = [&] {
      kernel.work = true;
      return found;
    };
    const Managed managed(kernel);
    EXPECT_TRUE(eventually([&] { return kernel.ended >= 200; }));
  }
}

TEST(ResidencyManager, AKernelIsHaltedWhileItsLaunchIsStuckInTheDriver) {
  FakeKernel kernel;
  std::promise<void> entered;
  std::promise<void> released;
  kernel.on_launch = [&] {
    entered.set_value();
    released.get_future().wait();
  };
  kernel.work = true;
  Managed managed(kernel);
  entered.get_future().wait();
  managed.manager.set_wanted(kernel, false);
  EXPECT_EQ(kernel.control, wire::halt(1));
  EXPECT_TRUE(managed.manager.is_resident(kernel));
  kernel.ended = 1;
  EXPECT_FALSE(managed.manager.is_resident(kernel));
  released.set_value();
}

// The launch takes longer than a kernel is given to leave, as it does behind a large pinned allocation.
TEST(ResidencyManager, AModuleIsNotUnloadedDuringALaunchOfItsKernel) {
  FakeKernel kernel;
  kernel.stays = true;
  std::promise<void> entered;
  kernel.on_launch = [&] {
    entered.set_value();
    std::this_thread::sleep_for(300ms);
  };
  Managed managed(kernel);
  entered.get_future().wait();
  const Clock::time_point limit = Clock::now() + 1s;
  managed.manager.prepare_for_unload(kernel.code);
  EXPECT_TRUE(kernel.launched == 1 || Clock::now() >= limit);
}

TEST(ResidencyManager, AnyErrorInAHealthCheckLosesTheDevice) {
  for (const Status status : {Status::DriverError, Status::OutOfMemory, Status::DeviceLost}) {
    FakeKernel kernel;
    kernel.stays = kernel.is_dead = true;
    kernel.on_health_check = [&] {
      if (kernel.launched > 0) throw Error(status, "perch: an error that is not known to be fatal");
    };
    const Managed managed(kernel);
    EXPECT_TRUE(eventually([&] { return kernel.failure == Status::DeviceLost; })) << status;
    EXPECT_TRUE(managed.manager.has_lost_device());
  }
}

TEST(ResidencyManager, ALaunchThatThrowsFailsTheKernel) {
  for (const Status status : {Status::DriverError, Status::DeviceLost}) {
    FakeKernel kernel;
    kernel.on_launch = [&] { throw Error(status, "perch: refused"); };
    kernel.work = true;
    const Managed managed(kernel);
    EXPECT_TRUE(eventually([&] { return kernel.failure == status; }));
    EXPECT_EQ(managed.manager.has_lost_device(), status == Status::DeviceLost);
  }
}

// The manager may find the work first, so this tries until the caller has launched the kernel.
TEST(ResidencyManager, ACallerLaunchesAParkedKernelItself) {
  FakeKernel kernel;
  std::atomic<bool> by_caller = false;
  kernel.on_launch = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() == caller) by_caller = true;
  };
  Managed managed(kernel);
  EXPECT_TRUE(eventually([&] {
    kernel.work = true;
    managed.manager.launch_or_wake(kernel);
    return by_caller.load();
  }));
}

TEST(ResidencyManager, ALaunchThatFailsInTheCallersThreadIsLeftToTheManager) {
  FakeKernel kernel;
  std::atomic<bool> was_refused = false;
  kernel.on_launch = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) return;
    was_refused = true;
    throw Error(Status::DriverError, "perch: not permitted in a callback");
  };
  Managed managed(kernel);
  EXPECT_TRUE(eventually([&] {
    kernel.work = true;
    managed.manager.launch_or_wake(kernel);
    return was_refused.load();
  }));
  EXPECT_TRUE(eventually([&] { return !kernel.work; }));
  EXPECT_EQ(kernel.failure, Status::Ok);
}

TEST(ResidencyManager, NobodyNeedWaitForAnEpochWhoseLaunchHasFailed) {
  FakeKernel kernel;
  std::optional<Managed> managed;
  std::uint64_t awaited = 0;
  // A route changes and a guard begins during the caller's launch, so the manager does not repeat it.
  kernel.on_launch = [&, caller = std::this_thread::get_id()] {
    if (std::this_thread::get_id() != caller) return;
    awaited = managed->manager.end_epoch(kernel);
    EXPECT_FALSE(managed->manager.was_withdrawn(kernel, awaited));
    managed->manager.begin_yield();
    throw Error(Status::DriverError, "perch: not permitted in a callback");
  };
  managed.emplace(kernel);
  ASSERT_TRUE(eventually([&] {
    kernel.work = true;
    managed->manager.launch_or_wake(kernel);
    return awaited != 0;
  }));
  EXPECT_FALSE(kernel.has_left(awaited));
  EXPECT_TRUE(managed->manager.was_withdrawn(kernel, awaited));
}

TEST(ResidencyManager, NobodyLaunchesAKernelUntilTheLastYieldEnds) {
  FakeKernel kernel;
  Managed managed(kernel);
  managed.manager.begin_yield();
  managed.manager.begin_yield();
  kernel.work = true;
  managed.manager.end_yield();
  managed.manager.launch_or_wake(kernel);
  std::this_thread::sleep_for(10ms);
  EXPECT_EQ(kernel.launched, 0U);
  managed.manager.end_yield();
  EXPECT_TRUE(eventually([&] { return kernel.launched == 1; }));
}

TEST(ResidencyManager, ABlockingCallEndsTheEpochAndHasShortLeasesUntilItReturns) {
  for (const bool is_certain : {true, false}) {
    FakeKernel kernel;
    kernel.stays = true;
    Managed managed(kernel);
    ASSERT_TRUE(eventually([&] { return kernel.launched == 1; }));
    managed.manager.begin_blocking_call(is_certain);
    EXPECT_TRUE(!is_certain || kernel.has_left(1));
    // The call may be waiting for work that needs a reply, so the kernel returns meanwhile.
    EXPECT_TRUE(eventually([&] { return kernel.has_left(1) && kernel.launched > 2; }));
    EXPECT_LE(kernel.last_lease.load(), LaunchOptions{}.lease);
    managed.manager.end_blocking_call(is_certain);
    EXPECT_TRUE(eventually([&] { return kernel.last_lease.load() == 1h; }));
  }
}

TEST(ResidencyManager, AnExtendedEpochEndsWithItsCallEvenIfTheManagerIsStuck) {
  FakeKernel kernel;
  kernel.stays = true;
  std::mutex driver_lock;
  kernel.on_launch = [&] { const std::scoped_lock in_driver(driver_lock); };
  Managed managed(kernel);
  ASSERT_TRUE(eventually([&] { return kernel.launched == 1; }));
  managed.manager.begin_extension(2h);
  ASSERT_TRUE(eventually([&] { return kernel.launched == 2; }));
  EXPECT_GT(kernel.last_lease.load(), 1h);
  {
    const std::scoped_lock pending_free(driver_lock);
    EXPECT_FALSE(kernel.has_left(2));
    managed.manager.end_extension();
    EXPECT_TRUE(kernel.has_left(2));
  }
  EXPECT_TRUE(eventually([&] { return kernel.last_lease.load() == 1h; }));
}

// One kernel of a chain runs in each gap, as on a GPU where none of them fits beside the resident kernel.
TEST(ResidencyManager, EpochsAreShortWhileAChainOfKernelsRunsInTheGapsAndThenGrowBack) {
  for (const Clock::duration usual_gap : {5us, 25us}) {
    FakeKernel kernel;
    kernel.stays = true;
    kernel.lease = 40ms;
    std::atomic<int> chain = 0;
    std::atomic<int> long_epochs = 0;
    kernel.on_launch = [&, began = Clock::now()]() mutable {
      const Clock::duration lasted = Clock::now() - began;
      began += lasted;
      kernel.gap = chain > 0 ? usual_gap + 20us : usual_gap;
      if (chain == 0) return;
      if (std::max(lasted, kernel.last_lease.load()) > kernel.lease / 2) ++long_epochs;
      --chain;
    };
    const Managed managed(kernel);
    ASSERT_TRUE(eventually([&] { return kernel.launched >= 3; }));
    EXPECT_EQ(kernel.last_lease.load(), kernel.lease);
    chain = 20;
    ASSERT_TRUE(eventually([&] { return chain == 0; }));
    // The first two had their leases before the chain showed, and a busy host can delay a few more.
    EXPECT_LT(long_epochs, 10);
    EXPECT_TRUE(eventually([&] { return kernel.last_lease.load() == kernel.lease; }));
  }
}

// A pending free keeps the manager in the driver until the running epoch has ended by itself.
TEST(ResidencyManager, LeasesAreShortAfterAPendingFreeHasBlockedALaunchOrAHealthCheck) {
  for (const bool blocks_launch : {true, false}) {
    FakeKernel kernel;
    kernel.stays = true;
    kernel.lease = 40ms;
    (blocks_launch ? kernel.on_launch : kernel.on_health_check) = [&] {
      std::this_thread::sleep_for(1ms);
      kernel.ended = kernel.launched.load();
    };
    const Managed managed(kernel);
    EXPECT_TRUE(eventually([&] { return kernel.launched > 1 && kernel.last_lease.load() < 2ms; }));
  }
}

TEST(ProfilerReplay, TheQueuesAreLockedDuringALaunchOnlyUnderAProfiler) {
  for (const bool replays : {false, true}) {
    FakeKernel kernel;
    std::atomic<bool> was_locked = false;
    kernel.on_launch = [&] { was_locked = kernel.lock.is_held(); };
    kernel.work = true;
    const Managed managed(kernel, replays);
    EXPECT_TRUE(eventually([&] { return kernel.ended == 1 && !kernel.lock.is_held(); }));
    EXPECT_EQ(was_locked, replays);
  }
}

TEST(ProfilerReplay, ALockThatStaysHeldFailsTheKernelAfterTheStallTimeout) {
  FakeKernel kernel;
  kernel.work = true;
  const std::scoped_lock in_callback(kernel.lock);
  const Clock::time_point start = Clock::now();
  const Managed managed(kernel, true);
  EXPECT_TRUE(eventually([&] { return kernel.failure == Status::Blocked; }));
  EXPECT_GE(Clock::now() - start, kernel.traits().stall_timeout);
  EXPECT_EQ(kernel.ended, 0U);
}

}  // namespace
}  // namespace perch::detail
