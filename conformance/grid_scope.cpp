// Cases for cooperative message-driven kernels and for handlers of grid scope.
#include <functional>
#include <random>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

constexpr LaunchOptions few_blocks = LaunchOptions::multi_block(3, 32);

// Returns the cluster size that puts all of `few_blocks` in one cluster, or 1 on a device without clusters.
std::size_t cluster_of_few_blocks() {
  return perch::Device().capabilities().clusters ? few_blocks.grid_size : 1;
}

struct GridTotals {
  std::uint64_t sum;
  std::uint32_t min_seq, max_seq, threads;

  friend bool operator==(const GridTotals&, const GridTotals&) = default;
};

// Reduces the message plus the thread's rank over the grid. The reply also has the least and greatest number
// of messages that any block has seen, which must be equal.
struct GridReduce {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr auto scope = perch::Scope::Grid;
  std::uint32_t seq = 0;

  struct Merge {
    constexpr GridTotals operator()(GridTotals a, GridTotals b) const {
      return {a.sum + b.sum, std::min(a.min_seq, b.min_seq), std::max(a.max_seq, b.max_seq),
              a.threads + b.threads};
    }
  };

  PERCH_DEVICE GridTotals operator()(perch::Context<GridReduce>& ctx, std::uint32_t value) {
    const GridTotals totals =
        ctx.grid_reduce(GridTotals{std::uint64_t{value} + ctx.rank(), seq, seq, 1}, Merge());
    if (ctx.thread_rank() == 0) ++seq;
    if (value >= fail_with && ctx.rank() == ctx.size() - 1) ctx.fail(value - fail_with);
    return ctx.is_leader() ? totals : GridTotals{};
  }
};

GridTotals expected_grid_totals(const perch::Kernel<GridReduce>& kernel, std::uint32_t value,
                                std::uint32_t seq) {
  const std::uint64_t threads = kernel.options().grid_size * kernel.options().block_size;
  return {threads * value + threads * (threads - 1) / 2, seq, seq, static_cast<std::uint32_t>(threads)};
}

// Checks one call and one batch, starting at sequence number `seq`. Returns the next sequence number.
std::uint32_t expect_reductions(const perch::Kernel<GridReduce>& kernel, std::uint32_t seq) {
  EXPECT_EQ(kernel.call_for(7U, long_timeout).value(), expected_grid_totals(kernel, 7, seq));
  kernel.send_batch(iota_vector<std::uint32_t>(4));
  for (std::uint32_t value = 0; value < 4; ++value)
    EXPECT_EQ(kernel.receive_for(long_timeout).value(), expected_grid_totals(kernel, value, seq + 1 + value));
  return seq + 5;
}

CASE(GridScope, TheWholeGridHandlesEachMessage, "GRD-4") {
  for (const LaunchOptions& options :
       {few_blocks, LaunchOptions::single_block(70), LaunchOptions::multi_block(5, 3),
        few_blocks.with_mode(KernelMode::EventDriven)}) {
    const auto kernel = perch::Device().spawn("reduce", GridReduce{}, options);
    EXPECT_TRUE(kernel.options().cooperative);
    const std::uint32_t message_count = expect_reductions(kernel, expect_reductions(kernel, 0));
    kernel.deactivate();
    EXPECT_EQ(kernel.metrics().handled, message_count);
    for (const GridReduce& state : kernel.read_states()) EXPECT_EQ(state.seq, message_count);
    EXPECT_EQ(kernel.read_state(options.grid_size - 1).seq, message_count);
  }
}

// Computes a checksum to which each thread contributes its own words, whether the message is inline or in a
// payload slot.
struct SpanChecksum {
  using Accepts = perch::Messages<std::span<const std::uint32_t>>;
  static constexpr auto scope = perch::Scope::Grid;

  PERCH_DEVICE std::uint64_t operator()(perch::Context<SpanChecksum>& ctx,
                                        std::span<const std::uint32_t> words) const {
    std::uint64_t sum = 0;
    for (std::size_t i = ctx.rank(); i < words.size(); i += ctx.size()) sum += (i + 1) * words[i];
    return ctx.grid_reduce(sum, std::plus<>());
  }
};

CASE(GridScope, MessagesOfAboutAKibibyteArriveWhole, "GRD-4") {
  for (const std::size_t words : {64U, 65U, 256U, 257U}) {
    const auto kernel =
        perch::Device().spawn("span checksum", SpanChecksum{}, few_blocks.with_max_message_size(4 * words));
    const auto message = [&](std::uint32_t seq) { return iota_vector<std::uint32_t>(words - seq % 3, seq); };
    for (std::uint32_t seq = 0; seq < 20; ++seq) kernel.send(message(seq));
    for (std::uint32_t seq = 0; seq < 20; ++seq) {
      const std::vector<std::uint32_t> sent = message(seq);
      const std::vector<std::uint64_t> weights = iota_vector<std::uint64_t>(sent.size(), 1);
      EXPECT_EQ(kernel.receive_for(long_timeout).value(),
                std::inner_product(sent.begin(), sent.end(), weights.begin(), std::uint64_t{0}))
          << words;
    }
  }
}

// Takes arrays of two sizes, and every block reads the whole array. The grid's last thread fails a message
// whose first element is 1.
template <std::size_t Count, perch::Ordering Order>
struct ArrayChecksum {
  using Long = std::array<std::uint16_t, Count>;
  using Short = std::array<std::uint16_t, 3>;
  using Accepts = perch::Messages<Long, Short>;
  static constexpr auto scope = perch::Scope::Grid;
  static constexpr auto ordering = Order;

  template <std::size_t Size>
  static constexpr std::uint64_t checksum(const std::array<std::uint16_t, Size>& values, std::size_t first,
                                          std::size_t step) {
    std::uint64_t sum = 0;
    for (std::size_t i = first; i < Size; i += step) sum += (i + 1) * values[i];
    return sum;
  }
  template <std::size_t Size>
  PERCH_DEVICE std::uint64_t operator()(perch::Context<ArrayChecksum>& ctx,
                                        const std::array<std::uint16_t, Size>& values) const {
    if (values[0] == 1 && ctx.rank() == ctx.size() - 1) ctx.fail(Size);
    return ctx.grid_reduce(checksum(values, ctx.thread_rank(), ctx.block_size()), std::plus<>());
  }
};

template <class Handler>
void expect_checksums(const LaunchOptions& options, std::uint32_t message_count) {
  const auto kernel = perch::Device().spawn("array checksum", Handler{}, options);
  std::mt19937 random(seed());
  const auto expect_reply = [&](const auto& values, const perch::Result<std::uint64_t>& reply) {
    if (values[0] == 1)
      EXPECT_EQ(reply.handler_code(), values.size());
    else
      EXPECT_EQ(reply.value(), options.grid_size * Handler::checksum(values, 0, 1));
  };
  // A few sends precede each call. They are a short random time apart, so that one may be written while the
  // kernel is reading the previous one.
  const auto send_and_check = [&]<class Values>(std::vector<Values> all) {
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
    for (const Values& values : sent) expect_reply(values, kernel.receive_for(long_timeout));
    expect_reply(all.back(), kernel.call_for(all.back(), long_timeout));
  };
  for (std::uint32_t seq = 0; seq < message_count && !testing::Test::HasFailure(); ++seq) {
    const std::size_t count = random() % 2 == 0 ? 1 : 2 + random() % 3;
    random() % 4 == 0 ? send_and_check(std::vector<typename Handler::Short>(count))
                      : send_and_check(std::vector<typename Handler::Long>(count));
  }
}

CASE(GridScope, ValuesOfUpToHalfAKibibyteArriveWholeOneByOne, "GRD-4") {
  const std::size_t cluster = cluster_of_few_blocks();
  for (const LaunchOptions& options : {few_blocks, few_blocks.with_cluster_size(cluster).with_lease(200us),
                                       LaunchOptions::single_block(70).with_queue_capacity(3),
                                       LaunchOptions::multi_block(cluster, 20).with_cluster_size(cluster)}) {
    expect_checksums<ArrayChecksum<33, perch::Ordering::ReleaseAcquire>>(options, rounds(30, 2000));
    // On a GPU this many messages make the packet tags wrap.
    expect_checksums<ArrayChecksum<256, perch::Ordering::MessageOnly>>(options, rounds(30, 40'000));
  }
}

// Each thread checks what a thread of the next block stored for the previous message. The handler has no
// barrier of its own, so only Perch orders those stores.
struct CheckPreviousStores {
  using Accepts = perch::Messages<std::uint32_t>;
  static constexpr auto scope = perch::Scope::Grid;
  static constexpr auto ordering = perch::Ordering::MessageOnly;
  static constexpr std::uint32_t stale = 1'000'000;
  std::uint32_t* rows;  // There are two rows, which messages write alternately.

  PERCH_DEVICE std::uint32_t operator()(perch::Context<CheckPreviousStores>& ctx, std::uint32_t seq) const {
    const std::uint32_t size = ctx.size();
    if (rows[(seq - 1) % 2 * size + (ctx.rank() + ctx.block_size()) % size] != seq - 1) ctx.fail(stale);
    rows[seq % 2 * size + ctx.rank()] = seq;
    if (seq % 5 == 0 && ctx.rank() == seq % size) ctx.fail(seq);
    return seq;
  }
};

CASE(GridScope, EachMessageSeesEveryBlocksStoresForTheLast, "GRD-4") {
  const perch::Device device;
  for (const LaunchOptions& options : {few_blocks, few_blocks.with_cluster_size(cluster_of_few_blocks())}) {
    perch::DeviceBuffer<std::uint32_t> rows(device, 2 * options.grid_size * options.block_size);
    const auto kernel = device.spawn("previous stores", CheckPreviousStores{rows.data()}, options);
    const auto is_right = [](std::uint32_t seq, const perch::Result<std::uint32_t>& reply) {
      return seq % 5 == 0 ? reply.handler_code() == seq : reply.value() == seq;
    };
    // Make two single calls, and then send a batch.
    for (std::uint32_t seq = 1; seq < rounds(60, 40'000); seq += 4) {
      for (const std::uint32_t each : {seq, seq + 1})
        ASSERT_TRUE(is_right(each, kernel.call_for(each, long_timeout))) << each;
      const std::array batch{seq + 2, seq + 3};
      kernel.send_batch(batch);
      for (const std::uint32_t each : batch)
        ASSERT_TRUE(is_right(each, kernel.receive_for(long_timeout))) << each;
    }
  }
}

CASE(GridScope, AnyBlockCanFailAMessage, "GRD-4") {
  const auto kernel = perch::Device().spawn("reduce", GridReduce{}, few_blocks);
  EXPECT_EQ(kernel.call_for(fail_with + 9, long_timeout).handler_code(), 9U);
  kernel.send_batch(std::array{fail_with + 4, 1U});
  EXPECT_EQ(kernel.receive_for(long_timeout).handler_code(), 4U);
  EXPECT_EQ(kernel.receive(), expected_grid_totals(kernel, 1, 2));
  EXPECT_EQ(kernel.metrics().failed, 2U);
}

CASE(GridScope, AllBlocksLeaveTogetherAndNothingIsLost, "GRD-5") {
  const std::uint64_t blocks = rounds(3, perch::Device().info().multiprocessors);
  for (const auto lease : {1ns, 100'000ns}) {
    const auto kernel = perch::Device().spawn("reduce", GridReduce{},
                                              LaunchOptions::multi_block(blocks, 16).with_lease(lease));
    for (std::uint32_t seq = 0; kernel.metrics().leases < rounds(100, 2000) && !HasFailure();)
      seq = expect_reductions(kernel, seq);
  }
}

CASE(GridScope, FillsTheDeviceAndRefusesMore, "GRD-2") {
  const perch::Device device;
  const LaunchOptions shape =
      small_options.with_shared_memory(device.limits().max_shared_memory_per_block / 3).with_cooperative();
  const std::uint64_t max_blocks = device.max_grid_size<GridReduce>(shape);
  EXPECT_EQ(max_blocks, std::uint64_t{2} * device.info().multiprocessors);
  EXPECT_TRUE(
      refuses(Status::DoesNotFit,
              {"grid_size is " + std::to_string(max_blocks + 1), "fits is " + std::to_string(max_blocks)},
              [&] { return device.spawn("reduce", GridReduce{}, shape.with_grid_size(max_blocks + 1)); }));
  const auto kernel = device.spawn("reduce", GridReduce{}, shape.with_grid_size(perch::fill_device));
  EXPECT_EQ(kernel.options().grid_size, max_blocks);
  std::uint32_t seq = expect_reductions(kernel, 0);
  for (const ForeignCall& call : foreign_calls()) {
    call.run();
    seq = expect_reductions(kernel, seq);
  }
}

CASE(GridScope, RunsAsOneClusterOrSeveral, "CLU-2 GRD-4") {
  for (const std::size_t size : {2U, 4U}) {
    const auto spawn = [&] {
      return perch::Device().spawn("reduce", GridReduce{},
                                   LaunchOptions::multi_block(4, 32).with_cluster_size(size));
    };
    if (perch::Device().capabilities().clusters) {
      expect_reductions(spawn(), 0);
    } else {
      EXPECT_TRUE(refuses(Status::Unsupported, {"cluster_size", "`clusters`"}, spawn));
      report_unsupported("clusters");
    }
  }
}

CASE(GridScope, HasOnePairOfQueuesAndHandsBackWhatIsLeft, "GRD-4 LIF-3") {
  const auto kernel = perch::Device().spawn("reduce", GridReduce{}, few_blocks.without_auto_activate());
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block is 1", "grid scope"}, [&] { kernel.send_to(1, 0U); }));
  kernel.send_to(0, 5U);
  kernel.send(6U);
  const auto left = kernel.terminate(perch::Stop::Now);
  ASSERT_EQ(left.size(), 2U);
  EXPECT_EQ(std::pair(left[0].message, left[1].message), std::pair(5U, 6U));
}

CASE(GridScope, TwoCooperativeKernelsBothMakeProgress, "GRD-6") {
  const perch::Device device;
  const auto first = device.spawn("first", GridReduce{}, few_blocks);
  const auto second = device.spawn("second", GridReduce{}, few_blocks);
  const auto third = spawn_sequencer(few_blocks.with_cooperative());
  in_parallel(3, [&](unsigned index) {
    for (std::uint32_t iteration = 0; iteration < rounds(20, 500) && !HasFailure(); ++iteration) {
      if (index == 2) {
        ASSERT_EQ(third.block(iteration % 3).call_for(iteration, long_timeout).value(),
                  (Response{iteration, iteration / 3, iteration % 3}));
      } else {
        expect_reductions(index == 0 ? first : second, 5 * iteration);
      }
    }
  });
}

CASE(GridScope, AnUnlimitedLeaseIsRefusedWhereCooperativeKernelsAreTimeSliced, "GRD-6 LEA-6") {
  const perch::Device device;
  const auto first = device.spawn("first", GridReduce{}, few_blocks);
  const auto spawn = [&] {
    return device.spawn("second", GridReduce{}, few_blocks.with_lease(longest_lease()));
  };
  if (device.limits().max_cooperative_kernels > 1 || !device.capabilities().unlimited_leases) {
    expect_reductions(spawn(), 0);
  } else {
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"take turns", "unlimited"}, spawn));
  }
  expect_reductions(first, 0);
}

struct Scale {
  std::uint32_t by;
};

// Takes spans and large values of which every block reads a part, and updates coherent memory that the host
// shares with all the blocks.
struct GridPayloads {
  using LargeArray = std::array<std::uint32_t, 300>;
  using Accepts =
      perch::Messages<std::span<const std::uint32_t>, std::span<const std::uint8_t>, LargeArray, Scale>;
  static constexpr auto scope = perch::Scope::Grid;
  std::uint32_t* scratch;
  std::uint32_t* coherent;
  std::uint32_t threads_at_entry = 0;

  PERCH_DEVICE void on_enter(perch::GridContext& ctx) {
    const std::uint32_t threads = ctx.grid_reduce(1U, std::plus<>());
    if (ctx.thread_rank() == 0) threads_at_entry = threads;
  }
  // Reverses a span, writing directly into the reply buffer.
  PERCH_DEVICE std::span<std::uint32_t> operator()(perch::Context<GridPayloads>& ctx,
                                                   std::span<const std::uint32_t> in) const {
    const std::span<std::uint32_t> out = ctx.reply_buffer<std::uint32_t>().first(in.size());
    for (std::size_t i = ctx.rank(); i < in.size(); i += ctx.size()) out[i] = in[in.size() - 1 - i];
    return out;
  }
  // Widens a span into device memory, from where Perch has to copy it into the reply.
  PERCH_DEVICE std::span<std::uint32_t> operator()(perch::Context<GridPayloads>& ctx,
                                                   std::span<const std::uint8_t> in) const {
    for (std::size_t i = ctx.size() - 1 - ctx.rank(); i < in.size(); i += ctx.size()) scratch[i] = in[i];
    return {scratch, in.size()};
  }
  PERCH_DEVICE LargeArray operator()(perch::Context<GridPayloads>& ctx, const LargeArray& array) const {
    LargeArray marked = array;
    marked[0] = ctx.grid_reduce(array[ctx.rank()], std::plus<>());
    marked[1] = threads_at_entry;
    return marked;
  }
  PERCH_DEVICE void operator()(perch::Context<GridPayloads>& ctx, Scale scale) const {
    coherent[ctx.rank()] *= scale.by;
  }
};

CASE(GridScope, CarriesSpansLargeValuesAndOrderingToEveryBlock, "GRD-4 MSG-11 MSG-13") {
  const perch::Device device;
  perch::DeviceBuffer<std::uint32_t> scratch(device, 1000);
  perch::CoherentBuffer<std::uint32_t> coherent(device, 96);
  const auto kernel = device.spawn("payloads", GridPayloads{scratch.data(), coherent.data()},
                                   few_blocks.with_max_message_size(65536).with_queue_capacity(4));
  for (const std::size_t length : {0U, 1U, 5U, 17U, 16384U}) {
    const std::vector<std::uint32_t> values = iota_vector<std::uint32_t>(length, 3);
    EXPECT_EQ(kernel.call(values), std::vector(values.rbegin(), values.rend())) << length;
  }
  for (const std::size_t length : {3U, 201U})
    EXPECT_EQ(kernel.call(iota_vector<std::uint8_t>(length)), iota_vector<std::uint32_t>(length)) << length;

  GridPayloads::LargeArray array{};
  std::iota(array.begin(), array.end(), 0U);
  GridPayloads::LargeArray expected = array;
  expected[0] = 96 * 95 / 2;
  expected[1] = 96;
  EXPECT_EQ(kernel.call(array), expected);

  for (std::uint32_t seq = 0; seq < rounds(50, 20'000); ++seq) {
    std::iota(coherent.begin(), coherent.end(), seq);
    kernel.call(Scale{3});
    for (std::uint32_t i = 0; i < 96; ++i) ASSERT_EQ(coherent[i], 3 * (seq + i));
  }
}

}  // namespace
}  // namespace conformance
