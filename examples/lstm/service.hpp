// Answers one time step at a time, from a kernel that keeps the weights and the hidden state on chip.
#pragma once

#include <array>
#include <perch/perch.hpp>

#include "cell.hpp"

namespace lstm {

// Every block handles each request, with a team for each of its units.
struct Step {
  using Accepts = perch::Messages<Input>;
  static constexpr auto scope = perch::Scope::Grid;
  // A request is all in its message.
  static constexpr auto ordering = perch::Ordering::MessageOnly;
  static constexpr unsigned most_units = units / 8;
  static constexpr unsigned max_block_size = most_units * team;

  const UnitWeights* weights = nullptr;  // In device memory, for all blocks.
  Board* boards = nullptr;  // For each layer: where blocks that are not one cluster share their outputs.
  OutputWeights output{};
  std::array<std::array<float, most_units>, 2> cells{};
  std::array<Hidden, 2> saved{};  // Between leases.
  unsigned steps = 0;

  PERCH_DEVICE float operator()(perch::Context<Step>& ctx, const Input& input);
  PERCH_DEVICE void on_enter(perch::GridContext& ctx);
  PERCH_DEVICE void on_leave(perch::GridContext& ctx);
};

class Service {
 public:
  // One cluster where the device has them, unless that is not wanted, and otherwise a cooperative grid.
  Service(const perch::Device& device, const Model& model, bool wants_cluster = true);

  // A `call` with an Input is one time step.
  [[nodiscard]] const perch::Kernel<Step>& kernel() const { return kernel_; }
  // False on a device that is too small, where the weights stay in device memory.
  [[nodiscard]] bool keeps_weights_on_chip() const;

 private:
  perch::DeviceBuffer<UnitWeights> weights_;
  perch::DeviceBuffer<Board> boards_;
  perch::Kernel<Step> kernel_;
};

}  // namespace lstm
