// The state behind a Graph. Perch records the steps itself and builds the vendor's graph from them, because a
// stream capture would make other threads' device synchronisation fail for as long as it lasted.
#pragma once

#include <deque>
#include <map>

#include "core/device/runtime.hpp"
#include "core/launch/scratch.hpp"

namespace perch::detail {

class GraphImpl {
 public:
  explicit GraphImpl(Runtime& runtime) : runtime_(runtime) {}
  ~GraphImpl();

  // ---- During recording ----

  [[nodiscard]] LaunchScratch& scratch() { return scratch_; }
  [[nodiscard]] LaunchErrorSlot* const* error_slot();
  // Returns memory for a stream-ordered buffer, which is the graph's again once the caller has dropped it.
  [[nodiscard]] std::shared_ptr<Allocation> allocate(std::size_t bytes);
  void add(driver::Launch launch);
  void add(const driver::Copy& copy) { steps_.emplace_back(copy); }
  void add(const driver::StridedCopy& copy) { steps_.emplace_back(copy); }
  void finish();

  // ---- After recording, from any thread ----

  void replay(const std::shared_ptr<StreamState>& stream);

 private:
  [[nodiscard]] std::optional<QuiesceGuard> quiesce_for_first_launches();
  void move_to(StreamState& stream);
  void enqueue_on(StreamState& stream);

  Runtime& runtime_;
  std::vector<driver::Step> steps_;
  std::deque<std::vector<std::byte>> arguments_;
  LaunchScratch scratch_;
  std::multimap<std::size_t, std::shared_ptr<Allocation>> buffers_;  // They are ordered by size.
  // This word of device memory points to the error slot of the stream that is replaying the graph.
  std::shared_ptr<LaunchErrorSlot*> error_slot_;
  driver::Graph* graph_ = nullptr;  // If this is null, a replay enqueues the steps one by one.

  std::mutex replay_mutex_;
  bool is_uploaded_ = false;
  std::vector<Entry*> unlaunched_;            // These kernels may not have run. A replay clears the list.
  std::shared_ptr<StreamState> last_stream_;  // All earlier replays precede the end of this stream.
};

}  // namespace perch::detail
