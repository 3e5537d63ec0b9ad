// Finds shortest paths with a scheduled kernel. A work item is a vertex whose distance has just fallen.
#pragma once

#include <cstddef>
#include <memory>
#include <perch/perch.hpp>

#include "grid.hpp"

namespace sssp {

class Search {
 public:
  // Returns options for one block per multiprocessor, with the settings that suit this grid.
  [[nodiscard]] static perch::LaunchOptions options_for(const perch::Device& device, const Grid& grid);

  // Copies the grid to the device, spawns the kernel, and waits until it is running.
  Search(const perch::Device& device, const Grid& grid, const perch::LaunchOptions& options);
  ~Search();

  // Returns when every distance from the centre is final. Call it once.
  void run() const;
  [[nodiscard]] std::vector<std::uint32_t> distances() const;
  [[nodiscard]] std::uint64_t items() const;
  // This counts the grid, the distances and the queues.
  [[nodiscard]] std::size_t device_bytes() const;

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace sssp
