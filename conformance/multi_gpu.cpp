// Cases for K2K between GPUs. A participant is a device or an MPI rank, depending on which participant.hpp is
// on the include path. Every participant runs the same code, and sends to the next one in a ring.
#include "long_replies.hpp"
#include "participant.hpp"
#include "server_call_support.hpp"

namespace conformance {
namespace {

int next_of(const Participant& participant) { return (participant.index + 1) % participant.count; }
int previous_of(const Participant& participant) {
  return (participant.index + participant.count - 1) % participant.count;
}
std::uint32_t id_of(int participant) { return 10 * static_cast<std::uint32_t>(participant); }

// Participants that share a GPU may be time-sliced for milliseconds at a time, so a GPU gets fewer hops.
std::uint32_t hops() { return rounds(60, 40); }

class MultiGpu : public testing::TestWithParam<StressCondition> {};
INSTANTIATE_TEST_SUITE_P(Stress, MultiGpu,
                         testing::ValuesIn(stress_conditions.begin(), stress_conditions.end() - 1),
                         testing::PrintToStringParamName());

CASE_P(MultiGpu, EveryParticipantReachesEveryInboxOnceEachAndInOrder, "FAR-1 FAR-7") {
  on_every_participant([](const Participant& self) {
    const auto sink = self.device.spawn("sink", Sink{}, GetParam().apply(k2k_options.with_inbox_capacity(8)));
    const auto count = static_cast<std::uint32_t>(self.count);
    const auto source = self.device.spawn("source", Source{id_of(self.index)},
                                          GetParam().apply(k2k_options.with_grid_size(count)));
    self.barrier();
    for (int other = 0; other < self.count; ++other) {
      const auto block = static_cast<std::size_t>(other);
      const SeqAddress to = self.route<SeqMessage>(
          "source", other, "sink", [&](std::size_t from, std::size_t) { return from == block; });
      source.send_to(block, Emit{to, 2 * hops()});
    }
    self.wait_all_idle({"source", "sink"});
    EXPECT_EQ(sink.metrics().k2k_handled, count * 2 * hops());
    EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{count * 2 * hops(), 0}));
    EXPECT_EQ(source.metrics().k2k_refused, 0U);
  });
}

CASE_P(MultiGpu, AskingRoundTheRingUnderLoadNeverDeadlocks, "FAR-2 FAR-7") {
  on_every_participant([](const Participant& self) {
    const auto source =
        self.device.spawn("source", Source{}, GetParam().apply(k2k_options.with_inbox_capacity(8)));
    self.barrier();
    source.send_batch(
        std::vector(12, Ask{self.route<SeqMessage, std::uint32_t>("source", next_of(self), "source"), 4}));
    self.wait_all_idle({"source"});
    const Source::Log log = source.call(GetStats{});
    EXPECT_EQ(std::tuple(log.replied, log.served, log.out_of_order), std::tuple(48U, 48U, 0U));
  });
}

CASE_P(MultiGpu, TheLastStageRepliesToTheHostsCallWhereverItIs, "FAR-2") {
  on_every_participant([](const Participant& self) {
    const auto digit = [&](std::uint32_t offset) {
      return (static_cast<std::uint32_t>(self.index) + offset) % static_cast<std::uint32_t>(self.count) + 1;
    };
    const auto stage = self.device.spawn("stage", Stage{{}, digit(0)}, GetParam().apply(k2k_options));
    self.barrier();
    stage.call(self.route<Token, std::uint32_t>("stage", next_of(self), "stage"));
    self.barrier();
    std::vector<perch::Future<std::uint32_t>> replies;
    for (std::uint32_t length = 0; length < 12; ++length)
      replies.push_back(stage.call_async(Token{length, 0}));
    for (std::uint32_t length = 0, expected = 0; length < 12; ++length) {
      expected = expected * 10 + digit(length);
      EXPECT_EQ(replies[length].get(), expected);
    }
    self.wait_all_idle({"stage"});
  });
}

// No thread waits for the token's reply, and at any moment all participants but one are idle.
CASE(MultiGpuBasic, OneTokenKeepsAllParticipantsFromBeingIdle, "FAR-7") {
  on_every_participant([](const Participant& self) {
    const auto stage = self.device.spawn("stage", Stage{}, k2k_options);
    self.barrier();
    stage.call(self.route<Token, std::uint32_t>("stage", next_of(self), "stage"));
    self.barrier();
    const auto count = static_cast<std::uint32_t>(self.count);
    for (std::uint32_t iteration = 1; iteration <= 3; ++iteration) {
      const auto reply = stage.call_async(Token{self.index == 0 ? count * hops() / 4 : 0, 0});
      self.wait_all_idle({"stage"});
      EXPECT_EQ(stage.metrics().k2k_handled, iteration * (hops() / 4));
      self.barrier();
    }
  });
}

CASE(MultiGpuBasic, CarriesLongRepliesBack, "FAR-2 K2K-27") {
  on_every_participant([](const Participant& self) {
    const LaunchOptions options =
        LaunchOptions::single_block(5).with_queue_capacity(4).with_max_message_size(3000);
    perch::Stream stream(self.device);
    perch::DeviceBuffer<std::uint32_t> total(self.device, 1);
    const auto last = self.device.spawn("last", BlockReplier{}, options);
    self.barrier();
    const int next = next_of(self);
    const auto first = self.device.spawn(
        "first",
        BlockReplier{total.data(), self.address<Want<MediumReply>, MediumReply>(next, "last"),
                     self.address<Want<LargeReply>, LargeReply>(next, "last"),
                     self.address<Want<SpanReply>, SpanReply>(next, "last")},
        options);
    self.route<Want<SpanReply>>("first", next, "last");
    const std::uint32_t expected = expect_long_replies(first, 1500, id_of(self.index));
    EXPECT_EQ(first.call_for(Want<SpanReply>{fail_with + 3000, 9}, long_timeout).handler_code(), 3000U);
    self.wait_all_idle({"first", "last"});
    EXPECT_EQ(download(total, stream)[0], expected);
  });
}

CASE(MultiGpuBasic, CarriesSpansAndLargeValues, "FAR-1") {
  on_every_participant([](const Participant& self) {
    constexpr std::size_t longest = 30'000;
    const LaunchOptions options =
        LaunchOptions::single_block(5).with_inbox_capacity(8).with_queue_capacity(2);
    perch::DeviceBuffer<std::uint32_t> total(self.device, 1);
    const auto last =
        self.device.spawn("last", BulkForwarder{total.data()}, options.with_max_message_size(2 * longest));
    self.barrier();
    const int next = next_of(self);
    const auto first =
        self.device.spawn("first",
                          BulkForwarder{nullptr,
                                        self.address<BulkForwarder::Span, std::uint32_t>(next, "last"),
                                        self.address<BulkForwarder::Array32, std::uint32_t>(next, "last"),
                                        {},
                                        self.address<BulkForwarder::Array16, std::uint32_t>(next, "last")},
                          options.with_max_message_size(2 * longest + 2));
    self.route<BulkForwarder::Span>("first", next, "last");
    std::uint32_t expected_total = 0;
    for (const std::size_t length : std::array<std::size_t, 6>{0, 1, 33, longest, 500, longest - 1}) {
      const std::vector<std::uint16_t> values = iota_vector<std::uint16_t>(length, 9);
      EXPECT_EQ(first.call(values), checksum(values)) << length;
      expected_total += 3 * checksum(values);
    }
    EXPECT_EQ(first.call_for(iota_vector<std::uint16_t>(longest + 1), long_timeout).status(),
              Status::MessageTooLarge);
    BulkForwarder::Array32 array32{};
    std::iota(array32.begin(), array32.end(), 5U);
    EXPECT_EQ(first.call(array32), checksum(array32));
    BulkForwarder::Array16 array16{};
    std::iota(array16.begin(), array16.end(), 6);
    EXPECT_EQ(first.call(array16), checksum(array16));
    self.wait_all_idle({"first", "last"});
    last.terminate();
    perch::Stream stream(self.device);
    EXPECT_EQ(download(total, stream).front(), expected_total);
  });
}

CASE(MultiGpuBasic, AFullInboxPushesBackAllTheWayToTheSendersHost, "FAR-3") {
  on_every_participant([](const Participant& self) {
    const auto sink =
        self.device.spawn("sink", Sink{}, k2k_options.with_inbox_capacity(8).without_auto_activate());
    const auto source = self.device.spawn("source", Source{}, k2k_options.with_input_queue_capacity(4));
    self.barrier();
    const Emit one{self.route<SeqMessage>("source", next_of(self), "sink"), 1};
    constexpr std::uint32_t accepted = 7 + 4;
    for (std::uint32_t sent = 0; sent < accepted; ++sent)
      EXPECT_EQ(source.send_for(one, long_timeout), Status::Ok);
    EXPECT_EQ(source.send_for(one, 50ms), Status::InputFull);
    const std::string receiver_label =
        std::string("'sink' on ") + Participant::kind_name + ' ' + std::to_string(next_of(self));
    EXPECT_TRUE(refuses(Status::Blocked, {"'source' waits for", receiver_label}, [&] { source.send(one); }));
    self.barrier();
    sink.activate();
    self.wait_all_idle({"source", "sink"});
    EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{accepted, 0}));
  });
}

CASE(MultiGpuBasic, WhatATerminatedKernelHadAcceptedIsHandedBackAndItsRequestersAreTold, "FAR-4 FAR-2") {
  on_every_participant([](const Participant& self) {
    const auto sink = self.device.spawn("sink", Sink{}, k2k_options);
    const auto source = self.device.spawn("source", Source{id_of(self.index)}, k2k_options);
    self.barrier();
    const auto to = self.route<SeqMessage, std::uint32_t>("source", next_of(self), "sink");
    const Emit one{self.address<SeqMessage>(next_of(self), "sink"), 1};
    const auto last_unanswered = [&] {
      const Source::Log log = source.call(GetStats{});
      return std::tuple(log.unanswered, log.last.status, log.last.handler_code);
    };
    source.call(Ask{to, 1, 42});
    self.wait_all_idle({"source", "sink"});
    EXPECT_EQ(last_unanswered(), std::tuple(1U, Status::HandlerFailed, 42U));
    sink.deactivate();
    self.barrier();
    source.call(one);
    source.call(Ask{to, 1});
    self.barrier();
    const auto dead_letters = sink.terminate(perch::Stop::Now);
    ASSERT_EQ(dead_letters.size(), 2U);
    for (std::uint32_t i = 0; i < 2; ++i) {
      EXPECT_EQ(std::get<SeqMessage>(dead_letters[i].message), (SeqMessage{id_of(previous_of(self)), i + 1}));
      EXPECT_EQ(dead_letters[i].sender,
                std::string("source on ") + Participant::kind_name + ' ' + std::to_string(previous_of(self)));
    }
    self.wait_all_idle({"source"});
    EXPECT_EQ(last_unanswered(), std::tuple(2U, Status::Terminated, 0U));
    EXPECT_EQ(source.call(one), Status::NoRoute);
  });
}

CASE(MultiGpuBasic, ABusySenderLosesNothingWhenItsReceiverTerminates, "FAR-4") {
  on_every_participant([](const Participant& self) {
    for (const perch::Stop stop : {perch::Stop::Now, perch::Stop::AfterQueued}) {
      const auto sink = self.device.spawn("sink", Sink{}, k2k_options);
      const auto source = self.device.spawn("source", Source{}, k2k_options);
      const auto collector = self.device.spawn("collector", Stage{}, k2k_options);
      self.barrier();
      source.call(Emit{self.route<SeqMessage>("source", next_of(self), "sink"), ~0U});
      EXPECT_TRUE(eventually([&] { return sink.call(GetStats{}).messages > 100; }));
      const auto dead_letters = sink.terminate(stop);
      self.wait_all_idle({"source"});
      const Sink::Stats stats = sink.read_state().stats;
      EXPECT_EQ(stats.out_of_order, 0U);
      // A Stage adds its digit to the reply, so one whose digit is the count reports it to the previous
      // participant.
      const auto reporter = self.device.spawn(
          "reporter", Stage{{}, stats.messages + static_cast<std::uint32_t>(dead_letters.size())},
          k2k_options);
      self.barrier();
      collector.call(self.route<Token, std::uint32_t>("collector", next_of(self), "reporter"));
      EXPECT_EQ(collector.call(Token{1, 0}), source.call(GetStats{}).sent);
      self.barrier();
    }
  });
}

CASE(MultiGpuBasic, MessagesOutliveTheirSender, "FAR-1") {
  on_every_participant([](const Participant& self) {
    const auto sink = self.device.spawn("sink", Sink{}, k2k_options.without_auto_activate());
    self.barrier();
    {
      const auto source = self.device.spawn("source", Source{}, k2k_options);
      const Emit one{self.route<SeqMessage>("source", next_of(self), "sink"), 1};
      for (int sent = 0; sent < 9; ++sent) source.call(one);
      // The reply to this request is written after the sender has been destroyed.
      source.call(Ask{self.address<SeqMessage, std::uint32_t>(next_of(self), "sink"), 1});
      source.terminate(perch::Stop::Now);
    }
    self.barrier();
    sink.activate();
    self.wait_all_idle({"sink"});
    EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{10, 0}));
  });
}

CASE(MultiGpuBasic, AnAddressWorksJustWhileItsRouteIsThere, "FAR-5") {
  on_every_participant([](const Participant& self) {
    const auto sink = self.device.spawn("sink", Sink{}, k2k_options.without_auto_activate());
    const auto source = self.device.spawn("source", Source{}, k2k_options);
    const auto local_source = self.device.spawn("local source", Source{}, k2k_options);
    self.barrier();
    const int next = next_of(self);
    const Emit one{self.address<SeqMessage>(next, "sink"), 1};
    EXPECT_EQ(source.call(one), Status::NoRoute);
    // On the second pass the inbox still holds the first message, and on the third it is empty.
    for (int pass = 1; pass <= 3; ++pass) {
      self.route<SeqMessage>("source", next, "sink");
      EXPECT_EQ(source.call(one), Status::Ok);
      self.remove_route("source", next, "sink");
      EXPECT_EQ(source.call(one), Status::NoRoute);
      if (pass == 1) continue;
      self.barrier();
      sink.activate();
      self.wait_all_idle({"source", "sink"});
      EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{static_cast<std::uint32_t>(pass), 0}));
      self.barrier();
    }
    EXPECT_TRUE(refuses(Status::NoRoute, {"'source'", "'sink' on"},
                        [&] { self.remove_route("source", next, "sink"); }));
    // Each participant's kernels have the same indices in its own table. An address of the next participant's
    // sink must not match a route to the local one.
    self.route<SeqMessage>("local source", self.index, "sink");
    EXPECT_EQ(local_source.call(one), Status::NoRoute);
    self.barrier();
  });
}

CASE(MultiGpuBasic, ARouteToAKernelThatAcceptsAServerCallIsRefused, "SRV-9") {
  on_every_participant([](const Participant& self) {
    const auto holder = self.device.spawn("holder", ForwardingHolder{}, k2k_options);
    const auto source = self.device.spawn("source", Source{}, k2k_options);
    self.barrier();
    EXPECT_TRUE(refuses(Status::Unsupported, {"'holder' accepts a ServerCall"},
                        [&] { self.route<Act>("source", next_of(self), "holder"); }));
    self.barrier();
  });
}

CASE(MultiGpuBasic, AWrongRouteIsRefusedWhenItIsMade, "FAR-6") {
  on_every_participant([](const Participant& self) {
    const auto sink = self.device.spawn("sink", Sink{}, k2k_options.with_max_peers(1));
    const auto limited = self.device.spawn("limited", Sink{}, k2k_options.with_inbox_capacity(1));
    const auto source = self.device.spawn("source", Source{}, k2k_options.with_grid_size(2));
    self.barrier();
    const int next = next_of(self);
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'absent sink'", "'sink'"},
                        [&] { self.route<SeqMessage>("source", next, "absent sink"); }));
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'absent source'"},
                        [&] { self.route<SeqMessage>("absent source", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::WrongType, {"does not accept", "Token"},
                        [&] { self.route<Token>("source", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::WrongType, {"not with float"},
                        [&] { self.route<SeqMessage, float>("source", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"inbox_capacity of 'limited' on"},
                        [&] { self.route<SeqMessage>("source", next, "limited"); }));
    EXPECT_TRUE(
        refuses(Status::DoesNotFit, {"max_peers"}, [&] { self.route<SeqMessage>("source", next, "sink"); }));
    const auto one_block = [](std::size_t from, std::size_t) { return from == 1; };
    source.send_to(1, Emit{self.route<SeqMessage>("source", next, "sink", one_block), 3});
    self.wait_all_idle({"source", "sink"});
    EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{3, 0}));
  });
}

}  // namespace
}  // namespace conformance
