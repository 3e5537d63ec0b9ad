// Message-driven kernels that are cooperative, and handlers of grid scope.
#include <functional>
#include <random>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

constexpr LaunchOptions few_blocks = LaunchOptions::multi_block(3, 32);

struct Census {
  std::uint64_t sum;
  std::uint32_t least_turn, most_turn, threads;

  friend bool operator==(const Census&, const Census&) = default;
};

// Every thread adds the message and its rank, and says how many messages its block has seen.
struct Poll {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr auto scope = perch::Scope::Grid;
  std::uint32_t turn = 0;

  struct Merge {
    constexpr Census operator()(Census a, Census b) const {
      return {a.sum + b.sum, std::min(a.least_turn, b.least_turn), std::max(a.most_turn, b.most_turn),
              a.threads + b.threads};
    }
  };

  PERCH_DEVICE Census operator()(perch::Context<Poll>& ctx, std::uint32_t value) {
    const Census census = ctx.grid_reduce(Census{std::uint64_t{value} + ctx.rank(), turn, turn, 1}, Merge());
    if (ctx.thread_rank() == 0) ++turn;
    if (value >= fail_with && ctx.rank() == ctx.size() - 1) ctx.fail(value - fail_with);
    return ctx.is_leader() ? census : Census{};
  }
};

Census census_of(const perch::Kernel<Poll>& kernel, std::uint32_t value, std::uint32_t turn) {
  const std::uint64_t threads = kernel.options().grid_size * kernel.options().block_size;
  return {threads * value + threads * (threads - 1) / 2, turn, turn, static_cast<std::uint32_t>(threads)};
}

// Calls and batches, from `turn` on. Returns the next turn.
std::uint32_t expect_polls(const perch::Kernel<Poll>& kernel, std::uint32_t turn) {
  EXPECT_EQ(kernel.call_for(7U, ample).value(), census_of(kernel, 7, turn));
  kernel.send_batch(counting<std::uint32_t>(4));
  for (std::uint32_t value = 0; value < 4; ++value)
    EXPECT_EQ(kernel.receive_for(ample).value(), census_of(kernel, value, turn + 1 + value));
  return turn + 5;
}

CASE(GridScope, TheWholeGridHandlesEachMessage, "GRD-4") {
  for (const LaunchOptions& options :
       {few_blocks, LaunchOptions::single_block(70), LaunchOptions::multi_block(5, 3),
        few_blocks.with_mode(KernelMode::EventDriven)}) {
    const auto kernel = perch::Device().spawn("poll", Poll{}, options);
    EXPECT_TRUE(kernel.options().cooperative);
    const std::uint32_t turns = expect_polls(kernel, expect_polls(kernel, 0));
    kernel.deactivate();
    EXPECT_EQ(kernel.metrics().handled, turns);
    for (const Poll& state : kernel.read_states()) EXPECT_EQ(state.turn, turns);
    EXPECT_EQ(kernel.read_state(options.grid_size - 1).turn, turns);
  }
}

// Every thread reads a word of its own, wherever the message lies.
struct Weigher {
  using Accepts = perch::Messages<std::span<const std::uint32_t>>;
  static constexpr auto scope = perch::Scope::Grid;

  PERCH_DEVICE std::uint64_t operator()(perch::Context<Weigher>& ctx,
                                        std::span<const std::uint32_t> words) const {
    std::uint64_t sum = 0;
    for (std::size_t at = ctx.rank(); at < words.size(); at += ctx.size()) sum += (at + 1) * words[at];
    return ctx.grid_reduce(sum, std::plus<>());
  }
};

CASE(GridScope, MessagesOfAboutAKibibyteArriveWhole, "GRD-4") {
  for (const std::size_t words : {64U, 65U, 256U, 257U}) {
    const auto kernel =
        perch::Device().spawn("weigh", Weigher{}, few_blocks.with_max_message_size(4 * words));
    const auto message = [&](std::uint32_t turn) { return counting<std::uint32_t>(words - turn % 3, turn); };
    for (std::uint32_t turn = 0; turn < 20; ++turn) kernel.send(message(turn));
    for (std::uint32_t turn = 0; turn < 20; ++turn) {
      const std::vector<std::uint32_t> sent = message(turn);
      const std::vector<std::uint64_t> weights = counting<std::uint64_t>(sent.size(), 1);
      EXPECT_EQ(kernel.receive_for(ample).value(),
                std::inner_product(sent.begin(), sent.end(), weights.begin(), std::uint64_t{0}))
          << words;
    }
  }
}

// Values of two sizes, all of which every block reads. The grid's last thread fails one that starts with a
// one.
template <std::size_t Count, perch::Ordering Order>
struct Assayer {
  using Long = std::array<std::uint16_t, Count>;
  using Short = std::array<std::uint16_t, 3>;
  using Accepts = perch::Messages<Long, Short>;
  static constexpr auto scope = perch::Scope::Grid;
  static constexpr auto ordering = Order;

  template <std::size_t Size>
  static constexpr std::uint64_t weigh(const std::array<std::uint16_t, Size>& values, std::size_t first,
                                       std::size_t step) {
    std::uint64_t sum = 0;
    for (std::size_t at = first; at < Size; at += step) sum += (at + 1) * values[at];
    return sum;
  }
  template <std::size_t Size>
  PERCH_DEVICE std::uint64_t operator()(perch::Context<Assayer>& ctx,
                                        const std::array<std::uint16_t, Size>& values) const {
    if (values[0] == 1 && ctx.rank() == ctx.size() - 1) ctx.fail(Size);
    return ctx.grid_reduce(weigh(values, ctx.thread_rank(), ctx.block_size()), std::plus<>());
  }
};

template <class Handler>
void expect_assays(const LaunchOptions& options, std::uint32_t turns) {
  const auto kernel = perch::Device().spawn("assay", Handler{}, options);
  std::mt19937 random(seed());
  const auto expect_answer = [&](const auto& values, const perch::Result<std::uint64_t>& answer) {
    if (values[0] == 1)
      EXPECT_EQ(answer.handler_code(), values.size());
    else
      EXPECT_EQ(answer.value(), options.grid_size * Handler::weigh(values, 0, 1));
  };
  // Some sends come before a call, each a moment after the last, while the kernel may be reading that one.
  const auto try_some = [&]<class Values>(std::vector<Values> all) {
    for (Values& values : all) {
      std::ranges::generate(values, [&] { return static_cast<std::uint16_t>(random()); });
      values[0] %= 8;
    }
    const auto sent = std::span(all).first(all.size() - 1);
    for (const Values& values : sent) {
      kernel.send(values);
      const auto until = std::chrono::steady_clock::now() + 1ns * (random() % (1U << random() % 16));
      while (std::chrono::steady_clock::now() < until) {
      }
    }
    for (const Values& values : sent) expect_answer(values, kernel.receive_for(ample));
    expect_answer(all.back(), kernel.call_for(all.back(), ample));
  };
  for (std::uint32_t turn = 0; turn < turns && !testing::Test::HasFailure(); ++turn) {
    const std::size_t count = random() % 2 == 0 ? 1 : 2 + random() % 3;
    random() % 4 == 0 ? try_some(std::vector<typename Handler::Short>(count))
                      : try_some(std::vector<typename Handler::Long>(count));
  }
}

CASE(GridScope, ValuesOfUpToHalfAKibibyteArriveWholeOneByOne, "GRD-4") {
  const std::size_t cluster = perch::Device().capabilities().clusters ? few_blocks.grid_size : 1;
  for (const LaunchOptions& options : {few_blocks, few_blocks.with_cluster_size(cluster).with_lease(200us),
                                       LaunchOptions::single_block(70).with_queue_capacity(3),
                                       LaunchOptions::multi_block(cluster, 20).with_cluster_size(cluster)}) {
    expect_assays<Assayer<33, perch::Ordering::ReleaseAcquire>>(options, rounds(30, 2000));
    // On a GPU this is enough for the tags of packets to wrap.
    expect_assays<Assayer<256, perch::Ordering::MessageOnly>>(options, rounds(30, 40'000));
  }
}

// It has no barrier of its own. Each thread checks what a thread of the next block stored for the last turn.
struct Handover {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr auto scope = perch::Scope::Grid;
  static constexpr auto ordering = perch::Ordering::MessageOnly;
  static constexpr std::uint32_t stale = 1'000'000;
  std::uint32_t* rows;  // Two, which turns write by turns.

  PERCH_DEVICE std::uint32_t operator()(perch::Context<Handover>& ctx, std::uint32_t turn) const {
    const std::uint32_t size = ctx.size();
    if (rows[(turn - 1) % 2 * size + (ctx.rank() + ctx.block_size()) % size] != turn - 1) ctx.fail(stale);
    rows[turn % 2 * size + ctx.rank()] = turn;
    if (turn % 5 == 0 && ctx.rank() == turn % size) ctx.fail(turn);
    return turn;
  }
};

CASE(GridScope, EachMessageSeesEveryBlocksStoresForTheLast, "GRD-4") {
  const perch::Device device;
  const std::size_t cluster = device.capabilities().clusters ? few_blocks.grid_size : 1;
  for (const LaunchOptions& options : {few_blocks, few_blocks.with_cluster_size(cluster)}) {
    perch::DeviceBuffer<std::uint32_t> rows(device, 2 * options.grid_size * options.block_size);
    const auto kernel = device.spawn("handover", Handover{rows.data()}, options);
    const auto is_right = [](std::uint32_t turn, const perch::Result<std::uint32_t>& answer) {
      return turn % 5 == 0 ? answer.handler_code() == turn : answer.value() == turn;
    };
    // Two lone calls, and then a backlog.
    for (std::uint32_t turn = 1; turn < rounds(60, 40'000); turn += 4) {
      for (const std::uint32_t each : {turn, turn + 1})
        ASSERT_TRUE(is_right(each, kernel.call_for(each, ample))) << each;
      const std::array batch{turn + 2, turn + 3};
      kernel.send_batch(batch);
      for (const std::uint32_t each : batch) ASSERT_TRUE(is_right(each, kernel.receive_for(ample))) << each;
    }
  }
}

CASE(GridScope, AnyBlockCanFailAMessage, "GRD-4") {
  const auto kernel = perch::Device().spawn("poll", Poll{}, few_blocks);
  EXPECT_EQ(kernel.call_for(fail_with + 9, ample).handler_code(), 9U);
  kernel.send_batch(std::array{fail_with + 4, 1U});
  EXPECT_EQ(kernel.receive_for(ample).handler_code(), 4U);
  EXPECT_EQ(kernel.receive(), census_of(kernel, 1, 2));
  EXPECT_EQ(kernel.metrics().failed, 2U);
}

CASE(GridScope, AllBlocksLeaveTogetherAndNothingIsLost, "GRD-5") {
  const std::uint64_t blocks = rounds(3, perch::Device().info().multiprocessors);
  for (const auto lease : {1ns, 100'000ns}) {
    const auto kernel =
        perch::Device().spawn("poll", Poll{}, LaunchOptions::multi_block(blocks, 16).with_lease(lease));
    for (std::uint32_t turn = 0; kernel.metrics().leases < rounds(100, 2000) && !HasFailure();)
      turn = expect_polls(kernel, turn);
  }
}

CASE(GridScope, FillsTheDeviceAndRefusesMore, "GRD-2") {
  const perch::Device device;
  const LaunchOptions shape =
      small.with_shared_memory(device.limits().max_shared_memory_per_block / 3).with_cooperative();
  const std::uint64_t most = device.max_grid_size<Poll>(shape);
  EXPECT_EQ(most, std::uint64_t{2} * device.info().multiprocessors);
  EXPECT_TRUE(refuses(Status::DoesNotFit,
                      {"grid_size is " + std::to_string(most + 1), "fits is " + std::to_string(most)},
                      [&] { return device.spawn("poll", Poll{}, shape.with_grid_size(most + 1)); }));
  const auto kernel = device.spawn("poll", Poll{}, shape.with_grid_size(perch::fill_device));
  EXPECT_EQ(kernel.options().grid_size, most);
  std::uint32_t turn = expect_polls(kernel, 0);
  for (const ForeignCall& call : foreign_calls()) {
    call.run();
    turn = expect_polls(kernel, turn);
  }
}

CASE(GridScope, RunsAsOneClusterOrSeveral, "CLU-2 GRD-4") {
  for (const std::size_t size : {2U, 4U}) {
    const auto spawn = [&] {
      return perch::Device().spawn("poll", Poll{}, LaunchOptions::multi_block(4, 32).with_cluster_size(size));
    };
    if (perch::Device().capabilities().clusters) {
      expect_polls(spawn(), 0);
    } else {
      EXPECT_TRUE(refuses(Status::Unsupported, {"cluster_size", "`clusters`"}, spawn));
      note_lack_of("clusters");
    }
  }
}

CASE(GridScope, HasOnePairOfQueuesAndHandsBackWhatIsLeft, "GRD-4 LIF-3") {
  const auto kernel = perch::Device().spawn("poll", Poll{}, few_blocks.without_auto_activate());
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 1", "grid scope"}, [&] { kernel.send_to(1, 0U); }));
  kernel.send_to(0, 5U);
  kernel.send(6U);
  const auto left = kernel.terminate(perch::Stop::Now);
  ASSERT_EQ(left.size(), 2U);
  EXPECT_EQ(std::pair(left[0].message, left[1].message), std::pair(5U, 6U));
}

CASE(GridScope, TwoCooperativeKernelsBothMakeProgress, "GRD-6") {
  const perch::Device device;
  const auto first = device.spawn("first", Poll{}, few_blocks);
  const auto second = device.spawn("second", Poll{}, few_blocks);
  const auto third = spawn_stamper(few_blocks.with_cooperative());
  in_parallel(3, [&](unsigned index) {
    for (std::uint32_t lap = 0; lap < rounds(20, 500) && !HasFailure(); ++lap) {
      if (index == 2) {
        ASSERT_EQ(third.block(lap % 3).call_for(lap, ample).value(), (Stamp{lap, lap / 3, lap % 3}));
      } else {
        expect_polls(index == 0 ? first : second, 5 * lap);
      }
    }
  });
}

CASE(GridScope, AnUnlimitedLeaseIsRefusedWhereCooperativeKernelsTakeTurns, "GRD-6 LEA-6") {
  const perch::Device device;
  const auto first = device.spawn("first", Poll{}, few_blocks);
  const auto spawn = [&] { return device.spawn("second", Poll{}, few_blocks.with_lease(perch::forever)); };
  if (device.limits().max_cooperative_kernels > 1) {
    expect_polls(spawn(), 0);
  } else {
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"take turns", "unlimited"}, spawn));
  }
  expect_polls(first, 0);
}

struct Scale {
  std::uint32_t by;
};

// Runs and large values, which every block has a part in, and memory that the host shares with all of them.
struct Spread {
  using Page = std::array<std::uint32_t, 300>;
  using Accepts = perch::Messages<std::span<const std::uint32_t>, std::span<const std::uint8_t>, Page, Scale>;
  static constexpr auto scope = perch::Scope::Grid;
  std::uint32_t* scratch;
  std::uint32_t* coherent;
  std::uint32_t threads_at_entry = 0;

  PERCH_DEVICE void on_enter(perch::GridContext& ctx) {
    const std::uint32_t threads = ctx.grid_reduce(1U, std::plus<>());
    if (ctx.thread_rank() == 0) threads_at_entry = threads;
  }
  // Reverses a run in place, in the reply.
  PERCH_DEVICE std::span<std::uint32_t> operator()(perch::Context<Spread>& ctx,
                                                   std::span<const std::uint32_t> in) const {
    const std::span<std::uint32_t> out = ctx.reply_buffer<std::uint32_t>().first(in.size());
    for (std::size_t at = ctx.rank(); at < in.size(); at += ctx.size()) out[at] = in[in.size() - 1 - at];
    return out;
  }
  // Widens one into device memory, for Perch to copy.
  PERCH_DEVICE std::span<std::uint32_t> operator()(perch::Context<Spread>& ctx,
                                                   std::span<const std::uint8_t> in) const {
    for (std::size_t at = ctx.size() - 1 - ctx.rank(); at < in.size(); at += ctx.size()) scratch[at] = in[at];
    return {scratch, in.size()};
  }
  PERCH_DEVICE Page operator()(perch::Context<Spread>& ctx, const Page& page) const {
    Page marked = page;
    marked[0] = ctx.grid_reduce(page[ctx.rank()], std::plus<>());
    marked[1] = threads_at_entry;
    return marked;
  }
  PERCH_DEVICE void operator()(perch::Context<Spread>& ctx, Scale scale) const {
    coherent[ctx.rank()] *= scale.by;
  }
};

CASE(GridScope, CarriesRunsLargeValuesAndOrderingToEveryBlock, "GRD-4 MSG-11 MSG-13") {
  const perch::Device device;
  perch::DeviceBuffer<std::uint32_t> scratch(device, 1000);
  perch::CoherentBuffer<std::uint32_t> coherent(device, 96);
  const auto kernel = device.spawn("spread", Spread{scratch.data(), coherent.data()},
                                   few_blocks.with_max_message_size(65536).with_queue_capacity(4));
  for (const std::size_t length : {0U, 1U, 5U, 17U, 16384U}) {
    const std::vector<std::uint32_t> run = counting<std::uint32_t>(length, 3);
    EXPECT_EQ(kernel.call(run), std::vector(run.rbegin(), run.rend())) << length;
  }
  for (const std::size_t length : {3U, 201U})
    EXPECT_EQ(kernel.call(counting<std::uint8_t>(length)), counting<std::uint32_t>(length)) << length;

  Spread::Page page{};
  std::iota(page.begin(), page.end(), 0U);
  Spread::Page expected = page;
  expected[0] = 96 * 95 / 2;
  expected[1] = 96;
  EXPECT_EQ(kernel.call(page), expected);

  for (std::uint32_t turn = 0; turn < rounds(50, 20'000); ++turn) {
    std::iota(coherent.begin(), coherent.end(), turn);
    kernel.call(Scale{3});
    for (std::uint32_t at = 0; at < 96; ++at) ASSERT_EQ(coherent[at], 3 * (turn + at));
  }
}

}  // namespace
}  // namespace conformance
