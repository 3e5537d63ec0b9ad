// Implements platform.hpp and Api::Calls for AMD GPUs.
#include <algorithm>
#include <bit>
#include <cstdlib>
#include <limits>

#include "backends/hip/platform.hpp"
#include "core/support/waiter.hpp"

namespace perch::detail::driver {
namespace {

// Reads one of the HIP runtime's environment variables, and parses it as the runtime does.
std::uint32_t setting(const char* name, std::uint32_t fallback) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text == nullptr ? fallback : static_cast<std::uint32_t>(std::strtoul(text, nullptr, 10));
}

// Returns how many compute units the stream's mask has. The null stream has all that the process may use.
std::uint32_t count_mask_bits(hipStream_t stream) {
  std::array<std::uint32_t, 64> mask{};
  check(hipExtStreamGetCUMask(stream, mask.size(), mask.data()), "reading a stream's mask of compute units");
  std::uint32_t bits = 0;
  for (const std::uint32_t word : mask) bits += static_cast<std::uint32_t>(std::popcount(word));
  return bits;
}

}  // namespace

// In ROCm 6.2, hipEventQuery and hipEventSynchronize invalidate a capture of the event's stream, even one
// that began after the event was recorded. Testing for a capture first would race with the thread that begins
// it. The time from an event to itself is also not ready until the event is, and that call ignores the
// stream.
hipError_t Api::Calls::query_event(hipEvent_t event) {
  float milliseconds = 0;
  return hipEventElapsedTime(&milliseconds, event, event);
}

hipError_t Api::Calls::synchronize_event(hipEvent_t event) {
  hipError_t result = hipSuccess;
  wait_until([&] {
    result = query_event(event);
    return result != hipErrorNotReady;
  });
  return result;
}

// Over PCIe, ROCm has no fine-grained device memory, and either refuses it or gives coarse-grained memory.
// HSA_FORCE_FINE_GRAIN_PCIE=1 provides it, but a peer's stores may then stay in the host data path's cache
// (HDP) until the writer flushes that, which Perch's kernels do not. So only XGMI counts.
bool shares_memory(int device, int peer) {
  constexpr std::uint32_t xgmi = 4;  // This is HSA_AMD_LINK_INFO_TYPE_XGMI, whose header HIP does not need.
  int can_access = 0;
  check(hipDeviceCanAccessPeer(&can_access, device, peer), "asking for peer access");
  if (can_access == 0) return false;
  std::uint32_t link = 0;
  std::uint32_t hops = 0;
  const hipError_t described = hipExtGetLinkTypeAndHopCount(device, peer, &link, &hops);
  ignore(described);
  return described == hipSuccess && link == xgmi;
}

bool try_enable_peer(int peer) {
  const hipError_t result = hipDeviceEnablePeerAccess(peer, 0);
  result == hipErrorPeerAccessAlreadyEnabled ? ignore(result) : check(result, "enabling peer access");
  return true;
}

std::string_view name() { return "hip"; }
std::string_view platform::vendor() { return "AMD"; }

std::optional<std::uint32_t> inspect_stream(int device, hipStream_t stream) {
  if (is_default_stream(stream)) return std::nullopt;
  return on_device<DeviceGuard>(device, [&] {
    if (hipGetStreamDeviceId(stream) != device) refuse_foreign_stream();
    const std::uint32_t own = count_mask_bits(stream);
    return own < count_mask_bits(nullptr) ? std::optional(own) : std::nullopt;
  });
}

// HIP 6 has no stream ids. Destroying a stream waits for its work, so two streams that have the same handle
// never run at once.
std::uint64_t id_of(Stream& /*stream*/) { return 0; }

// HIP looks a handle up among its live streams before it follows it, and returns -1 if it is not there.
bool is_destroyed(Stream& stream) { return hipGetStreamDeviceId(stream.handle) != stream.device; }

// HIP forbids calls in a host callback, but does not refuse them, and cannot tell whether a thread is in one.
bool may_try_launch(int /*device*/) noexcept { return false; }

void platform::describe(int device, const hipDeviceProp_t& gpu, Properties& properties) {
  const std::string_view target = gpu.gcnArchName;
  properties.info.architecture = target.substr(0, target.find(':'));
  int kilohertz = 0;
  ignore(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, device));
  if (kilohertz <= 0) {
    raise(Status::Unsupported, gpu.name,
          " reports no rate for its wall clock, which leases need; use ROCm 6.1 or later");
  }
  properties.info.ticks_per_second = std::uint64_t{1000} * static_cast<unsigned>(kilohertz);
  // `host_atomics` stays false. HIP reports only that the link has atomics, and PCIe has just three of them.

  constexpr std::uint32_t waits_after_launch = 2;
  properties.launches_block = setting("HIP_LAUNCH_BLOCKING", 0) != 0 ||
                              (setting("AMD_SERIALIZE_KERNEL", 0) & waits_after_launch) != 0;
  // Streams share a few hardware queues, and the kernels of one queue run one after another.
  properties.limits.max_resident_kernels = std::max(1U, setting("GPU_MAX_HW_QUEUES", 4));
  properties.shares_hardware_queues = true;
  // Cooperative kernels all share one further queue, which has no stream's mask of compute units.
  properties.confines_cooperative_grids = false;
  properties.limits.max_cooperative_kernels = gpu.cooperativeLaunch != 0 ? 1 : 0;
  properties.overstates_occupancy = true;
  // An event keeps a bare pointer to its stream, and follows it in every query and wait.
  properties.events_outlive_streams = false;
  properties.limits.max_threads_per_dim = std::numeric_limits<std::uint32_t>::max();
  properties.limits.max_shared_memory_per_block = gpu.sharedMemPerBlock;
}

// HIP leaves out the scalar registers that the trap handler takes from each wave, and so can claim one wave
// too many for each SIMD. Six always fit, and a compute unit has four SIMDs. RDNA has no such limit.
unsigned platform::guaranteed_blocks(int device, unsigned block_size) {
  constexpr int cdna_lanes = 64;
  constexpr unsigned guaranteed_waves = 6 * 4;
  int lanes = 0;
  check(hipDeviceGetAttribute(&lanes, hipDeviceAttributeWarpSize, device), "reading the size of a wave");
  if (lanes != cdna_lanes) return std::numeric_limits<unsigned>::max();
  return guaranteed_waves / static_cast<unsigned>(div_ceil(block_size, cdna_lanes));
}

// ROCm 6.1 and 6.2 keep each launch's command until a marker follows it on its stream. Querying the stream
// enqueues one. A marker delays the next epoch, so only a few launches get one. The launch has succeeded, so
// an error is left for the next call to report.
void platform::after_resident_launch(Stream& stream) {
  constexpr unsigned launches_per_marker = 64;
  if (++stream.resident_launches % launches_per_marker != 0) return;
  on_device(stream.device, [&] { ignore(hipStreamQuery(stream.handle)); });
}

hipError_t platform::allocate_fine_grained(void*& memory, std::size_t bytes) {
  return hipExtMallocWithFlags(&memory, bytes, hipDeviceMallocFinegrained);
}

// On AMD a kernel needs no opt-in.
void platform::allow_all_shared_memory(int /*device*/, const void* /*kernel*/, std::size_t /*static_bytes*/) {
}

}  // namespace perch::detail::driver
