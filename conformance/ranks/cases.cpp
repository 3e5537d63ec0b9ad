// Runs the cases of multi_gpu.cpp between MPI ranks, and adds those that are specific to a Bridge.
#include <unistd.h>

#include <csignal>
#include <optional>

#include "multi_gpu.cpp"

namespace conformance {

// This is defined in other_build.cpp, where a Reading is twice as large.
void look_up_from_other_build(const perch::mpi::Bridge& bridge, int rank, std::string_view kernel);

namespace {

using perch::mpi::Bridge;

struct Reading {
  float value;
};

struct TrapOnNegative {
  using Accepts = perch::Messages<Reading>;
  static constexpr unsigned max_sends = 0;

  PERCH_DEVICE void operator()(perch::Context<TrapOnNegative>& ctx, Reading reading) const {
    if (reading.value < 0) ctx.trap();
  }
};

CASE(Ranks, ABridgeTakesItsCommunicatorsRanksAndLeavesItsMessagesAlone, "MPI-1") {
  const Participant world;
  MPI_Comm reversed = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, 0, -world.index, &reversed);
  int received = -1;
  MPI_Request any_message = MPI_REQUEST_NULL;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &any_message);
  const Participant self({}, reversed);
  EXPECT_EQ(self.index, world.count - 1 - world.index);
  const auto stage =
      self.device.spawn("stage", Stage{{}, static_cast<std::uint32_t>(self.index)}, k2k_options);
  self.wait_idle();
  stage.call(self.route<Token, std::uint32_t>("stage", next_of(self), "stage"));
  EXPECT_EQ(stage.call(Token{1, 0}), static_cast<std::uint32_t>(10 * self.index + next_of(self)));
  EXPECT_TRUE(refuses(Status::NoRoute, {}, [&] { world.remove_route("stage", next_of(self), "stage"); }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"another Bridge"},
                      [&] { world.route<Token>("stage", previous_of(world), "stage"); }));
  MPI_Send(&self.index, 1, MPI_INT, next_of(self), 0, reversed);
  MPI_Wait(&any_message, MPI_STATUS_IGNORE);
  EXPECT_EQ(received, previous_of(self));
  MPI_Comm_free(&reversed);
  self.wait_idle();
  Participant({}, MPI_COMM_SELF).wait_idle();
}

CASE(Ranks, WrongArgumentsAreRefusedByName, "MPI-2") {
  Participant self;
  EXPECT_TRUE(
      refuses(Status::InvalidArgument, {"MPI_COMM_NULL"}, [] { return Participant({}, MPI_COMM_NULL); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"peer_timeout of rank 1 is 5 ms"},
                      [&] { return Participant({self.index == 1 ? 5ms : 1s}); }));
  const auto sink = self.device.spawn("sink", Sink{}, k2k_options);
  self.barrier();
  for (const int rank : {-1, self.count}) {
    EXPECT_TRUE(refuses(Status::InvalidArgument, {"the rank is " + std::to_string(rank)},
                        [&] { return self.address<SeqMessage>(rank, "sink"); }));
  }
  const int next = next_of(self);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"on rank " + std::to_string(next), "'absent sink'"},
                      [&] { return self.address<SeqMessage>(next, "absent sink"); }));
  const Bridge taken = std::move(static_cast<Bridge&>(self));
  EXPECT_TRUE(refuses(Status::InvalidState, {"moved from"}, [&] { return self.rank(); }));
  taken.shutdown();
  taken.shutdown();
  EXPECT_TRUE(
      refuses(Status::InvalidState, {"shut down"}, [&] { return taken.address<SeqMessage>(next, "sink"); }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"shut down"}, [&] { taken.wait_idle(); }));
}

// Simulates two builds of one program, in which a type has the same name but different sizes.
CASE(Ranks, TypesThatDifferAreRefused, "MPI-2") {
  const Participant self;
  std::optional<perch::Kernel<TrapOnNegative>> kernel;
  if (self.index == 0) kernel = self.device.spawn("trapping", TrapOnNegative{}, k2k_options);
  self.barrier();
  if (self.index != 0) {
    EXPECT_TRUE(refuses(Status::WrongType, {"Reading", "as 4 bytes", "as 8"},
                        [&] { look_up_from_other_build(self, 0, "trapping"); }));
  }
  self.barrier();
}

CASE(Ranks, ShutdownDeliversAllFirst, "MPI-3") {
  const Participant self;
  const auto sink = self.device.spawn("sink", Sink{}, k2k_options.with_inbox_capacity(4));
  const auto source = self.device.spawn("source", Source{}, k2k_options);
  self.barrier();
  const SeqAddress to = self.route<SeqMessage>("source", next_of(self), "sink");
  source.call(Emit{to, hops()});
  // Rank 0 is still in another collective call when the others start to shut down.
  if (self.index == 0) self.wait_idle();
  self.shutdown();
  EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{hops(), 0}));
  EXPECT_EQ(source.call(Emit{to, 1}), Status::NoRoute);
}

// Publishes each message several times.
struct Repeater {
  using Accepts = perch::Messages<SeqMessage>;
  static constexpr std::uint32_t copies = 4;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{copies});
  SeqAddress topic;

  PERCH_DEVICE void operator()(perch::Context<Repeater>& ctx, SeqMessage message) const {
    for (std::uint32_t copy = 0; copy < copies; ++copy) ctx.send(topic, message);
  }
};

// The Repeater runs again only after four reads, so the sender gets no credit for longer than its stall
// timeout.
CASE(Ranks, ASubscriptionThatAnotherRankReadsSlowlyBlocksNoWait, "MPI-6") {
  constexpr std::uint32_t count = 12;
  const Participant self;
  const perch::Topic<SeqMessage> topic(self.device);
  const auto repeater =
      self.device.spawn("repeater", Repeater{topic.address()}, k2k_options.with_inbox_capacity(8));
  const auto source = self.device.spawn("source", Source{}, k2k_options);
  topic.add_publisher(repeater);
  const auto subscription = topic.subscribe_host(Repeater::copies);
  self.barrier();
  source.call(Emit{self.route<SeqMessage>(source, next_of(self), "repeater"), count});
  self.barrier();
  std::future<void> waiting = std::async(std::launch::async, [&] { source.wait_idle(); });
  for (std::uint32_t read = 0; read < count * Repeater::copies; ++read) {
    if (read < Repeater::copies) std::this_thread::sleep_for(650ms);
    EXPECT_EQ(subscription.receive_for(long_timeout).value().seq, read / Repeater::copies);
  }
  waiting.get();
  self.remove_route(source, next_of(self), "repeater");
  self.wait_idle();
}

CASE(Ranks, AWaitThatTimedOutCanBeResumed, "MPI-5") {
  const Participant self;
  for (const auto wait : {&Bridge::wait_idle, &Bridge::shutdown}) {
    for (int tries = 0; tries < 2 && self.index != 0; ++tries)
      EXPECT_TRUE(refuses(Status::Timeout, {"have not all called it"}, [&] { (self.*wait)(20ms); }));
    self.barrier();
    (self.*wait)(long_timeout);
  }
}

// Rank 0 sends SIGSTOP to rank 1, so the two must be on the same machine.
CASE(Ranks, AStoppedRankIsNamedAndLosesNothingIfItComesBack, "MPI-4") {
  const Participant self({1s});
  const auto sink = self.device.spawn("sink", Sink{}, k2k_options.with_inbox_capacity(8));
  const auto source = self.device.spawn("source", Source{}, k2k_options.with_input_queue_capacity(1));
  const auto to_terminate = self.device.spawn("to terminate", Sink{}, k2k_options);
  self.barrier();
  const Emit one{self.route<SeqMessage>("source", 1, "sink"), 1};
  self.route<SeqMessage>("source", 0, "to terminate");
  self.wait_idle();
  // Deactivate first, because a stopped process would keep its kernels resident on a shared GPU.
  sink.deactivate();
  if (self.index == 1) {
    source.deactivate();
    to_terminate.deactivate();
  }
  int stopped_pid = getpid();
  MPI_Bcast(&stopped_pid, 1, MPI_INT, 1, MPI_COMM_WORLD);
  self.barrier();
  if (self.index == 0) {
    kill(stopped_pid, SIGSTOP);
    for (int sent = 0; sent < 8; ++sent) source.send(one);
    const std::initializer_list<std::string_view> words{"rank 1 has not answered for 1 s", "7 message(s)"};
    const std::array results{
        refuses(Status::Timeout, words, [&] { source.send(one); }),
        refuses(Status::Timeout, words, [&] { self.wait_idle(); }),
        refuses(Status::Timeout, words, [&] { return self.address<SeqMessage>(1, "sink"); })};
    EXPECT_TRUE(to_terminate.terminate(perch::Stop::Now, long_timeout).empty());
    kill(stopped_pid, SIGCONT);
    for (const testing::AssertionResult& each : results) EXPECT_TRUE(each);
  }
  self.barrier();
  sink.activate();
  EXPECT_TRUE(eventually([&] { return !refuses(Status::Timeout, {}, [&] { self.wait_idle(); }); }));
  EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{self.index == 1 ? 8U : 0U, 0}));
}

void leave_by_exception(Bridge& bridge) {
  EXPECT_THROW(
      {
        const Bridge leaving = std::move(bridge);
        throw std::range_error("this rank gives up");
      },
      std::range_error);
}

// When rank 1 leaves, rank 0's call has been forwarded past the first kernel of rank 1, and the route that it
// took has been removed.
CASE(Ranks, ARankThatThrowsLeavesAtOnceAndItsPeersTimeOut, "MPI-4") {
  Participant self({500ms});
  const auto stage = self.device.spawn("stage", Stage{}, k2k_options);
  const auto downstream = self.device.spawn("downstream", Stage{}, k2k_options.without_auto_activate());
  self.barrier();
  stage.call(self.index == 0 ? self.route<Token, std::uint32_t>("stage", 1, "stage")
                             : self.route<Token, std::uint32_t>("stage", self.index, "downstream"));
  self.barrier();
  perch::Future<std::uint32_t> reply;
  if (self.index == 0) {
    reply = stage.call_async(Token{2, 0});
    perch::Router(self.device).wait_idle({"stage"});
    self.remove_route("stage", 1, "stage");
  }
  EXPECT_TRUE(eventually([&] { return stage.metrics().k2k_handled == (self.index == 1 ? 1U : 0U); }));
  self.barrier();
  const std::initializer_list<std::string_view> no_response{"rank 1 has not answered"};
  if (self.index == 0) {
    EXPECT_TRUE(refuses(Status::Timeout, no_response, [&] { return reply.get(); }));
  }
  if (self.index != 1) {
    EXPECT_TRUE(refuses(Status::Timeout, no_response, [&] { self.wait_idle(); }));
  }
  leave_by_exception(self);
  sleeping_barrier();
  stage.terminate(perch::Stop::Now);
  downstream.terminate(perch::Stop::Now);
}

// ---- These cases initialise and finalise MPI themselves ----

CASE(OwnMpiInit, MpiMustHaveStartedWithThreads, "MPI-2") {
  const auto make = [] { return Participant(); };
  EXPECT_TRUE(refuses(Status::InvalidState, {"MPI_Init_thread"}, make));
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &level);
  EXPECT_TRUE(refuses(Status::Unsupported, {"MPI_THREAD_MULTIPLE", "rank 0"}, make));
  MPI_Finalize();
  EXPECT_TRUE(refuses(Status::InvalidState, {"MPI_Finalize"}, make));
}

CASE(OwnMpiInit, ARankThatLosesItsDeviceFailsOpenRequests, "MPI-4") {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  Participant self;
  const auto stage = self.device.spawn("stage", Stage{}, k2k_options.without_auto_activate());
  self.barrier();
  if (self.index == 0) {
    stage.activate();
    stage.call(self.route<Token, std::uint32_t>("stage", 1, "stage"));
    perch::Future<std::uint32_t> reply = stage.call_async(Token{1, 0});
    self.barrier();
    EXPECT_EQ(reply.get_for(long_timeout).status(), Status::Terminated);
  } else {
    const auto trapping = self.device.spawn("trapping", TrapOnNegative{}, k2k_options);
    self.barrier();
    // Wait until the request has arrived, so that rank 1 has nothing more to allocate after the fault.
    EXPECT_TRUE(eventually(
        [&] { return self.index != 1 || refuses(Status::Timeout, {}, [&] { stage.wait_idle(0s); }); }));
    EXPECT_EQ(trapping.call_for(Reading{-1}, long_timeout).status(), Status::DeviceLost);
    EXPECT_TRUE(eventually([&] { return stage.state() == KernelState::Failed; }));
    EXPECT_TRUE(refuses(Status::DeviceLost, {}, [&] { self.wait_idle(); }));
  }
  self.barrier();
  leave_by_exception(self);
  MPI_Finalize();
}

CASE(OwnMpiInit, FinalizeShutsDown, "MPI-3 MPI-2") {
  int level = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level);
  const auto early = perch::Device().spawn("early", Sink{}, k2k_options);
  Participant self;  // NOLINT(misc-const-correctness): an attribute's value is not const.
  const auto sink = self.device.spawn("sink", Sink{}, k2k_options.with_inbox_capacity(4));
  const auto source = self.device.spawn("source", Source{}, k2k_options);
  self.barrier();
  EXPECT_TRUE(refuses(Status::InvalidState, {"before the first Bridge"},
                      [&] { return self.address<SeqMessage>(next_of(self), "early"); }));
  source.call(Emit{self.route<SeqMessage>("source", next_of(self), "sink"), hops()});
#ifdef MPICH_VERSION
  // This attribute is the newest, so its callback is the first thing that runs without MPICH's locking.
  const auto expect_shut_down = [](MPI_Comm, int, void* participant, void*) {
    EXPECT_TRUE(refuses(Status::InvalidState, {"shut down"},
                        [&] { static_cast<const Participant*>(participant)->wait_idle(); }));
    return MPI_SUCCESS;
  };
  int key = MPI_KEYVAL_INVALID;
  MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, expect_shut_down, &key, nullptr);
  MPI_Comm_set_attr(MPI_COMM_SELF, key, &self);
#endif
  MPI_Finalize();
  EXPECT_EQ(sink.call(GetStats{}), (Sink::Stats{hops(), 0}));
}

}  // namespace
}  // namespace conformance
