// Cases for a scheduled kernel that accepts several item types, ordinary messages and jobs.
#include <variant>

#include "scheduler_support.hpp"

namespace conformance {
namespace {

// A Branch is a binary tree with 2^height leaves. A Leaf adds its weight, times the block's factor, to its
// job's sum.
struct Branch {
  enum Kind : std::uint8_t { Plain, Joined, Failing, Stuck, Endless, Wide, Shares, Borrows, Greedy };
  std::uint8_t height;
  Kind kind = Plain;
};
struct alignas(16) Leaf {
  std::uint64_t weight;
  std::array<std::uint8_t, 21> padding{};
};
struct JobTotals {
  std::uint64_t sum;
  std::uint32_t leaves;

  friend bool operator==(const JobTotals&, const JobTotals&) = default;
};
struct SetFactor {
  std::uint32_t factor;
};
using BranchItem = perch::WorkItem<Branch>;
using LeafItem = perch::WorkItem<Leaf>;
using Request = perch::JobRequest<Branch, JobTotals>;
using TreeJob = perch::JobCall<Branch, JobTotals>;
using Weights = std::span<const std::uint32_t>;

template <perch::Scope GroupScope, perch::WorkOrder Order>
struct Mixed {
  using Accepts = perch::Messages<SetFactor, BranchItem, Weights, LeafItem, TreeJob>;
  PERCH_TRAITS(GroupScope, Order, perch::MaxSpawns{2}, perch::Joins{}, perch::MaxSends{0});
  using Context = perch::Context<Mixed>;
  std::uint32_t* factors;  // One for each block.
  JobTotals* outside_jobs;
  perch::Join* shared_join;

  PERCH_DEVICE static int key_of(const Branch& branch) { return branch.height; }
  PERCH_DEVICE static int key_of(const Leaf& /*leaf*/) { return -1; }

  // Replies with the old factor. A factor of zero fails.
  PERCH_DEVICE std::uint32_t operator()(Context& ctx, SetFactor message) const {
    if (message.factor == 0 && ctx.rank() + 1 == ctx.size()) ctx.fail(7);
    const perch::AtomicRef factor(factors[ctx.block_rank()]);
    return ctx.is_leader() && message.factor != 0 ? factor.exchange(message.factor) : 0;
  }

  PERCH_DEVICE void operator()(Context& ctx, Weights weights) const {
    if (ctx.rank() + 1 != ctx.size()) return;
    Leaf leaf{0};
    for (const std::uint32_t weight : weights) leaf.weight += weight;
    ctx.spawn(LeafItem{leaf});
  }

  // The last thread spawns, so that a job must count the spawns of more than the leader.
  PERCH_DEVICE void operator()(Context& ctx, const BranchItem& item) const {
    if (ctx.rank() + 1 != ctx.size()) return;
    const auto [height, kind] = item.payload;
    const LeafItem leaf{{3}};
    if (kind == Branch::Endless) {
      if (!ctx.is_job_stopped()) ctx.spawn(item);
    } else if (kind == Branch::Shares) {
      // It opens a join and then lasts until another job's item has run the continuation.
      if (height == 0) *shared_join = ctx.join(1, leaf);
      if (perch::AtomicRef(outside_jobs->leaves).load() == 0) ctx.spawn(BranchItem{{1, kind}});
    } else if (kind == Branch::Borrows) {
      ctx.arrive(*shared_join);
    } else if (kind == Branch::Wide) {
      ctx.spawn(LeafItem{.payload = {5}, .index = 2, .count = 1U << 30U});
    } else if (height > 0) {
      ctx.spawn(BranchItem{.payload = {static_cast<std::uint8_t>(height - 1), kind}, .count = 2});
    } else if (kind == Branch::Joined) {
      ctx.arrive(item.index == 0 ? ctx.join(1, leaf) : ctx.join(1, leaf, perch::OnBlock{0}));
    } else if (kind == Branch::Greedy) {
      const perch::Join join = ctx.join(2, leaf);
      for (int arrival = 0; arrival < 2; ++arrival) ctx.arrive(join);
    } else if (kind == Branch::Stuck) {
      ctx.arrive(ctx.join(2, leaf));
    } else {
      if (kind == Branch::Failing) ctx.fail(10 + item.index);
      ctx.spawn(leaf);
    }
  }

  PERCH_DEVICE void operator()(Context& ctx, const LeafItem& item) const {
    if constexpr (GroupScope == perch::Scope::Block) check_collectives(ctx);
    if (!ctx.is_leader()) return;
    JobTotals& totals = ctx.job_result() != nullptr ? *ctx.job_result() : *outside_jobs;
    perch::AtomicRef(totals.sum)
        .fetch_add(item.payload.weight * perch::AtomicRef(factors[ctx.block_rank()]).load());
    perch::AtomicRef(totals.leaves).fetch_add(1);
  }

  // Joining spans of ranks is associative, and shows any that are out of order.
  PERCH_DEVICE static void check_collectives(Context& ctx) {
    struct Ranks {
      std::uint32_t first, end;
    };
    const auto join = [](Ranks a, Ranks b) { return Ranks{a.first, a.end == b.first ? b.end : 0}; };
    const Ranks own{ctx.rank(), ctx.rank() + 1};
    const Ranks scanned = ctx.block_scan(own, join);
    const Ranks all = ctx.block_reduce(own, join);
    const bool some = ctx.block_any(ctx.rank() + 1 == ctx.size());
    const bool none = !ctx.block_any(false);
    if (scanned.first != 0 || scanned.end != own.end || all.first != 0 || all.end != ctx.size() || !some ||
        !none)
      ctx.fail(99);
  }
};
using InThreads = Mixed<perch::Scope::Thread, perch::WorkOrder::NewestFirst>;
using InBlocks = Mixed<perch::Scope::Block, perch::WorkOrder::LowestKeyFirst>;

class MixedTypes : public SchedulerFixture {
 protected:
  perch::CoherentBuffer<std::uint32_t> factors{device, 3};
  perch::CoherentBuffer<JobTotals> outside_jobs{device, 1};
  perch::DeviceBuffer<perch::Join> shared_join{device, 1};

  template <class Handler = InThreads>
  perch::Kernel<Handler> spawn_mixed(const LaunchOptions& options) {
    std::ranges::fill(factors.span(), 1U);
    outside_jobs[0] = {};
    return device.spawn("mixed", Handler{factors.data(), outside_jobs.data(), shared_join.data()},
                        options.with_scheduler(options.scheduler.with_work_queue_capacity(256)));
  }

  template <class Handler>
  void expect_items_and_messages(const LaunchOptions& options) {
    const auto kernel = spawn_mixed<Handler>(options);
    // Each message is handled before the item that follows it is queued.
    kernel.send(SetFactor{10});
    kernel.send(BranchItem{{2}});
    kernel.send(LeafItem{.payload = {100}, .count = 2});
    kernel.send(std::vector<std::uint32_t>(200, 3));
    kernel.send(SetFactor{0});
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(outside_jobs[0], (JobTotals{std::uint64_t{10} * (12 + 200 + 600), 7}));
    EXPECT_EQ(kernel.template receive<std::uint32_t>(), 1U);
    EXPECT_EQ(kernel.template try_receive<std::uint32_t>().handler_code(), 7U);
    EXPECT_EQ(kernel.call(SetFactor{4}), 10U);
    EXPECT_EQ(kernel.call_for(SetFactor{0}, long_timeout).handler_code(), 7U);
    EXPECT_EQ(kernel.metrics().failed, 2U);
    EXPECT_EQ(total(kernel, &WorkMetrics::run), 7U + 7);
  }

  template <class Handler>
  void expect_jobs(const LaunchOptions& options, std::uint8_t jobs) {
    const auto kernel = spawn_mixed<Handler>(options);
    std::vector<perch::Future<JobTotals>> futures;
    for (std::uint8_t job = 0; job < jobs; ++job)
      futures.push_back(
          kernel.call_async(Request{{{job, job % 2 == 0 ? Branch::Plain : Branch::Joined}}, {job, 0}}));
    kernel.send(BranchItem{{1}});
    for (std::uint8_t job = 0; job < jobs; ++job)
      EXPECT_EQ(futures[job].get(), (JobTotals{job + (3U << job), 1U << job})) << options;
    kernel.wait_idle(long_timeout);
    EXPECT_EQ(outside_jobs[0], (JobTotals{6, 2}));
    EXPECT_EQ(kernel.metrics().failed, 0U);
  }
};

CASE_F(MixedTypes, ItemsOfSeveralTypesRunBesideMessagesThatReply, "SCH-22 SCH-23") {
  expect_items_and_messages<InThreads>(scheduled(1, 2).with_lease(1ns));
}

CASE_F(MixedTypes, TheWorkersScanAndReduceWithoutTheSchedulerWarp, "SCH-24 SCH-22 SCH-23") {
  expect_items_and_messages<InBlocks>(scheduled(1, 3, SchedulerWarpConfig().with_scheduler_warp(1)));
}

CASE_F(MixedTypes, EachTypeIsHandedBackAsItself, "SCH-22 SCH-5") {
  const auto kernel = spawn_mixed(scheduled(1, 1));
  kernel.call(BranchItem{{9, Branch::Wide}});
  EXPECT_TRUE(eventually([&] { return total(kernel, &WorkMetrics::run) > 1; }));
  kernel.call(BranchItem{{9, Branch::Endless}});
  kernel.deactivate();
  kernel.send(SetFactor{8});
  const auto left = kernel.terminate(perch::Stop::Now);
  ASSERT_EQ(left.size(), 3U);
  EXPECT_EQ(std::get<SetFactor>(left[0].message).factor, 8U);
  const LeafItem leaves = std::get<LeafItem>(left[1].message);
  EXPECT_EQ(leaves.payload.weight, 5U);
  EXPECT_EQ(leaves.index, 2 + outside_jobs[0].leaves);
  EXPECT_EQ(leaves.count, (1U << 30U) - outside_jobs[0].leaves);
  EXPECT_EQ(std::get<BranchItem>(left[2].message).payload.height, 9U);
}

// Forwards each type to the scheduled kernel.
struct MixedForwarder {
  using Accepts = perch::Messages<SetFactor, LeafItem, TreeJob>;
  PERCH_TRAITS(perch::Scope::Serial, perch::MaxSends{1});
  perch::Address<SetFactor, std::uint32_t> factors;
  perch::Address<LeafItem> leaves;
  perch::Address<TreeJob> jobs;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<MixedForwarder>& ctx, SetFactor message) const {
    return ctx.forward(factors, message);
  }
  PERCH_DEVICE void operator()(perch::Context<MixedForwarder>& ctx, const LeafItem& item) const {
    ctx.forward(leaves, item);
  }
  PERCH_DEVICE void operator()(perch::Context<MixedForwarder>& ctx, const TreeJob& job) const {
    ctx.forward(jobs, job);
  }
};

CASE_F(MixedTypes, KernelsSendItemsMessagesAndJobs, "SCH-23 SCH-8 SCH-25") {
  const perch::Router router(device);
  const auto kernel = spawn_mixed(scheduled(1, 1));
  const auto forwarder =
      device.spawn("forwarder",
                   MixedForwarder{router.address<SetFactor, std::uint32_t>("mixed"),
                                  router.address<LeafItem>("mixed"), router.address<TreeJob>("mixed")},
                   small_options);
  router.route(forwarder, kernel);
  EXPECT_EQ(forwarder.call(SetFactor{6}), 1U);
  EXPECT_EQ(forwarder.call_for(SetFactor{0}, long_timeout).handler_code(), 7U);
  forwarder.send(LeafItem{.payload = {2}, .count = 5});
  EXPECT_EQ(forwarder.call(Request{{{1}}}), (JobTotals{36, 2}));
  router.wait_idle({"forwarder", "mixed"}, long_timeout);
  EXPECT_EQ(outside_jobs[0], (JobTotals{60, 5}));
  EXPECT_EQ(kernel.metrics().k2k_handled, 4U);
  EXPECT_EQ(kernel.metrics().failed, 1U);
}

class Jobs : public MixedTypes {};

CASE_F(Jobs, EachGetsTheResultOfAllThatItSpawned, "SCH-25") {
  const auto heights = static_cast<std::uint8_t>(rounds(8, 14));
  for (const SchedulingStrategy strategy : {SchedulingStrategy::RoundRobin, SchedulingStrategy::Hybrid}) {
    const LaunchOptions options =
        scheduled(3, 1, SchedulerConfig{.strategy = strategy, .share_threshold = 3});
    expect_jobs<InThreads>(strategy == SchedulingStrategy::Hybrid ? options.with_lease(1ns) : options,
                           heights);
  }
  expect_jobs<InBlocks>(scheduled(2, 2), static_cast<std::uint8_t>(rounds(3, 10)));
}

// There are more jobs than a block has records, and some have no item.
CASE_F(Jobs, EndWhileAnotherRunsForEver, "SCH-25 SCH-26") {
  const auto kernel = spawn_mixed(scheduled(1, 2));
  perch::Future<JobTotals> endless = kernel.call_async(Request{{{0, Branch::Endless}}});
  std::vector<perch::Future<JobTotals>> futures;
  for (std::uint32_t job = 0; job < 70; ++job)
    futures.push_back(kernel.call_async(Request{{.payload = {0}, .count = job % 3}, {job, 0}}));
  for (std::uint32_t job = 0; job < 70; ++job)
    EXPECT_EQ(futures[job].get(), (JobTotals{job + job % 3 * 3, job % 3}));
  EXPECT_FALSE(endless.ready());
  EXPECT_EQ(kernel.terminate(perch::Stop::Now).size(), 1U);
  EXPECT_EQ(endless.get_for(long_timeout).status(), Status::Terminated);
}

CASE_F(Jobs, ABlockHoldsLaterRequestsBackWhileAllItsRecordsAreInUse, "SCH-26") {
  const auto kernel = spawn_mixed(scheduled(1, 1));
  std::vector<perch::Future<JobTotals>> futures;
  for (int job = 0; job < 65; ++job) futures.push_back(kernel.call_async(Request{{{0, Branch::Endless}}}));
  EXPECT_TRUE(eventually([&] { return kernel.metrics().handled == 64; }));
  const auto left = kernel.terminate(perch::Stop::Now);
  ASSERT_EQ(left.size(), 65U);
  EXPECT_TRUE(std::holds_alternative<TreeJob>(left[0].message));
}

CASE_F(Jobs, OneThatWaitsForARecordHoldsUpNoOtherSender, "SCH-26") {
  const perch::Router router(device);
  const auto kernel = spawn_mixed(scheduled(1, 1));
  const MixedForwarder handler{
      router.address<SetFactor, std::uint32_t>("mixed"), {}, router.address<TreeJob>("mixed")};
  const std::array senders{device.spawn("one", handler, small_options),
                           device.spawn("other", handler, small_options)};
  for (const auto& sender : senders) router.route(sender, kernel);
  std::vector<perch::Future<JobTotals>> futures;
  for (int job = 0; job < 65; ++job)
    futures.push_back(senders[0].call_async(Request{{{0, Branch::Endless}}}));
  EXPECT_TRUE(eventually([&] { return kernel.metrics().k2k_handled == 64; }));
  senders[0].wait_idle(long_timeout);
  EXPECT_EQ(senders[1].call_for(SetFactor{6}, long_timeout).value(), 1U);
  kernel.terminate(perch::Stop::Now);
  for (auto& future : futures) EXPECT_EQ(future.get_for(long_timeout).status(), Status::Terminated);
}

CASE_F(Jobs, AFailureOrAnOpenJoinFailsOnlyItsOwnJob, "SCH-26") {
  const auto kernel = spawn_mixed(scheduled(2, 1));
  perch::Future<JobTotals> failing = kernel.call_async(Request{{{3, Branch::Failing}}});
  perch::Future<JobTotals> stuck = kernel.call_async(Request{{{1, Branch::Stuck}}});
  EXPECT_EQ(kernel.call(Request{{{3}}}), (JobTotals{24, 8}));
  EXPECT_EQ(failing.get_for(long_timeout).handler_code(), 11U);
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"a join that it opened"}, [&] { return stuck.get(); }));
  EXPECT_TRUE(refuses(Status::Deadlock, {"2 open join(s)"}, [&] { kernel.wait_idle(long_timeout); }));
  EXPECT_EQ(kernel.terminate().size(), 2U);
  EXPECT_NO_THROW(kernel.wait_idle(long_timeout));
}

CASE_F(Jobs, ARefusalIsBlamedAndNotTheJoinThatItLeavesOpen, "SCH-26") {
  const auto kernel = spawn_mixed(scheduled(1, 1));
  const perch::CompletionQueue queue;
  queue.add(kernel.call_async(Request{{{0, Branch::Greedy}}}), 1);
  EXPECT_TRUE(refuses(Status::TooManySends, {"tag 1", "raise MaxSpawns"}, [&] {
    return queue.next().value().value<JobTotals>();
  }));  // NOLINT(*-unchecked-optional-access)
  EXPECT_TRUE(refuses(Status::TooManySends, {"dropped work"}, [&] { kernel.wait_idle(long_timeout); }));
  EXPECT_EQ(kernel.terminate().size(), 1U);
}

CASE_F(Jobs, AJoinThatAnotherItemCompletesDoesNotFailItsOpener, "SCH-26") {
  const auto kernel = spawn_mixed(scheduled(1, 2));
  perch::Future<JobTotals> opener = kernel.call_async(Request{{{0, Branch::Shares}}});
  EXPECT_TRUE(eventually([&] { return total(kernel, &WorkMetrics::run) > 1; }));
  kernel.send(BranchItem{{0, Branch::Borrows}});
  EXPECT_EQ(opener.get(), (JobTotals{0, 0}));
}

CASE_F(Jobs, WithJoinsTheItemsOfACancelledJobRunAndFindOut, "SCH-29") {
  const auto kernel = spawn_mixed(scheduled(2, 1));
  perch::Future<JobTotals> endless = kernel.call_async(Request{{{0, Branch::Endless}}});
  perch::Future<JobTotals> joined = kernel.call_async(Request{{{6, Branch::Joined}}});
  EXPECT_TRUE(eventually([&] { return kernel.metrics().handled == 2; }));
  endless.cancel();
  joined.cancel();
  EXPECT_EQ(endless.get_for(0s).status(), Status::Cancelled);
  kernel.wait_idle(long_timeout);
  EXPECT_TRUE(kernel.terminate().empty());
}

}  // namespace
}  // namespace conformance
