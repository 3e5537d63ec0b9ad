// Everything that Perch keeps for a device that the process has opened. A Runtime is never destroyed, so
// objects of static lifetime can use it in any order.
#pragma once

#include <set>

#include "core/device/deferred_frees.hpp"
#include "core/device/quiesce.hpp"
#include "core/device/slab_pool.hpp"
#include "core/residency/manager.hpp"
#include "core/support/modules.hpp"
#include "core/support/process.hpp"
#include "core/support/tuning.hpp"
#include "perch/stream.hpp"

namespace perch::detail {

// How long the blocks of a cooperative grid wait for one another to start, on a device that may overstate its
// occupancy. It is long because another kernel may be using the rest of the device.
inline constexpr std::chrono::seconds coresidency_timeout{10};

class Runtime {
 public:
  // Returns the driver's number for each device: all of its GPUs, or those that PERCH_DEVICES lists.
  [[nodiscard]] static std::span<const int> ordinals();
  // Opens the device on first use. Throws if there is no such device.
  [[nodiscard]] static Runtime& of(int index);
  // Has a slot for each device, which is null until the device has been opened.
  [[nodiscard]] static std::span<const std::atomic<Runtime*>> opened();
  // Once this is true the vendor's runtime may be gone, so Perch leaves what it still holds to the operating
  // system. It is true in a forked child too.
  [[nodiscard]] static bool is_exiting() { return is_process_ending(); }

  // Throws if the application has reset the device, or if another copy of Perch has opened it. This enters
  // the driver, so only the operations that create something call it.
  void require_usable() const;
  // Whether the application has reset the device, which destroys everything that Perch made on it.
  [[nodiscard]] bool was_reset() const noexcept { return driver::was_reset(ordinal_); }

  [[nodiscard]] int index() const { return index_; }
  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] bool has_peer_access_to(const Runtime& other) const {
    return ordinal_ != other.ordinal_ && driver::has_peer_access(ordinal_, other.ordinal_);
  }
  [[nodiscard]] const driver::Properties& properties() const { return properties_; }
  [[nodiscard]] const Tuning& tuning() const { return tuning_; }
  [[nodiscard]] ResidencyManager& residency() { return residency_; }
  [[nodiscard]] SlabPool& slab_pool() { return slab_pool_; }
  [[nodiscard]] DeferredFrees& deferred_frees() { return deferred_frees_; }
  // Entry::has_run says why this matters.
  [[nodiscard]] std::atomic<bool>& has_run(Entry& entry) const {
    return entry.has_run[static_cast<std::size_t>(ordinal_)];
  }

  // These convert between time and ticks of the device's clock.
  [[nodiscard]] std::uint64_t to_ticks(std::chrono::nanoseconds length) const;
  [[nodiscard]] std::chrono::nanoseconds from_ticks(std::uint64_t ticks) const;
  // Returns the timeout of a co-residency check in ticks, or zero if this device needs no such check.
  [[nodiscard]] std::uint64_t coresidency_ticks(std::chrono::nanoseconds timeout) const {
    return properties_.overstates_occupancy ? to_ticks(timeout) : 0;
  }

  [[nodiscard]] std::shared_ptr<driver::Stream> make_stream(int priority);
  // Loads a kernel, unless it is loaded.
  [[nodiscard]] EntryLimits load(Entry& entry);
  // Returns how many blocks of a loaded kernel the idle device holds, in whole clusters. The config must be
  // valid, but its `grid_dim` is ignored. The driver is asked once for each shape of block and cluster.
  [[nodiscard]] std::uint64_t max_blocks(const Entry& entry, LaunchConfig config);
  // Calls `allocate` again, after freeing the memory that is held back, if it throws Status::OutOfMemory.
  static void retry_if_out_of_memory(FunctionRef<void()> allocate);
  // These two block until they are done. A copy follows the work of the stream `behind`, if there is one.
  void copy_now(std::span<const std::byte> from, std::byte* to, driver::Stream* behind = nullptr);
  void zero_now(std::span<std::byte> device_memory);
  // Has the vendor print what kernels have printed, which it does only when a stream is synchronised. This is
  // for process exit, and skips a stream that is still busy at the deadline.
  void flush_output(Clock::time_point deadline) noexcept;

 private:
  explicit Runtime(int index);

  void destroy(driver::Stream* stream) noexcept;
  void forget_occupancy(const Entry& entry);

  const void* copy_ = this_copy();  // This tells which copy of Perch opened the device.
  int index_;
  int ordinal_;
  driver::Properties properties_;
  Tuning tuning_ = Tuning::of(properties_);
  ResidencyManager residency_{properties_};
  std::mutex occupancy_mutex_;
  std::map<std::pair<const Entry*, LaunchConfig>, std::uint64_t> occupancy_;
  SlabPool slab_pool_{*this};
  DeferredFrees deferred_frees_{*this};
  driver::Stream* stream_ = nullptr;  // This is for copies and zeroing.
  std::mutex streams_mutex_;
  std::set<driver::Stream*> streams_;  // These are the live streams from `make_stream`.
};

// A destructor holds one while it calls the driver. It converts to false if the handles must be abandoned
// instead, because the process is ending or the device was reset.
class CleanupGuard {
 public:
  explicit CleanupGuard(const Runtime& runtime) noexcept : is_allowed_(use_ && !runtime.was_reset()) {}
  explicit operator bool() const { return is_allowed_; }

 private:
  DriverUse use_{std::nothrow};
  bool is_allowed_;
};

// Lets the library reach the private parts of public classes.
struct Access {
  static Runtime& runtime(const Device& device) { return device.runtime(); }
  static driver::Event& handle(const Event& event) { return event.handle(); }
  static StreamState& stream(const Event& event) { return *event.stream_; }
};

}  // namespace perch::detail
