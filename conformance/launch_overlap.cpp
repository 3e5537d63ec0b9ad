// Cases for what lets launches share a device: blocks on each multiprocessor, and overlapped launches.
#include "graph_support.hpp"

namespace conformance::launch_overlap {
namespace {

// Left to itself, a GPU's compiler keeps all these sums in registers, and four blocks then do not fit.
struct ManySums {
  PERCH_TRAITS(perch::MaxBlockSize{256}, perch::MinBlocksPerMultiprocessor{4});
  static constexpr std::uint32_t count = 80;
  std::uint32_t* out;
  std::uint32_t passes;

  PERCH_DEVICE void operator()(perch::GridContext& ctx) const {
    if (ctx.global_rank() == 0) *out = total(std::make_index_sequence<count>());
  }

  template <std::size_t... At>
  [[nodiscard]] constexpr std::uint32_t total(std::index_sequence<At...> /*all*/) const {
    std::array<std::uint32_t, count> sums{At...};
    for (std::uint32_t pass = 0; pass < passes; ++pass) ((sums[At] += sums[(At + 1) % count] * pass), ...);
    return (sums[At] ^ ...);
  }
};

CASE(Occupancy, AKernelGetsTheBlocksThatItAsksFor, "LAU-11") {
  const perch::Device device;
  EXPECT_GE(device.max_grid_size<ManySums>({.block_dim = 256}), 4 * device.info().multiprocessors);
  perch::Stream stream(device);
  perch::DeviceBuffer<std::uint32_t> out(device, 1);
  const ManySums kernel{out.data(), 5};
  stream.launch_cooperative({1, 256}, kernel);
  EXPECT_EQ(download(out, stream).at(0), kernel.total(std::make_index_sequence<ManySums::count>()));
}

// Lets the next launch start, and is then slow, so that a launch that did not wait would run ahead of it.
struct AppendLate {
  AppendDigit append;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    ctx.allow_next_launch();
    ctx.wait_for_previous_launch();
    if (ctx.global_rank() == 0) ctx.sleep(std::chrono::microseconds(100 * (10 - append.digit)));
    append(ctx);
  }
};

struct NeverWait {
  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const { ctx.allow_next_launch(); }
};

class Overlap : public DigitsTest {};

CASE_F(Overlap, AnOverlappedLaunchFollowsAllEarlierWork, "LAU-12") {
  perch::PinnedBuffer<std::uint64_t> one(device, 1);
  one[0] = 1;
  const std::uint64_t cluster = device.capabilities().clusters ? 2 : 1;
  const auto late = [&](std::uint64_t digit) { return AppendLate{{word.data(), digit}}; };
  const auto enqueue = [&](perch::Stream& on) {
    on.launch_overlapped({}, NeverWait());
    on.copy(one, word);
    on.launch_overlapped({2, 32}, late(2));
    on.launch_overlapped({2, 32, cluster}, late(3));
    on.launch_overlapped({}, NeverWait());
    on.launch_overlapped({2, 32}, late(4));
    on.launch_overlapped({0, 32}, late(9));
    on.launch_cooperative({5, 32}, AppendBlockCount{word.data()});
    on.launch_overlapped({}, late(6));
    on.launch_overlapped({}, NeverWait());
    on.launch({}, late(7));
    on.launch_overlapped({}, late(8));
  };
  const perch::Graph graph(device, enqueue);
  const perch::Graph without_cooperation(device, [&](perch::Stream& on) {
    for (const std::uint64_t digit : {1U, 2U, 3U}) on.launch_overlapped({}, late(digit));
  });
  for (std::uint32_t round = 0; round < rounds(1, 20); ++round) {
    enqueue(stream);
    EXPECT_EQ(take_word(), 12'345'678U);
    stream.replay(graph);
    stream.replay(without_cooperation);
    EXPECT_EQ(take_word(), 12'345'678'123U);
  }
}

CASE_F(Overlap, ABadShapeIsRefused, "LAU-12") {
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"NeverWait", "block_dim.x", "2048"},
                      [&] { stream.launch_overlapped({1, 2048}, NeverWait()); }));
}

}  // namespace
}  // namespace conformance::launch_overlap
