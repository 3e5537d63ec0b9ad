// Lays out the memory of a kernel with K2K. These are pure functions of options that have been validated.
#pragma once

#include <algorithm>

#include "core/kernel/layout.hpp"
#include "perch/detail/protocol/kernel_params.hpp"
#include "perch/detail/protocol/sizes.hpp"
#include "perch/launch_options.hpp"

namespace perch::detail {

inline wire::TableLayout lay_out_table(const LaunchOptions& options) {
  // A block's table has a next hop for each block of every kernel that it sends to, however few of those
  // blocks it has a link to.
  constexpr std::uint32_t hops_per_endpoint = 4;
  wire::TableLayout layout{};
  layout.max_endpoints = narrow(options.max_peers.value_or(0)) + wire::own_links;
  layout.max_next_hops = hops_per_endpoint * layout.max_endpoints;
  Packer packer(sizeof(wire::TableHeader), wire::max_alignment);
  layout.routes = narrow(packer.place(wire::max_destinations * sizeof(wire::RouteEntry)));
  layout.next_hops = narrow(packer.place(layout.max_next_hops * sizeof(wire::NextHop)));
  layout.tx_endpoints = narrow(packer.place(layout.max_endpoints * sizeof(wire::Endpoint)));
  layout.rx_endpoints = narrow(packer.place(layout.max_endpoints * sizeof(wire::Endpoint)));
  layout.bytes = narrow(wire::round_up(packer.end(), alignof(wire::K2kStatus)));
  return layout;
}

// Fills in the pollers, the shape of the rings and the layout of the table.
inline wire::K2kParams lay_out_pollers(const KernelDescriptor& descriptor, const LaunchOptions& options,
                                       wire::RingShape shape) {
  wire::K2kParams params{};
  params.layout = lay_out_table(options);
  params.poller = wire::poller_layout(shape.pair_count, sizes_of(descriptor).reply_bytes > 0);
  params.shape = shape;
  const std::uint32_t max_pollers =
      descriptor.scope == Scope::Thread ? wire::max_pollers_at_thread_scope : wire::max_pollers;
  params.pollers = std::clamp(narrow(options.block_size) >> params.poller.log2_lanes, 1U,
                              std::min(max_pollers, params.layout.max_endpoints));
  return params;
}

inline std::size_t poller_bytes(const wire::K2kParams& params) {
  return sizeof(wire::K2kShared) + std::size_t{params.pollers} * params.poller.stride;
}

// Returns the shape of the rings in which a receiver takes these messages.
[[nodiscard]] inline wire::RingShape ring_shape_for(const ProtocolSizes& sizes, std::size_t capacity,
                                                    std::size_t max_message_bytes) {
  return wire::RingShape::make(sizes.accepts_span ? narrow(max_message_bytes) : sizes.message_bytes,
                               sizes.inline_bytes, static_cast<std::uint32_t>(std::countr_zero(capacity)));
}

// Returns the shared memory that K2K cannot do without.
[[nodiscard]] inline std::size_t shared_bytes_for_k2k(const KernelDescriptor& descriptor,
                                                      const LaunchOptions& options, wire::RingShape shape) {
  const wire::K2kParams params = lay_out_pollers(descriptor, options, shape);
  return poller_bytes(params) + params.layout.bytes;
}

// Fills in all but the addresses, the DestinationId and the timing. It adds the cluster's rings to `shared`
// if they fit in `available`.
[[nodiscard]] inline wire::K2kParams lay_out_k2k(const KernelDescriptor& descriptor,
                                                 const LaunchOptions& options, wire::RingShape shape,
                                                 wire::SharedLayout& shared, std::size_t available) {
  // Rings in shared memory are copied in and out at every epoch, and leave less for other blocks.
  constexpr std::size_t ring_budget = 64 * std::size_t{1024};
  wire::K2kParams params = lay_out_pollers(descriptor, options, shape);
  params.table = narrow(wire::after_state(descriptor.state_bytes) + poller_bytes(params));
  params.rings = shared.bytes;
  const std::size_t ring_bytes = ServingBlocks(descriptor, options).in_a_cluster * shape.bytes();
  // At grid scope every block would reserve the one ring, which saves little beside two grid barriers.
  if (descriptor.scope != Scope::Grid && ring_bytes <= std::min(ring_budget, available - shared.bytes))
    params.shared_ring_bytes = narrow(ring_bytes);
  shared.bytes += params.shared_ring_bytes;
  params.own_ring_bytes = ring_bytes + shape.bytes();
  return params;
}

}  // namespace perch::detail
