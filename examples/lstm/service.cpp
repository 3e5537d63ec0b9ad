// See service.hpp.
#include "service.hpp"

#include <span>

#include "board.hpp"

namespace lstm {
namespace {

// The start of a block's shared memory. Its units' weights follow.
struct Chip {
  // For each layer. Steps write the two in turn, as a quick warp writes one while a slow one reads the last.
  std::array<std::array<Hidden, 2>, 2> hidden;
  std::array<Board, 2> boards;
  // Each thread's part of the first layer's recurrent sum, for the next step.
  std::array<float, Step::max_block_size> head_starts;
};

PERCH_DEVICE Chip& chip_of(const perch::LaunchContext& ctx) { return ctx.shared<Chip>()[0]; }
PERCH_DEVICE std::span<UnitWeights> weights_on_chip(const perch::LaunchContext& ctx) {
  return ctx.shared<UnitWeights>(sizeof(Chip));
}
PERCH_DEVICE unsigned first_unit(const perch::LaunchContext& ctx) {
  return static_cast<unsigned>(ctx.block_rank()) * (ctx.block_size() / team);
}

// Gives every block each team's `value`, as its `hidden[layer][step % 2]`. Calls `meanwhile` while the
// values are on their way.
template <class Work>
PERCH_DEVICE void share(const perch::GridContext& ctx, Board* boards, unsigned layer, unsigned step,
                        float value, Work meanwhile) {
  const unsigned lane = ctx.thread_rank() % team;
  const unsigned unit = first_unit(ctx) + ctx.thread_rank() / team;
  const auto gather = [&](Board& board) {
    ctx.sync_warp();
    meanwhile();
    if (const unsigned at = ctx.thread_rank(); at < units)
      element(chip_of(ctx).hidden[layer][step % 2], at) = await(board, at, step);
  };
  if (ctx.cluster_size() > 1) {
    if (lane < ctx.cluster_size()) post(ctx.cluster_shared<Chip>(lane)[0].boards[layer], unit, step, value);
    gather(chip_of(ctx).boards[layer]);
  } else {
    if (lane == 0) post(boards[layer], unit, step, value);
    gather(boards[layer]);
  }
  ctx.sync_block();
}

PERCH_DEVICE float advance(const perch::GridContext& ctx, Step& state, const UnitWeights& own,
                           const Input& input) {
  const unsigned lane = ctx.thread_rank() % team;
  const unsigned unit = ctx.thread_rank() / team;
  const auto from = [&](float value, unsigned other) {
    return ctx.shuffle(value, ctx.lane() - lane + other);
  };
  auto& first = chip_of(ctx).hidden[0];
  auto& second = chip_of(ctx).hidden[1];
  const unsigned step = state.steps + 1;
  const unsigned next = step % 2;
  const unsigned last = 1 - next;

  const auto run_layer = [&](unsigned layer, float sum, auto meanwhile) {
    float cell = state.cells[layer][unit];
    const float value = activate(sum, own.biases[layer][lane / parts], cell, lane, from);
    share(ctx, state.boards, layer, step, value, meanwhile);
    if (lane == 0) state.cells[layer][unit] = cell;
  };
  // Each layer's recurrent sum is made while the other layer's outputs pass between blocks.
  float& first_sum = chip_of(ctx).head_starts[ctx.thread_rank()];
  float second_sum = 0;
  run_layer(0, first_sum + part_of_sum(own.input, reinterpret_cast<const Quad*>(&input), lane),
            [&] { second_sum = part_of_sum(own.second_recurrent, second[last].data(), lane); });
  run_layer(1, second_sum + part_of_sum(own.between, first[next].data(), lane),
            [&] { first_sum = part_of_sum(own.first_recurrent, first[next].data(), lane); });
  if (ctx.thread_rank() == 0) state.steps = step;
  return output_of(state.output, second[next], lane, from);
}

perch::LaunchOptions options_for(const perch::Device& device, bool wants_cluster) {
  const auto shape = [](unsigned blocks) {
    return perch::LaunchOptions::multi_block(blocks, std::size_t{team} * units / blocks)
        .with_shared_memory(sizeof(Chip));
  };
  for (const bool is_cluster : {wants_cluster, false}) {
    for (const unsigned blocks : {16U, 8U}) {
      const std::size_t bytes = sizeof(Chip) + units / blocks * sizeof(UnitWeights);
      const auto options = shape(blocks).with_shared_memory(bytes).with_cluster_size(is_cluster ? blocks : 1);
      constexpr std::size_t for_perch = 8192;
      if (options.cluster_size <= device.limits().max_cluster_size &&
          bytes + for_perch <= device.limits().max_shared_memory_per_block &&
          device.max_grid_size<Step>(options) >= blocks) {
        return options;
      }
    }
  }
  return shape(8);
}

perch::DeviceBuffer<UnitWeights> upload(const perch::Device& device,
                                        const std::vector<UnitWeights>& weights) {
  perch::DeviceBuffer<UnitWeights> buffer(device, weights.size());
  perch::Stream(device).copy(weights, buffer);
  return buffer;
}

}  // namespace

PERCH_DEVICE float Step::operator()(perch::Context<Step>& ctx, const Input& input) {
  const unsigned unit = ctx.thread_rank() / team;
  // Two calls, so that the first is compiled for shared memory.
  const std::span<UnitWeights> on_chip = weights_on_chip(ctx);
  return !on_chip.empty() ? advance(ctx, *this, on_chip[unit], input)
                          : advance(ctx, *this, weights[first_unit(ctx) + unit], input);
}

PERCH_DEVICE void Step::on_enter(perch::GridContext& ctx) {
  const std::span<Quad> to = ctx.shared<Quad>(sizeof(Chip));
  const auto* const from = reinterpret_cast<const Quad*>(weights + first_unit(ctx));
  for (std::size_t at = ctx.thread_rank(); at < to.size(); at += ctx.block_size()) to[at] = from[at];
  const UnitWeights& own = weights[first_unit(ctx) + ctx.thread_rank() / team];
  chip_of(ctx).head_starts[ctx.thread_rank()] =
      part_of_sum(own.first_recurrent, saved[0].data(), ctx.thread_rank() % team);
  if (const unsigned at = ctx.thread_rank(); at < units / 4) {
    for (unsigned layer = 0; layer < 2; ++layer) chip_of(ctx).hidden[layer][steps % 2][at] = saved[layer][at];
  }
  if (const unsigned at = ctx.thread_rank(); at < units) {
    for (unsigned layer = 0; layer < 2; ++layer) {
      post(chip_of(ctx).boards[layer], at, steps, 0);
      if (ctx.block_rank() == 0) post(boards[layer], at, steps, 0);
    }
  }
}

PERCH_DEVICE void Step::on_leave(perch::GridContext& ctx) {
  if (const unsigned at = ctx.thread_rank(); at < units / 4) {
    for (unsigned layer = 0; layer < 2; ++layer) saved[layer][at] = chip_of(ctx).hidden[layer][steps % 2][at];
  }
}

Service::Service(const perch::Device& device, const Model& model, bool wants_cluster)
    : weights_(upload(device, UnitWeights::of(model))),
      boards_(device, 2),
      kernel_(device.spawn("lstm", Step{weights_.data(), boards_.data(), OutputWeights::of(model)},
                           options_for(device, wants_cluster))) {}

bool Service::keeps_weights_on_chip() const { return kernel_.options().shared_memory_size > sizeof(Chip); }

}  // namespace lstm
