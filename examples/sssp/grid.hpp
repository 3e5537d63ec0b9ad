// A road-like grid with seeded weights, and Dijkstra's algorithm on the host, which gives the right answer.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace sssp {

inline constexpr std::uint32_t unreached = ~0U;
inline constexpr std::uint32_t directions = 4;

// The weights of a vertex's streets to the west, east, north and south. A missing street has the weight 0.
struct alignas(8) Streets {
  std::array<std::uint16_t, directions> weights;
};

constexpr std::uint32_t neighbour_of(std::uint32_t vertex, std::uint32_t direction, std::uint32_t side) {
  const std::uint32_t step = direction < 2 ? 1 : side;
  return direction % 2 == 0 ? vertex - step : vertex + step;
}

struct Grid {
  // Within these limits a distance fits 32 bits.
  static constexpr std::uint32_t max_side = 8192;
  static constexpr std::uint32_t max_weight = 65'535;

  // A tenth of the streets are missing, and the others have weights from 1 to `heaviest`.
  Grid(std::uint32_t vertices_a_side, std::uint32_t heaviest, std::uint32_t seed);

  [[nodiscard]] std::uint32_t centre() const { return side / 2 * side + side / 2; }
  // Returns each vertex's distance from the centre.
  [[nodiscard]] std::vector<std::uint32_t> dijkstra() const;

  std::uint32_t side;
  std::vector<Streets> streets;
};

}  // namespace sssp
