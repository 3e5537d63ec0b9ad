// The state behind a Stream: where its launches and copies go, and which multiprocessors and scratch memory
// they have. The stream's events and buffers share it, as do the graphs that were last replayed on it. Each
// borrow of an application's stream has a state of its own, and those share one StreamResources.
#pragma once

#include "core/launch/stream_registry.hpp"

namespace perch::detail {

class StreamState {
 public:
  [[nodiscard]] static std::shared_ptr<StreamState> create(Runtime& runtime);
  [[nodiscard]] static std::shared_ptr<StreamState> borrow(Runtime& runtime, NativeStream native);

  StreamState(Runtime& runtime, std::shared_ptr<driver::Stream> own);
  StreamState(Runtime& runtime, driver::AdoptedStream borrowed);
  // Makes a stream whose work is recorded in a graph.
  StreamState(Runtime& runtime, GraphImpl& recording) : runtime_(runtime), recording_(&recording) {}
  ~StreamState();

  [[nodiscard]] Runtime& runtime() const { return runtime_; }
  // Throws an Error that names the operation if this stream records a graph.
  [[nodiscard]] driver::Stream& handle(std::string_view operation) const;
  [[nodiscard]] bool is_recording() const { return !stream_; }
  // Whether the application is capturing the stream.
  [[nodiscard]] bool is_captured() const { return stream_ && driver::capture_of(*stream_); }
  // The first call that finds a borrowed stream outside a capture learns which stream it is. Later calls do
  // not use the handle, so they may come after the application has destroyed it.
  [[nodiscard]] StreamResources& resources();
  [[nodiscard]] bool is_same_stream_as(StreamState& other) { return &resources() == &other.resources(); }

  // These size the grid of a loaded kernel for the stream's multiprocessors; see Runtime::max_blocks and
  // `width_within`.
  [[nodiscard]] bool has_whole_device() const { return !multiprocessors_; }
  [[nodiscard]] std::uint64_t max_blocks(Entry& entry, const LaunchConfig& config) const;
  [[nodiscard]] std::uint64_t resident_width(Entry& entry, const LaunchConfig& config) const;
  [[nodiscard]] std::uint64_t cooperative_width(Entry& entry, const LaunchConfig& config) const;

  void enqueue(const driver::Launch& launch);
  void enqueue(const driver::Copy& copy);
  void enqueue(const driver::StridedCopy& copy);
  [[nodiscard]] std::shared_ptr<Allocation> allocate_in_graph(std::size_t bytes);
  void stop_recording();

  // These return memory for the next launch.
  [[nodiscard]] LaunchErrorSlot* const* error_slot();
  [[nodiscard]] GridWorkspace* workspace_of(std::size_t bytes);
  // These follow each launch that uses that memory, and each replay. The application may destroy its stream
  // at any time, and Perch must still be able to tell when that work has ended.
  void mark_launch();
  void mark_replay();
  // These return an event that follows the stream's replays, or all of its work, or null if that is known to
  // have ended. Only the first may come after the application has destroyed the stream. They throw
  // Status::InvalidState if recording an event would disturb the application's capture.
  [[nodiscard]] std::shared_ptr<driver::Event> event_after_replays();
  [[nodiscard]] std::shared_ptr<driver::Event> event_at_end();

  // Waits for the stream's work, without checking for errors.
  void drain();
  // Throws, once, for a launch that did not run.
  void check_errors() { resources().check_errors(); }
  // Does both for a destructor, and prints what it would throw.
  void finish() noexcept;

 private:
  [[nodiscard]] StreamRegistry::Key key() const { return {&runtime_, driver::native(*stream_)}; }
  // Whether the stream's work can outlive its handle.
  [[nodiscard]] bool needs_marks() const {
    return can_be_destroyed_ && runtime_.properties().events_outlive_streams;
  }
  [[nodiscard]] LaunchScratch* capture_scratch();
  [[nodiscard]] GraphImpl& recording() const;
  // Adds a step to the graph and returns true, if this stream records one.
  template <class Step>
  [[nodiscard]] bool records(const Step& step);

  Runtime& runtime_;
  std::shared_ptr<driver::Stream> stream_;
  bool is_borrowed_ = false;
  bool can_be_destroyed_ = false;  // The application can destroy the stream while this state exists.
  std::optional<std::uint32_t> multiprocessors_;

  std::mutex identity_mutex_;  // Guards the setting of the next two.
  std::shared_ptr<StreamResources> resources_;
  std::atomic<bool> is_identified_ = false;

  std::mutex capture_mutex_;  // Guards the next three and the recording, even across driver calls.
  GraphImpl* recording_ = nullptr;
  std::uint64_t capture_ = 0;
  // This is never freed, because the application may replay its graph at any time.
  LaunchScratch* capture_scratch_ = nullptr;
};

}  // namespace perch::detail
