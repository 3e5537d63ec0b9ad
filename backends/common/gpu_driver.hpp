// Declares what the CUDA and HIP drivers share. gpu_driver.cpp implements errors, memory, streams, events and
// graphs once, over the vendor's api.hpp. Each vendor's driver.cpp implements the rest of core/driver.hpp.
#pragma once

#include <future>

#include "api.hpp"  // The build puts the vendor's folder on the include path.
#include "core/driver.hpp"
#include "core/support/error.hpp"
#include "core/support/noncopyable.hpp"

namespace perch::detail::driver {

using GraphNode = PERCH_GPU(GraphNode_t);

class Stream {
 public:
  int device = 0;
  NativeStream handle = nullptr;
  unsigned resident_launches = 0;  // Only AMD counts these. One stream's never overlap.
};

// ---- Defined by each vendor ----

// Says what `device_count` looks for, as in "AMD GPU with a driver".
[[nodiscard]] std::string wanted_gpu();
// Allocates with the current device. `for_peer` asks for device memory that another device's kernels write.
[[nodiscard]] Api::Result try_allocate(void*& memory, MemoryKind kind, std::size_t bytes, bool for_peer);
// These keep the application's last error, and leave none of their own.
[[nodiscard]] Api::Result try_allocate_async(void*& memory, std::size_t bytes, PERCH_GPU(MemPool_t) pool,
                                             Stream& stream);
void free_async(void* memory, Stream& stream) noexcept;
// Answers `has_peer_access`.
[[nodiscard]] bool shares_memory(int device, int peer);
// Lets the current device reach the peer's memory. It returns false if the device can have no more peers.
[[nodiscard]] bool try_enable_peer(int peer);
// Refuses a stream of another device or context, and returns AdoptedStream::multiprocessors. It is called
// with the application's current device, and the stream may be capturing.
[[nodiscard]] std::optional<std::uint32_t> inspect_stream(int device, NativeStream stream);
// Makes one kernel node follow another, as an overlapped launch does in a stream. Only a vendor with
// `Api::overlaps_launches` defines this.
[[nodiscard]] Api::Result add_overlapped_edge(PERCH_GPU(Graph_t) graph, GraphNode from, GraphNode to);
// Gives a graph's kernel node whatever its launch has beyond a plain launch.
void set_node_attributes(GraphNode node, const Launch& launch, std::string_view what);

// Makes a device current for the calling thread, and restores the previous one afterwards.
class DeviceGuard : Noncopyable {
 public:
  explicit DeviceGuard(int device) noexcept;
  ~DeviceGuard();

 private:
  Api::CurrentDevice previous_{};
  bool switched_ = false;
};

// ---- Shared ----

[[noreturn]] void throw_error(Api::Result error, std::string_view what);

// Takes the result of a runtime call that must not throw. If the runtime has recorded it as this thread's
// last error, this clears it, so that the application does not find it later. Not every result is recorded,
// and the last error may then be the application's.
inline void ignore(Api::Result result) noexcept {
  if (result != PERCH_GPU(Success) && PERCH_GPU(PeekAtLastError)() == result)
    static_cast<void>(PERCH_GPU(GetLastError)());
}

inline void check(Api::Result result, std::string_view what) {
  if (result == PERCH_GPU(Success)) [[likely]]
    return;
  ignore(result);
  throw_error(result, what);
}

// Runs `calls` without losing an error that the application has not read yet. A runtime call that fails
// replaces that error, and some that succeed reset it, as CUDA does while it loads a kernel. Nothing can put
// it back, but each thread has its own, so the calls go to another thread if there is one to lose.
template <class Calls>
auto keeping_last_error(const Calls& calls) {
  const Api::Result pending = PERCH_GPU(PeekAtLastError)();
  if (pending == PERCH_GPU(Success) || pending == PERCH_GPU(ErrorNotReady)) return calls();
  return std::async(std::launch::async | std::launch::deferred, std::cref(calls)).get();
}

// Swaps `mode` with the calling thread's capture mode. Each vendor's driver defines this.
void exchange_capture_modes(PERCH_GPU(StreamCaptureMode) & mode) noexcept;

// A DeviceGuard that also selects relaxed capture mode, for a call that would otherwise invalidate another
// thread's global-mode stream capture.
class RelaxedGuard {
 public:
  explicit RelaxedGuard(int device) noexcept : device_(device) { exchange_capture_modes(mode_); }
  ~RelaxedGuard() { exchange_capture_modes(mode_); }

 private:
  DeviceGuard device_;  // This member also makes the class uncopyable.
  PERCH_GPU(StreamCaptureMode) mode_ = PERCH_GPU(StreamCaptureModeRelaxed);
};

// Makes calls that are slow anyway, or that may fail in a correct program.
template <class Guard = RelaxedGuard, class Calls>
auto on_device(int device, const Calls& calls) {
  return keeping_last_error([&] {
    const Guard guard(device);
    return calls();
  });
}

// Makes calls that only enqueue, query or wait. Starting a thread would cost more than they do, so they stay
// on this one if the runtime keeps the last error through a call that succeeds.
template <class Guard = RelaxedGuard, class Calls>
auto quickly_on_device(int device, const Calls& calls) {
  if constexpr (Api::success_resets_last_error) {
    return on_device<Guard>(device, calls);
  } else {
    const Guard guard(device);
    return calls();
  }
}

// Whether this is the null stream or the legacy stream, either of which is the current device's.
inline bool is_default_stream(NativeStream stream) { return reinterpret_cast<std::uintptr_t>(stream) <= 1; }

inline Dim3 to_dim3(std::span<const int, 3> dim) {
  return {static_cast<unsigned>(dim[0]), static_cast<unsigned>(dim[1]), static_cast<unsigned>(dim[2])};
}

// Reads the fields that cudaDeviceProp and hipDeviceProp_t spell alike, and the current device's priorities.
template <class DeviceProp>
Properties properties_of(const DeviceProp& gpu) {
  Properties properties;
  properties.info.name = gpu.name;
  properties.info.memory_bytes = gpu.totalGlobalMem;
  properties.info.multiprocessors = static_cast<std::uint32_t>(gpu.multiProcessorCount);
  properties.info.warp_size = static_cast<std::uint32_t>(gpu.warpSize);
  properties.limits.max_grid_dim = to_dim3(gpu.maxGridSize);
  properties.limits.max_block_dim = to_dim3(gpu.maxThreadsDim);
  properties.limits.max_threads_per_block = static_cast<std::uint32_t>(gpu.maxThreadsPerBlock);
  check(PERCH_GPU(DeviceGetStreamPriorityRange)(&properties.lowest_priority, &properties.highest_priority),
        "reading the range of priorities");
  return properties;
}

// The launch has been validated, so each dimension fits.
inline dim3 from_dim3(Dim3 dim) {
  return {static_cast<unsigned>(dim.x), static_cast<unsigned>(dim.y), static_cast<unsigned>(dim.z)};
}

inline const void* address_of(const Entry& entry) { return reinterpret_cast<const void*>(entry.function); }

// Vendors take a kernel's arguments as pointers that are not const, and only read them.
inline void* parameter_of(const Launch& launch) {
  return const_cast<std::byte*>(launch.argument);  // NOLINT(cppcoreguidelines-pro-type-const-cast)
}

}  // namespace perch::detail::driver
