// The row overlap times a layer in a graph of 128 dependent dense layers of 1,024, each of which may start
// early and load its weights, against raw programmatic dependent launch. Both sides run the same code.
#include <perch/perch.hpp>

#include "device_timer.cuh"
#include "harness.hpp"

namespace {

using namespace std::chrono_literals;

constexpr unsigned width = 1024;
constexpr unsigned layers = 128;
constexpr unsigned threads = 256;
constexpr unsigned warps = threads / 32;
constexpr unsigned blocks = width / warps;
constexpr unsigned replays = 10;

// A load has eight weights in bfloat16, and a warp has one row.
constexpr unsigned loads_per_row = width / 8;
constexpr unsigned loads_per_lane = loads_per_row / 32;
constexpr std::size_t loads_per_layer = std::size_t{width} * loads_per_row;

// Computes out = tanh(W in + 0.1).
struct Layer {
  PERCH_TRAITS(perch::MaxBlockSize{threads}, perch::MinBlocksPerMultiprocessor{6});
  const uint4* weights;
  const float* in;
  float* out;

  template <class Wait>
  __device__ void run(float4* staged, const Wait& allow_next_and_wait) const {
    const unsigned lane = threadIdx.x % 32;
    const unsigned row = blockIdx.x * warps + threadIdx.x / 32;
    std::array<uint4, loads_per_lane> own{};
    for (unsigned at = 0; at < loads_per_lane; ++at) {
      // This is volatile, so that the compiler keeps it above the wait.
      asm volatile(
          "ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
          : "=r"(own[at].x), "=r"(own[at].y), "=r"(own[at].z), "=r"(own[at].w)
          : "l"(weights + (std::size_t{row} * loads_per_row + static_cast<std::size_t>(at * 32) + lane)));
    }
    allow_next_and_wait();
    staged[threadIdx.x] = __ldcg(reinterpret_cast<const float4*>(in) + threadIdx.x);
    __syncthreads();
    float first = 0;
    float second = 0;
    for (unsigned at = 0; at < loads_per_lane; ++at) {
      first += dot(own[at].x, own[at].y, staged[at * 64 + lane]);
      second += dot(own[at].z, own[at].w, staged[at * 64 + 32 + lane]);
    }
    float sum = first + second;
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0U, sum, distance);
    if (lane == 0) out[row] = tanhf(sum + 0.1F);
  }

  // The fused operations are written out, so that every kernel rounds alike.
  __device__ static float dot(unsigned pair, unsigned next_pair, float4 x) {
    constexpr unsigned upper = 0xffff'0000;
    float sum = __fmul_rn(__uint_as_float(pair << 16U), x.x);
    sum = fmaf(__uint_as_float(pair & upper), x.y, sum);
    sum = fmaf(__uint_as_float(next_pair << 16U), x.z, sum);
    return fmaf(__uint_as_float(next_pair & upper), x.w, sum);
  }

  __device__ void operator()(perch::LaunchContext& ctx) const {
    run(ctx.shared<float4>().data(), [&] {
      ctx.allow_next_launch();
      ctx.wait_for_previous_launch();
    });
  }
};

__global__ void __launch_bounds__(threads) raw_layer(Layer layer) {
  __shared__ float4 staged[threads];  // NOLINT(*-avoid-c-arrays)
  layer.run(staged, [] {
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
    cudaGridDependencySynchronize();
#endif
  });
}

// The weights are spread evenly over a range that keeps the activations from dying out.
void randomise(perch::Stream& stream, std::uint16_t* weights, std::uint64_t count) {
  stream.parallel_for(count, [=] PERCH_DEVICE(std::uint64_t i) {
    std::uint64_t hash = (i + 1) * 0x9e37'79b9'7f4a'7c15U;
    hash = (hash ^ hash >> 31U) * 0xd6e8'feb8'6659'fd93U;
    const float weight = (static_cast<float>(hash >> 48U) / 32768 - 1) * 0.06F;
    weights[i] = static_cast<std::uint16_t>(__float_as_uint(weight) >> 16U);
  });
}

bench::Figures overlap() {
  const perch::Device device;
  perch::Stream stream(device);
  perch::DeviceBuffer<uint4> weights(device, layers * loads_per_layer);
  perch::DeviceBuffer<float> activations(device, std::size_t{2} * width);
  randomise(stream, reinterpret_cast<std::uint16_t*>(weights.data()), weights.size() * 8);
  const auto layer = [&](std::size_t at) {
    return Layer{weights.data() + at * loads_per_layer, activations.data() + at % 2 * width,
                 activations.data() + (at + 1) % 2 * width};
  };

  const perch::Graph graph(device, [&](perch::Stream& on) {
    for (unsigned at = 0; at < layers; ++at)
      on.launch_overlapped({.grid_dim = blocks, .block_dim = threads, .shared_mem = width * sizeof(float)},
                           layer(at));
  });
  const raw::Stream capturing = raw::make_stream();
  const auto capture = [&](bool overlaps) {
    cudaLaunchAttribute attribute{};
    attribute.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attribute.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config{blocks, threads, 0, capturing.get(), &attribute, overlaps ? 1U : 0U};
    return raw::capture(capturing.get(), [&] {
      for (unsigned at = 0; at < layers; ++at) raw::check(cudaLaunchKernelEx(&config, raw_layer, layer(at)));
    });
  };
  const raw::Graph in_order = capture(false);
  const raw::Graph overlapped = capture(true);

  // The graph that runs in order comes first, and gives the expected answer.
  std::vector<float> expected;
  const raw::DeviceTimer timer;
  const auto time = [&](bench::Samples& samples, const auto& replay) {
    stream.fill(activations, 0);
    samples.push_back(timer.microseconds_of(stream.native(), [&] {
      for (unsigned each = 0; each < replays; ++each) replay();
    }) / (replays * layers));
    std::vector<float> found(activations.size());
    stream.copy(activations, found);
    stream.synchronize();
    if (expected.empty()) expected = found;
    bench::require(found == expected && found[0] != found[1], "the activations are wrong");
  };
  bench::Samples ordered;
  while (ordered.size() < 5)
    time(ordered, [&] { raw::check(cudaGraphLaunch(in_order.get(), stream.native())); });
  const auto perch = [&](bench::Samples& samples) { time(samples, [&] { stream.replay(graph); }); };
  const auto baseline = [&](bench::Samples& samples) {
    time(samples, [&] { raw::check(cudaGraphLaunch(overlapped.get(), stream.native())); });
  };
  bench::Figures figures = bench::interleave(3s, perch, baseline).at(0.5);
  figures["in_order"] = bench::quantile(ordered, 0.5);
  return figures;
}

const bool registered = bench::add_row("overlap", "us", bench::at_most(1.03), overlap);

}  // namespace
