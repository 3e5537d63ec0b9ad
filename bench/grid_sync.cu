// The row grid_sync times the grid barrier, with one block of 256 on each multiprocessor, against cooperative
// groups.
#include <cooperative_groups.h>

#include <cstdint>
#include <perch/perch.hpp>
#include <vector>

#include "harness.hpp"
#include "raw.cuh"

namespace {

using namespace std::chrono_literals;

constexpr unsigned threads = 256;
constexpr std::uint32_t timed_barriers = 10'000;
constexpr std::uint32_t checked_laps = 8;

// The timed barriers have no work between them. Afterwards the blocks pass words around a ring, so a barrier
// that let one block run ahead would show.
struct Barriers {
  std::uint32_t* words;
  std::uint32_t* results;

  template <class Sync>
  __device__ void run(const Sync& sync) const {
    for (std::uint32_t barrier = 0; barrier < timed_barriers; ++barrier) sync();
    std::uint32_t carried = blockIdx.x;
    for (std::uint32_t lap = 0; lap < checked_laps; ++lap) {
      if (threadIdx.x == threads - 1) words[blockIdx.x] = carried;
      sync();
      carried = words[(blockIdx.x + 1) % gridDim.x];
      sync();
    }
    if (threadIdx.x == 0) results[blockIdx.x] = carried;
  }

  __device__ void operator()(perch::GridContext& ctx) const {
    run([&] { ctx.sync_grid(); });
  }
};

__global__ void barriers(Barriers body) {
  const cooperative_groups::grid_group grid = cooperative_groups::this_grid();
  body.run([&] { grid.sync(); });
}

bench::Figures grid_sync() {
  const perch::Device device;
  const unsigned blocks = device.info().multiprocessors;
  perch::DeviceBuffer<std::uint32_t> words(device, blocks);
  const raw::Mapped<std::uint32_t> results = raw::make_mapped<std::uint32_t>(blocks);
  std::vector<perch::Stream> streams;
  std::vector<raw::Stream> raw_streams;
  while (streams.size() < bench::locations) {
    streams.emplace_back(device);
    raw_streams.push_back(raw::make_stream());
  }
  Barriers body{words.data(), results.get()};

  // The launch itself is a thousandth of the measured time.
  const auto time = [&](bench::Samples& samples, const auto& launch_and_wait) {
    std::fill_n(results.get(), blocks, blocks);
    const bench::Clock::time_point start = bench::Clock::now();
    launch_and_wait();
    samples.push_back(bench::microseconds(bench::Clock::now() - start) / (timed_barriers + 2 * checked_laps));
    for (unsigned block = 0; block < blocks; ++block)
      bench::require(results[block] == (block + checked_laps) % blocks, "a block passed a barrier early");
  };
  const auto perch = [&](bench::Samples& samples) {
    perch::Stream& stream = streams[samples.size() % bench::locations];
    time(samples, [&] {
      stream.launch_cooperative({blocks, threads}, body);
      stream.synchronize();
    });
  };
  const auto baseline = [&](bench::Samples& samples) {
    const raw::Stream& raw_stream = raw_streams[samples.size() % bench::locations];
    time(samples, [&] {
      void* argument = &body;
      raw::check(cudaLaunchCooperativeKernel(barriers, blocks, threads, &argument, 0, raw_stream.get()));
      raw::check(cudaStreamSynchronize(raw_stream.get()));
    });
  };
  return bench::interleave(3s, perch, baseline).at(0.5);
}

const bool registered = bench::add_row("grid_sync", "us", bench::at_most(1.02), grid_sync);

}  // namespace
