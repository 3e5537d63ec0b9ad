// Checks that Perch includes none of CUDA's slow headers, that a file may include them after Perch, and that
// a kernel can use them, and inline PTX, beside Perch's own operations. CUB and Thrust work on Perch's
// streams and buffers, and Perch works with CUDA's 16-bit floats and tensor maps.
#include <gtest/gtest.h>

#include <perch/half.hpp>
#include <perch/perch.hpp>
#include <random>

#if defined(_COOPERATIVE_GROUPS_H_) || defined(CCCL_VERSION)
#error "Perch includes cooperative groups or libcu++, which slows the compilation of every file with a kernel"
#endif

#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <thrust/execution_policy.h>
#include <thrust/reverse.h>

#include <cub/block/block_radix_sort.cuh>
#include <cub/device/device_scan.cuh>
#include <cuda/atomic>

namespace {

// An odd number leaves the barrier's sense bit flipped for the next launch.
constexpr std::uint32_t rounds = 11;

// In each round every block adds one to the count, and then checks that all the others have.
struct CountRounds {
  std::uint32_t* count;
  std::uint32_t* mismatches;

  __device__ void operator()(perch::GridContext& ctx) const {
    const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
    const cuda::atomic_ref<std::uint32_t, cuda::thread_scope_device> counter(*count);
    if (ctx.global_rank() == 0) counter.store(0);
    grid.sync();
    for (std::uint32_t round = 1; round <= rounds; ++round) {
      if (ctx.thread_rank() == ctx.block_size() - 1) counter.fetch_add(1, cuda::memory_order_relaxed);
      ctx.sync_grid();
      if (counter.load(cuda::memory_order_relaxed) != round * ctx.grid_size())
        perch::AtomicRef(*mismatches).fetch_add(1);
      grid.sync();
    }
  }
};

TEST(Cuda, TheGridBarrierMixesWithCooperativeGroups) {
  const perch::Device device;
  perch::Stream stream(device);
  perch::CoherentBuffer<std::uint32_t> count(device, 1);
  perch::CoherentBuffer<std::uint32_t> mismatches(device, 1);
  // The later, smaller grids reuse the first one's barrier word.
  for (const std::uint32_t blocks : {device.info().multiprocessors, 3U, 2U}) {
    stream.launch_cooperative({blocks, 96}, CountRounds{count.data(), mismatches.data()});
    stream.synchronize();
    EXPECT_EQ(count[0], rounds * blocks);
    EXPECT_EQ(mismatches[0], 0U);
  }
}

constexpr unsigned threads = 128;

struct Sorter {
  using Accepts = perch::Messages<std::span<const std::uint32_t>, std::uint32_t>;
  using Sort = cub::BlockRadixSort<std::uint32_t, threads, 1>;

  __device__ std::span<std::uint32_t> operator()(perch::Context<Sorter>& ctx,
                                                 std::span<const std::uint32_t> in) const {
    std::uint32_t key[]{in[ctx.rank()]};  // NOLINT(*-avoid-c-arrays): CUB takes no other kind.
    Sort(ctx.shared<Sort::TempStorage>()[0]).Sort(key);
    const std::span<std::uint32_t> out = ctx.reply_buffer<std::uint32_t>().first(threads);
    out[ctx.rank()] = key[0];
    return out;
  }

  __device__ std::uint32_t operator()(perch::Context<Sorter>& /*ctx*/, std::uint32_t word) const {
    asm("brev.b32 %0, %0;" : "+r"(word));
    return word;
  }
};

TEST(Cuda, AHandlerUsesCubAndInlinePtx) {
  const auto kernel = perch::Device().spawn(
      "sorter", Sorter{},
      perch::LaunchOptions::single_block(threads).with_shared_memory(sizeof(Sorter::Sort::TempStorage)));
  std::mt19937 random(1);
  for (int call = 0; call < 1000; ++call) {
    std::vector<std::uint32_t> keys(threads);
    std::ranges::generate(keys, std::ref(random));
    const std::vector<std::uint32_t> sorted = kernel.call(keys);
    std::ranges::sort(keys);
    ASSERT_EQ(sorted, keys);
  }
  EXPECT_EQ(kernel.call(0x0000'0F01U), 0x80F0'0000U);
}

// nvcc adds a pointer to a lambda that the host can call too. Both of its compilers check that they see it.
void store_indices(perch::Stream& stream, std::uint64_t count, std::uint32_t* out) {
  const auto store = [=] PERCH_HOST_DEVICE(std::uint64_t i) { out[i] = static_cast<std::uint32_t>(i); };
#ifdef __NVCC__
  static_assert(sizeof store == 2 * sizeof(void*));
#endif
  stream.parallel_for(count, store);
}

TEST(Cuda, CubAndThrustWorkOnPerchsStreamsAndBuffers) {
  const perch::Device device;
  perch::Stream stream(device);
  constexpr int count = 5;
  perch::DeviceBuffer<std::uint32_t> values(device, count);
  store_indices(stream, count, values.data());

  std::size_t bytes = 0;
  ASSERT_EQ(cub::DeviceScan::InclusiveSum(nullptr, bytes, values.data(), values.data(), count), cudaSuccess);
  perch::StreamBuffer<std::byte> storage(stream, bytes);
  ASSERT_EQ(cub::DeviceScan::InclusiveSum(storage.data(), bytes, values.data(), values.data(), count,
                                          stream.native()),
            cudaSuccess);
  thrust::reverse(thrust::cuda::par_nosync.on(stream.native()), values.data(), values.data() + count);

  std::vector<std::uint32_t> found(count);
  stream.copy(values, found);
  stream.synchronize();
  EXPECT_EQ(found, (std::vector<std::uint32_t>{10, 6, 3, 1, 0}));
}

void square(perch::Stream& stream, __half2* pair, perch::Half* half, perch::BFloat16* bfloat) {
  stream.parallel_for(1, [=] PERCH_DEVICE(std::uint64_t) {
    *pair = __hmul2(*pair, *pair);
    *half = perch::Half(__hmul(half->native(), half->native()));
    *bfloat = perch::BFloat16(__float2bfloat16(*bfloat * __bfloat162float(bfloat->native())));
  });
}

TEST(Cuda, SixteenBitFloatsConvertToCudasOwn) {
  const perch::Device device;
  perch::Stream stream(device);
  perch::CoherentBuffer<__half2> pair(device, 1);
  perch::CoherentBuffer<perch::Half> half(device, 1);
  perch::CoherentBuffer<perch::BFloat16> bfloat(device, 1);
  stream.fill(pair, __half2(perch::Half(2).native(), perch::Half(3).native()));
  half[0] = perch::Half(1.5F);
  bfloat[0] = perch::BFloat16(-5);
  square(stream, pair.data(), half.data(), bfloat.data());
  stream.synchronize();
  EXPECT_EQ(__high2float(pair[0]), 9.0F);
  EXPECT_EQ(static_cast<float>(half[0]), 2.25F);
  EXPECT_EQ(static_cast<float>(bfloat[0]), 25.0F);
}

// A tensor copy takes the map's address, which must be aligned and must not be that of a local copy.
struct InspectMap {
  std::uint64_t* out;
  CUtensorMap map;

  __device__ void operator()(perch::LaunchContext& /*ctx*/) const {
    out[0] = map.opaque[15];
    out[1] = __isLocal(&map);
    out[2] = reinterpret_cast<std::uintptr_t>(&map) % 64;
  }
};

TEST(Cuda, AKernelHoldsATensorMap) {
  const perch::Device device;
  perch::Stream stream(device);
  perch::CoherentBuffer<std::uint64_t> out(device, 3);
  InspectMap kernel{out.data(), {}};
  kernel.map.opaque[15] = 42;
  stream.launch({}, kernel);
  stream.synchronize();
  EXPECT_EQ(std::vector(out.begin(), out.end()), (std::vector<std::uint64_t>{42, 0, 0}));
}

}  // namespace
