// The driver interface: the host half of what a backend implements. A backend defines these functions and the
// three classes, and holds no policy.
//
// Every function is thread-safe, leaves the calling thread's current device unchanged, and disturbs no stream
// capture. It throws Error unless it is noexcept, with Status::DeviceLost for a fault that kills the context.
// It leaves no error of its own in the vendor's per-thread last error. It keeps one of the application's,
// unless it throws for a call that only enqueues or waits.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <variant>

#include "perch/backend/native.hpp"
#include "perch/detail/abi/device_info.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/error.hpp"
#include "perch/memory.hpp"

namespace perch::detail::driver {

class Stream;
class Event;
class Graph;

struct Properties {
  DeviceInfo info;
  Capabilities capabilities;
  Limits limits;
  // These are stream priorities in the vendor's numbering, where a smaller number is more urgent.
  int lowest_priority = 0;
  int default_priority = 0;
  int highest_priority = 0;
  bool launches_block = false;        // A launch returns only once the kernel has ended.
  bool replays_launches = false;      // A profiler runs each launch several times. Launches then block too.
  bool shares_host_cores = false;     // Kernels run on the CPU; see core/support/tuning.hpp.
  bool overstates_occupancy = false;  // The device may accept a cooperative grid and start only part of it.
  // Each stream is bound to one of `max_resident_kernels` hardware queues, so a kernel that leaves makes room
  // only for the kernels of its own queue.
  bool shares_hardware_queues = false;
  // If this is false, destroying a stream waits for its work, and after that its events can only be
  // destroyed.
  bool events_outlive_streams = true;
  // If this is false, a cooperative grid may use multiprocessors that its stream does not have.
  bool confines_cooperative_grids = true;
  // Loops and reductions are faster as serial launches. This needs the backend's `has_serial_loops`.
  bool prefers_serial_loops = false;
};

[[nodiscard]] std::string_view name();
// Returns at least 1. If there is no device, it throws Status::NoDevice with the reason.
[[nodiscard]] int device_count();
[[nodiscard]] Properties open(int device);
// Whether the application has reset the device since `open`. A backend that cannot tell returns false.
[[nodiscard]] bool was_reset(int device) noexcept;

// The memory is aligned to 128 bytes, and has the same address on the host and the device. Releasing it may
// wait for every running kernel.
[[nodiscard]] std::byte* allocate(int device, MemoryKind kind, std::size_t bytes);
void release(int device, MemoryKind kind, std::byte* memory) noexcept;
// Frees the memory only if all the work submitted so far, by anyone, is known to have ended. It never waits.
[[nodiscard]] bool try_release(int device, MemoryKind kind, std::byte* memory) noexcept;
// Whether kernels on `device` can write the memory of `to_peer`, which is a different device, so that its
// running kernels see the stores.
[[nodiscard]] bool has_peer_access(int device, int to_peer);
// Allocates device memory that the running kernels of `device` and `writer` share. This may wait for every
// running kernel. It returns null if `writer` can have no more peers.
[[nodiscard]] std::byte* allocate_for_peer(int device, int writer, std::size_t bytes);

// A stream never synchronises implicitly with another. Creating one may wait for every resident kernel.
[[nodiscard]] Stream* create_stream(int device, int priority);
void destroy(Stream* stream) noexcept;

struct AdoptedStream {
  std::shared_ptr<Stream> stream;  // Dropping this does not touch the application's stream.
  // This is set if the stream's launches run on only this many of the device's multiprocessors.
  std::optional<std::uint32_t> multiprocessors{};
  bool is_default = false;  // This is the device's default stream, which the application cannot destroy.
};
// Wraps a stream of the application's, which may be capturing. It refuses one of another device or context.
[[nodiscard]] AdoptedStream adopt(int device, NativeStream native);
[[noreturn]] inline void refuse_foreign_stream() {
  throw Error(Status::InvalidArgument,
              "perch: the stream to borrow belongs to another device or context; pass the Device that it "
              "was created on, and create it in that device's primary context or in a green context");
}
// Returns a number that differs between streams that have the same handle one after the other. The stream is
// not being captured. Without `events_outlive_streams`, the number may be the same for all.
[[nodiscard]] std::uint64_t id_of(Stream& stream);
// Whether the application has destroyed an adopted stream, which is not the default stream. It is called
// only without `events_outlive_streams`, and may return false once another stream has the handle.
[[nodiscard]] bool is_destroyed(Stream& stream);
[[nodiscard]] NativeStream native(Stream& stream);
// If the application is capturing the stream, returns a number that no other capture in the process has.
[[nodiscard]] std::optional<std::uint64_t> capture_of(Stream& stream);
void copy(Stream& stream, std::span<const std::byte> from, std::byte* to);
void zero(Stream& stream, std::span<std::byte> device_memory);
[[nodiscard]] bool done(Stream& stream);
void synchronize(Stream& stream);

// These allocate and free device memory in the stream's order, from a pool that each device has, and never
// make one stream wait for another. The memory is aligned to 128 bytes. During a capture they become part of
// the application's graph, and only memory that was allocated in a capture can be freed. When a stream is
// synchronised, the pool shrinks to `retained_bytes`, which is the same in every call for a device. It gives
// up all its unused memory before any other allocation fails.
[[nodiscard]] std::byte* allocate_async(Stream& stream, std::size_t bytes, std::size_t retained_bytes);
void release_async(Stream& stream, std::byte* memory) noexcept;

// An event that is not timed is cheaper, and is never passed to `elapsed`.
[[nodiscard]] Event* create_event(int device, bool is_timed);
void destroy(Event* event) noexcept;
// This precedes every other use of the event. Recording it again does not change what an earlier `wait` waits
// for.
void record(Stream& stream, Event& event);
void wait(Stream& stream, Event& event);
[[nodiscard]] bool done(Event& event);
void synchronize(Event& event);
// Both events must be done.
[[nodiscard]] std::chrono::duration<double> elapsed(Event& start, Event& end);

// Loads a kernel, and allows it the most shared memory that a block can have. This may wait for every running
// kernel.
[[nodiscard]] EntryLimits load(int device, Entry& entry);
// Returns how many such blocks an idle multiprocessor holds.
[[nodiscard]] unsigned occupancy(int device, const Entry& entry, unsigned block_size,
                                 std::size_t shared_bytes);
// Returns how many such clusters the idle device holds. It is called only if the device has clusters, and
// before any launch that uses them.
[[nodiscard]] unsigned cluster_occupancy(int device, const Entry& entry, const LaunchConfig& config);

struct Launch {
  Entry* entry;
  LaunchConfig config;  // The config is valid, and its grid is not empty.
  const std::byte* argument;
  std::string_view name;
  bool resident = false;  // The blocks run until told to leave, so none can wait for another to end.
  bool cooperative = false;
  // Each block is one thread that never waits: it uses no barrier or warp operation, and does not spin.
  bool serial = false;
  // The kernel may start before the one ahead of it has ended, if the backend's `wait_for_previous_launch`
  // waits for that. It is not cooperative.
  bool overlapped = false;
};
void launch(Stream& stream, const Launch& launch);
// Whether this thread may try a launch although it may be in a stream's host callback, where vendors permit
// no calls. If so, the launch either works or throws, and leaves the thread's last error and context as they
// are.
[[nodiscard]] bool may_try_launch(int device) noexcept;

struct Copy {
  std::span<const std::byte> from;
  std::byte* to;
};
// Copies a box of rows, each of which is consecutive bytes. The box is not empty, and the two sides do not
// overlap.
struct StridedCopy {
  // Neither a row nor a slice starts more than this many bytes after the one before.
  static constexpr std::uint64_t max_pitch = 0x7fff'ffff;

  struct Pitch {
    std::uint64_t row_bytes;   // This is at least the box's width.
    std::uint64_t slice_rows;  // This is at least the box's height.
  };

  const std::byte* from = nullptr;
  std::byte* to = nullptr;
  Dim3 box;  // The bytes of a row, the rows of a slice, and the slices.
  Pitch from_pitch{}, to_pitch{};
};
void copy(Stream& stream, const StridedCopy& copy);

using Step = std::variant<Launch, Copy, StridedCopy>;

// Builds a graph of one or more steps, each of which waits for the one before. A launch is cooperative only
// if the device has `cooperative_capture`. Replays of a graph never overlap, and it is destroyed only after
// the last one has ended. It is replayed only on streams that have the whole device. Building it, and its
// first replay, may wait for every resident kernel.
[[nodiscard]] Graph* create_graph(int device, std::span<const Step> steps);
void replay(Stream& stream, Graph& graph);
void destroy(Graph* graph) noexcept;

// These tell a profiler, if one is listening, what this thread is doing. Ranges nest.
void begin_range(const char* name) noexcept;
void end_range() noexcept;

// Ends a block's current or next `backend::wait_on` for this word. It is called only if `shares_host_cores`.
void wake(std::uint64_t& wake_word) noexcept;

}  // namespace perch::detail::driver
