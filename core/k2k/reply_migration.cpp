// Moves a device's reply rings from device memory to host memory, before the device gets its first link to
// another device or process (invariant 6 of link.hpp). Any request may then be forwarded off the device, and
// whoever ends up with it must be able to write the reply. A device never moves them back.
//
// The rings are copied while the device is quiesced. Requests may be open, so the reply token of every
// request that waits in a ring is rewritten too.
#include "core/k2k/host_packet.hpp"
#include "core/k2k/route_change.hpp"

namespace perch::detail {
namespace {

// Maps the old address of each ring to its new memory.
using RingMoves = std::map<std::uintptr_t, std::span<const std::byte>, std::greater<>>;

// If the token's ring did not move, its requester is gone, and so no reply is owed any more.
wire::ReplyToken moved_token(const RingMoves& moves, wire::ReplyToken token) {
  const auto found = moves.lower_bound(token.address());
  if (found == moves.end() || token.address() - found->first >= found->second.size()) return {};
  return token.moved_to(reinterpret_cast<std::uintptr_t>(&found->second[token.address() - found->first]));
}

void rewrite_tokens(Runtime& runtime, const Link& link, wire::RingShape shape, const RingMoves& moves) {
  std::vector<std::byte> ring(shape.bytes());
  runtime.copy_now({link.ring, ring.size()}, ring.data());
  for (std::uint32_t position = *link.handled; position != *link.sent; ++position) {
    HostPacket packet{};
    if (!packet.read(ring.data(), shape, position)) continue;
    if (!packet.token.is_owed() || packet.token.is_in_host_memory()) continue;
    packet.token = moved_token(moves, packet.token);
    packet.write(ring.data(), shape, position);
  }
  runtime.copy_now(ring, link.ring);
}

}  // namespace

void RouteChange::migrate_reply_rings(Runtime& runtime) {
  if (k2k_.is_migrated[&runtime]) return;
  std::vector<K2kNode*> requesters = k2k_.registry.pin_all(runtime, pins_);
  std::erase_if(requesters, [](const K2kNode* node) { return !node->has_device_reply_rings(); });
  const Unlocked unlocked(lock_);
  std::vector<Allocation> rings;
  for (const K2kNode* node : requesters) rings.push_back(node->allocate_reply_rings());

  const std::scoped_lock moving_tokens(k2k_.locks.tokens);
  const QuiesceGuard quiesced(runtime.residency());
  RingMoves moves;
  for (std::size_t at = 0; at < requesters.size(); ++at) {
    const std::size_t bytes = requesters[at]->replies().shape.bytes();
    for (const Link& link : requesters[at]->replies().links) {
      const std::span to = rings[at].bytes().subspan(link.blocks.to * bytes, bytes);
      runtime.copy_now({link.ring, bytes}, to.data());
      moves.emplace(reinterpret_cast<std::uintptr_t>(link.ring), to);
    }
  }

  // A kernel that was enrolled meanwhile can hold requests too, so the kernels are listed again.
  LinkSets sets;
  {
    const std::scoped_lock listing(k2k_.locks.graph);
    for (const K2kNode* node : k2k_.registry.pin_all(runtime, pins_))
      sets.insert(sets.end(), node->inbound().begin(), node->inbound().end());
  }
  for (const LinkSetPtr& set : sets) {
    for (const Link& link : set->links) {
      if (set->kind != LinkSet::Kind::Reply && link.has_messages())
        rewrite_tokens(runtime, link, set->shape, moves);
    }
  }
  const std::scoped_lock publishing(k2k_.locks.graph);
  for (std::size_t at = 0; at < requesters.size(); ++at)
    requesters[at]->move_reply_rings(std::move(rings[at]));
  k2k_.reconfigurer.publish(requesters);
  k2k_.is_migrated[&runtime] = true;
}

}  // namespace perch::detail
