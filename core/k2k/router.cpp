// Adds and removes routes within this process, and defines perch::Router on top of that.
#include "core/k2k/idle.hpp"
#include "core/k2k/message_types.hpp"
#include "core/k2k/route_change.hpp"
#include "core/k2k/transport.hpp"

namespace perch {
namespace {

detail::KernelKey key_of(const detail::KernelRef& kernel, const Device& default_device) {
  return detail::KernelKey::of(kernel, detail::Access::runtime(default_device));
}

void wait_for_group(std::span<const detail::KernelKey> kernels, std::optional<Timeout> timeout) {
  detail::K2kContext& k2k = detail::k2k_context();
  detail::Pins pins;
  detail::GraphLock lock(k2k.locks.graph);
  std::vector<detail::K2kNode*> group;
  for (const detail::KernelKey& kernel : kernels) group.push_back(&k2k.registry.pin(kernel, pins));
  detail::wait_until_idle(lock, k2k.monitor, group, detail::Wait::of(timeout));
}

}  // namespace

detail::KernelKey detail::KernelKey::of(const KernelRef& kernel, const Runtime& runtime) {
  if (kernel.instance != nullptr)
    return {&kernel.instance->runtime(), kernel.instance->name(), kernel.instance};
  return {kernel.device != nullptr ? &Access::runtime(*kernel.device) : &runtime, kernel.name};
}

detail::KernelKey detail::KernelKey::on(const KernelRef& kernel, const Runtime& runtime,
                                        std::string_view owner) {
  const KernelKey key = of(kernel, runtime);
  if (key.runtime != &runtime) {
    raise(Status::InvalidArgument, "kernel '", key.name, "' is on device ", key.runtime->index(),
          ", but this ", owner, " is for device ", runtime.index());
  }
  return key;
}

void detail::add_local_route(KernelKey from, KernelKey to, const Router::Pairs& filter) {
  RouteChange change;
  K2kNode& sender = change.pin(from);
  const K2kNode& receiver = change.pin(to);
  if (from.runtime != to.runtime) require_no_server_calls(to.name, receiver.instance().descriptor());
  const std::vector<Pair> pairs = change.select_pairs(sender, receiver.info(), filter);
  change.serialize();
  change.reclaim();
  if (from.runtime != to.runtime) {
    change.migrate_reply_rings(sender.runtime());
    change.migrate_reply_rings(receiver.runtime());
  }
  change.plan(LinkSet::Kind::Local, sender, receiver.as_receiver(*from.runtime), pairs);
  const GracePeriod grace = change.commit();
  k2k_context().graph.mark_explicit(sender, receiver.id(), pairs);
  change.synchronize(grace);
}

void detail::remove_local_route(KernelKey from, KernelKey to) {
  RouteChange change;
  change.serialize();
  K2kNode& sender = change.pin(from);
  const Receiver receiver = change.pin(to).as_receiver(*from.runtime);
  for (const TopicMembers* topic : k2k_context().graph.topics()) {
    if (topic->has_publisher(sender.id()) && topic->has_subscriber(receiver.id))
      raise(Status::InvalidState, "the route from '", from.name, "' to '", to.name,
            "' carries a topic; unsubscribe first");
  }
  const auto leads_there = [&](const LinkSet& set) { return set.receiver.id == receiver.id; };
  change.remove(sender, receiver.label, leads_there, k2k_context().graph.take_lapsed(sender, receiver.id));
}

detail::DestinationId Router::resolve(const detail::KernelRef& kernel,
                                      const detail::MessageType& message_type) const {
  const detail::KernelKey key = key_of(kernel, device_);
  const detail::GraphLock lock(detail::k2k_context().locks.graph);
  const detail::K2kNode& node = detail::k2k_context().registry.find(key);
  detail::DestinationId name = node.info().name;
  name.type = detail::accepted_type(key.name, node.instance().descriptor(), message_type);
  return name;
}

void Router::connect(const detail::KernelRef& from, const detail::KernelRef& to, const Pairs& pairs) const {
  detail::add_local_route(key_of(from, device_), key_of(to, device_), pairs);
}

void Router::disconnect(const detail::KernelRef& from, const detail::KernelRef& to) const {
  detail::remove_local_route(key_of(from, device_), key_of(to, device_));
}

void Router::wait_idle(std::initializer_list<detail::K2kHandle> kernels,
                       std::optional<Timeout> timeout) const {
  std::vector<detail::KernelKey> keys;
  for (const detail::K2kHandle& kernel : kernels) keys.push_back(key_of(kernel.ref, device_));
  wait_for_group(keys, timeout);
}

void Router::wait_idle(const std::vector<KernelName>& kernels, std::optional<Timeout> timeout) const {
  std::vector<detail::KernelKey> keys;
  for (const KernelName& kernel : kernels) keys.push_back(key_of(ref_of(kernel), device_));
  wait_for_group(keys, timeout);
}

}  // namespace perch
