// Making and removing routes and topics, while kernels run, and the routes that are refused.
#include <optional>

#include "k2k_support.hpp"

namespace conformance {
namespace {

class K2kRoutes : public K2kCase {
 protected:
  const perch::Kernel<Sink> sink = device.spawn("sink", Sink{}, tiny.with_grid_size(3));
  const perch::Kernel<Source> source = device.spawn("source", Source{}, tiny);

  std::vector<std::uint32_t> notes_by_block() {
    settle({"source", "sink"});
    return {sink.block(0).call(Take{}).notes, sink.block(1).call(Take{}).notes,
            sink.block(2).call(Take{}).notes};
  }
};

CASE_F(K2kRoutes, AnAddressWorksJustWhileItsRouteIsThere, "K2K-12") {
  const NoteAddress to = router.address<Note>("sink");
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Emit{{}, 1}), Status::NoRoute);
  router.route<Note>("source", "sink", [](std::size_t, std::size_t block) { return block == 2; });
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Emit{to.block(2), 1}), Status::Ok);
  EXPECT_EQ(router.route<Note>("source", "sink"), to);
  for (const std::uint64_t block : {std::uint64_t{3}, std::uint64_t{0xffff}, std::uint64_t{1} << 32U})
    EXPECT_EQ(source.call(Emit{to.block(block), 1}), Status::NoRoute) << block;
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::Ok);
  EXPECT_EQ(notes_by_block(), (std::vector{0U, 1U, 1U}));
  router.remove_route("source", "sink");
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::NoRoute);
}

CASE_F(K2kRoutes, MessagesForAnyBlockAreDealtAmongThem, "K2K-13") {
  source.call(Emit{router.route<Note>("source", "sink"), 300});
  // The deal starts again with each lease.
  for (const std::uint32_t notes : notes_by_block())
    EXPECT_NEAR(notes, 100, static_cast<double>(source.metrics().leases));
}

CASE_F(K2kRoutes, TheDealSkipsBlocksOutOfReachAndGoesOnAcrossLeases, "K2K-13") {
  const NoteAddress to =
      router.route<Note>("source", "sink", [](std::size_t, std::size_t block) { return block != 1; });
  for (int lap = 0; lap < 40; ++lap) {
    ASSERT_EQ(source.call(Emit{to, 1}), Status::Ok);
    source.deactivate();
    source.activate();
  }
  const std::vector<std::uint32_t> notes = notes_by_block();
  EXPECT_EQ(notes[0] + notes[2], 40U);
  EXPECT_GT(std::min(notes[0], notes[2]), 0U);
}

CASE_F(K2kRoutes, ABlockCannotAskItself, "K2K-3") {
  const auto own = router.address<Note, std::uint32_t>("source");
  EXPECT_EQ(source.call(Inquire{own, 1}), Status::NoRoute);
  const auto pair = device.spawn("pair", Source{}, tiny.with_grid_size(2));
  const auto either = router.route<Note, std::uint32_t>("pair", "pair");
  EXPECT_EQ(pair.block(0).call(Inquire{either, 6}), Status::Ok);
  settle({"pair"});
  EXPECT_EQ(pair.block(1).call(Take{}).served, 6U);
}

CASE_F(K2kRoutes, ARemovedRouteGivesItsPlaceUpOnceItIsEmpty, "K2K-12") {
  const auto narrow = device.spawn("narrow", Sink{}, tiny.with_max_peers(1).without_auto_activate());
  const auto other = device.spawn("other", Source{}, tiny);
  source.call(Emit{router.route<Note>("source", "narrow"), 1});
  router.remove_route("source", "narrow");
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"hear from 2"}, [&] { router.route<Note>("other", "narrow"); }));
  narrow.activate();
  settle({"narrow"});
  EXPECT_EQ(other.call(Emit{router.route<Note>("other", "narrow"), 1}), Status::Ok);
}

CASE_F(K2kRoutes, ASubscriptionOutlivesItsPublishers, "K2K-5") {
  const perch::Topic<Note> topic(device);
  const auto subscription = topic.subscribe_host();
  for (std::uint32_t id = 0; id < 6; ++id) {
    const auto publisher = device.spawn("publisher", Source{id}, tiny);
    topic.add_publisher("publisher");
    publisher.call(Emit{topic.address(), 1});
    if (id % 2 == 0) continue;
    EXPECT_EQ(subscription.receive().sender + subscription.receive().sender, 2 * id - 1);
  }
  EXPECT_EQ(subscription.receive_for(1ms).status(), Status::Timeout);
}

CASE_F(K2kRoutes, RemovingAndRestoringOneLosesNothingAndKeepsTheOrder, "K2K-12") {
  const NoteAddress to = router.route<Note>("source", "sink").block(0);
  for (std::uint32_t lap = 0; lap < rounds(20, 200); ++lap) {
    if (lap % 4 == 1) {
      // Its inbox has room for the two laps that it misses, if it is empty now.
      settle({"source", "sink"});
      sink.deactivate();
    }
    source.call(Emit{to, 25});
    router.remove_route("source", "sink");
    if (lap % 4 == 2) sink.activate();
    settle({"source"});
    router.route<Note>("source", "sink");
  }
  settle({"source", "sink"});
  EXPECT_EQ(sink.block(0).call(Take{}), (Sink::Count{source.call(Take{}).sent, 0}));
}

CASE_F(K2kRoutes, OneThatIsRestoredInPartHasOnlyThatPart, "K2K-12") {
  const NoteAddress to = router.route<Note>("source", "sink");
  sink.deactivate();
  source.call(Emit{to.block(0), 1});
  router.remove_route("source", "sink");
  for (const std::size_t restored : {1U, 2U}) {
    router.route<Note>("source", "sink", [&](std::size_t, std::size_t block) { return block == restored; });
    for (std::size_t block = 0; block < 3; ++block) {
      EXPECT_EQ(source.call(Emit{to.block(block), 1}),
                block >= 1 && block <= restored ? Status::Ok : Status::NoRoute)
          << block;
    }
  }
  sink.activate();
  EXPECT_EQ(notes_by_block(), (std::vector{1U, 2U, 1U}));
}

CASE_F(K2kRoutes, MemoryFollowsTheRoutesInUse, "K2K-14") {
  const std::size_t alone = sink.metrics().inbox_bytes;
  router.route<Note>("source", "sink");
  // Three links of 64 packets. A Note's has a head, two words and a return address.
  EXPECT_EQ(sink.metrics().inbox_bytes - alone, 3 * (128 + 64 * 4 * 8));
  router.remove_route("source", "sink");
  EXPECT_EQ(sink.metrics().inbox_bytes, alone);
}

CASE_F(K2kRoutes, ATopicsMembersComeAndGo, "K2K-5") {
  std::optional<perch::Topic<Note>> topic(device);
  const Emit one{topic->address(), 1};
  EXPECT_EQ(source.call(one), Status::NoRoute);
  topic->add_publisher("source");
  EXPECT_EQ(source.call(one), Status::Ok);
  topic->subscribe("sink", 2);
  EXPECT_TRUE(refuses(Status::InvalidState, {"already"}, [&] { topic->subscribe("sink"); }));
  EXPECT_TRUE(
      refuses(Status::InvalidState, {"carries a topic"}, [&] { router.remove_route("source", "sink"); }));
  {
    // Nobody reads this, so the publisher waits until it is gone.
    const auto unread = topic->subscribe_host(2);
    source.call(Emit{topic->address(), 10});
    EXPECT_TRUE(refuses(Status::Blocked, {"Subscription"}, [&] { router.wait_idle({"source"}); }));
  }
  EXPECT_EQ(notes_by_block(), (std::vector{0U, 0U, 10U}));
  topic->unsubscribe("sink");
  EXPECT_TRUE(refuses(Status::InvalidState, {"does not subscribe"}, [&] { topic->unsubscribe("sink"); }));
  EXPECT_EQ(source.call(one), Status::Ok);
  EXPECT_EQ(notes_by_block(), (std::vector{0U, 0U, 10U}));
  topic.reset();
  EXPECT_TRUE(eventually([&] { return source.call(one) == Status::NoRoute; }));
}

struct Verbose {
  using Accepts = perch::Messages<Note>;
  static constexpr unsigned max_sends = 0;

  PERCH_DEVICE std::array<char, 65> operator()(perch::Context<Verbose>& /*ctx*/, Note /*note*/) const {
    return {};
  }
};

CASE_F(K2kRoutes, BadOnesAreRefusedWhenTheyAreMade, "K2K-15") {
  const auto plain = spawn_stamper();
  const auto verbose = device.spawn("verbose", Verbose{}, tiny);
  const auto narrow = device.spawn("narrow", Sink{}, tiny.with_inbox_capacity(1));
  const auto lonely = device.spawn("lonely", Source{}, tiny.with_max_peers(2));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"named 'snik'", "'sink'"},
                      [&] { router.route<Note>("source", "snik"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"with K2K", "'stamper'"},
                      [&] { router.route<Note>("stamper", "sink"); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"does not accept float", "Note"},
                      [&] { router.route<float>("source", "sink"); }));
  EXPECT_TRUE(
      refuses(Status::WrongType, {"not with float"}, [&] { router.route<Note, float>("source", "sink"); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"does not accept"},
                      [&] { perch::Topic<float>(device).subscribe("sink"); }));
  EXPECT_TRUE(refuses(Status::ReplyTooLarge, {"64 bytes"}, [&] { router.route<Note>("source", "verbose"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"may send 2", "is 1"},
                      [&] { router.route<Note>("source", "narrow"); }));
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"'lonely'", "max_peers is 2", "at least 3"},
                      [&] { router.route<Note>("lonely", "sink"); }));
  EXPECT_TRUE(refuses(Status::NoRoute, {"no route"}, [&] { router.remove_route("lonely", "sink"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 3"},
                      [&] { perch::Topic<Note>(device).subscribe("sink", 3); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"power of two"},
                      [&] { return perch::Topic<Note>(device).subscribe_host(3); }));

  const auto to =
      router.route<Note>("lonely", "sink", [](std::size_t, std::size_t block) { return block == 0; });
  EXPECT_EQ(lonely.call(Emit{to.block(0), 1}), Status::Ok);
}

CASE_F(K2kRoutes, BadOptionsAreRefusedByName, "K2K-15") {
  const auto spawn = [&](const LaunchOptions& options) {
    return [&, options] { return device.spawn("new", Source{}, options); };
  };
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"inbox_capacity is 48", "such as 64"},
                      spawn(tiny.with_inbox_capacity(48))));
  EXPECT_TRUE(
      refuses(Status::InvalidArgument, {"inbox_capacity is 2", "twice"}, spawn(tiny.with_inbox_capacity(2))));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"max_peers is 5000"}, spawn(tiny.with_max_peers(5000))));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"max_sends"}, [] { return spawn_stamper(tiny); }));
  EXPECT_TRUE(spawn(small)().options().enable_k2k);

  std::vector<perch::Topic<Note>> topics;
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"at most 256"}, [&] {
    while (topics.size() < 1000) topics.emplace_back(device);
  }));
  EXPECT_EQ(topics.size(), 254U);
}

}  // namespace
}  // namespace conformance
