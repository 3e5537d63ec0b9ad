// Cases for fills, strided spans and their copies, and typed arrays in shared memory.
#include "support.hpp"

namespace conformance::arrays {
namespace {

using perch::SharedArray;
using perch::StridedSpan;

class Arrays : public testing::Test {
 protected:
  const perch::Device device;
  perch::Stream stream{device};

  template <class T>
  void expect_fills(T value) {
    for (const auto& [first, count] : {std::pair{0U, 0U}, {1U, 0U}, {1U, 2U}, {0U, 32U}, {3U, 1000U}}) {
      perch::DeviceBuffer<T> buffer(device, 1024);
      stream.fill(buffer.span().subspan(first, count), value);
      std::vector<T> expected(buffer.size());
      std::fill_n(expected.begin() + first, count, value);
      EXPECT_TRUE(download(buffer, stream) == expected)
          << count << " of " << sizeof(T) << " bytes from " << first;
    }
  }
};

CASE_F(Arrays, AFillSetsItsElementsAndNoOthers, "ARR-1") {
  expect_fills<std::uint8_t>(0xa7);
  expect_fills<std::uint32_t>(0x0102'0304);
  expect_fills<std::array<std::uint16_t, 3>>({1, 2, 3});
}

CASE_F(Arrays, AGraphFillsAndCopiesInOrder, "ARR-1 ARR-3") {
  perch::DeviceBuffer<std::uint32_t> from(device, 12);
  perch::DeviceBuffer<std::uint32_t> to(device, 8);
  const perch::Graph graph(device, [&](perch::Stream& on) {
    on.fill(from, 7);
    on.fill(to, 1);
    on.copy(StridedSpan(from, {3, 2, 2}).subspan({1, 0, 0}, {1, 2, 2}),
            StridedSpan(to, {2, 2, 2}).subspan({1, 0, 0}, {1, 2, 2}));
    on.fill(from, 9);
  });
  EXPECT_EQ(download(to, stream), std::vector<std::uint32_t>(8));
  for (int replay = 0; replay < 2; ++replay) {
    stream.replay(graph);
    EXPECT_EQ(download(to, stream), (std::vector<std::uint32_t>{1, 7, 1, 7, 1, 7, 1, 7}));
  }
}

void transpose(perch::Stream& stream, StridedSpan<const int, 2> from, StridedSpan<int, 2> to) {
  stream.parallel_for(perch::IndexRange(to.extent(0), to.extent(1)),
                      [=] PERCH_DEVICE(std::uint64_t x, std::uint64_t y) { to(x, y) = from(y, x); });
}

CASE_F(Arrays, AKernelIndexesAStridedSpan, "ARR-2") {
  perch::DeviceBuffer<int> from(device, 12);
  perch::DeviceBuffer<int> to(device, 6);
  const std::vector<int> numbers = iota_vector<int>(12);
  stream.copy(numbers, from);
  transpose(stream, StridedSpan(from, {4, 3}).subspan({1, 1}, {3, 2}), StridedSpan(to, {2, 3}));
  EXPECT_EQ(download(to, stream), (std::vector{5, 9, 6, 10, 7, 11}));
}

CASE_F(Arrays, AStridedCopyMovesItsBoxAndNothingElse, "ARR-3") {
  struct Layouts {
    perch::Dim3 box, first, second;  // The last two are strides.
  };
  constexpr std::size_t size = 600;
  const std::vector<int> numbers = iota_vector<int>(size, 1);
  for (const auto& [box, first, second] :
       {Layouts{{5, 4, 3}, {1, 5, 20}, {1, 5, 20}},     // It is packed.
        Layouts{{5, 4, 1}, {1, 7, 0}, {1, 9, 0}},       // It has rows.
        Layouts{{5, 4, 3}, {1, 7, 42}, {1, 9, 45}},     // It has slices of whole rows.
        Layouts{{5, 4, 3}, {1, 7, 31}, {1, 5, 20}},     // Its slices start in the middle of rows.
        Layouts{{5, 4, 3}, {2, 9, 40}, {3, 15, 90}},    // No two elements are neighbours.
        Layouts{{5, 4, 3}, {24, 4, 1}, {30, 6, 1}},     // The last index has the smallest stride.
        Layouts{{5, 0, 3}, {1, 7, 42}, {1, 9, 45}}}) {  // It is empty.
    const auto view = [extents = box](auto& array, perch::Dim3 strides) {
      return StridedSpan(array, {extents.x, extents.y, extents.z}, {strides.x, strides.y, strides.z});
    };
    // The box goes from the host to the device, within the device, and back.
    perch::DeviceBuffer<int> one(device, size);
    perch::DeviceBuffer<int> two(device, size);
    std::vector<int> back(size);
    stream.copy(view(numbers, first), view(one, second));
    stream.copy(view(one, second), view(two, first));
    stream.copy(view(two, first), view(back, second));

    std::vector<int> expected(size);
    for (std::uint64_t at = 0; at < box.volume(); ++at) {
      const perch::Dim3 index(at % box.x, at / box.x % box.y, at / box.x / box.y);
      expected[index.x * second.x + index.y * second.y + index.z * second.z] =
          numbers[index.x * first.x + index.y * first.y + index.z * first.z];
    }
    EXPECT_EQ(download(one, stream), expected) << first;
    EXPECT_EQ(back, expected) << first;
  }
}

CASE_F(Arrays, BadShapesAndStridesAreRefused, "ARR-4") {
  perch::DeviceBuffer<int> one(device, 24);
  perch::DeviceBuffer<int> two(device, 24);
  const auto refuses_with = [](std::string_view words, const std::function<void()>& action) {
    return refuses(Status::InvalidArgument, {words}, action);
  };
  const StridedSpan whole(one, {6, 4});
  EXPECT_TRUE(
      refuses_with("dimension 1, which reaches past the 24", [&] { return StridedSpan(one, {5, 5}); }));
  EXPECT_TRUE(refuses_with("reaches past", [&] { return StridedSpan(one, {1, 5}, {1, 1ULL << 62U}); }));
  EXPECT_TRUE(refuses_with("extent of -1", [&] { return StridedSpan(one, {-1, 0}); }));
  EXPECT_TRUE(refuses_with("stride of -6", [&] { return StridedSpan(one, {6, 4}, {1, -6}); }));
  EXPECT_TRUE(refuses_with("offset of 2 and an extent of 3", [&] { return whole.subspan({0, 2}, {6, 3}); }));
  EXPECT_TRUE(refuses_with("offset of -1", [&] { return whole.subspan({-1, 0}, {2, 1}); }));
  EXPECT_TRUE(refuses_with("4 in dimension 1 and its target 3",
                           [&] { stream.copy(whole, StridedSpan(two, {6, 3})); }));
  EXPECT_TRUE(refuses_with("target has a stride of 5",
                           [&] { stream.copy(whole, StridedSpan(two, {6, 4}, {1, 5})); }));
  EXPECT_TRUE(refuses_with("source has a stride of 0",
                           [&] { stream.copy(StridedSpan(two, {6, 4}, {1, 0}), whole); }));
  EXPECT_TRUE(
      refuses_with("different orders", [&] { stream.copy(whole, StridedSpan(two, {6, 4}, {4, 1})); }));
}

CASE_F(Arrays, ACopyIsRefusedExactlyIfItsSubspansOverlap, "ARR-4") {
  perch::DeviceBuffer<int> buffer(device, 60);
  const StridedSpan whole(buffer, {5, 4, 3});
  const auto fixed = whole.subspan({2, 1, 1}, {2, 2, 1});
  for (int at = 0; at < 4 * 3 * 3; ++at) {
    const int x = at % 4;
    const int y = at / 4 % 3;
    const int z = at / 12;
    const auto copy = [&] { stream.copy(whole.subspan({x, y, z}, {2, 2, 1}), fixed); };
    if (x > 0 && z == 1)
      EXPECT_TRUE(refuses(Status::InvalidArgument, {"source and target overlap"}, copy)) << at;
    else
      EXPECT_NO_THROW(copy()) << at;
  }
  stream.synchronize();
}

struct alignas(64) CacheLine {
  std::uint32_t word;
};

// Each thread writes to every array, and reads what a thread of the cluster's next block wrote.
struct UseSharedArrays {
  SharedArray<std::uint8_t> bytes;
  SharedArray<std::uint32_t> words;
  SharedArray<CacheLine> lines;
  std::array<std::uint64_t, 3>* out = nullptr;

  PERCH_DEVICE void operator()(perch::LaunchContext& ctx) const {
    const unsigned own = ctx.thread_rank();
    const auto rank = static_cast<std::uint8_t>(ctx.global_rank());
    ctx.shared(bytes)[own] = rank;
    ctx.shared(words)[own] = 100U * rank;
    ctx.shared(lines)[own].word = 10'000U * rank;
    ctx.sync_cluster();
    const unsigned next = (ctx.rank_in_cluster() + 1) % ctx.cluster_size();
    const unsigned other = ctx.block_size() - 1 - own;
    out[rank] = {ctx.cluster_shared(next, bytes)[other] + ctx.cluster_shared(next, words)[other] +
                     ctx.cluster_shared(next, lines)[other].word,
                 reinterpret_cast<std::uintptr_t>(ctx.shared(words).data()) % 128 +
                     reinterpret_cast<std::uintptr_t>(ctx.shared(lines).data()) % 64,
                 ctx.shared(words).size()};
    ctx.sync_cluster();
  }
};

constexpr unsigned threads = 33;

CASE_F(Arrays, SharedArraysAreAlignedAndApart, "ARR-5") {
  perch::DeviceBuffer<std::array<std::uint64_t, 3>> out(device, std::size_t{2} * threads);
  perch::SharedLayout layout;
  const UseSharedArrays kernel{layout.add<std::uint8_t>(threads), layout.add<std::uint32_t>(threads, 128),
                               layout.add<CacheLine>(threads), out.data()};
  const unsigned cluster = device.capabilities().clusters ? 2 : 1;
  stream.launch({2, threads, cluster, layout.bytes()}, kernel);
  const auto found = download(out, stream);
  for (unsigned rank = 0; rank < found.size(); ++rank) {
    const std::uint64_t writer = (rank / threads + cluster - 1) % 2 * threads + threads - 1 - rank % threads;
    ASSERT_EQ(found[rank], (std::array<std::uint64_t, 3>{10'101 * writer, 0, threads})) << rank;
  }
}

CASE(SharedArrays, ABadAlignmentOrCountIsRefused, "ARR-6") {
  perch::SharedLayout layout;
  for (const std::size_t alignment : {0U, 4U, 24U, 256U}) {
    EXPECT_TRUE(refuses(Status::InvalidArgument,
                        {"alignment is " + std::to_string(alignment), "from 8 to 128"},
                        [&] { return layout.add<double>(1, alignment); }));
  }
  EXPECT_TRUE(
      refuses(Status::InvalidArgument, {"count"}, [&] { return layout.add<double>(std::size_t{1} << 61U); }));
  EXPECT_EQ(layout.bytes(), 0U);
}

CASE(SharedArrays, OnePastTheBlocksMemoryIsAFault, "ARR-6") {
  in_own_process([] {
    perch::Stream stream{perch::Device()};
    perch::DeviceBuffer<std::array<std::uint64_t, 3>> out(perch::Device(), 1);
    perch::SharedLayout layout;
    const UseSharedArrays kernel{layout.add<std::uint8_t>(1), layout.add<std::uint32_t>(1),
                                 layout.add<CacheLine>(1), out.data()};
    EXPECT_TRUE(refuses(Status::DeviceLost, {}, [&] {
      stream.launch({.shared_mem = layout.bytes() - 1}, kernel);
      stream.synchronize();
    }));
  });
}

}  // namespace
}  // namespace conformance::arrays
