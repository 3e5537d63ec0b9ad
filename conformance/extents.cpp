// Launches over an extent, exact or under a ceiling, and launches whose blocks are folded.
#include <functional>
#include <random>

#include "support.hpp"

namespace conformance {
namespace {

using perch::LaunchExtent;

// What a thread sees, summed up. It passes through shared memory, which the next logical block reuses.
struct Sign {
  std::uint64_t* out;
  std::uint64_t stride;

  static constexpr std::uint64_t of(std::uint64_t extent, std::uint64_t blocks, std::uint64_t block_rank,
                                    std::uint64_t mirror) {
    return 1 + extent + (blocks << 20U) + (block_rank << 36U) + (mirror << 44U);
  }

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    const std::span<std::uint64_t> words = ctx.shared<std::uint64_t>();
    const perch::Dim3 at = ctx.global_idx();
    words[ctx.thread_rank()] = at.x;
    ctx.sync_block();
    const std::uint64_t mirror = words[ctx.block_size() - 1 - ctx.thread_rank()];
    if (at.x >= ctx.extent()) return;
    out[(at.z * ctx.grid_dim().y + at.y) * stride + at.x] +=
        of(ctx.extent(), ctx.grid_dim().x, ctx.block_rank(), mirror);
  }
};

class Extents : public testing::Test {
 protected:
  static constexpr std::uint64_t block = 8;
  static constexpr std::uint64_t rows = 6;
  static constexpr LaunchConfig shape{{1, 3, 2}, block, 1, block * sizeof(std::uint64_t)};

  // Far more blocks than the device holds at once.
  const std::uint64_t most = rounds(1001, 100'001);
  const perch::Device device;
  perch::Stream stream{device};
  perch::PinnedBuffer<std::uint64_t> wanted{device, 1};
  perch::DeviceBuffer<std::uint64_t> live{device, 1};
  perch::DeviceBuffer<std::uint64_t> out{device, rows * most + 1};
  const LaunchExtent ceiling = LaunchExtent::ceiling(most, live.data());
  const Sign sign{out.data(), most};

  void set_live(std::uint64_t count) {
    stream.synchronize();
    wanted[0] = count;
    stream.copy(wanted, live);
  }

  // Also zeroes it for the next launch.
  std::vector<std::uint64_t> take_output() {
    std::vector<std::uint64_t> taken = download(out, stream);
    const std::vector<std::uint64_t> zeros(out.size());
    stream.copy(zeros, out);
    stream.synchronize();
    return taken;
  }

  [[nodiscard]] std::vector<std::uint64_t> expected(std::uint64_t count) const {
    std::vector<std::uint64_t> signs(out.size());
    const std::uint64_t blocks = (count + block - 1) / block;
    for (std::uint64_t row = 0; row < rows; ++row) {
      for (std::uint64_t x = 0; x < count; ++x)
        signs[row * most + x] = Sign::of(count, blocks, row * blocks + x / block, x ^ (block - 1));
    }
    return signs;
  }
};

CASE_F(Extents, OneGraphServesLargeSmallZeroAndLargeAgainAsExactLaunchesDo, "LAU-7") {
  const perch::Graph graph(device, [&](perch::Stream& recording) {
    recording.copy(wanted, live);
    recording.launch(ceiling, shape, sign);
  });
  for (const std::uint64_t count : {most, std::uint64_t{9}, std::uint64_t{0}, most - 1, std::uint64_t{1}}) {
    stream.launch(LaunchExtent::exact(count), shape, sign);
    EXPECT_TRUE(take_output() == expected(count)) << "exact " << count;
    wanted[0] = count;
    stream.replay(graph);
    EXPECT_TRUE(take_output() == expected(count)) << "ceiling " << count;
  }
}

CASE_F(Extents, PastTheCeilingNothingRunsAndTheHostIsToldOnce, "LAU-9") {
  const std::string limit = "ceiling is " + std::to_string(most);
  for (const std::uint64_t count : {most + 1, ~std::uint64_t{0}}) {
    set_live(count);
    stream.launch(ceiling, shape, sign);
    // This one is refused too, although what it derives would be within bounds.
    stream.launch(ceiling.at_most(3), shape, sign);
    EXPECT_TRUE(refuses(Status::PastCeiling, {"Sign", "extent is " + std::to_string(count), limit, "1 other"},
                        [&] { stream.synchronize(); }));
    EXPECT_TRUE(take_output() == expected(0));
  }
  set_live(5);
  stream.launch(ceiling, shape, sign);
  EXPECT_TRUE(take_output() == expected(5));
}

CASE_F(Extents, EveryWayToWaitReportsIt, "LAU-9") {
  set_live(1);
  const LaunchExtent none = LaunchExtent::ceiling(0, live.data());
  const std::vector<std::function<void()>> waits{
      [&] { stream.record().synchronize(); }, [&] { eventually([&] { return stream.done(); }); },
      [&] { eventually([event = stream.record()] { return event.done(); }); }};
  for (const auto& wait : waits) {
    stream.launch(none, shape, sign);
    EXPECT_TRUE(refuses(Status::PastCeiling, {"extent is 1", "ceiling is 0"}, wait));
    EXPECT_NO_THROW(stream.synchronize());
  }
  testing::internal::CaptureStderr();
  perch::Stream(device).launch(none, shape, sign);
  EXPECT_NE(testing::internal::GetCapturedStderr().find("ceiling is 0"), std::string::npos);
}

CASE_F(Extents, ItIsReportedToTheStreamThatRanItAndToNoOther, "LAU-9") {
  perch::Stream other(device);
  const auto record = [&](perch::Stream& recording) { recording.launch(ceiling, shape, sign); };
  const perch::Graph graph(device, record);
  for (perch::Stream* const runner : {&stream, &other, &stream}) {
    perch::Stream& bystander = runner == &stream ? other : stream;
    set_live(0);
    stream.synchronize();
    bystander.replay(graph);
    bystander.synchronize();
    set_live(most + 1);
    stream.synchronize();
    runner->replay(graph);
    bystander.wait(runner->record());
    EXPECT_NO_THROW(bystander.synchronize());
    EXPECT_TRUE(refuses(Status::PastCeiling, {"Sign"}, [&] { runner->synchronize(); }));
  }
  other.replay(perch::Graph(device, record));
  EXPECT_TRUE(refuses(Status::PastCeiling, {"Sign"}, [&] { other.synchronize(); }));

  record(other);
  EXPECT_TRUE(refuses(Status::PastCeiling, {"Sign"},
                      [&] { perch::Stream::borrow(device, other.native()).synchronize(); }));
  perch::Stream::borrow(device, other.native()).launch(ceiling, shape, sign);
  EXPECT_TRUE(refuses(Status::PastCeiling, {"Sign"}, [&] { other.synchronize(); }));
}

// Keeps the multiples of three, and counts them for the next stage.
struct Sift {
  std::uint32_t* count;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (const std::uint64_t at = ctx.global_rank(); at < ctx.extent() && at % 3 == 0)
      perch::AtomicRef(*count).fetch_add(1);
  }
};

// Writes its own extent, and one that it holds.
struct Tell {
  std::uint64_t* out = nullptr;
  LaunchExtent held;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.global_rank() + 1 == ctx.extent()) out[0] = ctx.extent();
    if (ctx.global_rank() == 0) out[1] = held.value();
  }
};

CASE_F(Extents, AnEarlierLaunchCanWriteTheLiveExtent, "LAU-7") {
  perch::DeviceBuffer<std::uint32_t> count(device, 1);
  set_live(1000);
  stream.launch(ceiling, Sift{count.data()});
  stream.launch(LaunchExtent::ceiling(400, count.data()),
                Tell{out.data(), LaunchExtent::ceiling(10, count.data())});
  const std::vector<std::uint64_t> told = take_output();
  EXPECT_EQ(told[0], 334U);
  EXPECT_EQ(told[1], 10U);
}

CASE_F(Extents, TheDeviceDerivesWhatTheHostWould, "LAU-8") {
  using Derive = LaunchExtent (LaunchExtent::*)(std::uint64_t) const;
  const std::array<Derive, 5> derivations{&LaunchExtent::div_floor, &LaunchExtent::div_ceil,
                                          &LaunchExtent::times, &LaunchExtent::plus, &LaunchExtent::at_most};
  perch::CoherentBuffer<std::uint64_t> told(device, 2);
  std::mt19937 random(seed() + 4);
  for (int round = 0; round < 100; ++round) {
    const std::uint64_t count = random() % 21;
    LaunchExtent exact = LaunchExtent::exact(count);
    LaunchExtent bounded = LaunchExtent::ceiling(20, live.data());
    for (std::size_t steps = random() % (LaunchExtent::max_derivations + 1); steps > 0; --steps) {
      const Derive derive = derivations.at(random() % derivations.size());
      const std::uint64_t operand = 1 + random() % 4;
      exact = (exact.*derive)(operand);
      bounded = (bounded.*derive)(operand);
    }
    set_live(count);
    told[0] = told[1] = 0;
    stream.launch(bounded, {.block_dim = 16}, Tell{told.data(), bounded});
    stream.synchronize();
    ASSERT_LE(exact.max(), bounded.max());
    ASSERT_EQ(std::pair(told[0], told[1]), std::pair(exact.max(), exact.max())) << bounded << " at " << count;
  }
}

CASE_F(Extents, AVastCeilingCostsOnlyItsLiveExtent, "LAU-10") {
  set_live(700);
  stream.launch(LaunchExtent::ceiling(std::uint64_t{1} << 62U, live.data()), Tell{out.data(), ceiling});
  EXPECT_EQ(take_output()[0], 700U);
}

CASE_F(Extents, BadOnesAreRefusedByName, "LAU-8") {
  const std::uint64_t huge = ~std::uint64_t{0};
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"grid_dim.x is 4", "left at 1"},
                      [&] { stream.launch(ceiling, {4, 8}, sign); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"block_dim.x is 0"},
                      [&] { stream.launch(ceiling, {.block_dim = 0}, sign); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"ceiling is " + std::to_string(huge)},
                      [&] { stream.launch(LaunchExtent::ceiling(huge, live.data()), sign); }));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"extent is " + std::to_string(huge)},
                      [&] { stream.launch(LaunchExtent::exact(huge), sign); }));
}

struct Tally {
  std::uint8_t* visits;
  std::uint64_t count, first;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    if (ctx.global_rank() - first < count) ++visits[ctx.global_rank() - first];
  }
};

// Counts the elements that hold `expected`, in a grid of any size.
struct Audit {
  const std::uint8_t* visits;
  std::uint64_t count;
  std::uint8_t expected;
  std::uint64_t* found;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    std::uint64_t own = 0;
    for (std::uint64_t at = ctx.global_rank(); at < count; at += ctx.global_size())
      own += visits[at] == expected ? 1U : 0U;
    const std::uint64_t sum = ctx.block_reduce(own, std::plus<>());
    if (ctx.thread_rank() == 0) perch::AtomicRef(*found).fetch_add(sum);
  }
};

// The reference would take many minutes over 2^32 threads, so there this checks only the method.
CASE_F(Extents, ALaunchOverMoreThan2To32ElementsVisitsEachOnce, "LAU-1") {
  const std::uint64_t count = (std::uint64_t{1} << rounds(14, 32)) + 1001;
  set_live(count);
  // A small device tallies a part at a time.
  const std::uint64_t window = device.info().memory_bytes / 2;
  for (std::uint64_t first = 0; first < count; first += window) {
    const std::uint64_t part = std::min(window, count - first);
    perch::DeviceBuffer<std::uint8_t> visits(device, part + 1);
    perch::DeviceBuffer<std::uint64_t> found(device, 1);
    const Tally tally{visits.data(), part, first};
    stream.launch(LaunchConfig::for_num_elems(count), tally);
    stream.launch(LaunchExtent::exact(count), {.block_dim = 1}, tally);
    stream.launch(LaunchExtent::ceiling(2 * count, live.data()), tally);
    stream.launch({perch::fill_device, 64}, Audit{visits.data(), part + 1, 3, found.data()});
    EXPECT_EQ(download(found, stream).at(0), part);
  }
}

}  // namespace
}  // namespace conformance
