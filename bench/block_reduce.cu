// The row block_reduce times a sum of doubles in a block of 256, which every thread gets, against a tree of
// shuffles. It also reports both for a block of 1,024.
#include <perch/perch.hpp>

#include "device_timer.cuh"
#include "harness.hpp"

namespace {

using namespace std::chrono_literals;

constexpr unsigned sums = 10'000;

// Each sum needs the one before. With n threads the k-th is k * n * (n - 1) / 2, which is exact.
struct Sums {
  double* results;

  template <class Sum>
  __device__ void run(const Sum& sum) const {
    const double share = 1.0 / blockDim.x;
    const double own = threadIdx.x;
    double total = 0;
#pragma unroll 1
    for (unsigned each = 0; each < sums; ++each) total = sum(total * share + own);
    results[threadIdx.x] = total;
  }

  __device__ void operator()(perch::LaunchContext& ctx) const {
    run([&](double value) { return ctx.block_reduce(value, std::plus<>()); });
  }
};

template <unsigned Lanes>
__device__ double sum_of_lanes(double value) {
  for (int distance = Lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(~0U, value, distance);
  return value;
}

// Each warp adds up the warps' totals itself. The second barrier lets the next sum reuse the array.
template <unsigned Warps>
__global__ void __launch_bounds__(32 * Warps) shuffle_tree(Sums body) {
  __shared__ double totals[Warps];  // NOLINT(*-avoid-c-arrays)
  body.run([&](double value) {
    value = sum_of_lanes<32>(value);
    if (threadIdx.x % 32 == 0) totals[threadIdx.x / 32] = value;
    __syncthreads();
    value = sum_of_lanes<Warps>(totals[threadIdx.x % Warps]);
    __syncthreads();
    return value;
  });
}

template <unsigned Threads>
bench::Figures compare(std::chrono::seconds length) {
  perch::Stream stream{perch::Device()};
  const raw::Mapped<double> results = raw::make_mapped<double>(Threads);
  const Sums body{results.get()};
  const raw::DeviceTimer timer;
  const auto time = [&](bench::Samples& samples, const auto& launch) {
    std::fill_n(results.get(), Threads, 0);
    samples.push_back(1000 * timer.microseconds_of(stream.native(), launch) / sums);
    const double expected = 0.5 * sums * Threads * (Threads - 1);
    bench::require(std::count(results.get(), results.get() + Threads, expected) == Threads, "a sum is wrong");
  };
  const auto perch = [&](bench::Samples& samples) {
    time(samples, [&] { stream.launch({1, Threads}, body); });
  };
  const auto baseline = [&](bench::Samples& samples) {
    time(samples, [&] { shuffle_tree<Threads / 32><<<1, Threads, 0, stream.native()>>>(body); });
  };
  return bench::interleave(length, perch, baseline).at(0.5);
}

bench::Figures block_reduce() {
  bench::Figures figures = compare<256>(2s);
  for (const auto& [name, value] : compare<1024>(1s)) figures[name + "_1024"] = value;
  return figures;
}

const bool registered = bench::add_row("block_reduce", "ns", bench::at_most(1.1), block_reduce);

}  // namespace
