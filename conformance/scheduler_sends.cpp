// Cases for scheduled handlers that send to kernels and topics, and for jobs that are cancelled or late.
#include "k2k_support.hpp"
#include "scheduler_support.hpp"

namespace conformance {
namespace {

// Node n has the children 2n + 1 and 2n + 2, as far as those are below `nodes`.
struct TreeNodes {
  std::uint32_t first, nodes;
  SeqAddress to{};
  enum Kind : std::uint8_t { Plain, OneSendTooMany, Endless, Late } kind = Plain;
};
using NodeItem = perch::WorkItem<TreeNodes>;
using Traversal = perch::JobRequest<TreeNodes, std::uint32_t>;
// An ordinary message, for which the handler sends one of its own and replies with that status.
struct Announce {
  SeqAddress to;
  std::uint32_t number;
};
struct Doubled {
  std::uint32_t value;
};

// Each node sends 2n and 2n + 1, from the first and the last thread of its group, and counts in its job.
template <perch::Scope Who>
struct TreeSender {
  using Accepts = perch::Messages<NodeItem, perch::JobCall<TreeNodes, std::uint32_t>, Announce,
                                  perch::ServerCall<Doubled, std::uint32_t>, SeqMessage>;
  PERCH_TRAITS(Who, perch::MaxSpawns{1}, perch::MaxSends{2});
  using Context = perch::Context<TreeSender>;
  const SeqAddress* echoes = nullptr;

  PERCH_DEVICE void operator()(Context& ctx, const NodeItem& item) const {
    const auto [first, nodes, to, kind] = item.payload;
    const std::uint32_t node = first + item.index;
    if (kind == TreeNodes::Endless) {
      if (ctx.is_leader()) ctx.spawn(item);
      return;
    }
    // This counts `first` down to the root.
    if (kind == TreeNodes::Late) {
      if (ctx.is_leader()) ctx.spawn(NodeItem{{first - 1, nodes, to, first > 1 ? kind : TreeNodes::Plain}});
      return;
    }
    for (const std::uint32_t half : {0U, 1U}) {
      if (ctx.rank() == half * (ctx.size() - 1) && ctx.send(to, {0, 2 * node + half}) != Status::Ok)
        ctx.fail(1);
    }
    ctx.sync();
    if (!ctx.is_leader()) return;
    if (kind == TreeNodes::OneSendTooMany) ctx.fail(static_cast<std::uint32_t>(ctx.send(to, {})));
    if (std::uint32_t* const count = ctx.job_result()) perch::AtomicRef(*count).fetch_add(1);
    const std::uint32_t child = 2 * node + 1;
    if (child < nodes)
      ctx.spawn(NodeItem{.payload = {child, nodes, to}, .count = child + 1 < nodes ? 2U : 1U});
  }

  PERCH_DEVICE Status operator()(Context& ctx, Announce announce) const {
    return ctx.is_leader() ? ctx.send(announce.to, {0, announce.number}) : Status::Ok;
  }

  PERCH_DEVICE void operator()(Context& ctx, const perch::ServerCall<Doubled, std::uint32_t>& call) const {
    if (call.message.value == 0) return ctx.fail(5);
    if (ctx.is_leader()) call.responder.complete(2 * call.message.value);
  }

  // If the kernel has an address for echoes, each of these messages doubles.
  PERCH_DEVICE void operator()(Context& ctx, SeqMessage message) const {
    for (int copy = 0; copy < 2 && echoes != nullptr && ctx.is_leader(); ++copy) ctx.send(*echoes, message);
  }
};

// Counts how often each number has come.
struct NumberCounter {
  using Accepts = perch::Messages<SeqMessage>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{0});
  Trace* traces;

  PERCH_DEVICE void operator()(perch::Context<NumberCounter>& /*ctx*/, SeqMessage message) const {
    ++traces[message.seq].executions;
  }
};

using ThreadSender = TreeSender<perch::Scope::Thread>;

class SchedulerSends : public SchedulerFixture {
 protected:
  const perch::Router router{device};

  // The default queue and a routing table do not both fit in an AMD block's shared memory.
  [[nodiscard]] LaunchOptions with_workers(std::size_t blocks, std::size_t workers) const {
    return scheduled(blocks, workers, SchedulerWarpConfig().with_work_queue_capacity(256));
  }

  perch::Kernel<NumberCounter> spawn_receiver(const LaunchOptions& options) {
    std::ranges::fill(traces.span(), Trace{});
    return device.spawn("receiver", NumberCounter{traces.data()}, options);
  }

  // The receiver's inboxes have room for the sends of two items.
  template <class Handler>
  void expect_each_send_once(const LaunchOptions& options, std::uint32_t nodes) {
    const auto receiver = spawn_receiver(small_options.with_inbox_capacity(4).with_mode(options.mode));
    const auto kernel = device.spawn("sender", Handler{}, options);
    const SeqAddress to = router.route<SeqMessage>(kernel, receiver);
    kernel.send(NodeItem{{0, nodes, to}});
    EXPECT_EQ(kernel.call(Announce{to, 2 * nodes}), Status::Ok);
    router.wait_idle({kernel, receiver}, long_timeout);
    EXPECT_EQ(executions(2 * nodes + 1), std::vector(2 * nodes + 1, 1U)) << options;
    EXPECT_EQ(kernel.metrics().failed, 0U);

    EXPECT_EQ(
        kernel.call_for(Traversal{{{0, 1, to, TreeNodes::OneSendTooMany}}}, long_timeout).handler_code(),
        static_cast<std::uint32_t>(Status::TooManySends));
    EXPECT_EQ(kernel.call(Announce{{}, 0}), Status::NoRoute);
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(kernel.metrics().k2k_refused, 2U);
    EXPECT_EQ(kernel.call(Doubled{4}), 8U);
    EXPECT_EQ(kernel.call_for(Doubled{0}, long_timeout).handler_code(), 5U);
  }
};

CASE_F(SchedulerSends, EachArrivesOnceThroughASmallInbox, "SCH-27 SCH-23") {
  const std::uint32_t nodes = rounds(200, launches_block() ? 200 : 20'000);
  expect_each_send_once<ThreadSender>(with_workers(3, 2), nodes);
  expect_each_send_once<ThreadSender>(with_workers(2, 1).with_lease(1ns), 60);
  expect_each_send_once<TreeSender<perch::Scope::Warp>>(with_workers(2, 3).with_mode(KernelMode::EventDriven),
                                                        60);
  expect_each_send_once<TreeSender<perch::Scope::Block>>(with_workers(2, 2), nodes / 4);
}

// The wait begins before the only item that sends, and the receiver is not active.
CASE_F(SchedulerSends, WaitIdleCoversWhatQueuedItemsWillSend, "SCH-27") {
  const auto receiver = spawn_receiver(small_options.with_inbox_capacity(256).without_auto_activate());
  const auto kernel = device.spawn("sender", ThreadSender{}, with_workers(1, 1));
  const SeqAddress to = router.route<SeqMessage>(kernel, receiver);
  kernel.call(NodeItem{{.first = rounds(50, 2000), .nodes = 1, .to = to, .kind = TreeNodes::Late}});
  EXPECT_TRUE(refuses(Status::Timeout, {"not idle"}, [&] { router.wait_idle({kernel, receiver}, 300ms); }));
  receiver.activate();
  router.wait_idle({kernel, receiver}, long_timeout);
  EXPECT_EQ(executions(2), std::vector(2, 1U));
}

CASE_F(SchedulerSends, ReachTheHostThroughATopic, "SCH-27") {
  constexpr std::uint32_t nodes = 50;
  const auto kernel = device.spawn("sender", ThreadSender{}, with_workers(2, 1));
  const perch::Topic<SeqMessage> topic(device);
  topic.add_publisher(kernel);
  const auto subscription = topic.subscribe_host(4);
  perch::Future<std::uint32_t> job = kernel.call_async(Traversal{{{0, nodes, topic.address()}}});
  std::vector<int> seen(std::size_t{2} * nodes);
  for (std::uint32_t count = 0; count < 2 * nodes; ++count) ++seen.at(subscription.receive().seq);
  EXPECT_EQ(seen, std::vector(std::size_t{2} * nodes, 1));
  EXPECT_EQ(job.get(), nodes);
}

CASE_F(SchedulerSends, AFullInboxHoldsTheItemsBackAndLosesNone, "SCH-28") {
  constexpr std::uint32_t nodes = 15;
  const auto receiver = spawn_receiver(small_options.with_inbox_capacity(4).without_auto_activate());
  const auto kernel = device.spawn("sender", ThreadSender{}, with_workers(1, 2).with_stall_timeout(20ms));
  const SeqAddress to = router.route<SeqMessage>(kernel, receiver);
  kernel.send(NodeItem{{0, nodes, to}});
  EXPECT_TRUE(
      refuses(Status::Blocked, {"'sender' waits for room in 'receiver'"}, [&] { kernel.wait_idle(); }));
  EXPECT_EQ(total(kernel, &WorkMetrics::run), 2U);

  perch::Future<Status> message = kernel.call_async(Announce{to, 2 * nodes});
  EXPECT_EQ(message.get_for(5ms).status(), Status::Timeout);
  kernel.deactivate();
  kernel.activate();
  receiver.activate();
  router.wait_idle({kernel, receiver}, long_timeout);
  EXPECT_EQ(message.get(), Status::Ok);
  EXPECT_EQ(executions(2 * nodes + 1), std::vector(2 * nodes + 1, 1U));

  receiver.deactivate();
  kernel.send(NodeItem{{0, nodes, to}});
  EXPECT_EQ(kernel.terminate(perch::Stop::AfterQueued, long_timeout).size(), 3U);
  EXPECT_EQ(receiver.terminate(perch::Stop::Now).size(), 4U);
}

CASE_F(SchedulerSends, ItemsLeaveRoomForTheMessagesThatTheySendToTheirOwnBlock, "SCH-28") {
  const auto kernel = device.spawn("sender", ThreadSender{}, with_workers(1, 2).with_inbox_capacity(8));
  kernel.send(NodeItem{.payload = {0, 1, router.address<SeqMessage>(kernel)}, .count = 40});
  kernel.wait_idle(long_timeout);
  EXPECT_EQ(kernel.metrics().k2k_handled, 80U);
}

CASE_F(SchedulerSends, MessagesThatMultiplyOnTheirOwnLinkAreADeadlock, "SCH-28") {
  perch::CoherentBuffer<SeqAddress> echoes(device, 1);
  const auto kernel =
      device.spawn("sender", ThreadSender{echoes.data()}, with_workers(1, 1).with_inbox_capacity(4));
  echoes[0] = router.address<SeqMessage>(kernel);
  kernel.send(SeqMessage{});
  EXPECT_TRUE(refuses(Status::Deadlock, {"'sender' -> 'sender'"}, [&] { kernel.wait_idle(long_timeout); }));
  EXPECT_EQ(kernel.terminate(perch::Stop::Now).size(), 3U);
}

class JobCancellation : public SchedulerSends {
 protected:
  template <class Handler>
  void expect_stopped_jobs_to_end() {
    const auto kernel = device.spawn("sender", Handler{}, with_workers(2, 2).with_output_queue_capacity(3));
    const Traversal endless{{.payload = {.first = 0, .nodes = 0, .kind = TreeNodes::Endless}, .count = 5}};
    const perch::CompletionQueue queue;
    queue.add(kernel.call_async(endless), 1);
    EXPECT_TRUE(eventually([&] { return kernel.metrics().handled == 1; }));
    queue.add(kernel.call_async(endless, std::chrono::steady_clock::now() + 5ms), 2);
    const std::optional<perch::Completion> late = queue.next();
    EXPECT_TRUE(late && late->tag() == 2 && late->status() == Status::DeadlineExceeded);
    EXPECT_EQ(queue.cancel(1), 1U);
    const std::optional<perch::Completion> cancelled = queue.next();
    EXPECT_TRUE(cancelled && cancelled->status() == Status::Cancelled);
    kernel.wait_idle(long_timeout);

    // The job of a request that is cancelled in the queue never starts, and all three slots are free again.
    kernel.deactivate();
    const std::uint64_t run = total(kernel, &WorkMetrics::run);
    for (int job = 0; job < 3; ++job) kernel.try_call_async(endless).value().cancel();
    kernel.activate();
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(total(kernel, &WorkMetrics::run), run);
  }
};

CASE_F(JobCancellation, DropsTheItemsOfAJobThatIsCancelledOrLate, "SCH-29") {
  expect_stopped_jobs_to_end<ThreadSender>();
  expect_stopped_jobs_to_end<TreeSender<perch::Scope::Block>>();
}

}  // namespace
}  // namespace conformance
