// Implements the CUDA-specific part of core/driver.hpp: contexts, device properties, allocation, and loading
// and launching kernels.
#include "backends/common/gpu_driver.hpp"
#include "backends/cuda/nvidia_peers.hpp"
#include "backends/cuda/nvidia_properties.hpp"
#include "backends/cuda/nvidia_streams.hpp"

namespace perch::detail::driver {
namespace {

// open_context sets these before any other use of the device.
std::array<CUcontext, max_devices> contexts{};
std::array<unsigned long long, max_devices> context_ids{};
decltype(&cuCtxGetId) get_context_id = nullptr;
decltype(&cuCtxGetCurrent) get_current = nullptr;
decltype(&cuCtxSetCurrent) set_current = nullptr;
decltype(&cuMemAllocFromPoolAsync) allocate_from_pool = nullptr;
decltype(&cuMemFreeAsync) free_to_pool = nullptr;
decltype(&cuThreadExchangeStreamCaptureMode) exchange_capture_mode = nullptr;
decltype(&cuLaunchKernel) launch_kernel = nullptr;

// Starts the device's primary context, which is the one that the application's own runtime calls use.
void open_context(int device) {
  if (launch_kernel == nullptr) {
    get_context_id = look_up<decltype(cuCtxGetId)>("cuCtxGetId");
    get_current = look_up<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
    set_current = look_up<decltype(cuCtxSetCurrent)>("cuCtxSetCurrent");
    allocate_from_pool = look_up<decltype(cuMemAllocFromPoolAsync)>("cuMemAllocFromPoolAsync");
    free_to_pool = look_up<decltype(cuMemFreeAsync)>("cuMemFreeAsync");
    exchange_capture_mode =
        look_up<decltype(cuThreadExchangeStreamCaptureMode)>("cuThreadExchangeStreamCaptureMode");
    launch_kernel = look_up<decltype(cuLaunchKernel)>("cuLaunchKernel");
  }
  CUcontext previous = nullptr;
  get_current(&previous);
  check(cudaSetDevice(device), "opening the device");
  const auto at = static_cast<std::size_t>(device);
  get_current(&contexts.at(at));
  get_context_id(contexts.at(at), &context_ids.at(at));
  set_current(previous);
}

// Every GPU with clusters allows this many blocks in one. A kernel must opt in to more.
constexpr std::uint32_t portable_cluster_size = 8;

// Holds a launch's configuration together with the attributes that it points to, which are those of a cluster
// launch, a cooperative launch and an overlapped launch.
class ExtendedConfig : public cudaLaunchConfig_t, Noncopyable {
 public:
  ExtendedConfig(const LaunchConfig& config, bool cooperative, cudaStream_t on)
      : cudaLaunchConfig_t{
            from_dim3(config.grid_dim), from_dim3(config.block_dim), config.shared_mem, on, nullptr, 0} {
    attrs = attributes_.data();
    const dim3 cluster = from_dim3(config.cluster_dim);
    if (config.cluster_dim != Dim3())
      add(cudaLaunchAttributeClusterDimension).clusterDim = {cluster.x, cluster.y, cluster.z};
    if (cooperative) add(cudaLaunchAttributeCooperative).cooperative = 1;
  }

  // A graph has an edge for this instead.
  void allow_overlap() {
    add(cudaLaunchAttributeProgrammaticStreamSerialization).programmaticStreamSerializationAllowed = 1;
  }

 private:
  cudaLaunchAttributeValue& add(cudaLaunchAttributeID id) {
    attributes_.at(numAttrs).id = id;
    return attributes_.at(numAttrs++).val;
  }

  std::array<cudaLaunchAttribute, 2> attributes_{};
};

}  // namespace

// The guard switches contexts, because switching back with cudaSetDevice would start a context on device 0 in
// a thread that had none.
DeviceGuard::DeviceGuard(int device) noexcept {
  CUcontext wanted = contexts[static_cast<std::size_t>(device)];
  get_current(&previous_);
  switched_ = previous_ != wanted;
  if (switched_) set_current(wanted);
}

DeviceGuard::~DeviceGuard() {
  if (switched_) set_current(previous_);
}

// The runtime's version of this call takes five times as long.
void exchange_capture_modes(cudaStreamCaptureMode& mode) noexcept {
  auto exchanged = static_cast<CUstreamCaptureMode>(mode);
  exchange_capture_mode(&exchanged);
  mode = static_cast<cudaStreamCaptureMode>(exchanged);
}

std::string_view name() { return "cuda"; }

std::string wanted_gpu() { return concat("NVIDIA GPU with a driver for CUDA ", CUDART_VERSION / 1000); }

cudaError_t from_cuda(cudaError_t error) { return error; }

Properties open(int device) {
  cudaDeviceProp gpu{};
  keeping_last_error([&] {
    check(cudaGetDeviceProperties(&gpu, device), "reading the device's properties");
    open_context(device);
  });
  Properties properties = on_device(device, [&] { return properties_of(gpu); });
  keeping_last_error([&] { describe_nvidia_gpu(device, properties); });
  properties.capabilities.cooperative_capture = true;
  // No attribute reports the largest cluster. The data-centre GPUs allow twice the portable size, if a
  // kernel's blocks fit.
  const bool allows_more = gpu.major == 9 || gpu.major == 10;
  if (gpu.clusterLaunch != 0)
    properties.limits.max_cluster_size = portable_cluster_size * (allows_more ? 2 : 1);
  return properties;
}

// A reset keeps the primary context's handle, and gives the context a new id when it starts again.
bool was_reset(int device) noexcept {
  const auto at = static_cast<std::size_t>(device);
  unsigned long long id = 0;
  const CUresult result = get_context_id(contexts[at], &id);
  return result == CUDA_ERROR_CONTEXT_IS_DESTROYED || result == CUDA_ERROR_INVALID_CONTEXT ||
         (result == CUDA_SUCCESS && id != context_ids[at]);
}

// With unified addressing all pinned memory is mapped and coherent, so the two host kinds are one. Peers need
// no special memory.
cudaError_t try_allocate(void*& memory, MemoryKind kind, std::size_t bytes, bool /*for_peer*/) {
  if (kind == MemoryKind::Device) return cudaMalloc(&memory, bytes);
  return cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
}

// These two go through the driver API, so that running out of memory does not replace the application's last
// error.
cudaError_t try_allocate_async(void*& memory, std::size_t bytes, cudaMemPool_t pool, Stream& stream) {
  const RelaxedGuard guard(stream.device);
  CUdeviceptr address = 0;
  const CUresult result = allocate_from_pool(&address, bytes, pool, stream.handle);
  memory = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  return static_cast<cudaError_t>(result);
}

void free_async(void* memory, Stream& stream) noexcept {
  const RelaxedGuard guard(stream.device);
  free_to_pool(reinterpret_cast<CUdeviceptr>(memory), stream.handle);
}

bool shares_memory(int device, int peer) { return nvidia_shares_memory(device, peer); }
bool try_enable_peer(int peer) { return nvidia_enable_peer(peer); }

std::optional<std::uint32_t> inspect_stream(int device, cudaStream_t stream) {
  return inspect_nvidia_stream(device, stream);
}

std::uint64_t id_of(Stream& stream) { return id_of_nvidia_stream(stream); }

bool is_destroyed(Stream& /*stream*/) { return false; }

EntryLimits load(int device, Entry& entry) {
  return on_device(device, [&]() -> EntryLimits {
    const std::string what = concat("loading kernel '", entry.name, "'");
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, address_of(entry)), what);
    cudaFunction_t kernel = nullptr;
    check(cudaGetFuncBySymbol(&kernel, address_of(entry)), what);
    entry.handles.at(static_cast<std::size_t>(device)) = kernel;
    int most = 0;
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device), what);
    check(cudaFuncSetAttribute(address_of(entry), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               most - static_cast<int>(attributes.sharedSizeBytes)),
          what);
    return {.static_shared_bytes = static_cast<std::uint32_t>(attributes.sharedSizeBytes),
            .max_threads = static_cast<std::uint16_t>(attributes.maxThreadsPerBlock),
            .predates_clusters = static_cast<std::uint16_t>(attributes.ptxVersion < 90)};
  });
}

unsigned occupancy(int device, const Entry& entry, unsigned block_size, std::size_t shared_bytes) {
  return on_device(device, [&] {
    int blocks = 0;
    check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, address_of(entry),
                                                        static_cast<int>(block_size), shared_bytes),
          "asking how many blocks fit");
    return static_cast<unsigned>(blocks);
  });
}

unsigned cluster_occupancy(int device, const Entry& entry, const LaunchConfig& config) {
  return on_device(device, [&] {
    if (config.cluster_dim.volume() > portable_cluster_size) {
      check(cudaFuncSetAttribute(address_of(entry), cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
            "allowing a large cluster");
    }
    const ExtendedConfig shape(config, false, nullptr);
    int clusters = 0;
    const cudaError_t result = cudaOccupancyMaxActiveClusters(&clusters, address_of(entry), &shape);
    if (result != cudaErrorInvalidClusterSize) check(result, "asking how many clusters fit");
    ignore(result);
    return result == cudaSuccess ? static_cast<unsigned>(clusters) : 0;
  });
}

void launch(Stream& stream, const Launch& launch) {
  const DeviceGuard guard(stream.device);
  void* parameter = parameter_of(launch);
  cudaError_t result = cudaSuccess;
  if (launch.cooperative || launch.overlapped || launch.config.cluster_dim != Dim3()) {
    ExtendedConfig config(launch.config, launch.cooperative, stream.handle);
    if (launch.overlapped) config.allow_overlap();
    result = cudaLaunchKernelExC(&config, address_of(*launch.entry), &parameter);
    ignore(result);
  } else {
    // This goes through the driver API, which numbers its errors as the runtime does. cudaLaunchKernel would
    // look the kernel up by its address on every launch, which <<<>>> does not.
    void* const kernel = launch.entry->handles[static_cast<std::size_t>(stream.device)];
    const dim3 grid = from_dim3(launch.config.grid_dim);
    const dim3 block = from_dim3(launch.config.block_dim);
    result = static_cast<cudaError_t>(
        launch_kernel(static_cast<CUfunction>(kernel), grid.x, grid.y, grid.z, block.x, block.y, block.z,
                      static_cast<unsigned>(launch.config.shared_mem), stream.handle, &parameter, nullptr));
  }
  if (result == cudaErrorInvalidClusterSize) {
    raise(Status::DoesNotFit, "kernel '", launch.name, "' has clusters of ",
          launch.config.cluster_dim.volume(),
          " blocks, which its stream's multiprocessors cannot hold; use smaller clusters");
  }
  if (result != cudaSuccess) throw_error(result, concat("launching kernel '", launch.name, "'"));
}

// In a host callback the driver refuses calls with CUDA_ERROR_NOT_PERMITTED. A cluster launch or a
// cooperative launch goes through the runtime, so its failure would replace an error that the application has
// not read.
bool may_try_launch(int /*device*/) noexcept {
  CUcontext current = nullptr;
  return get_current(&current) == CUDA_SUCCESS && cudaPeekAtLastError() == cudaSuccess;
}

cudaError_t add_overlapped_edge(cudaGraph_t graph, cudaGraphNode_t from, cudaGraphNode_t to) {
  cudaGraphEdgeData edge{};
  edge.from_port = cudaGraphKernelNodePortProgrammatic;
  edge.type = cudaGraphDependencyTypeProgrammatic;
#if CUDART_VERSION >= 13000
  return cudaGraphAddDependencies(graph, &from, &to, &edge, 1);
#else
  return cudaGraphAddDependencies_v2(graph, &from, &to, &edge, 1);
#endif
}

void set_node_attributes(cudaGraphNode_t node, const Launch& launch, std::string_view what) {
  const ExtendedConfig config(launch.config, launch.cooperative, nullptr);
  for (const cudaLaunchAttribute& attribute : std::span(config.attrs, config.numAttrs))
    check(cudaGraphKernelNodeSetAttribute(node, attribute.id, &attribute.val), what);
}

}  // namespace perch::detail::driver
