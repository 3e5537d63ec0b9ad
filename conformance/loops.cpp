// Cases for lambdas, and for loops and reductions over index ranges. nvcc allows no device lambda in a
// private member function, which is what a case's body is, so the lambdas are in free functions.
#include <bit>
#include <cmath>
#include <limits>

#include "support.hpp"

namespace conformance::loops {
namespace {

using perch::IndexRange;
using perch::LaunchExtent;
using Word = std::uint64_t;

class Loops : public testing::Test {
 protected:
  const perch::Device device;
  perch::Stream stream{device};
};

// The captures have different sizes and alignments, so that host and device must agree about their layout.
void launch_lambdas(perch::Stream& stream, Word* out, const Word* live, std::uint8_t small, double wide) {
  const auto plain = [=] PERCH_DEVICE(perch::LaunchContext & ctx) {
    if (ctx.global_rank() == 0) out[0] += small + static_cast<Word>(wide) * ctx.extent();
  };
  stream.launch({2, 32}, plain);
  stream.launch(LaunchExtent::ceiling(1000, live), plain);
  stream.launch_cooperative({3, 32}, [=] PERCH_DEVICE(perch::GridContext & ctx) {
    const Word total = ctx.grid_reduce(Word{small}, [](Word left, Word right) { return left + right; });
    if (ctx.global_rank() == 0) out[1] += total;
  });
  stream.parallel_for(IndexRange(4).starting_at(2), [=] PERCH_HOST_DEVICE(Word i) { out[i] += i * small; });
}

CASE_F(Loops, LambdasWorkInEveryKindOfLaunch, "LOO-1") {
  perch::CoherentBuffer<Word> words(device, 5);
  words[4] = 5;
  const auto launch = [&](perch::Stream& on) { launch_lambdas(on, words.data(), &words[4], 7, 100); };
  launch(stream);
  const perch::Graph graph(device, launch);
  stream.replay(graph);
  stream.synchronize();
  EXPECT_EQ(std::vector(words.begin(), words.end()), (std::vector<Word>{13'828, 1344, 28, 42, 5}));
}

// Counts the visits to each cell of a box.
struct CountVisits {
  std::uint32_t* visits;
  Word width, height;

  PERCH_DEVICE void operator()(Word x, Word y = 0, Word z = 0) const {
    perch::AtomicRef<std::uint32_t>(visits[x + width * (y + height * z)]).fetch_add(1);
  }
};

// Expects a loop over `range` to visit the cells from `begin` to `end` once, and none of those around them.
template <class Range>
void expect_visits(perch::Stream& stream, const Range& range, perch::Dim3 begin, perch::Dim3 end) {
  const perch::Dim3 box(end.x + 1, end.y + 1, end.z + 1);
  perch::DeviceBuffer<std::uint32_t> visits(perch::Device(), box.volume());
  stream.parallel_for(range, CountVisits{visits.data(), box.x, box.y});
  std::vector<std::uint32_t> expected(box.volume());
  for (Word z = begin.z; z < end.z; ++z) {
    for (Word y = begin.y; y < end.y; ++y) {
      for (Word x = begin.x; x < end.x; ++x) expected[x + box.x * (y + box.y * z)] = 1;
    }
  }
  EXPECT_TRUE(download(visits, stream) == expected) << "from " << begin << " to " << end;
}

CASE_F(Loops, VisitEachIndexOnce, "LOO-2") {
  for (const Word count : {0U, 1U, 255U, 257U, 20'011U}) expect_visits(stream, count, {0, 0, 0}, count);
  expect_visits(stream, IndexRange(300).starting_at(7), {7, 0, 0}, 300);
  expect_visits(stream, IndexRange(300).starting_at(300), {300, 0, 0}, 300);
  expect_visits(stream, IndexRange(301, 9).starting_at(1, 2), {1, 2, 0}, {301, 9});
  expect_visits(stream, IndexRange(3, 700), {0, 0, 0}, {3, 700});
  expect_visits(stream, IndexRange(9, 0), {0, 0, 0}, {9, 0});
  expect_visits(stream, IndexRange(21, 11, 7).starting_at(1, 2, 3), {1, 2, 3}, {21, 11, 7});
  expect_visits(stream, IndexRange(1, 1, 300), {0, 0, 0}, {1, 1, 300});
  // On a GPU this needs more blocks along y than a grid can have.
  const Word rows = rounds(50, 66'000);
  expect_visits(stream, IndexRange(129, rows), {0, 0, 0}, {129, rows});
}

CASE_F(Loops, TakeACeilingInAnyDimension, "LOO-3") {
  perch::CoherentBuffer<Word> live(device, 1);
  const LaunchExtent extent = LaunchExtent::ceiling(Word{1} << 40U, live.data());
  for (const Word count : {0U, 1U, 70U}) {
    live[0] = count;
    expect_visits(stream, extent.times(5), {0, 0, 0}, count * 5);
    expect_visits(stream, IndexRange(extent, 3).starting_at(2, 0), {2, 0, 0}, {count, 3});
    expect_visits(stream, IndexRange(5, extent), {0, 0, 0}, {5, count});
    expect_visits(stream, IndexRange(5, 3, extent), {0, 0, 0}, {5, 3, count});
  }
}

struct SumOfIndices {
  PERCH_DEVICE Word operator()(Word x, Word y = 0, Word z = 0) const { return x + 1000 * y + 1'000'000 * z; }
};

template <class Range>
Word sum_of_indices(perch::Stream& stream, const Range& range) {
  return stream.parallel_reduce(range, Word{0}, std::plus<>(), SumOfIndices());
}

constexpr Word sum_below(Word count) { return count * (count - 1) / 2; }

CASE_F(Loops, ReduceEachIndexOnce, "LOO-4 LOO-2") {
  for (const Word count : {0U, 1U, 33U, 257U, rounds(5003, 3'000'017)})
    EXPECT_EQ(sum_of_indices(stream, count), sum_below(count)) << count;
  EXPECT_EQ(sum_of_indices(stream, IndexRange(21, 11, 7).starting_at(0, 0, 3)),
            sum_below(21) * 44 + 1000 * sum_below(11) * 84 + Word{1'000'000} * (3 + 4 + 5 + 6) * 231);
  const Word far = Word{1} << 40U;
  EXPECT_EQ(sum_of_indices(stream, IndexRange(far + 600).starting_at(far)), 600 * far + sum_below(600));
  if (rounds(0, 1) == 0) return;
  const Word past_32_bits = (Word{1} << 32U) + 2;
  EXPECT_EQ(sum_of_indices(stream, past_32_bits), past_32_bits / 2 * (past_32_bits - 1));
}

struct Lowest {
  double value;
  Word index;
};

// Finds the index that is nearest to `centre`.
Lowest find_lowest(perch::Stream& stream, Word count, double centre) {
  return stream.parallel_reduce(
      count, Lowest{std::numeric_limits<double>::infinity(), 77},
      [] PERCH_DEVICE(Lowest left, Lowest right) { return right.value < left.value ? right : left; },
      [=] PERCH_DEVICE(Word i) { return Lowest{std::fabs(static_cast<double>(i) - centre), i}; });
}

CASE_F(Loops, ReduceAStructWithAnyIdentity, "LOO-4 LOO-1") {
  const Lowest lowest = find_lowest(stream, 2000, 1234.25);
  EXPECT_EQ(lowest.value, 0.25);
  EXPECT_EQ(lowest.index, 1234U);
  EXPECT_EQ(find_lowest(stream, 0, 0).index, 77U);
}

// The terms have very different sizes, so their sum depends on the order of the additions.
void sum_uneven_terms(perch::Stream& stream, Word count, float* result) {
  stream.parallel_reduce(count, result, 0, std::plus<>(), [] PERCH_DEVICE(Word i) {
    return static_cast<float>(Word{1} << (i * 7 % 23)) / (i % 2 == 0 ? 3.0F : -7.0F);
  });
}

CASE_F(Loops, AReductionGivesTheSameBitsEveryTime, "LOO-5") {
  const Word count = rounds(2003, 1'000'003);
  perch::DeviceBuffer<float> sums(device, rounds(4, 200));
  perch::Stream other(device);
  for (std::size_t run = 0; run < sums.size(); ++run)
    sum_uneven_terms(run % 2 == 0 ? stream : other, count, sums.data() + run);
  other.synchronize();
  const std::vector<float> found = download(sums, stream);
  EXPECT_GT(found[0], 0);
  for (const float sum : found)
    ASSERT_EQ(std::bit_cast<std::uint32_t>(sum), std::bit_cast<std::uint32_t>(found[0]));
}

CASE_F(Loops, AGraphsReductionSizesItsNextLoop, "LOO-3 LOO-4") {
  perch::CoherentBuffer<Word> live(device, 1);
  perch::DeviceBuffer<Word> sums(device, 2);
  const perch::Graph graph(device, [&](perch::Stream& on) {
    on.parallel_reduce(LaunchExtent::ceiling(600, live.data()), sums.data(), 0, std::plus<>(),
                       SumOfIndices());
    on.parallel_reduce(LaunchExtent::ceiling(200'000, sums.data()).at_most(1000), sums.data() + 1, 0,
                       std::plus<>(), SumOfIndices());
  });
  for (const Word count : {600U, 0U, 10U}) {
    live[0] = count;
    stream.replay(graph);
    EXPECT_EQ(download(sums, stream),
              (std::vector{sum_below(count), sum_below(std::min<Word>(sum_below(count), 1000))}));
  }
}

CASE_F(Loops, PastTheCeilingNothingRuns, "LOO-3") {
  perch::CoherentBuffer<Word> live(device, 1);
  perch::DeviceBuffer<std::uint32_t> visits(device, 601);
  const LaunchExtent extent = LaunchExtent::ceiling(600, live.data());
  live[0] = 601;
  stream.parallel_for(extent, CountVisits{visits.data(), 0, 0});
  EXPECT_TRUE(refuses(Status::PastCeiling, {"CountVisits", "601", "600"}, [&] { stream.synchronize(); }));
  EXPECT_EQ(download(visits, stream), std::vector<std::uint32_t>(601));
  EXPECT_TRUE(refuses(Status::PastCeiling, {"SumOfIndices"}, [&] { return sum_of_indices(stream, extent); }));
  live[0] = 600;
  EXPECT_EQ(sum_of_indices(stream, extent), sum_below(600));
}

CASE_F(Loops, BadRangesAndResultsAreRefused, "LOO-6") {
  const auto refuses_range = [&](const auto& range, std::string_view words) {
    return refuses(Status::InvalidArgument, {"CountVisits", words},
                   [&] { stream.parallel_for(range, CountVisits{}); });
  };
  EXPECT_TRUE(refuses_range(-5, "from 0 to -5 in x"));
  EXPECT_TRUE(refuses_range(IndexRange(4, 4).starting_at(0, -1), "from -1 to 4 in y"));
  EXPECT_TRUE(refuses_range(IndexRange(0, 4, 4).starting_at(0, 0, 5), "from 5 to 4 in z"));
  EXPECT_TRUE(refuses_range(IndexRange(Word{1} << 32U, Word{1} << 31U), "4294967296 by 2147483648"));
  EXPECT_TRUE(refuses(Status::InvalidArgument, {"result is null"}, [&] {
    stream.parallel_reduce(1, static_cast<Word*>(nullptr), 0, std::plus<>(), SumOfIndices());
  }));
  EXPECT_TRUE(refuses(Status::InvalidState, {"parallel_reduce", "Graph"}, [&] {
    return perch::Graph(device, [](perch::Stream& on) { static_cast<void>(sum_of_indices(on, 1)); });
  }));
  EXPECT_EQ(sum_of_indices(stream, 4), 6U);
}

}  // namespace
}  // namespace conformance::loops
