// Implements core/driver.hpp for the CPU reference, apart from the ranges in host_space.cpp and `wake` in
// wake_word.cpp. Each stream is an OS thread. Every call waits for what it would wait for on a GPU, so a
// program that would hang there also hangs here.
#include "core/driver.hpp"

#include <unistd.h>

#include <cstring>
#include <future>
#include <limits>
#include <map>

#include "backends/kokkos/blocking_calls.hpp"
#include "backends/kokkos/host_space.hpp"
#include "backends/kokkos/kernel_launch.hpp"
#include "backends/kokkos/stream_table.hpp"
#include "backends/kokkos/streams.hpp"
#include "core/support/error.hpp"
#include "core/support/no_destructor.hpp"
#include "perch/detail/abi/limits.hpp"

namespace perch::detail::driver {

using reference::Machine;
using reference::StreamTable;
using reference::StreamThread;
namespace host_space = reference::host_space;
using Clock = std::chrono::steady_clock;
using Task = std::function<void(StreamThread&)>;

class Graph {
 public:
  std::vector<Task> tasks;
};

class Event {
 public:
  std::mutex mutex;  // One thread may record the event again while another waits for it.
  std::shared_future<Clock::time_point> reached;
  const Stream* stream = nullptr;
  std::uint64_t stream_id = 0;
};

namespace {

constinit thread_local bool is_in_callback = false;

struct AsyncBlock {
  std::shared_ptr<std::byte> memory;
  bool is_captured = false;
};

// Owns the stream-ordered memory that has not been freed. The tasks that allocate and free a block own it
// too, so it lasts until its stream has passed the free, or as long as the graph that captured it.
struct AsyncBlocks {
  std::mutex mutex;
  std::map<std::byte*, AsyncBlock> live;
};

StreamThread& thread_of(const Stream& stream) {
  if (stream.id == 0) raise(Status::DriverError, "a stream was used after it had been destroyed");
  return *stream.thread;
}

std::shared_future<Clock::time_point> completion_of(Event& event) {
  const std::scoped_lock lock(event.mutex);
  if (!Machine::get().profile.events_outlive_streams && event.stream->id != event.stream_id)
    raise(Status::DriverError, "an event was used after its stream had been destroyed");
  return event.reached;
}

std::size_t host_memory_bytes() {
  return static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

void submit(Stream& stream, Task task) {
  Machine::get().check();
  StreamThread& thread = thread_of(stream);
  if (Graph* const graph = stream.capture) {
    graph->tasks.push_back(std::move(task));
    return;
  }
  thread.worker.submit([&thread, task = std::move(task)] {
    try {
      if (!Machine::get().is_lost()) task(thread);
    } catch (const std::exception& error) {
      Machine::get().fault(concat("the reference backend failed: ", error.what()));
    }
  });
}

void refuse_while_captured(const Stream& stream) {
  if (stream.capture != nullptr)
    raise(Status::DriverError, "a stream cannot be queried or waited for while it is captured");
}

// Like a copy engine, this moves aligned words whole, so a kernel may poll one meanwhile.
void move_bytes(const Copy& copy) {
  const auto from = reinterpret_cast<std::uintptr_t>(copy.from.data());
  const auto to = reinterpret_cast<std::uintptr_t>(copy.to);
  const std::size_t bytes = copy.from.size();
  if ((from | to | bytes) % sizeof(std::uint64_t) != 0 || to - from < bytes) {
    std::memmove(copy.to, copy.from.data(), bytes);
    return;
  }
  const auto* const source = reinterpret_cast<const std::uint64_t*>(copy.from.data());
  auto* const target = reinterpret_cast<std::uint64_t*>(copy.to);
  for (std::size_t at = 0; at < bytes / sizeof(std::uint64_t); ++at)
    __atomic_store_n(&target[at], __atomic_load_n(&source[at], __ATOMIC_RELAXED), __ATOMIC_RELAXED);
}

Task task_for(int /*device*/, const Copy& copy) {
  return [copy](StreamThread&) { move_bytes(copy); };
}

Task task_for(int /*device*/, const StridedCopy& copy) {
  return [copy](StreamThread&) {
    for (std::uint64_t row = 0; row < copy.box.y * copy.box.z; ++row) {
      const auto offset = [&](StridedCopy::Pitch pitch) {
        return (row / copy.box.y * pitch.slice_rows + row % copy.box.y) * pitch.row_bytes;
      };
      move_bytes({{copy.from + offset(copy.from_pitch), copy.box.x}, copy.to + offset(copy.to_pitch)});
    }
  };
}

Task task_for(int device, const Launch& launch) {
  return [grid = reference::grid_of(device, launch)](StreamThread& thread) {
    reference::HardwareQueue* const queue =
        grid.cooperative ? Machine::get().cooperative_queue() : thread.queue;
    std::unique_lock<reference::HardwareQueue> exclusive;
    if (queue != nullptr) exclusive = std::unique_lock(*queue);
    reference::run_grid(grid, thread.block_threads);
  };
}

}  // namespace

std::string_view name() { return "kokkos"; }

int device_count() { return Machine::devices; }

Properties open(int /*device*/) {
  const reference::Profile& profile = Machine::get().profile;
  host_space::start([] { StreamTable::get().wait_for_ordinary(); });
  return {
      .info = {.name = concat("CPU reference on ", host_space::description()),
               .architecture = std::string(profile.name),
               .memory_bytes = host_memory_bytes(),
               .multiprocessors = Machine::multiprocessors,
               .warp_size = profile.warp_size,
               .ticks_per_second = 1'000'000'000},
      .capabilities = {.independent_lanes = profile.independent_lanes,
                       .host_atomics = true,
                       .cooperative_capture = !profile.has_cooperative_queue,
                       .unlimited_leases = !Machine::get().has_watchdog},
      .limits = {.max_grid_dim = {std::numeric_limits<std::int32_t>::max(), 65535, 65535},
                 .max_block_dim = {1024, 1024, 64},
                 .max_threads_per_dim = profile.max_threads_per_dim,
                 .max_threads_per_block = 1024,
                 .max_shared_memory_per_block = profile.shared_bytes,
                 .max_resident_kernels = profile.max_resident_kernels,
                 .max_cooperative_kernels = profile.has_cooperative_queue ? 1 : profile.max_resident_kernels,
                 .max_cluster_size = profile.max_cluster_size},
      .lowest_priority = Machine::lowest_priority,
      .highest_priority = Machine::highest_priority,
      .shares_host_cores = true,
      .overstates_occupancy = profile.has_cooperative_queue,
      .shares_hardware_queues = profile.hardware_queues != 0,
      .events_outlive_streams = profile.events_outlive_streams,
      .confines_cooperative_grids = !profile.has_cooperative_queue,
      // A shuffled schedule looks for bugs, so it runs loops with the blocks and threads that a GPU has.
      .prefers_serial_loops = !Machine::get().seed};
}

bool was_reset(int /*device*/) noexcept { return Machine::get().was_reset; }

std::byte* allocate(int /*device*/, MemoryKind kind, std::size_t bytes) {
  Machine::get().check();
  // The OS may promise more than it has, and then kill the process that zeroes it.
  if (bytes > host_memory_bytes())
    raise(Status::OutOfMemory, "allocating ", bytes, " bytes failed: this machine has ", host_memory_bytes());
  if (kind != MemoryKind::Device) reference::pin_host_memory(bytes);
  return host_space::allocate(bytes);
}

void release(int /*device*/, MemoryKind /*kind*/, std::byte* memory) noexcept {
  const reference::ReportedCall waiting({BlockingCall::Kind::Waits});
  StreamTable::get().wait_for([](const Entry* /*resident*/) { return true; });
  host_space::release(memory);
}

bool try_release(int /*device*/, MemoryKind /*kind*/, std::byte* memory) noexcept {
  if (!StreamTable::get().is_idle()) return false;
  host_space::release(memory);
  return true;
}

bool has_peer_access(int device, int to_peer) { return device / 2 == to_peer / 2; }

std::byte* allocate_for_peer(int device, int writer, std::size_t bytes) {
  if (!has_peer_access(device, writer))  // Peer access is symmetric here.
    raise(Status::DriverError, "device ", writer, " has no peer access to device ", device);
  constexpr int device_with_too_many_peers = 3;
  return writer == device_with_too_many_peers ? nullptr : allocate(device, MemoryKind::Device, bytes);
}

Stream* create_stream(int device, int priority) {
  Machine::get().check();
  StreamTable::get().wait_if_full(StreamTable::get().size());
  return StreamTable::get().add(device, Machine::get().assign_queue(priority));
}

void destroy(Stream* stream) noexcept {
  stream->thread->worker.wait();
  StreamTable::get().remove(stream);
}

AdoptedStream adopt(int device, NativeStream native) {
  if (native == nullptr)
    raise(Status::InvalidArgument, "the stream to borrow is null, but the reference has no default stream");
  static_cast<void>(thread_of(*native));
  if (native->device != device) refuse_foreign_stream();
  return {{native, [](Stream*) {}}, native->multiprocessors};
}

std::uint64_t id_of(Stream& stream) {
  refuse_while_captured(stream);
  return Machine::get().profile.events_outlive_streams ? stream.id.load() : 0;
}

bool is_destroyed(Stream& stream) { return stream.id == 0; }

NativeStream native(Stream& stream) { return &stream; }

std::optional<std::uint64_t> capture_of(Stream& stream) {
  static_cast<void>(thread_of(stream));
  return stream.capture == nullptr ? std::nullopt : std::optional(stream.capture_number);
}

void copy(Stream& stream, std::span<const std::byte> from, std::byte* to) {
  submit(stream, task_for(stream.device, Copy{from, to}));
}

void copy(Stream& stream, const StridedCopy& copy) { submit(stream, task_for(stream.device, copy)); }

void zero(Stream& stream, std::span<std::byte> device_memory) {
  submit(stream,
         [device_memory](StreamThread&) { std::memset(device_memory.data(), 0, device_memory.size()); });
}

bool done(Stream& stream) {
  refuse_while_captured(stream);
  const bool idle = thread_of(stream).worker.is_idle();
  Machine::get().check();
  return idle;
}

void synchronize(Stream& stream) {
  refuse_while_captured(stream);
  thread_of(stream).worker.wait();
  Machine::get().check();
}

std::byte* allocate_async(Stream& stream, std::size_t bytes, std::size_t /*retained_bytes*/) {
  const std::shared_ptr<std::byte> block(allocate(stream.device, MemoryKind::Device, bytes),
                                         host_space::release);
  // A pool's memory holds what its last user left, so a program must not find zeros here either.
  submit(stream, [block, bytes](StreamThread&) { std::memset(block.get(), 0xA5, bytes); });
  auto& blocks = no_destructor<AsyncBlocks>();
  const std::scoped_lock lock(blocks.mutex);
  blocks.live[block.get()] = {block, stream.capture != nullptr};
  return block.get();
}

void release_async(Stream& stream, std::byte* memory) noexcept {
  auto& blocks = no_destructor<AsyncBlocks>();
  std::unique_lock lock(blocks.mutex);
  AsyncBlock block = std::move(blocks.live.extract(memory).mapped());
  lock.unlock();
  if (stream.id == 0)
    Machine::get().fault("a stream-ordered buffer was freed after its stream had been destroyed");
  else if (stream.capture == nullptr)
    stream.thread->worker.submit([held = std::move(block)] {});
  else if (!block.is_captured)
    Machine::get().fault("a capture freed stream-ordered memory that no capture had allocated");
}

Event* create_event(int /*device*/, bool /*is_timed*/) { return std::make_unique<Event>().release(); }

void destroy(Event* event) noexcept { const std::unique_ptr<Event> owned(event); }

void record(Stream& stream, Event& event) {
  Machine::get().check();
  const auto reached = std::make_shared<std::promise<Clock::time_point>>();
  std::shared_future<Clock::time_point> future = reached->get_future();
  const std::scoped_lock lock(event.mutex);
  thread_of(stream).worker.submit([reached] { reached->set_value(Clock::now()); });
  event.reached = std::move(future);
  event.stream = &stream;
  event.stream_id = stream.id;
}

void wait(Stream& stream, Event& event) {
  submit(stream, [reached = completion_of(event)](StreamThread&) { reached.wait(); });
}

bool done(Event& event) {
  const bool reached = completion_of(event).wait_for(std::chrono::seconds(0)) == std::future_status::ready;
  Machine::get().check();
  return reached;
}

void synchronize(Event& event) {
  completion_of(event).wait();
  Machine::get().check();
}

std::chrono::duration<double> elapsed(Event& start, Event& end) {
  return completion_of(end).get() - completion_of(start).get();
}

EntryLimits load(int /*device*/, Entry& entry) {
  return {.max_threads = static_cast<std::uint16_t>(entry.max_block_size)};
}

unsigned occupancy(int /*device*/, const Entry& /*entry*/, unsigned block_size, std::size_t shared_bytes) {
  const reference::Profile& profile = Machine::get().profile;
  const unsigned by_threads =
      Machine::threads_per_multiprocessor / wire::round_up(block_size, profile.warp_size);
  const auto by_shared = static_cast<unsigned>(profile.shared_bytes / std::max<std::size_t>(shared_bytes, 1));
  return std::min({Machine::blocks_per_multiprocessor, by_threads, by_shared});
}

unsigned cluster_occupancy(int device, const Entry& entry, const LaunchConfig& config) {
  const unsigned each =
      occupancy(device, entry, static_cast<unsigned>(config.block_dim.volume()), config.shared_mem);
  return each * Machine::multiprocessors / static_cast<unsigned>(config.cluster_dim.volume());
}

void launch(Stream& stream, const Launch& launch) {
  if (is_in_callback) {
    constexpr auto misuse = "a kernel was launched in a stream's host callback";
    if (!Machine::get().profile.refuses_launches_in_callbacks) Machine::get().fault(misuse);
    raise(Status::DriverError, misuse);
  }
  reference::await_pinning();
  if (launch.resident)
    thread_of(stream).resident = launch.entry;
  else
    host_space::check();
  if (launch.cooperative && stream.multiprocessors) {
    const unsigned each =
        occupancy(stream.device, *launch.entry, static_cast<unsigned>(launch.config.block_dim.volume()),
                  launch.config.shared_mem);
    if (launch.config.grid_dim.volume() > std::uint64_t{each} * *stream.multiprocessors)
      raise(Status::DriverError, "a cooperative grid is too large for its stream's multiprocessors");
  }
  submit(stream, task_for(stream.device, launch));
}

bool may_try_launch(int /*device*/) noexcept { return Machine::get().profile.refuses_launches_in_callbacks; }

Graph* create_graph(int device, std::span<const Step> steps) {
  static constinit std::atomic<std::size_t> created = 0;
  Machine::get().check();
  StreamTable::get().wait_if_full(created++);
  auto graph = std::make_unique<Graph>();
  for (const Step& step : steps)
    graph->tasks.push_back(std::visit([&](const auto& each) { return task_for(device, each); }, step));
  return graph.release();
}

void replay(Stream& stream, Graph& graph) {
  host_space::check();
  if (stream.multiprocessors)
    raise(Status::DriverError, "a graph would run outside its stream's multiprocessors");
  submit(stream, [&graph](StreamThread& on) {
    for (const Task& task : graph.tasks) {
      if (!Machine::get().is_lost()) task(on);
    }
  });
}

void destroy(Graph* graph) noexcept { const std::unique_ptr<Graph> owned(graph); }

}  // namespace perch::detail::driver

namespace perch::detail::reference {

driver::Graph* capture(driver::Stream& stream, FunctionRef<void()> enqueue) {
  static constinit std::atomic<std::uint64_t> captures = 0;
  auto graph = std::make_unique<driver::Graph>();
  stream.capture_number = ++captures;
  stream.capture = graph.get();
  const std::unique_ptr<driver::Stream, void (*)(driver::Stream*)> end_capture(
      &stream, [](driver::Stream* captured) { captured->capture = nullptr; });
  enqueue();
  return graph.release();
}

void run_callback(driver::Stream& stream, FunctionRef<void()> callback) {
  driver::submit(stream, [callback](StreamThread&) {
    driver::is_in_callback = true;
    callback();
    driver::is_in_callback = false;
  });
  driver::synchronize(stream);
}

void confine(driver::Stream& stream, std::uint32_t multiprocessors) {
  stream.multiprocessors = multiprocessors;
}

void destroy_with_work(driver::Stream* stream) noexcept {
  Machine::get().profile.events_outlive_streams ? StreamTable::get().remove(stream) : driver::destroy(stream);
}

}  // namespace perch::detail::reference
