// Thread-block clusters. A cluster of one works everywhere; a larger one works, or is refused by capability.
#include <functional>

#include "support.hpp"

namespace conformance {
namespace {

struct Neighbourhood {  // NOLINT(cppcoreguidelines-pro-type-member-init)
  perch::Dim3 cluster_dim;
  std::uint64_t rank, size, loaded, stored, counted, words;

  friend bool operator==(const Neighbourhood&, const Neighbourhood&) = default;
};

// Each block loads from the next one, stores to the one before, and has every thread count itself in all.
struct Mingle {
  static constexpr std::size_t shared_bytes = 3 * sizeof(std::uint64_t);
  Neighbourhood* out;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    const std::span<std::uint64_t> own = ctx.shared<std::uint64_t>();
    const unsigned rank = ctx.rank_in_cluster();
    const unsigned size = ctx.cluster_size();
    if (ctx.thread_rank() == 0) {
      own[0] = ctx.block_rank();
      own[2] = 0;
    }
    ctx.sync_cluster();
    const std::uint64_t loaded = ctx.cluster_shared<std::uint64_t>((rank + 1) % size)[0];
    const std::span<std::uint64_t> before = ctx.cluster_shared<std::uint64_t>((rank + size - 1) % size, 8);
    if (ctx.thread_rank() == ctx.block_size() - 1) before[0] = ctx.block_rank();
    for (unsigned other = 0; other < size; ++other)
      perch::AtomicRef(ctx.cluster_shared<std::uint64_t>(other)[2]).fetch_add(1);
    ctx.sync_cluster();
    if (ctx.thread_rank() == 0)
      out[ctx.block_rank()] = {ctx.cluster_dim(), rank, size, loaded, own[1], own[2], before.size()};
  }
};

std::vector<Neighbourhood> expected_neighbourhoods(const LaunchConfig& config) {
  const auto& [grid, block, side, shared] = config;
  std::vector<Neighbourhood> expected;
  for (std::uint64_t at = 0; at < grid.volume(); ++at) {
    const perch::Dim3 place(at % grid.x, at / grid.x % grid.y, at / grid.x / grid.y);
    const std::uint64_t rank = place.x % side.x + side.x * (place.y % side.y + side.y * (place.z % side.z));
    const std::uint64_t next = (rank + 1) % side.volume();
    const std::uint64_t next_block = place.x / side.x * side.x + next % side.x +
                                     grid.x * (place.y / side.y * side.y + next / side.x % side.y +
                                               grid.y * (place.z / side.z * side.z + next / side.x / side.y));
    expected.push_back(
        {side, rank, side.volume(), next_block, next_block, side.volume() * block.volume(), 2});
  }
  return expected;
}

// Runs `use` and returns true, unless the cluster is too large for the device. Then it must be refused.
template <class Use>
bool unless_refused(std::uint64_t blocks, const Use& use) {
  const perch::Device device;
  if (blocks <= device.limits().max_cluster_size) {
    use();
    return true;
  }
  const bool has_any = device.capabilities().clusters;
  EXPECT_TRUE(has_any ? refuses(Status::InvalidArgument, {"cluster", std::to_string(blocks)}, use)
                      : refuses(Status::Unsupported, {"`clusters` capability", "device memory"}, use));
  if (!has_any) note_lack_of("clusters");
  return false;
}

template <class Launch>
void expect_mingling(const LaunchConfig& config, const Launch& launch) {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<Neighbourhood> out(device, config.grid_dim.volume());
  const LaunchConfig with_memory = config.with_shared_memory(Mingle::shared_bytes);
  if (unless_refused(config.cluster_dim.volume(), [&] { launch(stream, with_memory, Mingle{out.data()}); })) {
    EXPECT_TRUE(download(out, stream) == expected_neighbourhoods(config)) << config;
  }
}

void expect_mingling(const LaunchConfig& config) {
  expect_mingling(config, [](perch::Stream& stream, const LaunchConfig& shape, const Mingle& mingle) {
    stream.launch(shape, mingle);
  });
}

CASE(Clusters, OfOneBlockWorkOnEveryDevice, "CLU-1") {
  EXPECT_EQ(perch::Device().capabilities().clusters, perch::Device().limits().max_cluster_size > 1);
  expect_mingling({{3, 2}, 40});
}

CASE(Clusters, ShareMemoryInThreeDimensions, "CLU-2") {
  expect_mingling({6, 40, 2});
  expect_mingling({{4, 2, 4}, {5, 3}, {2, 2, 2}});
  expect_mingling({{2, 6, 1}, 33, {1, 3, 1}});
}

CASE(Clusters, GoPastEightBlocksWhereTheDeviceAllows, "CLU-2") {
  expect_mingling({32, 8, 16});
  expect_mingling({{4, 6}, 8, {4, 3}});
}

CASE(Clusters, WorkInAGraphAndUnderACeiling, "CLU-2") {
  expect_mingling({8, 32, 4}, [](perch::Stream& stream, const LaunchConfig& shape, const Mingle& mingle) {
    stream.replay(perch::Graph(perch::Device(), [&](perch::Stream& graph) { graph.launch(shape, mingle); }));
  });
  // Five blocks of threads take two whole clusters, of the ceiling's eight.
  perch::CoherentBuffer<std::uint64_t> live(perch::Device(), 1);
  live[0] = 5 * std::uint64_t{32};
  expect_mingling({{8, 2}, 32, 4}, [&](perch::Stream& stream, LaunchConfig shape, const Mingle& mingle) {
    shape.grid_dim.x = 1;
    stream.launch(perch::LaunchExtent::ceiling(1000, live.data()), shape, mingle);
  });
}

// Every thread updates a word of each type in each block of its cluster, its own block included. A GPU has a
// different way for each of those, and not all of them are one instruction.
struct Contend {
  struct Words {
    double real;
    std::uint64_t wide_sum, wide_max, swapped, wide_bits, exchanged;
    float narrow_real;
    std::int32_t least;

    [[nodiscard]] auto all() const {
      return std::tuple(real, wide_sum, wide_max, swapped, wide_bits, exchanged, narrow_real, least);
    }
  };
  Words* out;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.thread_rank() == 0) ctx.shared<Words>()[0] = {};
    ctx.sync_cluster();
    const unsigned rank = ctx.rank_in_cluster() * ctx.block_size() + ctx.thread_rank();
    for (unsigned block = 0; block < ctx.cluster_size(); ++block) {
      Words& words = ctx.cluster_shared<Words>(block)[0];
      perch::AtomicRef(words.real).fetch_add(0.5);
      perch::AtomicRef(words.narrow_real).fetch_add(0.25F);
      perch::AtomicRef(words.wide_sum).fetch_add(0xffff'ffff);
      perch::AtomicRef(words.wide_max).fetch_max(std::uint64_t{rank} << 32U);
      // Each bit is flipped an even number of times, but for the lowest.
      perch::AtomicRef(words.wide_bits)
          .fetch_xor(std::uint64_t{1} << (32 + rank / 2 % 31) | (rank == 0 ? 1 : 0));
      // What is taken out is added up, so nothing may be taken twice.
      perch::AtomicRef(words.wide_sum).fetch_add(perch::AtomicRef(words.exchanged).exchange(7));
      perch::AtomicRef(words.least).fetch_min(-static_cast<std::int32_t>(rank));
      for (std::uint64_t seen = 0; !perch::AtomicRef(words.swapped).compare_exchange(seen, seen + 1);) {
      }
    }
    ctx.sync_cluster();
    if (ctx.thread_rank() == 0) out[ctx.block_rank()] = ctx.shared<Words>()[0];
  }
};

CASE(Clusters, AtomicsOfEveryWidthReachEachBlock, "CLU-3") {
  const perch::Device device;
  perch::Stream stream(device);
  const unsigned size = std::min(4U, device.limits().max_cluster_size);
  const unsigned threads = rounds(40, 256);
  const unsigned all = size * threads;
  perch::DeviceBuffer<Contend::Words> out(device, 8);
  stream.launch({8, threads, size, sizeof(Contend::Words)}, Contend{out.data()});
  const Contend::Words expected{0.5 * all,
                                std::uint64_t{0xffff'ffff} * all + std::uint64_t{7} * (all - 1),
                                std::uint64_t{all - 1} << 32U,
                                all,
                                1,
                                7,
                                0.25F * static_cast<float>(all),
                                1 - static_cast<std::int32_t>(all)};
  for (const Contend::Words& words : download(out, stream)) EXPECT_EQ(words.all(), expected.all());
}

CASE(Clusters, AnyOfTheirBlocksCanFailAMessage, "CLU-4 MSG-9") {
  const std::uint32_t size = std::min(4U, perch::Device().limits().max_cluster_size);
  const auto kernel = spawn_stamper(small.with_grid_size(4).with_cluster_size(size));
  for (std::uint32_t block = 0; block < 4; ++block)
    EXPECT_EQ(kernel.block(block).call_for(fail_with + 7 + block, ample).handler_code(), 7 + block);
}

// Mingles, then checks across the whole grid that every block has.
struct MingleAndCount {
  Mingle mingle;

  PERCH_DEVICE void operator()(perch::GridContext& ctx) const {
    mingle(ctx);
    ctx.sync_grid();
    const std::uint64_t other = (ctx.block_rank() + ctx.cluster_size()) % ctx.grid_size();
    const std::uint64_t sizes = ctx.grid_reduce(mingle.out[other].size, std::plus<>());
    if (sizes != ctx.global_size() * ctx.cluster_size()) mingle.out[ctx.block_rank()].words = 0;
  }
};

CASE(Clusters, CombineWithCooperativeLaunch, "CLU-2") {
  const auto launch = [](perch::Stream& stream, const LaunchConfig& shape, const Mingle& mingle) {
    stream.launch_cooperative(shape, MingleAndCount{mingle});
  };
  expect_mingling({12, 20, 4}, launch);
  expect_mingling({4, 20, 4}, launch);
  unless_refused(3, [&] {
    const LaunchConfig shape{3, 4, 3, Mingle::shared_bytes};
    const std::uint64_t most = perch::Device().max_grid_size<MingleAndCount>(shape);
    EXPECT_EQ(most % 3, 0U);
    expect_mingling({most, 4, 3}, launch);
    EXPECT_TRUE(refuses(Status::DoesNotFit, {"clusters of 3", "fits is " + std::to_string(most)}, [&] {
      perch::Stream(perch::Device()).launch_cooperative({most + 3, 4, 3, shape.shared_mem}, MingleAndCount{});
    }));
  });
}

CASE(Clusters, BadOnesAreRefusedByName, "CLU-5") {
  perch::Stream stream{perch::Device()};
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"cluster_dim.y is 0"},
                      [&] { stream.launch({1, 1, {1, 0}}, Mingle{}); }));
  EXPECT_FALSE(unless_refused(64, [&] { stream.launch({{8, 8}, 1, {8, 8}}, Mingle{}); }));
  EXPECT_FALSE(
      unless_refused(64, [] { return spawn_stamper(small.with_grid_size(64).with_cluster_size(64)); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"cluster_size is 0"},
                      [] { return spawn_stamper(small.with_cluster_size(0)); }));
  if (!perch::Device().capabilities().clusters) return;
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"grid_dim.x is 5", "multiple", "such as 6"},
                      [&] { stream.launch({5, 1, 2}, Mingle{}); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"grid_dim.z is 3", "multiple"},
                      [&] { stream.launch_cooperative({{1, 1, 3}, 1, {1, 1, 2}}, MingleAndCount{}); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"grid_size is 3", "multiple"},
                      [] { return spawn_stamper(small.with_grid_size(3).with_cluster_size(2)); }));
}

// Each message adds to a count in the next block's shared memory, which the hooks carry from lease to lease.
struct Donate {
  using Accepts = perch::Messages<std::uint32_t>;
  std::uint32_t received = 0;

  PERCH_DEVICE void on_enter(perch::LaunchContext& ctx) const {
    if (ctx.thread_rank() == 0) ctx.shared<std::uint32_t>()[0] = received;
  }
  PERCH_DEVICE void on_leave(perch::LaunchContext& ctx) {
    if (ctx.thread_rank() == 0) received = ctx.shared<std::uint32_t>()[0];
  }
  PERCH_DEVICE void operator()(perch::Context<Donate>& ctx, std::uint32_t amount) const {
    const unsigned next = (ctx.rank_in_cluster() + 1) % ctx.cluster_size();
    if (ctx.is_leader()) perch::AtomicRef(ctx.cluster_shared<std::uint32_t>(next)[0]).fetch_add(amount);
  }
};

CASE(Clusters, OfAMessageDrivenKernelEnterAndLeaveTogether, "CLU-4 LEA-1") {
  for (const std::uint32_t size : {1U, 3U}) {
    unless_refused(size, [&] {
      const auto options = LaunchOptions::multi_block(6, 8).with_cluster_size(size).with_shared_memory(4);
      const auto kernel = perch::Device().spawn("donate", Donate{}, options.with_lease(50us));
      std::uint32_t laps = 0;
      for (; kernel.metrics().leases < rounds(100, 2000); ++laps) {
        for (std::uint32_t block = 0; block < 6; ++block) kernel.send_to(block, block + 1);
        kernel.block(laps % 6).call(0U);
      }
      kernel.terminate();
      for (std::uint32_t block = 0; block < 6; ++block) {
        const std::uint32_t giver = block / size * size + (block + size - 1) % size;
        EXPECT_EQ(kernel.read_state(block).received, laps * (giver + 1)) << block;
      }
    });
  }
}

}  // namespace
}  // namespace conformance
