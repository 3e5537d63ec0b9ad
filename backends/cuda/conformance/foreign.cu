// Implements conformance/foreign.hpp with the CUDA runtime, including every call that stalls beside a
// resident kernel.
#include <cuda_runtime.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <future>
#include <memory>
#include <stdexcept>

#include "allocation_counter.hpp"
#include "contexts.hpp"
#include "foreign.hpp"

namespace conformance {
namespace {

void check(cudaError_t result) {
  if (result != cudaSuccess) throw std::runtime_error(cudaGetErrorName(result));
}

// Each kernel sets the flag. Nothing else launches it, so its first launch loads it.
__global__ void fresh(int* flag, int /*zero*/) { *flag = 1; }
__global__ void captured(int* flag, int /*zero*/) { *flag = 1; }
__global__ void fills_the_gpu(int* flag, int /*zero*/) { *flag = 1; }

__global__ void deep_stack(int* flag, int zero) {
  volatile int stack[4096];  // NOLINT(*-avoid-c-arrays)
  for (volatile int& word : stack) word = 1;
  *flag = stack[zero];
}

__global__ void prints(int* flag, int zero) {
  if (zero != 0) printf("%d", zero);  // NOLINT(*-vararg)
  *flag = 1;
}

__global__ void allocates(int* flag, int /*zero*/) {
  void* const memory = malloc(8);  // NOLINT(*-no-malloc)
  *flag = memory != nullptr ? 1 : 2;
  free(memory);  // NOLINT(*-no-malloc)
}

__global__ void uses_shared_memory(int* flag, int zero) {
  extern __shared__ int shared[];  // NOLINT(*-avoid-c-arrays)
  shared[zero] = 1;
  *flag = shared[0];
}

int attribute(cudaDeviceAttr which) {
  int value = 0;
  check(cudaDeviceGetAttribute(&value, which, 0));
  return value;
}

// Launches a kernel on a new stream and checks that it sets a flag. Freeing the flag is itself a stall.
class Launcher {
 public:
  Launcher() {
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
    check(cudaHostAlloc(&flag_, sizeof(int), cudaHostAllocMapped));
    *flag_ = 0;
  }
  Launcher(const Launcher&) = delete;
  Launcher& operator=(const Launcher&) = delete;
  ~Launcher() {
    cudaStreamDestroy(stream_);
    cudaFreeHost(flag_);
  }

  [[nodiscard]] cudaStream_t stream() const { return stream_; }

  void launch(void (*kernel)(int*, int), int blocks = 1, int threads = 1, int shared = 0,
              bool cooperative = false) {
    cudaLaunchAttribute mode{.id = cudaLaunchAttributeCooperative, .pad = {}, .val = {}};
    mode.val.cooperative = cooperative ? 1 : 0;
    const cudaLaunchConfig_t config{static_cast<unsigned>(blocks),
                                    static_cast<unsigned>(threads),
                                    static_cast<std::size_t>(shared),
                                    stream_,
                                    &mode,
                                    1};
    check(cudaLaunchKernelEx(&config, kernel, flag_, 0));
  }

  void finish() const {
    check(cudaStreamSynchronize(stream_));
    if (*flag_ != 1) throw std::runtime_error("the foreign kernel did not run");
  }

 private:
  cudaStream_t stream_ = nullptr;
  int* flag_ = nullptr;
};

template <class... Shape>
void run(void (*kernel)(int*, int), Shape... shape) {
  Launcher launcher;
  launcher.launch(kernel, shape...);
  launcher.finish();
}

void free_device_memory() {
  void* memory = nullptr;
  check(cudaMalloc(&memory, 64U << 20U));
  check(cudaFree(memory));
}

void free_host_memory() {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, 8U << 20U, cudaHostAllocDefault));
  check(cudaFreeHost(memory));
}

void unregister_host_memory() {
  std::vector<char> memory(1U << 20U);
  check(cudaHostRegister(memory.data(), memory.size(), cudaHostRegisterMapped));
  check(cudaHostUnregister(memory.data()));
}

void take_all_shared_memory() {
  const int most = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  check(cudaFuncSetAttribute(uses_shared_memory, cudaFuncAttributeMaxDynamicSharedMemorySize, most));
  run(uses_shared_memory, attribute(cudaDevAttrMultiProcessorCount), 1, most);
}

void fill_the_gpu() {
  int each = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&each, fills_the_gpu, 512, 0));
  run(fills_the_gpu, each * attribute(cudaDevAttrMultiProcessorCount), 512, 0, true);
}

}  // namespace

std::vector<ForeignCall> foreign_calls() {
  return {{"cudaDeviceSynchronize", [] { check(cudaDeviceSynchronize()); }},
          {"cudaFree", free_device_memory},
          {"cudaFreeHost", free_host_memory},
          {"cudaHostUnregister", unregister_host_memory},
          {"the first launch of a kernel", [] { run(fresh); }},
          {"a kernel with a larger stack", [] { run(deep_stack); }},
          {"a kernel with printf", [] { run(prints); }},
          {"a kernel with malloc", [] { run(allocates); }},
          // These run twice, because loading a kernel for its first launch has already emptied the GPU.
          {"all the shared memory of every SM", take_all_shared_memory},
          {"all the shared memory of every SM, again", take_all_shared_memory},
          {"a cooperative kernel that fills the GPU", fill_the_gpu},
          {"a cooperative kernel that fills the GPU, again", fill_the_gpu}};
}

ForeignStream foreign_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return {stream, cudaStreamDestroy};
}

bool foreign_callback(const std::function<void()>& body) {
  if (std::getenv("CUDA_DEVICE_MAX_CONNECTIONS") != nullptr) return false;  // NOLINT(concurrency-mt-unsafe)
  const ForeignStream stream = foreign_stream();
  const auto run_body = [](void* function) { (*static_cast<std::function<void()>*>(function))(); };
  std::function<void()> argument = body;
  check(cudaLaunchHostFunc(stream.get(), run_body, &argument));
  check(cudaStreamSynchronize(stream.get()));
  return true;
}

bool foreign_destroy_waits() { return false; }

ForeignStream foreign_stream_of_another_context() { return stream_of_a_new_context(); }

PartialStream foreign_partial_stream() {
  auto [stream, multiprocessors] = stream_of_a_green_context();
  return {std::move(stream), multiprocessors, true};
}

// No call of Perch's gives this error.
void leave_foreign_error() { static_cast<void>(cudaSetDevice(-1)); }

LastError take_last_error() {
  const cudaError_t error = cudaGetLastError();
  return error == cudaSuccess              ? LastError::None
         : error == cudaErrorInvalidDevice ? LastError::Foreign
                                           : LastError::Other;
}

bool foreign_reset() {
  // Built over HIP, Perch has no context ids.
  if (perch::backend_name() != "cuda") return false;
  // A thread that has no current context has nothing to reset.
  check(cudaSetDevice(0));
  check(cudaDeviceReset());
  return true;
}

std::shared_ptr<std::byte> foreign_memory(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {static_cast<std::byte*>(memory), cudaFree};
}

void foreign_copy(perch::NativeStream stream, std::span<const std::byte> from, std::byte* to) {
  check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, stream));
}

std::function<void()> foreign_graph(perch::NativeStream stream,
                                    const std::function<void(perch::NativeStream)>& enqueue) {
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue(stream);
  check(cudaStreamEndCapture(stream, &graph));
  check(cudaGraphInstantiate(&executable, graph));
  check(cudaGraphDestroy(graph));
  const std::shared_ptr<std::remove_pointer_t<cudaGraphExec_t>> owned(executable, cudaGraphExecDestroy);
  return [owned, stream] { check(cudaGraphLaunch(owned.get(), stream)); };
}

void foreign_capture(const std::function<void()>& meanwhile) {
  Launcher launcher;
  const auto replay = foreign_graph(launcher.stream(), [&](cudaStream_t /*stream*/) {
    launcher.launch(captured);
    std::async(std::launch::async, meanwhile).get();
  });
  replay();
  launcher.finish();
}

// These wrappers count this process's device memory, and tests.cmake has the linker insert them.
// cudaMemGetInfo would count the memory of other processes too.
extern "C" cudaError_t __real_cudaMalloc(void** memory, std::size_t bytes);
extern "C" cudaError_t __wrap_cudaMalloc(void** memory, std::size_t bytes) {
  const cudaError_t result = __real_cudaMalloc(memory, bytes);
  if (result == cudaSuccess) AllocationCounter::instance().add(*memory, bytes);
  return result;
}

extern "C" cudaError_t __real_cudaFree(void* memory);
extern "C" cudaError_t __wrap_cudaFree(void* memory) {
  AllocationCounter::instance().remove(memory);
  return __real_cudaFree(memory);
}

std::size_t own_device_bytes() {
#if PERCH_CONFORMANCE_SHARED
  // The linker cannot wrap the calls inside a shared Perch, so this falls back on the whole device's figure.
  std::size_t unused = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&unused, &total));
  return total - unused;
#else
  return AllocationCounter::instance().bytes();
#endif
}

Vendor vendor() {
  static constexpr auto spelled = [](int version) {
    return "CUDA " + std::to_string(version / 1000) + '.' + std::to_string(version % 1000 / 10);
  };
  return {"CUDA_VISIBLE_DEVICES",
          {"CUDA_LAUNCH_BLOCKING", "CUDA_DEVICE_MAX_CONNECTIONS"},
          spelled(CUDART_VERSION),
          [] {
            int version = 0;
            check(cudaDriverGetVersion(&version));
            // The kernel module has the release's number, which the runtime does not give.
            std::string module;
            std::getline(std::ifstream("/proc/driver/nvidia/version"), module);
            return spelled(version) +
                   (module.empty() ? "" : "; " + module.substr(0, module.find("  Release")));
          }};
}

}  // namespace conformance
