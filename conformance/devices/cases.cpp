// What is particular to several devices in one process.
#include "place.hpp"

namespace conformance {
namespace {

CASE(Devices, TheFirstFarRouteLosesNoOpenQuestion, "FAR-2") {
  with_several_devices([] {
    const perch::Device near(0);
    const perch::Device far(perch::Device::count() - 1);
    const perch::Router router(near);
    const auto source = near.spawn("source", Source{}, tiny);
    const auto answered = near.spawn("answered", Source{}, tiny);
    const auto sink = near.spawn("sink", Sink{}, tiny.without_auto_activate());
    const auto other = far.spawn("sink", Sink{}, tiny);
    // Some questions are still in an inbox, and some answers are.
    const Inquire one{router.route<Note, std::uint32_t>("source", "sink"), 1};
    const Inquire another{router.route<Note, std::uint32_t>("answered", "source"), 1};
    for (int asked = 0; asked < 5; ++asked) source.call(one);
    source.deactivate();
    for (int asked = 0; asked < 3; ++asked) answered.call(another);
    answered.deactivate();
    source.activate();
    ASSERT_TRUE(eventually([&] { return source.call(Take{}).served == 3; }));

    const Inquire afar{router.route<Note, std::uint32_t>("source", {far, "sink"}), 2};
    source.call(afar);
    sink.activate();
    answered.activate();
    router.wait_idle({"source", "answered", "sink", {far, "sink"}}, ample);
    for (const auto& [log, count] : {std::pair(source.call(Take{}), 7U), {answered.call(Take{}), 3U}})
      EXPECT_EQ(std::pair(log.answered, log.faults), std::pair(count, 0U));
  });
}

CASE(Devices, ACycleOfFullInboxesIsReportedWithItsDevices, "FAR-3 K2K-10") {
  with_several_devices([] {
    const std::array devices{perch::Device(0), perch::Device(1)};
    const perch::Router router(devices[0]);
    const auto here = devices[0].spawn("stage", Stage{}, tiny.with_inbox_capacity(4));
    const auto there = devices[1].spawn("stage", Stage{}, tiny.with_inbox_capacity(4));
    here.call(router.route<Token, std::uint32_t>("stage", {devices[1], "stage"}));
    there.call(router.route<Token, std::uint32_t>({devices[1], "stage"}, "stage"));
    const auto answer = here.call_async(Token{1000, 0, 2});
    EXPECT_TRUE(refuses(Status::Deadlock, {"'stage' -> 'stage' on device 1"},
                        [&] { router.wait_idle({"stage", {devices[1], "stage"}}, ample); }));
    // Its inbox holds three or four, and it may take one more turn.
    EXPECT_GE(there.terminate(perch::Stop::Now).size(), 2U);
  });
}

CASE(Devices, AHoldTakesOnlyAnEventOfTheKernelsDevice, "INT-3") {
  with_several_devices([] {
    const auto kernel = spawn_stamper();
    const perch::Event theirs = perch::Stream(perch::Device(1)).record();
    EXPECT_TRUE(
        refuses(Status::InvalidArgument, {"'stamper'", "device 1"}, [&] { kernel.hold_until(theirs); }));
    perch::Stream ours{perch::Device(0)};
    ours.wait(theirs);
    kernel.hold_until(ours.record());
    EXPECT_EQ(kernel.call_for(4U, ample).value(), (Stamp{4, 0, 0}));
  });
}

CASE(Devices, TheEnvironmentListsThem, "FAR-8") {
  // NOLINTBEGIN(concurrency-mt-unsafe)
  in_own_process([] {
    for (const char* const wrong : {"0,", "0,x", "-1", "999", "0 0"}) {
      setenv("PERCH_DEVICES", wrong, 1);
      EXPECT_TRUE(refuses(Status::InvalidArgument, {"PERCH_DEVICES", wrong}, [] { return perch::Device(); }));
    }
    setenv("PERCH_DEVICES", "0,0", 1);
    EXPECT_EQ(perch::Device::count(), 2);
    EXPECT_EQ(perch::Device(1).info().name, perch::Device(0).info().name);
    EXPECT_FALSE(perch::Device(0).has_peer_access_to(perch::Device(1)));
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"from 0 to 1"}, [] { return perch::Device(2); }));
  });
  // NOLINTEND(concurrency-mt-unsafe)
}

}  // namespace
}  // namespace conformance
