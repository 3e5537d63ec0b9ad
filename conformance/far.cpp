// K2K between places, which are devices or ranks: place.hpp says which. Every place runs the same lines, and
// sends to the next one round a ring.
#include "place.hpp"

namespace conformance {
namespace {

int next_of(const Place& place) { return (place.index + 1) % place.count; }
int previous_of(const Place& place) { return (place.index + place.count - 1) % place.count; }
std::uint32_t id_of(int place) { return 10 * static_cast<std::uint32_t>(place); }

// Places that share a card may take turns on it, for milliseconds each.
std::uint32_t hops() { return rounds(60, 40); }

class Far : public testing::TestWithParam<Weather> {};
INSTANTIATE_TEST_SUITE_P(Weathers, Far, testing::ValuesIn(weathers.begin(), weathers.end() - 1),
                         testing::PrintToStringParamName());

CASE_P(Far, EveryPlaceReachesEveryInboxOnceEachAndInOrder, "FAR-1 FAR-7") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, GetParam().of(tiny.with_inbox_capacity(8)));
    const auto count = static_cast<std::uint32_t>(place.count);
    const auto source =
        place.device.spawn("source", Source{id_of(place.index)}, GetParam().of(tiny.with_grid_size(count)));
    place.meet();
    for (int other = 0; other < place.count; ++other) {
      const auto block = static_cast<std::size_t>(other);
      const NoteAddress to = place.route<Note>("source", other, "sink",
                                               [&](std::size_t from, std::size_t) { return from == block; });
      source.send_to(block, Emit{to, 2 * hops()});
    }
    place.settle({"source", "sink"});
    EXPECT_EQ(sink.metrics().k2k_handled, count * 2 * hops());
    EXPECT_EQ(sink.call(Take{}), (Sink::Count{count * 2 * hops(), 0}));
    EXPECT_EQ(source.metrics().k2k_refused, 0U);
  });
}

CASE_P(Far, AskingRoundTheRingUnderLoadNeverDeadlocks, "FAR-2 FAR-7") {
  at_every_place([](const Place& place) {
    const auto source = place.device.spawn("source", Source{}, GetParam().of(tiny.with_inbox_capacity(8)));
    place.meet();
    source.send_batch(
        std::vector(12, Inquire{place.route<Note, std::uint32_t>("source", next_of(place), "source"), 4}));
    place.settle({"source"});
    const Source::Log log = source.call(Take{});
    EXPECT_EQ(std::tuple(log.answered, log.served, log.faults), std::tuple(48U, 48U, 0U));
  });
}

CASE_P(Far, TheLastStageAnswersTheHostsCallWhereverItIs, "FAR-2") {
  at_every_place([](const Place& place) {
    const auto digit = [&](std::uint32_t on) {
      return (static_cast<std::uint32_t>(place.index) + on) % static_cast<std::uint32_t>(place.count) + 1;
    };
    const auto stage = place.device.spawn("stage", Stage{{}, digit(0)}, GetParam().of(tiny));
    place.meet();
    stage.call(place.route<Token, std::uint32_t>("stage", next_of(place), "stage"));
    place.meet();
    std::vector<perch::Future<std::uint32_t>> answers;
    for (std::uint32_t length = 0; length < 12; ++length)
      answers.push_back(stage.call_async(Token{length, 0}));
    for (std::uint32_t length = 0, expected = 0; length < 12; ++length) {
      expected = expected * 10 + digit(length);
      EXPECT_EQ(answers[length].get(), expected);
    }
    place.settle({"stage"});
  });
}

// Nobody waits for its answer, and at any moment all but one place are idle.
CASE(FarAlone, OneTokenKeepsAllPlacesFromBeingIdle, "FAR-7") {
  at_every_place([](const Place& place) {
    const auto stage = place.device.spawn("stage", Stage{}, tiny);
    place.meet();
    stage.call(place.route<Token, std::uint32_t>("stage", next_of(place), "stage"));
    place.meet();
    const auto count = static_cast<std::uint32_t>(place.count);
    for (std::uint32_t lap = 1; lap <= 3; ++lap) {
      const auto answer = stage.call_async(Token{place.index == 0 ? count * hops() / 4 : 0, 0});
      place.settle({"stage"});
      EXPECT_EQ(stage.metrics().k2k_handled, lap * (hops() / 4));
      place.meet();
    }
  });
}

CASE(FarAlone, CarriesRunsAndLargeValues, "FAR-1") {
  at_every_place([](const Place& place) {
    constexpr std::size_t longest = 30'000;
    const LaunchOptions options =
        LaunchOptions::single_block(5).with_inbox_capacity(8).with_queue_capacity(2);
    perch::DeviceBuffer<std::uint32_t> total(place.device, 1);
    const auto last =
        place.device.spawn("last", Bulk{total.data()}, options.with_max_message_size(2 * longest));
    place.meet();
    const int next = next_of(place);
    const auto first = place.device.spawn("first",
                                          Bulk{nullptr,
                                               place.address<Bulk::Run, std::uint32_t>(next, "last"),
                                               place.address<Bulk::Sheet, std::uint32_t>(next, "last"),
                                               {},
                                               place.address<Bulk::Page, std::uint32_t>(next, "last")},
                                          options.with_max_message_size(2 * longest + 2));
    place.route<Bulk::Run>("first", next, "last");
    std::uint32_t weight = 0;
    for (const std::size_t length : std::array<std::size_t, 6>{0, 1, 33, longest, 500, longest - 1}) {
      const std::vector<std::uint16_t> run = counting<std::uint16_t>(length, 9);
      EXPECT_EQ(first.call(run), weigh(run)) << length;
      weight += 3 * weigh(run);
    }
    EXPECT_EQ(first.call_for(counting<std::uint16_t>(longest + 1), ample).status(), Status::MessageTooLarge);
    Bulk::Sheet sheet{};
    std::iota(sheet.begin(), sheet.end(), 5U);
    EXPECT_EQ(first.call(sheet), weigh(sheet));
    Bulk::Page page{};
    std::iota(page.begin(), page.end(), 6);
    EXPECT_EQ(first.call(page), weigh(page));
    place.settle({"first", "last"});
    last.terminate();
    perch::Stream stream(place.device);
    EXPECT_EQ(download(total, stream).front(), weight);
  });
}

CASE(FarAlone, AFullInboxPushesBackAllTheWayToTheSendersHost, "FAR-3") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, tiny.with_inbox_capacity(8).without_auto_activate());
    const auto source = place.device.spawn("source", Source{}, tiny.with_input_queue_capacity(4));
    place.meet();
    const Emit one{place.route<Note>("source", next_of(place), "sink"), 1};
    constexpr std::uint32_t held = 7 + 4;
    for (std::uint32_t sent = 0; sent < held; ++sent) EXPECT_EQ(source.send_for(one, ample), Status::Ok);
    EXPECT_EQ(source.send_for(one, 50ms), Status::InputFull);
    const std::string there = std::string("'sink' on ") + Place::noun + ' ' + std::to_string(next_of(place));
    EXPECT_TRUE(refuses(Status::Blocked, {"'source' waits for", there}, [&] { source.send(one); }));
    place.meet();
    sink.activate();
    place.settle({"source", "sink"});
    EXPECT_EQ(sink.call(Take{}), (Sink::Count{held, 0}));
  });
}

CASE(FarAlone, WhatATerminatedKernelHadAcceptedIsHandedBackAndItsAskersAreTold, "FAR-4 FAR-2") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, tiny);
    const auto source = place.device.spawn("source", Source{id_of(place.index)}, tiny);
    place.meet();
    const auto to = place.route<Note, std::uint32_t>("source", next_of(place), "sink");
    const Emit one{place.address<Note>(next_of(place), "sink"), 1};
    const auto last_loss = [&] {
      const Source::Log log = source.call(Take{});
      return std::tuple(log.unanswered, log.last.status, log.last.handler_code);
    };
    source.call(Inquire{to, 1, 42});
    place.settle({"source", "sink"});
    EXPECT_EQ(last_loss(), std::tuple(1U, Status::HandlerFailed, 42U));
    sink.deactivate();
    place.meet();
    source.call(one);
    source.call(Inquire{to, 1});
    place.meet();
    const auto dead = sink.terminate(perch::Stop::Now);
    ASSERT_EQ(dead.size(), 2U);
    for (std::uint32_t at = 0; at < 2; ++at) {
      EXPECT_EQ(std::get<Note>(dead[at].message), (Note{id_of(previous_of(place)), at + 1}));
      EXPECT_EQ(dead[at].sender,
                std::string("source on ") + Place::noun + ' ' + std::to_string(previous_of(place)));
    }
    place.settle({"source"});
    EXPECT_EQ(last_loss(), std::tuple(2U, Status::Terminated, 0U));
    EXPECT_EQ(source.call(one), Status::NoRoute);
  });
}

CASE(FarAlone, ASenderInFullFlowLosesNothingAtATermination, "FAR-4") {
  at_every_place([](const Place& place) {
    for (const perch::Stop stop : {perch::Stop::Now, perch::Stop::AfterQueued}) {
      const auto sink = place.device.spawn("sink", Sink{}, tiny);
      const auto source = place.device.spawn("source", Source{}, tiny);
      const auto ledger = place.device.spawn("ledger", Stage{}, tiny);
      place.meet();
      source.call(Emit{place.route<Note>("source", next_of(place), "sink"), ~0U});
      EXPECT_TRUE(eventually([&] { return sink.call(Take{}).notes > 100; }));
      const auto dead = sink.terminate(stop);
      place.settle({"source"});
      const Sink::Count count = sink.read_state().count;
      EXPECT_EQ(count.faults, 0U);
      // A Stage appends its digit, so one whose digit is the count tells that to the place before.
      const auto teller = place.device.spawn(
          "teller", Stage{{}, count.notes + static_cast<std::uint32_t>(dead.size())}, tiny);
      place.meet();
      ledger.call(place.route<Token, std::uint32_t>("ledger", next_of(place), "teller"));
      EXPECT_EQ(ledger.call(Token{1, 0}), source.call(Take{}).sent);
      place.meet();
    }
  });
}

CASE(FarAlone, MessagesOutliveTheirSender, "FAR-1") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, tiny.without_auto_activate());
    place.meet();
    {
      const auto source = place.device.spawn("source", Source{}, tiny);
      const Emit one{place.route<Note>("source", next_of(place), "sink"), 1};
      for (int sent = 0; sent < 9; ++sent) source.call(one);
      // Its answer will be written after it is gone.
      source.call(Inquire{place.address<Note, std::uint32_t>(next_of(place), "sink"), 1});
      source.terminate(perch::Stop::Now);
    }
    place.meet();
    sink.activate();
    place.settle({"sink"});
    EXPECT_EQ(sink.call(Take{}), (Sink::Count{10, 0}));
  });
}

CASE(FarAlone, AnAddressWorksJustWhileItsRouteIsThere, "FAR-5") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, tiny.without_auto_activate());
    const auto source = place.device.spawn("source", Source{}, tiny);
    const auto courier = place.device.spawn("courier", Source{}, tiny);
    place.meet();
    const int next = next_of(place);
    const Emit one{place.address<Note>(next, "sink"), 1};
    EXPECT_EQ(source.call(one), Status::NoRoute);
    // The second time its inbox still holds the first message, and the third time it has been emptied.
    for (int time = 1; time <= 3; ++time) {
      place.route<Note>("source", next, "sink");
      EXPECT_EQ(source.call(one), Status::Ok);
      place.remove_route("source", next, "sink");
      EXPECT_EQ(source.call(one), Status::NoRoute);
      if (time == 1) continue;
      place.meet();
      sink.activate();
      place.settle({"source", "sink"});
      EXPECT_EQ(sink.call(Take{}), (Sink::Count{static_cast<std::uint32_t>(time), 0}));
      place.meet();
    }
    EXPECT_TRUE(refuses(Status::NoRoute, {"'source'", "'sink' on"},
                        [&] { place.remove_route("source", next, "sink"); }));
    // Every place's kernels have the same places in its table, and none is taken for another.
    place.route<Note>("courier", place.index, "sink");
    EXPECT_EQ(courier.call(one), Status::NoRoute);
    place.meet();
  });
}

CASE(FarAlone, AWrongRouteIsRefusedWhenItIsMade, "FAR-6") {
  at_every_place([](const Place& place) {
    const auto sink = place.device.spawn("sink", Sink{}, tiny.with_max_peers(1));
    const auto narrow = place.device.spawn("narrow", Sink{}, tiny.with_inbox_capacity(1));
    const auto source = place.device.spawn("source", Source{}, tiny.with_grid_size(2));
    place.meet();
    const int next = next_of(place);
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"'drain'", "'sink'"},
                        [&] { place.route<Note>("source", next, "drain"); }));
    EXPECT_TRUE(
        refuses(Status::InvalidArgument, {"'spring'"}, [&] { place.route<Note>("spring", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::WrongType, {"does not accept", "Token"},
                        [&] { place.route<Token>("source", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::WrongType, {"not with float"},
                        [&] { place.route<Note, float>("source", next, "sink"); }));
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"inbox_capacity of 'narrow' on"},
                        [&] { place.route<Note>("source", next, "narrow"); }));
    EXPECT_TRUE(
        refuses(Status::DoesNotFit, {"max_peers"}, [&] { place.route<Note>("source", next, "sink"); }));
    const auto one_block = [](std::size_t from, std::size_t) { return from == 1; };
    source.send_to(1, Emit{place.route<Note>("source", next, "sink", one_block), 3});
    place.settle({"source", "sink"});
    EXPECT_EQ(sink.call(Take{}), (Sink::Count{3, 0}));
  });
}

}  // namespace
}  // namespace conformance
