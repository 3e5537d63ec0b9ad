// The row spmv times a CSR product with the five-point matrix of a 1,024 by 1,024 mesh, on a grid that fills
// the device. Perch and the raw kernel run the same code.
#include <perch/perch.hpp>

#include "device_timer.cuh"
#include "harness.hpp"

namespace {

using namespace std::chrono_literals;

constexpr std::uint32_t side = 1024;
constexpr std::uint32_t rows = side * side;
constexpr unsigned threads = 256;
constexpr unsigned passes = 50;

struct Product {
  const std::uint32_t* starts;
  const std::uint32_t* columns;
  const double* values;
  const double* x;
  double* y;

  __device__ void run(std::uint32_t first, std::uint32_t stride) const {
    for (std::uint32_t row = first; row < rows; row += stride) {
      double sum = 0;
      for (std::uint32_t at = starts[row], end = starts[row + 1]; at < end; ++at)
        sum += values[at] * x[columns[at]];
      y[row] = sum;
    }
  }

  __device__ void operator()(perch::LaunchContext& ctx) const {
    run(static_cast<std::uint32_t>(ctx.global_idx().x), static_cast<std::uint32_t>(ctx.extent()));
  }
};

struct BoundedProduct : Product {
  PERCH_TRAITS(perch::MaxBlockSize{threads}, perch::MinBlocksPerMultiprocessor{8});
};

__global__ void __launch_bounds__(threads) raw_product(Product product) {
  product.run(blockIdx.x * blockDim.x + threadIdx.x, gridDim.x * blockDim.x);
}

// The entries are small integers, so the product is exact.
struct Problem {
  std::vector<std::uint32_t> starts{0}, columns;
  std::vector<double> values, x, y;

  Problem() {
    for (std::uint32_t row = 0; row < rows; ++row) x.push_back(row * row % 13);
    for (std::uint32_t row = 0; row < rows; ++row) {
      y.push_back(0);
      if (row >= side) add(row - side, -1);
      if (row % side > 0) add(row - 1, -1);
      add(row, 4);
      if (row % side + 1 < side) add(row + 1, -1);
      if (row + side < rows) add(row + side, -1);
      starts.push_back(static_cast<std::uint32_t>(columns.size()));
    }
  }

  void add(std::uint32_t column, double value) {
    columns.push_back(column);
    values.push_back(value);
    y.back() += value * x[column];
  }
};

template <class T>
perch::DeviceBuffer<T> upload(perch::Stream& stream, const std::vector<T>& values) {
  perch::DeviceBuffer<T> buffer(perch::Device(), values.size());
  stream.copy(values, buffer);
  return buffer;
}

bench::Figures spmv() {
  const perch::Device device;
  const Problem problem;
  perch::Stream stream(device);
  const auto starts = upload(stream, problem.starts);
  const auto columns = upload(stream, problem.columns);
  const auto values = upload(stream, problem.values);
  const auto x = upload(stream, problem.x);
  perch::DeviceBuffer<double> y(device, rows);
  perch::PinnedBuffer<double> found(device, rows);
  const Product product{starts.data(), columns.data(), values.data(), x.data(), y.data()};
  int each = 0;
  raw::check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, raw_product, threads, 0));
  const unsigned blocks = static_cast<unsigned>(each) * device.info().multiprocessors;

  const raw::DeviceTimer timer;
  const auto time = [&](bench::Samples& samples, const auto& launch) {
    stream.fill(y, 0.5);
    samples.push_back(timer.microseconds_of(stream.native(), [&] {
      for (unsigned pass = 0; pass < passes; ++pass) launch();
    }) / passes);
    stream.copy(y, found);
    stream.synchronize();
    bench::require(std::ranges::equal(found, problem.y), "the product is wrong");
  };
  bench::Samples without_traits;
  const auto perch = [&](bench::Samples& samples) {
    time(samples, [&] { stream.launch({perch::fill_device, threads}, BoundedProduct{product}); });
    time(without_traits, [&] { stream.launch({perch::fill_device, threads}, product); });
  };
  const auto baseline = [&](bench::Samples& samples) {
    time(samples, [&] { raw_product<<<blocks, threads, 0, stream.native()>>>(product); });
  };
  bench::Figures figures = bench::interleave(3s, perch, baseline).at(0.5);
  figures["without_traits"] = bench::quantile(without_traits, 0.5);
  return figures;
}

const bool registered = bench::add_row("spmv", "us", bench::at_most(1.02), spmv);

}  // namespace
