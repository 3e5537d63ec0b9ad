// Implements the part of core/driver.hpp that is the same on CUDA and HIP: errors, memory, pools, peer
// access, streams, events, copies and graphs.
#include "backends/common/gpu_driver.hpp"

#include <algorithm>
#include <memory>
#include <mutex>

namespace perch::detail::driver {

class Event {
 public:
  int device = 0;
  PERCH_GPU(Event_t) handle = nullptr;
};

class Graph {
 public:
  int device = 0;
  PERCH_GPU(GraphExec_t) handle = nullptr;
};

namespace {

// A vendor for which these do not keep the promises of core/driver.hpp declares its own, as Api::Calls.
template <class Vendor>
struct CallsOf {
  static constexpr unsigned untimed_event_flags = PERCH_GPU(EventDisableTiming);
  static Api::Result query_event(PERCH_GPU(Event_t) event) { return PERCH_GPU(EventQuery)(event); }
  static Api::Result synchronize_event(PERCH_GPU(Event_t) event) {
    return PERCH_GPU(EventSynchronize)(event);
  }
};

template <class Vendor>
  requires requires { typename Vendor::Calls; }
struct CallsOf<Vendor> : Vendor::Calls {};
using VendorCalls = CallsOf<Api>;

using Pool = PERCH_GPU(MemPool_t);

// A device's pool is made when it is first needed, and is never destroyed.
constinit std::array<std::atomic<Pool>, max_devices> pools{};

// The device's default pool is the application's, so its settings are not for Perch to change.
Pool create_pool(int device, std::uint64_t retained_bytes) {
  PERCH_GPU(MemPoolProps) properties{};
  properties.allocType = PERCH_GPU(MemAllocationTypePinned);
  properties.location.type = PERCH_GPU(MemLocationTypeDevice);
  properties.location.id = device;
  Pool pool = nullptr;
  const Api::Result result = PERCH_GPU(MemPoolCreate)(&pool, &properties);
  if (result == PERCH_GPU(ErrorNotSupported)) {
    ignore(result);
    raise(Status::Unsupported,
          "this device's driver has no memory pools, which a StreamBuffer needs; use a DeviceBuffer");
  }
  check(result, "creating a memory pool");
  check(PERCH_GPU(MemPoolSetAttribute)(pool, PERCH_GPU(MemPoolAttrReleaseThreshold), &retained_bytes),
        "setting a pool's release threshold");
  int makes_streams_wait = 0;
  check(PERCH_GPU(MemPoolSetAttribute)(pool, PERCH_GPU(MemPoolReuseAllowInternalDependencies),
                                       &makes_streams_wait),
        "setting a pool's reuse policy");
  return pool;
}

Pool pool_of(int device, std::size_t retained_bytes) {
  static constinit std::mutex creating;
  std::atomic<Pool>& pool = pools[static_cast<std::size_t>(device)];
  if (pool.load() == nullptr) [[unlikely]] {
    const std::scoped_lock lock(creating);
    if (pool.load() == nullptr) pool = on_device(device, [&] { return create_pool(device, retained_bytes); });
  }
  return pool;
}

std::byte* allocate_or_throw(int device, MemoryKind kind, std::size_t bytes, bool for_peer) {
  return on_device(device, [&] {
    void* memory = nullptr;
    Api::Result result = try_allocate(memory, kind, bytes, for_peer);
    if (const Pool pool = pools[static_cast<std::size_t>(device)];
        result == Api::out_of_memory && pool != nullptr) {
      ignore(result);
      check(PERCH_GPU(MemPoolTrimTo)(pool, 0), "trimming a memory pool");
      result = try_allocate(memory, kind, bytes, for_peer);
    }
    check(result, concat("allocating ", bytes, " bytes of ",
                         kind == MemoryKind::Device ? "device" : "pinned host", " memory"));
    return static_cast<std::byte*>(memory);
  });
}

PERCH_GPU(Memcpy3DParms) parameters_of(const StridedCopy& copy) {
  PERCH_GPU(Memcpy3DParms) parameters{};
  // NOLINTNEXTLINE(*-pro-type-const-cast): the vendors have one type for both sides.
  parameters.srcPtr = {const_cast<std::byte*>(copy.from), copy.from_pitch.row_bytes, copy.box.x,
                       copy.from_pitch.slice_rows};
  parameters.dstPtr = {copy.to, copy.to_pitch.row_bytes, copy.box.x, copy.to_pitch.slice_rows};
  parameters.extent = {copy.box.x, copy.box.y, copy.box.z};
  parameters.kind = PERCH_GPU(MemcpyDefault);
  return parameters;
}

// Adds a step that waits for `last`, if there is one, and returns its node.
GraphNode add_node(PERCH_GPU(Graph_t) graph, GraphNode last, const Step& step) {
  GraphNode node = nullptr;
  const std::size_t count = last == nullptr ? 0 : 1;
  const GraphNode* const after = last == nullptr ? nullptr : &last;
  if (const auto* const copy = std::get_if<Copy>(&step)) {
    check(PERCH_GPU(GraphAddMemcpyNode1D)(&node, graph, after, count, copy->to, copy->from.data(),
                                          copy->from.size(), PERCH_GPU(MemcpyDefault)),
          "recording a copy");
    return node;
  }
  if (const auto* const copy = std::get_if<StridedCopy>(&step)) {
    const auto parameters = parameters_of(*copy);
    check(PERCH_GPU(GraphAddMemcpyNode)(&node, graph, after, count, &parameters), "recording a strided copy");
    return node;
  }
  const auto& launch = std::get<Launch>(step);
  const std::string what = concat("recording kernel '", launch.name, "'");
  void* parameter = parameter_of(launch);
  PERCH_GPU(KernelNodeParams) params{};
  params.func = const_cast<void*>(address_of(*launch.entry));  // NOLINT(*-pro-type-const-cast)
  params.gridDim = from_dim3(launch.config.grid_dim);
  params.blockDim = from_dim3(launch.config.block_dim);
  params.sharedMemBytes = static_cast<unsigned>(launch.config.shared_mem);
  params.kernelParams = &parameter;
  check(PERCH_GPU(GraphAddKernelNode)(&node, graph, after, count, &params), what);
  set_node_attributes(node, launch, what);
  return node;
}

bool is_ready(Api::Result result) {
  // HIP records "not ready" as the last error.
  result == PERCH_GPU(ErrorNotReady) ? ignore(result) : check(result, "a kernel or copy");
  return result == PERCH_GPU(Success);
}

}  // namespace

void throw_error(Api::Result error, std::string_view what) {
  const std::string failure = concat(what, " failed with ", PERCH_GPU(GetErrorName)(error), " (",
                                     PERCH_GPU(GetErrorString)(error), ")");
  if (error == Api::out_of_memory) raise(Status::OutOfMemory, failure);
  if (error == PERCH_GPU(ErrorCooperativeLaunchTooLarge)) raise(Status::DoesNotFit, failure);
  if (error == PERCH_GPU(ErrorStreamCaptureImplicit)) {
    raise(Status::InvalidState,
          "the default stream cannot be used while a stream that synchronises with it is being captured; "
          "borrow the stream that is being captured");
  }
  if (std::ranges::count(Api::fatal_errors, error) != 0)
    raise(Status::DeviceLost, failure, "; the device is lost to this process");
  const bool lacks_code = std::ranges::count(Api::missing_code_errors, error) != 0;
  raise(Status::DriverError, failure, lacks_code ? Api::missing_code_advice : "");
}

int device_count() {
  return keeping_last_error([] {
    int count = 0;
    const Api::Result result = PERCH_GPU(GetDeviceCount)(&count);
    ignore(result);
    if (result == PERCH_GPU(Success) && count != 0) return count;
    raise(Status::NoDevice, "no ", wanted_gpu(), " was found (", PERCH_GPU(GetErrorString)(result),
          "); the `kokkos` preset builds a backend that needs none");
  });
}

std::byte* allocate(int device, MemoryKind kind, std::size_t bytes) {
  return allocate_or_throw(device, kind, bytes, false);
}

void release(int device, MemoryKind kind, std::byte* memory) noexcept {
  on_device(device,
            [&] { ignore(kind == MemoryKind::Device ? PERCH_GPU(Free)(memory) : Api::free_host(memory)); });
}

// Every call that covers the application's streams either waits for them or invalidates their captures.
bool try_release(int /*device*/, MemoryKind /*kind*/, std::byte* /*memory*/) noexcept { return false; }

bool has_peer_access(int device, int to_peer) {
  return keeping_last_error([&] { return shares_memory(device, to_peer); });
}

std::byte* allocate_for_peer(int device, int writer, std::size_t bytes) {
  if (!on_device(writer, [&] { return try_enable_peer(device); })) return nullptr;
  return allocate_or_throw(device, MemoryKind::Device, bytes, true);
}

Stream* create_stream(int device, int priority) {
  auto stream = std::make_unique<Stream>(Stream{device});
  on_device(device, [&] {
    check(PERCH_GPU(StreamCreateWithPriority)(&stream->handle, PERCH_GPU(StreamNonBlocking), priority),
          "creating a stream");
  });
  return stream.release();
}

void destroy(Stream* stream) noexcept {
  const std::unique_ptr<Stream> owned(stream);
  on_device(owned->device, [&] { ignore(PERCH_GPU(StreamDestroy)(owned->handle)); });
}

AdoptedStream adopt(int device, NativeStream native) {
  // The per-thread handle names a different stream in each thread, but any thread may use a Stream.
  if (native == PERCH_GPU(StreamPerThread)) {
    raise(
        Status::InvalidArgument,
        "the per-thread default stream cannot be borrowed, as it is not one stream; create a stream instead");
  }
  return {std::make_shared<Stream>(Stream{device, native}), inspect_stream(device, native),
          is_default_stream(native)};
}

NativeStream native(Stream& stream) { return stream.handle; }

std::optional<std::uint64_t> capture_of(Stream& stream) {
  auto status = PERCH_GPU(StreamCaptureStatusNone);
  unsigned long long id = 0;
  quickly_on_device<DeviceGuard>(stream.device, [&] {
    check(PERCH_GPU(StreamGetCaptureInfo)(stream.handle, &status, &id),
          "asking whether a stream is being captured");
  });
  return status == PERCH_GPU(StreamCaptureStatusNone) ? std::nullopt : std::optional<std::uint64_t>(id);
}

void copy(Stream& stream, std::span<const std::byte> from, std::byte* to) {
  quickly_on_device(stream.device, [&] {
    check(PERCH_GPU(MemcpyAsync)(to, from.data(), from.size(), PERCH_GPU(MemcpyDefault), stream.handle),
          "a copy");
  });
}

// The runtime may use a kernel of its own for this, which it may have to load.
void copy(Stream& stream, const StridedCopy& copy) {
  const auto parameters = parameters_of(copy);
  on_device(stream.device,
            [&] { check(PERCH_GPU(Memcpy3DAsync)(&parameters, stream.handle), "a strided copy"); });
}

// A fill runs as one of the runtime's own kernels, which the runtime may have to load.
void zero(Stream& stream, std::span<std::byte> device_memory) {
  on_device(stream.device, [&] {
    check(PERCH_GPU(MemsetAsync)(device_memory.data(), 0, device_memory.size(), stream.handle),
          "zeroing a buffer");
  });
}

bool done(Stream& stream) {
  return quickly_on_device(stream.device, [&] { return is_ready(PERCH_GPU(StreamQuery)(stream.handle)); });
}

void synchronize(Stream& stream) {
  quickly_on_device(stream.device,
                    [&] { check(PERCH_GPU(StreamSynchronize)(stream.handle), "a kernel or copy"); });
}

std::byte* allocate_async(Stream& stream, std::size_t bytes, std::size_t retained_bytes) {
  void* memory = nullptr;
  Api::Result result = try_allocate_async(memory, bytes, pool_of(stream.device, retained_bytes), stream);
  // HIP 6.1 reports success when the pool cannot grow.
  if (result == PERCH_GPU(Success) && memory == nullptr) result = Api::out_of_memory;
  if (result != PERCH_GPU(Success))
    throw_error(result, concat("allocating ", bytes, " bytes of stream-ordered memory"));
  return static_cast<std::byte*>(memory);
}

void release_async(Stream& stream, std::byte* memory) noexcept { free_async(memory, stream); }

Event* create_event(int device, bool is_timed) {
  auto event = std::make_unique<Event>(Event{device});
  const unsigned flags = is_timed ? unsigned{PERCH_GPU(EventDefault)} : VendorCalls::untimed_event_flags;
  quickly_on_device(
      device, [&] { check(PERCH_GPU(EventCreateWithFlags)(&event->handle, flags), "creating an event"); });
  return event.release();
}

void destroy(Event* event) noexcept {
  const std::unique_ptr<Event> owned(event);
  quickly_on_device(owned->device, [&] { ignore(PERCH_GPU(EventDestroy)(owned->handle)); });
}

void record(Stream& stream, Event& event) {
  quickly_on_device<DeviceGuard>(stream.device, [&] {
    check(PERCH_GPU(EventRecord)(event.handle, stream.handle), "recording an event");
  });
}

void wait(Stream& stream, Event& event) {
  quickly_on_device(stream.device, [&] {
    check(PERCH_GPU(StreamWaitEvent)(stream.handle, event.handle, 0), "waiting for an event");
  });
}

bool done(Event& event) {
  return quickly_on_device(event.device, [&] { return is_ready(VendorCalls::query_event(event.handle)); });
}

void synchronize(Event& event) {
  quickly_on_device(event.device,
                    [&] { check(VendorCalls::synchronize_event(event.handle), "a kernel or copy"); });
}

std::chrono::duration<double> elapsed(Event& start, Event& end) {
  float milliseconds = 0;
  quickly_on_device(end.device, [&] {
    check(PERCH_GPU(EventElapsedTime)(&milliseconds, start.handle, end.handle), "timing two events");
  });
  return std::chrono::duration<double, std::milli>(milliseconds);
}

Graph* create_graph(int device, std::span<const Step> steps) {
  return on_device(device, [&] {
    PERCH_GPU(Graph_t) nodes = nullptr;
    check(PERCH_GPU(GraphCreate)(&nodes, 0), "creating a graph");
    const std::shared_ptr<void> owned(nodes, PERCH_GPU(GraphDestroy));
    GraphNode last = nullptr;
    bool may_be_overlapped = false;  // Only a kernel can be, and a cooperative one is left the whole device.
    for (const Step& step : steps) {
      const auto* const launch = std::get_if<Launch>(&step);
      const bool overlaps =
          Api::overlaps_launches && may_be_overlapped && launch != nullptr && launch->overlapped;
      const GraphNode node =
          add_node(nodes, overlaps ? nullptr : last, step);  // NOLINT(misc-misplaced-const)
      if constexpr (Api::overlaps_launches) {
        if (overlaps) check(add_overlapped_edge(nodes, last, node), "recording an overlapped launch");
      }
      last = node;
      may_be_overlapped = launch != nullptr && !launch->cooperative;
    }
    auto graph = std::make_unique<Graph>(Graph{device});
    check(PERCH_GPU(GraphInstantiateWithFlags)(&graph->handle, nodes, 0), "instantiating a graph");
    return graph.release();
  });
}

void replay(Stream& stream, Graph& graph) {
  quickly_on_device<DeviceGuard>(stream.device, [&] {
    check(PERCH_GPU(GraphLaunch)(graph.handle, stream.handle), "replaying a graph");
  });
}

void destroy(Graph* graph) noexcept {
  const std::unique_ptr<Graph> owned(graph);
  on_device(owned->device, [&] { ignore(PERCH_GPU(GraphExecDestroy)(owned->handle)); });
}

void wake(std::uint64_t& /*wake_word*/) noexcept {}

}  // namespace perch::detail::driver
