// A block's routing table, which maps the address of a kernel or a topic to tx endpoints, and lists the rx
// endpoints that the block polls.
//
// Invariants
//  1. The host writes the table in coherent memory under a seqlock, whose counter is `K2kStatus::version`.
//  2. A block copies the table to shared memory when an epoch starts, and uses only that copy. A change has
//     therefore taken effect once every epoch that was launched before it has ended: a grace period, as in
//     RCU.
#pragma once

#include <cstdint>

namespace perch::detail::wire {

inline constexpr std::uint32_t max_destinations = 256;
inline constexpr std::uint32_t max_peers = 4096;

// The route to one destination. A kernel has a NextHop for each of its blocks, and a topic has one for each
// subscriber. The entries are a hash table with linear probing, keyed by `DestinationId::slot`, because
// destinations on different devices can have the same slot.
struct RouteEntry {
  std::uint32_t generation;  // This is zero in an empty entry.
  std::uint32_t cursor;      // The round-robin position for messages that name no block.
  std::uint16_t first_hop, next_hops;
  std::uint32_t is_topic : 1;
  std::uint32_t max_reply_bytes : 31;  // The size of the kernel's longest reply.
};

struct NextHop {
  static constexpr std::uint16_t nowhere = 0xffff;

  std::uint16_t tx;
  std::uint16_t type;  // For a topic, this is the subscriber's number for the message type.
};

// A table starts with the lengths of its four arrays.
struct TableHeader {
  std::uint16_t routes, next_hops, tx_endpoints, rx_endpoints;
};

// The offsets of those arrays, and their capacities.
struct TableLayout {
  std::uint32_t routes, next_hops, tx_endpoints, rx_endpoints, bytes;
  std::uint32_t max_next_hops, max_endpoints;
};

}  // namespace perch::detail::wire
