// Numbers each block's endpoints, and then adds a route for each kernel and topic that they lead to.
#include "core/k2k/table_builder.hpp"

#include <map>

#include "core/support/error.hpp"
#include "perch/launch_config.hpp"

namespace perch::detail {
namespace {

// Returns the place of a link in a list of endpoints. A block's two links to itself have fixed numbers.
template <class T>
T& place_of(std::vector<T>& list, const LinkSetDesc& set, const Link& link) {
  if (set.kind == LinkSet::Kind::Reply) return list[wire::reply_link];
  const bool is_self = set.kind == LinkSet::Kind::Cluster && link.blocks.from == link.blocks.to;
  return is_self ? list[wire::self_link] : list.emplace_back();
}

// Inserts a route by linear probing. Its next hops go at the end of the list, and lead nowhere as yet.
void insert_route(RoutingTable& table, DestinationId name, std::size_t hops, bool is_topic,
                  std::uint32_t max_reply_bytes = 0) {
  std::size_t slot = name.slot;
  while (slot < table.routes.size() && table.routes[slot].generation != 0) {
    slot = (slot + 1) % wire::max_destinations;
    if (slot == name.slot)
      raise(Status::DoesNotFit, "a block has routes to at most ", wire::max_destinations,
            " kernels and topics");
  }
  table.routes.resize(std::max(table.routes.size(), slot + 1));
  table.routes[slot] = {name.generation,
                        0,
                        static_cast<std::uint16_t>(table.next_hops.size()),
                        static_cast<std::uint16_t>(hops),
                        is_topic ? 1U : 0U,
                        max_reply_bytes & (~0U >> 1U)};
  table.next_hops.resize(table.next_hops.size() + hops, {wire::NextHop::nowhere, 0});
}

bool accepts_sends(const KernelRoutes& kernel, const LinkSetDesc& set) {
  return set.is_route() || (set.kind == LinkSet::Kind::Cluster && !kernel.is_closed);
}

void add_kernel_routes(RoutingTable& table, const KernelRoutes& kernel) {
  std::map<NodeId, std::size_t> first_hops;
  for (std::size_t tx = 0; tx < table.tx_links.size(); ++tx) {
    const auto [set, link] = table.tx_links[tx];
    if (!accepts_sends(kernel, *set) || set->kind == LinkSet::Kind::Host) continue;
    const auto [first, is_new] = first_hops.emplace(set->receiver.id, table.next_hops.size());
    if (is_new)
      insert_route(table, set->receiver.name, set->receiver.blocks, false, set->receiver.max_reply_bytes);
    table.next_hops[first->second + link->blocks.to].tx = static_cast<std::uint16_t>(tx);
  }
}

void add_topic_route(RoutingTable& table, const KernelRoutes& kernel, const TopicMembers& topic) {
  std::vector<wire::NextHop> hops;
  for (std::size_t tx = 0; tx < table.tx_links.size(); ++tx) {
    const auto [set, link] = table.tx_links[tx];
    if (!accepts_sends(kernel, *set)) continue;
    for (const TopicMembers::Subscriber& each : topic.subscribers) {
      if (each.receiver.id == set->receiver.id && each.pair_for(link->blocks.from) == link->blocks)
        hops.push_back({static_cast<std::uint16_t>(tx), each.type});
    }
  }
  insert_route(table, topic.name, hops.size(), true);
  std::ranges::copy_backward(hops, table.next_hops.end());
}

void require_fit(const RoutingTable& table, const KernelRoutes& kernel, std::size_t block) {
  const std::size_t max_peers = kernel.layout.max_endpoints - wire::own_links;
  const auto refuse = [&](std::size_t needed, const auto&... what) {
    raise(Status::DoesNotFit, "kernel '", kernel.name, "': its block ", block, " would ", what...,
          ", but max_peers is ", max_peers, "; spawn it with at least ", needed,
          ", or route fewer pairs of blocks");
  };
  const std::size_t receivers = table.tx_endpoints.size() - wire::own_links;
  const std::size_t senders = table.rx_endpoints.size() - wire::own_links;
  if (receivers > max_peers) refuse(receivers, "send to ", receivers, " others");
  if (senders > max_peers) refuse(senders, "hear from ", senders, " others");
  if (const std::size_t hops = table.next_hops.size(); hops > kernel.layout.max_next_hops)
    refuse(div_ceil(hops, kernel.layout.max_next_hops / kernel.layout.max_endpoints), "know ", hops,
           " blocks and subscribers");
}

}  // namespace

std::vector<RoutingTable> build_tables(const KernelRoutes& kernel) {
  std::vector<RoutingTable> tables(kernel.blocks);
  for (const LinkSetDesc* set : kernel.outbound) {
    for (const Link& link : set->links) {
      if (!link.is_routed) continue;
      place_of(tables[link.blocks.from].tx_endpoints, *set, link) = {link.ring, set->shape, 0, 0, link.sent};
      place_of(tables[link.blocks.from].tx_links, *set, link) = {set, &link};
    }
  }
  for (const LinkSetDesc* set : kernel.inbound) {
    for (const Link& link : set->links)
      place_of(tables[link.blocks.to].rx_endpoints, *set, link) = {link.ring, set->shape, 0, 0, link.handled};
  }
  for (std::uint32_t block = 0; block < kernel.blocks; ++block) {
    add_kernel_routes(tables[block], kernel);
    for (const TopicMembers* topic : kernel.topics) {
      if (topic->has_publisher(kernel.id)) add_topic_route(tables[block], kernel, *topic);
    }
    require_fit(tables[block], kernel, block);
  }
  return tables;
}

}  // namespace perch::detail
