// perch-example-sssp: finds the shortest paths from the centre of a road-like grid, nearest vertex first.
#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <chrono>
#include <cstdint>

#include "../arguments.hpp"
#include "search.hpp"

int main(int argc, char** argv) try {
  CLI::App app(
      "Finds the shortest paths from the centre of a grid, and checks them against Dijkstra's algorithm.");
  std::uint32_t side = 0;
  std::uint32_t max_weight = 100;
  std::uint32_t seed = 1;
  app.add_option("--side", side, "Vertices along each side of the grid")
      ->transform(arguments::Count{1, sssp::Grid::max_side}.validator())
      ->required();
  app.add_option("--max-weight", max_weight, "The greatest weight of a street")
      ->transform(arguments::Count{1, sssp::Grid::max_weight}.validator())
      ->capture_default_str();
  app.add_option("--seed", seed, "Chooses the weights, and the streets that are missing")
      ->transform(arguments::Count().validator())
      ->capture_default_str();
  CLI11_PARSE(app, argc, argv);

  const sssp::Grid grid(side, max_weight, seed);
  const perch::Device device;
  const sssp::Search search(device, grid, sssp::Search::options_for(device, grid));
  const auto start = std::chrono::steady_clock::now();
  search.run();
  const std::chrono::duration<double, std::milli> time = std::chrono::steady_clock::now() - start;
  const std::vector<std::uint32_t> distances = search.distances();
  if (distances != grid.dijkstra())
    throw std::runtime_error("the distances are not those of Dijkstra's algorithm");
  fmt::print("reached {}\nitems {}\n", std::ssize(distances) - std::ranges::count(distances, sssp::unreached),
             search.items());
  fmt::print(stderr, "{:.2f} ms, with {:.0f} MiB of device memory\n", time.count(),
             static_cast<double>(search.device_bytes()) / (1U << 20U));
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
