// Checks the options that every message-driven kernel has. These are pure functions.
#pragma once

#include "core/launch/validate.hpp"
#include "perch/detail/protocol/sizes.hpp"
#include "perch/detail/protocol/trace.hpp"

namespace perch::detail {

// Checks the block, the grid and the cluster. Whether the grid fits the device is left to `width_within`.
inline void validate_grid(std::string_view kernel, const LaunchOptions& options, const Limits& limits,
                          EntryLimits entry) {
  const Checker check{kernel};
  check.range("block_size", options.block_size, 1, limits.max_threads_per_block);
  validate_block_size(check, "block_size", options.block_size, entry);
  if (options.grid_size != fill_device) check.range("grid_size", options.grid_size, 1, limits.max_grid_dim.x);
  validate_cluster_dim(check, "cluster_size", options.cluster_size, limits);
  require_cluster_code(check, options.cluster_size, entry);
}

// Checks the queues, the shared memory, the times and the message size, and fills in the default of the last.
inline void validate_resources(std::string_view kernel, LaunchOptions& options, const ProtocolSizes& sizes,
                               const Limits& limits) {
  const Checker check{kernel};
  check.range("input_queue_capacity", options.input_queue_capacity, 1, wire::max_capacity, " messages");
  check.range("output_queue_capacity", options.output_queue_capacity, 1, wire::max_capacity, " messages");
  check.range("shared_memory_size", options.shared_memory_size, 0, limits.max_shared_memory_per_block,
              " bytes");
  if (options.lease.count() <= 0) {
    check.refuse(Status::InvalidArgument, "lease is ", options.lease.count(),
                 " ns, but must be positive; pass perch::forever for no limit");
  }
  if (options.stall_timeout.count() <= 0) {
    check.refuse(Status::InvalidArgument, "stall_timeout is ", options.stall_timeout.count(),
                 " ns, but must be positive; pass perch::forever for no limit");
  }
  if (options.idle_timeout && options.mode != KernelMode::EventDriven) {
    check.refuse(Status::InvalidArgument,
                 "idle_timeout is set, but a Persistent kernel stays resident while it is idle; unset it, or "
                 "use KernelMode::EventDriven");
  }
  if (options.idle_timeout && options.idle_timeout->count() < 0) {
    check.refuse(Status::InvalidArgument, "idle_timeout is ", options.idle_timeout->count(),
                 " ns, but must not be negative");
  }
  if (options.wait_policy > WaitPolicy::Sleep)
    check.refuse(Status::InvalidArgument, "wait_policy is no value of WaitPolicy");

  const std::uint32_t default_span_bytes = sizes.accepts_span || sizes.returns_span ? 1024 : 0;
  options.max_message_size =
      options.max_message_size.value_or(std::max(sizes.message_bytes, default_span_bytes));
  check.range("max_message_size", *options.max_message_size, sizes.message_bytes, wire::max_message_bytes,
              " bytes, so that it holds the largest accepted type");
}

// Checks the capacities that only some handlers have, and fills in their defaults for those.
inline void validate_rings(std::string_view kernel, LaunchOptions& options,
                           const KernelDescriptor& descriptor) {
  const Checker check{kernel};
  const auto require_capacity = [&](const char* name, std::size_t capacity, std::size_t most,
                                    const char* unit) {
    check.range(name, capacity, 1, most, unit);
    if (!std::has_single_bit(capacity))
      check.refuse(Status::InvalidArgument, name, " is ", capacity, ", but must be a power of two");
    return capacity;
  };
  if (std::ranges::count(descriptor.call_shapes, wire::CallShape::Kind::Stream, &wire::CallShape::kind) > 0) {
    options.reply_stream_capacity =
        require_capacity("reply_stream_capacity", options.reply_stream_capacity.value_or(64),
                         wire::max_reply_stream_capacity, " items");
  } else if (options.reply_stream_capacity) {
    check.refuse(
        Status::InvalidArgument,
        "reply_stream_capacity is set, but the handler accepts no ServerCall whose reply is a ReplyStream");
  }
  if (descriptor.clock_probe != nullptr) {
    options.trace_capacity = require_capacity("trace_capacity", options.trace_capacity.value_or(4096),
                                              wire::max_trace_capacity, " records");
  } else if (options.trace_capacity) {
    check.refuse(Status::InvalidArgument,
                 "trace_capacity is set, but the handler's PERCH_TRAITS lacks perch::Tracing::On");
  }
}

}  // namespace perch::detail
