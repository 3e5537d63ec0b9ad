// The scratch memory that is shared by launches that run one after another: those of a stream, of a graph, or
// of an application's capture. Each part is allocated when it is first needed, and must outlast the launches.
#pragma once

#include "core/device/slab_pool.hpp"
#include "perch/detail/protocol/grid_workspace.hpp"
#include "perch/detail/protocol/launch_error.hpp"

namespace perch::detail {

class LaunchScratch {
 public:
  // Every launch leaves the workspace's counters at zero, so a used workspace needs no clearing.
  [[nodiscard]] GridWorkspace* workspace_of(SlabPool& slab_pool, std::size_t bytes) {
    if (bytes > workspace_bytes_) {
      workspaces_.push_back(slab_pool.acquire<GridWorkspace>(MemoryKind::Device, bytes));
      workspace_bytes_ = std::bit_ceil(bytes);
    }
    return workspaces_.back().get();
  }

  // A graph needs none, because it reports to the slot of whichever stream replays it.
  [[nodiscard]] bool has_error_slot() const { return error_slot_ != nullptr; }
  [[nodiscard]] LaunchErrorSlot& error_slot(SlabPool& slab_pool) {
    if (!error_slot_) {
      error_slot_ = slab_pool.acquire<LaunchErrorSlot>(MemoryKind::Coherent);
      *error_slot_ = {0, 0, {}, error_slot_.get()};
    }
    return *error_slot_;
  }

 private:
  std::shared_ptr<LaunchErrorSlot> error_slot_;
  std::vector<std::shared_ptr<GridWorkspace>> workspaces_;  // Earlier launches may use the smaller ones.
  std::size_t workspace_bytes_ = 0;
};

}  // namespace perch::detail
