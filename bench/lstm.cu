// lstm: the time from a request to its answer in the lstm example, against one fused kernel in a graph.
#include <cooperative_groups.h>

#include <bit>
#include <cmath>
#include <perch/perch.hpp>
#include <vector>

#include "calls.hpp"
#include "examples/lstm/board.hpp"
#include "examples/lstm/service.hpp"
#include "raw.cuh"

namespace {

using namespace std::chrono_literals;
using lstm::Hidden;
using lstm::Quad;  // NOLINT(misc-unused-using-decls): only the device's pass sees its uses.
using lstm::team;
using lstm::units;

constexpr unsigned blocks = 16;
constexpr unsigned units_in_block = units / blocks;
constexpr std::uint32_t requests_in_a_turn = 1'100;

struct Memory {
  std::array<lstm::UnitWeights, units> weights;
  lstm::OutputWeights output;
  std::array<Hidden, 2> hidden;
  std::array<std::array<float, units>, 2> cells;
  std::uint32_t steps;
};

struct Mailbox {
  lstm::Input input;
  alignas(256) std::uint64_t answer;  // With the number of its step above it, so it needs no fence.
};

// One cluster, with the example's arithmetic. It reads its weights from L2 while the input crosses the bus.
__global__ void __launch_bounds__(units_in_block* team)
    fused_step([[maybe_unused]] Memory* memory, [[maybe_unused]] Mailbox* mailbox) {
#if __CUDA_ARCH__ >= 900
  namespace cg = cooperative_groups;
  __shared__ std::array<Quad, lstm::inputs / 4> input;
  __shared__ std::array<Hidden, 2> hidden;
  __shared__ std::array<lstm::Board, 2> boards;
  __shared__ lstm::OutputWeights output;
  const unsigned lane = threadIdx.x % team;
  const unsigned unit = blockIdx.x * units_in_block + threadIdx.x / team;
  const auto from = [](float value, unsigned other) {
    return __shfl_sync(~0U, value, static_cast<int>(other));
  };
  const lstm::UnitWeights& own = memory->weights[unit];

  // No block posts before all boards are clear. An ordinary arrival would flush far more than those.
  if (threadIdx.x < units) boards[0][threadIdx.x] = boards[1][threadIdx.x] = 0;
  asm volatile("fence.release.sync_restrict::shared::cta.cluster; barrier.cluster.arrive.relaxed;" ::
                   : "memory");

  Quad arriving{};
  if (threadIdx.x < team) arriving = reinterpret_cast<const Quad*>(&mailbox->input)[lane];
  const std::uint32_t step = memory->steps + 1;
  std::array<Quad, 4> of_input{};
  std::array<Quad, 3> between{};
  for (unsigned at = 0; at < of_input.size(); ++at) of_input[at] = own.input[at][lane];
  for (unsigned at = 0; at < between.size(); ++at) between[at] = own.between[at][lane];
  std::array cells{memory->cells[0][unit], memory->cells[1][unit]};
  const std::array biases{own.biases[0][lane / lstm::parts], own.biases[1][lane / lstm::parts]};
  const std::array recurrent{lstm::part_of_sum(own.first_recurrent, memory->hidden[0].data(), lane),
                             lstm::part_of_sum(own.second_recurrent, memory->hidden[1].data(), lane)};
  if (threadIdx.x <= units) output.row[threadIdx.x] = memory->output.row[threadIdx.x];
  if (threadIdx.x < team) input[lane] = arriving;
  __syncthreads();
  cg::cluster_group::barrier_wait();

  std::array<float, 2> results{};
  const auto run_layer = [&](unsigned layer, const auto& weights, const Quad* values) {
    float sum = recurrent[layer];
    for (unsigned at = 0; at < weights.size(); ++at)
      sum += lstm::dot(weights[at], values[at * lstm::parts + lane % lstm::parts]);
    results[layer] = lstm::activate(sum, biases[layer], cells[layer], lane, from);
    if (lane < blocks)
      lstm::post(*cg::cluster_group::map_shared_rank(&boards[layer], static_cast<int>(lane)), unit, step,
                 results[layer]);
    __syncwarp();
    if (threadIdx.x < units)
      element(hidden[layer], threadIdx.x) = lstm::await(boards[layer], threadIdx.x, step);
    __syncthreads();
  };
  run_layer(0, of_input, input.data());
  run_layer(1, between, hidden[0].data());

  const float answer = output_of(output, hidden[1], lane, from);
  if (unit == 0 && lane == 0) {
    cuda::atomic_ref<std::uint64_t, cuda::thread_scope_system>(mailbox->answer)
        .store(std::uint64_t{step} << 32U | __float_as_uint(answer), cuda::memory_order_relaxed);
  }
  // The state is overwritten once the answer has gone, and every block has read it.
  cg::cluster_group::sync();
  if (lane != 0) return;
  if (unit == 0) memory->steps = step;
  for (unsigned layer = 0; layer < 2; ++layer) {
    element(memory->hidden[layer], unit) = results[layer];
    memory->cells[layer][unit] = cells[layer];
  }
#endif
}

class Baseline {
 public:
  explicit Baseline(const lstm::Model& model) {
    const auto image = std::make_unique<Memory>();
    std::ranges::copy(lstm::UnitWeights::of(model), image->weights.begin());
    image->output = lstm::OutputWeights::of(model);
    raw::check(cudaMemcpy(memory_.data(), image.get(), sizeof(Memory), cudaMemcpyHostToDevice));
    raw::check(cudaDeviceSynchronize());
  }

  float call(const lstm::Input& input) {
    mailbox_[0].input = input;
    raw::check(cudaGraphLaunch(graph_.get(), stream_.get()));
    ++steps_;
    std::uint64_t word = 0;
    raw::await([&] { return (word = std::atomic_ref(mailbox_[0].answer).load()) >> 32U == steps_; });
    return std::bit_cast<float>(static_cast<std::uint32_t>(word));
  }

 private:
  void launch() {
    raw::check(cudaFuncSetAttribute(fused_step, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
    cudaLaunchAttribute cluster{.id = cudaLaunchAttributeClusterDimension, .pad = {}, .val = {}};
    cluster.val.clusterDim = {blocks, 1, 1};
    const cudaLaunchConfig_t config{blocks, units_in_block * team, 0, stream_.get(), &cluster, 1};
    raw::check(cudaLaunchKernelEx(&config, fused_step, memory_.data(), mailbox_.get()));
  }

  raw::Stream stream_ = raw::make_stream();
  perch::DeviceBuffer<Memory> memory_{perch::Device(), 1};
  raw::Mapped<Mailbox> mailbox_ = raw::make_mapped<Mailbox>(1);
  raw::Graph graph_ = raw::capture(stream_.get(), [this] { launch(); });
  std::uint32_t steps_ = 0;
};

// Both sides get the same requests, so one run on the CPU checks both.
bench::Figures lstm_step() {
  const lstm::Model model(1);
  Baseline baseline(model);
  const lstm::Service service(perch::Device(), model);
  lstm::Reference reference(model);
  std::mt19937 source(2);
  std::vector<lstm::Input> requests(requests_in_a_turn);
  std::vector<double> expected(requests_in_a_turn);

  const auto time = [&](bench::Samples& samples, auto& callee) {
    bench::time_calls<bench::Paced>(
        samples, requests_in_a_turn, [&](std::uint32_t call) { return requests[call - 1]; },
        [&](const lstm::Input& input) { return callee.call(input); },
        [&](std::uint32_t call, float answer) {
          return std::abs(answer - expected[call - 1]) <= lstm::tolerance;
        });
  };
  const bench::Comparison samples = bench::interleave(
      3s,
      [&](bench::Samples& into) {
        for (std::uint32_t at = 0; at < requests_in_a_turn; ++at)
          expected[at] = reference.step(requests[at] = lstm::Input::random(source));
        const bench::Turn turn(service.kernel());
        time(into, service.kernel());
      },
      [&](bench::Samples& into) { time(into, baseline); });
  return bench::with_percentiles(samples.at(0.5), samples);
}

const bool registered = bench::add_row("lstm", "us", bench::at_most(0.55), lstm_step);

}  // namespace
