// Generates the grid, and searches it on the host.
#include "grid.hpp"

#include <functional>
#include <queue>
#include <random>
#include <utility>

namespace sssp {

Grid::Grid(std::uint32_t vertices_a_side, std::uint32_t heaviest, std::uint32_t seed)
    : side(vertices_a_side), streets(std::size_t{side} * side) {
  std::mt19937 random(seed);
  const auto connect = [&](std::uint32_t vertex, std::uint32_t direction) {
    const auto weight = static_cast<std::uint16_t>(random() % 10 == 0 ? 0 : 1 + random() % heaviest);
    streets[vertex].weights[direction] = weight;
    streets[neighbour_of(vertex, direction, side)].weights[direction + 1] = weight;
  };
  for (std::uint32_t vertex = 0; vertex < streets.size(); ++vertex) {
    if (vertex % side > 0) connect(vertex, 0);
    if (vertex >= side) connect(vertex, 2);
  }
}

std::vector<std::uint32_t> Grid::dijkstra() const {
  using Visit = std::pair<std::uint64_t, std::uint32_t>;
  std::vector<std::uint32_t> distances(streets.size(), unreached);
  std::priority_queue<Visit, std::vector<Visit>, std::greater<>> queue;
  distances[centre()] = 0;
  for (queue.emplace(0, centre()); !queue.empty();) {
    const auto [distance, vertex] = queue.top();
    queue.pop();
    if (distance > distances[vertex]) continue;
    for (std::uint32_t direction = 0; direction < directions; ++direction) {
      const std::uint32_t weight = streets[vertex].weights[direction];
      const std::uint32_t next = neighbour_of(vertex, direction, side);
      if (weight == 0 || distance + weight >= distances[next]) continue;
      distances[next] = static_cast<std::uint32_t>(distance + weight);
      queue.emplace(distance + weight, next);
    }
  }
  return distances;
}

}  // namespace sssp
