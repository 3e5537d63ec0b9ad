// Declares the type-erased operations that Device::spawn and Kernel use to control and inspect a kernel.
#pragma once

#include <memory>
#include <vector>

#include "perch/detail/abi/descriptor.hpp"
#include "perch/detail/abi/messaging.hpp"
#include "perch/launch_options.hpp"
#include "perch/metrics.hpp"
#include "perch/trace.hpp"

namespace perch {
class Event;
}

namespace perch::detail {

class Runtime;

[[nodiscard]] std::uint64_t max_grid_size(Runtime& runtime, const KernelDescriptor& descriptor,
                                          const LaunchOptions& options);

// `states` holds one handler object for all blocks, or one for each block.
std::shared_ptr<KernelInstance> spawn(Runtime& runtime, std::string_view name,
                                      const KernelDescriptor& descriptor, std::span<const std::byte> states,
                                      const LaunchOptions& options);
void hold_until(KernelInstance& instance, const Event& event);
void activate(KernelInstance& instance);
void deactivate(KernelInstance& instance, Timeout timeout);

// A type-erased perch::Unhandled, which is valid only during the call that receives it.
struct UnhandledView {
  std::span<const std::byte> message;
  std::uint32_t type;
  std::size_t block;
  bool in_doubt;
  std::string_view sender{};
  bool has_trapped = false;
  std::uint32_t missing_arrivals = 0;
};
void terminate(KernelInstance& instance, bool finish_queued, Timeout timeout,
               FunctionRef<void(const UnhandledView&)> hand_back);
// Stops the kernel of a handle that is being destroyed.
void retire(std::shared_ptr<KernelInstance> instance) noexcept;

[[nodiscard]] KernelState state_of(const KernelInstance& instance);
[[nodiscard]] Metrics metrics_of(const KernelInstance& instance);
[[nodiscard]] std::vector<WorkMetrics> work_metrics_of(const KernelInstance& instance);
[[nodiscard]] TraceMetrics trace_metrics_of(const KernelInstance& instance);
void wait_idle(KernelInstance& instance, Wait wait);
[[nodiscard]] const std::string& name_of(const KernelInstance& instance);
[[nodiscard]] const LaunchOptions& options_of(const KernelInstance& instance);
// These two throw unless the block exists. The first also throws unless the block has queues.
[[nodiscard]] std::uint32_t checked_port(const KernelInstance& instance, std::size_t block);
[[nodiscard]] std::uint32_t checked_block(const KernelInstance& instance, std::size_t block);
void read_states(KernelInstance& instance, std::size_t first, std::size_t count,
                 FunctionRef<void(std::span<const std::byte>)> each);
[[nodiscard]] std::shared_ptr<KernelInstance> share(KernelInstance& instance);

}  // namespace perch::detail
