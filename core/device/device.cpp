// Implements Device, and the Allocation that owns memory from one.

#include "core/device/runtime.hpp"

namespace perch {

std::string_view backend_name() { return detail::driver::name(); }

Device::Device(int index) : runtime_(&detail::Runtime::of(index)) {}

int Device::count() {
  try {
    return static_cast<int>(detail::Runtime::ordinals().size());
  } catch (const Error& error) {
    if (error.code() != Status::NoDevice) throw;
    return 0;
  }
}

std::vector<Device> Device::all() {
  std::vector<Device> devices;
  for (int index = 0, end = count(); index < end; ++index) devices.emplace_back(index);
  return devices;
}

detail::Runtime& Device::runtime() const {
  detail::require_not_forked();
  return *runtime_;
}

int Device::index() const { return runtime_->index(); }
const DeviceInfo& Device::info() const { return runtime_->properties().info; }
const Capabilities& Device::capabilities() const { return runtime_->properties().capabilities; }
const Limits& Device::limits() const { return runtime_->properties().limits; }
bool Device::has_peer_access_to(const Device& other) const {
  const detail::DriverUse use;
  return runtime_->has_peer_access_to(*other.runtime_);
}

std::size_t Device::pending_free_bytes() const { return runtime().deferred_frees().totals().bytes; }

void Device::flush_frees() const {
  const detail::DriverUse use;
  runtime_->require_usable();
  if (runtime_->deferred_frees().flush()) return;
  detail::raise(Status::Timeout, pending_free_bytes(),
                " bytes cannot be freed while a handler overruns its lease");
}

namespace detail {

Allocation::Allocation(Runtime& runtime, MemoryKind kind, std::size_t count, std::size_t element_bytes)
    : Allocation() {
  if (count > std::numeric_limits<std::ptrdiff_t>::max() / element_bytes) {
    raise(Status::OutOfMemory, "cannot allocate ", count, " elements of ", element_bytes,
          " bytes: that is more than the address space");
  }
  if (count == 0) return;
  const DriverUse use;
  runtime.require_usable();
  // The delegated constructor has finished, so the destructor frees this if zeroing throws.
  runtime_ = &runtime;
  kind_ = kind;
  const std::size_t bytes = count * element_bytes;
  Runtime::retry_if_out_of_memory([&] {
    const LeaseExtensionGuard stay_resident(kind == MemoryKind::Device ? 0 : bytes);
    bytes_ = {driver::allocate(runtime.ordinal(), kind, bytes), bytes};
  });
  if (kind == MemoryKind::Device)
    runtime.zero_now(bytes_);
  else
    std::memset(bytes_.data(), 0, bytes_.size());
}

Allocation::Allocation(const Device& device, MemoryKind kind, std::size_t count, std::size_t element_bytes)
    : Allocation(Access::runtime(device), kind, count, element_bytes) {}

Allocation Allocation::for_peer(Runtime& runtime, const Runtime& writer, std::size_t bytes) {
  const DriverUse use;
  runtime.require_usable();
  std::byte* first = nullptr;
  Runtime::retry_if_out_of_memory([&] {
    const QuiesceGuard quiesce;
    first = driver::allocate_for_peer(runtime.ordinal(), writer.ordinal(), bytes);
  });
  // The writer has too many peers, but every device can reach host memory.
  if (first == nullptr) return {runtime, MemoryKind::Coherent, bytes, 1};
  Allocation memory;
  memory.runtime_ = &runtime;
  memory.bytes_ = {first, bytes};
  runtime.zero_now(memory.bytes_);
  return memory;
}

Allocation::~Allocation() {
  if (!bytes_.empty()) runtime_->deferred_frees().add(kind_, bytes_);
}

}  // namespace detail
}  // namespace perch
