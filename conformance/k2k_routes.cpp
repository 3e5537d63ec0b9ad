// Cases for adding and removing routes and topics while kernels run, and for the routes and options that are
// refused.
#include <optional>

#include "k2k_support.hpp"

namespace conformance {
namespace {

class K2kRoutes : public K2kFixture {
 protected:
  const perch::Kernel<Sink> sink = device.spawn("sink", Sink{}, k2k_options.with_grid_size(3));
  const perch::Kernel<Source> source = device.spawn("source", Source{}, k2k_options);

  std::vector<std::uint32_t> messages_by_block() {
    wait_all_idle({"source", "sink"});
    return {sink.block(0).call(GetStats{}).messages, sink.block(1).call(GetStats{}).messages,
            sink.block(2).call(GetStats{}).messages};
  }
};

CASE_F(K2kRoutes, AnAddressWorksJustWhileItsRouteIsThere, "K2K-12") {
  const SeqAddress to = router.address<SeqMessage>("sink");
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Emit{{}, 1}), Status::NoRoute);
  router.route<SeqMessage>("source", "sink", [](std::size_t, std::size_t block) { return block == 2; });
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::NoRoute);
  EXPECT_EQ(source.call(Emit{to.block(2), 1}), Status::Ok);
  EXPECT_EQ(router.route<SeqMessage>("source", "sink"), to);
  for (const std::uint64_t block : {std::uint64_t{3}, std::uint64_t{0xffff}, std::uint64_t{1} << 32U})
    EXPECT_EQ(source.call(Emit{to.block(block), 1}), Status::NoRoute) << block;
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::Ok);
  EXPECT_EQ(messages_by_block(), (std::vector{0U, 1U, 1U}));
  router.remove_route("source", "sink");
  EXPECT_EQ(source.call(Emit{to.block(1), 1}), Status::NoRoute);
}

CASE_F(K2kRoutes, MessagesForAnyBlockGoRoundRobin, "K2K-13") {
  source.call(Emit{router.route<SeqMessage>("source", "sink"), 300});
  // The round-robin order restarts with each lease.
  for (const std::uint32_t messages : messages_by_block())
    EXPECT_NEAR(messages, 100, static_cast<double>(source.metrics().leases));
}

CASE_F(K2kRoutes, RoundRobinSkipsUnroutedBlocksAndContinuesAcrossLeases, "K2K-13") {
  const SeqAddress to =
      router.route<SeqMessage>("source", "sink", [](std::size_t, std::size_t block) { return block != 1; });
  for (int iteration = 0; iteration < 40; ++iteration) {
    ASSERT_EQ(source.call(Emit{to, 1}), Status::Ok);
    source.deactivate();
    source.activate();
  }
  const std::vector<std::uint32_t> messages = messages_by_block();
  EXPECT_EQ(messages[0] + messages[2], 40U);
  EXPECT_GT(std::min(messages[0], messages[2]), 0U);
}

CASE_F(K2kRoutes, ABlockCannotAskItself, "K2K-3") {
  const auto own = router.address<SeqMessage, std::uint32_t>("source");
  EXPECT_EQ(source.call(Ask{own, 1}), Status::NoRoute);
  const auto pair = device.spawn("pair", Source{}, k2k_options.with_grid_size(2));
  const auto either = router.route<SeqMessage, std::uint32_t>("pair", "pair");
  EXPECT_EQ(pair.block(0).call(Ask{either, 6}), Status::Ok);
  wait_all_idle({"pair"});
  EXPECT_EQ(pair.block(1).call(GetStats{}).served, 6U);
}

CASE_F(K2kRoutes, ARemovedRouteFreesItsPeerSlotOnceItIsEmpty, "K2K-12") {
  const auto limited = device.spawn("limited", Sink{}, k2k_options.with_max_peers(1).without_auto_activate());
  const auto other = device.spawn("other", Source{}, k2k_options);
  source.call(Emit{router.route<SeqMessage>("source", "limited"), 1});
  router.remove_route("source", "limited");
  EXPECT_TRUE(
      refuses(Status::DoesNotFit, {"hear from 2"}, [&] { router.route<SeqMessage>("other", "limited"); }));
  limited.activate();
  wait_all_idle({"limited"});
  EXPECT_EQ(other.call(Emit{router.route<SeqMessage>("other", "limited"), 1}), Status::Ok);
}

CASE_F(K2kRoutes, ASubscriptionOutlivesItsPublishers, "K2K-5") {
  const perch::Topic<SeqMessage> topic(device);
  const auto subscription = topic.subscribe_host();
  for (std::uint32_t id = 0; id < 6; ++id) {
    const auto publisher = device.spawn("publisher", Source{id}, k2k_options);
    topic.add_publisher("publisher");
    publisher.call(Emit{topic.address(), 1});
    if (id % 2 == 0) continue;
    EXPECT_EQ(subscription.receive().sender + subscription.receive().sender, 2 * id - 1);
  }
  EXPECT_EQ(subscription.receive_for(1ms).status(), Status::Timeout);
}

CASE_F(K2kRoutes, RemovingAndRestoringOneLosesNothingAndKeepsTheOrder, "K2K-12") {
  const SeqAddress to = router.route<SeqMessage>("source", "sink").block(0);
  for (std::uint32_t iteration = 0; iteration < rounds(20, 200); ++iteration) {
    if (iteration % 4 == 1) {
      // An empty inbox has space for the two iterations during which the sink is inactive.
      wait_all_idle({"source", "sink"});
      sink.deactivate();
    }
    source.call(Emit{to, 25});
    router.remove_route("source", "sink");
    if (iteration % 4 == 2) sink.activate();
    wait_all_idle({"source"});
    router.route<SeqMessage>("source", "sink");
  }
  wait_all_idle({"source", "sink"});
  EXPECT_EQ(sink.block(0).call(GetStats{}), (Sink::Stats{source.call(GetStats{}).sent, 0}));
}

CASE_F(K2kRoutes, OneThatIsRestoredInPartHasOnlyThatPart, "K2K-12") {
  const SeqAddress to = router.route<SeqMessage>("source", "sink");
  sink.deactivate();
  source.call(Emit{to.block(0), 1});
  router.remove_route("source", "sink");
  for (const std::size_t restored : {1U, 2U}) {
    router.route<SeqMessage>("source", "sink",
                             [&](std::size_t, std::size_t block) { return block == restored; });
    for (std::size_t block = 0; block < 3; ++block) {
      EXPECT_EQ(source.call(Emit{to.block(block), 1}),
                block >= 1 && block <= restored ? Status::Ok : Status::NoRoute)
          << block;
    }
  }
  sink.activate();
  EXPECT_EQ(messages_by_block(), (std::vector{1U, 2U, 1U}));
}

CASE_F(K2kRoutes, MemoryFollowsTheRoutesInUse, "K2K-14") {
  const std::size_t without_routes = sink.metrics().inbox_bytes;
  router.route<SeqMessage>("source", "sink");
  // The route has three links of 64 packets. A SeqMessage's packet has a header, two payload words and a
  // reply address.
  EXPECT_EQ(sink.metrics().inbox_bytes - without_routes, 3 * (128 + 64 * 4 * 8));
  router.remove_route("source", "sink");
  EXPECT_EQ(sink.metrics().inbox_bytes, without_routes);
}

CASE_F(K2kRoutes, ATopicsMembersCanBeAddedAndRemoved, "K2K-5") {
  std::optional<perch::Topic<SeqMessage>> topic(device);
  const Emit one{topic->address(), 1};
  EXPECT_EQ(source.call(one), Status::NoRoute);
  topic->add_publisher("source");
  EXPECT_EQ(source.call(one), Status::Ok);
  topic->subscribe("sink", 2);
  EXPECT_TRUE(refuses(Status::InvalidState, {"already"}, [&] { topic->subscribe("sink"); }));
  EXPECT_TRUE(
      refuses(Status::InvalidState, {"carries a topic"}, [&] { router.remove_route("source", "sink"); }));
  {
    // Nothing reads this subscription, so the publisher is blocked until the subscription is destroyed.
    const auto unread = topic->subscribe_host(2);
    source.call(Emit{topic->address(), 10});
    EXPECT_TRUE(refuses(Status::Blocked, {"Subscription"}, [&] { router.wait_idle({"source"}); }));
  }
  EXPECT_EQ(messages_by_block(), (std::vector{0U, 0U, 10U}));
  topic->unsubscribe("sink");
  EXPECT_TRUE(refuses(Status::InvalidState, {"does not subscribe"}, [&] { topic->unsubscribe("sink"); }));
  EXPECT_EQ(source.call(one), Status::Ok);
  EXPECT_EQ(messages_by_block(), (std::vector{0U, 0U, 10U}));
  topic.reset();
  EXPECT_TRUE(eventually([&] { return source.call(one) == Status::NoRoute; }));
}

CASE_F(K2kRoutes, BadOnesAreRefusedWhenTheyAreMade, "K2K-15") {
  const auto plain = spawn_sequencer();
  const auto limited = device.spawn("limited", Sink{}, k2k_options.with_inbox_capacity(1));
  const auto few_peers = device.spawn("few peers", Source{}, k2k_options.with_max_peers(2));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"named 'snik'", "'sink'"},
                      [&] { router.route<SeqMessage>("source", "snik"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"with K2K", "'sequencer'"},
                      [&] { router.route<SeqMessage>("sequencer", "sink"); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"does not accept float", "SeqMessage"},
                      [&] { router.route<float>("source", "sink"); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"not with float"},
                      [&] { router.route<SeqMessage, float>("source", "sink"); }));
  EXPECT_TRUE(refuses(Status::WrongType, {"does not accept"},
                      [&] { perch::Topic<float>(device).subscribe("sink"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"may send 2", "is 1"},
                      [&] { router.route<SeqMessage>("source", "limited"); }));
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"'few peers'", "max_peers is 2", "at least 3"},
                      [&] { router.route<SeqMessage>("few peers", "sink"); }));
  EXPECT_TRUE(refuses(Status::NoRoute, {"no route"}, [&] { router.remove_route("few peers", "sink"); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 3"},
                      [&] { perch::Topic<SeqMessage>(device).subscribe("sink", 3); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"power of two"},
                      [&] { return perch::Topic<SeqMessage>(device).subscribe_host(3); }));

  const auto to = router.route<SeqMessage>("few peers", "sink",
                                           [](std::size_t, std::size_t block) { return block == 0; });
  EXPECT_EQ(few_peers.call(Emit{to.block(0), 1}), Status::Ok);
}

CASE_F(K2kRoutes, BadOptionsAreRefusedByName, "K2K-15") {
  const auto spawn = [&](const LaunchOptions& options) {
    return [&, options] { return device.spawn("new", Source{}, options); };
  };
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"inbox_capacity is 48", "such as 64"},
                      spawn(k2k_options.with_inbox_capacity(48))));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"inbox_capacity is 2", "twice"},
                      spawn(k2k_options.with_inbox_capacity(2))));
  EXPECT_TRUE(
      refuses(Status::InvalidArgument, {"max_peers is 5000"}, spawn(k2k_options.with_max_peers(5000))));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"max_sends"}, [] { return spawn_sequencer(k2k_options); }));
  EXPECT_TRUE(spawn(small_options)().options().enable_k2k);

  std::vector<perch::Topic<SeqMessage>> topics;
  EXPECT_TRUE(refuses(Status::DoesNotFit, {"at most 256"}, [&] {
    while (topics.size() < 1000) topics.emplace_back(device);
  }));
  EXPECT_EQ(topics.size(), 254U);
}

}  // namespace
}  // namespace conformance
