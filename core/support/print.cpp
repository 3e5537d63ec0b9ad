// Prints Perch's plain values as text.
#include <ostream>
#include <span>

#include "perch/error.hpp"
#include "perch/launch_extent.hpp"
#include "perch/launch_options.hpp"
#include "perch/metrics.hpp"
#include "perch/trace.hpp"

namespace perch {
namespace {

std::string blocks_as_text(std::uint64_t blocks) {
  return blocks == fill_device ? "fill_device" : std::to_string(blocks);
}

// `names` is in the order of the enumerators.
template <class Enum>
const char* name_in(std::span<const char* const> names, Enum value) {
  const auto index = static_cast<std::size_t>(value);
  return index < names.size() ? names[index] : "unknown";
}

std::string length_as_text(std::chrono::nanoseconds length) {
  return length == forever ? "forever" : std::to_string(length.count()) + " ns";
}

}  // namespace

std::string_view to_string(Status status) {
  constexpr std::array names{
      "Ok",           "InputFull",     "OutputFull",      "NoReply",          "Timeout",      "Inactive",
      "Terminated",   "HandlerFailed", "MessageTooLarge", "ReplyTooLarge",    "WrongType",    "NoRoute",
      "TooManySends", "Deadlock",      "Blocked",         "InvalidArgument",  "InvalidState", "DuplicateName",
      "DoesNotFit",   "PastCeiling",   "Unsupported",     "OutOfMemory",      "NoDevice",     "DriverError",
      "DeviceLost",   "PoolExhausted", "Cancelled",       "DeadlineExceeded", "EndOfStream"};
  static_assert(names.size() == static_cast<std::size_t>(Status::EndOfStream) + 1);
  return name_in(names, status);
}

std::ostream& operator<<(std::ostream& out, Status status) { return out << to_string(status); }

std::ostream& operator<<(std::ostream& out, KernelState state) {
  constexpr std::array names{"Launched", "Active", "Deactivated", "Terminating", "Terminated", "Failed"};
  return out << name_in(names, state);
}

std::ostream& operator<<(std::ostream& out, KernelMode mode) {
  return out << (mode == KernelMode::Persistent ? "Persistent" : "EventDriven");
}

std::ostream& operator<<(std::ostream& out, WaitPolicy policy) {
  constexpr std::array names{"Adaptive", "Spin", "Sleep"};
  return out << name_in(names, policy);
}

std::ostream& operator<<(std::ostream& out, GapReason reason) {
  constexpr std::array names{"LeaseEnded", "Idle", "Deactivated", "Yielded", "AskedToLeave"};
  return out << name_in(names, reason);
}

std::ostream& operator<<(std::ostream& out, const Dim3& dim) {
  return out << '(' << blocks_as_text(dim.x) << ", " << dim.y << ", " << dim.z << ')';
}

std::ostream& operator<<(std::ostream& out, const LaunchConfig& config) {
  return out << "{grid_dim " << config.grid_dim << ", block_dim " << config.block_dim << ", cluster_dim "
             << config.cluster_dim << ", shared_mem " << config.shared_mem << '}';
}

std::ostream& operator<<(std::ostream& out, const LaunchExtent& extent) {
  constexpr std::array names{"div_floor", "div_ceil", "times", "plus", "at_most"};
  out << (extent.is_exact() ? "exact(" : "ceiling(") << extent.bound_ << ')';
  for (const auto& [operation, operand] : std::span(extent.steps_).first(extent.step_count_))
    out << '.' << names.at(static_cast<std::size_t>(operation)) << '(' << operand << ')';
  return out;
}

std::ostream& operator<<(std::ostream& out, SchedulingStrategy strategy) {
  constexpr std::array names{"Static", "RoundRobin", "Priority", "WorkStealing", "WorkSharing", "Hybrid"};
  return out << name_in(names, strategy);
}

std::ostream& operator<<(std::ostream& out, const SchedulerConfig& config) {
  return out << "{strategy " << config.strategy << ", steal_threshold " << config.steal_threshold
             << ", share_threshold " << config.share_threshold << ", max_steal_batch "
             << config.max_steal_batch << ", steal_neighborhood " << config.steal_neighborhood
             << ", priority_levels " << config.priority_levels << '}';
}

std::ostream& operator<<(std::ostream& out, const SchedulerWarpConfig& config) {
  if (!config.is_enabled()) return out << "disabled";
  out << "{scheduler_warp_id " << config.scheduler_warp_id << ", scheduler " << config.scheduler
      << ", work_queue_capacity " << config.work_queue_capacity << ", pool_capacity " << config.pool_capacity
      << ", poll_interval_ns " << config.poll_interval_ns;
  // Most kernels have no joins.
  if (config.join_capacity != SchedulerWarpConfig().join_capacity)
    out << ", join_capacity " << config.join_capacity;
  return out << '}';
}

std::ostream& operator<<(std::ostream& out, const LaunchOptions& options) {
  out << "{mode " << options.mode << ", grid_size " << blocks_as_text(options.grid_size) << ", block_size "
      << options.block_size << ", input_queue_capacity " << options.input_queue_capacity
      << ", output_queue_capacity " << options.output_queue_capacity << ", shared_memory_size "
      << options.shared_memory_size << ", auto_activate " << (options.auto_activate ? "true" : "false");
  if (options.cooperative) out << ", cooperative true";
  if (options.cluster_size != 1) out << ", cluster_size " << options.cluster_size;
  if (options.enable_k2k) out << ", enable_k2k true, inbox_capacity " << options.inbox_capacity;
  if (options.max_peers) out << ", max_peers " << *options.max_peers;
  if (options.scheduler.is_enabled()) out << ", scheduler " << options.scheduler;
  if (options.priority) out << ", priority " << unsigned{*options.priority};
  if (options.max_message_size) out << ", max_message_size " << *options.max_message_size;
  if (options.stall_timeout != LaunchOptions{}.stall_timeout)
    out << ", stall_timeout " << length_as_text(options.stall_timeout);
  if (options.idle_timeout) out << ", idle_timeout " << length_as_text(*options.idle_timeout);
  if (options.wait_policy != WaitPolicy::Adaptive) out << ", wait_policy " << options.wait_policy;
  if (options.reply_stream_capacity) out << ", reply_stream_capacity " << *options.reply_stream_capacity;
  if (options.trace_capacity) out << ", trace_capacity " << *options.trace_capacity;
  return out << ", lease " << length_as_text(options.lease) << '}';
}

}  // namespace perch
