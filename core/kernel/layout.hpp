// Describes the memory of a message-driven kernel before any is allocated, and lays out its shared memory.
#pragma once

#include <algorithm>

#include "core/support/error.hpp"
#include "core/support/packer.hpp"
#include "perch/detail/abi/channel_params.hpp"
#include "perch/detail/protocol/block_memory.hpp"
#include "perch/detail/protocol/sizes.hpp"
#include "perch/launch_options.hpp"

namespace perch::detail {

// What follows from a handler, its options and a device.
struct KernelLayout {
  LaunchOptions options;
  wire::QueueLayout queue{};
  wire::SharedLayout shared{};
  std::uint64_t max_blocks = 0;    // How many such blocks the idle device holds.
  ChannelParams channels{};        // This lacks the address.
  std::uint32_t trace_shared = 0;  // This is the offset of a traced kernel's TraceShared.

  [[nodiscard]] LaunchConfig config() const {
    return {options.grid_size, options.block_size, options.cluster_size, shared.bytes};
  }
};

// The blocks that have queues and links, and how many of those are in one cluster.
struct ServingBlocks {
  ServingBlocks(const KernelDescriptor& descriptor, const LaunchOptions& options)
      : count(descriptor.scope == Scope::Grid ? 1 : options.grid_size),
        in_a_cluster(descriptor.scope == Scope::Grid ? 1 : options.cluster_size) {}

  std::size_t count, in_a_cluster;
};

// Whether a kernel polls for long packets. If many blocks did, their reads would fill the bus. A warp reads a
// word in each lane, and the message needs shared memory, which a handler may have taken for itself.
[[nodiscard]] inline bool may_extend_packets(const KernelDescriptor& descriptor, const LaunchOptions& options,
                                             std::size_t available) {
  constexpr std::size_t spare_bytes = 4096;
  return ServingBlocks(descriptor, options).count == 1 && !descriptor.has_k2k &&
         !options.scheduler.is_enabled() && options.block_size >= wire::extension_row_words &&
         descriptor.state_bytes + options.shared_memory_size + spare_bytes <= available;
}

// The shared memory that a kernel's features need.
struct FeatureBytes {
  std::size_t after_state = 0;  // These bytes directly follow the handler object.
  std::size_t work_queue = 0;   // A block that has a work queue stages only one message.
};

// Divides a block's shared memory among the handler, the features, the user and the staging buffers. This
// is a pure function. It shrinks the staging buffers until they fit in `available`, and throws if not
// even one message does.
[[nodiscard]] inline wire::SharedLayout lay_out_shared(std::string_view kernel,
                                                       const KernelDescriptor& descriptor,
                                                       const LaunchOptions& options,
                                                       const wire::QueueLayout& queue, std::size_t available,
                                                       FeatureBytes features = {}) {
  // This many staged bytes let one block outrun one host thread, and leave most of the SM to other kernels.
  constexpr std::size_t stage_budget = 40 * std::size_t{1024};
  // If a whole block handles one message at a time, this many make the read across the bus a small part of
  // the work.
  constexpr std::size_t messages_staged_for_a_group = 32;

  const std::size_t message_bytes =
      queue.message_stride <= longest_staged_message(descriptor.scope) ? queue.message_stride : 0;
  const std::size_t reply_bytes = wire::stride_for(sizes_of(descriptor).staged_reply_bytes);
  // The doorbell's packet uses the staging buffer, which is idle at the time. Its last word may run over.
  const std::size_t packet_bytes =
      queue.extension_words == 0 ? 0
                                 : (wire::max_packet_words + queue.extension_words) * wire::bytes_per_word;
  const bool has_work_queue = features.work_queue > 0;
  const auto with_stage_for = [&](std::size_t messages) {
    Packer packer(wire::after_state(descriptor.state_bytes) + features.after_state, wire::max_alignment);
    wire::SharedLayout layout{};
    layout.stage_capacity = narrow(messages);
    layout.user_bytes = narrow(options.shared_memory_size);
    layout.work = narrow(packer.place(features.work_queue));
    layout.user = narrow(packer.place(options.shared_memory_size));
    layout.headers = narrow(packer.place(messages * sizeof(wire::Header)));
    layout.outcomes = narrow(packer.place(messages * sizeof(wire::Outcome)));
    layout.messages = narrow(packer.place(std::max(messages * message_bytes, packet_bytes)));
    layout.packet = std::max(message_bytes, packet_bytes) > wire::max_packet_bytes
                        ? layout.messages
                        : narrow(offsetof(wire::BlockShared, message));
    // A completion's body is always read whole, even from the last and shortest reply.
    layout.replies = narrow(packer.place(messages * reply_bytes + sizeof(wire::BlockShared::message)));
    layout.bytes = narrow(packer.end());
    return layout;
  };

  const std::size_t each = sizeof(wire::Header) + sizeof(wire::Outcome) + message_bytes + reply_bytes;
  const std::size_t wanted = has_work_queue                       ? 1
                             : handles_in_order(descriptor.scope) ? messages_staged_for_a_group
                                                                  : options.block_size;
  // Every block of a grid gets staging buffers, although only block 0 uses more than one slot.
  const std::size_t budget = descriptor.scope == Scope::Grid ? stage_budget / 4 : stage_budget;
  std::size_t messages = std::min({wanted, options.block_size, options.input_queue_capacity, budget / each});
  while (messages > 1 && with_stage_for(messages).bytes > available) messages /= 2;

  const wire::SharedLayout layout = with_stage_for(messages);
  if (layout.bytes > available) {
    raise(
        Status::InvalidArgument, "kernel '", kernel, "': shared_memory_size is ", options.shared_memory_size,
        " bytes, the handler's state takes ", descriptor.state_bytes, " and Perch ",
        layout.bytes - options.shared_memory_size - descriptor.state_bytes, ", but a block has ", available,
        " bytes of shared memory; ",
        has_work_queue ? concat("lower work_queue_capacity, which takes ", features.work_queue, ", or ") : "",
        "keep the rest in a DeviceBuffer");
  }
  return layout;
}

}  // namespace perch::detail
