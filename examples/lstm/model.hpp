// Two LSTM layers and a linear output: their weights, and a run in double precision to check against.
#pragma once

#include <array>
#include <cstdint>
#include <random>
#include <vector>

namespace lstm {

inline constexpr unsigned inputs = 128;
inline constexpr unsigned units = 96;
inline constexpr unsigned gates = 4;  // Input, forget, candidate and output, in that order.

struct alignas(16) Input {
  std::array<float, inputs> values;

  [[nodiscard]] static Input random(std::mt19937& source);
};

struct Model {
  // A row for each gate of each unit: the weights of the layer's inputs, those of its own last output, and a
  // bias.
  using Layer = std::vector<std::vector<float>>;

  explicit Model(std::uint32_t seed);

  std::array<Layer, 2> layers;
  std::vector<float> output;  // A weight for each unit, and a bias.
};

class Reference {
 public:
  explicit Reference(const Model& model) : model_(model) {}

  [[nodiscard]] double step(const Input& input);

 private:
  const Model& model_;
  std::array<std::array<double, units>, 2> hidden_{};
  std::array<std::array<double, units>, 2> cells_{};
};

// Rounding to float leaves under a tenth of this.
inline constexpr double tolerance = 1e-5;

}  // namespace lstm
