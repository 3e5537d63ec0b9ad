// Enqueues a stream's work or records it in a graph, and finds the scratch memory for its launches.
#include "core/launch/stream_state.hpp"

#include "core/launch/graph.hpp"
#include "core/launch/validate.hpp"
#include "core/support/log.hpp"
#include "core/support/no_destructor.hpp"

namespace perch::detail {

std::shared_ptr<StreamState> StreamState::create(Runtime& runtime) {
  const DriverUse use;
  runtime.require_usable();
  auto state =
      make_fork_safe<StreamState>(runtime, runtime.make_stream(runtime.properties().default_priority));
  StreamRegistry::get().add_own(state->key(), state);
  return state;
}

std::shared_ptr<StreamState> StreamState::borrow(Runtime& runtime, NativeStream native) {
  const DriverUse use;
  runtime.require_usable();
  if (std::shared_ptr<StreamState> own = StreamRegistry::get().find_own({&runtime, native})) return own;
  return make_fork_safe<StreamState>(runtime, driver::adopt(runtime.ordinal(), native));
}

StreamState::StreamState(Runtime& runtime, std::shared_ptr<driver::Stream> own)
    : runtime_(runtime),
      stream_(std::move(own)),
      resources_(std::make_shared<StreamResources>()),
      is_identified_(true) {}

StreamState::StreamState(Runtime& runtime, driver::AdoptedStream borrowed)
    : runtime_(runtime),
      stream_(std::move(borrowed.stream)),
      is_borrowed_(true),
      can_be_destroyed_(!borrowed.is_default) {
  if (borrowed.multiprocessors && *borrowed.multiprocessors < runtime.properties().info.multiprocessors)
    multiprocessors_ = borrowed.multiprocessors;
}

StreamState::~StreamState() {
  if (!stream_ || is_borrowed_) return;
  finish();
  StreamRegistry::get().remove_own(key());
}

driver::Stream& StreamState::handle(std::string_view operation) const {
  if (!stream_) {
    raise(Status::InvalidState, operation,
          " was called on the stream that records a Graph, which takes only launches and copies");
  }
  return *stream_;
}

StreamResources& StreamState::resources() {
  if (is_identified_.load(std::memory_order::acquire)) return *resources_;
  const std::scoped_lock lock(identity_mutex_);
  if (!resources_) {
    // Asking for a stream's id would invalidate its capture.
    if (is_captured()) return StreamRegistry::get().latest(key());
    resources_ = StreamRegistry::get().identify(key(), driver::id_of(*stream_));
    is_identified_.store(true, std::memory_order::release);
  }
  return *resources_;
}

GraphImpl& StreamState::recording() const {
  if (recording_ == nullptr)
    raise(Status::InvalidState, "this Stream recorded a Graph, which is finished and takes no more work");
  return *recording_;
}

void StreamState::stop_recording() {
  const std::scoped_lock lock(capture_mutex_);
  recording_ = nullptr;
}

// ---- Multiprocessors ----

std::uint64_t StreamState::max_blocks(Entry& entry, const LaunchConfig& config) const {
  const std::uint64_t blocks = runtime_.max_blocks(entry, config);
  return multiprocessors_ ? blocks * *multiprocessors_ / runtime_.properties().info.multiprocessors : blocks;
}

std::uint64_t StreamState::resident_width(Entry& entry, const LaunchConfig& config) const {
  return width_within(entry.name, "grid_dim.x", config, max_blocks(entry, config), multiprocessors_);
}

std::uint64_t StreamState::cooperative_width(Entry& entry, const LaunchConfig& config) const {
  const bool is_confined = runtime_.properties().confines_cooperative_grids;
  if (multiprocessors_ && (!is_confined || config.cluster_dim != Dim3())) {
    Checker{entry.name}.refuse(Status::Unsupported, "it is cooperative and its stream has only ",
                               *multiprocessors_, " of the device's multiprocessors, but ",
                               is_confined ? "the driver cannot say how many clusters those hold"
                                           : "this device would run it on all of them",
                               "; use a stream that has the whole device");
  }
  return resident_width(entry, config);
}

// ---- Work ----

template <class Step>
bool StreamState::records(const Step& step) {
  if (stream_) return false;
  const std::scoped_lock lock(capture_mutex_);
  recording().add(step);
  return true;
}

void StreamState::enqueue(const driver::Launch& launch) {
  if (records(launch)) return;
  // A captured launch does not run yet, so it is not the kernel's first.
  if (runtime_.has_run(*launch.entry) || is_captured()) return driver::launch(*stream_, launch);
  // The driver may wait for an idle device during a first launch, so the resident kernels leave before it.
  const QuiesceGuard quiesce(runtime_.residency());
  driver::launch(*stream_, launch);
  runtime_.has_run(*launch.entry) = true;
}

void StreamState::enqueue(const driver::Copy& copy) {
  if (records(copy)) return;
  // A copy to or from pageable memory waits for the stream.
  const LeaseCapGuard waiting(runtime_.residency());
  driver::copy(*stream_, copy.from, copy.to);
}

void StreamState::enqueue(const driver::StridedCopy& copy) {
  if (records(copy)) return;
  const LeaseCapGuard waiting(runtime_.residency());
  driver::copy(*stream_, copy);
}

std::shared_ptr<Allocation> StreamState::allocate_in_graph(std::size_t bytes) {
  const std::scoped_lock lock(capture_mutex_);
  return recording().allocate(bytes);
}

void StreamState::drain() {
  driver::Stream& stream = handle("synchronize");
  if (resources().has_postponed() && !is_captured()) resources().free_postponed(stream);
  const LeaseCapGuard waiting(runtime_.residency());
  driver::synchronize(stream);
}

void StreamState::finish() noexcept {
  const CleanupGuard cleanup(runtime_);
  if (!cleanup) return;
  try {
    drain();
    check_errors();
  } catch (const Error& error) {
    // A lost device reports itself at its next use, but nothing else would report a launch that did not run.
    if (error.code() != Status::DeviceLost) report_line(error.what());
  }
}

// ---- Scratch memory ----

// Returns null outside a capture. A graph may run at the same time as the stream that it was captured from,
// so it cannot share that stream's LaunchScratch.
LaunchScratch* StreamState::capture_scratch() {
  const std::optional<std::uint64_t> capture = driver::capture_of(*stream_);
  if (!capture) return nullptr;
  if (capture_scratch_ == nullptr || *capture != capture_) {
    capture_ = *capture;
    capture_scratch_ = new LaunchScratch;
    leak(capture_scratch_);
  }
  return capture_scratch_;
}

LaunchErrorSlot* const* StreamState::error_slot() {
  const std::scoped_lock lock(capture_mutex_);
  if (!stream_) return recording().error_slot();
  SlabPool& slab_pool = runtime_.slab_pool();
  LaunchScratch* const captured = capture_scratch();
  if (captured == nullptr) return &resources().error_slot(slab_pool).self;
  if (!captured->has_error_slot()) resources().watch(captured->error_slot(slab_pool), is_identified_);
  return &captured->error_slot(slab_pool).self;
}

GridWorkspace* StreamState::workspace_of(std::size_t bytes) {
  const std::scoped_lock lock(capture_mutex_);
  LaunchScratch* const separate = stream_ ? capture_scratch() : &recording().scratch();
  return separate != nullptr ? separate->workspace_of(runtime_.slab_pool(), bytes)
                             : resources().workspace_of(runtime_.slab_pool(), bytes);
}

void StreamState::mark_launch() {
  if (needs_marks() && !is_captured()) resources().mark_use(runtime_, *stream_);
}

void StreamState::mark_replay() {
  if (needs_marks()) resources().mark_use(runtime_, *stream_);
}

std::shared_ptr<driver::Event> StreamState::event_after_replays() {
  return needs_marks() ? resources().last_use() : event_at_end();
}

std::shared_ptr<driver::Event> StreamState::event_at_end() {
  if (can_be_destroyed_ && driver::is_destroyed(*stream_)) return nullptr;
  if (is_captured()) {
    raise(Status::InvalidState,
          "the stream that last replayed this Graph is being captured, so no other can wait for that replay; "
          "replay it after the capture");
  }
  return record_event(runtime_, *stream_, false);
}

}  // namespace perch::detail
