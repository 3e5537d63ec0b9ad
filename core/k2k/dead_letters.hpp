// Dead letters: the K2K messages that were sent to a kernel which has ended, and that it never handled.
#pragma once

#include "core/k2k/context.hpp"
#include "core/k2k/host_packet.hpp"
#include "core/support/log.hpp"

namespace perch::detail {

// Visits each message, and then tells those who wait for a reply to one that none will come. The rings of a
// lost device cannot be read, so in that case it prints how many messages the senders had reported.
inline void hand_back_dead_letters(K2kNode& node, FunctionRef<void(const UnhandledView&)> visit) {
  K2kContext& k2k = k2k_context();
  const std::shared_lock keeping_tokens(k2k.locks.tokens);
  GraphLock lock(k2k.locks.graph);
  const LinkSets inbound(node.inbound().begin(), node.inbound().end());
  if (node.runtime().residency().has_lost_device()) {
    for (const K2kNode* other : k2k.registry.nodes()) k2k.monitor.note_loss(*other, node);
    node.mark_handed_back();
    lock.unlock();
    std::uint64_t count = 0;
    for (const LinkSetPtr& set : inbound) count += set->messages();
    if (count == 0) return;
    report("kernel '", node.instance().name(), "' lost its device, and with it at least ", count,
           " message(s) from kernels, which are in doubt");
    return;
  }
  lock.unlock();

  std::vector<wire::ReplyToken> owed;
  for (const LinkSetPtr& set : inbound) {
    for (const Link& link : set->links) {
      if (!link.has_messages()) continue;
      std::vector<std::byte> ring(set->shape.bytes());
      node.runtime().copy_now({link.ring, ring.size()}, ring.data());
      for (std::uint32_t position = *link.handled; position != *link.sent; ++position) {
        // Only a reply ring has gaps, for replies that have not come. A refusal is not a message.
        HostPacket packet{};
        if (!packet.read(ring.data(), set->shape, position)) continue;
        const std::uint32_t type = packet.header.type();
        if (type == wire::PacketHeader::lost) continue;
        const TypeInfo info = node.instance().descriptor().signatures[type].message;
        visit({packet.message(info), type, link.blocks.to, false, set->sender_label});
        if (packet.token.is_owed()) owed.push_back(packet.token);
      }
    }
  }
  // This comes last, so that no request is refused twice if `visit` throws and the caller tries again.
  for (const wire::ReplyToken token : owed) {
    auto* const place = reinterpret_cast<std::uint64_t*>(token.address());  // NOLINT(*-no-int-to-ptr)
    std::vector<std::uint64_t> staged(token.words());
    wire::complete(token, wire::Outcome::refusal(Status::Terminated), {},
                   token.is_in_host_memory() ? place : staged.data());
    if (!token.is_in_host_memory())
      node.runtime().copy_now(std::as_bytes(std::span(staged)), reinterpret_cast<std::byte*>(place));
  }
  lock.lock();
  node.mark_handed_back();
}

}  // namespace perch::detail
