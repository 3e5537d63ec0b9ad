// Allocates a link set's rings and mirrors.
#include "core/k2k/link_set.hpp"

#include "core/k2k/node.hpp"

namespace perch::detail {

LinkSet::LinkSet(Runtime& runtime, Kind of_kind, const Receiver& of_receiver, std::span<const Pair> pairs,
                 K2kNode* from_node, K2kNode* to_node)
    : LinkSetDesc{of_kind, of_receiver}, to(to_node), from_(from_node) {
  const std::size_t count = pairs.size();
  mirrors_ =
      runtime.slab_pool().acquire<std::uint32_t>(MemoryKind::Coherent, 2 * count * sizeof(std::uint32_t));
  std::fill_n(mirrors_.get(), 2 * count, 0);
  // The mirrors that one block writes are adjacent, so that they cross the bus together.
  for (std::size_t at = 0; at < count; ++at) links.push_back({pairs[at], nullptr, mirrors_.get() + at});
  std::multimap<std::uint32_t, Link*> by_receiver;
  for (Link& link : links) by_receiver.emplace(link.blocks.to, &link);
  for (std::size_t at = count; const auto& [block, link] : by_receiver) link->handled = mirrors_.get() + at++;

  if (from_ != nullptr)
    sender_label = from_->instance().name() + on_device(from_->runtime().index(), runtime.index());
  if (!is_route()) return;
  const bool is_one_device = kind == Kind::Local && &from_->runtime() == &runtime;
  if (is_one_device) local_sender = &from_->instance();
  shape.location = is_one_device ? wire::RingLocation::Device : wire::RingLocation::System;
  if (kind == Kind::Local && from_->runtime().has_peer_access_to(runtime))
    set_rings(Allocation::for_peer(runtime, from_->runtime(), count * shape.bytes()));
  else
    set_rings({runtime, is_one_device ? MemoryKind::Device : MemoryKind::Coherent, count, shape.bytes()});
}

}  // namespace perch::detail
