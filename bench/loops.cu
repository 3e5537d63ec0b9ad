// The rows triad and dot measure the bandwidth of a loop and of a reduction over 2^25 doubles, against a raw
// kernel and against CUB.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_reduce.cuh>
#include <perch/perch.hpp>

#include "device_timer.cuh"
#include "harness.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t count = 1U << 25U;
constexpr unsigned threads = 256;
constexpr unsigned passes = 20;

// These are small integers, so every sum is exact in any order.
constexpr double b_at(std::uint64_t i) { return static_cast<double>(i % 7); }
constexpr double c_at(std::uint64_t i) { return static_cast<double>(i % 11); }

__global__ void initialise(double* b, double* c) {
  const std::uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  b[i] = b_at(i);
  c[i] = c_at(i);
}

// Both sides use the same arrays and the same stream.
struct Arrays {
  perch::Device device;
  perch::DeviceBuffer<double> b{device, count};
  perch::DeviceBuffer<double> c{device, count};
  perch::Stream stream{device};
  raw::DeviceTimer timer;

  Arrays() { initialise<<<count / threads, threads, 0, stream.native()>>>(b.data(), c.data()); }

  // Returns the GB/s of passes that each move this many arrays.
  template <class Pass>
  [[nodiscard]] double bandwidth_of(unsigned arrays, const Pass& pass) const {
    const double microseconds = timer.microseconds_of(stream.native(), [&] {
      for (unsigned each = 0; each < passes; ++each) pass(each);
    });
    return 1e-3 * passes * arrays * count * sizeof(double) / microseconds;
  }
};

__global__ void raw_triad(double* __restrict__ a, const double* __restrict__ b, const double* __restrict__ c,
                          double k) {
  const std::uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) a[i] = b[i] + k * c[i];
}

void perch_triad(perch::Stream& stream, double* a, const double* b, const double* c, double k) {
  stream.parallel_for(count, [=] PERCH_DEVICE(std::uint64_t i) { a[i] = b[i] + k * c[i]; });
}

__global__ void check_triad(const double* a, double k, std::uint32_t* is_wrong) {
  const std::uint32_t i = blockIdx.x * blockDim.x + threadIdx.x;
  if (a[i] != b_at(i) + k * c_at(i)) *is_wrong = 1;
}

bench::Figures triad() {
  Arrays in;
  perch::DeviceBuffer<double> a(in.device, count);
  const raw::Mapped<std::uint32_t> is_wrong = raw::make_mapped<std::uint32_t>(1);
  cudaStream_t native = in.stream.native();
  double k = 0;
  const auto time = [&](bench::Samples& samples, const auto& pass) {
    ++k;
    samples.push_back(in.bandwidth_of(3, pass));
    check_triad<<<count / threads, threads, 0, native>>>(a.data(), k, is_wrong.get());
    in.stream.synchronize();
    bench::require(is_wrong[0] == 0, "an element of the triad is wrong");
  };
  const auto perch = [&](bench::Samples& samples) {
    time(samples, [&](unsigned) { perch_triad(in.stream, a.data(), in.b.data(), in.c.data(), k); });
  };
  const auto baseline = [&](bench::Samples& samples) {
    time(samples, [&](unsigned) {
      raw_triad<<<count / threads, threads, 0, native>>>(a.data(), in.b.data(), in.c.data(), k);
    });
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

struct Product {
  const double* b;
  const double* c;

  __host__ __device__ double operator()(std::uint32_t i) const { return b[i] * c[i]; }
};

void perch_dot(perch::Stream& stream, const double* b, const double* c, double* result) {
  stream.parallel_reduce(count, result, 0, std::plus<>(),
                         [=] PERCH_DEVICE(std::uint64_t i) { return b[i] * c[i]; });
}

bench::Figures dot() {
  Arrays in;
  perch::DeviceBuffer<double> results(in.device, passes);
  double expected = 0;
  for (std::uint32_t i = 0; i < count; ++i) expected += b_at(i) * c_at(i);

  std::size_t bytes = 0;
  const auto cub_dot = [&](std::byte* storage, double* result) {
    raw::check(cub::DeviceReduce::TransformReduce(
        storage, bytes, thrust::counting_iterator<std::uint32_t>(0), result, count, cuda::std::plus<>(),
        Product{in.b.data(), in.c.data()}, 0.0, in.stream.native()));
  };
  cub_dot(nullptr, nullptr);
  perch::DeviceBuffer<std::byte> storage(in.device, bytes);

  const auto time = [&](bench::Samples& samples, const auto& pass) {
    std::array<double, passes> found{};
    in.stream.copy(found, results);
    samples.push_back(in.bandwidth_of(2, pass));
    in.stream.copy(results, found);
    in.stream.synchronize();
    bench::require(std::ranges::count(found, expected) == passes, "a dot product is wrong");
  };
  const auto perch = [&](bench::Samples& samples) {
    time(samples, [&](unsigned at) { perch_dot(in.stream, in.b.data(), in.c.data(), results.data() + at); });
  };
  const auto baseline = [&](bench::Samples& samples) {
    time(samples, [&](unsigned at) { cub_dot(storage.data(), results.data() + at); });
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

const bool registered = bench::add_row("triad", "GB/s", bench::at_least(0.98), triad) &&
                        bench::add_row("dot", "GB/s", bench::at_least(0.98), dot);

}  // namespace
