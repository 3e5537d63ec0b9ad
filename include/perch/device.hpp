// Declares Device, which stands for a GPU or for the CPU reference, and spawns resident kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "perch/detail/abi/device_info.hpp"
#include "perch/detail/abi/entry.hpp"
#include "perch/kernel.hpp"
#include "perch/launch_config.hpp"
#include "perch/launch_options.hpp"

namespace perch {

/// Throws the Error that any launch of this shape would get on a device with these limits, and needs no
/// device. A launch also checks what depends on its kernel.
void validate(const LaunchConfig& config, const Limits& limits);

/// The backend that this build of Perch holds: `cuda`, `hip`, `hip-nvidia` or `kokkos`.
[[nodiscard]] std::string_view backend_name();

/// Describes one message-driven kernel, as `Device::kernels` found it.
struct KernelInfo {
  std::string name;       ///< As from `Kernel::name`.
  KernelState state;      ///< As from `Kernel::state`.
  LaunchOptions options;  ///< As from `Kernel::options`.
  Metrics metrics;        ///< As from `Kernel::metrics`.
};

namespace detail {
class Runtime;
struct Access;
}  // namespace detail

/// Names a device. It is cheap to copy, and what was made from it does not need it to stay.
class Device {
 public:
  /// Throws `Status::NoDevice`, with the reason, where there is no GPU or no driver, and
  /// `Status::InvalidArgument` unless the index is from 0 to `count() - 1`. Throws `Status::InvalidState` in
  /// the child of a fork that followed the first use of a Device, and if another copy of Perch is in use.
  explicit Device(int index = 0);

  /// How many devices there are: zero where there is no GPU or no driver.
  [[nodiscard]] static int count();
  /// Every device, in the order of their indices.
  [[nodiscard]] static std::vector<Device> all();

  /// Its number in this process, which need not be the vendor's if `PERCH_DEVICES` lists the GPUs.
  [[nodiscard]] int index() const;
  ///@{
  /// Its description, optional features and limits. These never change, and the references outlast the
  /// Device.
  [[nodiscard]] const DeviceInfo& info() const;
  [[nodiscard]] const Capabilities& capabilities() const;
  [[nodiscard]] const Limits& limits() const;
  ///@}
  /// Whether its kernels write straight to inboxes on another device, and not through host memory. Past the
  /// vendor's limit on peers, routes go through host memory all the same.
  [[nodiscard]] bool has_peer_access_to(const Device& other) const;

  /// The bytes of destroyed buffers and kernels that have not been freed yet. A free waits for all the work
  /// on the device, so Perch holds back up to 512 MiB, and frees it before any allocation of its own fails.
  [[nodiscard]] std::size_t pending_free_bytes() const;
  /// Frees that memory, so that other code can allocate it. Resident kernels leave the GPU while this waits
  /// for all other work. Throws `Status::Timeout` if a handler overruns its lease for two seconds.
  void flush_frees() const;

  /// Lists its message-driven kernels that are neither terminated nor destroyed, oldest first.
  [[nodiscard]] std::vector<KernelInfo> kernels() const;

  /// Returns the latest records of its traced kernels that have not been destroyed, even after a fault. Those
  /// of a running kernel can lack its last few messages. This launches a short kernel, to read the device's
  /// clock.
  [[nodiscard]] Trace trace() const;

  /// Starts a message-driven kernel, with a copy of `state` in each block. Throws `Status::DuplicateName` if
  /// a live kernel of this device has that name, `InvalidArgument` for an empty name or an option out of
  /// range, `Unsupported` for a missing capability, and `DoesNotFit` if it cannot be resident as asked.
  template <class Handler>
  [[nodiscard]] Kernel<Handler> spawn(std::string_view name, const Handler& state,
                                      const LaunchOptions& options = {}) const {
    return spawn(name, std::span(&state, 1), options);
  }

  /// Starts a kernel with a different state for each block, as `Kernel::read_states` returns them.
  template <class Handler>
  [[nodiscard]] Kernel<Handler> spawn(std::string_view name, const std::vector<Handler>& states,
                                      const LaunchOptions& options) const {
    return spawn(name, std::span(states), options);
  }

  /// Returns the most blocks of this kernel that the device holds at once, whatever the config's `grid_dim`.
  /// No cooperative launch can have more.
  template <class Body>
  [[nodiscard]] std::uint64_t max_grid_size(const LaunchConfig& config) const {
    return max_grid_size(detail::CooperativeEntry<Body>::get(), config);
  }
  /// Returns the same for a message-driven kernel, whatever the options' `grid_size`.
  template <class Handler>
    requires requires { typename Handler::Accepts; }
  [[nodiscard]] std::uint64_t max_grid_size(const LaunchOptions& options) const {
    return detail::max_grid_size(runtime(), detail::descriptor_of<Handler>(), options);
  }

  /// Two devices are equal if they have the same index.
  friend bool operator==(const Device&, const Device&) = default;

 private:
  friend struct detail::Access;

  template <class Handler>
  [[nodiscard]] Kernel<Handler> spawn(std::string_view name, std::span<const Handler> states,
                                      const LaunchOptions& options) const {
    return Kernel<Handler>(
        detail::spawn(runtime(), name, detail::descriptor_of<Handler>(), std::as_bytes(states), options));
  }

  [[nodiscard]] std::uint64_t max_grid_size(detail::Entry& entry, const LaunchConfig& config) const;
  // Throws in a forked child.
  [[nodiscard]] detail::Runtime& runtime() const;

  detail::Runtime* runtime_;
};

}  // namespace perch
