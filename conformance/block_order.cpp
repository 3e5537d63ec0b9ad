// A case for the grouping of a block's scans and reductions, on which the bits of a floating-point sum
// depend.
#include "support.hpp"

namespace conformance::block_order {
namespace {

// This is neither associative nor commutative, so its result shows the whole tree of combinations.
struct Mix {
  constexpr std::uint32_t operator()(std::uint32_t left, std::uint32_t right) const {
    return (left * 0x9e37'79b1U ^ left >> 15U) + right * 7;
  }
};

// The collectives follow one another with no barrier of the kernel's between them.
struct ReduceAndScan {
  std::array<std::uint32_t, 3>* out;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    const std::uint32_t own = ctx.thread_rank() + 1;
    const std::uint32_t total = ctx.block_reduce(own, Mix());
    const std::uint32_t scan = ctx.block_scan(own, Mix());
    out[ctx.thread_rank()] = {total, scan, ctx.block_reduce(scan, Mix())};
  }
};

// Each warp scans by doubling, and then the warps' totals are combined from the left.
std::vector<std::uint32_t> expected_scan(std::vector<std::uint32_t> values) {
  const std::size_t warp = perch::Device().info().warp_size;
  for (std::size_t distance = 1; distance < warp; distance *= 2) {
    for (std::size_t rank = values.size(); rank-- > 0;) {
      if (rank % warp >= distance) values[rank] = Mix()(values[rank - distance], values[rank]);
    }
  }
  for (std::size_t rank = warp; rank < values.size(); ++rank)
    values[rank] = Mix()(values[rank / warp * warp - 1], values[rank]);
  return values;
}

CASE(Collectives, KeepTheirGroupingInAnyBlock, "LAU-13") {
  const perch::Device device;
  perch::Stream stream(device);
  for (const unsigned threads : {1U, 32U, 33U, 128U, 224U, 256U, 288U, 512U, 1000U, 1024U}) {
    perch::DeviceBuffer<std::array<std::uint32_t, 3>> out(device, threads);
    stream.launch({1, threads % 16 == 0 ? perch::Dim3(threads / 4, 2, 2) : threads},
                  ReduceAndScan{out.data()});
    const std::vector<std::uint32_t> scan = expected_scan(iota_vector<std::uint32_t>(threads, 1));
    const std::uint32_t second = expected_scan(scan).back();
    const auto found = download(out, stream);
    for (unsigned rank = 0; rank < threads; ++rank)
      ASSERT_EQ(found[rank], (std::array{scan.back(), scan[rank], second})) << rank << " of " << threads;
  }
}

}  // namespace
}  // namespace conformance::block_order
