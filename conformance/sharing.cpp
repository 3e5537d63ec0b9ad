// Cases for sharing the GPU with other code through the yield guard and by leaving on demand. No combination
// of them may lose or repeat a message.
#include <optional>
#include <perch/sharing.hpp>
#include <random>

#include "k2k_support.hpp"
#include "leases_support.hpp"

namespace conformance::sharing {
namespace {

using perch::YieldGuard;

bool empties(const YieldGuard& guard) {
  return eventually([&] { return guard.all_yielded(); });
}

// ---- The yield guard ----

CASE(Yield, MessagesQueueUntilTheLastGuardEndsInAnyThread, "LEA-8") {
  const perch::Device device;
  for (const LaunchOptions& options : {small_options, small_options.with_mode(KernelMode::EventDriven),
                                       small_options.with_lease(launches_block() ? 1h : perch::forever)}) {
    const auto kernel = spawn_sequencer(options);
    EXPECT_EQ(kernel.call(0U), (Response{0, 0, 0}));
    auto first = std::make_unique<YieldGuard>(device);
    auto second = std::async(std::launch::async, [&] { return std::make_unique<YieldGuard>(device); }).get();
    ASSERT_TRUE(empties(*first));
    kernel.send(1U);
    EXPECT_EQ(kernel.call_for(2U, 1ms).status(), Status::Timeout);
    auto reply = kernel.call_async(3U);
    EXPECT_EQ(kernel.state(), KernelState::Active);
    std::async(std::launch::async, [&] { first.reset(); }).get();
    EXPECT_TRUE(is_quiet(kernel));
    EXPECT_EQ(kernel.metrics().handled, 1U);
    second.reset();
    EXPECT_EQ(kernel.receive(), (Response{1, 1, 0}));
    EXPECT_EQ(reply.get(), (Response{3, 3, 0}));
  }
}

CASE(Yield, AGuardCoversOnlyItsDevice, "LEA-8") {
  const auto kernel = spawn_sequencer();
  for (int index = 1; index < perch::Device::count(); ++index) {
    const YieldGuard guard{perch::Device(index)};
    EXPECT_EQ(kernel.call_for(0U, long_timeout).status(), Status::Ok);
  }
  const YieldGuard guard{perch::Device()};
  EXPECT_TRUE(empties(guard) && is_quiet(kernel));
}

CASE(Yield, AGuardDoesNotWaitForAHandlerThatOverruns, "LEA-8 LEA-7") {
  Gate gate;
  const auto kernel = perch::Device().spawn("gate", gate.handler(), small_options);
  kernel.send(1U);
  ASSERT_TRUE(gate.wait_until_entered());
  const YieldGuard guard{perch::Device()};
  EXPECT_FALSE(guard.all_yielded());
  gate.open();
  EXPECT_TRUE(empties(guard));
}

CASE(Yield, ALoopOfGuardsDoesNotStarveAKernel, "LEA-8") {
  const auto kernel = spawn_sequencer();
  const std::jthread yielding([](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      const YieldGuard guard{perch::Device()};
      std::this_thread::sleep_for(500us);
    }
  });
  for (std::uint32_t seq = 0; seq < 100; ++seq) ASSERT_EQ(kernel.call(seq), (Response{seq, seq, 0}));
}

CASE(Yield, AnUntimedWaitGivesUpNamesTheGuardAndLosesNothing, "LEA-9 MSG-6") {
  const auto kernel = spawn_sequencer(small_options.with_input_queue_capacity(3).with_stall_timeout(30ms));
  std::optional<YieldGuard> guard(std::in_place, perch::Device());
  ASSERT_TRUE(empties(*guard));
  kernel.send(0U);
  auto reply = kernel.call_async(1U);
  EXPECT_TRUE(refuses(Status::Inactive, {"YieldGuard"}, [&] { return kernel.receive(); }));
  EXPECT_TRUE(refuses(Status::Inactive, {"YieldGuard"}, [&] { return reply.get(); }));
  EXPECT_TRUE(refuses(Status::Inactive, {"YieldGuard"}, [&] { kernel.wait_idle(); }));
  EXPECT_TRUE(refuses(Status::Inactive, {"YieldGuard"}, [&] { return kernel.call(9U); }));
  kernel.send(2U);
  EXPECT_TRUE(refuses(Status::InputFull, {"YieldGuard"}, [&] { kernel.send(3U); }));
  guard.reset();
  EXPECT_EQ(kernel.receive(), (Response{0, 0, 0}));
  EXPECT_EQ(reply.get(), (Response{1, 1, 0}));
  EXPECT_EQ(kernel.receive(), (Response{2, 2, 0}));
  EXPECT_EQ(kernel.call(3U), (Response{3, 3, 0}));
}

// The handler keeps the kernel busy, so that the call is queued but not handled when the guard begins.
CASE(Yield, ACallThatIsAlreadyQueuedOutwaitsTheGuard, "LEA-9 MSG-6") {
  Gate gate;
  const auto kernel = perch::Device().spawn("gate", gate.handler(), small_options.with_stall_timeout(30ms));
  kernel.send(1U);
  ASSERT_TRUE(gate.wait_until_entered());
  auto calling = std::async(std::launch::async, [&] { kernel.call(2U); });
  EXPECT_TRUE(eventually([&] { return kernel.metrics().sent == 2; }));
  {
    const YieldGuard guard{perch::Device()};
    gate.open();
    std::this_thread::sleep_for(100ms);
  }
  EXPECT_NO_THROW(calling.get());
}

// The second stage is inactive until the guard has begun, so that the call is forwarded but has no reply.
CASE(Yield, ACallThatWasForwardedOutwaitsTheGuard, "LEA-9 MSG-6") {
  const perch::Device device;
  const LaunchOptions options = k2k_options.with_stall_timeout(500ms);
  const auto first = device.spawn("first", Stage{.digit = 1}, options);
  const auto second = device.spawn("second", Stage{.digit = 2}, options.without_auto_activate());
  first.call(perch::Router(device).route<Token, std::uint32_t>(first, second));
  auto calling = std::async(std::launch::async, [&] { return first.call(Token{1, 0}); });
  EXPECT_TRUE(eventually([&] { return first.metrics().handled == 2; }));
  {
    const YieldGuard guard(device);
    second.activate();
    std::this_thread::sleep_for(800ms);
  }
  EXPECT_EQ(calling.get(), 12U);
}

CASE(Yield, SpawnDeactivateAndTerminateCompleteUnderAGuard, "LEA-9") {
  const YieldGuard guard{perch::Device()};
  const auto kernel = spawn_sequencer();
  kernel.send(0U);
  EXPECT_TRUE(is_quiet(kernel));
  EXPECT_EQ(kernel.metrics().leases, 0U);
  kernel.deactivate();
  EXPECT_EQ(kernel.read_state().seq, 0U);
  kernel.activate();
  EXPECT_TRUE(kernel.terminate(perch::Stop::AfterQueued, long_timeout).empty());
  EXPECT_EQ(kernel.receive(), (Response{0, 0, 0}));

  const auto stopped = spawn_sequencer();
  stopped.send(0U);
  EXPECT_EQ(stopped.terminate(perch::Stop::Now, long_timeout).size(), 1U);
  EXPECT_TRUE(guard.all_yielded());
}

CASE(Yield, RoutesChangeUnderAGuard, "LEA-9") {
  const perch::Device device;
  const perch::Router router(device);
  const LaunchOptions options = k2k_options.with_stall_timeout(30ms);
  const auto source = device.spawn("source", Source{}, options);
  const auto sink = device.spawn("sink", Sink{}, options);
  {
    const YieldGuard guard(device);
    ASSERT_TRUE(empties(guard));
    router.route<SeqMessage>("source", "sink");
    router.remove_route("source", "sink");
    source.send(Emit{router.route<SeqMessage>("source", "sink"), 100});
    EXPECT_TRUE(refuses(Status::Inactive, {"YieldGuard"}, [&] { router.wait_idle({"source", "sink"}); }));
  }
  EXPECT_TRUE(
      eventually([&] { return sink.call_for(GetStats{}, long_timeout).value() == Sink::Stats{100, 0}; }));
}

CASE(Yield, TheProcessExitsUnderAGuard, "LEA-9 FLT-2") {
  in_own_process([] {
    static const YieldGuard guard{perch::Device()};
    static const auto kernel = spawn_sequencer();
    perch::set_leave_on_demand(true);
    kernel.send(0U);
    EXPECT_TRUE(is_quiet(kernel));
  });
}

// ---- Leaving on demand ----

// Without it, a foreign free beside an unlimited lease never returns.
CASE(OnDemand, ForeignFreesEndAnyLeaseOrTheCallSaysWhyNot, "LEA-10") {
  in_own_process([] {
    const perch::LeaveOnDemandResult result = perch::set_leave_on_demand(true);
    EXPECT_EQ(result.is_on, result.refusal.empty());
    EXPECT_TRUE(result.is_on || result.refusal.find("cannot leave on demand, because") != std::string::npos);
    EXPECT_EQ(perch::set_leave_on_demand(true).is_on, result.is_on);
    const bool is_unlimited = result.is_on && !launches_block();
    const Kernels kernels =
        spawn_many(2, is_unlimited ? small_options.with_lease(longest_lease()) : small_options);
    const Traffic traffic(kernels);
    ASSERT_TRUE(traffic.makes_progress());
    EXPECT_TRUE(completes_beside(kernels, [&] {
      std::atomic<bool> has_progressed = false;
      in_parallel(4, [&](unsigned index) {
        // The frees go on until the kernels have replied between them.
        if (index == 0) {
          EXPECT_TRUE(traffic.makes_progress());
          has_progressed = true;
        }
        for (int frees = 0; frees < 20 || !has_progressed; ++frees) static_cast<void>(foreign_memory(4096));
      });
    }));
    const perch::LeaveOnDemandResult off = perch::set_leave_on_demand(false);
    EXPECT_TRUE(!off.is_on && off.refusal.empty());
    EXPECT_TRUE(traffic.makes_progress());
  });
}

CASE(OnDemand, OnceItIsOffAForeignFreeWaitsForTheLeaseAgain, "LEA-10") {
  if (launches_block()) return;
  in_own_process([] {
    auto memory = foreign_memory(4096);
    perch::set_leave_on_demand(true);
    perch::set_leave_on_demand(false);
    const auto kernel = spawn_sequencer(small_options.with_lease(longest_lease()));
    EXPECT_EQ(kernel.call(0U), (Response{0, 0, 0}));
    settled_leases(kernel);
    std::future<void> freeing = std::async(std::launch::async, [&] { memory.reset(); });
    EXPECT_EQ(freeing.wait_for(30ms), std::future_status::timeout);
    const YieldGuard guard{perch::Device()};
    EXPECT_EQ(freeing.wait_for(long_timeout), std::future_status::ready);
  });
}

enum class Switch : std::uint8_t { Off, On, Switching };

// Holds a setting on or off, or keeps switching it from another thread.
class Setting {
 public:
  Setting(Switch mode, std::function<void(bool)> set) : set_(std::move(set)) {
    set_(mode == Switch::On);
    if (mode != Switch::Switching) return;
    thread_ = std::jthread([this](const std::stop_token& stop) {
      std::mt19937 random(seed() + 20);
      for (bool on = true; !stop.stop_requested(); on = !on) {
        set_(on);
        std::this_thread::sleep_for(1us * (random() % 2000));
      }
    });
  }

 private:
  std::function<void(bool)> set_;
  std::jthread thread_;
};

void expect_every_stall_to_end(Switch on_demand, Switch guarded) {
  Kernels kernels = spawn_many(2, on_every_sm());
  const LaunchOptions event_driven = on_every_sm().with_mode(KernelMode::EventDriven);
  kernels.push_back(spawn_sequencer(event_driven.with_idle_timeout(0ms), "leaves at once"));
  kernels.push_back(spawn_sequencer(event_driven.with_idle_timeout(1h), "stays"));
  const Traffic traffic(kernels);
  const Setting leaving(on_demand, [](bool on) { perch::set_leave_on_demand(on); });
  for (std::uint32_t round = 0; round < rounds(5, 2); ++round) {
    for (const ForeignCall& call : foreign_calls()) {
      ASSERT_TRUE(traffic.makes_progress());
      std::optional<YieldGuard> guard;
      const Setting yielding(guarded,
                             [&](bool on) { on ? void(guard.emplace(perch::Device())) : guard.reset(); });
      EXPECT_TRUE(completes_beside(kernels, call.run)) << call.name;
    }
  }
  EXPECT_NO_THROW(foreign_capture([&] { EXPECT_TRUE(traffic.makes_progress()); }));
}

class Stalls : public testing::TestWithParam<std::tuple<Switch, Switch>> {};
const auto every_switch = testing::Values(Switch::Off, Switch::On, Switch::Switching);
INSTANTIATE_TEST_SUITE_P(Sharing, Stalls, testing::Combine(every_switch, every_switch), [](const auto& each) {
  const auto name = [](Switch mode) {
    return std::string(mode == Switch::Off ? "Off" : mode == Switch::On ? "On" : "Switching");
  };
  return "OnDemand" + name(std::get<0>(each.param)) + "Guard" + name(std::get<1>(each.param));
});

// Each case runs in a child process, because some calls stall only the first time that a process makes them.
CASE_P(Stalls, EveryOneEndsAndNoMessageIsLostOrRepeated, "LEA-11 LEA-3") {
  in_own_process([] { std::apply(expect_every_stall_to_end, GetParam()); });
}

}  // namespace
}  // namespace conformance::sharing
