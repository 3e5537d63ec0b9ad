// One unit's arithmetic, by a team of 32 lanes: eight for each gate, each of which takes every eighth Quad of
// that gate's row.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>
#include <perch/handler.hpp>
#include <vector>

#include "model.hpp"

namespace lstm {

inline constexpr unsigned team = 32;
inline constexpr unsigned parts = team / gates;

struct alignas(16) Quad {
  std::array<float, 4> values;
};

PERCH_DEVICE inline float dot(Quad left, Quad right) {
  const auto product = [&](unsigned at) { return left.values[at] * right.values[at]; };
  return (product(0) + product(1)) + (product(2) + product(3));
}

// A unit's outputs go to every team, which reads them as Quads.
using Hidden = std::array<Quad, units / 4>;
// The same on their way between blocks; see board.hpp.
using Board = std::array<std::uint64_t, units>;

PERCH_DEVICE inline float& element(Hidden& hidden, unsigned unit) {
  return hidden[unit / 4].values[unit % 4];
}

// One unit's weights in both layers, laid out so that neighbouring lanes read neighbouring Quads.
struct UnitWeights {
  template <unsigned Width>
  using Columns = std::array<std::array<Quad, team>, Width / 4 / parts>;

  Columns<inputs> input;
  Columns<units> first_recurrent, between, second_recurrent;
  std::array<std::array<float, gates>, 2> biases;

  [[nodiscard]] static std::vector<UnitWeights> of(const Model& model);
};

struct OutputWeights {
  std::array<float, units + 1> row;

  [[nodiscard]] static OutputWeights of(const Model& model);
};

// This lane's part of its gate's sum.
template <std::size_t Count>
PERCH_DEVICE float part_of_sum(const std::array<std::array<Quad, team>, Count>& columns, const Quad* values,
                               unsigned lane) {
  float sum = 0;
  for (unsigned column = 0; column < Count; ++column)
    sum += dot(columns[column][lane], values[column * parts + lane % parts]);
  return sum;
}

// In the rest, `from(value, lane)` is a shuffle within the team, and every lane gets the result.

// Advances the cell, and returns the unit's output.
template <class Shuffle>
PERCH_DEVICE float activate(float sum, float bias, float& cell, unsigned lane, Shuffle from) {
  // The hyperbolic tangent is a stretched sigmoid, so the four gates' lanes need not diverge.
  const auto squash = [](float x, float stretch) {
    return stretch / (1 + std::exp(-stretch * x)) + (1 - stretch);
  };
  for (unsigned other = 1; other < parts; other *= 2) sum += from(sum, lane ^ other);
  const float gate = squash(sum + bias, lane / parts == 2 ? 2 : 1);
  cell = from(gate, parts) * cell + from(gate, 0) * from(gate, 2 * parts);
  return from(gate, 3 * parts) * squash(cell, 2);
}

template <class Shuffle>
PERCH_DEVICE float output_of(const OutputWeights& weights, Hidden& hidden, unsigned lane, Shuffle from) {
  float sum = 0;
  for (unsigned first = 0; first < units; first += team)
    sum += weights.row[first + lane] * element(hidden, first + lane);
  for (unsigned other = 1; other < team; other *= 2) sum += from(sum, lane ^ other);
  return sum + weights.row[units];
}

}  // namespace lstm
