// Cases for channels, in cooperative launches and at grid scope.
#include <functional>

#include "foreign.hpp"
#include "support.hpp"

namespace conformance {
namespace {

// Three blocks in device memory, in shared memory where there are clusters, and a block on its own.
std::vector<LaunchConfig> channel_grids(std::uint32_t threads) {
  std::vector<LaunchConfig> grids{{3, threads}, {1, threads}};
  if (perch::Device().capabilities().clusters)
    grids.insert(grids.end(), {{3, threads, 3, 20}, {4, threads, 2}});
  return grids;
}

constexpr std::uint32_t mixed(std::uint64_t block, std::uint32_t slot, std::uint32_t step) {
  return (static_cast<std::uint32_t>(block) * 1009 + slot) * 0x9e37'79b9U + step;
}

// At every step each thread trades values of four sizes with the blocks on either side of it, and counts
// those that are right. The slots from the left come first.
struct Trade {
  static constexpr std::uint32_t max_threads = 70;
  struct Odd {
    std::array<std::uint8_t, 7> bytes;
  };
  using Wide = std::array<std::uint32_t, 32>;
  using Words = perch::Channel<std::uint32_t, 2 * max_threads>;
  struct Twin : Words {};
  using Bytes = perch::Channel<std::uint8_t, 2 * max_threads>;
  using Odds = perch::Channel<Odd, 2 * max_threads>;
  using Wides = perch::Channel<Wide, 2>;
  using List = perch::Channels<Words, Bytes, Twin, Odds, Wides>;

  template <class Which>
  PERCH_DEVICE static typename Which::value_type value_of(std::uint64_t block, std::uint32_t slot,
                                                          std::uint32_t step) {
    std::array<std::uint8_t, sizeof(typename Which::value_type)> bytes{};
    const std::uint32_t seed = mixed(block, slot, step) + (std::same_as<Which, Twin> ? 77 : 0);
    for (std::uint32_t at = 0; at < bytes.size(); ++at)
      bytes[at] = static_cast<std::uint8_t>((seed >> at % 4 * 8) + at);
    return std::bit_cast<typename Which::value_type>(bytes);
  }

  // Each call makes its writers and readers anew, so they go on from those of the last step.
  template <class Which>
  PERCH_DEVICE static bool trade(const auto& ctx, std::uint32_t step) {
    using Raw = std::array<std::uint8_t, sizeof(typename Which::value_type)>;
    constexpr std::uint32_t half = Which::slots / 2;
    const std::uint32_t slot = ctx.thread_rank();
    if (slot >= half) return true;
    const std::uint64_t own = ctx.block_rank();
    const std::array<std::uint64_t, 2> neighbours{(own + ctx.grid_size() - 1) % ctx.grid_size(),
                                                  (own + 1) % ctx.grid_size()};
    for (std::uint32_t side = 0; side < 2; ++side) {
      const std::uint32_t theirs = (1 - side) * half + slot;
      ctx.template writer<Which>(neighbours[side], theirs).put(value_of<Which>(own, theirs, step));
    }
    bool is_right = true;
    for (std::uint32_t side = 0; side < 2; ++side) {
      const auto got = std::bit_cast<Raw>(ctx.template reader<Which>(side * half + slot).get());
      const auto sent = std::bit_cast<Raw>(value_of<Which>(neighbours[side], side * half + slot, step));
      for (std::uint32_t at = 0; at < got.size(); ++at) is_right &= got[at] == sent[at];
    }
    return is_right;
  }

  // Returns how many of this thread's steps had only right values.
  PERCH_DEVICE static std::uint32_t run(const auto& ctx, std::uint32_t first, std::uint32_t count) {
    std::uint32_t right = 0;
    for (std::uint32_t step = first; step < first + count; ++step) {
      bool is_right = trade<Words>(ctx, step);
      is_right &= trade<Bytes>(ctx, step);
      is_right &= trade<Twin>(ctx, step);
      is_right &= trade<Odds>(ctx, step);
      is_right &= trade<Wides>(ctx, step);
      right += is_right ? 1 : 0;
    }
    return right;
  }
};

// It also fills its shared memory, and checks that the channels have left that alone.
struct TradeInALaunch {
  PERCH_TRAITS(Trade::List{}, perch::MaxBlockSize{Trade::max_threads});
  std::uint32_t first, steps;
  std::uint32_t* right;

  PERCH_DEVICE void operator()(perch::ChannelContext<TradeInALaunch>& ctx) const {
    const std::span<std::uint8_t> own = ctx.shared<std::uint8_t>();
    for (std::size_t at = ctx.thread_rank(); at < own.size(); at += ctx.block_size()) own[at] = 0xff;
    std::uint32_t count = Trade::run(ctx, first, steps);
    for (std::size_t at = ctx.thread_rank(); at < own.size(); at += ctx.block_size())
      count *= own[at] / 0xffU;
    perch::AtomicRef(*right).fetch_add(count);
    // The next launch must not find this value.
    ctx.writer<Trade::Words>((ctx.block_rank() + 1) % ctx.grid_size(), ctx.thread_rank()).put(0);
  }
};

void expect_trades(const LaunchConfig& config, std::uint32_t steps) {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> right(device, 1);
  stream.launch_cooperative(config, TradeInALaunch{0, steps, right.data()});
  stream.launch_cooperative(config, TradeInALaunch{1000, steps, right.data()});
  EXPECT_EQ(download(right, stream)[0], 2 * config.grid_dim.volume() * config.block_dim.volume() * steps)
      << config;
}

CASE(Channels, BlocksTradeValuesOfAnySizeAndEachLaunchStartsEmpty, "CHA-1 CHA-2 CHA-4") {
  for (const LaunchConfig& config : channel_grids(Trade::max_threads)) expect_trades(config, rounds(5, 2000));
  expect_trades({{2, 1, 2}, {3, 2}}, rounds(5, 2000));
  expect_trades({perch::Device().info().multiprocessors, 2}, rounds(5, 2000));
}

CASE(Channels, AKernelThatTakesAllSharedMemoryStillHasThem, "CHA-4") {
  const perch::Device device;
  expect_trades({1, 33, 1, device.limits().max_shared_memory_per_block}, 3);
}

CASE(Channels, EachReplayOfAGraphStartsEmpty, "CHA-2") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> right(device, 1);
  const perch::Graph graph(device, [&](perch::Stream& recorded) {
    recorded.launch_cooperative({3, 4}, TradeInALaunch{0, 1, right.data()});
    recorded.launch_cooperative({2, 4}, TradeInALaunch{9, 2, right.data()});
  });
  for (int replay = 0; replay < 3; ++replay) stream.replay(graph);
  EXPECT_EQ(download(right, stream)[0], 3U * (12 + 2 * 8));
}

// Each message is a number of steps. A value that one message puts is read by the next, in another thread.
struct TradeInAHandler {
  using Accepts = perch::Messages<std::uint32_t>;
  using Carried = perch::Channel<std::uint64_t, 1>;
  PERCH_TRAITS(perch::Scope::Grid, perch::Ordering::MessageOnly, perch::MaxBlockSize{Trade::max_threads},
               perch::Channels<Trade::Words, Carried>{});
  std::uint32_t messages = 0, steps = 0;

  PERCH_DEVICE std::uint32_t operator()(perch::Context<TradeInAHandler>& ctx, std::uint32_t count) {
    std::uint32_t right = 0;
    for (std::uint32_t step = steps; step < steps + count; ++step)
      right += Trade::trade<Trade::Words>(ctx, step) ? 1U : 0U;
    if (ctx.thread_rank() == messages % ctx.block_size()) {
      const std::uint64_t next = (ctx.block_rank() + 1) % ctx.grid_size();
      ctx.writer<Carried>(next, 0).put(next << 32U | messages);
      if (messages > 0 && ctx.reader<Carried>(0).get() != (ctx.block_rank() << 32U | (messages - 1)))
        ctx.fail(1);
    }
    right = ctx.grid_reduce(right, std::plus<>());
    if (ctx.thread_rank() == 0) ++messages;
    if (ctx.thread_rank() == 0) steps += count;
    return right;
  }
};

CASE(Channels, ValuesOutlastMessagesLeasesAndDeactivation, "CHA-3 CHA-4") {
  for (const LaunchConfig& grid : channel_grids(5)) {
    for (const std::chrono::nanoseconds lease : {1ns, 5'000'000ns}) {
      const auto kernel = perch::Device().spawn("trade", TradeInAHandler{},
                                                LaunchOptions::multi_block(grid.grid_dim.x, 5)
                                                    .with_cluster_size(grid.cluster_dim.x)
                                                    .with_lease(lease));
      for (std::uint32_t message = 0; message < rounds(12, 600); ++message) {
        ASSERT_EQ(kernel.call_for(message % 4, long_timeout).value(), message % 4 * grid.grid_dim.x * 5)
            << grid;
        if (message == 4) foreign_memory(64).reset();
        if (message != 7) continue;
        kernel.deactivate();
        kernel.activate();
      }
    }
  }
}

// Block 0 sends itself two values at a time, so every put finds the slot's other value unread. It then uses a
// second slot that has been left alone for a whole period of the flags.
struct OutlastFlags {
  using Busy = perch::Channel<std::uint32_t, 2>;
  using Wide = perch::Channel<std::uint64_t, 1>;
  PERCH_TRAITS(perch::Channels<Busy, Wide>{});
  static constexpr std::uint32_t values = 140'000;
  std::uint32_t* right;

  PERCH_DEVICE void operator()(perch::ChannelContext<OutlastFlags>& ctx) const {
    auto out = ctx.writer<Busy>(ctx.block_rank(), 0);
    auto in = ctx.reader<Busy>(0);
    auto wide_out = ctx.writer<Wide>(ctx.block_rank(), 0);
    auto wide_in = ctx.reader<Wide>(0);
    std::uint32_t count = 0;
    for (std::uint32_t value = 0; value < values; value += 2) {
      for (const std::uint32_t each : {value, value + 1}) out.put(each);
      wide_out.put(~std::uint64_t{value});
      wide_out.put(value);
      for (const std::uint32_t each : {value, value + 1}) count += in.get() == each ? 1U : 0U;
      count += wide_in.get() == ~std::uint64_t{value} ? 1U : 0U;
      count += wide_in.get() == value ? 1U : 0U;
      if (value % 131'072 != 0) continue;
      ctx.writer<Busy>(ctx.block_rank(), 1).put(value);
      count += ctx.reader<Busy>(1).get() == value ? 1U : 0U;
    }
    perch::AtomicRef(*right).fetch_add(count);
  }
};

// Two blocks add one in turn, so each get finds the stale value first.
struct CountInTurn {
  using Count = perch::Channel<std::uint32_t, 1>;
  PERCH_TRAITS(perch::Channels<Count>{});
  std::uint32_t turns;
  std::uint32_t* total;

  PERCH_DEVICE void operator()(perch::ChannelContext<CountInTurn>& ctx) const {
    const bool plays = ctx.thread_rank() == 1;
    auto out = plays ? ctx.writer<Count>(ctx.block_rank() ^ 1U, 0) : perch::ChannelWriter<Count>();
    auto in = plays ? ctx.reader<Count>(0) : perch::ChannelReader<Count>();
    std::uint32_t count = 0;
    if (ctx.block_rank() == 0) out.put(1);
    for (std::uint32_t turn = 0; turn < turns; ++turn) out.put((count = in.get()) + 1);
    if (ctx.block_rank() == 0) total[ctx.thread_rank()] = count + (in && out ? 0 : 7);
  }
};

CASE(Channels, SlotsOutlastEveryTag, "CHA-5") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> right(device, 1);
  stream.launch_cooperative({2, 1}, OutlastFlags{right.data()});
  EXPECT_EQ(download(right, stream)[0], 2 * (2 * OutlastFlags::values + 2));
}

CASE(Channels, AnEndWithoutASlotDoesNothing, "CHA-1") {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> totals(device, 2);
  const std::uint32_t turns = rounds(200, 70'000);
  stream.launch_cooperative({2, 2}, CountInTurn{turns, totals.data()});
  EXPECT_EQ(download(totals, stream), (std::vector{7U, 2 * turns}));
}

// Each block fills a row with plain stores, and then tells the next block, which reads that row.
struct PassRows {
  using Ready = perch::Channel<std::uint32_t, 2, perch::Ordering::ReleaseAcquire>;
  PERCH_TRAITS(perch::Channels<Ready>{});
  std::uint32_t steps;
  std::uint32_t* rows;
  std::uint32_t* right;

  PERCH_DEVICE void operator()(perch::ChannelContext<PassRows>& ctx) const {
    const std::uint64_t next = (ctx.block_rank() + 1) % ctx.grid_size();
    const std::uint64_t last = (ctx.block_rank() + ctx.grid_size() - 1) % ctx.grid_size();
    const auto signal = [&](std::uint64_t block, std::uint32_t slot) {
      ctx.sync_block();
      if (ctx.thread_rank() == 0) ctx.writer<Ready>(block, slot).put(0);
      if (ctx.thread_rank() == 0) ctx.reader<Ready>(slot).get();
      ctx.sync_block();
    };
    std::uint32_t count = 0;
    for (std::uint32_t step = 1; step <= steps; ++step) {
      rows[ctx.global_rank()] = step;
      signal(next, 0);
      count += rows[last * ctx.block_size() + ctx.thread_rank()] == step ? 1U : 0U;
      signal(last, 1);
    }
    perch::AtomicRef(*right).fetch_add(count);
  }
};

CASE(Channels, OnRequestTheyOrderOtherMemory, "CHA-6") {
  const perch::Device device;
  perch::Stream stream(device);
  const std::uint32_t steps = rounds(20, 20'000);
  for (const LaunchConfig& config : channel_grids(rounds(5, 256))) {
    const std::uint64_t threads = config.grid_dim.x * config.block_dim.x;
    perch::DeviceBuffer<std::uint32_t> rows(device, threads);
    perch::DeviceBuffer<std::uint32_t> right(device, 1);
    stream.launch_cooperative(config, PassRows{steps, rows.data(), right.data()});
    EXPECT_EQ(download(right, stream)[0], threads * steps) << config;
  }
}

struct MisuseAChannel {
  using Values = perch::Channel<int, 4>;
  PERCH_TRAITS(perch::Channels<Values>{});
  std::uint64_t block;
  std::uint32_t slot, puts;

  PERCH_DEVICE void operator()(perch::ChannelContext<MisuseAChannel>& ctx) const {
    auto out = ctx.writer<Values>(block, slot);
    for (std::uint32_t put = 0; put < puts; ++put) out.put(1);
    ctx.reader<Values>(slot).get();
  }
};

CASE(Channels, AMissingSlotOrAnOverwrittenValueIsAFault, "CHA-7") {
  for (const MisuseAChannel misuse :
       {MisuseAChannel{1, 0, 1}, MisuseAChannel{0, 4, 1}, MisuseAChannel{0, 3, 3}}) {
    in_own_process([&] {
      perch::Stream stream{perch::Device()};
      stream.launch_cooperative({1, 1}, MisuseAChannel{0, 3, 2});
      stream.synchronize();
      EXPECT_TRUE(refuses(Status::DeviceLost, {"lost"}, [&] {
        stream.launch_cooperative({1, 1}, misuse);
        stream.synchronize();
      }));
    });
  }
}

}  // namespace
}  // namespace conformance
