// Keeps the process's list of devices, and shuts them down at exit.
#include <unistd.h>

#include <charconv>
#include <cstdlib>
#include <future>

#include "core/device/runtime.hpp"
#include "core/support/log.hpp"
#include "core/support/modules.hpp"

namespace perch::detail {
namespace {

// All of these are trivially destructible, so they outlast every object that uses them.
constinit std::array<std::atomic<Runtime*>, max_devices> runtimes{};
constinit std::atomic<pid_t> listing_process = 0;  // This process started the vendor's runtime.

// How long exit waits for the driver, and for kernels whose output would be lost.
constexpr std::chrono::seconds exit_driver_timeout{1};
constexpr std::chrono::milliseconds exit_output_timeout{100};

// This uses a thread of its own, because the driver may be stuck.
void flush_all_output() try {
  std::packaged_task<void()> flush([deadline = Clock::now() + exit_output_timeout] {
    for (Runtime* const runtime : runtimes) {
      if (runtime != nullptr) runtime->flush_output(deadline);
    }
  });
  const std::future<void> flushed = flush.get_future();
  std::thread thread(std::move(flush));
  flushed.wait_for(exit_driver_timeout) == std::future_status::ready ? thread.join() : thread.detach();
} catch (const std::system_error& error) {
  report("what kernels have printed may be lost: ", error.what());
}

// The kernels end first, because the other threads may be waiting for them in the driver.
void shut_down() {
  if (is_forked_child) return;
  begin_exit();
  for (Runtime* const runtime : runtimes) {
    if (runtime != nullptr) runtime->residency().shut_down();
  }
  static_cast<void>(await_driver_users(exit_driver_timeout));
  flush_all_output();
}

// Covers a process that exits while another thread is still opening the first device.
void await_first_open() {
  if (is_process_ending()) return;
  begin_exit();
  static_cast<void>(await_driver_users(exit_driver_timeout));
}

std::vector<int> listed_ordinals() {
  const DriverUse use;
  [[maybe_unused]] static const int registered = std::atexit(await_first_open);
  const int count = std::min(driver::device_count(), max_devices);
  listing_process = getpid();
  const char* const list = std::getenv("PERCH_DEVICES");  // NOLINT(concurrency-mt-unsafe)
  std::vector<int> ordinals;
  if (list == nullptr || *list == 0) {
    for (int ordinal = 0; ordinal < count; ++ordinal) ordinals.push_back(ordinal);
    return ordinals;
  }
  std::istringstream items(std::string(list) + ',');
  for (std::string item; std::getline(items, item, ',');) {
    int ordinal = -1;
    const char* const end = item.data() + item.size();
    if (std::from_chars(item.data(), end, ordinal).ptr != end || ordinal < 0 || ordinal >= count ||
        std::ssize(ordinals) == max_devices) {
      raise(Status::InvalidArgument, "PERCH_DEVICES is '", list, "', but must be up to ", max_devices,
            " numbers from 0 to ", count - 1, ", with commas between them");
    }
    ordinals.push_back(ordinal);
  }
  return ordinals;
}

}  // namespace

std::span<const int> Runtime::ordinals() {
  static const std::vector<int>& all = *new std::vector(listed_ordinals());
  return all;
}

Runtime& Runtime::of(int index) {
  require_not_forked();
  const auto count = std::ssize(ordinals());
  if (index < 0 || index >= count)
    raise(Status::InvalidArgument, "the device index is ", index, ", but must be from 0 to ", count - 1);
  std::atomic<Runtime*>& slot = runtimes.at(static_cast<std::size_t>(index));
  if (Runtime* const runtime = slot.load()) return *runtime;
  const DriverUse use;
  keep_this_copy_loaded();
  watch_for_forks();
  const std::unique_lock lock = exclude_quiescing();
  try {
    if (slot.load() == nullptr) slot = new Runtime(index);
  } catch (const Error&) {
    // Counting the devices starts a vendor's runtime, which then fails in a child.
    if (listing_process != getpid()) throw_forked();
    throw;
  }
  // The handler is registered after the vendor's runtime has started, so it runs before that runtime unloads.
  [[maybe_unused]] static const int registered = std::atexit(shut_down);
  return *slot.load();
}

std::span<const std::atomic<Runtime*>> Runtime::opened() { return runtimes; }

UnloadNotice::~UnloadNotice() {
  if (is_process_ending()) return;
  entry_.is_unloading = true;
  for (Runtime* const runtime : runtimes) {
    if (runtime != nullptr) runtime->residency().prepare_for_unload(entry_);
  }
}

}  // namespace perch::detail
