// Describes a compiled kernel to the library, which does not know its type.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace perch::detail {

inline constexpr int max_devices = 64;
inline constexpr std::size_t max_argument_alignment = 128;  // A CUtensorMap needs this.

// The attributes that a device reports for a kernel when it loads it.
struct alignas(8) EntryLimits {
  std::uint32_t static_shared_bytes = 0;
  std::uint16_t max_threads = 0;  // This is zero until the kernel is loaded.
  // This is not zero if the kernel was compiled for an older GPU, whose code takes each block for a cluster
  // of its own.
  std::uint16_t predates_clusters = 0;
};

// Every kernel takes one trivially copyable argument.
struct Entry {
  void (*function)();
  std::size_t argument_bytes;
  unsigned max_block_size;
  std::string_view name;
  std::size_t channel_bytes = 0;  // The size of one block's channels.
  std::array<std::atomic<EntryLimits>, max_devices> loaded{};
  std::array<void*, max_devices> handles{};  // The backend's `load` sets these.
  // A first launch may grow the stack or set up printf, and like a load, that waits for an idle device.
  std::array<std::atomic<bool>, max_devices> has_run{};
  std::atomic<bool> is_unloading = false;  // UnloadNotice sets this.
};

// A static object of this type tells Perch that a message-driven kernel's module is about to be unloaded, by
// dlclose or at exit. The module unregisters its kernels from the vendor's runtime soon after that, and if it
// was loaded after the device was opened, it does so before Perch's own exit handler runs.
class UnloadNotice {
 public:
  explicit UnloadNotice(Entry& entry) : entry_(entry) {}
  UnloadNotice(const UnloadNotice&) = delete;
  UnloadNotice& operator=(const UnloadNotice&) = delete;
  ~UnloadNotice();

 private:
  Entry& entry_;
};

// The headers in perch/detail/kernel/ define these. If one is incomplete, the file was not named to
// perch_kernel_sources().
template <class Body>
struct PlainEntry;
template <class Body>
struct OverlappedEntry;
template <class Body>
struct GridStrideEntry;
template <class Body>
struct CooperativeEntry;
template <std::size_t Rank, class Body>
struct LoopEntry;
template <std::size_t Rank, class T, class Combine, class Body>
struct ReductionEntry;
template <class Handler>
struct ResidentEntry;

}  // namespace perch::detail
