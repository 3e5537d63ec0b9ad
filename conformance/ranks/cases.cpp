// The far cases between ranks, and what is particular to a Bridge.
#include <unistd.h>

#include <csignal>
#include <optional>

#include "far.cpp"

namespace conformance {

// In other_build.cpp, where a Reading is twice as long.
void ask_as_another_build(const perch::mpi::Bridge& bridge, int rank, std::string_view kernel);

namespace {

using perch::mpi::Bridge;

struct Reading {
  float value;
};

struct Revised {
  using Accepts = perch::Messages<Reading>;
  static constexpr unsigned max_sends = 0;

  PERCH_DEVICE void operator()(perch::Context<Revised>& ctx, Reading reading) const {
    if (reading.value < 0) ctx.trap();
  }
};

CASE(Ranks, ABridgeTakesItsCommunicatorsRanksAndLeavesItsMessagesAlone, "MPI-1") {
  const Place world;
  MPI_Comm backwards = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -world.index, &backwards);
  int heard = -1;
  MPI_Request anything = MPI_REQUEST_NULL;
  MPI_Irecv(&heard, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, backwards, &anything);
  const Place place({}, backwards);
  EXPECT_EQ(place.index, world.count - 1 - world.index);
  const auto stage = place.device.spawn("stage", Stage{{}, static_cast<std::uint32_t>(place.index)}, tiny);
  place.wait_idle();
  stage.call(place.route<Token, std::uint32_t>("stage", next_of(place), "stage"));
  EXPECT_EQ(stage.call(Token{1, 0}), static_cast<std::uint32_t>(10 * place.index + next_of(place)));
  EXPECT_TRUE(refuses(Status::NoRoute, {}, [&] { world.remove_route("stage", next_of(place), "stage"); }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"another Bridge"},
                      [&] { world.route<Token>("stage", previous_of(world), "stage"); }));
  MPI_Send(&place.index, 1, MPI_INT, next_of(place), 0, backwards);
  MPI_Wait(&anything, MPI_STATUS_IGNORE);
  EXPECT_EQ(heard, previous_of(place));
  MPI_Comm_free(&backwards);
  place.wait_idle();
  Place({}, MPI_COMM_SELF).wait_idle();
}

CASE(Ranks, WrongArgumentsAreRefusedByName, "MPI-2") {
  Place place;
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"MPI_COMM_NULL"}, [] { return Place({}, MPI_COMM_NULL); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"peer_timeout of rank 1 is 5 ms"},
                      [&] { return Place({place.index == 1 ? 5ms : 1s}); }));
  const auto sink = place.device.spawn("sink", Sink{}, tiny);
  place.meet();
  for (const int rank : {-1, place.count}) {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"the rank is " + std::to_string(rank)},
                        [&] { return place.address<Note>(rank, "sink"); }));
  }
  const int next = next_of(place);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"on rank " + std::to_string(next), "'drain'"},
                      [&] { return place.address<Note>(next, "drain"); }));
  const Bridge taken = std::move(static_cast<Bridge&>(place));
  EXPECT_TRUE(refuses(Status::InvalidState, {"moved from"}, [&] { return place.rank(); }));
  taken.shutdown();
  taken.shutdown();
  EXPECT_TRUE(
      refuses(Status::InvalidState, {"shut down"}, [&] { return taken.address<Note>(next, "sink"); }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"shut down"}, [&] { taken.wait_idle(); }));
}

// Two builds of one program, in which a type has one name and two sizes.
CASE(Ranks, TypesThatDifferAreRefused, "MPI-2") {
  const Place place;
  std::optional<perch::Kernel<Revised>> kernel;
  if (place.index == 0) kernel = place.device.spawn("revised", Revised{}, tiny);
  place.meet();
  if (place.index != 0) {
    EXPECT_TRUE(refuses(Status::WrongType, {"Reading", "as 4 bytes", "as 8"},
                        [&] { ask_as_another_build(place, 0, "revised"); }));
  }
  place.meet();
}

CASE(Ranks, ShutdownDeliversAllFirst, "MPI-3") {
  const Place place;
  const auto sink = place.device.spawn("sink", Sink{}, tiny.with_inbox_capacity(4));
  const auto source = place.device.spawn("source", Source{}, tiny);
  place.meet();
  const NoteAddress to = place.route<Note>("source", next_of(place), "sink");
  source.call(Emit{to, hops()});
  // One rank has more to do before it joins the others.
  if (place.index == 0) place.wait_idle();
  place.shutdown();
  EXPECT_EQ(sink.call(Take{}), (Sink::Count{hops(), 0}));
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
}

CASE(Ranks, AWaitThatRanOutOfTimeGoesOn, "MPI-5") {
  const Place place;
  for (const auto wait : {&Bridge::wait_idle, &Bridge::shutdown}) {
    for (int tries = 0; tries < 2 && place.index != 0; ++tries)
      EXPECT_TRUE(refuses(Status::Timeout, {"have not all called it"}, [&] { (place.*wait)(20ms); }));
    place.meet();
    (place.*wait)(ample);
  }
}

// Rank 0 stops rank 1, which must be on the same machine.
CASE(Ranks, AStoppedRankIsNamedAndLosesNothingIfItComesBack, "MPI-4") {
  const Place place({1s});
  const auto sink = place.device.spawn("sink", Sink{}, tiny.with_inbox_capacity(8));
  const auto source = place.device.spawn("source", Source{}, tiny.with_input_queue_capacity(1));
  const auto doomed = place.device.spawn("doomed", Sink{}, tiny);
  place.meet();
  const Emit one{place.route<Note>("source", 1, "sink"), 1};
  place.route<Note>("source", 0, "doomed");
  place.wait_idle();
  // A stopped process would keep its kernels on a shared card.
  sink.deactivate();
  if (place.index == 1) {
    source.deactivate();
    doomed.deactivate();
  }
  int stopped = getpid();
  MPI_Bcast(&stopped, 1, MPI_INT, 1, MPI_COMM_WORLD);
  place.meet();
  if (place.index == 0) {
    kill(stopped, SIGSTOP);
    for (int sent = 0; sent < 8; ++sent) source.send(one);
    const std::initializer_list<std::string_view> words{"rank 1 has not answered for 1 s", "7 message(s)"};
    const std::array said{refuses(Status::Timeout, words, [&] { source.send(one); }),
                          refuses(Status::Timeout, words, [&] { place.wait_idle(); }),
                          refuses(Status::Timeout, words, [&] { return place.address<Note>(1, "sink"); })};
    EXPECT_TRUE(doomed.terminate(perch::Stop::Now, ample).empty());
    kill(stopped, SIGCONT);
    for (const testing::AssertionResult& each : said) EXPECT_TRUE(each);
  }
  place.meet();
  sink.activate();
  EXPECT_TRUE(eventually([&] { return !refuses(Status::Timeout, {}, [&] { place.wait_idle(); }); }));
  EXPECT_EQ(sink.call(Take{}), (Sink::Count{place.index == 1 ? 8U : 0U, 0}));
}

void leave_by_exception(Bridge& bridge) {
  EXPECT_THROW(
      {
        const Bridge leaving = std::move(bridge);
        throw std::range_error("this rank gives up");
      },
      std::range_error);
}

// Rank 0's call has gone on from the first kernel of rank 1, and that route is gone.
CASE(Ranks, ARankThatThrowsLeavesAtOnceAndIsFoundSilent, "MPI-4") {
  Place place({500ms});
  const auto stage = place.device.spawn("stage", Stage{}, tiny);
  const auto further = place.device.spawn("further", Stage{}, tiny.without_auto_activate());
  place.meet();
  stage.call(place.index == 0 ? place.route<Token, std::uint32_t>("stage", 1, "stage")
                              : place.route<Token, std::uint32_t>("stage", place.index, "further"));
  place.meet();
  perch::Future<std::uint32_t> answer;
  if (place.index == 0) {
    answer = stage.call_async(Token{2, 0});
    perch::Router(place.device).wait_idle({"stage"});
    place.remove_route("stage", 1, "stage");
  }
  EXPECT_TRUE(eventually([&] { return stage.metrics().k2k_handled == (place.index == 1 ? 1U : 0U); }));
  place.meet();
  const std::initializer_list<std::string_view> silence{"rank 1 has not answered"};
  if (place.index == 0) {
    EXPECT_TRUE(refuses(Status::Timeout, silence, [&] { return answer.get(); }));
  }
  if (place.index != 1) {
    EXPECT_TRUE(refuses(Status::Timeout, silence, [&] { place.wait_idle(); }));
  }
  leave_by_exception(place);
  barrier();
  stage.terminate(perch::Stop::Now);
  further.terminate(perch::Stop::Now);
}

// ---- These start and end MPI themselves ----

CASE(Alone, MpiMustHaveStartedWithThreads, "MPI-2") {
  const auto make = [] { return Place(); };
  EXPECT_TRUE(refuses(Status::InvalidState, {"MPI_Init_thread"}, make));
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  EXPECT_TRUE(refuses(Status::Unsupported, {"MPI_THREAD_MULTIPLE", "rank 0"}, make));
  MPI_Finalize();
  EXPECT_TRUE(refuses(Status::InvalidState, {"MPI_Finalize"}, make));
}

CASE(Alone, ARankThatLosesItsDeviceTellsItsAskers, "MPI-4") {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  Place place;
  const auto stage = place.device.spawn("stage", Stage{}, tiny.without_auto_activate());
  place.meet();
  if (place.index == 0) {
    stage.activate();
    stage.call(place.route<Token, std::uint32_t>("stage", 1, "stage"));
    perch::Future<std::uint32_t> answer = stage.call_async(Token{1, 0});
    place.meet();
    EXPECT_EQ(answer.get_for(ample).status(), Status::Terminated);
  } else {
    const auto revised = place.device.spawn("revised", Revised{}, tiny);
    place.meet();
    // Its question has come by then, so that nothing more has to be allocated.
    EXPECT_TRUE(eventually(
        [&] { return place.index != 1 || refuses(Status::Timeout, {}, [&] { stage.wait_idle(0s); }); }));
    EXPECT_EQ(revised.call_for(Reading{-1}, ample).status(), Status::DeviceLost);
    EXPECT_TRUE(eventually([&] { return stage.state() == KernelState::Failed; }));
    EXPECT_TRUE(refuses(Status::DeviceLost, {}, [&] { place.wait_idle(); }));
  }
  place.meet();
  leave_by_exception(place);
  MPI_Finalize();
}

CASE(Alone, FinalizeShutsDown, "MPI-3 MPI-2") {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  const auto early = perch::Device().spawn("early", Sink{}, tiny);
  const Place place;
  const auto sink = place.device.spawn("sink", Sink{}, tiny.with_inbox_capacity(4));
  const auto source = place.device.spawn("source", Source{}, tiny);
  place.meet();
  EXPECT_TRUE(refuses(Status::InvalidState, {"before the first Bridge"},
                      [&] { return place.address<Note>(next_of(place), "early"); }));
  source.call(Emit{place.route<Note>("source", next_of(place), "sink"), hops()});
  MPI_Finalize();
  EXPECT_EQ(sink.call(Take{}), (Sink::Count{hops(), 0}));
}

}  // namespace
}  // namespace conformance
