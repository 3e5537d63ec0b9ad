// Works out a kernel's routing tables from its bundles and the topics that it publishes to.
#include <algorithm>
#include <map>

#include "core/actor.hpp"
#include "core/k2k/exchange.hpp"
#include "core/raise.hpp"

namespace perch::detail {
namespace {

// Returns the new Peer's legs, which lead nowhere as yet.
std::span<wire::Leg> add_peer(Table& table, Name name, std::size_t legs, bool is_topic) {
  std::size_t slot = name.slot;
  while (slot < table.peers.size() && table.peers[slot].generation != 0) {
    slot = (slot + 1) % wire::max_names;
    if (slot == name.slot)
      raise(Status::DoesNotFit, "a block has routes to at most ", wire::max_names, " kernels and topics");
  }
  table.peers.resize(std::max(table.peers.size(), slot + 1));
  table.peers[slot] = {name.generation, 0, static_cast<std::uint16_t>(table.legs.size()),
                       static_cast<std::uint16_t>(legs), is_topic ? 1U : 0U};
  table.legs.resize(table.legs.size() + legs, {wire::Leg::nowhere, 0});
  return std::span(table.legs).last(legs);
}

void add_kernels(Table& table) {
  std::map<std::uint32_t, std::size_t> first_legs;
  for (std::size_t outlet = 0; outlet < table.hops.size(); ++outlet) {
    const auto& [bundle, link] = table.hops[outlet];
    if (bundle->kind == Bundle::Kind::Answers ||
        (bundle->to != nullptr ? bundle->to->is_closed : !bundle->border))
      continue;
    const Inbox to = bundle->border ? bundle->border->receiver : bundle->to->inbox();
    const auto [first, is_new] = first_legs.emplace(to.name.generation, table.legs.size());
    if (is_new) add_peer(table, to.name, to.blocks, false);
    table.legs[first->second + link->blocks.to].outlet = static_cast<std::uint16_t>(outlet);
  }
}

void add_subscribers(Table& table, const Roster& topic, std::uint32_t block) {
  std::vector<wire::Leg> legs;
  for (std::size_t outlet = 0; outlet < table.hops.size(); ++outlet) {
    const Table::Hop hop = table.hops[outlet];
    const auto is_its = [&](const Roster::Subscriber& each) {
      return each.station == hop.bundle->to && each.pair_for(block) == hop.link->blocks &&
             hop.bundle->kind != Bundle::Kind::Answers;
    };
    const auto subscriber = std::ranges::find_if(topic.subscribers, is_its);
    if (subscriber != topic.subscribers.end())
      legs.push_back({static_cast<std::uint16_t>(outlet), subscriber->type});
    else if (std::ranges::count(topic.listeners, hop.bundle->listener) > 0)
      legs.push_back({static_cast<std::uint16_t>(outlet), 0});
  }
  std::ranges::copy(legs, add_peer(table, topic.name, legs.size(), true).begin());
}

void require_room(const Station& station, const Table& table, std::size_t block) {
  const wire::TableLayout& layout = station.post().layout;
  const auto refuse = [&](std::size_t needed, std::string_view what) {
    raise(Status::DoesNotFit, "kernel '", station.actor().name(), "': its block ", block, " would ", what,
          ", but max_peers is ", layout.max_ends - wire::own_links, "; spawn it with at least ", needed,
          ", or route fewer pairs of blocks");
  };
  if (const std::size_t peers = table.outlets.size() - wire::own_links;
      table.outlets.size() > layout.max_ends)
    refuse(peers, concat("send to ", peers, " others"));
  if (const std::size_t peers = table.inlets.size() - wire::own_links; table.inlets.size() > layout.max_ends)
    refuse(peers, concat("hear from ", peers, " others"));
  if (table.legs.size() > layout.max_legs)
    refuse(div_ceil(table.legs.size(), layout.max_legs / layout.max_ends),
           concat("know ", table.legs.size(), " blocks and subscribers"));
}

}  // namespace

std::vector<Table> Exchange::tables_for(const Station& station) const {
  std::vector<Table> tables(station.blocks());
  for (Table& table : tables) {
    table.outlets.resize(wire::own_links);
    table.inlets.resize(wire::own_links);
    table.hops.resize(wire::own_links);
  }
  // A block's two links to itself have fixed places, and the others follow.
  const auto place_in = [](auto& list, const Bundle& bundle, const Link& link) -> auto& {
    if (bundle.kind == Bundle::Kind::Answers) return list[wire::answer_link];
    if (bundle.kind == Bundle::Kind::Cluster && link.blocks.from == link.blocks.to)
      return list[wire::self_link];
    return list.emplace_back();
  };
  for (const auto& bundle : station.outbound) {
    if (!bundle->is_open) continue;
    for (const Link& link : bundle->links) {
      if (!link.is_routed) continue;
      Table& table = tables[link.blocks.from];
      place_in(table.outlets, *bundle, link) = station.end_of(*bundle, link, link.sent);
      place_in(table.hops, *bundle, link) = {bundle.get(), &link};
    }
  }
  for (const auto& bundle : station.inbound()) {
    for (const Link& link : bundle->links)
      place_in(tables[link.blocks.to].inlets, *bundle, link) = station.end_of(*bundle, link, link.handled);
  }
  for (std::uint32_t block = 0; block < station.blocks(); ++block) {
    add_kernels(tables[block]);
    for (const Roster& topic : topics_) {
      if (std::ranges::count(topic.publishers, &station) > 0) add_subscribers(tables[block], topic, block);
    }
    require_room(station, tables[block], block);
  }
  return tables;
}

}  // namespace perch::detail
