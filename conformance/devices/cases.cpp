// Cases that apply only to several devices in one process. multi_gpu.cpp has those that apply to MPI ranks
// too.
#include "participant.hpp"

namespace conformance {
namespace {

CASE(Devices, TheFirstPeerRouteLosesNoOpenRequest, "FAR-2") {
  with_several_devices([] {
    const perch::Device local(0);
    const perch::Device peer(perch::Device::count() - 1);
    const perch::Router router(local);
    const auto source = local.spawn("source", Source{}, k2k_options);
    const auto requester = local.spawn("requester", Source{}, k2k_options);
    const auto sink = local.spawn("sink", Sink{}, k2k_options.without_auto_activate());
    const auto other = peer.spawn("sink", Sink{}, k2k_options);
    // Leave some requests and some replies in inboxes, so that both are in flight when the peer route is
    // added.
    const Ask one{router.route<SeqMessage, std::uint32_t>("source", "sink"), 1};
    const Ask another{router.route<SeqMessage, std::uint32_t>("requester", "source"), 1};
    for (int asked = 0; asked < 5; ++asked) source.call(one);
    source.deactivate();
    for (int asked = 0; asked < 3; ++asked) requester.call(another);
    requester.deactivate();
    source.activate();
    ASSERT_TRUE(eventually([&] { return source.call(GetStats{}).served == 3; }));

    const Ask to_peer{router.route<SeqMessage, std::uint32_t>("source", {peer, "sink"}), 2};
    source.call(to_peer);
    sink.activate();
    requester.activate();
    router.wait_idle({"source", "requester", "sink", {peer, "sink"}}, long_timeout);
    for (const auto& [log, count] :
         {std::pair(source.call(GetStats{}), 7U), {requester.call(GetStats{}), 3U}})
      EXPECT_EQ(std::pair(log.replied, log.out_of_order), std::pair(count, 0U));
  });
}

// The first kernel stores a value and forwards the call, and the last replies with what it loads. One send
// for each message allows the fastest path.
struct StoreOrLoad {
  using Accepts = perch::Messages<std::uint32_t>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1});
  std::uint32_t* word;
  perch::Address<std::uint32_t, std::uint32_t> next{};

  PERCH_DEVICE std::uint32_t operator()(perch::Context<StoreOrLoad>& ctx, std::uint32_t value) const {
    if (next == decltype(next)()) return *word;
    *word = value;
    return ctx.forward(next, value);
  }
};

CASE(Devices, AReceiverSeesItsSendersStoresToCoherentMemory, "K2K-8 FAR-1") {
  with_several_devices([] {
    const perch::Device local(0);
    const perch::Router router(local);
    perch::CoherentBuffer<std::uint32_t> word(local, 1);
    for (const perch::Device& peer : {perch::Device(1), perch::Device(perch::Device::count() - 1)}) {
      const LaunchOptions options = LaunchOptions::single_block(8);
      const auto last = peer.spawn("last", StoreOrLoad{word.data()}, options);
      const auto first = local.spawn(
          "first", StoreOrLoad{word.data(), router.address<std::uint32_t, std::uint32_t>(last)}, options);
      router.route<std::uint32_t>(first, last);
      for (std::uint32_t value = 1; value <= 40; ++value) ASSERT_EQ(first.call(value), value);
    }
  });
}

CASE(Devices, ACycleOfFullInboxesIsReportedWithItsDevices, "FAR-3 K2K-10") {
  with_several_devices([] {
    const std::array devices{perch::Device(0), perch::Device(1)};
    const perch::Router router(devices[0]);
    const auto local_stage = devices[0].spawn("stage", Stage{}, k2k_options.with_inbox_capacity(4));
    const auto peer_stage = devices[1].spawn("stage", Stage{}, k2k_options.with_inbox_capacity(4));
    local_stage.call(router.route<Token, std::uint32_t>("stage", {devices[1], "stage"}));
    peer_stage.call(router.route<Token, std::uint32_t>({devices[1], "stage"}, "stage"));
    const auto reply = local_stage.call_async(Token{1000, 0, 2});
    EXPECT_TRUE(refuses(Status::Deadlock, {"'stage' -> 'stage' on device 1"},
                        [&] { router.wait_idle({"stage", {devices[1], "stage"}}, long_timeout); }));
    // A resident kernel might handle one more batch as it stops. The inbox holds three or four messages.
    peer_stage.deactivate(long_timeout);
    EXPECT_GE(peer_stage.terminate(perch::Stop::Now).size(), 3U);
  });
}

CASE(Devices, AHandleNamesAKernelOnItsOwnDevice, "FAR-9") {
  with_several_devices([] {
    const perch::Device local(0);
    const perch::Router router(local);
    const auto source = local.spawn("source", Source{}, k2k_options);
    const auto namesake = local.spawn("sink", Sink{}, k2k_options);
    const auto sink = perch::Device(1).spawn("sink", Sink{}, k2k_options);
    source.call(Emit{router.route<SeqMessage>(source, sink), 3});
    router.wait_idle({source, sink}, long_timeout);
    EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{3, 0}));
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'sink' is on device 1", "Topic is for device 0"},
                        [&] { perch::Topic<SeqMessage>(local).subscribe(sink); }));
  });
}

CASE(Devices, AHoldTakesOnlyAnEventOfTheKernelsDevice, "INT-3") {
  with_several_devices([] {
    const auto kernel = spawn_sequencer();
    const perch::Event other_event = perch::Stream(perch::Device(1)).record();
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'sequencer'", "device 1"},
                        [&] { kernel.hold_until(other_event); }));
    perch::Stream own_stream{perch::Device(0)};
    own_stream.wait(other_event);
    kernel.hold_until(own_stream.record());
    EXPECT_EQ(kernel.call_for(4U, long_timeout).value(), (Response{4, 0, 0}));
  });
}

CASE(Devices, PerchDevicesSelectsThem, "FAR-8") {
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
