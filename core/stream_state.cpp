// See stream_state.hpp.
#include "core/stream_state.hpp"

#include <iostream>
#include <map>
#include <optional>

#include "core/immortal.hpp"
#include "core/notices.hpp"
#include "core/raise.hpp"
#include "core/recording.hpp"

namespace perch::detail {
namespace {

struct StreamsByHandle {
  std::mutex mutex;
  std::map<std::pair<int, NativeStream>, std::weak_ptr<StreamState>> states;
};

}  // namespace

std::shared_ptr<StreamState> StreamState::create(Runtime& runtime) {
  auto state =
      std::make_shared<StreamState>(runtime, runtime.make_stream(runtime.properties().default_priority));
  auto& known = immortal<StreamsByHandle>();
  const std::scoped_lock lock(known.mutex);
  known.states[{runtime.index(), driver::native(*state->stream_)}] = state;
  return state;
}

std::shared_ptr<StreamState> StreamState::borrow(Runtime& runtime, NativeStream native) {
  auto& known = immortal<StreamsByHandle>();
  const std::scoped_lock lock(known.mutex);
  std::weak_ptr<StreamState>& entry = known.states[{runtime.index(), native}];
  if (std::shared_ptr<StreamState> state = entry.lock()) return state;
  const std::shared_ptr<driver::Stream> stream(driver::adopt(runtime.card(), native), [](driver::Stream*) {});
  const auto* const state = new std::shared_ptr(std::make_shared<StreamState>(runtime, stream));
  leave_to_the_os(state);
  entry = *state;
  return *state;
}

StreamState::~StreamState() {
  if (!stream_) return;
  // A borrower may have given it work since its owner waited.
  finish();
  auto& known = immortal<StreamsByHandle>();
  const std::scoped_lock lock(known.mutex);
  known.states.erase({runtime_.index(), driver::native(*stream_)});
}

driver::Stream& StreamState::handle(std::string_view operation) const {
  if (!stream_) {
    raise(Status::InvalidState, operation,
          " was called on the stream that records a Graph, which takes only launches and copies");
  }
  return *stream_;
}

Recording& StreamState::recording() const {
  if (recording_ == nullptr)
    raise(Status::InvalidState, "this Stream recorded a Graph, which is finished and takes no more work");
  return *recording_;
}

void StreamState::stop_recording() {
  const std::scoped_lock lock(lending_);
  recording_ = nullptr;
}

// ---- Work ----

void StreamState::give(const driver::Launch& launch) {
  if (!stream_) {
    const std::scoped_lock lock(lending_);
    recording().add(launch);
  } else if (runtime_.has_run(*launch.entry) || is_captured()) {
    driver::launch(*stream_, launch);
  } else {
    const StepOff emptied(runtime_.keeper());
    driver::launch(*stream_, launch);
    runtime_.has_run(*launch.entry) = true;
  }
}

void StreamState::give(const driver::Copy& copy) {
  if (!stream_) {
    const std::scoped_lock lock(lending_);
    recording().add(copy);
  } else {
    // A copy to or from pageable memory waits for the stream.
    const HostWait waiting(runtime_.keeper());
    driver::copy(*stream_, copy.from, copy.to);
  }
}

void StreamState::drain() const {
  driver::Stream& stream = handle("synchronize");
  const HostWait waiting(runtime_.keeper());
  driver::synchronize(stream);
}

// ---- Lending ----

// A graph may run beside the stream that it came from, so it cannot share that stream's Outfit.
Outfit& StreamState::outfit() {
  if (!stream_) return recording().outfit();
  const std::optional<std::uint64_t> capture = driver::capture_of(*stream_);
  if (!capture) return outfit_;
  if (captured_outfit_ == nullptr || *capture != capture_) {
    capture_ = *capture;
    captured_outfit_ = new Outfit;
    leave_to_the_os(captured_outfit_);
  }
  return *captured_outfit_;
}

Notice* const* StreamState::notice() {
  const std::scoped_lock lock(lending_);
  if (!stream_) return recording().notice();
  std::shared_ptr<Notice>& notice = outfit().notice;
  if (!notice) {
    auto lent = runtime_.depot().lend<Notice>(MemoryKind::Coherent);
    *lent = {0, 0, {}, lent.get()};
    const std::scoped_lock watching(watching_);
    notices_.push_back(lent.get());
    notice = std::move(lent);
  }
  return &notice->self;
}

Commons* StreamState::commons_for(std::uint64_t blocks) {
  const std::scoped_lock lock(lending_);
  return outfit().commons_for(runtime_.depot(), blocks);
}

// ---- Notices ----

void StreamState::check_notices() {
  const std::scoped_lock lock(watching_);
  std::optional<Error> all;
  for (Notice* const notice : notices_) {
    if (const std::optional<Error> error = take_news(*notice))
      all = all ? Error(all->code(), concat(all->what(), '\n', error->what())) : *error;
  }
  if (all) throw Error(*all);
}

void StreamState::finish() noexcept {
  if (Runtime::is_exiting()) return;
  try {
    drain();
    check_notices();
  } catch (const Error& error) {
    // A lost device reports itself at its next use, but nothing else would tell of a launch that did not run.
    if (error.code() != Status::DeviceLost) std::cerr << error.what() << '\n';
  }
}

}  // namespace perch::detail
