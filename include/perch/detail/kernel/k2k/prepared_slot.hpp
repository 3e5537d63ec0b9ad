// The next slot of the block's cached route, which the FastLoop's first warp finds while it waits for a
// message. It is for a handler whose `max_sends` is one. A send from that warp then needs neither a lookup
// nor an atomic to claim its slot.
//
// Invariants
//  1. The warp finds the slot again before each message, whose handler may send only once. So a send that is
//     within the quota is the only user of the tx endpoint.
//  2. The routing table does not change during an epoch, so a route stays valid after it has left the cache.
//  3. A send that must release at system scope gets no prepared slot, so none has a scope to choose.
#pragma once

#include "perch/detail/kernel/k2k/cached_route.hpp"

namespace perch::detail {

// A position on a link, and how to write the packet there.
struct TxSlot {
  TxSlot() = default;
  PERCH_DEVICE TxSlot(std::byte* ring, wire::RingShape shape, std::uint32_t at)
      : packet(as<WordPair>(ring + shape.packet_at(at))),
        position(at),
        flag(shape.flag(at)),
        pair_count(shape.pair_count),
        is_system(shape.location == wire::RingLocation::System) {}

  PERCH_DEVICE void store(std::uint32_t pair, wire::Payload12 data) const {
    backend::store_pair(packet + pair, data.pair(flag));
  }

  WordPair* packet = nullptr;
  std::uint32_t position = 0;
  std::uint32_t flag = 0;
  std::uint32_t pair_count = 0;
  bool is_system = false;
};

// The default one leads nowhere.
struct PreparedSlot {
  PreparedSlot() = default;
  PERCH_DEVICE PreparedSlot(const K2kView& k2k, bool is_ordered) : route(CachedRoute::load(k2k)) {
    const wire::Endpoint& tx = k2k.tx()[route.tx()];
    slot = {tx.ring, tx.shape, tx.position};
    if (is_ordered && slot.is_system) route = {};
  }

  CachedRoute route;
  TxSlot slot;
};

}  // namespace perch::detail
