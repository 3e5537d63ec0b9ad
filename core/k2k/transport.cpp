// Adds and ends the routes to and from other processes.
#include "core/k2k/transport.hpp"

#include "core/k2k/idle.hpp"
#include "core/k2k/message_types.hpp"
#include "core/k2k/route_change.hpp"

namespace perch::detail {

RemoteRoutes::RemoteRoutes(Runtime& runtime, std::uint32_t process, std::uint32_t processes)
    : runtime_(runtime) {
  RouteChange change;
  change.serialize();
  k2k_context().registry.share_generations(process, processes);
  change.migrate_reply_rings(runtime);
  peers_ = k2k_context().bridges.add_bridge();
}

ReceiverInfo RemoteRoutes::describe(std::string_view kernel, const MessageType& type) const {
  const GraphLock lock(k2k_context().locks.graph);
  const K2kNode& node = k2k_context().registry.find(key_of({kernel}));
  if (node.id() < NodeRegistry::first_shared_generation)
    raise(Status::InvalidState, "kernel '", kernel,
          "' was spawned before the first Bridge was made; make that first");
  require_no_server_calls(kernel, node.instance().descriptor());
  ReceiverInfo info = node.info();
  info.name.type = accepted_type(kernel, node.instance().descriptor(), type, TypeOrigin::AnyProcess);
  return info;
}

void RemoteRoutes::add_export(KernelKey from, const Receiver& to, const Router::Pairs& filter,
                              FunctionRef<void(const LinkSetPtr&)> announce) const {
  RouteChange change;
  K2kNode& sender = change.pin(from);
  const std::vector<Pair> pairs = change.select_pairs(sender, to, filter);
  change.serialize();
  for (const LinkSetPtr& set : k2k_context().graph.outbound(sender)) {
    if (set->receiver.id == to.id && !set->remote.is_refused && set->remote.peers != peers_)
      raise(Status::InvalidState, "kernel '", from.name, "' already has a route to ", to.label,
            " through another Bridge");
  }
  if (const LinkSetPtr set = change.plan(LinkSet::Kind::Export, sender, to, pairs)) {
    set->remote.peers = peers_;
    k2k_context().bridges.add_export(set);
    const Unlocked unlocked(change.lock());
    announce(set);
  }
  change.synchronize(change.commit());
}

void RemoteRoutes::remove_export(KernelKey from, std::string_view to) const {
  RouteChange change;
  change.serialize();
  change.remove(change.pin(from), to,
                [&](const LinkSet& set) { return set.remote.peers == peers_ && set.receiver.label == to; });
}

LinkSetPtr RemoteRoutes::add_import(std::string_view sender_label, std::string_view to,
                                    DestinationId described, std::vector<Pair> pairs) const {
  RouteChange change;
  change.reclaim();
  const K2kNode& receiver = change.pin(key_of({to}));
  const auto require_live = [&] {
    if (receiver.is_closed() || receiver.id() != described.generation)
      raise(Status::Terminated, "kernel '", to, "' was terminated while the route was being made");
  };
  require_live();
  LinkSetPtr set =
      change.allocate(LinkSet::Kind::Import, nullptr, receiver.as_receiver(runtime_), std::move(pairs));
  require_live();
  set->sender_label = sender_label;
  change.commit();
  return set;
}

void RemoteRoutes::refuse(const LinkSetPtr& set) {
  K2kContext& k2k = k2k_context();
  const GraphLock lock(k2k.locks.graph);
  set->remote.is_refused = true;
  if (set->state() != LinkSet::State::Open) return;
  k2k.graph.transition(set, LinkSet::State::Closed);
  set->closing = k2k.reconfigurer.publish({set->sender()});
}

bool RemoteRoutes::try_release(const LinkSetPtr& set) {
  K2kContext& k2k = k2k_context();
  // A change that is under way may be about to open the set, unless it is refused.
  const std::unique_lock no_change(k2k.locks.change, std::try_to_lock);
  const GraphLock lock(k2k.locks.graph);
  if (set->state() == LinkSet::State::Open || !k2k.reconfigurer.has_elapsed(set->closing)) return false;
  if (!set->remote.is_refused && (!no_change || set->has_messages())) return false;
  k2k.graph.transition(set, LinkSet::State::Detached);
  return true;
}

void RemoteRoutes::maintain() {
  K2kContext& k2k = k2k_context();
  GraphLock lock(k2k.locks.graph);
  k2k.reconfigurer.retire(k2k.bridges.take_unused_exports(), {});
  for (const K2kNode* const node : k2k.registry.nodes()) {
    const auto is_import = [](const LinkSetPtr& set) { return set->kind == LinkSet::Kind::Import; };
    if (std::ranges::none_of(node->inbound(), is_import)) continue;
    const bool is_blocked = !node->is_stopped() && node->total(&wire::K2kStatus::blocked_on) != 0;
    const Activity awaited = is_blocked ? k2k.monitor.local_activity(*node) : Activity();
    for (const LinkSetPtr& set : node->inbound()) {
      if (!is_import(set)) continue;
      set->remote.is_stalled = node->is_stopped() || (is_blocked && !awaited.is_busy);
      set->remote.progress = awaited.progress;
    }
  }
  k2k.reconfigurer.reclaim(lock);
}

void RemoteRoutes::wait_idle(Wait wait, Clock::duration min_stall_timeout) const {
  K2kContext& k2k = k2k_context();
  Pins pins;
  GraphLock lock(k2k.locks.graph);
  std::vector<K2kNode*> group = k2k.registry.pin_all(runtime_, pins);
  // A kernel that has failed counts until it is terminated, which hands its messages back.
  std::erase_if(group, [](const K2kNode* node) { return node->is_closed() && node->instance().has_ended(); });
  wait_until_idle(lock, k2k.monitor, group, wait, {peers_.get(), min_stall_timeout});
}

}  // namespace perch::detail
