// K2K when things are full or gone: fairness, back-pressure, cycles, dead letters and answers that never
// come.
#include <optional>

#include "k2k_support.hpp"

namespace conformance {
namespace {

class K2kFlow : public K2kCase {};

// The inbox has room for one handler's sends, so the Stage in the middle gets it a little at a time.
CASE_F(K2kFlow, NoSenderStarvesAnotherAndNorDoesTheHost, "K2K-2") {
  // More inlets than the middle one's warp has lanes.
  constexpr std::size_t floods = 6;
  const auto stages = ring_of(2, tiny.with_inbox_capacity(4));
  const auto middle = router.address<Token, std::uint32_t>("stage 1");
  const auto sources = device.spawn("sources", Stage{middle, 5}, tiny.with_grid_size(floods + 1));
  router.route<Token>("sources", "stage 1");
  const std::jthread flood([&](const std::stop_token& stop) {
    std::vector<perch::Future<std::uint32_t>> answers(8 * (floods + 1));
    for (std::size_t turn = 0; !stop.stop_requested(); ++turn) {
      auto& answer = answers[turn % answers.size()];
      if (answer.valid() && !answer.ready()) continue;
      const std::size_t from = turn % (floods + 1);
      answer =
          from < floods ? sources.block(from).call_async(Token{2, 0}) : stages[0].call_async(Token{1, 0});
    }
  });
  for (std::uint32_t turn = 0; turn < rounds(10, 300); ++turn) {
    ASSERT_EQ(sources.block(floods).call_for(Token{2, turn}, ample).value(), turn * 1000 + 512);
    ASSERT_EQ(stages[0].call_for(Token{1, turn}, ample).value(), turn * 100 + 12);
  }
}

CASE_F(K2kFlow, AFullInboxPushesBackAllTheWayToTheHostAndHoldsUpNoFree, "K2K-9") {
  const auto sink = device.spawn("sink", Sink{}, tiny.with_inbox_capacity(8).without_auto_activate());
  const auto source = device.spawn("source", Source{}, tiny.with_input_queue_capacity(4));
  const Emit one{router.route<Note>("source", "sink"), 1};
  // The last place in the inbox stays empty, as the Source may send two.
  constexpr std::uint32_t held = 7 + 4;
  for (std::uint32_t sent = 0; sent < held; ++sent) ASSERT_EQ(source.send_for(one, ample), Status::Ok);
  EXPECT_EQ(source.send_for(one, 50ms), Status::InputFull);
  EXPECT_EQ(perch::DeviceBuffer<int>(device, 1).size(), 1U);
  EXPECT_TRUE(refuses(Status::Timeout, {"not idle"}, [&] { router.wait_idle({"source", "sink"}, 20ms); }));
  EXPECT_TRUE(
      refuses(Status::Blocked, {"'source' waits for room in 'sink'", "activate"}, [&] { source.send(one); }));

  sink.activate();
  router.wait_idle({"source", "sink"});
  EXPECT_EQ(sink.call(Take{}), (Sink::Count{held, 0}));
}

CASE_F(K2kFlow, ACycleOfFullInboxesIsReportedByNameAndCanBeTerminated, "K2K-10") {
  const auto stages = ring_of(3, tiny.with_inbox_capacity(4));
  auto answer = stages[0].call_async(Token{1000, 0, 2});
  const std::initializer_list<std::string_view> cycle{"'stage 1' -> 'stage 2'", "'stage 2' -> 'stage 3'",
                                                      "'stage 3' -> 'stage 1'"};
  EXPECT_TRUE(refuses(Status::Deadlock, cycle, [&] { settle({"stage 1", "stage 2", "stage 3"}); }));
  EXPECT_TRUE(refuses(Status::Deadlock, cycle, [&] { answer.get(); }));
  EXPECT_TRUE(answer.valid());
  EXPECT_EQ(perch::DeviceBuffer<int>(device, 1).size(), 1U);

  const auto dead = stages[1].terminate(perch::Stop::Now);
  EXPECT_GE(dead.size(), 2U);  // Its inbox holds three or four, and it may take one more turn.
  for (const auto& letter : dead) EXPECT_EQ(letter.sender, "stage 1");
  settle({"stage 1", "stage 3"});
  const Status status = answer.get_for(ample).status();
  EXPECT_TRUE(status == Status::Terminated || status == Status::NoRoute) << status;
}

CASE_F(K2kFlow, AKernelThatFillsItsOwnInboxIsACycleOfOneAndStillFinishes, "K2K-10") {
  const auto stages = ring_of(1, tiny.with_inbox_capacity(8));
  const auto answer = stages[0].call_async(Token{1000, 0, 2});
  EXPECT_TRUE(refuses(Status::Deadlock, {"'stage 1' -> 'stage 1'"}, [&] { router.wait_idle({"stage 1"}); }));
  EXPECT_EQ(stages[0].terminate().size(), 7U);
}

CASE_F(K2kFlow, QuestionsThatMultiplyAreACycleOfOneToo, "K2K-10") {
  const auto sink = device.spawn("sink", Sink{}, tiny);
  const auto source = device.spawn("source", Source{}, tiny.with_inbox_capacity(8));
  source.call(Inquire{router.route<Note, std::uint32_t>("source", "sink"), ~0U, 0, 2});
  EXPECT_TRUE(refuses(Status::Deadlock, {"'source' -> 'source'"}, [&] { settle({"source"}); }));
  EXPECT_EQ(source.terminate(perch::Stop::Now).size(), 7U);
}

// The endless chain and the questions leave no room for anything from outside, until an answer has had its
// turn.
CASE_F(K2kFlow, AChainOfMessagesToItselfDoesNotStarveABlocksAnswers, "K2K-2") {
  const auto sink = device.spawn("sink", Sink{}, tiny);
  const auto server = device.spawn("server", Sink{}, tiny.without_auto_activate());
  const auto source = device.spawn("source", Source{}, tiny.with_inbox_capacity(8).with_lease(1h));
  const Inquire one{router.route<Note, std::uint32_t>("source", "server"), 1};
  const Emit endless{router.route<Note>("source", "sink"), ~0U};
  source.call(endless);
  for (int asked = 0; asked < 4; ++asked) source.call(one);
  auto last = source.call_async(one);
  // It waits for answers that can yet come, so this is no deadlock.
  EXPECT_EQ(last.get_for(300ms).status(), Status::Timeout);
  server.activate();
  EXPECT_EQ(last.get_for(ample).value(), Status::Ok);
}

CASE_F(K2kFlow, AKernelThatAsksForEverStillTerminates, "K2K-11") {
  const auto sink = device.spawn("sink", Sink{}, tiny);
  const auto source = device.spawn("source", Source{}, tiny);
  source.call(Inquire{router.route<Note, std::uint32_t>("source", "sink"), ~0U});
  EXPECT_TRUE(source.terminate(perch::Stop::AfterQueued, ample).empty());
  EXPECT_EQ(source.read_state().log.answered, sink.call(Take{}).notes);
}

CASE_F(K2kFlow, AWaitForAnAnswerFromAnInactiveKernelSaysSo, "K2K-10") {
  const auto stages = ring_of(2, tiny);
  stages[1].deactivate();
  auto answer = stages[0].call_async(Token{1, 0});
  EXPECT_TRUE(refuses(Status::Blocked, {"'stage 2', which is Deactivated"}, [&] { answer.get(); }));
  stages[1].activate();
  EXPECT_EQ(answer.get(), 12U);
}

CASE_F(K2kFlow, WhatATerminatedKernelHadAcceptedIsHandedBackAndLaterSendsAreRefused, "K2K-11") {
  auto sink = device.spawn("sink", Sink{}, tiny.with_grid_size(2).without_auto_activate());
  const auto source = device.spawn("source", Source{3}, tiny);
  const NoteAddress to = router.route<Note>("source", "sink").block(1);
  source.call(Emit{to, 5});
  settle({"source"});
  sink.send_to(0, Note{9, 9});
  const auto dead = sink.terminate(perch::Stop::Now);
  ASSERT_EQ(dead.size(), 6U);
  EXPECT_EQ(dead[0].sender, "");
  for (std::uint32_t turn = 0; turn < 5; ++turn) {
    const auto& letter = dead[turn + 1];
    EXPECT_EQ(std::tuple(std::get<Note>(letter.message), letter.block, letter.sender),
              std::tuple(Note{3, turn}, 1U, "source"));
  }
  EXPECT_TRUE(sink.terminate().empty());
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);

  // Nor does the old address lead to a new kernel of that name, in that place in the table.
  {
    const auto gone = std::move(sink);
  }
  const auto successor = device.spawn("sink", Sink{}, tiny.with_grid_size(2));
  EXPECT_NE(router.route<Note>("source", "sink").block(1), to);
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
  settle({"source"});
  EXPECT_EQ(source.metrics().k2k_refused, 2U);
}

CASE_F(K2kFlow, ASenderInFullFlowLosesNothingAtATermination, "K2K-11") {
  for (const perch::Stop stop : {perch::Stop::Now, perch::Stop::AfterQueued}) {
    const auto sink = device.spawn("sink", Sink{}, tiny);
    const auto source = device.spawn("source", Source{}, tiny);
    source.call(Emit{router.route<Note>("source", "sink"), ~0U});
    ASSERT_TRUE(eventually([&] { return sink.call(Take{}).notes > 100; }));
    const auto dead = sink.terminate(stop);
    settle({"source"});
    const Sink::Count count = sink.read_state().count;
    EXPECT_EQ(count.faults, 0U);
    EXPECT_EQ(count.notes + dead.size(), source.call(Take{}).sent);
    EXPECT_TRUE(dead.empty() ||
                (stop == perch::Stop::Now && std::get<Note>(dead[0].message).turn == count.notes));
  }
}

CASE_F(K2kFlow, MessagesOutliveTheirSender, "K2K-1") {
  const auto sink = device.spawn("sink", Sink{}, tiny.without_auto_activate());
  {
    const auto source = device.spawn("source", Source{}, tiny);
    source.call(Emit{router.route<Note>("source", "sink"), 9});
    settle({"source"});
    // Its answer will be written after it is gone.
    source.call(Inquire{router.address<Note, std::uint32_t>("sink"), 1});
    source.terminate(perch::Stop::Now);
  }
  sink.activate();
  settle({"sink"});
  EXPECT_EQ(sink.call(Take{}), (Sink::Count{10, 0}));
}

CASE_F(K2kFlow, AnAskerIsToldWhenNoAnswerWillCome, "K2K-3") {
  const auto sink = device.spawn("sink", Sink{}, tiny);
  const auto source = device.spawn("source", Source{}, tiny);
  const auto to = router.route<Note, std::uint32_t>("source", "sink");
  const auto last_loss = [&] {
    settle({"source"});
    const Source::Log log = source.call(Take{});
    return std::tuple(log.unanswered, log.last.status, log.last.handler_code);
  };
  source.call(Inquire{to, 1, 42});
  EXPECT_EQ(last_loss(), std::tuple(1U, Status::HandlerFailed, 42U));
  sink.deactivate();
  source.call(Inquire{to, 1});
  EXPECT_EQ(sink.terminate(perch::Stop::Now).size(), 1U);
  EXPECT_EQ(sink.metrics().failed, 1U);
  EXPECT_EQ(last_loss(), std::tuple(2U, Status::Terminated, 0U));
}

CASE_F(K2kFlow, AForwardedCallAlwaysGetsAnAnswerOrAStatus, "K2K-3") {
  auto stages = ring_of(3, tiny);
  EXPECT_TRUE(
      refuses(Status::TooManySends, {"could not forward"}, [&] { return stages[0].call(Token{1, 0, 3}); }));
  stages[0].send(Token{1, 0});
  EXPECT_TRUE(refuses(Status::InvalidState, {"call_async"}, [&] { return stages[0].receive(); }));

  // The first stage waits for the answer before it ends.
  stages[1].deactivate();
  auto late = stages[0].call_async(Token{1, 4});
  EXPECT_TRUE(
      refuses(Status::Timeout, {}, [&] { return stages[0].terminate(perch::Stop::AfterQueued, 30ms); }));
  stages[1].activate();
  EXPECT_TRUE(stages[0].terminate().empty());
  EXPECT_EQ(late.get(), 412U);

  EXPECT_EQ(stages[1].call_for(Token{2, 0}, ample).status(), Status::NoRoute);
  stages[2].deactivate();
  auto lost = stages[1].call_async(Token{1, 0});
  settle({"stage 2"});
  testing::internal::CaptureStderr();
  stages.pop_back();
  EXPECT_NE(testing::internal::GetCapturedStderr().find("1 message(s) not handled"), std::string::npos);
  EXPECT_EQ(lost.get_for(ample).status(), Status::Terminated);
}

}  // namespace
}  // namespace conformance
