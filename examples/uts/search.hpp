// Counts a tree's nodes with a scheduled kernel. A work item is one child of a node.
#pragma once

#include <cstddef>
#include <memory>
#include <perch/perch.hpp>

#include "tree.hpp"

namespace uts {

class Search {
 public:
  // A block on each multiprocessor, with the settings that suit these trees.
  [[nodiscard]] static perch::LaunchOptions options_for(const perch::Device& device,
                                                        perch::SchedulingStrategy strategy);

  // The kernel is on the card from here.
  Search(const perch::Device& device, const Tree& tree, const perch::LaunchOptions& options);
  ~Search();

  // Returns when the last node has been visited.
  void run() const;
  // Ends the kernel.
  [[nodiscard]] Counts counts() const;
  [[nodiscard]] std::size_t device_bytes() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace uts
